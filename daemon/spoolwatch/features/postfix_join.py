"""Joins the lines of each queue id into traffic events.

A recipient counts once, however often it is retried and whatever filters the message passes. A line that does not
have the expected form is passed over.
"""

import re
from collections.abc import Callable
from zlib import crc32

from spoolwatch.features.postfix_queue import OpenQueue, Queued
from spoolwatch.traffic_events import Attempt, Bounced, Outcome, Received, Sent, TrafficEvent

MOST_WAITING = 1000
LONGEST_REPLY = 300
_MOST_COPIES = 20
# Postfix waits at least this long before a retry (minimal_backoff_time).
_RETRY_DELAY = 300

# An address is what its sender chose, so a quoted part is skipped whole and cannot pose as the next field.
_ADDRESS = r'(?:[^">]{1,320}+|"(?:[^"\\]|\\.){0,320}+"){0,5}+'
_CLIENT = re.compile(
    r"[^\[]{0,255}+\[([^\]]{0,64}+)\](?::\d+)?(?:, sasl_method=[^,]*+)?(?:, sasl_username=([^,]{1,255}+))?"
)
_PICKUP = re.compile(r"\d{1,10}")
_EARLIER_ID = re.compile(r" orig_(?:queue_)?id=(\w+)(?:, orig_client=\S+)?$")
_ACTIVE = re.compile(rf"<({_ADDRESS})>, (?:size=\d++, nrcpt=(\d{{1,9}})|status=(?:force-)?expired)")
_DELIVERY = re.compile(
    rf"(?:<({_ADDRESS})>|([^\s,<]{{1,320}}+)), (?:orig_to=(?:<{_ADDRESS}>|[^\s,<]++), )?relay=([^,]*+), "
    r"(?:conn_use=\d++, )?(?:delay=(\d{1,9}+(?:\.\d++)?+), )?(?:(?!status=)\w++=[^,]*+, )*+"
    r"status=(sent|deferred|bounced|SOFTBOUNCE)(?: \((.*))?"
)
_HANDED_ON = re.compile(r"(?:queued|forwarded) as (\w+)\)$")
_TRUSTED = re.compile(r"127\.|10\.|192\.168\.|172\.(?:1[6-9]|2\d|3[01])\.|::1$|f[cd]\w\w:|local$")
_MAILBOX_AGENTS = frozenset({"local", "virtual", "lmtp"})
_MAILBOX_COMMANDS = re.compile("dovecot|maildrop|cyrus|procmail|lda|dbmail")
_OUTCOMES: dict[str, Outcome] = {"sent": "sent", "bounced": "bounced", "deferred": "deferred", "SOFTBOUNCE": "deferred"}

Handler = Callable[[str, str, str, str, str], None]


def _mailbox(address: str) -> str:
    """Without its `+extension`."""
    if "+" not in address[1:]:
        return address
    user, at, domain = address.partition("@")
    return user[0] + user[1:].partition("+")[0] + at + domain if user else address


class Joiner:
    """`handlers` has one for each word that can follow a queue id.

    Each takes the time stamp, the origin (host and instance), the daemon, the queue id and the rest of the line.
    """

    def __init__(self, queue: OpenQueue, seconds: Callable[[str], float]) -> None:
        self.events: list[TrafficEvent] = []
        self.handlers: dict[str, Handler] = {
            "client=": self._client,
            "uid=": self._pickup,
            "message-id=": self._message_id,
            "from=": self._active,
            "to=": self._delivery,
            "removed": self._removed,
        }
        self._queue, self._messages, self._seconds = queue, queue.messages, seconds

    def _client(self, _stamp: str, origin: str, _daemon: str, queue_id: str, rest: str) -> None:
        if match := _CLIENT.match(rest):
            client, login = match.groups()
            account = login.lower() if login else f"client={client}" if _TRUSTED.match(client) else ""
            self._begin(origin, queue_id, client, account, rest)

    def _pickup(self, _stamp: str, origin: str, _daemon: str, queue_id: str, rest: str) -> None:
        if match := _PICKUP.match(rest):
            self._begin(origin, queue_id, "local", f"uid={match[0]}", rest)

    def _begin(self, origin: str, queue_id: str, client: str, account: str, rest: str) -> None:
        message = self._queue.begin(origin + queue_id, client, account)
        if " orig_" in rest and (earlier := _EARLIER_ID.search(rest)):
            self._inherit(message, queue_id, origin + earlier[1])

    def _message_id(self, _stamp: str, origin: str, _daemon: str, queue_id: str, rest: str) -> None:
        name = origin + queue_id
        message = self._messages.get(name)
        if message is None or message.recipients:
            message = self._queue.begin(name)
        earlier = self._queue.identify(name, rest[:255]) if len(rest) > 2 and not message.message_id else None
        # Only mail from inside can be a filter's copy; a login's message is always its own.
        if earlier and (not message.client or message.account.startswith(("client=", "uid="))):
            self._inherit(message, queue_id, earlier)

    def _inherit(self, copy: Queued, queue_id: str, name: str) -> None:
        original = self._messages.get(name)
        if original is None or original is copy:
            return
        copy.client, copy.account, copy.attempted = original.client, original.account, original.attempted
        copy.waiting = set(original.waiting) if original.waiting else None
        original.copies = (*original.copies[-_MOST_COPIES:], queue_id)
        self._queue.changed.add(name)

    def _active(self, stamp: str, origin: str, _daemon: str, queue_id: str, rest: str) -> None:
        if not (match := _ACTIVE.match(rest)):
            return
        name = origin + queue_id
        if match[2] is None:
            self._expired(self._seconds(stamp), self._messages.get(name))
            return
        message = self._messages.get(name) or self._queue.begin(name)
        if not message.recipients:
            message.sender, message.recipients = match[1].lower(), int(match[2]) or 1
            self._queue.changed.add(name)

    def _expired(self, time: float, message: Queued | None) -> None:
        if message and message.account:
            self.events.append(Bounced(time, 0.0, message.account, 1))

    def _removed(self, _stamp: str, origin: str, _daemon: str, queue_id: str, _rest: str) -> None:
        message = self._messages.get(name := origin + queue_id)
        if message and not (message.piped and not message.copies):
            self._queue.remove(name)

    def _delivery(self, stamp: str, origin: str, daemon: str, queue_id: str, rest: str) -> None:
        if not (match := _DELIVERY.match(rest)):
            return
        bracketed, bare, relay, waited, status, reply = match.groups("")
        time, delay, outcome = self._seconds(stamp), float(waited or 0), _OUTCOMES[status]
        message = self._messages.get(name := origin + queue_id) or self._queue.begin(name)
        local = daemon in _MAILBOX_AGENTS or (daemon == "pipe" and bool(_MAILBOX_COMMANDS.search(relay)))
        piped = daemon == "pipe" and not local
        if outcome == "sent" and ((piped and message.copies) or self._handed_on(message, origin, reply)):
            return
        recipient, recipients = (bracketed or bare).lower(), message.recipients or 1
        first = self._count_once(message, recipient, delay, again=piped or outcome == "deferred")
        if outcome == "sent":
            if first:
                self.events.append(Attempt(time, delay, outcome, not message.attempted, recipients))
        elif first or outcome == "bounced":
            failure = recipient.rpartition("@")[2], reply.removesuffix(")")[:LONGEST_REPLY], message.account
            self.events.append(Attempt(time, delay, outcome, first and not message.attempted, recipients, *failure))
        if first:
            self._first_attempt(time, delay, message, queue_id, recipient, local, outcome)
        if outcome == "bounced" and message.account:
            self.events.append(Bounced(time, delay, message.account, recipients))
        message.attempted, message.piped = True, message.piped or piped
        self._queue.changed.add(name)

    def _handed_on(self, message: Queued, origin: str, reply: str) -> bool:
        """Whether the message only went to another queue id of this log, whose lines say what became of it."""
        if " as " not in reply or not (match := _HANDED_ON.search(reply)):
            return False
        if match[1] in message.copies:
            return True
        copy = self._messages.get(name := origin + match[1])
        if copy is None or copy is message:
            return False
        copy.client, copy.account = message.client, message.account
        self._queue.changed.add(name)
        return True

    @staticmethod
    def _count_once(message: Queued, recipient: str, delay: float, again: bool) -> bool:
        waiting = message.waiting
        if waiting and crc32(recipient.encode()) in waiting:
            return False
        full = waiting is not None and len(waiting) >= MOST_WAITING
        if again and not full:
            message.waiting = waiting = waiting or set()
            waiting.add(crc32(recipient.encode()))
        # Where earlier attempts may have gone unrecorded, only the delay tells a retry.
        return delay < _RETRY_DELAY or not (full or not message.client)

    def _first_attempt(
        self, time: float, delay: float, message: Queued, queue_id: str, recipient: str, local: bool, outcome: Outcome
    ) -> None:
        client, account, sender = message.client, message.account, message.sender
        # A trusted client that only brings mail for our own mailboxes is a gateway, not a sender.
        if account and not (local and account.startswith("client=")):
            recipients = message.recipients or 1
            self.events.append(Sent(time, delay, account, queue_id, client, sender, recipient, recipients, local))
        # Mail from outside is for one of our mailboxes even when it is relayed on. Postfix's own notices are no flood.
        if (local or not account) and (client or sender) and outcome != "bounced":
            self.events.append(Received(time, delay, _mailbox(recipient), queue_id, client, sender))

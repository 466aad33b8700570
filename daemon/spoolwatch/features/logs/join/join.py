"""Joins what a log says of each queue id into events.

A recipient counts once, however often it is retried and whatever filters the message passes. A line whose message was
not seen to begin still counts for the host, but names no login.
"""

import re
from zlib import crc32

from spoolwatch.features.logs.join.addresses import (
    LONGEST_ADDRESS,
    domain_of,
    mailbox_of,
    untagged,
)
from spoolwatch.features.logs.join.archives import Archives
from spoolwatch.features.logs.join.copies import Copies
from spoolwatch.features.logs.join.messages import LONGEST_REPLY, Delivery, Message, Route
from spoolwatch.features.logs.join.providers import taker_of
from spoolwatch.features.logs.join.queue import Queue
from spoolwatch.features.logs.join.relaying import Relaying
from spoolwatch.features.logs.join.steps import step_of_delivery, step_of_message
from spoolwatch.networks import is_inside
from spoolwatch.state.namespace import Namespace
from spoolwatch.traffic_events import Attempt, Bounced, Direction, Fate, Received, Retried, Sent, TrafficEvent

MOST_WAITING = 256
_MOST_TAKERS = 16
# Of a message that nobody here has sent.
_DIRECTIONS: dict[str, Direction] = {"outsider": "inbound", "trusted client": "inbound"}
_CHECKSUM_BYTES = 4
_RETRY_DELAY = 300  # Postfix waits at least this long before a retry (minimal_backoff_time), and Exim longer
# As amavisd-new answers for spam and viruses that it drops.
_was_discarded = re.compile(r"250 2\.7\.\d++ Ok, discarded").match


def _checksum(address: str) -> bytes:
    return crc32(address.lower().encode()).to_bytes(_CHECKSUM_BYTES)


def _claim(message: Message, delivery: Delivery) -> None:
    """An alias that had to wait for a filter is counted already. The first address that it leads to takes its place."""
    own = _checksum(delivery.recipient)
    counted = own if own in message.unclaimed else _checksum(delivery.original)
    if counted in message.unclaimed:
        message.unclaimed = message.unclaimed.replace(counted, b"", 1)
        message.waiting = message.waiting.replace(counted, own, 1)


class Join:
    """Dialects call it in the order of a message's life: `accept` or `submit`, `enqueue`, `deliver`, `remove`."""

    def __init__(self, namespace: Namespace) -> None:
        self.events: list[TrafficEvent] = []
        self.messages = 0
        """How many have had their first delivery since this was last set."""
        self.unjoined = 0
        """How many of those were not seen to begin."""
        self.queue = Queue(namespace.within("queue"))
        self.copies = Copies(self.queue, namespace.within("copies"))
        self._relaying = Relaying(namespace.within("relaying"))
        self.archives = Archives(namespace.within("archives"))

    def accept(self, queue_id: str, queue: str, client: str, login: str | None) -> Message:
        """A message from the network."""
        if login:
            message = Message(queue_id, queue, "login", client, login[:LONGEST_ADDRESS].lower())
        elif is_inside(client):
            message = Message(queue_id, queue, "trusted client", client, f"client={client}")
        else:
            message = Message(queue_id, queue, "outsider", client)
        self.queue.add(message)
        return message

    def submit(self, queue_id: str, queue: str, account: str, sender: str) -> Message:
        """A message from a user or a script of this host."""
        message = Message(queue_id, queue, "local user", "local", account)
        message.submitted_by = sender[:LONGEST_ADDRESS].lower()
        self.queue.add(message)
        self.copies.note_submitted(message)
        return message

    def begin_unseen(self, queue_id: str, queue: str) -> Message:
        """The server's own message, or one whose start is not in the log."""
        message = Message(queue_id, queue)
        self.queue.add(message)
        return message

    def enqueue(self, message: Message, sender: str, recipients: int) -> None:
        """After its Message-ID has been set. `recipients` is 0 where the log does not say."""
        sender = sender[:LONGEST_ADDRESS].lower()
        message.sender = untagged(sender) if "=" in sender else sender
        message.recipients = recipients
        message.is_queued = True
        if not sender:
            message.is_notice = message.origin == "unknown"
        self.copies.recognise(message)

    def deliver(self, message: Message, delivery: Delivery) -> None:
        if message.deferred_by and delivery.outcome == "sent":
            self._release(message, delivery)
        delivery.recipient = delivery.recipient[:LONGEST_ADDRESS].lower()
        if message.unclaimed:
            _claim(message, delivery)
        if delivery.outcome == "sent" and self.copies.is_handed_on(message, delivery):
            self._pass_on(message, delivery)
        elif delivery.outcome == "sent" and delivery.route.may_be_a_filter and _was_discarded(delivery.reply):
            self._count_discarded(message, delivery)
        elif message.piped and self._was_piped(message, delivery):
            self._count_filtered(message, delivery)
        else:
            waiting = message.waiting
            if self._is_first(message, delivery):
                self._count_first(message, delivery)
            else:
                self._count_retry(message, delivery, is_first_seen=message.waiting != waiting)

    def relayed_by(self, client: str, recipient: str, route: Route, has_failed: bool = False) -> str:
        """The account of an outsider whose mail goes on to another host, if it is one that may relay."""
        # A filter that does not take the mail has no copy to show where it was going.
        looks_inbound = route.is_for_own_domains or (has_failed and route.may_be_a_filter)
        is_outbound = self._relaying.is_outbound(client, domain_of(recipient), in_doubt=not looks_inbound)
        return f"client={client}" if is_outbound else ""

    def expire(self, message: Message, time: float) -> None:
        if message.account:
            self.events.append(Bounced(time, 0.0, message.account, 1))
        self.note(message, time, "expired", "it waited too long, and was returned to its sender")

    def note(self, message: Message, time: float, fate: Fate, reply: str, recipient: str = "") -> None:
        """What has befallen it other than an attempt at a delivery."""
        self.events.append(step_of_message(message, time, fate, reply, recipient))

    def give_up(self, message: Message, time: float) -> None:
        """It leaves the queue, and so no longer waits for anyone."""
        self.events += (Retried(time, 0.0, "removed", *taker, message.id) for taker in message.deferred_by)
        self.remove(message)

    def remove(self, message: Message) -> None:
        self.queue.remove(message)
        self.copies.forget(message)

    def save(self) -> None:
        self.queue.save()
        self.copies.save()
        self._relaying.save()
        self.archives.save()

    def _is_first(self, message: Message, delivery: Delivery) -> bool:
        if message.waiting and _checksum(delivery.recipient) in message.waiting:
            return False
        # Where earlier attempts may have gone unseen, only the delay tells a retry.
        if message.has_gaps:
            return delivery.delay < _RETRY_DELAY and not 0 < message.recipients <= message.attempted
        if delivery.outcome == "deferred":
            message.waiting += _checksum(delivery.recipient)
        elif delivery.route.kind == "command":
            message.piped += _checksum(delivery.recipient)
        message.has_gaps = len(message.waiting) + len(message.piped) >= MOST_WAITING * _CHECKSUM_BYTES
        return message.origin != "unknown" or delivery.delay < _RETRY_DELAY

    def _was_piped(self, message: Message, delivery: Delivery) -> bool:
        """Whether this is the first attempt at a recipient that was counted when a command took the original."""
        if not message.is_copy or _checksum(delivery.recipient) in message.waiting:
            return False
        return _checksum(delivery.recipient) in message.piped or _checksum(delivery.original) in message.piped

    def _count_filtered(self, message: Message, delivery: Delivery) -> None:
        """The command has turned out to be a filter. What could not be known at its hand-over is added."""
        self.copies.note_filter(message.piped_by)
        message.waiting += _checksum(delivery.recipient)
        account = self._account_of(message, delivery)
        if delivery.outcome != "sent":
            self._fail(message, delivery, opens=False, account=account)
        mailbox = ""
        if delivery.route.kind == "mailbox" and message.origin != "outsider":
            mailbox = self._receive(message, delivery, delivery.recipient)
        self.events.append(step_of_delivery(message, delivery, "filtered", account, mailbox))

    def _count_retry(self, message: Message, delivery: Delivery, is_first_seen: bool) -> None:
        account = message.account
        if is_first_seen:
            message.deferred += 1
        elif delivery.outcome != "deferred":
            message.deferred -= 1
        if delivery.outcome == "bounced":
            account = self._account_of(message, delivery)
            self._fail(message, delivery, opens=False, account=account, is_retry=True)
        self.events.append(step_of_delivery(message, delivery, "resumed" if is_first_seen else "later", account))

    def _count_discarded(self, message: Message, delivery: Delivery) -> None:
        """An account's spam is its doing though a filter has caught it. An outsider's has reached no one."""
        delivery.fate = "discarded"
        if message.origin in ("login", "local user"):
            self._count_first(message, delivery)
        else:
            self.events.append(step_of_delivery(message, delivery, "first", ""))

    def _pass_on(self, message: Message, delivery: Delivery) -> None:
        """It has only gone to a filter, or to another queue of this host."""
        delivery.fate = "passed"
        self.events.append(step_of_delivery(message, delivery, "later", message.account))

    def _count_first(self, message: Message, delivery: Delivery) -> None:
        """`shortcut/deliveries.py` does the plainest cases of this by the column."""
        recipient = delivery.recipient
        route = delivery.route
        is_local = route.kind == "mailbox"
        if self.archives.is_archive(message, recipient):
            mailbox = recipient if is_local and delivery.outcome == "sent" else ""
            self.events.append(step_of_delivery(message, delivery, "archive", message.account, mailbox))
            return
        time = delivery.time
        delay = delivery.delay
        origin = message.origin
        opens = message.attempted == 0 and origin != "list"
        message.attempted += 1
        recipients = message.recipients or message.attempted
        account = self._account_of(message, delivery)
        if opens:
            self.messages += 1
            if origin == "unknown" and not message.is_notice:
                self.unjoined += 1
        if account:
            self.events.append(
                Sent(time, delay, account, message.id, message.client, message.sender, recipient, recipients, is_local)
            )
        if delivery.outcome == "sent":
            attempt = Attempt(time, delay, "sent", opens, recipients)
            attempt.provider = route.name
            attempt.is_local = route.is_inside
            attempt.direction = "outbound" if account else _DIRECTIONS.get(origin, "")
            attempt.recipient = recipient
            self.events.append(attempt)
        else:
            self._fail(message, delivery, opens, account)
        mailbox = ""
        if is_local:
            mailbox = self._receive(message, delivery, recipient)
        elif origin == "outsider" and not account:  # it is for one of our addresses, though it goes on
            mailbox = self._receive(message, delivery, delivery.original[:LONGEST_ADDRESS].lower() or recipient)
        self.events.append(step_of_delivery(message, delivery, "first", account, mailbox))

    def _account_of(self, message: Message, delivery: Delivery) -> str:
        """Who here has sent it, if anyone."""
        route = delivery.route
        if message.origin == "trusted client" and route.kind == "mailbox":  # a gateway in front of this host
            return ""
        if message.origin != "outsider" or route.kind != "relay" or delivery.original:
            return message.account
        return self.relayed_by(message.client, delivery.recipient, route, has_failed=delivery.outcome != "sent")

    def _release(self, message: Message, delivery: Delivery) -> None:
        """Where it went another way than it was deferred on, that is not known to work again."""
        taker = delivery.route.name, delivery.route.is_inside
        if taker in message.deferred_by:
            message.deferred_by = tuple(each for each in message.deferred_by if each != taker)
            self.events.append(Retried(delivery.time, delivery.delay, "sent", *taker, message.id, delivery.recipient))

    def _fail(self, message: Message, delivery: Delivery, opens: bool, account: str, is_retry: bool = False) -> None:
        recipients = message.recipients or message.attempted or 1
        provider, is_local = taker_of(delivery, is_for_us=message.origin == "outsider" and not account)
        attempt = Attempt(
            time=delivery.time,
            delay=delivery.delay,
            outcome=delivery.outcome,
            opens=opens,
            recipients=recipients,
            provider=provider,
            is_local=is_local,
            direction="outbound" if account else _DIRECTIONS.get(message.origin, ""),
            recipient=delivery.recipient,
            destination=domain_of(delivery.recipient),
            reply=delivery.reply[:LONGEST_REPLY],
            account=account,
            queue_id=message.id,
            is_retry=is_retry,
        )
        self.events.append(attempt)
        if delivery.outcome == "deferred":
            message.deferred += 1
            if (provider, is_local) not in message.deferred_by:
                message.deferred_by = (*message.deferred_by[-_MOST_TAKERS:], (provider, is_local))
        if account and delivery.outcome == "bounced":
            self.events.append(Bounced(delivery.time, delivery.delay, account, recipients))

    def _receive(self, message: Message, delivery: Delivery, address: str) -> str:
        """Returns the mailbox. The server's own notices are for none."""
        if delivery.outcome == "bounced" or message.is_notice or not (mailbox := mailbox_of(address)):
            return ""
        self.events.append(Received(delivery.time, delivery.delay, mailbox, message.id, message.client, message.sender))
        return mailbox

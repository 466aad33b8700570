"""Finds messages by a queue id, a Message-ID or an address, and follows each through filters and retries."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, field

from spoolwatch.features.logs.join.addresses import untagged
from spoolwatch.history.entries import DAY, Entry, Span
from spoolwatch.history.reader import History
from spoolwatch.store.activity import MessageVerdict, find_message_verdicts, verdicts_with_id
from spoolwatch.traffic_events import Fate, Refused, Step

Outcome = Literal["sent", "deferred", "bounced", "expired", "refused"]

# Longer than servers keep a message queued, by default.
_LONGEST_QUEUED = 10 * DAY
# How far a stored message's time may lie from that of the line which tells of its delivery.
_STORED_WITHIN = 120
_OUTCOMES: dict[Fate, Outcome] = {
    "sent": "sent",
    "passed": "sent",
    "deferred": "deferred",
    "held": "deferred",
    "bounced": "bounced",
    "expired": "expired",
    "removed": "expired",
    "discarded": "refused",
}
_WAITING = ("deferred", "held")


class Hop(Struct):
    """One line of the log."""

    time: float
    queue_id: str
    fate: str
    via: str
    reply: str


class Stored(Struct):
    """What a spool source saw."""

    mailbox: str | None
    folder: str | None
    spam: bool
    spam_score: float | None
    subject: str
    place: str


class Recipient(Struct):
    address: str
    original: str
    """The address before aliases, where that was another."""
    outcome: Outcome = "sent"
    time: float = 0.0
    reply: str = ""
    """Of the hop that decided the outcome. A message that expired has that of its last attempt."""
    hops: list[Hop] = field(default_factory=list)
    stored: Stored | None = None


class Journey(Struct):
    """One message, or one refusal."""

    arrived: float
    queue_ids: list[str]
    message_id: str
    client: str
    account: str
    sender: str
    recipients: list[Recipient]


class Traced(NamedTuple):
    journeys: list[Journey]
    """The oldest first."""
    is_cut: bool


class _Name(NamedTuple):
    """A queue id is used again in time, but hardly for the same sender and Message-ID."""

    first_id: str
    sender: str
    message_id: str


def _spellings(text: str) -> set[str]:
    bare = text.strip().removesuffix(":").removeprefix("message-id=").strip("<>")
    return {bare, f"<{bare}>", bare.lower(), bare.upper(), untagged(bare.lower())} - {"", "<>"}


def _first_id(step: Step) -> str:
    return step.first_id or step.queue_id


def _is_whole(steps: list[Step]) -> bool:
    """Whether no other line need be looked for: each recipient has had its first attempt and its last."""
    latest = {step.recipient: step.fate for step in steps}
    has_begun = any(step.turn in ("first", "resumed") for step in steps)
    return has_begun and all(fate not in _WAITING for fate in latest.values())


def _by_message(steps: Iterable[Step]) -> dict[_Name, list[Step]]:
    messages: dict[_Name, list[Step]] = defaultdict(list)
    # A message that has no Message-ID is given one on its way through a filter.
    given: dict[tuple[str, str], str] = {}
    ordered = sorted(steps, key=lambda step: (step.time, step.fate != "passed"))
    for step in reversed(ordered):
        if step.message_id:
            given[_first_id(step), step.sender] = step.message_id
    for step in ordered:
        message_id = step.message_id or given.get((_first_id(step), step.sender), "")
        messages[_Name(_first_id(step), step.sender, message_id)].append(step)
    return messages


def _found(history: History, terms: set[str], span: Span, most: int) -> list[Entry]:
    """Those of the latest `most` messages and refusals, and of one more if there is one."""
    found: list[Entry] = []
    messages: set[object] = set()
    for entries in history.search.latest_first(terms, span):
        if most and len(messages) > most:
            break
        found[:0] = entries
        messages.update((_first_id(each), each.sender) if isinstance(each, Step) else id(each) for each in entries)
    return found


def _completed(history: History, messages: dict[_Name, list[Step]], terms: set[str]) -> dict[_Name, list[Step]]:
    """With the lines that lie outside the span or lack the term, as those under another queue id do."""
    lacking = {
        name: steps
        for name, steps in messages.items()
        if not _is_whole(steps) or any(step.first_id and step.queue_id in terms for step in steps)
    }
    if not lacking:
        return messages
    times = [step.time for steps in lacking.values() for step in steps]
    span = Span(min(times) - _LONGEST_QUEUED, max(times) + _LONGEST_QUEUED)
    found = _found(history, {name.first_id for name in lacking}, span, most=0)
    whole = _by_message(each for each in found if isinstance(each, Step))
    return messages | {name: whole[name] for name in lacking if name in whole}


def _recipients(steps: list[Step]) -> list[Recipient]:
    """A filter may be given an alias, and then its hop belongs to each address that the alias leads to."""
    originals = {step.recipient: step.original for step in steps if step.original}
    addresses = dict.fromkeys(step.recipient for step in steps if step.recipient)
    rewritten = set(originals.values()) - {step.recipient for step in steps if step.fate in ("sent", "bounced")}
    recipients = []
    for address in [each for each in addresses if each not in rewritten or each in originals] or [""]:
        recipient = Recipient(address, originals.get(address, ""))
        is_waiting = True
        for step in steps:
            is_for_its_alias = step.recipient == recipient.original and step.recipient in rewritten
            is_for_all = is_waiting and (not step.recipient or step.fate in ("held", "discarded"))
            if step.recipient == address or is_for_its_alias or is_for_all:
                recipient.hops.append(Hop(step.time, step.queue_id, step.fate, step.via, step.reply))
                # A filter may answer only after its copy has been tried.
                if step.fate != "passed" or all(hop.queue_id == step.queue_id for hop in recipient.hops):
                    recipient.outcome = _OUTCOMES[step.fate]
                    recipient.time = step.time
                    recipient.reply = (recipient.reply if step.fate == "expired" and not step.via else "") or step.reply
                    is_waiting = step.fate in _WAITING
        recipients.append(recipient)
    return recipients


def _journey(name: _Name, steps: list[Step]) -> Journey:
    first = steps[0]
    return Journey(
        arrived=min(step.time - step.delay for step in steps),
        queue_ids=list(dict.fromkeys(filter(None, (name.first_id, *(step.queue_id for step in steps))))),
        message_id=name.message_id,
        client=first.client,
        account=next((step.account for step in steps if step.account), ""),
        sender=name.sender,
        recipients=_recipients(steps),
    )


def _refusal(refused: Refused) -> Journey:
    hop = Hop(
        refused.time, refused.queue_id, "refused for now" if refused.temporary else "refused", refused.by, refused.reply
    )
    return Journey(
        arrived=refused.time,
        queue_ids=[refused.queue_id] if refused.queue_id else [],
        message_id=refused.message_id,
        client=refused.client,
        account=refused.account,
        sender=refused.sender,
        recipients=[Recipient(refused.recipient, "", "refused", refused.time, refused.reply, [hop])],
    )


def _stored_as(verdict: MessageVerdict) -> Stored:
    return Stored(verdict.mailbox, verdict.folder, verdict.spam, verdict.spam_score, verdict.subject, verdict.place)


def _add_verdicts(history: History, journey: Journey) -> None:
    times = [each.time for each in journey.recipients if each.outcome == "sent"]
    if not (times and journey.message_id):
        return
    span = Span(min(times) - _STORED_WITHIN, max(times) + _STORED_WITHIN)
    verdicts = verdicts_with_id(history.database, journey.message_id.strip("<>"), *span)
    for recipient in journey.recipients:
        user, _, domain = recipient.address.partition("@")
        user = user.partition("+")[0]
        own = [each for each in verdicts if (each.mailbox or "").lower() in (user, f"{user}@{domain}")]
        if own or (verdicts and len(journey.recipients) == 1):
            recipient.stored = _stored_as((own or verdicts)[0])


def _from_spools(history: History, text: str, terms: set[str], span: Span) -> list[Journey]:
    """For mail that no log has told of."""
    from email.utils import parseaddr

    journeys = []
    for verdict in find_message_verdicts(history.database, text.strip("<> "), only_spam=False, most=0):
        sender = parseaddr(verdict.sender)[1].lower()
        mailbox = verdict.mailbox or ""
        if span.since <= verdict.time < span.until and not terms.isdisjoint((verdict.message_id, sender, mailbox)):
            recipient = Recipient(mailbox, "", time=verdict.time, stored=_stored_as(verdict))
            journeys.append(Journey(verdict.time, [], verdict.message_id, "", "", sender, [recipient]))
    return journeys


def _narrow_to_recipient(journey: Journey, terms: set[str]) -> None:
    """Asked about one recipient, the message's others are left out."""
    if terms.isdisjoint((journey.sender, journey.account, journey.client, journey.message_id, *journey.queue_ids)):
        own = [each for each in journey.recipients if each.address in terms or each.original in terms]
        journey.recipients = own or journey.recipients


def trace(history: History, text: str, span: Span, most: int) -> Traced:
    """The latest `most` messages, or all for 0."""
    terms = _spellings(text)
    found = _found(history, terms, span, most)
    if not found:
        stored = _from_spools(history, text, terms, span)
        return Traced(stored[-most:], is_cut=0 < most < len(stored))
    refusals = [_refusal(each) for each in found if isinstance(each, Refused)]
    messages = _by_message(each for each in found if isinstance(each, Step))
    latest = dict(list(messages.items())[-most:])
    journeys = [_journey(name, steps) for name, steps in _completed(history, latest, terms).items()]
    journeys = sorted(journeys + refusals, key=lambda each: each.arrived)[-most:]
    for journey in journeys:
        _narrow_to_recipient(journey, terms)
        _add_verdicts(history, journey)
    return Traced(journeys, is_cut=len(journeys) < len(messages) + len(refusals))

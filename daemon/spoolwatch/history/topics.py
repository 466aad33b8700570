"""What is counted. A topic has keys, and a key is a name with perhaps some details after it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from spoolwatch.history.entries import Entry
from spoolwatch.history.reasons import generalised, reason_of
from spoolwatch.traffic_events import Fault, LoggedIn, LoginFailed, Refused, Step

Topic = Literal[
    "totals",  # one of TOTALS
    "sent",  # account, client
    "received",  # mailbox, and `outside` or `inside`
    "origins",  # an outsider's domain
    "delivered",  # provider, delay class
    "deferred",  # reason, provider
    "bounced",  # reason, provider
    "refused",  # reason
    "failures",  # account, one of TOTALS, provider, reason
    "missed",  # the same, of an outsider's mail for a mailbox
    "logins",  # account, client, service
    "guessed",  # the name that a wrong password was given for
    "guessers",  # client
    "warnings",  # program and text
]
Counts = dict[Topic, Counter[str]]

TOTALS = (
    "sent",
    "received",
    "delivered",
    "deferred",
    "deferred_again",
    "bounced",
    "expired",
    "refused",
    "held",
    "discarded",
    "logins",
    "failed_logins",
    "warnings",
)
SEPARATOR = "\n"
"""Between the parts of a key, since no line of a log has it."""


def add_to(total: dict[str, int], counts: Mapping[str, int]) -> None:
    """Quicker than `Counter.update`."""
    if not total:
        total.update(counts)
        return
    known = total.get
    for key, count in counts.items():
        total[key] = known(key, 0) + count


def by_name(counts: Mapping[str, int]) -> Counter[str]:
    """Summed over the details."""
    names: dict[str, int] = {}
    for key, count in counts.items():
        name = key.partition(SEPARATOR)[0]
        names[name] = names.get(name, 0) + count
    return Counter(names)


def longest_delay_in(delay_class: int) -> int:
    """In seconds. Each class ends at twice the one before."""
    return 1 << delay_class


def counts_of(entries: Sequence[Entry]) -> Counts:
    """A recipient counts once as sent, received or deferred, whatever filters and retries do."""
    steps = [entry for entry in entries if type(entry) is Step]
    sent = []
    received = []
    origins = []
    delivered = []
    failed = []
    for step in steps:
        if step.account and step.turn == "first":
            sent.append(f"{step.account}\n{step.client}")
        if step.mailbox and step.is_inbound:
            received.append(f"{step.mailbox}\noutside")
            origins.append(step.sender.rpartition("@")[2] or "<>")
        elif step.mailbox:
            received.append(f"{step.mailbox}\ninside")
        if step.fate == "sent":
            delivered.append((step.via, int(step.delay).bit_length()))
        elif step.fate not in ("passed", "removed"):
            failed.append(step)
    counts: Counts = {
        "totals": Counter({"sent": len(sent), "received": len(origins), "delivered": len(delivered)}),
        "sent": Counter(sent),
        "received": Counter(received),
        "origins": Counter(origins),
        "delivered": Counter({f"{via}\n{delay}": count for (via, delay), count in Counter(delivered).items()}),
    }
    for step in failed:
        _count_failure(counts, step)
    if len(steps) < len(entries):
        for entry in entries:
            _count_notice(counts, entry)
    return counts


def _add(counts: Counts, topic: Topic, key: str, amount: int = 1) -> None:
    if topic not in counts:
        counts[topic] = Counter()
    counts[topic][key] += amount


def _count_failure(counts: Counts, step: Step) -> None:
    if step.fate == "deferred" and step.turn == "later":
        _add(counts, "totals", "deferred_again")
        return
    reason = reason_of(step.reply.replace(step.recipient, "@") if "@" in step.recipient else step.reply)
    _add(counts, "totals", step.fate, step.recipients if step.fate == "expired" else 1)
    if step.fate in ("deferred", "bounced"):
        _add(counts, step.fate, f"{reason}\n{step.via}")
    if step.is_inbound and step.fate == "bounced" and step.recipient:
        _add(counts, "missed", f"{step.recipient}\nbounced on its way here\n{step.via}\n{reason}")
    if step.account:
        _add(counts, "failures", f"{step.account}\n{step.fate}\n{step.via}\n{reason}", step.recipients)


def _count_notice(counts: Counts, entry: Entry) -> None:
    if type(entry) is Refused:
        reason = _reason_for_refusal(entry)
        _add(counts, "totals", "refused")
        _add(counts, "refused", reason)
        if entry.account:
            _add(counts, "failures", f"{entry.account}\nrefused\n\n{reason}")
    elif type(entry) is LoggedIn:
        _add(counts, "totals", "logins")
        _add(counts, "logins", f"{entry.key}\n{entry.client}\n{entry.service}")
    elif type(entry) is LoginFailed:
        _add(counts, "totals", "failed_logins", entry.attempts)
        _add(counts, "guessers", entry.client, entry.attempts)
        if entry.key:
            _add(counts, "guessed", entry.key, entry.attempts)
    elif type(entry) is Fault:
        _add(counts, "totals", "warnings")
        _add(counts, "warnings", f"{entry.program} {entry.level}: {generalised(entry.text)}")


def _reason_for_refusal(refusal: Refused) -> str:
    """The particulars that are known go first, so that most replies are found in the cache."""
    reply = refusal.reply
    for particular in (refusal.recipient, refusal.sender, refusal.client):
        if "." in particular:
            reply = reply.replace(particular, "@")
    return reason_of(reply)

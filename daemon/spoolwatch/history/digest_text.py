"""A digest in words and as JSON, for the terminal, the report and the daily notification."""

from typing import Any

from msgspec import structs, to_builtins

from spoolwatch.history.digest import Change, Digest, Ranked
from spoolwatch.history.entries import HOUR, Span
from spoolwatch.history.usual import Range
from spoolwatch.wording import counted, duration, moment, number, rfc3339

TOTAL_LABELS = {
    "sent": "Sent",
    "received": "Received",
    "delivered": "Delivered",
    "deferred": "Deferred",
    "deferred_again": "Deferred again",
    "bounced": "Bounced",
    "expired": "Expired",
    "refused": "Refused",
    "held": "Held",
    "discarded": "Discarded",
    "logins": "Logins",
    "failed_logins": "Wrong passwords",
    "warnings": "Warnings",
}
LIST_LABELS = {
    "top_senders": "Top senders",
    "top_recipients": "Top recipients",
    "top_origins": "Mail from outside, by domain",
    "deferral_reasons": "Deferred because",
    "bounce_reasons": "Bounced because",
    "refusal_reasons": "Refused because",
    "top_warnings": "The server's warnings",
    "top_logins": "Logins to read mail",
    "top_guessed": "Wrong passwords, by name",
    "top_guessers": "Wrong passwords, by client",
}
ALWAYS_SHOWN = ("sent", "received", "deferred", "bounced", "refused")
_SUBJECTS = {
    "top_senders": "Sent by {}",
    "top_recipients": "Received by {}",
    "top_origins": "Received from {}",
    "deferral_reasons": 'Deferred with "{}"',
    "bounce_reasons": 'Bounced with "{}"',
    "refusal_reasons": 'Refused with "{}"',
    "top_warnings": 'The line "{}"',
    "top_logins": "Logins of {}",
    "top_guessed": "Wrong passwords for {}",
    "top_guessers": "Wrong passwords from {}",
    "providers": "Delivered to {}",
}
_COUNT_NAMES = {"top_senders": "sent", "top_recipients": "received", "top_origins": "received"}


def rounded(count: float) -> str:
    return "under 1" if 0 < count < 0.5 else number(round(count))


def usually(usual: Range | None) -> str:
    """The median alone, for a column."""
    return rounded(usual.usual) if usual else "-"


def in_words(usual: Range) -> str:
    low = number(round(usual.low))
    high = number(round(usual.high))
    if high == "0":
        return "none"
    return high if low == high else f"{low} to {high}"


def beside_usual(label: str, count: int, usual: Range | None) -> str:
    return f"{label} {number(count)} ({usually(usual)})" if usual else f"{label} {number(count)}"


def delay_in_words(seconds: int | None) -> str:
    return duration(seconds) if seconds else "-"


def change_in_words(change: Change) -> str:
    subject = _SUBJECTS[change.subject].format(change.key) if change.key else TOTAL_LABELS[change.subject]
    return f"{subject}: {number(change.count)}, usually {in_words(change.usual)}."


def reason_in_words(ranked: Ranked) -> str:
    if ranked.others:
        return f"{ranked.key} ({ranked.where} and {counted(ranked.others, 'other')})"
    names_the_provider = ranked.where.partition(":")[0] in ranked.key
    return ranked.key if names_the_provider else f"{ranked.key} ({ranked.where})"


def span_in_words(span: Span) -> str:
    return f"from {moment(span.since)} to {moment(span.until)}"


def shown_totals(digest: Digest) -> list[str]:
    return [name for name, count in digest.totals.items() if count or name in ALWAYS_SHOWN]


def totals_in_words(digest: Digest) -> list[str]:
    names = shown_totals(digest)
    return [beside_usual(TOTAL_LABELS[name].lower(), digest.totals[name], digest.usual[name]) for name in names]


def verdict_of(digest: Digest) -> str:
    """What stands in place of the changes, where there are none."""
    if digest.usual["sent"] is None:
        return "There are too few earlier spans like this one to say what is usual."
    return "Nothing is far from what is usual."


def gap_in_words(digest: Digest) -> str:
    """Empty unless the history lacks a good part of the span, which would otherwise look quiet."""
    kept = digest.kept
    span = digest.span
    if kept is None:
        return "No mail log has been read yet."
    if kept.since > span.since + max(HOUR, span.length / 10) or kept.until < span.since:
        return f"The history only has what was logged {span_in_words(kept)}."
    if kept.until < span.until - max(3 * HOUR, span.length / 4):
        return f"Nothing has been logged since {moment(kept.until)}."
    return ""


def incidents_in_words(digest: Digest) -> str:
    if not digest.incidents:
        return "No incidents."
    still_open = sum(incident.closed is None for incident in digest.incidents)
    return f"{counted(len(digest.incidents), 'incident')}, {still_open or 'none'} still open."


def as_json(digest: Digest) -> dict[str, Any]:
    lists = {
        name: [_ranked_as_json(each, _COUNT_NAMES.get(name, "count")) for each in ranked]
        for name, ranked in digest.lists.items()
    }
    answer = {
        "since": rfc3339(digest.span.since),
        "until": rfc3339(digest.span.until),
        **digest.totals,
        "usual": digest.usual,
        "changes": [structs.asdict(each) | {"summary": change_in_words(each)} for each in digest.changes],
        "hours": [structs.asdict(hour) | {"time": rfc3339(hour.time)} for hour in digest.hours],
        **lists,
        "providers": digest.providers,
        "incidents": [incident.id for incident in digest.incidents],
        "gap": gap_in_words(digest) or None,
    }
    return dict(to_builtins(answer))


def _ranked_as_json(ranked: Ranked, count_name: str) -> dict[str, Any]:
    where = {"provider": ranked.where, "other_providers": ranked.others} if ranked.where else {}
    return {"key": ranked.key, count_name: ranked.count, "usual": ranked.usual} | where

"""The shortcut changes no result: its oracle is the extractor with every line left to the dialects."""

import re
from itertools import pairwise

import pytest

from spoolwatch.features.logs.envelope import split_lines
from spoolwatch.features.logs.extractor import LogExtractor
from spoolwatch.features.logs.shortcut.shortcut import Outcome, Shortcut
from spoolwatch.store.namespaces import scratch_namespace
from tests.features.logs.support import STAMP, events_in, extract
from tests.features.logs.test_samples import SCENES

_POSTFIX_SCENES = [samples for title, samples in SCENES.items() if title.startswith("postfix")]
_CLIENTS = ["pc[192.0.2.4], sasl_method=PLAIN, sasl_username=Ann", "mx[203.0.113.7]", "web[10.0.0.5]", "mx[::1]:25"]
_SENDERS = ["Ann@here.test", "", "SRS0=k=7=far.test=x@here.test", '"a,b"@far.test', "ü@far.test"]
_RECIPIENTS = ["Cy+x@here.test", "dee@here.test", "bob@far.test", "archive@here.test"]
_ROUTES = [
    "virtual[4]: {} relay=virtual",
    "lmtp[4]: {} relay=mx[private/dovecot-lmtp]",
    "lmtp[4]: {} relay=mx[127.0.0.1]:8024",
    "smtp[4]: {} relay=mx[198.51.100.9]:25",
    "smtp[4]: {} orig_to=<Info@here.test>, relay=mx[198.51.100.9]:25",
    "smtp[4]: {} relay=mx[198.51.100.9]:25, conn_use=2",
    "smtp[4]: {} relay=filter[127.0.0.1]:10024",
    "local[4]: {} relay=local",
    "pipe[4]: {} relay=filter",
    "discard[4]: {} relay=none",
]
_ENDS = ["sent (250 Ok)", "sent (delivered to command: x)", "sent (queued as P7)", "deferred (later)", "bounced (no)"]


def mostly_plain_life(random, queue_id):
    def pick(choices):
        return choices[random.integers(len(choices) if random.random() < 0.4 else 2)]

    recipients = pick([1, 2, 3])
    yield f"smtpd[1]: connect from {pick(_CLIENTS)}"
    yield f"smtpd[1]: {queue_id}: client={pick(_CLIENTS)}"
    yield f"cleanup[2]: {queue_id}: message-id={pick([f'<{queue_id}@x>'] * 6 + ['<>', '<1@x>'])}"
    yield f"qmgr[3]: {queue_id}: from=<{pick(_SENDERS)}>, size=9, nrcpt={recipients} (queue active)"
    for to in random.permutation(_RECIPIENTS)[:recipients]:
        start = pick(_ROUTES).format(f"{queue_id}: to=<{to}>,")
        delay = pick(["0.07", "12", "4000.5"])
        yield f"{start}, delay={delay}, delays=0/0/0/1, dsn=2.0.0, status={pick(_ENDS[:1] + _ENDS)}"
    yield f"qmgr[3]: {queue_id}: removed"


def filtered_life(random, queue_id):
    """The two lives go on side by side, mostly in the usual order."""
    original = list(mostly_plain_life(random, queue_id))
    copy = [line.replace(f"{queue_id}: ", f"F{queue_id}: ") for line in original]
    copy[1] = f"smtpd[1]: F{queue_id}: client=localhost[127.0.0.1]"
    for at in range(4, len(original) - 1):
        fields = "relay=filter[127.0.0.1]:10024, delay=1, delays=0/0/0/1, dsn=2.0.0"
        original[at] = f"lmtp[4]: {queue_id}: to=<a@b>, {fields}, status=sent (250 Ok: queued as F{queue_id})"
    cut = 4 if random.random() < 0.7 else random.integers(len(original))
    return original[:cut] + copy[:4] + original[cut:] + copy[4:]


def mixed_log(random):
    """Up to five stories at a time. A sample's queue ids are made its own."""
    stories = []
    for number in range(600):
        if random.random() < 0.1:
            samples = _POSTFIX_SCENES[random.integers(len(_POSTFIX_SCENES))]
            stories.append(iter([re.sub(r"\b([A-E]\d)\b", rf"\1N{number}", sample.line) for sample in samples]))
        else:
            life = (filtered_life if random.random() < 0.3 else mostly_plain_life)(random, f"P{number}")
            stories.append(iter([f"{STAMP} mx postfix/{line}\n" for line in life]))
        while len(stories) > 4:
            story = stories[random.integers(len(stories))]
            if line := next(story, None):
                yield line
            else:
                stories.remove(story)


def readings_of(chunks):
    namespace = scratch_namespace()
    batches = [batch for chunk in chunks for batch in extract(chunk, namespace)]
    return batches, events_in(batches)


@pytest.mark.parametrize("cuts", [0, 3, 30])
def test_it_changes_no_result(random, monkeypatch, cuts):
    lines = list(mixed_log(random))
    places = [0, *sorted(random.choice(range(1, len(lines)), cuts, replace=False)), len(lines)]
    chunks = ["".join(lines[start:end]) for start, end in pairwise(places)]
    left = []
    read_line = LogExtractor._read_line
    monkeypatch.setattr(LogExtractor, "_read_line", lambda *given: left.append(read_line(*given)))
    quick, events = readings_of(chunks)
    assert len(left) < 0.8 * len(lines)

    def leave_all(_, chunk, read_line):
        for index, parts in enumerate(split_lines(chunk)):
            read_line(index, parts)
        return Outcome(chunk.count(b"\n"), [])

    monkeypatch.setattr(Shortcut, "read", leave_all)
    slow, expected = readings_of(chunks)
    assert events == expected
    assert quick == slow
    assert len(events) > 1000

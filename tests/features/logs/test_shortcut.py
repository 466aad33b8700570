"""The shortcut changes no result: its oracle is the extractor with every line left to the dialects."""

import re
from datetime import datetime
from itertools import pairwise

import pytest

from spoolwatch.features.logs.envelope import split_lines
from spoolwatch.features.logs.extractor import LogExtractor
from spoolwatch.features.logs.shortcut.shortcut import Outcome, Shortcut
from spoolwatch.store.namespaces import scratch_namespace
from tests.features.logs.support import NINE, events_in, extract
from tests.features.logs.test_samples import SCENES

_CLIENTS = ["pc[192.0.2.4], sasl_method=PLAIN, sasl_username=Ann", "mx[203.0.113.7]", "web[10.0.0.5]", "mx[::1]:25"]
_SENDERS = ["Ann@here.test", "", "SRS0=k=7=far.test=x@here.test", '"a,b"@far.test', "ü@far.test"]
_RECIPIENTS = ["Cy+x@here.test", "dee@here.test", "bob@far.test", "archive@here.test", "SRS0=k=7=a.test=x@here.test"]
_RECIPIENTS += [f"p{number}@site{number}.test" for number in range(12)]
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


def recipients_of(random, count):
    """One address mostly goes with another, as an archive does."""
    recipients = list(random.permutation(_RECIPIENTS)[:count])
    return recipients if count == 1 or random.random() < 0.3 else [*recipients[1:], "copy@here.test"]


def postfix_life(random, queue_id):
    def pick(choices):
        return choices[random.integers(len(choices) if random.random() < 0.4 else 2)]

    recipients = pick([1, 2, 3])
    yield f"smtpd[1]: connect from {pick(_CLIENTS)}"
    yield f"smtpd[1]: {queue_id}: client={pick(_CLIENTS)}"
    yield f"cleanup[2]: {queue_id}: message-id={pick([f'<{queue_id}@x>'] * 6 + ['<>', '<1@x>'])}"
    yield f"qmgr[3]: {queue_id}: from=<{pick(_SENDERS)}>, size=9, nrcpt={recipients} (queue active)"
    for to in recipients_of(random, recipients):
        start = pick(_ROUTES).format(f"{queue_id}: to=<{to}>,")
        delay = pick(["0.07", "12", "4000.5"])
        yield f"{start}, delay={delay}, delays=0/0/0/1, dsn=2.0.0, status={pick(_ENDS[:1] + _ENDS)}"
    yield f"qmgr[3]: {queue_id}: removed"


def filtered_postfix_life(random, queue_id):
    """The two lives go on side by side, mostly in the usual order."""
    original = list(postfix_life(random, queue_id))
    copy = [line.replace(f"{queue_id}: ", f"F{queue_id}: ") for line in original]
    copy[1] = f"smtpd[1]: F{queue_id}: client=localhost[127.0.0.1]"
    for at in range(4, len(original) - 1):
        fields = "relay=filter[127.0.0.1]:10024, delay=1, delays=0/0/0/1, dsn=2.0.0"
        original[at] = f"lmtp[4]: {queue_id}: to=<a@b>, {fields}, status=sent (250 Ok: queued as F{queue_id})"
    cut = 4 if random.random() < 0.7 else random.integers(len(original))
    return original[:cut] + copy[:4] + original[cut:] + copy[4:]


def postfix_story(random, number):
    life = (filtered_postfix_life if random.random() < 0.3 else postfix_life)(random, f"P{number}")
    return [f"mx postfix/{line}" for line in life]


def exim_story(random, number):
    def pick(*choices):
        return choices[random.integers(len(choices) if random.random() < 0.4 else 1)]

    def arrival(queue_id, host):
        message_id = pick(f" id={number}@x", f" id*={number}@x", " id=1@x", "")
        listed = pick("", f" for {' '.join(recipients)}", f' T="a b" from <{sender}> for {" ".join(recipients)}')
        return f"{queue_id} <= {sender} {host} S=9{pick('', ' M8S=8 DKIM=far.test')}{message_id}{listed}"

    def deliveries(queue_id):
        for to in recipients:
            target = pick(to, f"cy <{to}>", f"bob@far.test <{to}>", f"|/bin/list <{to}>")
            route = pick(
                'R=dns T=remote_smtp H=mx.far.test [198.51.100.9] X=TLS1.3:AES:256 CV=yes DN="CN=a" K C="250 Ok (1)"',
                "R=local T=maildir_home QT=1s DT=0.1s",
                'R=local T=dovecot_lmtp C="250 2.0.0 <cy@here.test> x Saved"',
                'R=hub T=remote_smtp H=10.0.0.3 [10.0.0.3]:24 I=[10.0.0.1]:999 C="250 Ok"',
                "R=pipe T=spamcheck",
            )
            yield f"{queue_id} {pick('=>', '->', '**', '==', '>>')} {target} {route}"
        yield f"{queue_id} Completed"

    first, second = (f"1vwz8C-{kind}{number:05}{pick('-00', '00000-0000')}" for kind in "PF")
    sender = pick("Ann@here.test", "<>", *_SENDERS[2:])
    recipients = recipients_of(random, pick(2, 1, 3))
    host = pick(
        "H=pc.test (pc) [192.0.2.4]:4000 I=[192.0.2.1]:587 P=esmtpsa X=TLS1.3:AES:256 CV=no SNI=mx A=plain:Ann K",
        "H=mx.far.test [203.0.113.7] P=esmtp",
        "H=([10.0.0.5]) [10.0.0.5] P=esmtp",
    )
    story = ["SMTP connection from [192.0.2.4]", arrival(first, host)]
    if random.random() < 0.7:
        return [*story, *deliveries(first)]
    return [
        *story,
        arrival(second, pick("H=localhost [127.0.0.1] P=esmtp", "U=mail P=spam-scanned")),
        f'{first} => a@b R=amavis T=amavis H=localhost [127.0.0.1] C="250 OK id={second}"',
        f"{first} Completed",
        *deliveries(second),
    ]


_STORIES = {"postfix": postfix_story, "exim": exim_story}
_STAMPS = {"postfix": "%Y-%m-%dT%H:%M:%S.%f+01:00", "exim": "%Y-%m-%d %H:%M:%S"}


def damaged(random, line):
    """Somewhere after its envelope and its queue id."""
    at = random.integers(min(64, len(line)), len(line) + 1)
    return line[:at] + random.choice(["", *' "<>[(:,=\\']) + line[at + random.integers(2) :]


def mixed_log(random, dialect):
    """Up to five stories at a time. A sample's queue ids are made its own."""
    scenes = [samples for title, samples in SCENES.items() if title.startswith(dialect)]
    stories = []
    for number in range(600):
        if random.random() < 0.1:
            samples = scenes[random.integers(len(scenes))]
            own_ids = r"\b(?:([A-E]\d)\b|(1vwz8C-)000)", rf"\g<1>\g<2>{number:03}"
            stories.append(iter([re.sub(*own_ids, sample.line) for sample in samples]))
        else:
            times = NINE + 5 * number + random.exponential(2, 30).cumsum()
            stamps = (datetime.fromtimestamp(time).strftime(_STAMPS[dialect]) for time in times)
            lines = map("{} {}".format, stamps, _STORIES[dialect](random, number))
            stories.append(iter([f"{damaged(random, each) if random.random() < 0.03 else each}\n" for each in lines]))
        while len(stories) > 4:
            story = stories[random.integers(len(stories))]
            if line := next(story, None):
                yield line
            else:
                stories.remove(story)


def readings_of(chunks, dialect):
    namespace = scratch_namespace()
    batches = [batch for chunk in chunks for batch in extract(chunk, namespace, source_type=dialect)]
    return batches, events_in(batches)


@pytest.mark.parametrize("dialect", _STORIES)
@pytest.mark.parametrize("cuts", [0, 3, 30])
def test_it_changes_no_result(random, monkeypatch, cuts, dialect):
    lines = list(mixed_log(random, dialect))
    places = [0, *sorted(random.choice(range(1, len(lines)), cuts, replace=False)), len(lines)]
    chunks = ["".join(lines[start:end]) for start, end in pairwise(places)]
    left = []
    read_line = LogExtractor._read_line
    monkeypatch.setattr(LogExtractor, "_read_line", lambda *given: left.append(read_line(*given)))
    quick, events = readings_of(chunks, dialect)
    assert len(left) < 0.8 * len(lines)

    def leave_all(_, chunk, read_line):
        for index, parts in enumerate(split_lines(chunk)):
            read_line(index, parts)
        return Outcome(chunk.count(b"\n"), [])

    monkeypatch.setattr(Shortcut, "read", leave_all)
    slow, _ = readings_of(chunks, dialect)
    for batch, expected in zip(quick, slow, strict=True):  # singly, since the diff of whole batches takes minutes
        for event, expected_event in zip(getattr(batch, "events", ()), getattr(expected, "events", ()), strict=True):
            assert event == expected_event
    assert quick == slow
    assert len(events) > 1000

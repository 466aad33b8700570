"""The `fault` alert: the server's own complaints, and its refusals of mail that it used to take.

Each pattern of words is weighed against how usual it is on this host. What begins within minutes of an open fault is
taken for the same trouble, and is told in its incident.
"""

from typing import NamedTuple, Self

from msgspec import Struct

from spoolwatch.detectors.base import Context, Detector
from spoolwatch.detectors.delivery.causes import is_greylisting
from spoolwatch.detectors.faults.parts import part_of, pattern_of
from spoolwatch.detectors.lifecycle import ADOPTED_IN_WORDS
from spoolwatch.detectors.surges import Flag, Occurrence, Surges
from spoolwatch.events import Finding, Traffic, Verdicts
from spoolwatch.state.component import Component
from spoolwatch.state.stored_dict import StoredDict
from spoolwatch.traffic_events import Fault, Refused
from spoolwatch.wording import capitalised, counted, how_often, since

_REFUSALS = "refusals"
_SAME_TROUBLE = 900.0
_MOST_OPEN = 256
_MOST_SYMPTOMS = 32
_QUOTED = 3
# How high a pattern's level must rise, however rare it has been.
_LEAST_IF_FATAL = 0.9
_LEAST_IF_NAMED = 2.5
_LEAST_REFUSALS = 5.0
_LEAST = 8.0
_BEFORE_THE_SENDER = 0.3  # a connection may be refused at each of its first commands
_REFUSED = "refused mail with"
_REFUSALS_FOR_CRITICAL = 10
# These end when someone mistypes a command, and the server goes on.
_COMMANDS = ("post", "sendmail", "doveadm", "doveconf", "lda")
_SERVERS_OWN_TROUBLE = (
    "451 4.3.",
    "452 4.3.",
    "451 4.7.1 Service unavailable",
    "4.7.1 Service unavailable",
    "421 4.3.",
)


class _Complaint(NamedTuple):
    pattern: str
    part: str
    words: str
    """What was done or said, to follow `Since 09:00 the server has`."""
    quoted: str
    least: float
    weight: float = 1.0


class _Symptom(Struct):
    words: str
    quoted: str
    total: int = 0
    usual_a_day: float = 0.0


class _Trouble(Struct):
    """An open incident."""

    began: float
    opened: float
    until: float
    symptoms: dict[str, _Symptom] = {}
    """By pattern, in the order of their coming."""


_TROUBLES = Component("faults", 1, {"troubles": _Trouble})


def _complaint(event: Fault | Refused) -> _Complaint | None:
    if isinstance(event, Fault):
        part = part_of(event.text)
        least = _LEAST_IF_NAMED if part else _LEAST
        if event.level in ("fatal", "panic") and (
            event.program == "postscreen" or not event.program.startswith(_COMMANDS)
        ):
            least = _LEAST_IF_FATAL
        quoted = f"{event.program}: {event.level}: {event.text}"
        return _Complaint(pattern_of(event.text), part or event.program, "logged", quoted, least)
    # Strangers are refused all day, in waves that mean nothing.
    matters = event.account or event.is_from_correspondent or event.reply.startswith(_SERVERS_OWN_TROUBLE)
    if not matters or is_greylisting(event.reply):
        return None
    pattern = f"{_REFUSALS}: {pattern_of(event.reply)}"
    weight = 1.0 if event.sender or event.recipient else _BEFORE_THE_SENDER
    return _Complaint(pattern, part_of(event.reply) or _REFUSALS, _REFUSED, event.reply, _LEAST_REFUSALS, weight)


def _in_words(symptom: _Symptom) -> str:
    times = "once" if symptom.total == 1 else counted(symptom.total, "time")
    return f'{symptom.words} "{symptom.quoted}" {times} (usually {how_often(symptom.usual_a_day)})'


def _summary(trouble: _Trouble, time: float) -> str:
    """Mail that is refused comes first: it is what makes a fault critical."""
    refusals = [each for each in trouble.symptoms.values() if each.words == _REFUSED]
    lines = [each for each in trouble.symptoms.values() if each.words != _REFUSED]
    quoted = [*refusals[:1], *lines, *refusals[1:]][:_QUOTED]
    unquoted = len(trouble.symptoms) - len(quoted)
    more = f", with {counted(unquoted, 'more complaint')}" if unquoted else ""
    said = ", and ".join(map(_in_words, quoted))
    return f"{capitalised(since(trouble.began, time))} the server has {said}{more}."


class FaultDetector(Detector):
    """It follows the detector of accounts, which marks the refusals of known correspondents."""

    def __init__(self, surges: Surges, troubles: StoredDict[_Trouble]) -> None:
        self._surges = surges
        self._troubles = troubles

    @classmethod
    def create(cls, context: Context) -> Self:
        troubles = StoredDict[_Trouble](context.namespace.within("troubles").open(_TROUBLES), _Trouble, _MOST_OPEN)
        return cls(Surges(context.namespace, context.memory), troubles)

    def detect(self, batch: Traffic) -> Verdicts:
        if batch.events:
            self._surges.begin_at(batch.events[0].time)
        told = zip(*batch.of(Fault, Refused), strict=True)
        complaints = [(at, complaint) for at, event in told if (complaint := _complaint(event))]
        if not complaints:
            return Verdicts()
        events = Occurrence.zeros(len(complaints))
        events["time"] = [batch.events[at].time for at, _ in complaints]
        events["count"] = 1
        events["weight"] = [complaint.weight for _, complaint in complaints]
        events["least"] = [complaint.least for _, complaint in complaints]
        events["is_clumped"] = True
        events["is_grave"] = events["least"] == _LEAST_IF_FATAL
        findings = []
        for flag in self._surges.follow([complaint.pattern for _, complaint in complaints], events):
            at, complaint = complaints[flag.at]
            findings.append(self._finding(batch.events[at], at, complaint, flag))
        return Verdicts(findings)

    def accept(self, kind: str, key: str | None) -> None:
        if kind == "fault" and key in self._troubles.entries:
            for pattern in self._troubles.entries[key].symptoms:
                self._surges.accept(pattern)
            self._troubles.drop(key)

    def save(self) -> None:
        self._surges.save()
        self._troubles.save()

    def _finding(self, event: Fault | Refused, item: int, complaint: _Complaint, flag: Flag) -> Finding:
        time = event.time
        part, trouble = self._trouble_of(complaint, flag, time)
        symptom = trouble.symptoms.get(complaint.pattern) or _Symptom(complaint.words, complaint.quoted)
        added = max(flag.total - symptom.total, 1)
        symptom.total += added
        symptom.usual_a_day = flag.usual_a_day
        if len(trouble.symptoms) < _MOST_SYMPTOMS:
            trouble.symptoms[complaint.pattern] = symptom
        trouble.until = max(trouble.until, time + flag.quiet)
        self._troubles.put(part, trouble)
        lines = [
            {"line": each.quoted, "times": each.total, "usually": how_often(each.usual_a_day)}
            for each in trouble.symptoms.values()
        ]
        finding = Finding(time, "fault", part, _summary(trouble, time), "warning", {"lines": lines}, item, added)
        finding.quiet = trouble.until - time
        finding.began = trouble.began
        finding.explained_by = ("delivery",)
        if isinstance(event, Refused) and len(trouble.symptoms) == 1:
            finding.account = event.account or None
            finding.explained_by = ()
        refusals = sum(each.total for each in trouble.symptoms.values() if each.words == _REFUSED)
        if refusals >= _REFUSALS_FOR_CRITICAL and not finding.account:
            finding.severity = "critical"
        if flag.is_adopted:
            finding.ends = True
            finding.evidence["ended"] = ADOPTED_IN_WORDS
            self.accept("fault", part)
        return finding

    def _trouble_of(self, complaint: _Complaint, flag: Flag, time: float) -> tuple[str, _Trouble]:
        still_open = {part: each for part, each in self._troubles.entries.items() if each.opened <= time < each.until}
        for part, trouble in still_open.items():
            if complaint.pattern in trouble.symptoms or part == complaint.part:
                return part, trouble
        for part, trouble in still_open.items():
            if abs(flag.began - trouble.began) <= _SAME_TROUBLE:
                return part, trouble
        return complaint.part, _Trouble(flag.began, time, time)

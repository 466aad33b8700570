"""Spam verdicts to findings: steady spam is one quiet incident, and a wave is one louder incident with examples."""

import math
from typing import Any

from msgspec import Struct

from spoolwatch import wording
from spoolwatch.events import Finding, Message, Shelf
from spoolwatch.packing import pack, unpack

_HOUR, _DAY = 3600.0, 86400.0
# Spam is counted with these memories: recent, usual, and the highest that the recent count has been.
_RECENT, _USUAL, _PEAK = 600.0, 2 * _DAY, 3 * _DAY
_LEAST_WAVE, _LEAST_WATCH = 15.0, _HOUR
# Spam comes in bursts and has a daily rhythm, so a wave must be well above both the average and earlier bursts.
_TIMES_USUAL, _DEVIATIONS, _TIMES_PEAK = 2.5, 4.0, 1.5
_STEADY_QUIET, _WAVE_QUIET = _DAY, 0.5 * _HOUR
_EXAMPLES = 5
# Examples are taken this far apart, so that they span the burst.
_EXAMPLE_EVERY = 3


class _State(Struct):
    clock: float | None = None
    first: float = math.inf
    recent: float = 0.0
    usual: float = 0.0
    peak: float = 0.0
    earlier_peak: float = 0.0
    """The peak as of an hour or two ago, so that a wave is not measured against its own start."""
    peak_at_hour: float = 0.0
    wave_bar: float = 0.0
    """The recent count that began the wave under way, or 0."""
    wave_count: int = 0
    wave_start: float = 0.0
    wave_usual: float = 0.0
    spams: int = 0
    examples: list[dict[str, Any]] = []


class SpamIncidents:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._changed = shelf, False
        self._state = unpack(stored, _State) if (stored := shelf.get(b"state")) else _State()

    def watch(self, time: float) -> None:
        """A delivery of any kind shows since when there could have been spam."""
        if time < self._state.first:
            self._state.first, self._changed = time, True

    def spam(self, message: Message, item: int, score: float, tokens: list[dict[str, Any]]) -> Finding:
        state, time = self._state, message.time
        self._count(time)
        example = {
            "path": message.place,
            "from": message.sender,
            "subject": message.subject,
            "score": round(score, 2),
            "tokens": tokens,
        }
        if state.spams % _EXAMPLE_EVERY == 0:
            state.examples = [*state.examples[1 - _EXAMPLES :], example]
        if opening := not state.wave_bar and self._wave_begins():
            state.wave_count, state.wave_start, state.wave_usual = round(state.recent) - 1, time, self._per_day()
        if not state.wave_bar:
            summary = (
                f"Spam is arriving, {self._pace()}; the latest, from {message.sender or 'an unnamed sender'}, "
                f"scores {score:+.1f} where wanted mail is usually below 0"
            )
            evidence, count = {"messages": [example]}, 1
            return Finding(
                time, "spam", None, summary, "info", evidence, item, 1, _STEADY_QUIET, account=message.mailbox
            )
        state.wave_count += 1
        summary = (
            f"A wave of spam: about {wording.counted(state.wave_count, 'message')} in "
            f"{wording.duration(max(time - state.wave_start, 0) + _RECENT)}, against "
            f"{wording.number(state.wave_usual)} a day before"
        )
        evidence, count = {"messages": state.examples}, state.wave_count if opening else 1
        return Finding(
            time, "spam", None, summary, "warning", evidence, item, count, _WAVE_QUIET, False, "wave", message.mailbox
        )

    def tick(self, now: float) -> None:
        """One message dated in the future must not make all later ones look old."""
        if self._state.clock is not None and self._state.clock > now + _RECENT:
            self._state.clock, self._changed = now, True

    def accept(self) -> None:
        state = self._state
        if state.wave_bar:
            state.usual = max(state.usual, state.recent / _RECENT * self._watched())
            state.earlier_peak = state.peak_at_hour = state.peak
            state.wave_bar, self._changed = 0.0, True

    def save(self) -> None:
        if self._changed:
            self._shelf.put(b"state", pack(self._state))
            self._changed = False

    def _count(self, time: float) -> None:
        state = self._state
        clock = time if state.clock is None else state.clock
        passed, late = max(time - clock, 0.0), max(clock - time, 0.0)
        state.clock = clock + passed
        state.recent *= math.exp(-passed / _RECENT)
        # A wave that lasts is over when it has become the usual.
        if state.wave_bar and (state.recent < state.wave_bar / 2 or state.recent < 1.25 * self._expected()):
            state.wave_bar = 0.0
            state.earlier_peak = state.peak_at_hour = state.peak
        state.recent += math.exp(-late / _RECENT)
        state.usual = state.usual * math.exp(-passed / _USUAL) + math.exp(-late / _USUAL)
        if hours := state.clock // _HOUR - clock // _HOUR:
            state.peak *= math.exp(-hours * _HOUR / _PEAK)
            state.earlier_peak, state.peak_at_hour = state.peak_at_hour if hours == 1 else state.peak, state.peak
        state.peak = max(state.peak, state.recent)
        state.spams += 1
        self._changed = True

    def _watched(self) -> float:
        """The seconds that `usual` was counted over, weighted as it is."""
        state = self._state
        return -_USUAL * math.expm1(-max((state.clock or 0.0) - state.first, _RECENT) / _USUAL)

    def _per_day(self) -> float:
        """Leaves out the recent count, which may be a wave's start."""
        return max(self._state.usual - self._state.recent, 0.0) / self._watched() * _DAY

    def _expected(self) -> float:
        return self._per_day() * _RECENT / _DAY

    def _pace(self) -> str:
        return f"about {wording.number(round(rate))} a day" if (rate := self._per_day()) >= 1 else "where it was rare"

    def _wave_begins(self) -> bool:
        state = self._state
        if state.recent < _LEAST_WAVE or (state.clock or 0.0) - state.first < _LEAST_WATCH:
            return False
        expected = self._expected()
        bar = max(
            _LEAST_WAVE, _TIMES_USUAL * expected + _DEVIATIONS * math.sqrt(expected), _TIMES_PEAK * state.earlier_peak
        )
        state.wave_bar = bar if state.recent >= bar else 0.0
        return bool(state.wave_bar)

"""The geometry of the report's plots: where times, scores, incidents and regimes fall in an SVG."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import count, groupby
from typing import NamedTuple

from spoolwatch.events import Incident, RegimeView
from spoolwatch.store.activity import TRACE_STEP, TracePoint

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 1000, 92, 992, 22, 162
_COLUMNS = 300
_MOST_TICKS = 8
_TICK_MINUTES = (5, 15, 30, 60, 180, 360, 720, 1440, 2880, 10080, 20160, 43200)
# The axis ends at a score between these: quiet data looks low, and one wild item does not flatten the rest.
_LOWEST_TOP, _HIGHEST_TOP = 6, 12
_ODDS = {0: "usual", 3: "1 in 1,000", 6: "1 in a million", 9: "1 in a billion", 12: "rarer still"}
_NARROWEST = 1.5


class Span(NamedTuple):
    x: float
    width: float


class Column(NamedTuple):
    span: Span
    highest: float
    mean: float


class Plot:
    """One source's scores between two times. Methods give coordinates."""

    def __init__(self, trace: Sequence[TracePoint], start: float, end: float) -> None:
        self._trace, self.start, self.end = trace, start, max(end, start + TRACE_STEP)
        highest = max((point.highest for point in trace), default=0.0)
        self._top = 3 * math.ceil(min(max(highest, _LOWEST_TOP), _HIGHEST_TOP) / 3)

    def x(self, time: float) -> float:
        along = (time - self.start) / (self.end - self.start)
        return round(LEFT + (RIGHT - LEFT) * min(max(along, 0), 1), 1)

    def y(self, score: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * min(max(score / self._top, 0), 1), 1)

    def span(self, start: float, end: float) -> Span:
        return Span(self.x(start), round(max(self.x(end) - self.x(start), _NARROWEST), 1))

    def columns(self) -> Iterator[Column]:
        step = TRACE_STEP * math.ceil((self.end - self.start) / _COLUMNS / TRACE_STEP)
        for index, group in groupby(self._trace, lambda point: point.start // step):
            points = list(group)
            mean = sum(point.total for point in points) / sum(point.scores for point in points)
            highest = max(point.highest for point in points)
            yield Column(self.span(index * step, (index + 1) * step), self.y(highest), self.y(mean))

    def marks(self, incidents: Sequence[Incident]) -> list[tuple[Span, Incident]]:
        return [(self.span(each.opened, each.closed or self.end), each) for each in incidents]

    def band(self, view: RegimeView) -> list[tuple[Span, int]]:
        within = (run for run in view.band if run[1] >= self.start and run[0] <= self.end)
        return [(self.span(start, end), regime) for start, end, regime in within]

    def score_ticks(self) -> list[tuple[float, str]]:
        return [(self.y(score), odds) for score, odds in _ODDS.items() if score <= self._top]

    def time_ticks(self) -> Iterator[tuple[float, str]]:
        """At round local times."""
        least = (self.end - self.start) / 60 / _MOST_TICKS
        minutes = next((each for each in _TICK_MINUTES if each >= least), 1440 * math.ceil(least / 1440))
        midnight = datetime.fromtimestamp(self.start).replace(hour=0, minute=0, second=0, microsecond=0)
        day = "%Y-%m-%d" if minutes > _TICK_MINUTES[-1] else "%a %-d %b"
        for tick in (midnight + timedelta(minutes=minutes * index) for index in count()):
            if tick.timestamp() > self.end:
                return
            if tick.timestamp() >= self.start:
                yield self.x(tick.timestamp()), tick.strftime("%H:%M" if tick.hour or tick.minute else day)

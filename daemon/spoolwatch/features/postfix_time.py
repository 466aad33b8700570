"""The time stamps of a mail log: RFC 3339, or syslog's, which has no year and no zone.

A stamp without a zone is in this host's. Its year, and its side of an hour that daylight saving repeats, follow from
the line before it, or else from when the file was written. An impossible stamp raises ValueError.
"""

from contextlib import suppress
from datetime import datetime

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
STAMP = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9}+)?+(?:Z|[+-]\d\d:?\d\d)?+"
    rf"|(?:{'|'.join(_MONTHS)}) [ \d]?\d \d\d:\d\d:\d\d(?:\.\d{{1,9}}+)?+"
)
_DAY = 86400
_SAME_STRETCH = 60 * _DAY
_LATEST = datetime.fromisoformat("9000-01-01T00:00Z").timestamp()


class StampReader:
    def __init__(self, previous: float | None = None) -> None:
        self.previous = previous
        self.written = 0.0
        self._minute, self._minute_start = "", 0.0

    def start_file(self) -> None:
        self.previous, self._minute = None, ""

    def seconds(self, stamp: str) -> float:
        if stamp[4] == "-":
            moment = datetime.fromisoformat(stamp)
            time = moment.timestamp() if moment.tzinfo else self._local(moment)
            if not 0 <= time < _LATEST:
                raise ValueError(stamp)
        else:
            minute, _, second = stamp.rpartition(":")
            if minute != self._minute:
                self._minute_start, self._minute = self._start_of(minute), minute
            time = self._minute_start + float(second)
        self.previous = time
        return time

    def _local(self, moment: datetime) -> float:
        first = moment.timestamp()
        if self.previous is None or first > self.previous - 600:
            return first
        return max(first, moment.replace(fold=1).timestamp())

    def _start_of(self, minute: str) -> float:
        parts = (_MONTHS.index(minute[:3]) + 1, int(minute[4:-6]), int(minute[-5:-3]), int(minute[-2:]))
        if self.previous is not None:
            for later in (0, _SAME_STRETCH):
                with suppress(ValueError):
                    time = self._local(datetime(datetime.fromtimestamp(self.previous + later).year, *parts))
                    if abs(time - self.previous) < _SAME_STRETCH:
                        return time
        # A day's grace for a log from another zone; eight years reach a leap day.
        latest = self.written + _DAY
        year = datetime.fromtimestamp(latest).year
        for earlier in range(9):
            with suppress(ValueError):
                if (time := self._local(datetime(year - earlier, *parts))) <= latest:
                    return time
        raise ValueError(minute)

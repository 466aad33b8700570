"""The time stamps of a mail log, of which syslog's has no year and no zone.

A stamp without a zone is in this host's. Its year, and its side of an hour that daylight saving repeats, follow from
the stamp before it, or else from when the file was written. One that names no real time raises `StampError`.
"""

import re
from contextlib import suppress
from copy import copy
from datetime import datetime

from spoolwatch.events import LATEST_TIME
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

_DAY = 86400
_SAME_STRETCH = 60 * _DAY
_DISORDER = 600  # a longer step back is the clock's
_LEAP_YEAR = 2000
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_SYSLOG = re.compile(r"(?:(\d{4}) )?(\w{3}) +(\d+) (?:(\d{4}) )?(\d\d):(\d\d):\d\d(?:[.,]\d+)?(?: (\d{4}))?")
_SECONDS = re.compile(r"(?<=\d:\d\d:)[\d.,]++")

# The id of the file that was read last, and the minute of its latest stamp.
_LOG_STAMPS = Component("log stamps", 1, {"latest": tuple[str, float]})


class StampError(Exception):
    """The stamp has a known form but no such time exists, or the line has none."""


def has_zone(stamp: str) -> bool:
    return stamp.endswith(("Z", "UTC")) or (len(stamp) > 20 and any(sign in stamp[-6:] for sign in "+-"))


def seconds_in(stamp: str) -> slice:
    """Empty, and at the end, for a stamp that is one number."""
    found = _SECONDS.search(stamp)
    return slice(*found.span()) if found else slice(len(stamp), len(stamp))


class Stamps:
    """Reads the stamps of one file after another, in order."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace.open(_LOG_STAMPS)
        self._saved = unpack(self._namespace.get(b"latest") or pack(("", 0.0)), tuple[str, float])
        self._file_id, self._previous = self._saved
        self._written = 0.0
        self._minute = "none"
        self._zone = ""
        """These two are the latest stamp's text before and after its seconds."""
        self._seconds = slice(0)

    def turn_to(self, file_id: str, written: float) -> None:
        if file_id != self._file_id:
            self._file_id = file_id
            self._previous = 0.0
            self._minute = "none"
        self._written = written

    def time_of(self, stamp: str) -> float:
        if stamp.startswith(self._minute) and stamp.endswith(self._zone):
            seconds = stamp[self._seconds]
            if seconds.replace(".", "", 1).isdecimal() and float(seconds) < 60:
                return self._previous + float(seconds)
        return self._work_out(stamp)

    def minute_of(self, stamp: str) -> float:
        """Its time without what `seconds_in` finds."""
        self.time_of(stamp)
        return self._previous

    def peek(self, stamp: str) -> float | None:
        """The time, with no bearing on later stamps."""
        try:
            return copy(self).time_of(stamp)
        except StampError:
            return None

    def save(self) -> None:
        latest = self._file_id, self._previous
        if latest != self._saved:
            self._namespace.put(b"latest", pack(latest))
            self._saved = latest

    def _work_out(self, stamp: str) -> float:
        seconds = seconds_in(stamp)
        minute = stamp[: seconds.start]
        zone = stamp[seconds.stop :]
        try:
            start = self._start_of(f"{minute}00{zone}") if minute != stamp else float(stamp)
            time = start + float(stamp[seconds].replace(",", ".") or 0)
        except (ValueError, OverflowError) as error:
            raise StampError from error
        if not 0 < time < LATEST_TIME:
            raise StampError
        self._previous = start
        self._minute = minute if minute != stamp else "none"
        self._zone = zone
        self._seconds = slice(len(minute), -len(zone) or None)
        return time

    def _start_of(self, minute: str) -> float:
        syslog = _SYSLOG.fullmatch(minute)
        if not syslog:
            moment = datetime.fromisoformat(minute.replace("/", "-").replace(" UTC", "Z"))
            return moment.timestamp() if moment.tzinfo else self._local(moment)
        year_first, month, day, year_between, hour, minutes, year_last = syslog.groups()
        year = year_first or year_between or year_last
        moment = datetime(int(year or _LEAP_YEAR), _MONTHS.index(month) + 1, int(day), int(hour), int(minutes))
        return self._local(moment) if year else self._in_likely_year(moment)

    def _local(self, moment: datetime) -> float:
        first = moment.timestamp()
        if first > self._previous - _DISORDER:
            return first
        return max(first, moment.replace(fold=1).timestamp())

    def _in_likely_year(self, moment: datetime) -> float:
        if self._previous:
            for shift in (0, _SAME_STRETCH, -_SAME_STRETCH):
                with suppress(ValueError):
                    time = self._local(moment.replace(year=datetime.fromtimestamp(self._previous + shift).year))
                    if abs(time - self._previous) < _SAME_STRETCH:
                        return time
        latest = self._written + _DAY  # a day's grace for a log from another zone
        for year in range(datetime.fromtimestamp(latest).year, 1970, -1):
            with suppress(ValueError):
                time = self._local(moment.replace(year=year))
                if time <= latest:
                    return time
        raise StampError

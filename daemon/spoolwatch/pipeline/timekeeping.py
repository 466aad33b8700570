"""Tells the operator when the clock steps, or when items carry times that cannot be right. It changes no verdict."""

import math
import time

import numpy as np
import structlog

from spoolwatch.events import Floats
from spoolwatch.wording import duration

log = structlog.get_logger()

_LEAST_STEP = 60.0
# No zone is this far off.
_FAR = 86400.0
_WARN_EVERY = 3600.0


class ClockWatch:
    def __init__(self) -> None:
        self._offset: float | None = None

    def check(self, now: float) -> None:
        offset = now - time.monotonic()
        if self._offset is not None and abs(step := offset - self._offset) >= _LEAST_STEP:
            way = "forward, which can look like silence until mail comes" if step > 0 else "back"
            log.warning(f"the clock stepped {duration(abs(step))} {way}")
        self._offset = offset


class StampWatch:
    def __init__(self, source: str, latest: float | None) -> None:
        self._source, self._latest, self._warned = source, -math.inf if latest is None else latest, -math.inf

    def check(self, times: Floats, now: float) -> None:
        ahead, back = times.max() - now, -np.diff(times, prepend=self._latest).min()
        self._latest = times[-1]
        if max(ahead, back) > _FAR and time.monotonic() - self._warned >= _WARN_EVERY:
            self._warned = time.monotonic()
            fault = f"lie {duration(ahead)} in the future" if ahead > _FAR else f"step back by {duration(back)}"
            log.warning(f"time stamps {fault}; items are judged in the order read", source=self._source)

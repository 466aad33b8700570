"""When periodic work is due. A step with hints leaves it to a step with none, so that no alert waits for it."""

import math
import time


class Every:
    """True at most once in a period, on a clock that cannot step. In a hurry, only once two periods have passed."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last = -math.inf

    def __call__(self, in_a_hurry: bool) -> bool:
        if time.monotonic() - self._last < (2 * self._seconds if in_a_hurry else self._seconds):
            return False
        self._last = time.monotonic()
        return True

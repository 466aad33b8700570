"""How numbers, times and other people's text are written for an operator."""

import math
import re
from datetime import datetime

_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
# Controls, line and paragraph separators, and the marks that reorder or hide text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]")


def inert(text: str) -> str:
    """The text with everything that a terminal would act on written as an escape."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def number(value: float) -> str:
    """Three significant digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def counted(amount: float, noun: str, plural: str = "") -> str:
    written = number(amount)
    return f"{written} {noun if written == '1' else plural or noun + 's'}"


def share(fraction: float) -> str:
    if 0 < fraction < 0.0005:
        return "under 0.1%"
    return f"{fraction:.1%}" if 0 < fraction < 0.095 else f"{fraction:.0%}"


def duration(seconds: float) -> str:
    size, unit = next((pair for pair in _UNITS if seconds >= 1.5 * pair[0]), _UNITS[-1])
    return counted(round(seconds / size), unit)


def moment(time: float) -> str:
    """Local date and time, to the minute."""
    return datetime.fromtimestamp(time).isoformat(" ", "minutes")


def rfc3339(time: float) -> str:
    """Local time with its offset, rounded up to the millisecond so that it is never early."""
    return datetime.fromtimestamp(math.ceil(round(time * 1e3, 3)) / 1e3).astimezone().isoformat(timespec="milliseconds")

"""Times and lengths of time, as options take them."""

import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from datetime import time as time_of_day

import click

from spoolwatch.config.values import Duration


class Length(click.ParamType[float]):
    name = "duration"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            seconds = float(Duration.parse(value))
        except ValueError as error:
            self.fail(str(error))
        if seconds > Duration.parse("100y"):
            self.fail("Expected at most 100y")
        return seconds


class Moment(click.ParamType[float]):
    """So long ago, a date with or without a time, or the last time that the clock showed this."""

    name = "time"

    def __init__(self, *, end_of_day: bool = False) -> None:
        self._end_of_day = end_of_day

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        with suppress(ValueError):
            return time.time() - Duration.parse(value)
        with suppress(ValueError):
            clock = time_of_day.max if self._end_of_day else time_of_day.min
            return datetime.combine(date.fromisoformat(value), clock).timestamp()
        with suppress(ValueError):
            return datetime.fromisoformat(value).timestamp()
        with suppress(ValueError):
            today = datetime.combine(date.today(), datetime.strptime(value, "%H:%M").time())
            return (today - timedelta(days=today > datetime.now())).timestamp()
        raise click.BadParameter(
            f"Expected a time such as 2h, 7d, 03:00, 2026-03-01 or '2026-03-01 03:00', got {value!r}"
        )

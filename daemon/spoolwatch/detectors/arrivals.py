"""When mail came, whether a spool or a log tells of it."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from spoolwatch.events import Floats, Messages, Selection, Traffic
from spoolwatch.traffic_events import Attempt


class Arrivals(NamedTuple):
    """One for each message."""

    items: list[int]
    """Their places in the batch."""
    times: Floats


def arrivals_in(batch: Messages | Traffic) -> Arrivals:
    if isinstance(batch, Messages):
        items = [at for at, message in enumerate(batch.messages) if message.delivery and not message.misdated]
        return Arrivals(items, np.array([batch.messages[at].time for at in items], float))
    items, attempts = openings_in(batch)
    return Arrivals(items, np.array([attempt.time for attempt in attempts], float))


def openings_in(batch: Traffic) -> Selection:
    """The first attempt of each message."""
    places, attempts = batch.of(Attempt)
    opens = [attempt.opens for attempt in attempts]
    return Selection(list(compress(places, opens)), list(compress(attempts, opens)))


def last_attempt(batch: Traffic) -> Attempt | None:
    return next((event for event in reversed(batch.events) if type(event) is Attempt), None)

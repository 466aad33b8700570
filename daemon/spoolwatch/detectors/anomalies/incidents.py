"""When flagged records open an incident, when it ends, and when it has lasted long enough to be the new normal."""

from typing import NamedTuple

import numpy as np

from spoolwatch.detectors import lifecycle
from spoolwatch.detectors.lifecycle import ADOPTED, REPORTED, Lifecycle
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Flags, Floats, Ints

_BRIEF = 4  # more flagged records than this are no chance run
_LONGEST_QUIET = 30
_REPORT_EVERY = 16
_RECURRENCE_SPAN = 50  # times `lasting`: brief incidents are adopted too once they keep taking 2% of the records


class Results(NamedTuple):
    """What a kernel says of each record."""

    scores: Floats
    rarities: Floats
    flagged: Flags
    events: Ints


def new_results(rows: int) -> Results:
    return Results(np.zeros(rows), np.zeros(rows), np.zeros(rows, np.bool_), np.zeros(rows, np.int32))


def quiet_records(false_alert_rate: float) -> int:
    """How many ordinary records in a row end an incident: fewer where false alerts alone would keep it open."""
    return round(min(_LONGEST_QUIET, 0.3 / false_alert_rate))


@kernel
def needs_summary(event: int) -> bool:
    return event in (REPORTED, ADOPTED)


@kernel
def adopt_records(incident: Lifecycle, records: int) -> None:
    lifecycle.adopt(incident, float(records))
    incident.recurrence = 0.0


@kernel
def is_holding(incident: Lifecycle) -> bool:
    """An incident is under way, so even its milder records must not be learned."""
    return incident.flags > _BRIEF and not lifecycle.is_adopting(incident)


@kernel
def step_record(incident: Lifecycle, flagged: bool, quiet: int, lasting: int) -> int:
    """An incident ends after `quiet` ordinary records in a row, and is adopted at every `lasting` flagged ones."""
    event = lifecycle.step(incident, incident.now + 1, flagged, float(quiet))
    if not flagged:
        return event
    is_habit = False
    if incident.flags <= _BRIEF and quiet >= _LONGEST_QUIET:
        lifecycle.count_recurrence(incident, float(_RECURRENCE_SPAN * lasting))
        is_habit = incident.recurrence >= lasting
    if is_habit or incident.flags % lasting == 0:
        adopt_records(incident, 2 * lasting)
        return ADOPTED
    if incident.flags <= _BRIEF or incident.flags % _REPORT_EVERY == 0:
        return REPORTED
    return event

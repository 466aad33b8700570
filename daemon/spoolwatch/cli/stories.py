"""How incidents read in a terminal."""

from collections.abc import Sequence

from spoolwatch.cli.common import say, say_wrapped
from spoolwatch.events import Incident
from spoolwatch.wording import moment

COLOURS = {"info": None, "warning": "yellow", "critical": "red"}


def say_incidents(incidents: Sequence[Incident]) -> None:
    for each in incidents:
        whose = f"{each.source}/{each.key}" if each.key else each.source
        say(f"{each.id}  {moment(each.opened)}  {each.severity} {each.kind}  {whose}", COLOURS[each.severity])
        say_wrapped(each.summary, "    ")
    if not incidents:
        say("No incidents.")

"""Rows of the speed table for the commands that only read, against starting Python with their libraries."""

import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import COMMAND, Row, measured, scratch
from spoolwatch.events import KINDS, SEVERITIES, Alert, Incident
from spoolwatch.store import alerts
from spoolwatch.store.database import open_state
from spoolwatch.wording import rfc3339

INCIDENTS, DAYS, RUNS = 500_000, 90, 5
FILTERS = [
    "--json",
    "--since 2h",
    "--since 60d --until 59d",
    "--until 45d --json",
    "--kind blind",
    "--kind spam --severity critical --source log",
    "--key user7",
    "--key nobody",
    "--source log --severity info --json",
    "--state open",
    "--state acked",
    "--state muted --kind flood",
    "show 0000000000cd",
]


def fill(folder: Path, incidents: int) -> None:
    """Each incident has opened and closed, but for the last hundred."""
    sources = ", ".join(f"{{name: {name}, type: records, path: {name}}}" for name in ("mail", "log", "metrics"))
    (folder / "config.yaml").write_text(f"sources: [{sources}]")
    pick, now = random.Random(1), time.time()
    with open_state(folder / "state", create=True) as database, database.transaction():
        for serial in range(incidents):
            opened = now - DAYS * 86400 * (1 - serial / incidents)
            closed = opened + pick.expovariate(1 / 900) if serial < incidents - 100 else None
            source, kind = pick.choice(["mail", "log", "metrics"]), pick.choice(KINDS[:-1])
            told = (f"user{int(pick.paretovariate(0.5))}", pick.choice(SEVERITIES), "Load is 9, usually 1 to 2")
            evidence = {"fields": [{"name": "load", "seen": 9, "usual": "1 to 2"}]}
            id_, acked = f"{serial:012x}", opened if serial % 1000 == 0 else None
            each = Incident(id_, source, kind, *told, evidence, opened, opened, 1, closed, acked=acked)
            alerts.put_incidents(database, [each], now)
            events = [("opened", opened), ("closed", closed)][: 2 if closed else 1]
            alerts.add_alerts(
                database, [Alert(id_, e, rfc3339(at), kind, source, *told, evidence, 1) for e, at in events]
            )


def _cpu_seconds(*command: object, **environment: str) -> float:
    return min(measured(*command, **environment).cpu for _ in range(RUNS))


def rows(_data: Path, scale: float) -> Iterator[Row]:
    with scratch() as folder:
        fill(folder, incidents := round(scale * INCIDENTS))
        floor = _cpu_seconds(sys.executable, "-c", "import click, msgspec, sqlite3, yaml")
        spent = {
            call: _cpu_seconds(*COMMAND, *call.split(), SPOOLWATCH_CONFIG=str(folder / "config.yaml"))
            for call in ("--help", "status", "alerts", *(f"alerts {each}" for each in FILTERS))
        }
    slowest = max(list(spent)[3:], key=spent.__getitem__)
    for call in ("--help", "status", "alerts", slowest):
        work = f"`{call}`, " + (
            f"the slowest of {len(FILTERS)} calls" if call == slowest else f"{2 * incidents:,} alerts"
        )
        cells = work, f"{spent[call] * 1e3:.0f} ms", f"Python and imports {floor * 1e3:.0f} ms"
        yield Row(*cells, spent[call] / floor, 2, None, "x the time", True)

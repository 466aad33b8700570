"""How long `spoolwatch alerts` takes over a million stored alerts, against starting Python with its libraries.

python -m benchmarks.alerts
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from spoolwatch.events import KINDS, SEVERITIES, Alert, Incident
from spoolwatch.store import alerts
from spoolwatch.store.database import open_state
from spoolwatch.wording import rfc3339

INCIDENTS, DAYS, RUNS = 500_000, 90, 7
CALLS = [
    "",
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
    "show 00000000abcd",
]


def fill(folder: Path) -> None:
    """Each incident has opened and closed, but for the last hundred."""
    sources = ", ".join(f"{{name: {name}, type: records, path: {name}}}" for name in ("mail", "log", "metrics"))
    (folder / "config.yaml").write_text(f"sources: [{sources}]")
    pick, now = random.Random(1), time.time()
    with open_state(folder / "state", create=True) as database, database.transaction():
        for serial in range(INCIDENTS):
            opened = now - DAYS * 86400 * (1 - serial / INCIDENTS)
            closed = opened + pick.expovariate(1 / 900) if serial < INCIDENTS - 100 else None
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


def cpu_seconds(folder: Path, *args: str) -> float:
    """With bytecode cached, as an installed program has it."""
    runs = []
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(RUNS):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *args], cwd=folder, env=environment, capture_output=True, check=True)
        runs.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(runs)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fill(folder)
        floor = cpu_seconds(folder, "-c", "import click, msgspec, sqlite3, yaml")
        print(f"{floor * 1e3:4.0f} ms of CPU: Python, click, msgspec, sqlite3 and yaml")
        for call in CALLS:
            seconds = cpu_seconds(folder, "-m", "spoolwatch", "alerts", *call.split())
            print(f"{seconds * 1e3:4.0f} ms  {seconds / floor:.2f}x  alerts {call}")


if __name__ == "__main__":
    main()

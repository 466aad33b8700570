"""Traffic alerts on simulated Postfix logs: python -m benchmarks.traffic

It needs no data. Alerts in the first four weeks are not counted: that is the history that a rotated log provides.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.harness import printed
from benchmarks.traffic_site import HOUR, MONDAY, WEEK, Site, log_of

HISTORY_WEEKS, WEEKS = 4, 9


def opened(log: Path) -> list[tuple[float, str, str | None, str]]:
    alerts = (alert for alert in printed("scan", log, TZ="UTC") if alert["event"] == "opened")
    return [(datetime.fromisoformat(a["time"]).timestamp() - MONDAY, a["kind"], a["key"], a["summary"]) for a in alerts]


def accuracy(people: int, seeds: int, log: Path) -> None:
    costs, unexplained, repeats = defaultdict(list), [], 0
    for seed in range(seeds):
        site = Site(people, WEEKS, seed)
        site.add_innocent_bursts()
        site.add_incidents(HISTORY_WEEKS * WEEK)
        log.write_bytes(log_of(site.posts))
        alerts = [alert for alert in opened(log) if alert[0] >= HISTORY_WEEKS * WEEK]
        explained = set()
        for each in site.planted:
            during = [alert for alert in alerts if each.start <= alert[0] <= each.end + HOUR]
            explained |= {alert for alert in during if alert[2] in (each.key, None)}
            times = [alert[0] for alert in during if alert[1:3] == (each.kind, each.key)]
            repeats += len(times[1:])
            harm = [sum(len(post.recipients) for post in each.posts if post.time <= time) for time in times[:1]]
            costs[each.kind, each.name] += harm if each.posts else [(time - each.start) / 60 for time in times[:1]]
        unexplained += [alert for alert in alerts if alert not in explained]
    weekly = len(unexplained) / seeds / (WEEKS - HISTORY_WEEKS)
    print(f"\n{people} people: {weekly:.2f} false alerts a week, {repeats} incidents told twice")
    print("| Kind | Shape | Caught | Median recipients (silence: minutes) until the alert |\n|---|---|---|---|")
    for (kind, name), found in costs.items():
        print(f"| {kind} | {name} | {len(found)}/{seeds} | {f'{median(found):.0f}' if found else '-'} |")
    for time, kind, _, summary in unexplained:
        print(f"false, day {time / 86400:.1f}, {kind}: {summary}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="not used")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "mail.log")
        for people in (100, 10):
            accuracy(people, arguments.seeds, log)


if __name__ == "__main__":
    main()

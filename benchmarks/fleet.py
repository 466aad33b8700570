"""CPU and bytes per observation in a fleet: a forwarder, three brokers on loopback, and a worker.

python -m benchmarks.fleet DATA

Each figure is for clearing a backlog, less what the same command costs when nothing is waiting.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.spools import distinct_mail
from benchmarks.traffic_site import Site, log_of
from tests.broker import Cluster
from tests.support import spoolwatch, status_of, write_config

MESSAGES, RECORDS, PEOPLE = 20_000, 500_000, 1500


def cpu_of(command: str, config: Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    spoolwatch(command, "--once", "--config", config)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def broker_cpu(cluster: Cluster) -> float:
    stats = (Path(f"/proc/{process.pid}/stat").read_text().split() for process in cluster.processes.values())
    return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def measure(cluster: Cluster, folder: Path, kind: str, add: Callable[[Path, bool], int], **settings: str) -> None:
    """`add` writes a few items or many at a path, and says how many."""
    for name in ("host", "worker"):
        (folder / kind / name).mkdir(parents=True)
    source = {"name": kind, "type": kind, "path": "input", **settings}
    host = write_config(folder / kind / "host", source, fleet=cluster.settings(kind))
    worker = write_config(folder / kind / "worker", {"name": "fleet", "type": "nats"}, fleet=cluster.settings(kind))
    for _ in range(2):  # the second time, nothing compiles
        add(host.with_name("input"), False)
        time.sleep(3)
        idle = cpu_of("forward", host), cpu_of("run", worker)
    count, stored = add(host.with_name("input"), True), cluster.log_info(kind).state.bytes
    time.sleep(3)  # a worker holds back the last moments, which another host might still add to
    brokers = broker_cpu(cluster)
    spent = cpu_of("forward", host) - idle[0], cpu_of("run", worker) - idle[1], broker_cpu(cluster) - brokers
    assert status_of(worker)["sources"]["fleet"]["items"] >= count
    size = (cluster.log_info(kind).state.bytes - stored) / count
    forwarder, judging, broking = (f"{1e6 * seconds / count:.1f}" for seconds in spent)
    print(f"| {kind} | {count:,} | {forwarder} | {broking} | {judging} | {size:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    mail, random = enumerate(distinct_mail(parser.parse_args().data)), np.random.default_rng(0)
    posts = sorted(Site(PEOPLE, weeks=2).posts, key=lambda post: post.time)

    def add_mail(tree: Path, many: bool) -> int:
        for number, raw in islice(mail, count := MESSAGES if many else 100):
            for part in ("cur", "new", "tmp"):
                (tree / f"user{number % 100}" / part).mkdir(parents=True, exist_ok=True)
            (tree / f"user{number % 100}" / "new" / f"{time.time():.0f}.M{number}.mx").write_bytes(raw)
        return count

    def add_log(path: Path, many: bool) -> int:
        taken = posts[: None if many else 100]
        del posts[: len(taken)]
        with path.open("ab") as file:
            file.write(log_of(taken))
        return len(taken)

    def add_records(path: Path, many: bool) -> int:
        values = random.normal(50, 10, (RECORDS if many else 1000, 8)).round(3).tolist()
        rows = (dict(zip("abcdefgh", row, strict=True), host=f"h{at % 100}") for at, row in enumerate(values))
        with path.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        return len(values)

    print("| Source | Messages or records | Forwarder, µs | Three brokers, µs | Worker, µs | Bytes in the log |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        cluster.ask("warm-up", lambda jetstream: jetstream.account_info())
        measure(cluster, Path(scratch), "maildir", add_mail)
        measure(cluster, Path(scratch), "postfix", add_log)
        measure(cluster, Path(scratch), "records", add_records, key="host")


if __name__ == "__main__":
    main()

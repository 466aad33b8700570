import json

import numpy as np
from msgspec import structs

from spoolwatch.detectors.keyed_state import MemoryBudget
from spoolwatch.events import Column, Records
from spoolwatch.pipeline import gathering, parts
from spoolwatch.pipeline.gathering import Gatherer
from spoolwatch.sources.lines import file
from tests.support import invoke, json_lines


def column(random, rows, names):
    chosen = [f"name {number}" for number in random.permutation(1000)[:names]]
    return Column(chosen, random.integers(-1, names, rows).astype(np.int32))


def batch(random, rows=50, **changes):
    records = Records(
        ("x",),
        random.random((rows, 1)),
        random.random(rows),
        timed=True,
        categorical={"kind": column(random, rows, 3)},
        keys=column(random, rows, rows),
        labels=column(random, rows, 2),
        lines=np.arange(rows, dtype=np.int32),
    )
    return structs.replace(records, **changes)


def spelled_out(batches):
    def name(column, row):
        return column.names[column.codes[row]] if column.codes[row] >= 0 else None

    return [
        (
            each.values[row, 0],
            each.times[row],
            each.key_of(row),
            each.place_of(row),
            name(each.labels, row),
            name(each.categorical["kind"], row),
            each.utc_offset,
            each.history,
        )
        for each in batches
        for row in range(len(each.times))
    ]


def test_gathered_batches_hold_the_same_records_in_the_same_order(random):
    changes = [{}] * 20 + [{"keys": None}, {"utc_offset": 3600.0}, {"history": True}, {"place": "other"}]
    batches = [batch(random, **changes[index]) for index in random.integers(len(changes), size=200)]
    gatherer = Gatherer()
    gathered = [ready for each in batches for ready in gatherer.add(each)] + gatherer.release()
    assert spelled_out(gathered) == spelled_out(batches)
    assert len(gathered) < len(batches)


def test_a_batch_with_many_records_of_each_key_is_not_held(random):
    assert len(Gatherer().add(batch(random, 500, keys=column(random, 500, 5)))) == 1


def test_batches_of_different_lanes_are_not_joined(random):
    gatherer = Gatherer()
    gathered = [ready for lane in "aabbba" for ready in gatherer.add(batch(random), lane)] + gatherer.release()
    assert [len(each.times) for each in gathered] == [100, 150, 50]


def test_what_is_held_is_bounded(random, monkeypatch):
    monkeypatch.setattr(gathering, "_MOST_CELLS", 600)
    gatherer = Gatherer()
    assert [len(ready.times) for _ in range(6) for ready in gatherer.add(batch(random))] == [100, 100, 100]


def test_verdicts_and_alerts_depend_on_neither_gathering_nor_the_keys_that_memory_holds(tmp_path, random, monkeypatch):
    lines = []
    for minute in range(400):
        for host in range(60):
            record = {"time": 1767225600 + 60 * minute, "host": f"h{host}", "requests_total": 7 * minute}
            record["load"] = random.random() + 50 * (minute > 250 + host and host % 9 == 0)
            if minute < 100 or host != 3:
                record["free"] = random.random()
            lines.append(json.dumps(record) + "\n")
    path = tmp_path / "hosts.jsonl"
    path.write_text("".join(lines))

    def results():
        options = ([], ["--verdicts"])
        return [json_lines(invoke("scan", path, "--set", "key=host", "--json", *each).stdout) for each in options]

    at_once = results()
    monkeypatch.setattr(file, "LONGEST_LINE", 1 << 14)
    monkeypatch.setattr(parts, "MemoryBudget", lambda: MemoryBudget(300_000))
    assert results() == at_once
    assert {"anomaly", "silence"} <= {alert.get("kind") for alert in at_once[0]}

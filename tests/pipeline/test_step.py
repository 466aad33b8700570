import time

from spoolwatch.config.loading import load_config
from spoolwatch.events import Reading
from spoolwatch.pipeline.step import Pipeline
from spoolwatch.store import activity, alerts
from spoolwatch.store.database import open_scratch
from tests.support import write_config


def two_sources(folder):
    for name in "ab":
        (folder / name).touch()
    return load_config(write_config(folder, *({"name": name, "type": "records", "path": name} for name in "ab")))


def test_a_source_with_no_hint_waits_only_for_the_next_look(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: now)
    with open_scratch() as database:
        now, pipeline = 0.0, Pipeline(database, two_sources(tmp_path))

        def items_after(hints):
            pipeline.notice(hints)
            pipeline.step()
            return [stream.feed.tally.items for stream in pipeline.streams.values()]

        assert items_after({}) == [0, 0]
        for name in "ab":
            (tmp_path / name).write_text('{"x": 1}\n')
        assert items_after({"a": [str(tmp_path / "a")]}) == [1, 0]
        now += 1
        assert items_after({}) == [1, 1]


def test_a_live_alert_is_committed_while_a_source_is_still_busy(tmp_path, monkeypatch):
    with open_scratch() as database:
        pipeline = Pipeline(database, two_sources(tmp_path))
        readings = [Reading(more=True), Reading(more=True, problem="it is locked"), Reading(problem="it is locked")]
        monkeypatch.setattr(time, "monotonic", lambda: 0.0)
        monkeypatch.setattr(pipeline.streams["a"].feed.source, "read", lambda now: readings.pop(0))
        assert pipeline.step()
        assert [alerts.alert_in(line).kind for _, line in alerts.lines_after(database, 0)] == ["blind"]


def test_steps_with_hints_put_off_the_other_sources_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: now)
    with open_scratch() as database:
        now, pipeline = 0.0, Pipeline(database, two_sources(tmp_path))
        pipeline.notice({})
        pipeline.step()
        (tmp_path / "b").write_text('{"x": 1}\n')
        for committed in (0, 1):
            now += 1
            pipeline.notice({"a": [str(tmp_path / "a")]})
            pipeline.step()
            assert activity.tally_of(database, "b").items == committed

import os
import threading

import pytest

from spoolwatch import overlap as module
from spoolwatch.overlap import overlap


@pytest.fixture(autouse=True)
def two_cores_and_small_pieces(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(module, "PIECE", 3)


@pytest.mark.parametrize("count", [0, 1, 3, 4, 100])
def test_each_item_is_worked_on_once_and_in_order(count):
    done = []
    overlap(range(count), lambda piece: [2 * item for item in piece], done.extend)
    assert done == list(range(0, 2 * count, 2))


@pytest.mark.parametrize(("count", "cores", "stays_here"), [(3, {0, 1}, True), (4, {0}, True), (4, {0, 1}, False)])
def test_a_thread_is_used_only_where_it_can_gain(monkeypatch, count, cores, stays_here):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    threads = set()
    overlap(range(count), list, lambda _: threads.add(threading.current_thread()))
    (thread,) = threads
    assert (thread is threading.current_thread()) == stays_here


@pytest.mark.parametrize("stage", ["prepare", "work"])
def test_an_error_reaches_the_caller_and_no_thread_is_left(stage):
    stages = {"prepare": list, "work": list, stage: lambda piece: [1 / (item - 50) for item in piece]}
    with pytest.raises(ZeroDivisionError):
        overlap(range(100), **stages)
    assert not any(thread.name.startswith("overlap") for thread in threading.enumerate())

from collections import Counter
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoolwatch.detectors.keyed_state import KeyedState, MemoryBudget, keyed_component
from spoolwatch.events import Column
from spoolwatch.kernels.records import Floats, Record
from spoolwatch.store.namespaces import scratch_namespace
from tests.support import allow_toy_components


class Uses(Record):
    count: int
    padding: Annotated[Floats, 9]


@pytest.fixture
def component(monkeypatch):
    allow_toy_components(monkeypatch)
    return keyed_component("uses", 1, uses=Uses)


def use(state, keys):
    slots = state.slots(keys)
    np.add.at(state.tables["uses"]["count"][:, 0], slots, 1)


def uses_of(state, key):
    return state.peek(key)["uses"]["count"][0]


keys = st.lists(st.sampled_from([None, *"abcdefghij-"]), max_size=8)
turns = st.tuples(st.integers(0, 1), keys, st.sampled_from(["go on", "save", "restart", "widen"]))


@given(st.lists(turns, max_size=25))
def test_matches_a_dict_however_little_fits_in_memory(component, turns):
    memory = MemoryBudget(3 * Uses.DTYPE.itemsize)
    namespaces = [scratch_namespace(), scratch_namespace()]
    states = [KeyedState(namespace, component, memory) for namespace in namespaces]
    expected = [Counter(), Counter()]
    for which, used, then in turns:
        state = states[which]
        use(state, used)
        expected[which].update(used)
        if then == "widen":
            state.widen(uses=state.tables["uses"].shape[1] + 1)
        elif then != "go on":
            state.save()
        if then == "restart":
            states[which] = KeyedState(namespaces[which], component, memory)
    for state, counts in zip(states, expected, strict=True):
        assert {key: uses_of(state, key) for key in counts} == counts
        assert len(state) == len(counts)


def test_all_sources_together_stay_within_one_budget(component):
    memory = MemoryBudget(1000 * Uses.DTYPE.itemsize)
    states = [KeyedState(scratch_namespace(), component, memory) for _ in range(6)]
    names = Column([f"key {number}" for number in range(3000)], np.arange(3000, dtype=np.int32))
    for state in states * 2:
        for turn in state.in_turns(names, 3000):
            state.tables["uses"]["count"][turn.slots[turn.rows], 0] += 1
            assert sum(each.bytes_held for each in states) <= memory.size
    assert {uses_of(state, name) for state in states for name in names.names[::37]} == {2}


def test_turns_give_each_record_once_in_its_keys_order_and_read_each_key_at_most_once(component, random, monkeypatch):
    namespace = scratch_namespace()
    state = KeyedState(namespace, component, MemoryBudget(100 * Uses.DTYPE.itemsize))
    keys = Column([f"key {number}" for number in range(300)], random.integers(-1, 300, 6000).astype(np.int32))
    list(state.in_turns(keys, 6000))
    reads = []
    monkeypatch.setattr(type(namespace), "get", lambda _, key: reads.append(key))
    rows = np.concatenate([turn.rows for turn in state.in_turns(keys, 6000)])
    assert sorted(rows) == list(range(6000))
    assert all((np.diff(rows[keys.codes[rows] == code]) > 0).all() for code in range(-1, 300))
    assert len(set(reads)) == len(reads) == len(set(keys.codes)) - 100


def test_past_the_limit_the_longest_unused_keys_are_forgotten(namespace, component):
    state = KeyedState(namespace, component, most_keys=20)
    for turn in range(100):
        use(state, ["steady", f"passing {turn}"])
        state.save()
    assert len(state.some_keys(1000)) == len(state) <= 20
    assert [uses_of(state, key) for key in ("steady", "passing 99", "passing 0")] == [100, 1, 0]
    (sentence,) = KeyedState(namespace, component, most_keys=20).losses()
    assert "limit of 20 keys" in sentence
    assert f"({101 - len(state)} so far)" in sentence


def test_records_without_a_key_share_the_whole_streams_row(namespace, component):
    state = KeyedState(namespace, component)
    ((_, slots),) = state.in_turns(Column(["a", "b"], np.array([1, -1, 0], np.int32)), 3)
    assert slots.tolist() == state.slots(["b", None, "a"]).tolist()

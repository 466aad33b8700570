from hypothesis import given
from hypothesis import strategies as st

from spoolwatch.store.shelf import scratch_shelf

keys = st.lists(st.sampled_from([b"\x00", b"a", b"\xff"]), max_size=3).map(b"".join)


@given(st.dictionaries(keys, st.binary(max_size=4)), keys, keys)
def test_ranges_match_a_sorted_dict_and_spaces_are_apart(pairs, prefix, start):
    shelf = scratch_shelf()
    for space in (shelf, shelf.within("other")):
        space.put_many(pairs.items())
    inside = sorted((key, value) for key, value in pairs.items() if key.startswith(prefix))
    assert list(shelf.items(prefix, start)) == [pair for pair in inside if pair[0] >= start]
    shelf.clear(prefix)
    assert dict(shelf.items()) == {key: value for key, value in pairs.items() if not key.startswith(prefix)}
    assert dict(shelf.within("other").items()) == pairs

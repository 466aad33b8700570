import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoolwatch.events import UnreadableError
from spoolwatch.features.records.json_fields import MOST_ON_TRIAL, MOST_ON_TRIAL_AT_FIRST, RECURRING
from spoolwatch.features.records.json_paths import DEEPEST
from spoolwatch.features.records.table import MOST_FIELDS
from tests.features.records.support import extractor, in_pieces, lines_of, read, rows


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_nested_values_are_named_by_their_path():
    record = {"meta": {"at": 60, "host": 2**60}, "cpu": {"user": 1, "idle": False}, "load": [2, 3], "a\\b": 4}
    expected = {"@time": 60, "@key": str(2**60), "cpu.user": 1, "cpu.idle": "false", "load.0": 2, "load.1": 3, "a/b": 4}
    assert read(as_lines(record, record), time="meta.at", key="meta.host") == [expected] * 2


def test_a_dotted_key_does_not_hide_a_nested_one():
    assert sorted(read('{"a.b": 1, "a": {"b": 2}}\n')[0].values()) == [1, 2]


def test_a_path_may_hold_an_array_in_one_record_and_an_object_in_the_next():
    records = [{"a": [2]}, {"a": {"b": 1}}, {"a": 3}] * 10
    assert read(as_lines(*records)) == [{"a.0": 2}, {"a.b": 1}, {"a": 3}] * 10


def test_ignoring_a_field_ignores_what_is_inside_it():
    records = [{"x": 1, "detail": {str(number): [[1]]}} for number in range(MOST_FIELDS + 1)]
    assert read(as_lines(*records), ignore=("Detail",)) == [{"x": 1}] * len(records)


def test_blank_lines_comments_and_bare_nan_are_no_faults():
    assert read('// made today\n{"x": 1, "y": NaN},\n\n \n{"x": 2, "z": "NaN, sir"}\n') == [
        {"x": 1},
        {"x": 2, "z": "NaN, sir"},
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"x": 1', "not valid JSON"),
        ('{"x": 1}{"x": 2}', "not valid JSON"),
        ("oops", "not valid JSON"),
        ("[1, 2]", "expected a JSON object"),
        ('{"x": Infinity}', "not a finite number"),
        ('{"x": 1e999}', "out of range"),
        ('{"x": %s}' % ("9" * 400), "not a finite number"),
        ('{"x": true}', "x holds numbers, and 'true' is none"),
        ('{"x": "M\\xfcller"}', "not UTF-8"),
        ('{"a":' * (DEEPEST + 1) + "1" + "}" * (DEEPEST + 1), "nested deeper than the limit of 16"),
        ('{"a":' + "[" * 100_000, "nested deeper"),
        (json.dumps({"a": [0] * MOST_FIELDS}), "past the limit of 4,096 fields"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_costs_only_itself(line, reason):
    before, rejected, after = read(f'{{"x": 1}}\n{line}\n{{"x": 3}}\n')
    assert (before, after) == ({"x": 1}, {"x": 3})
    assert rejected.startswith("file:2: ")
    assert reason in rejected


@pytest.mark.parametrize("line", ["oops", 'x": 1, "y": 2}', '{"x": ', "{", "[1, 2]", "5", "\x01\x02 rubbish"])
def test_a_bad_first_line_is_rejected_like_any_other(line):
    rejected, *rest = read(f'{line}\n{{"x": 1}}\n{{"x": 2}}\n')
    assert (rejected[:7], rest) == ("file:1:", [{"x": 1}, {"x": 2}])


@pytest.mark.parametrize("indent", [None, 2])
def test_a_whole_file_array_is_refused_with_the_way_to_convert_it(indent):
    with pytest.raises(UnreadableError, match=r"file:1: .* begins a JSON array .*jq -c"):
        read(json.dumps([{"x": 1}, {"x": 2}], indent=indent) + "\n")


def test_an_array_with_an_object_on_each_line_is_read():
    assert read('[\n{"x": 1},\n{"x": 2}\n]\n') == [{"x": 1}, {"x": 2}]


def test_past_the_limit_on_fields_known_ones_are_still_read():
    wide = {f"f{number}": 1 for number in range(MOST_FIELDS)}
    *_, rejected, last = read(as_lines(*[wide] * RECURRING, *[{"f7": 1, "new": 1}] * RECURRING, {"f7": 2}))
    assert last == {"f7": 2}
    assert "'new' is past the limit of 4,096 fields" in rejected


ODD_RECORDS = {
    "a huge array": [{"debug": list(range(4000))}],
    "a thousand names": [{f"name{number}": "x" for number in range(1000)}],
    "a new name each": [{f"request{number}": 1} for number in range(20_000)],
    "a new name each pair": [{f"request{number // 2}": {"ms": 1}} for number in range(10_000)],
    "new names in every dump": [{f"dump{dump}": [0] * 3000} for dump in range(10)],
}


@pytest.mark.parametrize("odd", ODD_RECORDS.values(), ids=ODD_RECORDS)
@pytest.mark.parametrize("before", [0, 1, 50])
def test_names_that_do_not_recur_neither_widen_batches_nor_keep_real_fields_out(odd, before):
    usual = {"cpu": 1, "ms": 2}
    later = usual | {f"real{number}": 3 for number in range(500)}
    records = [*[usual] * before, *(usual | each for each in odd), *[usual] * 10]
    lines = as_lines(*records, *[later] * 10).splitlines(keepends=True)
    found = in_pieces(lines, [*range(200, len(records), 1000), len(records)])
    assert len(rows(found)) == len(lines)
    assert all(isinstance(row, dict) for row in rows(found))
    assert rows(found)[len(records) - 1] == usual
    assert rows(found)[-1] == later
    assert len(found[-1].numeric) + len(found[-1].categorical) <= len(later) + MOST_ON_TRIAL


@pytest.mark.parametrize("cuts", [[], range(1, 10)])
@pytest.mark.parametrize(("fields", "whole_from"), [(MOST_ON_TRIAL_AT_FIRST, 0), (1000, RECURRING - 1)])
def test_a_file_that_really_is_wide_has_all_its_fields(cuts, fields, whole_from):
    wide = {f"f{number}": number for number in range(fields)}
    found = rows(in_pieces(as_lines(*[wide | {"time": 5}] * 10).splitlines(keepends=True), cuts))
    assert all(row["@time"] == 5 for row in found)
    assert found[whole_from:] == [wide | {"@time": 5}] * (10 - whole_from)


def test_the_time_key_and_label_need_not_recur():
    junk = [{"x": 1, "host": "a", f"name{number}": 1} for number in range(20)]
    last = read(as_lines(*junk, {"x": 1, "host": "b", "time": 5, "label": "c"}), key="host")[-1]
    assert last == {"x": 1, "@key": "b", "@time": 5, "@label": "c"}


def test_records_that_never_share_a_field_come_to_be_rejected():
    found = read(as_lines(*({"time": number, f"name{number}": 1} for number in range(300))))
    assert "none of its fields has recurred" in found[-1]


def test_a_reading_that_is_refused_does_not_count_towards_recurring():
    reader = extractor()
    reader.extract([lines_of(as_lines({"x": 1}))])
    odd = as_lines({"time": "01/02/2024", "x": 1, "debug": [0] * 100})
    for _ in range(RECURRING):
        with pytest.raises(UnreadableError):
            reader.extract([lines_of(odd, 2)])
    assert reader.extract([lines_of(odd.replace("01/", "13/"), 2)])[0].numeric == ("x",)


def test_a_field_that_is_no_longer_ignored_is_read(namespace):
    text = as_lines(*[{"x": 1, "y": {"z": 2}}] * 20)
    for ignore, expected in (("y",), {"x": 1}), ((), {"x": 1, "y.z": 2}), (("y",), {"x": 1}):
        reader = extractor(namespace, ignore=ignore)
        assert rows(reader.extract([lines_of(text)])) == [expected] * 20
        reader.save()


NUMBERS = st.floats(-1e100, 1e100) | st.integers(-(2**53), 2**53)


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), NUMBERS, min_size=1), max_size=20))
def test_numbers_are_those_that_the_standard_library_wrote(records):
    assert read(as_lines(*records)) == records


def test_fields_that_are_known_to_hold_numbers_read_as_they_do_in_a_first_reading(random):
    odd = [None, "n/a", "1,200.5", "3 ms", "word", 1e200, True, [1], 10**30]
    records = [{"a": row, "b": row / 2, "c": -row} for row in range(4000)]
    for row in random.integers(100, 4000, 12):
        records[row][random.choice(["a", "b", "late"])] = odd[random.integers(len(odd))]
    lines = as_lines(*records).splitlines(keepends=True)
    assert rows(in_pieces(lines, [50])) == rows(in_pieces(lines, []))

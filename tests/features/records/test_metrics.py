"""Metrics as collectors and dashboards write them."""

import json

import pytest

from spoolwatch.events import UnreadableError
from spoolwatch.features.records.influx import is_point
from tests.features.records.support import batches, extractor, in_pieces, lines_of, read, rows

NEW_YEAR = 1704067200


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[("200 ms", 0.2), ("200ms", 0.2), ("2.5 s", 2.5), ("40 µs", 4e-5), ("1m30s", 90), ("1h 5m", 3900)],
        *[("3 mins", 180), ("1.5 GiB", 1.5 * 2**30), ("20 kB/s", 2e4), ("4.2G", 4.2e9), ("100 Mbps", 1e8)],
        *[("-3.5 °C", -3.5), ("21℃", 21), ("1,200.5 kWh", 1_200_500), ("5 mW", 0.005), ("5 MW", 5e6), ("12 req/s", 12)],
    ],
)
def test_a_number_with_a_unit_is_read_in_the_plain_unit(cell, value):
    assert read(f'y,x\n0.5,"{cell}"\n') == [{"y": 0.5, "x": pytest.approx(value)}]


def test_a_unit_may_follow_a_decimal_comma():
    assert [row["x"] for row in read("y;x\n1;2,5 s\n1;0,5 s\n1;1.500,0 ms\n")] == [2.5, 0.5, 1.5]


@pytest.mark.parametrize("cell", ["2xx", "3rd", "12A", "1080p", "5 apples", "1e5f", "10.0.0.1", "1.2.3s"])
def test_other_text_after_digits_is_a_category(cell):
    assert read(f"y,x\n1,{cell}\n") == [{"y": 1, "x": cell}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("@timestamp", "2024-01-01T00:00:00Z"), ("ts", NEW_YEAR), ("_time", NEW_YEAR * 1000), ("ds", "2024-01-01")],
        *[("eventTimeMs", NEW_YEAR * 1000), ("__REALTIME_TIMESTAMP", f"{NEW_YEAR}000000"), ("clock", NEW_YEAR)],
        *[("time_local", "01/Jan/2024:00:00:00 +0000"), ("Zeitpunkt", "01.01.2024 00:00"), ("Time (UTC)", NEW_YEAR)],
    ],
)
def test_the_time_is_found_by_its_value(name, value):
    expected = [{"@time": NEW_YEAR, "x": 1}]
    assert read(f"x,{name}\n1,{value}\n") == expected
    assert read(json.dumps({"x": 1, name: value}) + "\n") == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bytes", NEW_YEAR),
        ("cpu_time", NEW_YEAR),
        ("ts", 12),
        ("last_login", "2024-01-01 10:00"),
        ("born", "1990-05-01"),
    ],
)
def test_what_only_looks_like_a_time_stays_a_feature(name, value):
    assert read(f"x,{name}\n1,{value}\n") == [{"x": 1, name: value}]


def test_a_time_that_is_a_duration_gives_way_to_a_moment_across_restarts():
    lines = ["time,ts\n", *(f"0.25,{NEW_YEAR + second}\n" for second in range(5))]
    assert rows(in_pieces(lines, [2, 5])) == [{"time": 0.25, "@time": NEW_YEAR + second} for second in range(5)]


def test_a_field_that_has_been_scored_does_not_become_the_time(namespace):
    first = extractor(namespace, time="none")
    first.extract([lines_of(f"ts,x\n{NEW_YEAR},1\n")])
    first.save()
    assert rows(extractor(namespace).extract([lines_of(f"ts,x\n{NEW_YEAR},1\n", file_id="two")])) == [
        {"ts": NEW_YEAR, "x": 1}
    ]


def test_a_key_of_several_fields():
    found = read("Host,name,x\na,cpu,1\n,cpu,2\n,,3\n", key=("host", "name"))
    assert found == [{"@key": "a/cpu", "x": 1}, {"@key": "/cpu", "x": 2}, {"x": 3}]
    with pytest.raises(UnreadableError, match="`key` is set to 'metric'"):
        read("host,name,x\na,cpu,1\n", key=("host", "metric"))


def test_http_codes_are_categories_and_counts_of_them_are_not():
    assert read("status,status_200,exit_status\n200,200,0\n404,404,1\n")[1] == {
        "status": "404",
        "status_200": 404,
        "exit_status": 1,
    }


POINTS = [
    "# a comment\n",
    f"disk,path=/my\\ files,host=a used=5i,free=1.5e3,ok=t {NEW_YEAR}000000000\n",
    f'system,host=a note="up, \\"x=1\\" ok",n=2u {NEW_YEAR + 1}000000000\n',
    "disk,host=a used=\n",
]


@pytest.mark.parametrize("cuts", [[], [1, 2, 3]])
def test_line_protocol_has_a_key_for_each_series(cuts):
    disk, system, rejected = rows(in_pieces(POINTS, cuts))
    values = {"disk.used": 5, "disk.free": 1500, "disk.ok": "true"}
    assert disk == {"@time": NEW_YEAR, "@key": "disk,host=a,path=/my files", **values}
    assert system == {"@time": NEW_YEAR + 1, "@key": "system,host=a", "system.note": 'up, "x=1" ok', "system.n": 2}
    assert rejected.startswith("file:4: not a point of Influx line protocol")


def test_tags_can_be_named_as_the_key():
    assert read(POINTS[2], key="host", ignore=("system.note",)) == [
        {"@time": NEW_YEAR + 1, "@key": "a", "measurement": "system", "system.n": 2}
    ]


@pytest.mark.parametrize("written", ["{}", '"{}"'])
def test_the_result_of_an_influx_query(written):
    start = "2023-01-01T00:00:00Z"
    table = [
        "#group,false,false,true,false,false,true,true",
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string,string",
        "#default,_result,,,,,,",
        ",result,table,_start,_time,_value,_field,host",
        f",,0,{start},2024-01-01T00:00:00Z,1.5,idle,a",
        "",
    ]
    table = [",".join(map(written.format, line.split(","))) for line in table]
    assert read("\n".join(table * 2) + "\n") == [{"@time": NEW_YEAR, "@key": "idle/a", "_value": 1.5}] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('cpu{host="a",mode="user"} 1.5 1704067200000', "Prometheus"),
        ("servers.a.load 1.5 1704067200", "Graphite"),
        ("page.views:1|c", "StatsD"),
        ('192.0.2.1 - - [01/Jan/2024:00:00:00 +0000] "GET / HTTP/1.1" 200 5', "access log"),
        ("level=info took=3 path=/", "logfmt"),
        (json.dumps({"values": [[NEW_YEAR + 60 * at, "1"] for at in range(20)]}), "a whole series"),
        (
            json.dumps({"values": [1] * 20, "timestamps": [1000 * (NEW_YEAR + at) for at in range(20)]}),
            "a whole series",
        ),
    ],
)
def test_other_formats_are_refused_by_name(line, cause):
    with pytest.raises(UnreadableError, match=cause):
        batches(f"{line}\n{line}\n")


def test_a_title_with_an_equals_sign_is_no_point():
    assert read("Sample n=100\nx,y\n1,2\n") == [{"x": 1, "y": 2}]


def test_a_long_run_of_blanks_is_no_point():
    """A pattern that tried each way of splitting it would take hours."""
    assert not is_point("\t" * 1_000_000)

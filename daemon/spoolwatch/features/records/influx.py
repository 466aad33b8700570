"""What InfluxDB and Telegraf write: line protocol to a table, and the series that each row of their CSV belongs to.

A line that is no point is a fault of that line alone.
"""

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from spoolwatch.features.records.rows import COMMENT
from spoolwatch.features.records.table import MOST_FIELDS, Cells, Faults, Table, require_room
from spoolwatch.features.records.values import shown, text

TIME = "time"
MEASUREMENT = "measurement"

_NAME = r"(?:[^\\ ,=]|\\.)++"
_VALUE = r'"(?:[^"\\]|\\.)*+"|[-+.\d][-+.\deE]*+[iu]?|(?i:true|false|t|f)'
_FIELD = re.compile(f"({_NAME})=({_VALUE})")
_TAG = re.compile(f",({_NAME})=({_NAME})")
_POINT = re.compile(
    rf"\s*+(?P<series>(?P<measurement>{_NAME})(?:,{_NAME}={_NAME})*+) +"
    rf"(?P<fields>{_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+)(?: +(?P<time>-?\d+))?\s*"
)
_ESCAPE = re.compile(r'\\([ ,="\\])')
_OF_THE_QUERY = re.compile(r"column \d+|result|table|_start|_stop")
_OF_THE_POINT = ("_time", "_value")


class _Series(NamedTuple):
    name: str
    cells: dict[str, str]
    """Its measurement and its tags."""


def is_point(line: str) -> bool:
    """Beyond doubt: with neither tags nor a time, it may be a title such as `Sample n=100`."""
    point = None if line.startswith("#") else _POINT.fullmatch(line)
    return point is not None and (bool(point["time"]) or point["series"] != point["measurement"])


def line_protocol_table(data: bytes, first_line: int, known_fields: int) -> Table:
    """A field is named after its measurement, as in `cpu.usage_user`."""
    lines = data.decode().split("\n")[:-1]
    rows: list[dict[str, Any]] = []
    series: Cells = []
    line_numbers = []
    faults: Faults = {}
    tags: set[str] = set()
    names: dict[str, None] = {}
    for number, line in enumerate(lines, first_line):
        if not line.strip() or COMMENT.match(line):
            continue
        point = _POINT.fullmatch(line)
        if point is None:
            faults[number] = f"not a point of Influx line protocol: {shown(line)}"
            continue
        source = _series(point["series"], point["measurement"])
        row: dict[str, Any] = {
            _field_name(point["measurement"], name): _cell(value) for name, value in _FIELD.findall(point["fields"])
        }
        row |= source.cells
        if len(row) > MOST_FIELDS:
            faults[number] = f"its {len(row):,} values are past the limit of {MOST_FIELDS:,}"
            continue
        if point["time"]:
            row[TIME] = point["time"]
        tags.update(source.cells)
        names.update(dict.fromkeys(row))
        rows.append(row)
        series.append(source.name)
        line_numbers.append(number)
    require_room(len(lines), max(len(names), known_fields))
    columns = {name: [row.get(name) for row in rows] for name in names}
    return Table(columns, np.array(line_numbers, np.int32), faults, series, tuple(sorted(tags)))


def mark_series(table: Table) -> None:
    """In the result of a query, every column but the time and the value says which series a row belongs to."""
    if not {"_field", *_OF_THE_POINT} <= table.columns.keys():
        return
    table.columns = {name: cells for name, cells in table.columns.items() if not _OF_THE_QUERY.fullmatch(name)}
    table.series_fields = tuple(name for name in table.columns if name not in _OF_THE_POINT)


@functools.lru_cache(4 * MOST_FIELDS)
def _field_name(measurement: str, field: str) -> str:
    return text(_unescaped(f"{measurement}.{field}"))


def _series(written: str, measurement: str) -> _Series:
    found = _TAG.findall(written, len(measurement))
    tags = sorted((text(_unescaped(name)), _unescaped(value)) for name, value in found)
    measurement = _unescaped(measurement)
    name = ",".join([measurement, *(f"{name}={value}" for name, value in tags)])
    return _Series(name, dict(tags) | {MEASUREMENT: measurement})


def _cell(value: str) -> str:
    if value[0] == '"':
        return _unescaped(value[1:-1])
    if value[0] in "tTfF":
        return "true" if value[0] in "tT" else "false"
    return value.rstrip("iu")


def _unescaped(written: str) -> str:
    return _ESCAPE.sub(r"\1", written) if "\\" in written else written

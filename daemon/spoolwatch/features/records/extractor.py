"""Lines of CSV, TSV, JSON Lines or line protocol to records: one row or one rejection for each, in input order.

A bad record costs only itself. A file that is no table, or that could be read in two ways, raises `UnreadableError`
with the setting that settles it; a reading too large for a wide source raises `TooManyLinesError`.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from msgspec import Struct, field

from spoolwatch.config.records import RecordSettings
from spoolwatch.events import Column, Flags, Floats, Lines, Observations, Rejection, Rejections
from spoolwatch.features.records import categories, fields, influx, json_fields
from spoolwatch.features.records.batches import ParsedTable, in_batches
from spoolwatch.features.records.conventions import Poll, Votes
from spoolwatch.features.records.decimals import COMMA, DECIMAL_MARK, decimal_ballots
from spoolwatch.features.records.delimited import csv_table
from spoolwatch.features.records.json_lines import JsonReader
from spoolwatch.features.records.layout import Layout, find_layout
from spoolwatch.features.records.roles import Columns, Roles
from spoolwatch.features.records.strays import Order
from spoolwatch.features.records.table import Cells, Table, count_lines, distinct, require_room, text_column
from spoolwatch.features.records.time_fields import FIRST_RECORDS
from spoolwatch.features.records.times import TimeColumn, TimeFormat
from spoolwatch.features.records.values import text
from spoolwatch.features.records.zones import Zone
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

_TOTALS = frozenset(
    case(word) + colon
    for word in ("total", "totals", "grand total", "sum")
    for case in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
# Labels are stored as the categories of a field with this name.
_LABELS = ""
# One record with a time may be a stray, so it takes this lead to make a file a series.
_SERIES_LEAD = 2
_MOST_TIME_FIELDS = 16


class _File(Struct):
    """What must be remembered of a file to read its later lines."""

    layout: Layout | None = None
    decimal_comma: bool | None = None
    timed: bool = False
    """It is a series, so a record with no time is rejected."""
    held: bytes = b""
    """Lines whose meaning depends on those to come: titles, or a record with an open quote."""
    held_from: int = 0
    has_total: bool = False
    decimal_votes: Votes = field(default_factory=Votes)
    timed_lead: int = 0
    """Its records that have a time less those that have none, until it is a series."""
    order: Order = field(default_factory=Order)
    first_records: int = 0
    """How many it has had of those in which the time is looked for."""


RECORD_FORMATS = Component(
    "record formats",
    1,
    {"file ID": _File, "habits": TimeFormat} | fields.STORED | categories.STORED | json_fields.STORED,
)


class _TimedTable(Struct):
    """A table with its roles and times read. Nothing that is left to do with it can raise."""

    place: str
    table: Table
    columns: Columns
    decimal_comma: Flags
    times: Floats
    """The event times; else when the file was written."""
    is_timed: Flags
    is_stray: Flags


class RecordExtractor:
    """The extractor of a `records` source.

    How its lines are cut into readings changes no result, except that a stray time at the very end of one has no next
    record to go by.
    """

    def __init__(self, settings: RecordSettings, namespace: Namespace) -> None:
        self._settings = settings
        self._namespace = namespace.open(RECORD_FORMATS)
        self._roles = Roles(settings)
        self._zone = Zone(settings.zone())
        self._categories = categories.Categories(self._namespace)
        self._fields = fields.Fields(self._namespace, self._categories, self._roles)
        self._json = JsonReader(self._namespace, self._roles)
        stored = self._namespace.get(b"habits")
        self._time_format = unpack(stored, TimeFormat) if stored else TimeFormat()
        self._saved_time_format = self._time_format

    def extract(self, items: Sequence[Lines | Rejection]) -> list[Observations]:
        # Everything that can raise comes first, and works on copies.
        time_format = deepcopy(self._time_format)
        json = self._json.copy()
        files = {item.file_id: self._load_file(item.file_id) for item in items if isinstance(item, Lines)}
        results = [
            self._read(item, files[item.file_id], time_format, json) if isinstance(item, Lines) else item
            for item in items
        ]
        self._time_format = time_format
        self._json = json
        observations: list[Observations] = []
        for item, result in zip(items, results, strict=True):
            if isinstance(item, Lines):
                self._store_file(item, files[item.file_id])
            if isinstance(result, Rejection):
                observations.append(Rejections([result]))
            elif result:
                observations += in_batches(self._parse_features(result))
        return observations

    def save(self) -> None:
        self._fields.save()
        self._categories.save()
        self._json.save()
        if self._time_format != self._saved_time_format:
            self._namespace.put(b"habits", pack(self._time_format))
            self._saved_time_format = self._time_format

    def _load_file(self, file_id: str) -> _File:
        stored = self._namespace.get(_file_key(file_id))
        return unpack(stored, _File) if stored else _File()

    def _store_file(self, lines: Lines, file: _File) -> None:
        if lines.last:
            self._namespace.delete(_file_key(lines.file_id))
        elif file != self._load_file(lines.file_id):
            self._namespace.put(_file_key(lines.file_id), pack(file))

    def _read(self, lines: Lines, file: _File, time_format: TimeFormat, json: JsonReader) -> _TimedTable | None:
        table = self._table(lines, file, json)
        if table is None:
            return None
        _reject_totals(table, file)
        if file.layout and file.layout.is_delimited:
            influx.mark_series(table)
        decimal_comma = self._decimal_comma(table, lines, file)
        self._look_for_time(table, file, time_format)
        columns = self._roles.split(table, lines.place, time_format.fields)
        times = np.full(len(table.lines), np.nan)
        if columns.times is None:
            time_format.count_timeless(table.lines, lines.place)
        else:
            column = TimeColumn(self._settings, time_format, columns.times, table.lines, lines.place)
            times, faults = column.read(lines.last)
            table.reject(faults)
        is_timed = ~np.isnan(times)
        _reject_timeless(table, is_timed, file)
        is_stray = np.zeros(len(times), bool)
        if is_timed.any():
            event_times = times[is_timed]
            is_stray[is_timed] = file.order.mend(event_times, lines.time, has_keys=columns.keys is not None)
            times[is_timed] = event_times
        times[~is_timed] = lines.time
        return _TimedTable(lines.place, table, columns, decimal_comma, times, is_timed, is_stray)

    def _look_for_time(self, table: Table, file: _File, time_format: TimeFormat) -> None:
        rows = min(FIRST_RECORDS - file.first_records, len(table.lines))
        file.first_records += rows
        if rows and (name := self._roles.find_time(table, rows, time_format.fields, self._fields)):
            time_format.fields = [*time_format.fields, name][-_MOST_TIME_FIELDS:]

    def _table(self, lines: Lines, file: _File, json: JsonReader) -> Table | None:
        """None while the layout is not known."""
        data = lines.data
        first_line = lines.first_line
        if file.held:
            # Lines that the source rejected in between leave blanks, so that the numbering holds.
            gap = max(0, first_line - file.held_from - count_lines(file.held))
            data = file.held + b"\n" * gap + data
            first_line = file.held_from
            file.held = b""
        if file.layout is None:
            # What lies above a header that is given need not be held.
            above_header = min(max(0, (self._settings.header or 0) - first_line), count_lines(data))
            data = data.split(b"\n", above_header)[-1]
            first_line += above_header
            found = find_layout(data, first_line, lines.last, lines.place, self._settings)
            if found is None:
                file.held = data
                file.held_from = first_line
                return None
            file.layout = found.layout
            file.layout.names = self._fields.as_known(found.layout.names)
            data = data.split(b"\n", found.start)[-1]
            first_line += found.start

        line_count = count_lines(data)
        require_room(line_count, len(self._fields) + len(file.layout.names))
        if file.layout.is_line_protocol:
            return influx.line_protocol_table(data, first_line, len(self._fields))
        if not file.layout.is_delimited:
            return json.table(data, first_line, line_count, self._fields.holding_numbers())
        table, file.held = csv_table(data, first_line, file.layout, lines.last)
        file.held_from = first_line + line_count - count_lines(file.held) if file.held else 0
        return table

    def _decimal_comma(self, table: Table, lines: Lines, file: _File) -> Flags:
        """Whether each row has one."""
        assert file.layout
        if self._settings.decimal or not file.layout.is_delimited:
            return np.full(len(table.lines), self._settings.decimal == COMMA)
        if file.decimal_comma is not None:
            return np.full(len(table.lines), file.decimal_comma)
        columns = (cells for name, cells in table.columns.items() if self._roles.may_hold_numbers(name))
        poll = Poll(DECIMAL_MARK, file.decimal_votes, lines.place, table.lines)
        outcome = poll.count(decimal_ballots(columns, file.layout.delimiter), lines.last)
        table.reject(outcome.strays)
        has_comma = np.zeros(len(table.lines), bool)
        if outcome.winner:
            file.decimal_comma = outcome.winner == COMMA
            has_comma[outcome.settled_from :] = file.decimal_comma
        for row, mark in outcome.choices.items():
            has_comma[row] = mark == COMMA
        return has_comma

    def _parse_features(self, timed: _TimedTable) -> ParsedTable:
        table = timed.table
        columns = timed.columns
        _blank_faulty_rows(table, columns.features)
        features = self._fields.features(columns.features, table.numbers, timed.decimal_comma)
        table.reject(features.faults)
        table.reject(dict.fromkeys(_valueless_rows(features, timed.is_timed), "it has no value to score"))
        utc_offsets = np.zeros(len(table.lines))
        if timed.is_timed.any():
            utc_offsets[timed.is_timed] = self._zone.offsets(timed.times[timed.is_timed])
        return ParsedTable(
            place=timed.place,
            lines=table.lines,
            faults=table.faults,
            features=features,
            keys=None if columns.keys is None else _keys(columns.keys),
            labels=None if columns.labels is None else self._categories.column(_LABELS, columns.labels),
            times=timed.times,
            is_timed=timed.is_timed,
            is_stray=timed.is_stray,
            utc_offsets=utc_offsets,
            roles=columns.roles,
        )


def _file_key(file_id: str) -> bytes:
    return b"file " + file_id.encode()


def _reject_totals(table: Table, file: _File) -> None:
    """A table has one row of totals. Where more rows begin so, the word is an ordinary value."""
    assert file.layout
    if not file.layout.is_delimited or file.has_total:
        return
    first_column = table.columns[file.layout.names[0]]
    if not _TOTALS.isdisjoint(first_column):
        row = next(row for row, cell in enumerate(first_column) if cell in _TOTALS)
        table.reject({row: "it is a row of totals"})
        file.has_total = True


def _reject_timeless(table: Table, is_timed: Flags, file: _File) -> None:
    """From the row at which the file shows itself to be a series."""
    start = 0
    if not file.timed:
        leads = file.timed_lead + np.cumsum(np.where(is_timed, 1, -1))
        is_series = leads >= _SERIES_LEAD
        if not is_series.any():
            file.timed_lead = int(leads[-1]) if len(leads) else file.timed_lead
            return
        file.timed = True
        start = int(is_series.argmax())
    timeless = start + np.flatnonzero(~is_timed[start:])
    table.reject(dict.fromkeys(timeless.tolist(), "it has no time, unlike the other records"))


def _blank_faulty_rows(table: Table, features: dict[str, Cells]) -> None:
    """A row of totals or of units must not decide the kind of any field."""
    if not table.faults:
        return
    rows = np.flatnonzero(np.isin(table.lines, list(table.faults))).tolist()
    for cells in features.values():
        for row in rows:
            cells[row] = None


def _keys(cells: Cells) -> Column:
    written, codes = distinct(cells)
    return text_column(list(map(text, written)), codes)


def _valueless_rows(features: fields.Features, is_timed: Flags) -> list[int]:
    """In a series an empty row still says when it came, once there are fields, so it is not among them."""
    if features.numeric and not np.isnan(features.values[:, 0]).any():
        return []
    is_empty = np.asarray(np.isnan(features.values).all(axis=1))
    for column in features.categorical.values():
        is_empty &= column.codes < 0
    first_field = min(features.numeric_starts + features.categorical_starts, default=len(is_empty))
    is_empty[first_field:] &= ~is_timed[first_field:]
    return list(np.flatnonzero(is_empty).tolist())

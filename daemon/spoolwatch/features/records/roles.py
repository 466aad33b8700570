"""Sets the time, the key and the label of a table's records apart from their features.

A setting that names a field which the table does not have raises `UnreadableError`.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from spoolwatch.config.records import NO_FIELD, RecordSettings
from spoolwatch.events import FieldRoles, UnreadableError
from spoolwatch.features.dates import is_time_of_day
from spoolwatch.features.records.decimals import COMMA
from spoolwatch.features.records.table import Cells, Table
from spoolwatch.features.records.time_fields import find_time_field
from spoolwatch.features.records.values import is_missing, text

# Where a record has several of these, the first is its time and the others are ordinary fields.
TIME_NAMES = ("timestamp", "datetime", "time", "date")
_DATE = "date"
_MOST_NAMES_SHOWN = 20
_BETWEEN_PARTS_OF_A_KEY = "/"


class Columns(NamedTuple):
    """A table's cells by role; None for a role that no column has."""

    times: Cells | None
    labels: Cells | None
    keys: Cells | None
    features: dict[str, Cells]
    roles: FieldRoles


class Roles:
    """Which fields a source's settings name as its time, label and key, and which as ignored or categorical."""

    def __init__(self, settings: RecordSettings) -> None:
        self._settings = settings
        self._ignored = set(_folded(settings.ignore))
        self._categorical = set(_folded(settings.categorical))
        self._time_names = _names(settings.time, usual=TIME_NAMES)
        self._label_names = _names(settings.label, usual=("label",))
        self._key_names = tuple(name for part in settings.key_parts() for name in _names(part, usual=()))

    def is_ignored(self, name: str) -> bool:
        return name.casefold() in self._ignored

    def is_categorical(self, name: str) -> bool:
        return name.casefold() in self._categorical

    def has_role(self, name: str) -> bool:
        return name.casefold() in (*self._time_names, *self._label_names, *self._key_names)

    def may_hold_numbers(self, name: str) -> bool:
        is_name = name.casefold() in (*self._label_names, *self._key_names)
        return not (is_name or self.is_categorical(name) or self.is_ignored(name))

    def is_only_a_number(self, name: str) -> bool:
        """Whether a numeric feature's cells are read in the plain way, and for nothing else."""
        is_needed_as_text = self.has_role(name) or self.is_categorical(name) or name.casefold() == _DATE
        return not (is_needed_as_text or self.is_ignored(name) or self._settings.decimal == COMMA)

    def find_time(self, table: Table, rows: int, found: Sequence[str], features: Container[str]) -> str | None:
        """A further field that holds the time, by the table's first rows. A known feature stays one."""
        if self._settings.time is not None:
            return None
        columns = {name: cells for name, cells in table.columns.items() if not self.is_ignored(name)}
        usual = [cells for name, cells in columns.items() if name in found or name.casefold() in TIME_NAMES]
        unknown = {
            name: cells
            for name, cells in columns.items()
            if not (name in features or name in found or self.has_role(name) or self.is_categorical(name))
        }
        return find_time_field(unknown, usual, rows)

    def split(self, table: Table, place: str, found_times: Sequence[str]) -> Columns:
        if len(table.lines):  # a label may be absent: such records are only scored
            _require("time", self._settings.time, table, place)
            for part in self._settings.key_parts():
                _require("key", part, table, place)
        features = {name: cells for name, cells in table.columns.items() if not self.is_ignored(name)}
        time_names = self._time_names
        if self._settings.time is None:
            time_names = (*map(str.casefold, found_times), *time_names)
        time_field = next(iter(_present(features, time_names)), "")
        times = _take(features, time_names)
        labels = _take(features, self._label_names)
        key_fields, keys = self._take_keys(table, features)
        if times is not None:
            _join_dates(times, features)
        roles = FieldRoles(
            time=time_field,
            key=key_fields,
            ignored=tuple(sorted(self._ignored)),
            counters=_folded(self._settings.counters),
            gauges=_folded(self._settings.gauges),
            requests=self._settings.requests,
        )
        return Columns(times, labels, keys, features, roles)

    def _take_keys(self, table: Table, features: dict[str, Cells]) -> tuple[tuple[str, ...], Cells | None]:
        if self._settings.key is None:
            names = tuple(name for name in table.series_fields if name in features)
            parts = [features.pop(name) for name in names]
            if table.series is not None:
                return names, table.series
        else:
            names = tuple(name for wanted in self._key_names for name in _present(features, (wanted,))[:1])
            parts = [part for wanted in self._key_names if (part := _take(features, (wanted,))) is not None]
        return names, _joined(parts) if parts else None


def _folded(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(text(name).casefold() for name in names)


def _joined(parts: list[Cells]) -> Cells:
    """A part that is missing keeps its place, unless all are."""
    if len(parts) == 1:
        return parts[0]
    rows = list(zip(*parts, strict=True))
    texts = {row: list(map(text, row)) for row in set(rows)}
    names = {row: _BETWEEN_PARTS_OF_A_KEY.join(each) if any(each) else None for row, each in texts.items()}
    return list(map(names.__getitem__, rows))


def _names(given: str | None, usual: tuple[str, ...]) -> tuple[str, ...]:
    if given is None:
        return usual
    return () if given.casefold() == NO_FIELD else (text(given).casefold(),)


def _require(setting: str, given: str | None, table: Table, place: str) -> None:
    wanted = _names(given, usual=())
    if given and wanted and wanted[0] not in map(str.casefold, table.columns):
        some = ", ".join([*table.columns, *table.numbers][:_MOST_NAMES_SHOWN])
        raise UnreadableError(f"{place}: `{setting}` is set to {given!r}, but the fields are {some}")


def _present(features: dict[str, Cells], wanted: tuple[str, ...]) -> list[str]:
    """As they are spelled there, in the order of `wanted`."""
    names = [name for name in features if name.casefold() in wanted]
    return sorted(names, key=lambda name: (wanted.index(name.casefold()), name))


def _take(features: dict[str, Cells], wanted: tuple[str, ...]) -> Cells | None:
    """Takes from each row the first of these fields that has a value."""
    names = _present(features, wanted)
    if not names:
        return None
    first, *others = names
    taken = features.pop(first)
    for name in others:
        for row, cell in enumerate(taken):
            if cell is None:
                taken[row] = features[name][row]
                features[name][row] = None
    return taken


def _join_dates(times: Cells, features: dict[str, Cells]) -> None:
    """Joins a time of day to the `date` field beside it."""
    dates = next((cells for name, cells in features.items() if name.casefold() == _DATE), None)
    if dates is None:
        return
    for row, cell in enumerate(times):
        if is_time_of_day(text(cell)) and not is_missing(dates[row]):
            times[row] = f"{text(dates[row])} {text(cell)}"
            dates[row] = None

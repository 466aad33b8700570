"""Delimited text to a table, once its layout is known.

A line with the wrong number of cells or a stray quote is a fault of that line alone. A number that could have either
decimal mark, in a file that has shown neither, raises `UnreadableError`.
"""

import csv
import re
from itertools import repeat

import numpy as np

from spoolwatch.events import UnreadableError
from spoolwatch.features.records_layout import COMMENT, Layout, is_figure, split
from spoolwatch.features.records_values import Faults, Table, shown, text

MOST_LINES_IN_A_RECORD = 100

_MARKED = re.compile(
    r"^[ $€£¥+−-]*(\d[\d '’\xa0\u202f]*)?((?:[.,]\d{3})*)([.,])(\d+)(?:[eE][-+]?\d+)?[ \xa0$€£¥%]*$", re.M
)


def csv_table(lines: list[str], first_line: int, layout: Layout, ended: bool) -> tuple[Table, int]:
    """The table, and how many lines it took: the rest begin a record whose quote is still open."""
    width, delimiter = len(layout.names), layout.delimiter
    odd, faults, used = _odd_rows(lines, first_line, layout, ended)
    kept = np.ones(used, bool)
    plain = lines[:used]
    for index, row in odd.items():
        plain[index], kept[index] = delimiter * (width - 1), row is not None
    cells = delimiter.join(plain).split(delimiter) if plain else []
    for index, row in odd.items():
        if row:
            cells[index * width : (index + 1) * width] = row
    columns = [cells[index::width] for index in range(width)]
    rows = np.flatnonzero(kept)
    if len(rows) < used:
        wanted = rows.tolist()
        columns = [[column[row] for row in wanted] for column in columns]
    return Table(layout.names, columns, (rows + first_line).astype(np.int32), faults), used


def _odd_rows(
    lines: list[str], first_line: int, layout: Layout, ended: bool
) -> tuple[dict[int, list[str] | None], Faults, int]:
    """The lines that splitting at the delimiter does not serve: by index, their cells or None for no row."""
    odd: dict[int, list[str] | None] = {}
    faults: Faults = {}
    for index in _odd_lines(lines, layout):
        if index in odd:
            continue
        odd[index] = None
        try:
            if (record := _record(lines, index, layout, ended)) is None:
                del odd[index]
                return odd, faults, index
            cells, count = record
            odd[index] = _fitted(cells, lines[index], layout)
            odd.update(dict.fromkeys(range(index + 1, index + count)))
        except csv.Error as error:
            faults[first_line + index] = f"{error}: {shown(lines[index])}"
    return odd, faults, len(lines)


def _odd_lines(lines: list[str], layout: Layout) -> list[int]:
    if layout.delimiter == " " or not lines:
        return list(range(len(lines)))
    whole = "\n".join(lines) + "\n"
    data = np.frombuffer(whole.encode(), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.concatenate(([0], ends[:-1] + 1))
    counts = np.fromiter(map(str.count, lines, repeat(layout.delimiter)), np.int32, len(lines))
    odd = counts != len(layout.names) - 1
    # Blank rows and comments begin with one of these.
    odd |= np.isin(data[starts], list(f"{layout.delimiter} \t\n#/`".encode()))
    if '"' in whole:
        odd |= np.logical_or.reduceat(data == ord('"'), starts)
    if layout.header and layout.header[-1] in whole:
        odd |= np.fromiter(map(str.__contains__, lines, repeat(layout.header[-1])), bool, len(lines))
    indexes: list[int] = np.flatnonzero(odd).tolist()
    return indexes


def _record(lines: list[str], index: int, layout: Layout, ended: bool) -> tuple[list[str], int] | None:
    """The cells of the record that starts at a line, and its number of lines; None if it needs lines yet to come."""
    for end in range(index, index + MOST_LINES_IN_A_RECORD):
        if end == len(lines):
            if ended:
                break
            return None
        if end > index and '"' not in lines[end]:
            if _is_row(lines[end], layout):
                break
            continue
        try:
            return split("\n".join(lines[index : end + 1]), layout.delimiter), end + 1 - index
        except csv.Error as error:
            if "limit" in str(error):
                raise csv.Error(f"a quoted cell is past the limit of {csv.field_size_limit():,} characters") from None
            if "end of data" not in str(error):
                break
    raise csv.Error("a quote is out of place or never closed")


def _is_row(line: str, layout: Layout) -> bool:
    """A whole record inside an open quote shows that the quote was a stray one."""
    cells = split(line, layout.delimiter)
    return len(cells) == len(layout.names) and any(map(is_figure, cells))


def _fitted(cells: list[str], line: str, layout: Layout) -> list[str] | None:
    """A cell per column; None for what is no record."""
    width = len(layout.names)
    if not "".join(cells).strip():
        return None
    if (
        layout.header
        and text(cells[0]) == layout.header[0]
        and list(map(text, cells[: len(layout.header)])) == layout.header
    ):
        return None
    if len(cells) == width:
        return None if COMMENT.match(line) and (line.startswith(("# ", "```")) or not "".join(cells[1:])) else cells
    if COMMENT.match(line):
        return None
    if len(cells) < (len(layout.header) or width) or "".join(cells[width:]).strip():
        raise csv.Error(f"expected {len(layout.header) or width} cells, got {len(cells)}")
    return (cells + [""] * width)[:width]


def decimal_comma(table: Table, delimiter: str, place: str) -> bool | None:
    """Whether the first number that shows it has a decimal comma; None if no number has a mark."""
    shows: list[tuple[int, bool]] = []
    unclear: list[tuple[int, str]] = []
    for column in table.columns:
        cells = "\n".join(column)
        if "." not in cells and "," not in cells:
            continue
        if cells.count("\n") >= len(column):
            cells = "\n".join(cell.replace("\n", "/") for cell in column)
        doubt = None
        for match in _MARKED.finditer(cells):
            if (comma := _has_decimal_comma(match, delimiter)) is not None:
                shows.append((cells.count("\n", 0, match.start()), comma))
                break
            doubt = doubt or (None if match[2] else match)
        if doubt:
            unclear.append((cells.count("\n", 0, doubt.start()), doubt[0]))
    if shows:
        return min(shows)[1]
    if unclear:
        row, cell = min(unclear)
        raise UnreadableError(
            f"{place}:{table.lines[row]}: the mark in {shown(cell)} may be a decimal mark or may group thousands; "
            "set `decimal` to `point` or `comma`"
        )
    return None


def _has_decimal_comma(number: re.Match[str], delimiter: str) -> bool | None:
    whole, groups, mark, fraction = number.groups("")
    if mark in groups:  # the same mark twice groups thousands, or is no number at all, as in an address
        return False if mark == "," and len(fraction) == 3 else None
    could_group = (
        not groups and len(fraction) == 3 and re.fullmatch(r"[1-9]\d{0,2}", whole) and "e" not in number[0].lower()
    )
    # Points group thousands only where commas are the decimal mark, and files from there have semicolons.
    return None if could_group and (mark == "," or delimiter == ";") else mark == ","

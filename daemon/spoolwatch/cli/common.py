"""Options that commands share, and how results reach the terminal."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from spoolwatch.config import Config
from spoolwatch.config.loading import find_config, load_config
from spoolwatch.wording import inert

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Else $SPOOLWATCH_CONFIG, ./config.yaml, /etc/spoolwatch/config.yaml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
existing_path = click.Path(exists=True, path_type=Path)


def config_at(path: Path | None) -> Config:
    return load_config(find_config(path))


def print_json(value: object) -> None:
    try:
        line = msgspec.json.encode(value)
    except UnicodeEncodeError:  # a path that is not UTF-8
        line = json.dumps(msgspec.to_builtins(value)).encode()
    print_json_lines([line + b"\n"])


def print_json_lines(lines: Iterable[bytes]) -> None:
    """JSON escapes only the oldest control characters, so a terminal gets ASCII."""
    if sys.stdout.isatty():
        lines = (json.dumps(json.loads(line)).encode() + b"\n" for chunk in lines for line in chunk.splitlines())
    sys.stdout.flush()
    sys.stdout.buffer.writelines(lines)
    sys.stdout.buffer.flush()


def say(text: str = "", colour: str | None = None, *, bold: bool = False) -> None:
    """One line of standard output, in which text from mail or records stays text."""
    click.secho(inert(text), fg=colour, bold=bold or None)


def say_wrapped(text: str, indent: str = "", colour: str | None = None) -> None:
    import textwrap

    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    hanging = " " * len(indent)
    for line in textwrap.wrap(
        inert(text),
        width,
        initial_indent=indent,
        subsequent_indent=hanging,
        break_long_words=False,
        break_on_hyphens=False,
    ):
        say(line, colour)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Aligned columns. The last is left ragged, so it can be long."""
    table = [list(header), *([inert(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        say(indent + "  ".join(map(str.ljust, row, widths)).rstrip(), bold=row is table[0])


@contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with how many are done. Shows a bar on standard error where that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn(doing), bars.BarColumn(), bars.TextColumn("{task.completed:,}"), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda done: bar.update(task, completed=done)

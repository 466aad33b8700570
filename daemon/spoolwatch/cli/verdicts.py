"""How verdicts are printed: one line per message or record."""

import math
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from msgspec import UNSET, Struct, UnsetType, json

from spoolwatch.cli.common import print_json_lines, say
from spoolwatch.events import Messages, Observations, Records, Rejections, Verdicts


class _Verdict(Struct, gc=False):
    place: str
    anomaly_score: float | None = None
    flagged: bool | None = None
    regime: int | None = None
    spam_score: float | None = None
    spam: bool | None = None
    classes: dict[str, float] | None = None
    alert: str | None = None
    rejected: str | UnsetType = UNSET


def _classes(verdicts: Verdicts) -> Iterator[dict[str, float] | None]:
    if verdicts.classes is None:
        return repeat(None)
    return (
        {name: share for name, share in zip(verdicts.class_names, row, strict=True) if not math.isnan(share)} or None
        for row in verdicts.classes.tolist()
    )


def _rows(batch: Observations, verdicts: Verdicts, opened: dict[int, str]) -> list[_Verdict]:
    if isinstance(batch, Rejections):
        return [_Verdict(each.place, rejected=each.reason) for each in batch.rejections]
    if isinstance(batch, Messages):
        places = [message.place for message in batch.messages]
    elif isinstance(batch, Records) and batch.lines is not None:
        places = [f"{batch.place}:{line}" for line in batch.lines.tolist()]
    else:
        return []
    arrays = verdicts.anomaly_score, verdicts.flagged, verdicts.regime, verdicts.spam_score, verdicts.spam
    columns: list[Any] = [repeat(None) if array is None else array.tolist() for array in arrays]
    rows = list(map(_Verdict, places, *columns, _classes(verdicts), map(opened.get, range(len(places)))))
    if isinstance(batch, Messages):
        return [
            _Verdict(message.place, rejected=message.rejected) if message.rejected else row
            for message, row in zip(batch.messages, rows, strict=True)
            if message.delivery
        ]
    return rows


def _in_words(row: _Verdict) -> str:
    if row.rejected is not UNSET:
        return f"{row.place}  rejected: {row.rejected}"
    words = [row.place, f"anomaly {row.anomaly_score:.2f}"]
    if row.spam_score is not None:
        words.append(f"{'spam' if row.spam else 'not spam'} {row.spam_score:+.2f}")
    words += [f"{name} {share:.0%}" for name, share in (row.classes or {}).items()]
    if row.regime is not None:
        words.append(f"regime {row.regime}")
    if row.flagged:
        words.append("flagged")
    if row.alert:
        words.append(f"opens {row.alert}")
    return "  ".join(words)


def print_verdicts(as_json: bool, batch: Observations, verdicts: Verdicts, opened: dict[int, str]) -> None:
    rows = _rows(batch, verdicts, opened)
    if as_json:
        print_json_lines([json.Encoder().encode_lines(rows)])
    else:
        for row in rows:
            say(_in_words(row))

"""Incidents, their alerts and the operator's answers, as rows."""

import heapq
import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, product
from typing import Any, Literal, NamedTuple

import msgspec

from spoolwatch.events import KINDS, SEVERITIES, Alert, Answer, Incident, SpoolwatchError
from spoolwatch.store.database import Database

State = Literal["open", "closed", "acked", "unacked", "muted"]

_COLUMNS = "id, source, kind, key, severity, summary, evidence, opened, last, count, closed, muted, acked"
_STATES = {
    "open": "closed IS NULL",
    "closed": "closed IS NOT NULL",
    "acked": "acked IS NOT NULL",
    "unacked": "acked IS NULL",
    "muted": "muted",
}
_LONGEST_SPAN_DIGITS = 12


class Filter(msgspec.Struct, frozen=True):
    """An incident passes when it matches every part that is given, and one value of each."""

    since: float | None = None
    until: float | None = None
    kinds: Sequence[str] = ()
    keys: Sequence[str] = ()
    sources: Sequence[str] = ()
    severities: Sequence[str] = ()
    state: State | None = None

    def sql(self) -> tuple[str, list[Any]]:
        clauses: list[str] = [_STATES[self.state] if self.state else "1"]
        values: list[Any] = []
        lists = {
            "kind": self.kinds,
            "key COLLATE NOCASE": self.keys,
            "source": self.sources,
            "severity": self.severities,
        }
        for column, allowed in lists.items():
            if allowed:
                clauses.append(f"{column} IN ({', '.join('?' * len(allowed))})")
                values += allowed
        for clause, bound in (("(closed IS NULL OR closed >= ?)", self.since), ("opened <= ?", self.until)):
            if bound is not None:
                clauses.append(clause)
                values.append(bound)
        return " AND ".join(clauses), values


def _incident(row: sqlite3.Row) -> Incident:
    fields = dict(zip(_COLUMNS.split(", "), row, strict=True))
    fields.update(evidence=msgspec.json.decode(fields["evidence"]), muted=bool(fields["muted"]))
    return Incident(**fields)


def put_incidents(database: Database, incidents: Iterable[Incident], now: float) -> None:
    database.connection.executemany(
        f"""INSERT INTO incidents ({_COLUMNS}, stored) VALUES ({", ".join("?" * 14)}) ON CONFLICT (id) DO UPDATE SET
        (severity, summary, evidence, last, count, closed, muted, stored) = (excluded.severity, excluded.summary,
        excluded.evidence, excluded.last, excluded.count, excluded.closed, excluded.muted, excluded.stored),
        acked = CASE WHEN severity = excluded.severity THEN acked END""",
        (
            (*msgspec.structs.astuple(msgspec.structs.replace(each, evidence=msgspec.json.encode(each.evidence))), now)
            for each in incidents
        ),
    )


def add_alerts(database: Database, alerts: Iterable[Alert]) -> None:
    """After a restore, input is read again: an alert that matches a stored one up to its summary is not added."""
    lines = ((alert.id, msgspec.json.encode(alert) + b"\n") for alert in alerts)
    database.connection.executemany(
        """INSERT INTO alerts (incident, line) SELECT ?1, ?2
        WHERE NOT EXISTS (SELECT 1 FROM alerts WHERE incident = ?1 AND substr(line, 1, ?3) = substr(?2, 1, ?3))""",
        ((id_, line, line.index(b'"summary":')) for id_, line in lines),
    )


def take_lines_after(database: Database, position: int) -> tuple[bytes | None, list[bytes]]:
    """Removes the later alerts. Returns the last line that stays, and theirs."""
    taken = database.execute("DELETE FROM alerts WHERE position > ? RETURNING position, line", (position,)).fetchall()
    last = database.execute("SELECT line FROM alerts ORDER BY position DESC LIMIT 1").fetchone()
    return last and last[0], [line for _, line in sorted(taken)]


def sources_with_incidents(database: Database) -> list[str]:
    names = [""]
    while name := database.execute("SELECT min(source) FROM incidents WHERE source > ?", names[-1:]).fetchone()[0]:
        names.append(name)
    return names[1:]


def _searches(database: Database, wanted: Filter) -> Iterator[tuple[str, str, list[Any]]]:
    """An index and a condition each. Between them they give what the filter does, and none reads far for it."""
    where, values = wanted.sql()
    yield "incidents_open", f"{where} AND closed IS NULL", values
    if wanted.state == "open":
        return
    if wanted.since is not None:
        for digits in range(1, _LONGEST_SPAN_DIGITS + 1):
            spanning = f"{where} AND length(CAST(closed - opened AS INTEGER)) = ? AND opened >= ? AND opened < ?"
            yield "incidents_by_span", spanning, [*values, digits, wanted.since - 10**digits, wanted.since]
    index = wanted.state if wanted.state in ("acked", "muted") else "by_key" if wanted.keys else "by_sort"
    earliest = -math.inf if wanted.since is None else wanted.since
    sources = wanted.sources or sources_with_incidents(database)
    for source, kind, severity in product(sources, wanted.kinds or KINDS, wanted.severities or SEVERITIES):
        where, values = msgspec.structs.replace(wanted, sources=[source], kinds=[kind], severities=[severity]).sql()
        yield f"incidents_{index}", f"{where} AND closed IS NOT NULL AND opened >= ?", [*values, earliest]


def latest_ids(database: Database, wanted: Filter, most: int) -> list[str]:
    """The last `most` to open, or all when it is 0, oldest first."""
    each_key = [msgspec.structs.replace(wanted, keys=[key]) for key in wanted.keys] or [wanted]
    searches = (search for each in each_key for search in _searches(database, each))
    latest_first = (
        database.execute(
            f"SELECT opened, rowid, id FROM incidents INDEXED BY {index} WHERE {where} ORDER BY 1 DESC, 2 DESC", values
        )
        for index, where, values in searches
    )
    once_each = (id_ for (_, _, id_), _ in groupby(heapq.merge(*latest_first, reverse=True)))
    return list(islice(once_each, most or None))[::-1]


def incidents_with(database: Database, ids: Iterable[str]) -> Iterator[Incident]:
    for id_ in ids:
        yield from map(_incident, database.execute(f"SELECT {_COLUMNS} FROM incidents WHERE id = ?", (id_,)))


def latest_incidents(database: Database, wanted: Filter, most: int) -> list[Incident]:
    return list(incidents_with(database, latest_ids(database, wanted, most)))


def find_incident(database: Database, prefix: str) -> Incident:
    query = f"SELECT {_COLUMNS} FROM incidents WHERE id >= ?1 AND id < ?1 || 'z' LIMIT 2"
    found = database.execute(query, (prefix.lower(),)).fetchall()
    if len(found) != 1:
        problem = "more than one incident's id starts with" if found else "no incident has the id"
        raise SpoolwatchError(f"{problem} {prefix!r}: `spoolwatch alerts` lists them")
    return _incident(found[0])


def lines_with(database: Database, ids: Sequence[str]) -> Iterator[bytes]:
    """Those incidents' alerts, as JSON lines in the order of the alert log."""
    query = """SELECT line FROM alerts WHERE position IN
        (SELECT position FROM alerts WHERE incident IN (SELECT value FROM json_each(?))) ORDER BY position"""
    return (line for (line,) in database.execute(query, (msgspec.json.encode(ids).decode(),)))


def lines_of(database: Database, incidents: Iterable[Incident]) -> list[bytes]:
    return list(lines_with(database, [each.id for each in incidents]))


def alert_in(line: bytes) -> Alert:
    return msgspec.json.decode(line, type=Alert)


def lines_after(database: Database, position: int, wanted: Filter | None = None) -> Iterator[tuple[int, bytes]]:
    """Each later alert's position and JSON line."""
    where, values = (wanted or Filter()).sql()
    query = f"""SELECT position, line FROM alerts CROSS JOIN incidents ON id = incident
        WHERE position > ? AND {where} ORDER BY position"""
    return database.execute(query, [position, *values])


def last_position(database: Database) -> int:
    return int(database.execute("SELECT coalesce(max(position), 0) FROM alerts").fetchone()[0])


def add_answer(database: Database, answer: Answer) -> None:
    database.execute("INSERT INTO answers (time, answer) VALUES (?, ?)", (answer.time, msgspec.json.encode(answer)))
    if answer.action != "mute":
        database.execute("UPDATE incidents SET acked = ? WHERE id = ?", (answer.time, answer.incident))


def answers_after(database: Database, position: int) -> list[tuple[int, Answer]]:
    rows = database.execute("SELECT position, answer FROM answers WHERE position > ? ORDER BY position", (position,))
    return [(position, msgspec.json.decode(answer, type=Answer)) for position, answer in rows]


def mutes(database: Database, now: float) -> list[Answer]:
    """Those in force. A later mute of the same things replaces an earlier one."""
    answers = (answer for _, answer in answers_after(database, 0) if answer.action == "mute")
    latest = {(answer.source, answer.kind, answer.key): answer for answer in answers}
    return [answer for answer in latest.values() if answer.until > now]


def open_by_severity(database: Database) -> dict[str, int]:
    query = "SELECT severity, count(*) FROM incidents INDEXED BY incidents_open WHERE closed IS NULL GROUP BY severity"
    return dict.fromkeys(SEVERITIES, 0) | dict(database.execute(query).fetchall())


class KeyCount(NamedTuple):
    key: str
    source: str
    kinds: list[str]
    incidents: int
    items: int
    latest: float


def top_keys(database: Database, filters: Iterable[Filter], most: int) -> list[KeyCount]:
    """The keys with the most incidents. Each filter is of one source."""
    found = []
    for where, values in (wanted.sql() for wanted in filters):
        query = f"""SELECT key, source, group_concat(DISTINCT kind), count(*), sum(count), max(last) FROM incidents
            WHERE key IS NOT NULL AND {where} GROUP BY key ORDER BY 4 DESC, 5 DESC LIMIT ?"""
        rows = database.execute(query, [*values, most])
        found += [KeyCount(key, source, sorted(kinds.split(",")), *rest) for key, source, kinds, *rest in rows]
    return sorted(found, key=lambda each: (-each.incidents, -each.items))[:most]

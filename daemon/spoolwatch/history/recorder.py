"""Writes the history, inside the pipeline's transaction, and keeps it within its age and its size."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import groupby, repeat

import msgspec

from spoolwatch.config.history import HistorySettings
from spoolwatch.events import Traffic
from spoolwatch.history import blocks
from spoolwatch.history.bloom import bloom_filter
from spoolwatch.history.entries import ENTRY_TYPES, Entry, Span, by_hour, day_of, decode_counts, time_of
from spoolwatch.history.topics import Topic, add_to, counts_of
from spoolwatch.store.database import Database
from spoolwatch.traffic_events import Fault, Refused, Step

# Of a row of counts, besides its key.
_ROW_BYTES = 24
# Their counts wait in memory for a save, and one step of a backlog may pass many.
_MOST_OPEN_DAYS = 1


def _identity(entry: Entry) -> Hashable:
    """The same for a line in a file and in the journal, whose times differ in their fractions."""
    said: Hashable
    if isinstance(entry, Step):
        said = entry.queue_id, entry.recipient, entry.fate
    elif isinstance(entry, Refused):
        said = entry.client, entry.sender, entry.recipient
    elif isinstance(entry, Fault):
        said = entry.text
    else:
        said = entry.key, entry.client
    return int(entry.time), type(entry), said


class Recorder:
    """One for all sources. A `source` is any text that tells one source's input from another's."""

    def __init__(self, database: Database, settings: HistorySettings) -> None:
        self._database = database
        self._settings = settings
        self._waiting: dict[str, list[Entry]] = defaultdict(list)
        self._stored_recent = blocks.count_recent(database)
        self._day_counts: dict[tuple[int, Topic], dict[str, int]] = defaultdict(dict)
        self._bytes_added: Counter[int] = Counter()

    def add(self, source: str, batch: Traffic, now: float) -> None:
        if not self._settings.enabled:
            return
        entries = batch.of(*ENTRY_TYPES).events
        if entries and batch.history:
            entries = self._unrecorded(source, entries, now)
        if entries:
            self._waiting[source] += entries
        if len(self._waiting.get(source, ())) >= blocks.BLOCK_ENTRIES:  # while they are in the cache
            self._file(now)

    def save(self, now: float) -> None:
        waiting = sum(map(len, self._waiting.values()))
        if self._stored_recent + waiting >= blocks.BLOCK_ENTRIES:
            self._file(now)
        for source, entries in self._waiting.items():
            blocks.add_recent(self._database, source, entries)
            self._stored_recent += len(entries)
        self._waiting.clear()
        if self._day_counts:
            self._save_days()
            self._keep_within_size()

    def prune(self, now: float) -> None:
        """Whole days go. A log that was read long after it was written is kept as if it ended when it was read."""
        if not self._settings.enabled:
            self._drop_days_until(2**62)
            return
        self._file(now)
        self._save_days()
        (expired,) = self._database.execute(
            """SELECT max(day) FROM history_days WHERE last < min(:now, (SELECT max(last) FROM history_days)) - :keep
            OR max(last, stored) < :now - :keep""",
            {"now": now, "keep": self._settings.keep},
        ).fetchone()
        if expired:
            self._drop_days_until(expired)
        self._keep_within_size()

    def _unrecorded(self, source: str, entries: list[Entry], now: float) -> list[Entry]:
        """A source that is renamed, or moved from a file to the journal, reads again what is here already."""
        if self._stored_recent or self._waiting.keys() - {source}:
            self._file(now)
        span = Span(int(min(map(time_of, entries))), int(max(map(time_of, entries))) + 1)
        recorded = set(map(_identity, blocks.entries_in(self._database, span, but_for_source=source)))
        return [entry for entry in entries if _identity(entry) not in recorded] if recorded else entries

    def _file(self, now: float) -> None:
        """Puts all that waits, and all that is recent, into blocks and counts."""
        by_source = defaultdict(list, blocks.recent_entries(self._database))
        self._database.execute("DELETE FROM history_recent")
        self._stored_recent = 0
        for source, entries in self._waiting.items():
            by_source[source] += entries
        self._waiting.clear()
        for source, entries in by_source.items():
            for day, hours in groupby(by_hour(entries), lambda each: day_of(each[0])):
                if len(self._bytes_added) > _MOST_OPEN_DAYS:
                    self._save_days()
                of_day = []
                for hour, of_hour in hours:
                    self._count(day, hour, of_hour)
                    of_day += of_hour
                self._store(source, day, of_day, now)

    def _count(self, day: int, hour: int, entries: list[Entry]) -> None:
        execute = self._database.execute
        stored = dict(execute("SELECT topic, counts FROM history_hours WHERE hour = ?", (hour,)).fetchall())
        for topic, counts in counts_of(entries).items():
            if not counts:
                continue
            add_to(self._day_counts[day, topic], counts)
            earlier = stored.get(topic, b"")
            if earlier:
                add_to(counts, decode_counts(earlier))
            packed = msgspec.msgpack.encode(counts)
            execute("INSERT OR REPLACE INTO history_hours VALUES (?, ?, ?, ?)", (hour, topic, day, packed))
            self._bytes_added[day] += len(packed) - len(earlier)

    def _store(self, source: str, day: int, entries: list[Entry], now: float) -> None:
        length = math.ceil(len(entries) / max(round(len(entries) / blocks.BLOCK_ENTRIES), 1))
        for start in range(0, len(entries), length):
            block = entries[start : start + length]
            terms = bloom_filter(blocks.terms_of(block))
            self._bytes_added[day] += blocks.add_block(self._database, source, day, block, terms)
        self._database.execute(
            """INSERT INTO history_days (day, first, last, stored) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
            SET first = min(first, excluded.first), last = max(last, excluded.last), stored = excluded.stored""",
            (day, entries[0].time, entries[-1].time, now),
        )

    def _save_days(self) -> None:
        connection = self._database.connection
        for (day, topic), counts in self._day_counts.items():
            keys = sorted(counts)  # as the table is
            connection.executemany(
                """INSERT INTO history_counts VALUES (?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET count = count + excluded.count""",
                zip(repeat(day), repeat(topic), keys, map(counts.get, keys)),
            )
        self._day_counts.clear()
        connection.executemany(
            f"""UPDATE history_days SET bytes = bytes + ?2, bytes_of_counts =
            (SELECT total(length(key) + {_ROW_BYTES}) FROM history_counts WHERE day = ?1) WHERE day = ?1""",
            self._bytes_added.items(),
        )
        self._bytes_added.clear()

    def _keep_within_size(self) -> None:
        (too_much,) = self._database.execute(
            """SELECT max(day) FROM (
                SELECT day, sum(bytes + bytes_of_counts) OVER (ORDER BY day DESC) AS from_then_on FROM history_days
            ) WHERE from_then_on > ?""",
            (self._settings.most_megabytes * 1_000_000,),
        ).fetchone()
        if too_much:
            self._drop_days_until(too_much)

    def _drop_days_until(self, day: int) -> None:
        execute = self._database.execute
        (was_secure,) = execute("PRAGMA secure_delete").fetchone()
        execute("PRAGMA secure_delete = ON")  # it is personal data, and must not linger in free pages
        execute("DELETE FROM history_lines WHERE block IN (SELECT id FROM history_blocks WHERE day <= ?)", (day,))
        for table in ("history_blocks", "history_hours", "history_counts", "history_days"):
            execute(f"DELETE FROM {table} WHERE day <= ?", (day,))
        if not self._settings.enabled:
            execute("DELETE FROM history_recent")
        execute(f"PRAGMA secure_delete = {was_secure}")

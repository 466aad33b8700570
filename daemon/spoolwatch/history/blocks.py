"""Entries in compressed blocks of JSON lines, each with a Bloom filter of the ids and addresses in it.

A row and its indexes for each entry would take several times as long to write as the entry took to read from the log.
The latest entries, too few for a block, wait in a table of their own.
"""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from spoolwatch.compat import zstd
from spoolwatch.history.entries import Entry, Span, decode_lines, encode_lines
from spoolwatch.store.database import Database
from spoolwatch.traffic_events import Refused, Step

BLOCK_ENTRIES = 2048
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
_compressor = zstd.ZstdCompressor(options=_COMPRESSION)
_WORD_BYTES = 8


class _Block(NamedTuple):
    id: int
    first: float
    last: float
    bloom_filter: bytes


def terms_of(entries: Sequence[Entry]) -> str:
    """What they can be found by, each with a newline after it."""
    terms = [
        f"{each.queue_id}\n{each.message_id}\n{each.client}\n{each.account}\n{each.sender}\n{each.recipient}\n"
        f"{each.first_id}\n{each.original}\n{each.mailbox}\n"
        for each in entries
        if type(each) is Step
    ]
    if len(terms) < len(entries):
        terms += [
            f"{each.queue_id}\n{each.message_id}\n{each.client}\n{each.account}\n{each.sender}\n{each.recipient}\n"
            for each in entries
            if type(each) is Refused
        ]
    return "".join(terms)


def bits_of(hashes: Any) -> Any:
    """For one hash, or an array of them. What is left of a hash chooses the word."""
    return 1 << (hashes & 63) | 1 << (hashes >> 6 & 63) | 1 << (hashes >> 12 & 63)


def word_of(hashes: Any, words: int) -> Any:
    return (hashes >> 18) % words


def _may_hold(bloom_filter: bytes, term_hash: int, bits: int) -> bool:
    at = _WORD_BYTES * word_of(term_hash, len(bloom_filter) // _WORD_BYTES)
    return int.from_bytes(bloom_filter[at : at + _WORD_BYTES], "little") & bits == bits


def add_block(database: Database, source: str, day: int, entries: Sequence[Entry], bloom_filter: bytes) -> int:
    """The entries are in order of time. Returns its size in bytes."""
    lines = _compressor.compress(encode_lines(entries), zstd.ZstdCompressor.FLUSH_FRAME)
    row = (source, day, entries[0].time, entries[-1].time, bloom_filter)
    block_id = database.execute("INSERT INTO history_blocks VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
    database.execute("INSERT INTO history_lines VALUES (?, ?)", (block_id, lines))
    return len(bloom_filter) + len(lines)


def add_recent(database: Database, source: str, entries: Sequence[Entry]) -> None:
    database.execute("INSERT INTO history_recent VALUES (?, ?)", (source, encode_lines(entries)))


def count_recent(database: Database) -> int:
    return sum(lines.count(b"\n") for (lines,) in database.execute("SELECT lines FROM history_recent"))


def recent_entries(database: Database) -> dict[str, list[Entry]]:
    """By source."""
    entries: dict[str, list[Entry]] = {}
    for source, lines in database.execute("SELECT source, lines FROM history_recent ORDER BY rowid").fetchall():
        entries.setdefault(source, []).extend(decode_lines(lines))
    return entries


def _lines_of(database: Database, block_id: int) -> bytes:
    (stored,) = database.execute("SELECT lines FROM history_lines WHERE block = ?", (block_id,)).fetchone()
    try:
        return zstd.decompress(stored)
    except zstd.ZstdError:
        raise sqlite3.DatabaseError("a block of its history cannot be read") from None


def entries_in(database: Database, span: Span, but_for_source: str = "") -> Iterator[Entry]:
    """Those in blocks."""
    query = (
        "SELECT id FROM history_blocks INDEXED BY history_blocks_by_time WHERE last >= ? AND first < ? AND source != ?"
    )
    for (block_id,) in database.execute(query, (*span, but_for_source)).fetchall():
        yield from span.select(decode_lines(_lines_of(database, block_id)))


def _lines_with(lines: bytes, terms: Collection[str]) -> bytes:
    found = {}
    for quoted in map(msgspec.json.encode, terms):
        at = lines.find(quoted)
        while at >= 0:
            start = lines.rfind(b"\n", 0, at) + 1
            end = lines.index(b"\n", at) + 1
            found[start] = lines[start:end]
            at = lines.find(quoted, end)
    return b"".join(found[start] for start in sorted(found))


class Search:
    """Finds entries by their terms. The filters are read once, for all searches."""

    def __init__(self, database: Database, recent: Sequence[Entry]) -> None:
        self._database = database
        self._recent = recent

    @cached_property
    def _blocks(self) -> list[_Block]:
        rows = self._database.execute("SELECT id, first, last, bloom_filter FROM history_blocks")
        return sorted(map(_Block._make, rows), key=lambda block: (block.last, block.id), reverse=True)

    def latest_first(self, terms: set[str], span: Span) -> Iterator[list[Entry]]:
        """A block's worth at a time, each in the order of the log."""
        yield _having(span.select(self._recent), terms)
        hashes = {term: crc32(term.encode()) for term in terms}
        probes = [(term, term_hash, bits_of(term_hash)) for term, term_hash in hashes.items()]
        for block in self._blocks:
            if block.last < span.since or block.first >= span.until:
                continue
            if likely := [term for term, term_hash, bits in probes if _may_hold(block.bloom_filter, term_hash, bits)]:
                lines = _lines_with(_lines_of(self._database, block.id), likely)
                yield _having(span.select(decode_lines(lines)), terms)


def _having(entries: list[Entry], terms: set[str]) -> list[Entry]:
    return [entry for entry in entries if not terms.isdisjoint(terms_of([entry]).split("\n")[:-1])]

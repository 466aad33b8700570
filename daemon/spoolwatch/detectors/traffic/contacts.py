"""Who has been in touch with whom: a table of fixed size that holds fingerprints, never addresses.

When it is full, the contact unused for longest in its bucket gives way, and counts as new when it is next seen.
"""

from typing import NamedTuple

import numpy as np

from spoolwatch.detectors.traffic.levels import MESSAGES, NETWORKS, STRANGERS, VOLUME
from spoolwatch.detectors.traffic.state import Event, Introduction
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Flags, Hashes
from spoolwatch.models.stats.seasonality import DAY
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace

_WAYS = 4
_BUCKET_BITS = 18
_PAGE = 256
MOST_CONTACTS = _WAYS << _BUCKET_BITS

# An entry, from its highest bits: a fingerprint, the day last seen, and whether that was during an incident.
_DAY_BITS = 11
_DAYS = 1 << _DAY_BITS
_FINGERPRINT_MASK = (1 << (31 - _DAY_BITS)) - 1

_ANYONE = 0
_AS_NETWORK = 1 << 32
_ACQUAINTANCE = 0.25  # how new a contact is that another key of this server already has
# A list that set off an incident, and is written to again after this many days, is a recurring run.
_RECURS_AFTER = 5

_CONTACTS = Component(
    "contacts",
    1,
    {"pages": "<u4", "page": _PAGE, "ways": _WAYS, "bucket bits": _BUCKET_BITS, "day bits": _DAY_BITS},
)


class ContactTable(NamedTuple):
    entries: Hashes
    changed_pages: Flags


class _Found(NamedTuple):
    at: int
    """Where the pair is, or would go."""
    fingerprint: int
    is_known: bool
    age: int
    """In days; -1 where it is not known."""
    is_suspect: bool


class Contacts:
    """Keeps the table in a namespace, by the page."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace.open(_CONTACTS)
        self.table = ContactTable(np.zeros(MOST_CONTACTS, np.uint32), np.zeros(MOST_CONTACTS // _PAGE, np.bool_))
        self._pages = self.table.entries.reshape(-1, _PAGE)
        for page, entries in self._namespace.items():
            self._pages[int.from_bytes(page)] = np.frombuffer(entries, "<u4")

    def save(self) -> None:
        pages = np.flatnonzero(self.table.changed_pages).tolist()
        self._namespace.put_many((page.to_bytes(2), self._pages[page].astype("<u4").tobytes()) for page in pages)
        self.table.changed_pages[pages] = False


@kernel(inline=True)
def _day_of(time: float) -> int:
    return int(time) // int(DAY)  # several times as quick as with floats


@kernel(inline=True)
def _find(table: ContactTable, owner: int, name: int, day: int) -> _Found:
    mixed = np.uint64(owner) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(name)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)
    first = int(np.int64(mixed >> np.uint64(64 - _BUCKET_BITS))) * _WAYS
    fingerprint = max(int(np.int64(mixed >> np.uint64(16))) & _FINGERPRINT_MASK, 1)
    stalest = first
    longest = -1
    for at in range(first, first + _WAYS):
        entry = int(np.int64(table.entries[at]))
        age = (day - (entry >> 1)) % _DAYS if entry else _DAYS
        if entry >> (_DAY_BITS + 1) == fingerprint:
            is_ahead = age >= _DAYS - 7  # as from a lagging host
            return _Found(at, fingerprint, True, 0 if is_ahead else age, entry & 1 == 1)
        if age > longest:
            stalest = at
            longest = age
    return _Found(stalest, fingerprint, False, -1, False)


@kernel(inline=True)
def _write(table: ContactTable, found: _Found, day: int, is_suspect: bool) -> None:
    entry = found.fingerprint << (_DAY_BITS + 1) | (day % _DAYS) << 1 | int(is_suspect)
    if table.entries[found.at] != entry:
        table.entries[found.at] = entry
        table.changed_pages[found.at // _PAGE] = True


@kernel
def introduce(table: ContactTable, introduction: Introduction) -> None:
    """Anyone may then write to the contact as an acquaintance, whatever their login is called."""
    day = _day_of(introduction.time)
    if introduction.is_question:
        asked = _find(table, int(np.int64(introduction.key)), int(np.int64(introduction.contact)), day)
        introduction.is_known = asked.is_known and not asked.is_suspect and introduction.contact != 0
        return
    for owner in (int(np.int64(introduction.key)), _ANYONE):
        found = _find(table, owner, int(np.int64(introduction.contact)), day)
        _write(table, found, day, found.is_suspect)


@kernel
def weigh_by_novelty(table: ContactTable, event: Event, is_in_incident: bool, incident_opened: float) -> None:
    """Scales the event's weights by how new its contact and its network are, and remembers both.

    What is first met during an incident stays suspect: it is as new as ever, until it turns out to be a recurring run.
    A run begins before it is noticed, so it takes in the other contacts of the day on which its incident opened.
    """
    weights = event.weights
    key = int(np.int64(event.key))
    day = _day_of(event.time)
    is_at_home = True
    if weights[NETWORKS] > 0:
        network = _find(table, key + _AS_NETWORK, int(np.int64(event.network)), day)
        is_at_home = network.is_known and not network.is_suspect
        _write(table, network, day, is_in_incident and not is_at_home)
        if network.is_known:
            weights[NETWORKS] = 0.0
    if weights[STRANGERS] == 0:
        return
    name = int(np.int64(event.contact))
    contact = _find(table, key, name, day)
    was_in_incident = contact.is_suspect or day - contact.age == _day_of(incident_opened)
    recurs = was_in_incident and is_at_home and contact.age >= _RECURS_AFTER
    _write(table, contact, day, is_in_incident or recurs)
    if recurs:
        weights[VOLUME] = 0.0
    if recurs or (contact.is_known and not contact.is_suspect):
        weights[STRANGERS] = 0.0
        return
    acquaintance = _find(table, _ANYONE, name, day)
    if acquaintance.is_known:
        weights[STRANGERS] = min(weights[STRANGERS], _ACQUAINTANCE * weights[MESSAGES])
    if not is_in_incident:
        _write(table, acquaintance, day, False)

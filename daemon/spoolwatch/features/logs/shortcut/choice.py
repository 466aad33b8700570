"""Chooses the lives of a chunk that need not go through the join.

One that might have to do with another message is left, unless the other is the one copy that a filter made of it.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from spoolwatch.features.logs.join.addresses import untagged
from spoolwatch.features.logs.join.copies import named_id
from spoolwatch.features.logs.join.join import Join
from spoolwatch.features.logs.join.messages import Route
from spoolwatch.features.logs.shortcut import lives as field
from spoolwatch.features.logs.shortcut.lives import DELIVERED, REMOVED
from spoolwatch.features.logs.shortcut.parsing import Parsed, distinct, objects
from spoolwatch.kernels.records import Flags, Longs
from spoolwatch.networks import is_inside

_UNSETTLED = Route("relay")


class Routes(NamedTuple):
    """The distinct routes of a chunk's deliveries."""

    routes: list[Route]
    of_line: Longs

    def flags(self, lines: Longs, name: str, value: object = True) -> Flags:
        """Whether each line's route has this value."""
        return np.array([getattr(route, name) == value for route in self.routes], bool)[self.of_line[lines]]

    def values(self, lines: Longs, name: str) -> Any:
        return objects([getattr(route, name) for route in self.routes])[self.of_line[lines]]


class Messages:
    """What a `Message` would say of each life, by the column."""

    def __init__(self, parsed: Parsed) -> None:
        accepted, identified, queued = (parsed.lives[name].copy() for name in ("accepted", "identified", "queued"))
        self.ids = objects(parsed.texts(accepted, field.ID))
        self.first_ids = np.full(len(accepted), "", object)
        self.clients = objects(parsed.texts(accepted, field.CLIENT))
        self.logins = objects(parsed.texts(accepted, field.LOGIN, lower=True))
        self.has_login = parsed.lengths(accepted, field.LOGIN) > 0
        self.is_trusted = _are_among(self.clients, set(filter(is_inside, set(self.clients[~self.has_login]))))
        self.is_trusted &= ~self.has_login
        self.message_ids = objects(parsed.texts(identified.clip(0), field.MESSAGE_ID))
        senders = parsed.texts(queued, field.SENDER, lower=True)
        self.senders = objects([untagged(sender) if "=" in sender else sender for sender in senders])
        self.recipients = parsed.values(queued, field.COUNT).astype(int) + parsed.spaces(queued, field.LISTED)

    def inherit(self, copies: Longs, originals: Longs) -> None:
        self.first_ids[copies] = self.ids[originals]
        for column in (self.clients, self.logins, self.has_login):
            column[copies] = column[originals]


def _are_among(texts: Any, *collections: Collection[str]) -> Flags:
    listed = texts.tolist()
    found = np.zeros(len(listed), bool)
    for collection in filter(None, collections):
        found |= np.frombuffer(bytes(map(collection.__contains__, listed)), bool)
    return found


def _routes(parsed: Parsed, attempts: Longs) -> Routes:
    numbers, firsts = distinct(parsed.hashes(attempts, field.WAY) + parsed.form_of_line[attempts])
    of_line = np.zeros_like(parsed.form_of_line)
    of_line[attempts] = numbers
    return Routes([route or _UNSETTLED for route in parsed.routes(attempts[firsts])], of_line)


class Choice:
    """Its flags are by the number of the life."""

    def __init__(self, parsed: Parsed, join: Join, held_ids: Collection[str]) -> None:
        self._parsed = parsed
        self.messages = Messages(parsed)
        attempts = np.flatnonzero(parsed.roles == DELIVERED)
        self.routes = _routes(parsed, attempts)
        may_be_a_filter = self.routes.flags(attempts, "may_be_a_filter")
        self._inward = attempts[may_be_a_filter]
        is_plain = (
            ~parsed.lives["is_eventful"]
            & (parsed.lives["stage"] == REMOVED)
            & ~self._having(attempts[self.routes.flags(attempts, "name", "")])
            & ~_are_among(self.messages.ids, join.queue.ids, held_ids)
            & ~_are_among(self.messages.message_ids, join.copies.marks)
        )
        is_final = is_plain & ~self._having(self._inward)
        is_only_a_hop = is_plain & ~self._having(attempts[~may_be_a_filter])
        is_trusted = self.messages.is_trusted  # and so it may be the copy of any message
        is_single, originals, copies = self._by_message_id()
        is_pair = (is_only_a_hop & ~is_trusted)[originals] & (is_final & is_trusted)[copies]
        self.is_taken = is_single & is_final & ~is_trusted
        self.is_hop = np.zeros_like(is_single)
        """It is taken, and only went to a filter."""
        if is_pair.any():
            self._take_pairs(originals[is_pair], copies[is_pair])

    def _by_message_id(self) -> tuple[Flags, Longs, Longs]:
        """Whether each has its own to itself, and the first and the second of those that come in pairs."""
        lines = self._parsed.lives["identified"]
        identified = np.flatnonzero(lines >= 0)
        numbers, firsts = distinct(self._parsed.hashes(lines[identified], field.MESSAGE_ID))
        sharers = np.bincount(numbers)[numbers]
        is_single = np.zeros(len(lines), bool)
        is_single[identified] = sharers == 1
        first = identified[firsts[numbers]]
        is_second = (sharers == 2) & (first != identified)
        return is_single, first[is_second], identified[is_second]

    def _take_pairs(self, originals: Longs, copies: Longs) -> None:
        """Those whose copy was queued before the filter replied, and is named in all of its replies."""
        parsed = self._parsed
        messages = self.messages
        copy_of = np.zeros(len(parsed.lives), np.int64)
        copy_of[originals] = copies
        named = objects(list(map(named_id, parsed.texts(self._inward, field.REPLY))))
        names_another = named != messages.ids[copy_of[parsed.life_of_line[self._inward]]]
        queued = parsed.lives["queued"]
        is_pair = (
            ~self._having(self._inward[names_another])[originals]
            & (messages.senders[originals] == messages.senders[copies])
            & (queued[originals] < queued[copies])
            & (queued[copies] < parsed.lives["first_delivery"][originals])
        )
        messages.inherit(copies[is_pair], originals[is_pair])
        self.is_hop[originals[is_pair]] = True
        self.is_taken[copies[is_pair]] = True
        self.is_taken |= self.is_hop

    def _having(self, lines: Longs) -> Flags:
        flags = np.zeros(len(self._parsed.lives), bool)
        flags[self._parsed.life_of_line[lines]] = True
        return flags

"""Takes the uneventful messages and the commonest routine lines out of a chunk, and leaves the rest to the dialects.

A message that might have to do with another is left too, unless the other is the one copy that a filter made of it.
"""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from spoolwatch.features.logs.exim_routes import read_target
from spoolwatch.features.logs.join.copies import named_id
from spoolwatch.features.logs.join.join import Join, from_network, set_envelope
from spoolwatch.features.logs.join.messages import Delivery, Message
from spoolwatch.features.logs.shortcut import lives as field
from spoolwatch.features.logs.shortcut.lives import ARRIVED, DELIVERED, REMOVED, ROUTINE
from spoolwatch.features.logs.shortcut.parsing import Envelopes, Parsed, distinct
from spoolwatch.features.logs.shortcut.plain import PLAIN_FORMS
from spoolwatch.features.logs.writers import Writers
from spoolwatch.kernels.records import Flags, Longs

Action = Callable[[Message, Delivery], None]


class Remainder(NamedTuple):
    """What a chunk leaves to be done."""

    total: int
    """How many lines it had."""
    lines: bytes
    indices: list[int]
    taken: Iterator[tuple[int, str | None, float, Message, Action | None]]
    """The index, stamp, seconds and message of each line whose time matters. One without an action is an arrival.

    The stamp is None where the minute is that of the one before, and no line is left between the two.
    """
    deliveries: Iterator[Delivery]
    """One for each action, which lacks only its time."""


def _objects(values: list[Any]) -> Any:
    return np.fromiter(values, object, len(values))


class _Lives:
    """What the lives of a chunk came to. Arrays of flags and of messages are by the number of the life."""

    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed
        self.is_whole = ~parsed.lives["is_eventful"] & (parsed.lives["stage"] == REMOVED)
        attempts = np.flatnonzero((parsed.roles == DELIVERED) & self.is_whole[parsed.life_of_line])
        self.routes = np.empty(len(parsed.lines), object)
        """By line."""
        self.routes[attempts], is_unsettled, may_be_a_filter = _routes(parsed, attempts)
        self.is_whole &= ~self._having(attempts[is_unsettled])
        self._inward = attempts[may_be_a_filter]
        self.goes_inward = self._having(self._inward)
        """It has an attempt that may lead to a filter."""
        self._goes_elsewhere = self._having(attempts[~may_be_a_filter])
        self.messages = np.empty(len(parsed.lives), object)
        self.messages[self.is_whole] = _objects(_messages(parsed, parsed.lives[self.is_whole]))

    def by_message_id(self) -> tuple[Longs, Longs, Longs]:
        """Those that have theirs to themselves, and the first and the second of those that come in pairs."""
        identified = np.flatnonzero(self._parsed.lives["identified"] >= 0)
        numbers, firsts = distinct(self._parsed.hashes(self._parsed.lives["identified"][identified], field.MESSAGE_ID))
        sharers = np.bincount(numbers)[numbers]
        first = identified[firsts[numbers]]
        is_second = (sharers == 2) & (first != identified)
        return identified[sharers == 1], first[is_second], identified[is_second]

    def are_handed_to(self, originals: Longs, copies: Longs) -> Flags:
        """Whether each went only to a filter, whose replies name the copy."""
        parsed = self._parsed
        queued = parsed.lives["queued"]
        are_handed: Flags = (
            (self.is_whole & ~self._goes_elsewhere)[originals]
            & (self.is_whole & ~self.goes_inward)[copies]
            & (queued[originals] < queued[copies])
            & (queued[copies] < parsed.lives["first_delivery"][originals])
        )
        copy_of = np.zeros(len(queued), np.int64)
        copy_of[originals[are_handed]] = copies[are_handed]
        hops = self._inward[copy_of[parsed.life_of_line[self._inward]] > 0]
        expected = self.messages[copy_of[parsed.life_of_line[hops]]].tolist()
        replies = parsed.texts(hops, field.REPLY)
        names_another = [named_id(reply) != copy.id for reply, copy in zip(replies, expected, strict=True)]
        return are_handed & ~self._having(hops[np.array(names_another, bool)])[originals]

    def _having(self, lines: Longs) -> Flags:
        flags = np.zeros(len(self._parsed.lives), bool)
        flags[self._parsed.life_of_line[lines]] = True
        return flags


class Shortcut:
    """It keeps nothing from one chunk to the next but what it knows of envelopes."""

    def __init__(self, writers: Writers, join: Join) -> None:
        self._envelopes = Envelopes(writers)
        self._writers = writers
        self._join = join

    def apply(self, chunk: bytes) -> Remainder:
        parsed = Parsed(chunk, self._envelopes)
        lives = _Lives(parsed)
        direct, handed_on = self._choose(lives)
        actions = np.empty(len(parsed.lives), object)
        actions[direct] = self._join.count_first
        actions[handed_on] = self._join.pass_on
        is_taken = actions.astype(bool)[parsed.life_of_line]
        left = np.flatnonzero(~is_taken & (parsed.roles != ROUTINE))
        is_delivery = parsed.roles == DELIVERED
        timed = np.flatnonzero(is_taken & (is_delivery | (parsed.roles == ARRIVED)))
        life = parsed.life_of_line[timed]
        taken = zip(
            timed.tolist(),
            _stamps(parsed, timed, left),
            parsed.values(timed, field.SECONDS).tolist(),
            lives.messages[life].tolist(),
            actions[life * is_delivery[timed]].tolist(),
            strict=True,
        )
        deliveries = _deliveries(parsed, lives, timed[is_delivery[timed]])
        return Remainder(len(parsed.lines), parsed.as_lines(left, field.TEXT), left.tolist(), taken, deliveries)

    def _choose(self, lives: _Lives) -> tuple[Longs, Longs]:
        """The lives whose deliveries count, and those that only went to a filter."""
        single, originals, copies = lives.by_message_id()
        single = single[(lives.is_whole & ~lives.goes_inward)[single]]
        single = single[self._stand_alone(lives.messages[single])]
        if not len(originals):
            return single, originals
        is_pair = lives.are_handed_to(originals, copies)
        is_pair[is_pair] = self._stand_alone(lives.messages[originals[is_pair]])
        pairs = lives.messages[copies[is_pair]], lives.messages[originals[is_pair]]
        is_pair[is_pair] = list(map(self._join.take_as_copy, *pairs))
        return np.concatenate([single, copies[is_pair]]), originals[is_pair]

    def _stand_alone(self, messages: Any) -> Flags:
        return np.array(self._join.stand_alone(messages.tolist(), self._writers.held_ids()), bool)


def _messages(parsed: Parsed, lives: Any) -> list[Message]:
    accepted, identified, queued = (np.ascontiguousarray(lives[name]) for name in ("accepted", "identified", "queued"))
    ids, clients, logins = (parsed.texts(accepted, each) for each in (field.ID, field.CLIENT, field.LOGIN))
    messages = list(map(from_network, ids, repeat(""), clients, logins))
    counts = parsed.values(queued, field.COUNT).astype(int) + parsed.spaces(queued, field.LISTED)
    envelopes = parsed.texts(identified, field.MESSAGE_ID), parsed.texts(queued, field.SENDER), counts.tolist()
    for message, message_id, sender, recipients in zip(messages, *envelopes, strict=True):
        message.message_id = message_id
        set_envelope(message, sender, recipients)
    return messages


def _stamps(parsed: Parsed, timed: Longs, left: Longs) -> list[str | None]:
    minutes = parsed.minutes(timed)
    left_before = left.searchsorted(timed)
    is_new = np.ones(len(timed), bool)
    is_new[1:] = (minutes[1:] != minutes[:-1]) | (left_before[1:] != left_before[:-1])
    stamps = np.empty(len(timed), object)
    stamps[is_new] = parsed.texts(timed[is_new], field.STAMP)
    return list(stamps.tolist())


def _routes(parsed: Parsed, attempts: Longs) -> tuple[Any, Flags, Flags]:
    """Each one's route, whether it has none, and whether that may lead to a filter."""
    forms = parsed.form_of_line[attempts]
    numbers, firsts = distinct(parsed.hashes(attempts, field.WAY) + forms)
    writers = filter(None, (parsed.writers[form] for form in forms[firsts].tolist()))
    ways = zip(writers, parsed.texts(attempts[firsts], field.WAY), strict=True)
    routes = [PLAIN_FORMS[writer.dialect.name].route_of(writer, way) for writer, way in ways]
    is_unsettled = np.array([route is None for route in routes], bool)
    may_be_a_filter = np.array([route is not None and route.may_be_a_filter for route in routes], bool)
    return _objects(routes)[numbers], is_unsettled[numbers], may_be_a_filter[numbers]


def _deliveries(parsed: Parsed, lives: _Lives, attempts: Longs) -> Iterator[Delivery]:
    recipients = parsed.texts(attempts, field.TO, lower=True)
    originals = parsed.texts(attempts, field.ORIGINAL)
    routes = lives.routes[attempts].tolist()
    replies = parsed.texts(attempts, field.REPLY)
    for at in np.flatnonzero(parsed.spaces(attempts, field.ALIAS)).tolist():
        recipients[at], originals[at] = read_target(recipients[at], replies[at] if routes[at].kind == "mailbox" else "")
    delays = parsed.values(attempts, field.DELAY).tolist()
    return map(Delivery, repeat(0.0), delays, recipients, originals, routes, repeat("sent"), replies)

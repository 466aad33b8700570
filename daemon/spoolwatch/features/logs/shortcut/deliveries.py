"""The events of the deliveries that were taken, by the column: what `Join` would make of them one at a time.

Each is a first attempt that has succeeded, of a message from a login or an outsider. That leaves few cases.
"""

from collections.abc import Iterable
from itertools import count, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from spoolwatch.features.logs.exim_routes import read_target
from spoolwatch.features.logs.join.addresses import mailbox_of
from spoolwatch.features.logs.join.archives import Addressed
from spoolwatch.features.logs.join.join import Join
from spoolwatch.features.logs.shortcut import lives as field
from spoolwatch.features.logs.shortcut.choice import Choice
from spoolwatch.features.logs.shortcut.lives import count_turns
from spoolwatch.features.logs.shortcut.parsing import Parsed, objects
from spoolwatch.kernels.records import Flags, Floats, Longs
from spoolwatch.traffic_events import Attempt, Received, Sent, Step, TrafficEvent


class _Made(NamedTuple):
    """Events of one type."""

    where: Flags
    """Which deliveries have one."""
    events: Iterable[TrafficEvent]


def _made(kind: type[TrafficEvent], where: Flags, **columns: Any) -> _Made:
    """A field is given an array, or one value for all. Those at the end may be left to their defaults."""
    rows = slice(None) if where.all() else np.flatnonzero(where)
    values = (columns[name] for name in kind.__struct_fields__[: len(columns)])
    arguments = (value[rows].tolist() if isinstance(value, np.ndarray) else repeat(value) for value in values)
    return _Made(where, map(kind, *arguments))


def _interleaved(made: list[_Made], others: list[TrafficEvent], others_before: Longs) -> list[TrafficEvent]:
    """By delivery, and within one in the order given. `others_before` says how many other events precede each."""
    counts = np.sum([each.where for each in made], axis=0)
    places = others_before + counts.cumsum() - counts
    events = np.empty(len(others) + counts.sum(), object)
    is_other = np.ones(len(events), bool)
    for where, of_kind in made:
        own_places = places[where]
        events[own_places] = np.fromiter(of_kind, object, len(own_places))
        is_other[own_places] = False
        places += where
    events[is_other] = objects(others)
    listed: list[TrafficEvent] = events.tolist()
    return listed


class Deliveries:
    """Its columns have a row for each. `consult` or `skip` is called for run after run of rows, and then `finish`."""

    def __init__(self, parsed: Parsed, choice: Choice, lines: Longs, join: Join) -> None:
        self._join = join
        self._messages = messages = choice.messages
        self._routes = routes = choice.routes
        self._lines = lines
        self._life = life = parsed.life_of_line[lines]
        self._is_hop = choice.is_hop[life]
        self._is_local = routes.flags(lines, "kind", "mailbox")
        self._replies = objects(parsed.texts(lines, field.REPLY))
        self._recipients = objects(parsed.texts(lines, field.TO, lower=True))
        self._originals = objects(parsed.texts(lines, field.ORIGINAL, lower=True))
        self._has_original = parsed.lengths(lines, field.ORIGINAL) > 0
        for row in np.flatnonzero(parsed.lengths(lines, field.ALIAS)).tolist():
            target = read_target(self._recipients[row], self._replies[row] if self._is_local[row] else "")
            self._recipients[row], self._originals[row] = target
            self._has_original[row] = bool(target.original)
        self._clients = messages.clients[life]
        self._accounts = messages.logins[life]
        self._has_account = messages.has_login[life]
        self._is_archive = np.zeros(len(lines), bool)
        addressed = objects(list(map(Addressed, messages.senders.tolist(), messages.recipients.tolist())))
        addressed[choice.is_hop] = None
        goes_on = routes.flags(lines, "kind", "relay") & ~(self._has_account | self._has_original)
        self._rows = zip(count(), addressed[life].tolist(), self._recipients.tolist(), goes_on.tolist())

    def consult(self, rows: int) -> None:
        """Asks about the next rows what the join has learned, which the lines before them may have changed."""
        is_archive = self._join.archives.is_archive
        for row, message, recipient, goes_on in islice(self._rows, rows):
            if message is None:
                continue
            if is_archive(message, recipient):
                self._is_archive[row] = True
            elif goes_on:
                route = self._routes.routes[self._routes.of_line[self._lines[row]]]
                self._accounts[row] = self._join.relayed_by(self._clients[row], recipient, route)
                self._has_account[row] = bool(self._accounts[row])

    def skip(self, rows: int) -> None:
        list(islice(self._rows, rows))

    def finish(self, times: Floats, delays: Floats, others_before: Longs) -> None:
        """Puts the events among the join's own. A row whose time is NaN has none."""
        messages = self._messages
        is_read = ~np.isnan(times)
        is_counted = is_read & ~(self._is_hop | self._is_archive)
        turns = np.zeros(len(times), np.int64)
        count_turns(self._life, is_counted, np.zeros(len(messages.ids), np.int64), turns)
        recipients = messages.recipients[self._life]
        mailboxes, is_received = self._mailboxes(is_counted)
        providers = self._routes.values(self._lines, "name")
        when = {"time": times.astype(object), "delay": delays.astype(object)}
        whose = {"queue_id": messages.ids[self._life], "client": self._clients, "sender": messages.senders[self._life]}
        whom = {"recipient": self._recipients, "recipients": np.where(recipients, recipients, turns)}
        sent = _made(
            Sent, is_counted & self._has_account, **when, **whose, **whom, key=self._accounts, local=self._is_local
        )
        attempts = _made(
            Attempt,
            is_counted,
            **when,
            **whom,
            **dict.fromkeys(("destination", "reply", "account", "queue_id"), ""),
            outcome="sent",
            opens=turns == 1,
            provider=providers,
            is_local=self._routes.flags(self._lines, "is_inside"),
            direction=objects(["inbound", "outbound"])[self._has_account.astype(int)],
        )
        received = _made(Received, is_received, **when, **whose, key=mailboxes)
        steps = _made(
            Step,
            is_read,
            **when,
            **whose,
            fate=objects(["sent", "passed"])[self._is_hop.astype(int)],
            turn=objects(["first", "later", "archive"])[self._is_hop + 2 * self._is_archive],
            first_id=messages.first_ids[self._life],
            message_id=messages.message_ids[self._life],
            account=self._accounts,
            recipient=self._recipients,
            original=self._originals,
            via=providers,
            reply=self._replies,
            mailbox=np.where(self._is_archive & self._is_local, self._recipients, mailboxes),
            is_inbound=~(self._has_account | self._is_archive),
        )
        self._join.messages += int(np.count_nonzero(turns == 1))
        self._join.events[:] = _interleaved([sent, attempts, received, steps], self._join.events, others_before)

    def _mailboxes(self, is_counted: Flags) -> tuple[Any, Flags]:
        """The one that has received each, if any."""
        is_received = is_counted & (self._is_local | ~self._has_account)
        addresses = np.where(self._has_original & ~self._is_local, self._originals, self._recipients)[is_received]
        found = [mailbox_of(each) if "+" in each or "=" in each else each for each in addresses.tolist()]
        mailboxes = np.full(len(is_counted), "", object)
        mailboxes[is_received] = objects(found)
        if not all(found):
            is_received = mailboxes != ""
        return mailboxes, is_received

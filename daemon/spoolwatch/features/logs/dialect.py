"""What every dialect is: a table of the messages that one mail program logs, and what each of them means.

A pattern is matched from the start of the message and finds each field by its place, so that text which a sender chose
cannot pose as one. Its repeats are possessive, so that it takes linear time. A repeated group is written `(?>…)*+`,
since early releases of Python 3.11 get `(?:…)*+` wrong. A message that no pattern matches is not understood, and
`status` says so.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from types import MethodType
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from spoolwatch.features.logs.envelope import Head
from spoolwatch.features.logs.join.join import Join
from spoolwatch.features.logs.stamps import Stamps
from spoolwatch.state.namespace import Namespace

Fields = re.Match[str]
Meaning = Callable[..., bool | None]
"""A dialect's method, given the `Line` and its `Fields`. It returns False where it makes nothing of them after all."""

# rsyslog's reduction of identical lines.
_REPEATED = re.compile(r"message repeated (?P<times>\d{1,9}+) times: \[ ?+(?P<message>.*+)", re.ASCII)
_MOST_REPEATS = 100


class Rule(NamedTuple):
    """A row of a dialect's table. The first row that matches counts."""

    daemons: str
    """Those that log it, separated by spaces; none for all."""
    pattern: str
    meaning: Meaning | None = None
    """None for a routine message, which is understood and gives no event."""


def is_logged_by(daemon: str, daemons: str) -> bool:
    """A writer that does not name its daemon may be any."""
    return not daemon or not daemons or daemon in daemons.split()


class Writer(Struct):
    """One daemon of one mail program, as the heads of its lines name it."""

    dialect: Dialect
    daemon: str
    """Empty where the head does not say."""
    tag: str
    queue: str
    """Its host and instance, within which a queue id is unique."""
    pid: str
    rules: list[tuple[Callable[[str], Fields | None], Meaning | None]]
    is_auxiliary: bool = False
    """Only a few of its lines matter, and the rest count as another program's."""

    def knows(self, message: str) -> bool:
        return any(match(message) for match, _ in self.rules)


class Line(Struct, gc=False):
    """What the envelope says of a message."""

    writer: Writer
    process: str
    """Tells apart the processes of one writer."""
    stamp: str

    @property
    def process_key(self) -> str:
        """Tells its process from all others. It stands in where there is no queue id, as before a filter."""
        return f"{self.writer.queue} {self.writer.pid}{self.process}"

    def read(self, message: str) -> bool:
        """Does what the message means, and returns whether it is understood."""
        for match, meaning in self.writer.rules:
            fields = match(message)
            if fields is not None:
                return meaning is None or meaning(self, fields) is not False
        return self._read_repeats(message)

    def _read_repeats(self, message: str) -> bool:
        repeated = _REPEATED.match(message)
        if not repeated or _REPEATED.match(repeated["message"]):
            return False
        once = repeated["message"].removesuffix("]")
        return all(self.read(once) for _ in range(min(int(repeated["times"]), _MOST_REPEATS)))


class Dialect:
    """A meaning asks for the time first, since that raises `StampError` and the line must then have changed nothing."""

    name: ClassVar[str]
    """The type of source that needs its lines."""
    table: ClassVar[Iterable[Rule]]
    mention: ClassVar[str]
    """A pattern that finds the program's tag in a line whose envelope is unknown."""

    def __init__(self, join: Join, stamps: Stamps, namespace: Namespace) -> None:
        self.join = join
        self.emit = join.events.append
        self.time_of = stamps.time_of
        self.place = ""
        """The file that is being read."""
        self._rules: dict[str, Any] = {}

    def writer_of(self, head: Head) -> Writer | None:
        """None unless the head names this program."""
        raise NotImplementedError

    def own_writer(self, stamp: str, head: str, text: str) -> Writer | None:
        """Where the line has the form of the program's own log file, in which all after the stamp is the message.

        `head` is how the text begins, if that could be another program's head.
        """
        return None

    def begins_own_message(self, head: str) -> bool:
        """Whether what looks like a head is how one of this program's messages begins, and may quote a sender."""
        return False

    def is_continuation(self, text: str) -> bool:
        """Whether a line with no stamp of its own belongs to the entry before it, and says nothing by itself."""
        return False

    def held_ids(self) -> Collection[str]:
        """The queue ids of which it holds lines back."""
        return ()

    def save(self) -> None:
        """For a dialect that keeps state of its own."""

    def writer(self, head: Head, daemon: str = "", instance: str = "") -> Writer:
        if daemon not in self._rules:
            self._rules[daemon] = [
                (re.compile(rule.pattern, re.ASCII).match, rule.meaning and MethodType(rule.meaning, self))
                for rule in self.table
                if is_logged_by(daemon, rule.daemons)
            ]
        queue = f"{head.host} {instance or self.name}".lstrip()
        return Writer(self, daemon, head.program, queue, head.pid, self._rules[daemon])

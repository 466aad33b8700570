"""Finds which mail program wrote a line, through however many envelopes it has."""

import re
from collections.abc import Sequence

from msgspec import Struct

from spoolwatch.features.logs.dialect import Dialect, Line, Writer
from spoolwatch.features.logs.envelope import Parts, enclosed, read_head
from spoolwatch.features.logs.stamps import has_zone

_MOST_HEADS = 4096
_LONGEST_HEAD = 1000
_DEEPEST = 4


class Opened(Struct, gc=False):
    """A line within its innermost envelope."""

    stamp: str
    """The outermost that has a zone, or else the outermost: a container's own zone is often not its host's."""
    text: str
    """All that follows the stamp; empty where the line only continues an entry."""
    head: str
    line: Line | None = None
    """None unless a mail program wrote it."""
    message: str = ""


class Writers(dict[str, Writer | None]):
    """The writer that each head names, or None."""

    def __init__(self, dialects: Sequence[Dialect]) -> None:
        self._dialects = dialects
        self.place = ""
        self.is_mentioned_in = re.compile("|".join(dialect.mention for dialect in dialects)).search

    def __missing__(self, head: str) -> Writer | None:
        if len(head) > _LONGEST_HEAD or any(dialect.begins_own_message(head) for dialect in self._dialects):
            return None
        if len(self) >= _MOST_HEADS:
            self.clear()
        named = read_head(head)
        self[head] = next(filter(None, (dialect.writer_of(named) for dialect in self._dialects)), None)
        return self[head]

    def turn_to(self, place: str) -> None:
        self.place = place
        for dialect in self._dialects:
            dialect.place = place

    def held_ids(self) -> set[str]:
        return {queue_id for dialect in self._dialects for queue_id in dialect.held_ids()}

    def open(self, parts: Parts) -> Opened:
        """It stops at the first message that a dialect knows, since a sender's text in that may look like a line."""
        stamp, head, _, message = parts
        opened = self._as_innermost(stamp, parts)
        for _depth in range(_DEEPEST):
            if not opened.text or (opened.line and stamp and (not self[head] or opened.line.writer.knows(message))):
                break
            # The words of an inner stamp may have been taken for a head.
            begins_with_stamp = ":" in head and enclosed(opened.text)[0]
            inner = enclosed(opened.text if begins_with_stamp else message)
            inner_stamp, inner_head, _, inner_message = inner
            if not inner_stamp and (inner_message == message or (inner_head and not self._is_tag(inner_head, head))):
                break
            if not stamp or (has_zone(inner_stamp) and not has_zone(stamp)):
                stamp = inner_stamp
            head = inner_head
            message = inner_message
            opened = self._as_innermost(stamp, inner)
        return opened

    def _as_innermost(self, stamp: str, parts: Parts) -> Opened:
        own_stamp, head, process, message = parts
        text = head + process + message
        if writer := self[head]:
            return Opened(stamp, text, head, Line(writer, process, stamp), message)
        for dialect in self._dialects:
            if writer := dialect.own_writer(own_stamp, head, text):
                return Opened(stamp, text, head, Line(writer, "", stamp), text)
        if any(dialect.is_continuation(text) for dialect in self._dialects):
            return Opened(stamp, "", "")
        return Opened(stamp, text, head)

    def _is_tag(self, head: str, outer_head: str) -> bool:
        """With no stamp before it, a tag must begin another program's message, which may quote anything after that."""
        return self[head] is not None and not (" " in head and outer_head)

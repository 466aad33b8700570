"""Lines of a mail log to traffic events.

One regular expression cuts a whole chunk into lines and picks out those that follow a queue id. Other programs' lines
are counted and passed over. A line with no readable time stamp is rejected, so a log in an unknown format shows.
"""

import re
from collections.abc import Sequence

from spoolwatch.config.postfix import PostfixSettings
from spoolwatch.events import Lines, Observations, Rejection, Rejections, Shelf, Traffic
from spoolwatch.features.postfix_join import Joiner
from spoolwatch.features.postfix_queue import OpenQueue
from spoolwatch.features.postfix_time import STAMP, StampReader
from spoolwatch.packing import pack, unpack

# After the stamp: `host instance/[service/]daemon[pid]: QUEUEID: word`. Anchored, so logged text cannot pose as a line.
_LINE = re.compile(
    rf"(?:({STAMP}) (?:((?:[^ :/\n]{{1,255}}+ )?[\w.-]{{1,99}}+/)(?:[\w.:-]++/)*+([\w-]++)(?:\[\d++\])?: "
    r"(?!NOQUEUE)(\w{5,32}+): (client=|uid=|message-id=|from=|to=|removed)(.*+))?)?.*+\n",
    re.ASCII,
)
_LOG_LINE = re.compile(rf"^(?:{STAMP}) [\w.:-]+ [\w./-]+(?:\[\d+\])?: ", re.MULTILINE | re.ASCII)
_NO_STAMP = "the line does not start with a time stamp such as 2026-01-05T09:00:00+01:00 or Jan  5 09:00:00"


def looks_like_log(head: bytes) -> bool:
    """Whether a file that starts so is a syslog file. Other programs' lines may come before any of Postfix's."""
    text = head.decode(errors="replace").lstrip("\ufeff\0\r\n")
    return bool(_LOG_LINE.match(text)) or 2 * len(_LOG_LINE.findall(text)) > text.count("\n")


class PostfixExtractor:
    def __init__(self, _settings: PostfixSettings, shelf: Shelf) -> None:
        self._shelf = shelf
        self._saved = unpack(shelf.get(b"clock") or pack(("", None)), tuple[str, float | None])
        self._file_id, previous = self._saved
        self._stamps = StampReader(previous)
        self._queue = OpenQueue(shelf.within("queue"))
        self._joiner = Joiner(self._queue, self._stamps.seconds)

    def extract(self, items: Sequence[Lines | Rejection]) -> list[Observations]:
        found: list[Observations] = []
        for item in items:
            found += [Rejections([item])] if isinstance(item, Rejection) else self._chunk(item)
        return found

    def save(self) -> None:
        self._queue.save()
        if (clock := (self._file_id, self._stamps.previous)) != self._saved:
            self._shelf.put(b"clock", pack(clock))
            self._saved = clock

    def _chunk(self, lines: Lines) -> list[Observations]:
        if lines.file_id != self._file_id:
            self._file_id = lines.file_id
            self._stamps.start_file()
        self._stamps.written = lines.time
        # A log that was truncated under its writer starts with a hole of zeros.
        text = lines.data.decode(errors="replace").replace("\r\n", "\n").replace("\0", "")
        rows = _LINE.findall(text)
        found: list[Observations] = []
        handlers, start = self._joiner.handlers, 0
        for index, (stamp, origin, daemon, queue_id, word, rest) in enumerate(rows):
            try:
                if word:
                    handlers[word](stamp, origin, daemon, queue_id, rest)
                    continue
                if stamp:
                    continue
                reason = _NO_STAMP
            except ValueError:
                reason = f"{stamp} is not a possible time"
            found += self._traffic(rows[start:index])
            start = index + 1
            if not found or not isinstance(last := found[-1], Rejections):
                found.append(last := Rejections([]))
            last.rejections.append(Rejection(f"{lines.place}:{lines.first_line + index}", reason))
        return found + self._traffic(rows[start:])

    def _traffic(self, rows: list[tuple[str, ...]]) -> list[Observations]:
        if not rows:
            return []
        events, self._joiner.events = self._joiner.events, []
        try:
            until = self._stamps.seconds(rows[-1][0])
        except ValueError:
            until = events[-1].time if events else None
        return [Traffic(len(rows), until, events)]

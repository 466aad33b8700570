"""Lines of a mail log to traffic events.

Other programs' lines are counted and passed over. A mail program's line that is not understood is counted as that, and
a line with no readable time stamp is rejected, so a log in an unknown format shows.
"""

from collections.abc import Sequence
from functools import partial

from spoolwatch import registry
from spoolwatch.events import Lines, Observations, Rejection, Rejections, Traffic, Understanding
from spoolwatch.features.logs.dialect import Dialect, Line
from spoolwatch.features.logs.envelope import Parts, split_lines
from spoolwatch.features.logs.join.join import Join
from spoolwatch.features.logs.shortcut.docker import as_plain_lines
from spoolwatch.features.logs.shortcut.shortcut import Shortcut
from spoolwatch.features.logs.stamps import StampError, Stamps
from spoolwatch.features.logs.writers import Opened, Writers
from spoolwatch.state.namespace import Namespace

_NO_STAMP = "the line does not start with a valid time stamp, such as 2026-01-05T09:00:00+01:00 or Jan  5 09:00:00"
_LONGEST_SAMPLE = 200


class _Chunk:
    """What was noticed on the way through some lines, each by its index. The rest were understood."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.data = as_plain_lines(lines.data)
        self.count = 0
        self.rejected: list[int] = []
        self.foreign = 0
        self.misread = 0
        self.sample = ""

    def last_read(self) -> int:
        rejected = set(self.rejected)
        return next(index for index in reversed(range(self.count)) if index not in rejected)

    def parts_of(self, index: int) -> Parts:
        """Quick for a line near the end."""
        data = self.data
        end = len(data)
        for _ in range(self.count - index - 1):
            end = data.rfind(b"\n", 0, end - 1) + 1
        return next(split_lines(data[data.rfind(b"\n", 0, end - 1) + 1 : end]))

    def place_of(self, index: int) -> str:
        return f"{self.lines.place}:{self.lines.first_line + index}"


def _has_taken_in(earlier: Observations, later: Observations) -> bool:
    """Makes one batch of two where it can, since detectors pay for each."""
    if not (isinstance(earlier, Traffic) and isinstance(later, Traffic) and earlier.foreign == later.foreign):
        return False
    assert earlier.understanding and later.understanding
    earlier.lines += later.lines
    earlier.until = later.until or earlier.until
    earlier.events += later.events
    earlier.understanding += later.understanding
    return True


class LogExtractor:
    """The extractor of a `postfix`, `exim` or `dovecot` source."""

    def __init__(self, source_type: str, namespace: Namespace) -> None:
        self._source_type = source_type
        self._stamps = Stamps(namespace)
        self._join = Join(namespace)
        self._dialects: list[Dialect] = [
            dialect(self._join, self._stamps, namespace.within(dialect.name))
            for dialect in map(registry.resolve, registry.LOG_DIALECTS[source_type])
        ]
        self.writers = Writers(self._dialects)
        self._shortcut = Shortcut(source_type, self.writers, self._stamps, self._join)

    def extract(self, items: Sequence[Lines | Rejection]) -> list[Observations]:
        found: list[Observations] = []
        for item in items:
            if isinstance(item, Rejection):
                found.append(Rejections([item]))
            elif item.data:
                for batch in self._observations(item):
                    if not (found and _has_taken_in(found[-1], batch)):
                        found.append(batch)
        return found

    def save(self) -> None:
        self._stamps.save()
        self._join.save()
        for dialect in self._dialects:
            dialect.save()

    def _observations(self, lines: Lines) -> list[Observations]:
        self._stamps.turn_to(lines.file_id, lines.time)
        self.writers.turn_to(lines.place)
        chunk = _Chunk(lines)
        self._read(chunk)
        rejections = Rejections([Rejection(chunk.place_of(index), _NO_STAMP) for index in chunk.rejected])
        if len(chunk.rejected) == chunk.count:
            return [rejections]
        traffic = self._traffic(chunk)
        if not chunk.rejected:
            return [traffic]
        # Rejections in a row, with nothing after them, make a source blind.
        last_read = chunk.last_read()
        before = sum(index < last_read for index in chunk.rejected)
        batches = Rejections(rejections.rejections[:before]), traffic, Rejections(rejections.rejections[before:])
        return [batch for batch in batches if isinstance(batch, Traffic) or batch.rejections]

    def _read(self, chunk: _Chunk) -> None:
        chunk.count, rejected = self._shortcut.read(chunk.data, partial(self._read_line, chunk))
        chunk.rejected = sorted(chunk.rejected + rejected)

    def _read_line(self, chunk: _Chunk, index: int, parts: Parts) -> None:
        stamp, head, process, message = parts
        writer = self.writers[head]
        try:
            # Most lines have one envelope. A container that is named after its program only seems to.
            if not (writer and stamp and Line(writer, process, stamp).read(message)):
                self._read_opened(chunk, index, self.writers.open(parts))
        except StampError:
            chunk.rejected.append(index)

    def _read_opened(self, chunk: _Chunk, index: int, opened: Opened) -> None:
        if not opened.stamp:
            if opened.text:
                raise StampError
            chunk.foreign += 1
        elif opened.line and opened.line.read(opened.message):
            return
        elif (opened.line and not opened.line.writer.is_auxiliary) or self.writers.is_mentioned_in(opened.text):
            chunk.misread += 1
            chunk.sample = f"{chunk.place_of(index)}: {opened.text[:_LONGEST_SAMPLE]}"
        else:
            chunk.foreign += 1

    def _is_own(self, parts: Parts) -> bool:
        line = self.writers.open(parts).line
        return bool(line and line.writer.dialect.name == self._source_type and not line.writer.is_auxiliary)

    def _traffic(self, chunk: _Chunk) -> Traffic:
        join = self._join
        lines = chunk.count - len(chunk.rejected)
        mail_lines = lines - chunk.foreign
        understanding = Understanding(
            mail_lines, mail_lines - chunk.misread, join.messages, join.messages - join.unjoined, chunk.sample
        )
        until = self._stamps.peek(self.writers.open(chunk.parts_of(chunk.last_read())).stamp)
        is_own = chunk.misread or any(map(self._is_own, split_lines(chunk.data)))
        traffic = Traffic(lines, until, join.events.copy(), not is_own, understanding)
        join.events.clear()
        join.messages = 0
        join.unjoined = 0
        return traffic

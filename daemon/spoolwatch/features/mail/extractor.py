"""Mail to observations: each message's tokens, shape, identity and the few fields that an operator looks up.

Every `Mail` gives a `Message`. One that is empty or past a limit says so in `rejected` and has no content.
"""

import hashlib
import io
import re
import threading
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct, structs

from spoolwatch.config.spam import SpamSettings
from spoolwatch.events import Mail, Message, Messages, Observations, Shape
from spoolwatch.features.mail.body import Body, BodyReader, occurrences
from spoolwatch.features.mail.decoding import field_text
from spoolwatch.features.mail.disguises import hiding, undisguised
from spoolwatch.features.mail.fields import sender_of
from spoolwatch.features.mail.former import FormerBodyReader
from spoolwatch.features.mail.header import Header, HeaderReader
from spoolwatch.features.mail.links import link_hosts
from spoolwatch.features.mail.marks import is_marked_as_spam
from spoolwatch.features.mail.mime import RefusedError
from spoolwatch.models.bayes.tokens import Content, Texts
from spoolwatch.overlap import overlap

_LONGEST_SHOWN = 300
_IDENTITY_BYTES = 16
_CARRIAGE_RETURN = ord("\r")
_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\n*(?:>?From (?![ \t]*:)[^\n]*\n(?=[!-9;-~]+:))?")
_QUOTED_FROM = re.compile(rb"\n(>+)From ")


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.read_header = HeaderReader()
        self.read_body = BodyReader(self.read_header)
        self.read_former_body = FormerBodyReader(self.read_header)


class _Parsed(Struct, gc=False):
    """A message that waits for its content."""

    message: Message
    header: Header
    decoded: bytes
    """The sender's name and the subject."""
    body: Body
    subject: str
    former_text: bytes | None = None


class _LinkFinder(Struct, gc=False):
    """Gives a delivery's link hosts when it is called. Its bytes are the item's: to hold a copy of each is slow."""

    stored: bytes
    read_header: HeaderReader

    def __call__(self) -> list[str]:
        return link_hosts(_as_sent(self.stored), self.read_header)


def _as_sent(raw: bytes) -> bytes:
    """Undoes what stores do to a message's lines: CRLF, an mbox's `From ` line and quoting, and blank last lines."""
    if _CARRIAGE_RETURN in raw:
        raw = raw.replace(b"\r\n", b"\n")
    opening = _OPENING.match(raw)
    assert opening
    raw = raw[opening.end() :].rstrip()
    return _unquoted(raw) if occurrences(raw, b">Fr") else raw


def _unquoted(raw: bytes) -> bytes:
    """`re.sub` holds every piece at once, which for short lines is many times the message's size."""
    unquoted = io.BytesIO()
    start = 0
    for line in _QUOTED_FROM.finditer(raw):
        unquoted.write(raw[start : line.start(1)])
        start = line.end(1)
    unquoted.write(raw[start:])
    return unquoted.getvalue()


class MailExtractor:
    """The `Extractor` of Maildir and mbox sources. It has no state, and may be used from several threads."""

    def __init__(self, settings: SpamSettings, keep_subjects: bool) -> None:
        self._keep_subjects = keep_subjects
        self._per_thread = _PerThread()
        self.assess_ahead: Callable[[Texts], None] | None = None
        """The classifier's, if it is to score these messages: it is run on a second core."""

    def extract(self, items: Sequence[Mail]) -> list[Observations]:
        """Only a message with a lesson gets an identity, since only lessons are looked up by one."""
        return [Messages(self._messages(items, identify_all=False))] if items else []

    def save(self) -> None:
        pass

    def messages(self, items: Sequence[Mail]) -> list[Message]:
        """For a caller that may go on to teach them."""
        return self._messages(items, identify_all=True)

    def _messages(self, items: Sequence[Mail], identify_all: bool) -> list[Message]:
        messages: list[Message] = []

        def parse(piece: Sequence[Mail]) -> Texts:
            parsed = self._parse_piece(piece, identify_all)
            messages.extend(parsed)
            return Texts.of([message.content for message in parsed if message.content])

        # A lesson would put the assessments of all that follow it out of date.
        if not self.assess_ahead or any(mail.lesson for mail in items):
            return self._parse_piece(items, identify_all)
        overlap(items, parse, self.assess_ahead)
        return messages

    def _parse_piece(self, items: Sequence[Mail], identify_all: bool) -> list[Message]:
        """Each stage takes the whole piece, so that its code and tables stay in the processor's cache."""
        messages = [
            Message(
                mail.time,
                mail.place,
                mail.mailbox,
                mail.delivery,
                mail.lesson,
                mail.unread,
                mail.rejected,
                filing=mail.filing,
            )
            for mail in items
        ]
        read_header = self._per_thread.read_header
        read_body = self._per_thread.read_body
        parsed = []
        for message, mail in zip(messages, items, strict=True):
            if mail.unread or mail.rejected:
                continue
            raw = _as_sent(mail.raw)
            header = read_header(raw)
            try:
                parsed.append(_parse(message, raw, header, read_body))
            except RefusedError as error:
                message.rejected = str(error)
                continue
            if identify_all or mail.lesson:
                message.identity = _identity(raw, header)
                parsed[-1].former_text = self._per_thread.read_former_body(raw, header).text
            if mail.delivery and not identify_all:
                message.find_link_hosts = _LinkFinder(mail.raw, read_header)
            if mail.filing and mail.filing.role == "unknown" and is_marked_as_spam(raw, header.body_start):
                message.filing = structs.replace(mail.filing, marked_as_spam=True)
        for each in parsed:
            _give_content(each)
            if self._keep_subjects:
                each.message.subject = each.subject[:_LONGEST_SHOWN]
            else:
                each.message.content.withheld = undisguised(each.subject.encode(), set()).decode()
        return messages


def _identity(raw: bytes, header: Header) -> bytes:
    digest = hashlib.sha256(header.kept + b"\n")
    digest.update(memoryview(raw)[header.body_start :])
    return digest.digest()[:_IDENTITY_BYTES]


def _parse(message: Message, raw: bytes, header: Header, read_body: BodyReader) -> _Parsed:
    """Gives the message its shape, sender and id."""
    if not raw:
        raise RefusedError("it is empty")
    body = read_body(raw, header)
    size = len(header.kept) + len(raw) - header.body_start
    message.shape = Shape(size, header.recipients, body.links, body.attachments, header.hops)
    sender = sender_of(header.sender)
    message.sender = sender.address[:_LONGEST_SHOWN]
    message.message_id = field_text(header.message_id.rstrip())[:_LONGEST_SHOWN]
    subject = field_text(header.subject)
    decoded = f"{sender.name[:_LONGEST_SHOWN]}\n{subject[:_LONGEST_SHOWN]}".encode()
    return _Parsed(message, header, decoded, body, subject)


def _give_content(parsed: _Parsed) -> None:
    body = parsed.body
    disguises = hiding(body.hidden, len(body.text))
    text = undisguised(body.text, disguises)
    decoded = undisguised(parsed.decoded, disguises)
    if disguises:
        text = b"".join(sorted(disguises)) + text
    parsed.message.content = Content(parsed.header.abridged + decoded, text)
    if parsed.former_text is not None and (parsed.former_text != text or parsed.decoded != decoded):
        former = Content(parsed.header.abridged + parsed.decoded, parsed.former_text)
        parsed.message.former_tokens = np.sort(former.tokens)


def for_fleet(message: Message) -> Message:
    """The message with no readable text of its body, nor the order of its words. It scores and teaches the same."""
    if message.content is None:
        return message
    tokens = message.content.tokens if isinstance(message.content, Content) else message.content
    return structs.replace(message, content=np.sort(tokens), find_link_hosts=None)

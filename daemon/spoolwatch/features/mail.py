"""Mail to observations: each message's tokens, shape, identity and the few fields that an operator looks up.

Every `Mail` gives a `Message`. One that is empty or past a limit says so in `rejected` and has no content.
"""

import hashlib
import re
import threading
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from spoolwatch.config.spam import SpamSettings
from spoolwatch.events import Mail, Message, Messages, Observations
from spoolwatch.features import mail_mime
from spoolwatch.features.mail_header import HeaderReader
from spoolwatch.models.tokens import Content, Tokenizer

_LONGEST_SHOWN = 300
_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\n*(?:>?From (?![ \t]*:)[^\n]*\n(?=[!-9;-~]+:))?")
_QUOTED_FROM = re.compile(rb"\n>+From ")


class _Tools(threading.local):
    def __init__(self) -> None:
        self.read_header, self.tokenize = HeaderReader(), Tokenizer()


def _as_sent(raw: bytes) -> bytes:
    """Undoes what stores do to a message's lines: CRLF, an mbox's `From ` line and quoting, and blank last lines."""
    if b"\r" in raw:
        raw = raw.replace(b"\r\n", b"\n")
    opening = _OPENING.match(raw)
    assert opening
    raw = raw[opening.end() :].rstrip()
    return _QUOTED_FROM.sub(b"\nFrom ", raw) if b">From " in raw else raw


class MailExtractor:
    """Has no state, and may be used from several threads."""

    def __init__(self, settings: SpamSettings, keep_subjects: bool) -> None:
        self._keep_subjects, self._tools = keep_subjects, _Tools()

    def extract(self, items: Sequence[Mail]) -> list[Observations]:
        return [Messages([self.message(mail) for mail in items])] if items else []

    def save(self) -> None:
        pass

    def message(self, mail: Mail) -> Message:
        message = Message(mail.time, mail.place, mail.mailbox, mail.delivery, mail.lesson, mail.unread, mail.rejected)
        if not (mail.unread or mail.rejected):
            try:
                self._read(_as_sent(mail.raw), message)
            except mail_mime.RefusedError as error:
                message.rejected = str(error)
        return message

    def _read(self, raw: bytes, message: Message) -> None:
        if not raw:
            raise mail_mime.RefusedError("it is empty")
        header = self._tools.read_header(raw)
        body = memoryview(raw)[header.body_start :]
        seen = mail_mime.read(header.to_decode, body)
        subject = seen.subject[:_LONGEST_SHOWN]
        decoded = f"{seen.sender_name[:_LONGEST_SHOWN]}\n{subject}".encode()
        message.content = self._tools.tokenize(seen.text, header.abridged + decoded)
        message.shape = (len(header.kept) + len(body), header.recipients, seen.links, seen.attachments, header.hops)
        identity = hashlib.sha256(header.kept + b"\n")
        identity.update(body)
        message.identity = identity.digest()[:16]
        message.sender = seen.sender[:_LONGEST_SHOWN]
        message.message_id = header.message_id[:_LONGEST_SHOWN].decode(errors="replace")
        if self._keep_subjects:
            message.subject = subject
        else:
            message.content.withheld = seen.subject


def for_fleet(message: Message) -> Message:
    """The message with no readable text of its body, nor the order of its words. It scores and teaches the same."""
    if not isinstance(message.content, Content):
        return message
    return structs.replace(message, content=np.sort(message.content.tokens))

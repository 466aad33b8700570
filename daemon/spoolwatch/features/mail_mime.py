"""What a reader would see of a message. The only module that knows the MIME parser.

Attachments are named and never decoded. Where the parser fails or finds no text, the body's raw bytes are the text.
A message past a stated limit raises `RefusedError`.
"""

from fast_mail_parser import MimeStructureError, ParseError, PyLazyMail, parse_email
from msgspec import Struct

from spoolwatch.features.mail_html import visible_text

MOST_PARTS, DEEPEST = 1000, 256
LONGEST_TEXT = 1 << 18
_LONGEST_HTML = 1 << 22
_REPLACEMENT = "\ufffd".encode()
# Beside attachments, raw bytes are mostly base64, of which a little says as much as all.
_RAW_BESIDE_ATTACHMENTS = 2048
_MOST_DASHED_LINES = 20_000
_DEFAULT_TYPE = b"Content-Type: text/plain; charset=utf-8\n\n"


class RefusedError(Exception):
    pass


class Reading(Struct, gc=False):
    text: bytes
    """UTF-8, unless it is the raw bytes."""
    links: int
    attachments: int = 0
    sender: str = ""
    sender_name: str = ""
    subject: str = ""


def read(fields: bytes, body: bytes) -> Reading:
    """`fields` holds the header's From, Subject and Content lines."""
    try:
        mail, sound = _parse(fields + _DEFAULT_TYPE + body), True
    except ParseError:
        mail, sound = None, False
    mail = mail or _header_only(fields)
    if mail is None:
        return Reading(_abridged(body), body.count(b"://"))
    attachments = mail.attachments if sound else []
    text, links = _text(mail)
    # A wrong or unknown charset turns all text into one replacement character.
    if not text or text.isspace() or (not text.isascii() and 10 * text.count(_REPLACEMENT) > len(text)):
        text, links = body[:_RAW_BESIDE_ATTACHMENTS] if attachments else body, body.count(b"://")
    if attachments:
        text = "".join(f"{each.mimetype} {each.filename[:100]}\n" for each in attachments[:20]).encode() + text
    address, name = (sender.address, sender.display_name or "") if (sender := mail.from_) else (_raw_sender(mail), "")
    return Reading(_abridged(text), links, len(attachments), address, name, mail.subject)


def _header_only(fields: bytes) -> PyLazyMail | None:
    try:
        return _parse(fields + b"\n")
    except ParseError:
        return None


def _raw_sender(mail: PyLazyMail) -> str:
    return next((values[0] for name, values in mail.headers.items() if name.lower().strip() == "from"), "")


def _parse(payload: bytes) -> PyLazyMail:
    # The parser checks depth only after it has recursed, and overflows the stack at some thousands of levels. Each
    # level takes a line that opens with dashes and a Content-Type field.
    if len(payload) > 16 * MOST_PARTS and (dashed := payload.count(b"\n--")) > MOST_PARTS:
        if payload.lower().count(b"content-type") > MOST_PARTS:
            raise RefusedError(f"it has over {MOST_PARTS:,} MIME parts")
        if dashed > _MOST_DASHED_LINES:
            payload = payload[:LONGEST_TEXT]
    try:
        return parse_email(payload, mode="lazy")
    except MimeStructureError as error:
        raise RefusedError(f"its MIME parts nest over {DEEPEST} deep, or it is over 100 MiB") from error


def _text(mail: PyLazyMail, forwarded: bool = False) -> tuple[bytes, int]:
    """The text of the message and of the first that it encloses, and the number of links in them."""
    texts = [text.encode() for text in mail.text_plain]
    links = sum(text.count(b"://") for text in texts)
    if pages := mail.text_html:
        html = "\n".join(pages)[:_LONGEST_HTML].encode()
        texts, links = [*texts, visible_text(html)], max(links, html.count(b"://"))
    enclosed = next((each for each in mail.attachments if each.mimetype == "message/rfc822"), None)
    if enclosed and not forwarded:
        try:
            text, more = _text(_parse(enclosed.content), forwarded=True)
            texts, links = [*texts, text], links + more
        except ParseError:
            pass  # its name still counts
    return b"\n".join(texts), links


def _abridged(text: bytes) -> bytes:
    """Of a very long text, the start and the end: padding comes before a message or after it."""
    if len(text) <= LONGEST_TEXT:
        return text
    return b"%b\n%b" % (text[: LONGEST_TEXT // 2], text[-LONGEST_TEXT // 2 :])

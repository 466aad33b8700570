"""The plainest forms of each dialect's lines, as patterns that a kernel can match. One that fits none is only slower.

Each must take a line apart just as the dialect's own table does. A line that has an `odd` part makes its life eventful.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from spoolwatch.features.logs import exim_routes, postfix
from spoolwatch.features.logs.dialect import Writer
from spoolwatch.features.logs.join.messages import Route
from spoolwatch.features.logs.shortcut.lives import (
    ACCEPTED,
    ARRIVED,
    DELIVERED,
    EVENTFUL,
    IDENTIFIED,
    QUEUED,
    REMOVED,
    ROUTINE,
)


class Row(NamedTuple):
    """The first that matches counts."""

    role: int
    daemons: str
    """As in a dialect's `Rule`."""
    pattern: str


class PlainForms(NamedTuple):
    """Of one dialect."""

    envelope: str
    """Finds where a line's message starts."""
    example: str
    """Any message that it knows."""
    route_of: Callable[[Writer, str], Route | None]
    """Given a delivery's `way`. None where that does not settle it."""
    table: tuple[Row, ...]


_POSTFIX_ID = r"(?P<id>[0-9A-Za-z]{1,32}+): "
_IN_BRACKETS = r'[^">,]{0,320}+'


def _postfix_route(writer: Writer, relay: str) -> Route | None:
    return None if relay == "none" else postfix.route_of(writer.daemon, relay, writer.tag)


_POSTFIX = (
    Row(
        ACCEPTED,
        "smtpd",
        rf"{_POSTFIX_ID}client=[^\[]*+\[(?P<client>[^\]]{{1,64}}+)\](?>:\d++|)"
        r"(?>, sasl_method=[^,]*+, sasl_username=(?P<login>[^,]{0,320}+)|)$",
    ),
    Row(EVENTFUL, "cleanup", rf"{_POSTFIX_ID}message-id=<>$"),
    Row(IDENTIFIED, "cleanup", rf"{_POSTFIX_ID}message-id=(?P<message_id>.{{1,200}}+)(?P<odd>.*+)"),
    Row(REMOVED, "qmgr", rf"{_POSTFIX_ID}removed$"),
    Row(QUEUED, "qmgr", rf"{_POSTFIX_ID}from=<(?P<sender>{_IN_BRACKETS})>, size=\d++, nrcpt=(?P<count>\d{{1,9}}+)"),
    Row(
        DELIVERED,
        "smtp lmtp local virtual pipe",
        rf'{_POSTFIX_ID}to=<(?P<to>[^">,]{{1,320}}+)>, (?>orig_to=<(?P<original>{_IN_BRACKETS})>, |)'
        r"relay=(?P<way>[^,]{1,320}+), (?>conn_use=\d++, |)delay=(?P<delay>\d{1,9}+(?>\.\d{1,6}+|)), delays=[^,]*+, "
        r"(?>tls=[^,]*+, |)dsn=[^,]*+, status=sent \((?>(?P<odd>delivered to command)|)(?P<reply>.{0,300}+)$",
    ),
    Row(EVENTFUL, "", _POSTFIX_ID),
    Row(ROUTINE, "smtpd", "connect from "),
    Row(ROUTINE, "smtpd", "disconnect from "),
    Row(ROUTINE, "smtpd", "Anonymous TLS connection "),
    Row(ROUTINE, "smtpd", "lost connection after "),
    Row(ROUTINE, "smtp", "Trusted TLS connection "),
    Row(ROUTINE, "smtp", "Untrusted TLS connection "),
)

# Its own, perhaps within Docker's.
_EXIM_ENVELOPE = r"(?>[\d-]{10}T[\d:.]++Z |)\d{4}-\d\d-\d\d [\d:.]++ (?>[+-]\d{4} |)(?P<message>)"
_EXIM_ID = r"(?>\[\d++\] |)(?P<id>[1-4]\w{5}-\w{6}(?>\w{5}-\w{4}|)(?>-\w\w|)) "
_WORD = r'[^ "\\<>()\[\]:|/]{1,150}+'
_ADDRESS = r'[^ "\\<>]{1,320}+'
_TLS = r'(?> X=[\w.-]++:[\w-]++:\d++|)(?> CV=\w++|)(?> DN="[^"\\]*+"|)(?> SNI=[\w.-]++|)'
_PORT = r"(?>:\d++|)"
_INTERFACE = r"(?> I=\[[\w.:]++\]:\d++|)"
_TARGET = rf"{_EXIM_ID}[=-]> (?P<to>{_WORD}(?>(?P<alias> <{_WORD}>)|))(?> F=<{_ADDRESS}>|) R={_WORD} T="
_CONFIRMED = r'(?> C="(?P<reply>[^"\\]{0,300}+)"|)(?> QT=[\w.]++|)(?> DT=[\w.]++|)$'
_read_way = re.compile(r"([^ ]++)(?: H=([^ ]++) \[([^\]]++)\](?::(\d++)|)|)").match


def _exim_route(_writer: Writer, way: str) -> Route:
    found = _read_way(way)
    assert found
    transport, host, address, port = found.groups("")
    return exim_routes.route_of(transport, host, address, port, is_sent=True, has_copy=False)


# Syslog has a long entry in pieces, which may be about any message, so only the main log has plain lines.
_EXIM = (
    Row(REMOVED, "main", rf"{_EXIM_ID}Completed"),
    Row(
        ARRIVED,
        "main",
        rf"{_EXIM_ID}<= (?P<sender>{_ADDRESS}) H=(?>{_WORD} |)(?>\([^ ()]++\) |)\[(?P<client>[^\] ]{{1,64}}+)\]"
        rf"{_PORT}{_INTERFACE} P=\w++{_TLS}(?> A={_WORD}:(?P<login>{_WORD})|)(?> PRDR|)(?> K|) S=\d++"
        rf'(?> M8S=\d|)(?> DKIM=[\w.-]++|) id[*]?+=(?P<message_id>{_ADDRESS})(?> T="[^"\\]*+"|)'
        rf'(?> from <{_ADDRESS}>|)(?> for(?P<listed> [^"\\<>\[]++)|)$',
    ),
    Row(
        DELIVERED,
        "main",
        rf"{_TARGET}(?P<way>{_WORD}(?> H={_WORD} \[[\w.:]++\]|){_PORT}){_INTERFACE}{_TLS}(?> K|){_CONFIRMED}",
    ),
    # Any other arrival may be a copy of a plain one.
    Row(EVENTFUL, "", rf"{_EXIM_ID}[<(]= (?>.*? id=)(?P<message_id>[^ ]{{1,320}}+)"),
    Row(EVENTFUL, "", _EXIM_ID),
    Row(ROUTINE, "main", "SMTP connection from "),
)

PLAIN_FORMS = {
    "postfix": PlainForms(r"(?>.*?\]: )(?P<message>)", "A1: removed", _postfix_route, _POSTFIX),
    "exim": PlainForms(_EXIM_ENVELOPE, "1vwz8C-000001-00 Completed", _exim_route, _EXIM),
}
NOTHING_PLAIN = PlainForms("$", "", _postfix_route, ())

"""Whom one of Exim's deliveries is for, and where it goes.

The log names routers and transports, never their drivers. So where no host shows the way, the usual names do, and an
unknown one that has failed is taken to lead elsewhere.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from spoolwatch.features.logs.join.addresses import domain_of
from spoolwatch.features.logs.join.messages import Route
from spoolwatch.features.logs.join.providers import provider_of
from spoolwatch.networks import is_inside, is_loopback

ADDRESS = r'(?>[^ "\\<>]++|\\.|"(?>[^"\\]++|\\.)*+")*+'
"""After a backslash or in quotes, it may hold anything."""

_ORIGINAL = re.compile(rf" <(?P<address>{ADDRESS})>$")
_PARENT = re.compile(r" \((?P<address>[^ ,()@]++@[^ ,()]++)[,)]")
_SAVED_FOR = re.compile(r"250 2\.0\.0 <(?P<address>[^ <>]++)> ")
_QUOTING = re.compile(r'\\(.)|"')
_NO_ADDRESS = ("|", "/", "save ", ":blackhole:")
_MAIL_STORE = re.compile(
    r"lmtp|dovecot|cyrus|maildir|mailbox|mbox|mail_spool|procmail|maildrop|lda\b|address_(?:file|directory)"
    r"|(?:local|virtual)_?(?:user|deliver)"
)
_LMTP_PORT = "24"


class Target(NamedTuple):
    """The addresses of one delivery."""

    recipient: str
    original: str = ""
    """The address before aliases, where that was another."""


def read_target(text: str, confirmation: str) -> Target:
    """Of `FINAL (PARENTS) <ORIGINAL>`. The first is unquoted, and may be a bare local part, a file or a command."""
    found = _ORIGINAL.search(text) if text.endswith(">") else None
    if not found:
        return Target(text)
    original = found["address"].lower()
    final = text[: found.start()].lower()
    parent = _PARENT.search(final) if final.endswith(")") else None
    if parent:
        final = final[: parent.start()]
    unquoted = _QUOTING.sub(r"\1", original)
    if final in (unquoted, "discarded") or (final.startswith(_NO_ADDRESS) and not parent):
        return Target(original)
    if parent and final.startswith(_NO_ADDRESS):
        final = parent["address"]
    elif "@" not in final:
        saved = _SAVED_FOR.match(confirmation)
        final = saved["address"].lower() if saved else f"{final}@{domain_of(original)}"
    return Target(original) if final == unquoted else Target(final, original)


def as_deferred(delivered: Target, deferred: Iterable[tuple[str, str]]) -> Target:
    """A deferral gives the whole address that an alias leads to, and a local delivery only its local part."""
    local_part = delivered.recipient.rpartition("@")[0]
    for recipient, original in deferred:
        if original == (delivered.original or delivered.recipient) and recipient.rpartition("@")[0] == local_part:
            return Target(recipient, original)
    return delivered


@lru_cache(maxsize=4096)
def route_of(name: str, host: str, address: str, port: str, *, is_sent: bool, has_copy: bool) -> Route:
    """`name` is the transport's or else the router's, and `host`, `address` and `port` are the next host's."""
    is_store = "smtp" not in name and bool(_MAIL_STORE.search(name))
    if is_store or port == _LMTP_PORT:
        return Route("mailbox", name, address, not address or is_inside(address))
    if address:
        inside = is_inside(address)
        is_here = is_loopback(address)
        provider = provider_of(host, address, port)
        is_behind = inside and not is_here
        return Route("relay", provider, address, inside, is_for_own_domains=is_behind, may_be_a_list_server=is_here)
    if not is_sent:
        return Route("relay", is_for_own_domains=True)
    # A filter's copy has arrived by the time that its pipe is logged.
    return Route("command" if has_copy else "mailbox", name, is_inside=True, may_be_a_list_server=True)

"""Mail addresses, as a log gives them."""

import re

LONGEST_ADDRESS = 320

_SRS = re.compile(r"srs(?:0[=+-]|1[=+-][^=]*+=[^=]*+=[=+-])[^=]*+=[^=]*+=(?P<domain>[^=]++)=(?P<local>[^@]++)@")
_BATV = re.compile(r"(?:ms)?prvs\d?=[^=@]++=(?P<address>.++)")
_VERP = re.compile(r"(?:\+|-return-|-bounces-)[^@]*+")


def domain_of(address: str) -> str:
    _, at, domain = address.rpartition("@")
    return domain if at else ""


def without_extension(address: str) -> str:
    local, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
    if local.startswith('"'):
        return address
    return f"{local[:1]}{local[1:].partition('+')[0]}{at}{domain}"


def untagged(sender: str) -> str:
    """The address within one that SRS or BATV has rewritten. It is given in lower case."""
    if srs := _SRS.match(sender):
        return f"{srs['local']}@{srs['domain']}"
    if batv := _BATV.match(sender):
        return batv["address"]
    return sender


def mailbox_of(address: str) -> str:
    """A bounce to an SRS address is for none."""
    if "=" in address and untagged(address) != address:
        return ""
    return without_extension(address) if "+" in address else address


def without_verp(sender: str) -> str:
    """A list's return address, without the part that names a member or a post."""
    return _VERP.sub("", sender, count=1)

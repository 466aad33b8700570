"""Finds this host's mail stores and mail log, from Postfix, from Dovecot and from the usual places.

It only looks. A program that is missing or fails, and a folder that is closed, say nothing.
"""

import contextlib
import glob
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

HOMES = "/home"
USUAL_TREES = ("/var/vmail", "/srv/vmail", "/srv/mail", "/home/vmail", "/var/mail", "/var/spool/mail")
USUAL_SPOOLS = ("/var/mail", "/var/spool/mail")
USUAL_LOGS = ("/var/log/mail.log", "/var/log/maillog")
JOURNALS = ("/var/log/journal", "/run/log/journal")
# A host that moved to the journal keeps its last log file.
_STALE_LOG_SECONDS = 14 * 86400


class Found(Struct):
    type: str
    path: str | None
    """None for the journal."""
    why: str
    folders: str | None = None


class Survey(Struct):
    sources: list[Found] = []
    remarks: list[str] = []


def _ask(program: str, *arguments: str) -> str:
    if executable := shutil.which(program, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            return os.fsdecode(subprocess.run([executable, *arguments], capture_output=True, timeout=20).stdout)
    return ""


def _settings(printed: str) -> dict[str, str]:
    return {key: value.strip() for key, value in re.findall(r"^(\w+) =(.*)$", printed, re.M)}


def holds_maildirs(path: str) -> bool:
    return any(next(glob.iglob(f"{path}/{'*/' * depth}cur/"), None) for depth in range(5))


def _fixed_part(location: str) -> str:
    """A Dovecot location up to its first variable."""
    return os.path.dirname(location.partition("%")[0]) if "%" in location else location


def _from_postfix(postfix: dict[str, str]) -> Iterator[Found]:
    if base := postfix.get("virtual_mailbox_base"):
        has_mboxes = not holds_maildirs(base) and any(map(os.path.isfile, glob.iglob(f"{base}/*/[!.]*")))
        yield Found("mbox" if has_mboxes else "maildir", base, "Postfix's virtual_mailbox_base")
    if (home := postfix.get("home_mailbox", "")).endswith("/"):
        yield Found("maildir", f"{HOMES}/*/{home}", "Postfix's home_mailbox")
    elif home:
        yield from (Found("mbox", path, "Postfix's home_mailbox") for path in sorted(glob.glob(f"{HOMES}/*/{home}")))
    elif spool := postfix.get("mail_spool_directory"):
        yield Found("maildir" if spool.endswith("/") else "mbox", spool, "Postfix's mail_spool_directory")


def _from_dovecot(dovecot: dict[str, str], remarks: list[str]) -> Iterator[Found]:
    """Version 2.3 has one `mail_location`; 2.4 has a setting for each of its parts."""
    driver, _, rest = dovecot.get("mail_location", "").partition(":")
    driver = driver or dovecot.get("mail_driver", "")
    inbox = found[1] if (found := re.search(r":INBOX=([^:]*)", rest)) else dovecot.get("mail_inbox_path", "")
    home = dovecot.get("mail_home", "")
    place = re.sub(
        r"^(~|%h|%\{home\})", lambda _: home or f"{HOMES}/%u", rest.split(":")[0] or dovecot.get("mail_path", "")
    )
    by_user = re.sub(r"%u|%n|%\{user[^}]*\}", "{user}", place)
    why = "Dovecot's mail location"
    if driver == "maildir" and by_user.startswith(f"{HOMES}/{{user}}/"):
        yield Found("maildir", by_user.replace("{user}", "*"), why)
    elif driver == "maildir":
        yield Found("maildir", _fixed_part(place), why)
    elif driver == "mbox" and inbox.startswith("/") and not inbox.startswith(place):
        yield Found("mbox", _fixed_part(inbox), why, by_user if by_user.count("{user}") == 1 else None)
    elif driver == "mbox" and _fixed_part(place) != HOMES:
        yield Found("mbox", _fixed_part(place), why)
    elif driver not in ("", "auto", "mbox"):
        remarks.append(f"Dovecot stores mail as {driver}, which cannot be watched: only Maildir and mbox can.")


def _from_usual_places() -> Iterator[Found]:
    for path in (*USUAL_TREES, f"{HOMES}/*/Maildir"):
        if holds_maildirs(path):
            yield Found("maildir", path, "a usual place")
    for path in USUAL_SPOOLS:
        if os.path.isdir(path) and (any(map(os.path.isfile, glob.iglob(f"{path}/*"))) or not holds_maildirs(path)):
            yield Found("mbox", path, "a usual place")


def _log(postfix: dict[str, str]) -> Found | None:
    if (named := postfix.get("maillog_file", "")) and not named.startswith("/dev/"):
        return Found("postfix", named, "Postfix's maillog_file")
    has_journal = postfix and any(map(os.path.isdir, JOURNALS)) and _ask("journalctl", "--version")
    for path in filter(os.path.isfile, USUAL_LOGS):
        if not has_journal or time.time() - os.path.getmtime(path) < _STALE_LOG_SECONDS:
            return Found("postfix", path, "a usual place")
    return Found("postfix", None, "Postfix logs to the journal") if has_journal else None


def _distinct(stores: list[Found]) -> list[Found]:
    """Those that exist, less any that lies within another of its type."""
    kept: list[Found] = []
    for store in stores:
        if store.path and store.path.startswith("/") and (os.path.isdir(store.path) or glob.glob(store.path)):
            store.path = os.path.realpath(store.path)
            kept.append(store)
    distinct: list[Found] = []
    for store in sorted(kept, key=lambda store: (store.type, len(store.path or ""))):
        if not any(
            other.type == store.type and Path(store.path or "").is_relative_to(other.path or "") for other in distinct
        ):
            distinct.append(store)
    return distinct


def survey(postfix_folder: Path | None = None, dovecot_file: Path | None = None) -> Survey:
    postfix = _settings(_ask("postconf", "-x", *(["-c", str(postfix_folder)] if postfix_folder else [])))
    dovecot = _settings(_ask("doveconf", *(["-c", str(dovecot_file)] if dovecot_file else [])))
    result = Survey()
    result.sources = _distinct(
        [*_from_dovecot(dovecot, result.remarks), *_from_postfix(postfix), *_from_usual_places()]
    )
    if log := _log(postfix):
        result.sources.append(log)
    elif postfix:
        result.remarks.append("Postfix's log was not found, and without it outgoing mail is not watched.")
    return result

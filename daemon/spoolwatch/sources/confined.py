"""Opens what lies below a source's folder, where other people can write.

The folder itself is the operator's choice and may be a symbolic link. Below it no link is followed, and only folders
and regular files are opened: anything else counts as absent. Other failures raise OSError, which `explain` words.
"""

import contextlib
import errno
import grp
import os
import pwd
import stat
import time
from pathlib import Path

ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ESTALE, errno.ENAMETOOLONG})
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_MOST_OPEN = 128


def text(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def stamp(status: os.stat_result) -> int:
    """Differs after any change."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def settled(status: os.stat_result) -> bool:
    """Whether the file system's clock has moved on, so that the next change is sure to alter the stamp."""
    tick = 0.02 if status.st_ctime_ns % 1_000_000_000 else 2.0
    return abs(time.time() - status.st_ctime) > tick


def open_quietly(path: bytes | Path, flags: int, folder: int | None = None) -> int:
    """Leaves the access time alone where the kernel allows it: shells and mbox clients tell new mail by it."""
    try:
        return os.open(path, flags | os.O_NOATIME, dir_fd=folder)
    except PermissionError:
        return os.open(path, flags, dir_fd=folder)


class Confined:
    """Paths are bytes, relative to the folder. Folders stay open until `release`."""

    def __init__(self, path: Path) -> None:
        self.path = os.fsencode(path.absolute())
        self._open: dict[bytes, int] = {}

    def folder(self, path: bytes) -> int:
        """A descriptor that is valid until the next call."""
        if (descriptor := self._open.get(path)) is not None:
            return descriptor
        if len(self._open) >= _MOST_OPEN:
            self.release()
        if path:
            parent, _, name = path.rpartition(b"/")
            descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=self.folder(parent))
        else:
            descriptor = os.open(self.path, _FOLDER)
        self._open[path] = descriptor
        return descriptor

    def entries(self, path: bytes) -> tuple[list[bytes], list[bytes]]:
        """The names of the folders and of the regular files in a folder."""
        folders, files = [], []
        with os.scandir(self.folder(path)) as listing:
            for entry in listing:
                if entry.is_file(follow_symlinks=False):
                    files.append(entry.name.encode(errors="surrogateescape"))
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name.encode(errors="surrogateescape"))
        return folders, files

    def status(self, path: bytes) -> os.stat_result | None:
        """None when it is absent. Only for noticing change: links on the way are followed."""
        try:
            return os.stat(path or b".", dir_fd=self.folder(b""), follow_symlinks=False)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def open(self, folder: bytes, name: bytes) -> tuple[int, os.stat_result]:
        """A regular file's descriptor, for the caller to close."""
        descriptor = open_quietly(name, _FILE, self.folder(folder))
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise FileNotFoundError(errno.ENOENT, "Not a regular file")
        return descriptor, status

    def absolute(self, path: bytes) -> bytes:
        return self.path.rstrip(b"/") + b"/" + path if path else self.path

    def release(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])


def _account(uid: int, gid: int | None = None) -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(uid).pw_name + ("" if gid is None else f":{grp.getgrgid(gid).gr_name}")
    return str(uid) if gid is None else f"{uid}:{gid}"


def explain(path: bytes | Path, error: OSError) -> str:
    """Why the path cannot be read: for a refusal, which permission is missing on what, and how to grant it."""
    target = Path(os.fsdecode(path))
    shown = text(bytes(target))
    if isinstance(error, FileNotFoundError):
        return f"{shown} does not exist"
    if not isinstance(error, PermissionError):
        return f"cannot read {shown}: {error.strerror}"
    needs = [(step, os.X_OK, "search (x)") for step in reversed(target.parents)]
    needs += [(step, os.R_OK, "read (r)") for step in (target, *target.parents)]
    needs.insert(len(target.parents) + 1, (target if os.path.isdir(target) else target.parent, os.X_OK, "search (x)"))
    for step, mode, permission in needs:
        with contextlib.suppress(OSError):
            if not os.access(step, mode, effective_ids=True):
                status = step.stat()
                return (
                    f"cannot read {shown}: user {_account(os.geteuid())} lacks {permission} permission on "
                    f"{text(bytes(step))} (mode {stat.S_IMODE(status.st_mode):04o}, owner "
                    f"{_account(status.st_uid, status.st_gid)}); grant it, or the capability CAP_DAC_READ_SEARCH"
                )
    return f"cannot read {shown}: permission denied, though its mode allows it; see to AppArmor, SELinux or the sandbox"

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
import sys
import time
from collections.abc import Iterator
from pathlib import Path

ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENXIO, errno.ESPIPE, errno.ESTALE})
_FOLDER = os.O_PATH | os.O_DIRECTORY
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_MOST_OPEN = 128
_NAMES = (sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())


def text(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def stamp(status: os.stat_result) -> int:
    """Differs after any change."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def written(status: os.stat_result) -> float:
    """The file's own date, which anyone can set, but never later than its last change."""
    moment = status.st_mtime
    return moment if 0 <= moment <= status.st_ctime else max(0.0, min(moment, status.st_ctime))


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
    """Paths are bytes, relative to the folder. The folders on the way stay open until `release`."""

    def __init__(self, path: Path) -> None:
        self.path = os.fsencode(path.absolute())
        self._prefix = self.path.rstrip(b"/") + b"/"
        self._open: dict[bytes, int] = {}

    def absolute(self, path: bytes) -> bytes:
        return self._prefix + path if path else self.path

    def relative(self, path: bytes) -> bytes | None:
        """None for a path that lies elsewhere."""
        return path[len(self._prefix) :] if (path + b"/").startswith(self._prefix) else None

    def _folder(self, path: bytes) -> int:
        """A descriptor that is valid until the next call."""
        if (descriptor := self._open.get(path)) is not None:
            return descriptor
        if len(self._open) >= _MOST_OPEN:
            self.release()
        if path:
            parent, _, name = path.rpartition(b"/")
            descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=self._folder(parent))
        else:
            descriptor = os.open(self.path, _FOLDER)
        self._open[path] = descriptor
        return descriptor

    def release(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    @contextlib.contextmanager
    def _listing(self, path: bytes) -> Iterator[int]:
        descriptor = os.open(b".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._folder(path))
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def entries(self, path: bytes) -> tuple[list[bytes], list[bytes]]:
        """The names of the folders and of the regular files in a folder."""
        folders, files = [], []
        with self._listing(path) as descriptor, os.scandir(descriptor) as listing:
            for entry in listing:
                if entry.is_file(follow_symlinks=False):
                    files.append(entry.name.encode(*_NAMES))
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name.encode(*_NAMES))
        return folders, files

    def is_folder(self, path: bytes) -> bool:
        with contextlib.suppress(OSError):
            return self._folder(path) >= 0
        return False

    def statuses(self, folder: bytes, names: list[bytes]) -> list[os.stat_result | OSError]:
        found: list[os.stat_result | OSError] = []
        for name in names:
            try:
                found.append(os.lstat(name, dir_fd=self._folder(folder)))
            except OSError as error:
                found.append(error)
        return found

    def stamp(self, *paths: bytes, surely: bool = True) -> int | None:
        """Differs after any change to the paths; None if that is not sure. Links may lie on the way."""
        stamps = 0
        for path in paths:
            try:
                status = os.lstat(self._prefix + path)
            except FileNotFoundError:
                continue
            except OSError:
                return None
            if surely and not settled(status):
                return None
            stamps ^= stamp(status)
        return stamps

    @contextlib.contextmanager
    def open(self, folder: bytes, name: bytes) -> Iterator[tuple[int, os.stat_result]]:
        descriptor = open_quietly(name, _FILE, self._folder(folder))
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError(errno.ENOENT, "Not a regular file")
            yield descriptor, status
        finally:
            os.close(descriptor)

    def read(self, folder: bytes, name: bytes, most: int) -> bytes:
        """The start of a file that was seen to be regular. A pipe or folder put in its place refuses `pread`."""
        descriptor = open_quietly(name, _FILE, self._folder(folder))
        try:
            return os.pread(descriptor, most, 0)
        finally:
            os.close(descriptor)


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
    needs.append((target, os.R_OK, "read (r)"))
    if os.path.isdir(target):
        needs.append((target, os.X_OK, "search (x)"))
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

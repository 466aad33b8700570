"""Opens what lies below a source's folder, where other people can write.

The folder itself is the operator's choice and may be a symbolic link. Below it no link is followed, and only folders
and regular files are opened: anything else counts as absent. Other failures raise OSError, which `explain` words.
"""

import contextlib
import errno
import grp
import itertools
import os
import pwd
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENXIO, errno.ESPIPE, errno.ESTALE})
_FOLDER = os.O_PATH | os.O_DIRECTORY
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_MOST_OPEN = 128
# How often the clock that stamps files steps: the kernel's tick or, where stamps are whole seconds, as on FAT.
_FINE_TICK = 0.02
_COARSE_TICK = 2.0
# `os.fsencode` with these, at a third of its cost.
_NAME_ENCODING = sys.getfilesystemencoding()
_NAME_ERRORS = sys.getfilesystemencodeerrors()


class Listing(NamedTuple):
    """The names of the folders and of the regular files in a folder."""

    folders: list[bytes]
    files: list[bytes]


def text(path: bytes) -> str:
    """For showing a path."""
    return path.decode(errors="backslashreplace")


def split_pattern(path: Path) -> tuple[Path, list[bytes]]:
    """The folder before the first name with a `*`, and the patterns for the levels from there on."""
    parts = path.absolute().parts
    fixed = list(itertools.takewhile(lambda part: "*" not in part, parts))
    return Path(*fixed), [os.fsencode(part) for part in parts[len(fixed) :]]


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
    has_fraction = status.st_ctime_ns % 1_000_000_000 != 0
    tick = _FINE_TICK if has_fraction else _COARSE_TICK
    return abs(time.time() - status.st_ctime) > tick


def open_quietly(path: bytes | Path, flags: int, folder: int | None = None) -> int:
    """Leaves the access time alone where the kernel allows it: shells and mbox clients tell new mail by it."""
    try:
        return os.open(path, flags | os.O_NOATIME, dir_fd=folder)
    except PermissionError:
        return os.open(path, flags, dir_fd=folder)


class Confined:
    """One folder and all below it. Paths are bytes, relative to it. Folders on the way stay open until `release`."""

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
        if path in self._open:
            return self._open[path]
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
            _, descriptor = self._open.popitem()
            os.close(descriptor)

    @contextlib.contextmanager
    def _readable(self, path: bytes) -> Iterator[int]:
        descriptor = os.open(b".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._folder(path))
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def entries(self, path: bytes) -> Listing:
        folders = []
        files = []
        with self._readable(path) as descriptor, os.scandir(descriptor) as entries:
            for entry in entries:
                name = entry.name.encode(_NAME_ENCODING, _NAME_ERRORS)
                if entry.is_file(follow_symlinks=False):
                    files.append(name)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(name)
        return Listing(folders, files)

    def is_folder(self, path: bytes) -> bool:
        try:
            self._folder(path)
        except OSError:
            return False
        return True

    def inode(self, folder: bytes) -> int:
        return os.fstat(self._folder(folder)).st_ino

    def statuses(self, folder: bytes, names: list[bytes]) -> list[os.stat_result | OSError]:
        """An error has no traceback, which would keep all its callers' variables until the next collection."""
        try:
            descriptor = self._folder(folder)
        except OSError as error:
            return [error.with_traceback(None)] * len(names)
        found: list[os.stat_result | OSError] = []
        for name in names:
            try:
                found.append(os.lstat(name, dir_fd=descriptor))
            except OSError as error:
                found.append(error.with_traceback(None))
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


def user_name(uid: int) -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _group(gid: int) -> str:
    with contextlib.suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)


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
                    f"cannot read {shown}: user {user_name(os.geteuid())} lacks {permission} permission on "
                    f"{text(bytes(step))} (mode {stat.S_IMODE(status.st_mode):04o}, owner "
                    f"{user_name(status.st_uid)}:{_group(status.st_gid)}); "
                    "grant it, or the capability CAP_DAC_READ_SEARCH"
                )
    return f"cannot read {shown}: permission denied, though its mode allows it; see to AppArmor, SELinux or the sandbox"

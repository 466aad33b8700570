"""Opens the state database and runs its transactions.

State that is damaged, or newer than this program, is refused with the way out and is never reset. Older state is
migrated in place by whoever opens it to write, after a backup; readers get a migrated copy.
"""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

from spoolwatch.events import SpoolwatchError
from spoolwatch.store import locks
from spoolwatch.store.drafts import replacing
from spoolwatch.store.namespaces import SqliteNamespace, check_entries, path_of
from spoolwatch.store.schema import APPLICATION_ID, FORMAT, SCHEMA

FILE_NAME = "spoolwatch.db"
_UPGRADE_BACKUP = "before-upgrade-format-{}.db"
# A first start compiles its kernels inside a transaction.
_LONGEST_WAIT = 600
_CACHE_KIB = 8192
_LONGEST_IDLE_WAL = 16 << 20
# A live step changes about as many pages as rows, so the service comes to a checkpoint before a commit has to.
_ROWS_PER_CHECKPOINT = 1500
_PAGES_PER_CHECKPOINT = 4000


def _unusable(path: Path, cause: str) -> SpoolwatchError:
    nearest = next(folder for folder in (path, *path.parents) if os.path.isdir(folder))
    if os.statvfs(nearest).f_flag & os.ST_RDONLY:
        return SpoolwatchError(
            f"cannot use {path}: its file system is read-only. Check the disk (`dmesg`) and mount it for writing, "
            "then start again: work resumes from the last commit"
        )
    return SpoolwatchError(f"cannot use {path}: {cause}. Run as its owner or as a member of its group")


def explained(error: sqlite3.DatabaseError, path: Path) -> SpoolwatchError | None:
    """What the operator can do about a database error; None where it can only be a bug."""
    # With no code it is from one of our checks, or from stored text that is not UTF-8.
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) and not isinstance(error, sqlite3.ProgrammingError):
        return SpoolwatchError(
            f"{path} is damaged ({error}). Put a backup in place with `spoolwatch restore FILE`, "
            f"or move {path.parent} aside to start again from nothing"
        )
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return SpoolwatchError(
            f"cannot write {path}: {error}. Free some space or check the disk, then start again: "
            "work resumes from the last commit and nothing is lost"
        )
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
        return _unusable(path, str(error))
    if code == sqlite3.SQLITE_BUSY:
        return SpoolwatchError(f"another process has held {path} for {_LONGEST_WAIT} seconds")
    return None


def is_fault_of_host(error: Exception) -> bool:
    """Whether the cause is the disk, the state or the configuration, and so no item's doing."""
    if isinstance(error, sqlite3.DatabaseError):
        return explained(error, Path()) is not None
    return isinstance(error, OSError | SpoolwatchError)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise explained(error, path) or error from None


def _format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def check_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise sqlite3.DatabaseError("it is not a spoolwatch database")
    if (version := _format_of(connection)) > FORMAT:
        raise SpoolwatchError(
            f"{path} has state format {version}, newer than this spoolwatch's {FORMAT}. "
            "Upgrade spoolwatch, or restore a backup that this version made"
        )
    try:
        connection.execute("SELECT count(*) FROM sqlite_schema")
    except (UnicodeDecodeError, sqlite3.OperationalError) as error:  # the first where SQLite quotes the damage
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR:
            raise
        raise sqlite3.DatabaseError("its list of tables cannot be read") from None


def _create(path: Path) -> None:
    """The file appears whole or not at all, so an empty one is known to be damaged."""
    draft = path.with_suffix(".new")
    # SQLite would apply the journal of a deleted database to the new one.
    for left_over in (draft, Path(f"{path}-wal"), Path(f"{path}-shm")):
        left_over.unlink(missing_ok=True)
    locks.create_shared(draft)
    with _explaining(path), closing(sqlite3.connect(draft)) as connection:
        connection.executescript(f"PRAGMA journal_mode = OFF; BEGIN; {SCHEMA} COMMIT; PRAGMA journal_mode = WAL;")
    os.replace(draft, path)


def make_state_dir(state_dir: Path) -> None:
    if not state_dir.is_dir():
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        state_dir.chmod(locks.FOLDER_MODE)


class Database:
    """An open connection to the state, or to a scratch copy of it."""

    def __init__(self, connection: sqlite3.Connection, state_dir: Path | None = None) -> None:
        self.connection = connection
        self._state_dir = state_dir
        self.execute = connection.execute
        self._changes_at_checkpoint = 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        # SQLite's waiting is not fair: without the turnstile a busy service would starve `learn` and answers.
        with locks.holding(self._state_dir / "turnstile.lock") if self._state_dir else nullcontext():
            self.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """All that is read within is of one moment. Wait for nothing there: the write-ahead log would grow."""
        self.execute("BEGIN")
        with self.connection:
            yield

    def checkpoint_if_due(self) -> None:
        """For a moment when nothing waits. Left to SQLite, it is part of a commit, and holds up that one's alerts."""
        if self.connection.total_changes - self._changes_at_checkpoint < _ROWS_PER_CHECKPOINT:
            return
        self._changes_at_checkpoint = self.connection.total_changes
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    @property
    def is_outdated(self) -> bool:
        return _format_of(self.connection) < FORMAT

    def migrate(self) -> None:
        """In one transaction. The caller sees to it that no other process is using the state."""
        from spoolwatch.store.migrations import migrate

        self.execute("BEGIN IMMEDIATE")
        with self.connection:
            migrate(self.connection, _format_of(self.connection))

    def upgrade_backups(self) -> list[Path]:
        return list(self._state_dir.glob(_UPGRADE_BACKUP.format("*"))) if self._state_dir else []

    def namespace(self, *names: str) -> SqliteNamespace:
        return SqliteNamespace(self.connection, path_of(*names))

    def classifier_namespace(self) -> SqliteNamespace:
        return self.namespace("classifier")

    def incidents_namespace(self) -> SqliteNamespace:
        return self.namespace("incidents")

    def source_namespace(self, name: str, source_type: str) -> SqliteNamespace:
        return self.namespace("sources", name, source_type)

    def stored_sources(self) -> list[tuple[str, str]]:
        """The name and type of each source that has state."""
        sources = self.namespace("sources")
        return [(name, source_type) for name in sources.children() for source_type in sources.within(name).children()]

    def mark(self, name: str) -> int:
        """How far the named reader of a table has come."""
        row = self.execute("SELECT position FROM marks WHERE name = ?", (name,)).fetchone()
        return int(row[0]) if row else 0

    def set_mark(self, name: str, position: int) -> None:
        self.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (name, position))

    def clear_mark(self, name: str) -> None:
        self.execute("DELETE FROM marks WHERE name = ?", (name,))

    def check_integrity(self) -> None:
        """Reads all of it, and raises as any other use of damaged state would."""
        tables = "SELECT CAST(sql AS BLOB) FROM sqlite_schema"
        with open_scratch() as sound:
            if not set(sound.execute(tables)) <= set(self.execute(tables)):
                raise sqlite3.DatabaseError("its tables are not those of its format")
        # Only the slower check sees a damaged key, whose value would otherwise seem never to have been stored.
        for check in ("quick_check(1)", "integrity_check(entries)", "integrity_check(tallies)"):
            if (finding := self.execute(f"PRAGMA {check}").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(finding.splitlines()[-1])
        check_entries(self.connection)


def _upgrade(database: Database, state_dir: Path) -> None:
    stored_format = _format_of(database.connection)
    with ExitStack() as stack:
        try:
            stack.enter_context(locks.sole_instance(state_dir))
        except SpoolwatchError:
            raise SpoolwatchError(
                f"an older spoolwatch is running on {state_dir}, whose state has format {stored_format}: "
                "restart the service, which upgrades it"
            ) from None
        if (finding := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(finding.splitlines()[-1])
        backup = state_dir / _UPGRADE_BACKUP.format(stored_format)
        with replacing(backup) as draft, closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            locks.share(draft)
            copy.execute("PRAGMA journal_mode = OFF")
            database.connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        database.migrate()


def create_state(state_dir: Path) -> None:
    """Unless there is some."""
    try:
        make_state_dir(state_dir)
        with locks.holding(state_dir / "turnstile.lock"):
            if not (state_dir / FILE_NAME).exists():
                _create(state_dir / FILE_NAME)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise _unusable(state_dir, str(error.strerror)) from None
        raise


@contextmanager
def open_state(state_dir: Path, *, create: bool = False) -> Iterator[Database]:
    """`create` is for those who write. Without it nothing changes, and state that does not exist reads as empty."""
    path = state_dir / FILE_NAME
    if create:
        create_state(state_dir)
    try:
        exists = path.exists()
    except PermissionError as error:
        raise _unusable(state_dir, str(error.strerror)) from None
    with ExitStack() as stack:
        database = stack.enter_context(open_file(path) if exists else open_scratch())
        if database.is_outdated and create:
            with locks.holding(state_dir / "turnstile.lock"):
                if database.is_outdated:  # unless another process has just upgraded it
                    _upgrade(database, state_dir)
        elif database.is_outdated:
            database = stack.enter_context(open_scratch(copy_of=database))
            database.migrate()
        yield database


@contextmanager
def open_file(path: Path) -> Iterator[Database]:
    address = f"{path.as_uri()}?mode=rw"
    with (
        _explaining(path),
        closing(sqlite3.connect(address, timeout=_LONGEST_WAIT, isolation_level=None, uri=True)) as link,
    ):
        check_format(link, path)
        link.executescript(
            f"PRAGMA synchronous = FULL; PRAGMA cache_size = -{_CACHE_KIB};"
            f"PRAGMA journal_size_limit = {_LONGEST_IDLE_WAL}; PRAGMA wal_autocheckpoint = {_PAGES_PER_CHECKPOINT};"
        )
        yield Database(link, path.parent)


@contextmanager
def open_scratch(copy_of: Database | None = None) -> Iterator[Database]:
    """A private database that vanishes on closing, and spills to an unnamed file when it is large."""
    with closing(sqlite3.connect("", isolation_level=None)) as connection:
        connection.execute(f"PRAGMA cache_size = -{8 * _CACHE_KIB}")
        if copy_of:
            copy_of.connection.backup(connection)
        else:
            connection.executescript(SCHEMA)
        yield Database(connection)

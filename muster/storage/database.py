"""A daemon's SQLite database: exclusive, fully synced, migrated, and refused untouched if it is not fit to use."""

import atexit
import fcntl
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, cast
from weakref import WeakSet

import msgspec

from muster.errors import MusterError, NoRoom
from muster.files.atomic import replacing, sync
from muster.storage import inventory, wal_check
from muster.storage.schema import Schema, editor

T = TypeVar("T")

MEMORY = ":memory:"
_LOG_BYTES = 4 << 20
"""The size that the write-ahead log is cut back to after a large transaction, and about that of a checkpoint."""
_LOG_PAGES = 1000
_ROWS_AT_ONCE = 16
_COPY_CHECK_INTERVAL = 1.0
_FORMAT_VERSIONS, _WAL = slice(18, 20), b"\2\2"
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


class Damaged(sqlite3.DatabaseError):
    """Damage that SQLite does not notice."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class Behind(MusterError):
    """A database has lost changes that a peer knows of."""


class Facts:
    """Single values by name, in the table `facts`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, name: str, default: T) -> str | T:
        row = self._connection.execute("select value from facts where name = ?", (name,)).fetchone()
        return row[0] if row else default

    def __getitem__(self, name: str) -> str:
        if (value := self.get(name, None)) is None:
            raise Damaged(f"its {name} is missing")
        return value

    def __setitem__(self, name: str, value: str) -> None:
        self._connection.execute("replace into facts values (?, ?)", (name, value))


class Database(sqlite3.Connection):
    path: Path
    failures = 0
    """How many transactions have failed. After one, what is cached in memory may differ from the file."""
    _next_copy_check = 0.0
    _being_copied = False

    @property
    def facts(self) -> Facts:
        return Facts(self)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """One transaction, or a part of the one that is open."""
        if self.in_transaction:
            yield
            return
        if time.monotonic() > self._next_copy_check:
            self._check_copy_marker()
        self.execute("begin")
        try:
            yield
            self.execute("commit")
        except BaseException:
            self.failures += 1
            raise
        finally:
            # After a full disk or an I/O error SQLite may or may not have rolled back by itself.
            self.rollback()

    def insert_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """`{}` stands for the values. Many rows in one statement cost much less than in one each."""
        if rows:
            row, whole = f"({', '.join('?' * len(rows[0]))})", len(rows) - len(rows) % _ROWS_AT_ONCE
            chunks = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, whole, _ROWS_AT_ONCE))
            if whole:
                several = statement.format(", ".join([row] * _ROWS_AT_ONCE))
                self.executemany(several, [list(chain.from_iterable(chunk)) for chunk in chunks])
            self.executemany(statement.format(row), rows[whole:])

    def shrink(self, pages: int = 256) -> bool:
        """Give some free pages back to the file system. Returns whether none is left."""
        free = 0 if self._check_copy_marker() else self.pragma("freelist_count")
        if free:
            self.executescript(f"pragma incremental_vacuum({pages})")  # `execute` would free only the first.
            if free <= pages:
                self.execute("pragma wal_checkpoint(truncate)")
        return free <= pages

    def _check_copy_marker(self) -> bool:
        """Whether `snapshot.take` is copying the file. Checkpoints are put off for as long as it is."""
        self._next_copy_check = time.monotonic() + _COPY_CHECK_INTERVAL
        if self in opened and (copied := _is_locked(copy_marker(self.path))) != self._being_copied:
            self._being_copied = copied
            self.execute(f"pragma wal_autocheckpoint = {0 if copied else _LOG_PAGES}")
        return self._being_copied

    def after_restore(self, recover: Callable[[Path], None]) -> None:
        """If the file was restored, call `recover` in a transaction, with the path where the replaced file went."""
        if self in opened and (marker := restore_marker(self.path)).exists():
            with self.atomic():
                recover(Path(os.fsdecode(marker.read_bytes())))
            marker.unlink()
            sync(marker.parent)

    def fell_behind(self) -> Behind:
        """Mark the file as restored, since a peer has read more than it holds. The owner must raise the result."""
        with replacing(restore_marker(self.path), 0o600):
            pass
        return Behind(
            f"{self.path} has lost its latest changes, to the disk or to an older copy put in its place;"
            " starting again, as after a restore"
        )

    def pragma(self, name: str) -> int:
        return int(self.execute(f"pragma {name}").fetchone()[0])

    def close(self) -> None:
        opened.discard(self)
        super().close()


opened: WeakSet[Database] = WeakSet()
"""The files that this process has open. It must not open them in another way: closing a descriptor drops the lock."""


def copy_marker(path: Path) -> Path:
    return path.with_name(f"{path.name}-copying")


def restore_marker(path: Path) -> Path:
    return path.with_name(f"{path.name}-restored")


def _is_locked(marker: Path) -> bool:
    try:
        with marker.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def open_database(path: Path | str, schema: Schema) -> Database:
    if str(path) == MEMORY:
        return _new(schema)
    path = Path(path).absolute()
    if any(each.path == path for each in opened):
        raise MusterError(f"{path} is open already")
    try:
        with ExitStack() as on_failure:
            if path.exists() or wal_check.beside(path).exists():
                inspect(path, schema)
            else:
                _create(path, schema)
            database = connect(path, "mode=rw")
            on_failure.callback(database.close)
            for setting in ("synchronous = full", "journal_mode = wal", f"journal_size_limit = {_LOG_BYTES}"):
                database.execute(f"pragma {setting}")
            database.execute("pragma wal_checkpoint(truncate)")  # So that no commit is appended after a torn frame.
            _migrate(database, schema)
            on_failure.pop_all()
    except sqlite3.Error as error:
        raise explain(error, path) from None
    opened.add(database)
    return database


@contextmanager
def reading(path: Path) -> Iterator[Database]:
    """A database that no process has open, read without a change to any of its files."""
    try:
        if not path.is_file() or not path.stat().st_size:  # SQLite would take it for new, and delete its log.
            raise Damaged("it is empty" if path.exists() else "it is missing")
        log = wal_check.beside(path)
        logged = log.exists() and log.stat().st_size > 0
        if logged and wal_check.hides_commits(log):
            raise Damaged(f"a part of {log.name} cannot be read, and later changes depend on it")
        # A connection that may write would checkpoint as it closes, and one that may not cannot lock exclusively.
        with closing(connect(path, "mode=ro&vfs=unix-none" if logged else "immutable=1")) as database:
            yield database
    except sqlite3.Error as error:
        raise explain(error, path) from None


def inspect(path: Path, schema: Schema) -> None:
    """Refuse a file that is another program's, newer, or plainly damaged. The cost does not grow with its size."""
    with reading(path) as database:
        tables = database.execute("select name from sqlite_master where type = 'table'").fetchall()
        if database.pragma("application_id") != schema.application_id:
            raise MusterError(f"{path} is not the database that Muster keeps there. {inventory.advice(path)}")
        found, known = database.pragma("user_version"), len(schema.migrations)
        if found > known:
            raise MusterError(
                f"{path} was written by a newer Muster, in format {found}; this one reads up to format {known}."
                " Upgrade it, or restore a backup that it made"
            )
        if path.stat().st_size % database.pragma("page_size") and not wal_check.beside(path).exists():
            raise Damaged("it is cut short")
        for (table,) in tables:
            database.execute(f'select * from "{table}" limit 1').fetchall()


def decode(record: bytes | str, kind: type[T] | UnionType) -> T:
    """Read a stored record. SQLite keeps no checksums, so damage within a long one shows only here."""
    try:
        return cast(T, _decoder(kind).decode(record))
    except (msgspec.DecodeError, TypeError, UnicodeError) as error:
        raise Damaged(f"a record cannot be read: {error}") from None


def explain(error: sqlite3.Error, path: Path | None = None) -> MusterError:
    """An SQLite error as one for the user. Without `path`, it came from a database that this process has open."""
    where = path or " or ".join(sorted(str(each.path) for each in opened)) or "the database"
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return MusterError(
            f"{where} is damaged: {error}. {inventory.advice(path or next((each.path for each in opened), None))}"
        )
    if code == sqlite3.SQLITE_BUSY:
        return MusterError(f"{where} is in use by another process, perhaps on another host; stop that one first")
    # A quota that is spent shows as any of several errors.
    return NoRoom(f"cannot use {where}: {error}. Is the disk full, or your quota spent?")


def connect(path: Path, options: str) -> Database:
    database = sqlite3.connect(
        f"{path.absolute().as_uri()}?{options}", 1.0, isolation_level=None, factory=Database, uri=True
    )
    database.path = path
    # Before the first read: WAL then needs no shared memory, which NFS cannot give.
    database.execute("pragma locking_mode = exclusive")
    database.execute("pragma temp_store = memory")  # A login node's /tmp is often full.
    return database


def _new(schema: Schema) -> Database:
    database = sqlite3.connect(MEMORY, isolation_level=None, factory=Database)
    database.path = Path(MEMORY)
    database.execute("pragma auto_vacuum = incremental")
    database.execute(f"pragma application_id = {schema.application_id}")
    _migrate(database, schema)
    return database


def _create(path: Path, schema: Schema) -> None:
    """Write the file whole, so that an empty one is always a damaged one. SQLite gives the log the same mode."""
    # Python has no `serialize` where SQLite is older than 3.36.
    with tempfile.NamedTemporaryFile(prefix=".muster-", dir=path.parent) as draft:
        with closing(_new(schema)) as database, closing(connect(Path(draft.name), "mode=rw&nolock=1")) as copy:
            copy.execute("pragma journal_mode = off")
            copy.execute("pragma synchronous = off")
            database.backup(copy)
        image = bytearray(draft.read())
    image[_FORMAT_VERSIONS] = _WAL
    with replacing(path, 0o600) as file:
        file.write(image)


def _migrate(database: Database, schema: Schema) -> None:
    """Migrate in one transaction, so that the Muster that wrote the file can still open it if this fails."""
    if pending := schema.migrations[database.pragma("user_version") :]:
        with database.atomic():
            for migration in pending:
                migration(editor(database))
            database.execute(f"pragma user_version = {len(schema.migrations)}")


@atexit.register
def close_all() -> None:
    """Closing folds each log into its file, and the next start has nothing to recover."""
    for database in list(opened):
        with suppress(sqlite3.Error):
            database.close()

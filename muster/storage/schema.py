"""Creating and migrating schemas with sqlite-utils, and the tables that several databases have.

A migration is never edited once it is released. It takes a `sqlite_utils.Database`, inside a transaction. Plain SQL
is for what sqlite-utils has no method for: partial indexes, triggers, `autoincrement` and `without rowid`.
"""

import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sqlite_utils import Database as Editor
    from sqlite_utils.db import Table


class Schema(NamedTuple):
    mark: bytes
    """Four letters, which tell this kind of file from any other: SQLite's `application_id`."""
    migrations: Sequence[Callable[["Editor"], None]]
    """The nth turns version n - 1 into version n, which is SQLite's `user_version`."""

    @property
    def application_id(self) -> int:
        return int.from_bytes(self.mark)


class _WithoutNumPy:
    """Hides NumPy and pandas from one thread. sqlite-utils would load them, and a daemon would keep them for life."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("numpy", "pandas") and threading.current_thread() is self._thread:
            raise ModuleNotFoundError(name)


def editor(connection: sqlite3.Connection) -> "Editor":
    """Loads sqlite-utils, so call it only when there is a migration to run."""
    sys.meta_path.insert(0, hider := _WithoutNumPy())
    try:
        import sqlite_utils
    finally:
        sys.meta_path.remove(hider)
    return sqlite_utils.Database(connection, recursive_triggers=False, execute_plugins=False)


def create_table(db: "Editor", name: str, /, nullable: Collection[str] = (), **columns: type) -> "Table":
    """The first column is the primary key."""
    key, *others = columns
    return db.table(name).create(columns, pk=key, not_null=set(others) - set(nullable))


def create_facts(db: "Editor", **facts: str) -> None:
    """For `Database.facts`."""
    table = create_table(db, "facts", name=str, value=str)
    table.insert_all({"name": name, "value": value} for name, value in facts.items())


def start_retention_clock(db: "Editor") -> None:
    """For `retention.advance_clock`, whose first call may come after the wall clock has jumped."""
    db.table("facts").insert({"name": "aged_to", "value": str(time.time())})


def create_outbox(db: "Editor") -> None:
    db.execute(
        "create table outbox (number integer primary key autoincrement, reader text not null, items blob not null)"
    )
    db.table("outbox").create_index(["reader", "number"], "outbox_reader")


def create_expiry(db: "Editor") -> None:
    """For `retention.Expiry`. A row is about one end of a job, which may be run again and then has other output."""
    create_table(db, "fetched", job=int, ended=float)
    db.execute(
        "create table expiring (mark integer primary key autoincrement, job integer not null unique,"
        " ended real not null, owner text not null, warned real)"
    )
    db.table("expiring").create_index(["owner", "warned"], "expiring_owner")

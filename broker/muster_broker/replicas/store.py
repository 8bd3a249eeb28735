"""The replica catalogue's database. Each change has a number, by which other brokers ask for what is new."""

import secrets
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from muster.messages.data import PAGE, CatalogueChanges, CatalogueEntry, Replica
from muster.storage.database import decode, explain, open_database
from muster.storage.schema import Schema, create_table

if TYPE_CHECKING:
    import sqlite_utils


def version_1(db: "sqlite_utils.Database") -> None:
    # A removed replica keeps its row, or a broker that has not heard of the removal would bring it back.
    db.executescript("""
        create table replicas (number integer primary key autoincrement, vo text not null, lfn text not null,
            url text not null, removed integer not null, record blob not null, unique (vo, lfn, url));
        create index replicas_live on replicas (vo, lfn, url) where not removed;
    """)
    db.table("replicas").create_index(["vo", "number"], "replicas_changes")
    # How far each other broker's changes have been taken. The row with no name has our own stream.
    cursors = create_table(db, "cursors", broker=str, stream=str, number=int)
    cursors.insert({"broker": "", "stream": secrets.token_hex(8), "number": 0})


SCHEMA = Schema(b"MuRe", [version_1])


class Store:
    def __init__(self, path: Path) -> None:
        self._sql = open_database(path, SCHEMA)
        self._sql.after_restore(self._recover_after_restore)
        self._stream, _ = self.cursor("")

    def _recover_after_restore(self, replaced: Path) -> None:
        """Change numbers will be used again, so other brokers must read everything anew. They have what was lost."""
        self._sql.execute("delete from cursors")
        self._sql.execute("insert into cursors values ('', ?, 0)", [secrets.token_hex(8)])

    def entry(self, vo: str, lfn: str, url: str) -> CatalogueEntry | None:
        """A replica's entry, which may record its removal."""
        return next(iter(self._select("vo = ? and lfn = ? and url = ?", vo, lfn, url)), None)

    def of_file(self, vo: str, lfn: str) -> list[CatalogueEntry]:
        """All the entries of a logical name, removals included."""
        return self._select("vo = ? and lfn = ?", vo, lfn)

    def bookmark(self, vo: str, replica: Replica) -> tuple[str, str]:
        """Where a page ended. It has the row's number in place of the URL, which may hold a secret."""
        query = "select number from replicas where vo = ? and lfn = ? and url = ?"
        return replica.lfn, str(self._sql.execute(query, (vo, replica.lfn, replica.url)).fetchone()[0])

    def place_of(self, vo: str, bookmark: tuple[str, str]) -> tuple[str, str]:
        """If that row has changed since, its logical name is listed again from the start."""
        query = "select lfn, url from replicas where vo = ? and lfn = ? and number = ?"
        return self._sql.execute(query, (vo, *bookmark)).fetchone() or (bookmark[0], "")

    def page(self, vo: str, after: tuple[str, str]) -> list[CatalogueEntry]:
        return self._select(
            "not removed and vo = ? and (lfn, url) > (?, ?) order by lfn, url limit ?", vo, *after, PAGE
        )

    def changes(self, vo: str, stream: str, after: int) -> CatalogueChanges:
        after = after if stream == self._stream else 0
        query = "select number, record from replicas where vo = ? and number > ? order by number limit ?"
        rows = self._sql.execute(query, (vo, after, PAGE // 4)).fetchall()
        return CatalogueChanges(
            self._stream, rows[-1][0] if rows else after, [decode(record, CatalogueEntry) for _, record in rows]
        )

    def cursor(self, broker: str) -> tuple[str, int]:
        return self._sql.execute("select stream, number from cursors where broker = ?", (broker,)).fetchone() or ("", 0)

    def write(self, vo: str, entries: Iterable[CatalogueEntry], cursor: tuple[str, str, int] | None = None) -> None:
        rows = [(vo, each.replica.lfn, each.replica.url, each.removed, msgspec.json.encode(each)) for each in entries]
        try:
            with self._sql.atomic():
                self._sql.executemany("insert or replace into replicas values (null, ?, ?, ?, ?, ?)", rows)
                if cursor:
                    self._sql.execute("insert or replace into cursors values (?, ?, ?)", cursor)
        except sqlite3.Error as error:
            raise explain(error, self._sql.path) from None

    def _select(self, condition: str, *values: object) -> list[CatalogueEntry]:
        rows = self._sql.execute(f"select record from replicas where {condition}", values)
        return [decode(record, CatalogueEntry) for (record,) in rows]

"""The calendar's database. It is made only when there is something to keep."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from muster.storage import schema
from muster.storage.database import decode, open_database
from muster.storage.schema import Schema, create_table
from muster_broker.calendar.model import Changes, Lease, Reservation, Stored, Usage

if TYPE_CHECKING:
    import sqlite_utils

_IDS_SKIPPED = 100_000
_encode = msgspec.json.Encoder().encode


def version_1(db: "sqlite_utils.Database") -> None:
    create_table(db, "grants", id=int, record=bytes)
    create_table(db, "bookings", id=str, record=bytes)
    create_table(db, "usage", id=str, record=bytes)
    db.table("counters").insert({"grants": 0, "bookings": 0}, not_null={"grants", "bookings"})
    schema.create_facts(db)
    schema.start_retention_clock(db)


SCHEMA = Schema(b"MuCa", [version_1])


class Store:
    def __init__(self, path: Path) -> None:
        self.sql = open_database(path, SCHEMA)
        self.sql.after_restore(self._recover_after_restore)

    def _recover_after_restore(self, replaced: Path) -> None:
        """Members may still use the ids that were given out since the backup."""
        self.sql.execute("update counters set grants = grants + :n, bookings = bookings + :n", {"n": _IDS_SKIPPED})

    def load(self) -> Stored:
        def rows(table: str) -> list[tuple[str, bytes]]:
            return list(self.sql.execute(f"select id, record from {table} order by rowid"))

        return Stored(
            [decode(record, Lease) for _, record in rows("grants")],
            [decode(record, Reservation) for _, record in rows("bookings")],
            {member: decode(record, Usage) for member, record in rows("usage")},
            *self.sql.execute("select grants, bookings from counters").fetchone(),
        )

    def commit(self, changes: Changes) -> None:
        tables = ("grants", changes.leases), ("bookings", changes.reservations), ("usage", changes.usage)
        with self.sql.atomic():
            for table, records in tables:
                for key, record in records.items():
                    if record is None:
                        self.sql.execute(f"delete from {table} where id = ?", (key,))
                    else:
                        self.sql.execute(f"replace into {table} values (?, ?)", (key, _encode(record)))
            last = (
                max(changes.leases, default=0),
                max((b.number for b in changes.reservations.values() if b), default=0),
            )
            self.sql.execute("update counters set grants = max(grants, ?), bookings = max(bookings, ?)", last)

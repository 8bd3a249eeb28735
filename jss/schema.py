"""The tables of `jss.db`, and its migrations."""

import secrets
from typing import TYPE_CHECKING

from muster.storage import schema
from muster.storage.schema import Schema, create_table

if TYPE_CHECKING:
    from sqlite_utils import Database


def version_1(db: "Database") -> None:
    schema.create_facts(db, stream=secrets.token_hex(8))
    schema.create_outbox(db)
    # Dispatches, whose `serial` is their number. `record` is kept while one is in the queue, and `outputs` afterwards.
    create_table(
        db, "attempts", id=int, uri=str, serial=int, record=bytes, outputs=bytes, nullable={"record", "outputs"}
    ).create_index(["uri", "serial"], "attempts_uri")
    db.execute("create index attempts_queued on attempts (id) where record is not null")
    create_table(db, "claims", uri=str, client=str, record=bytes)
    create_table(db, "pilots", id=str, record=bytes)
    create_table(db, "sites", name=str, record=bytes)
    create_table(db, "cursors", client=str, number=int)
    db.execute(
        "create table events (id integer primary key autoincrement, uri text not null, time real not null,"
        " source text not null, event text not null, details blob not null)"
    )
    db.table("events").create_index(["uri"], "events_uri")


def version_2(db: "Database") -> None:
    # `place` is a path, or a URL's digest. Only the last file that came to each is known.
    db.execute(
        "create table copies (id integer primary key, place text not null unique, identity text not null,"
        " uri text not null, held integer not null)"
    )
    db.table("copies").create_index(["uri"], "copies_uri")
    # When attempts ran in a folder that was not their own. A group has one row for all its members.
    create_table(db, "visits", id=int, uri=str, began=float, ended=float).create_index(["uri"], "visits_uri")


SCHEMA = Schema(b"MuJS", [version_1, version_2])

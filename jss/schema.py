"""The tables of `jss.db`, and its migrations."""

import secrets
import time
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


def version_3(db: "Database") -> None:
    """The ledger: see `jss.ledger`. Nothing that was stored before says when pilots ran, so it starts empty."""
    # With no index, a short job costs one more row in a commit that is made anyway.
    db.execute(
        "create table runs (dispatch integer, part integer, attempt integer not null, site text not null,"
        " pilot text not null, host text not null, cpus integer not null, gpus integer not null,"
        " started real not null, ended real not null, counts integer not null, delegated integer not null,"
        " claimed real not null, used real, wall_time real, peak_memory real, outcome text, code text,"
        " exit_code integer, primary key (dispatch, part)) without rowid"
    )
    amounts = dict.fromkeys(("allocated", "claimed", "used", "unmeasured", "gpu"), float)
    db.table("purged_runs").create({"site": str, "started": float, "ended": float, "jobs": int, **amounts})
    create_table(
        db,
        "past_pilots",
        number=int,
        id=str,
        site=str,
        kind=str,
        native_id=str,
        host=str,
        cpus=int,
        gpus=int,
        memory=int,
        requested=float,
        started=float,
        ended=float,
        delegates=int,
        nullable={"native_id", "host", "memory", "requested", "started", "ended"},
    )
    if db.execute("select 1 from sites union all select 1 from pilots union all select 1 from attempts").fetchone():
        db.table("facts").insert({"name": "accounts_began", "value": str(time.time())})


def version_4(db: "Database") -> None:
    # The record of a member of a sweep names its template by `key`. `uri` is the sweep's.
    create_table(db, "templates", id=int, key=str, uri=str, record=bytes)
    # A member of a range has no row in `attempts` until it has left the range.
    create_table(db, "ranges", id=int, record=bytes)
    db.execute("alter table events add column places blob")  # See `jss.event_log`.


SCHEMA = Schema(b"MuJS", [version_1, version_2, version_3, version_4])

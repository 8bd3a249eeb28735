"""The tables of `agent.db`, and its migrations."""

import os
import secrets
from typing import TYPE_CHECKING

from muster.storage import schema
from muster.storage.schema import Schema, create_table

if TYPE_CHECKING:
    from sqlite_utils import Database


def version_1(db: "Database") -> None:
    # With ten digits after it, the prefix makes the 22 characters that end a dg-jobId.
    schema.create_facts(db, uri_prefix=f"https://{os.uname().nodename}:9000/{secrets.token_hex(6)}", cursor="{}")
    schema.start_retention_clock(db)
    schema.create_outbox(db)
    schema.create_expiry(db)
    _create_jobs(db)
    create_table(db, "work", id=int, record=bytes)
    create_table(db, "plans", id=int, record=bytes)  # Groups.
    create_table(db, "errands", key=str, record=bytes)  # Pending messages.
    create_table(db, "answers", key=str, time=float, objections=bytes).create_index(["time"], "answers_time")
    db.execute(
        "create table receipts (key text primary key, digest text not null, first integer not null,"
        " count integer not null, time real not null default (strftime('%s', 'now')))"
    )
    # A group within a purged one has no uri here, and its `root` is the job that was purged.
    create_table(db, "purges", id=int, root=int, uri=str, nullable={"uri"}).create_index(["root"], "purges_root")
    db.execute(
        "create table inputs (digest text not null, job integer not null, primary key (digest, job)) without rowid"
    )
    db.table("inputs").create_index(["job"], "inputs_job")
    # `cpus` is by how much the curve rose in that grain of time; `moment` is the sum of each rise times its time.
    db.execute(
        "create table load (grain integer, start integer, site text, cpus integer not null, moment real not null,"
        " primary key (grain, start, site)) without rowid"
    )


def _create_jobs(db: "Database") -> None:
    create_table(
        db, "jobs", id=int, parent=int, place=int, state=str, active=int, record=bytes, nullable={"parent", "place"}
    )
    add = "insert into state_counts values (new.state, 1) on conflict (state) do update set jobs = jobs + 1;"
    take = "update state_counts set jobs = jobs - 1 where state = old.state;"
    db.executescript(f"""
        create index jobs_active on jobs (id) where active;
        create unique index jobs_members on jobs (parent, place) where parent is not null;
        create index jobs_troubled on jobs (parent, place) where state in ('failed', 'aborted');
        create index jobs_state on jobs (state) where parent is null;
        create table state_counts (state text primary key, jobs integer not null) without rowid;
        create trigger job_added after insert on jobs when new.parent is null begin {add} end;
        create trigger job_removed after delete on jobs when old.parent is null begin {take} end;
        create trigger job_moved after update of state on jobs when new.parent is null and new.state != old.state
            begin {take} {add} end;
    """)


SCHEMA = Schema(b"MuAg", [version_1])

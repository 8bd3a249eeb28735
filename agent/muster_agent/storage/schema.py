"""The tables of `agent.db`, and its migrations."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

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


def version_2(db: "Database") -> None:
    """A job's record is divided into parts, and keys and tables get plainer names."""
    db.rename_table("plans", "group_specs")
    db.rename_table("errands", "pending_messages")
    _rewrite_records(db, "jobs", _job_in_parts)
    _rewrite_records(db, "pending_messages", _message_with_new_keys)


_Record = dict[str, Any]
_PARTS_2 = {
    "status": "reason reason_code exit_code attempts sites places usage retry_at started_at ended_at folder",
    "dispatch": "serial ran offered sets settings silent busy apart leases leases_had",
    "retries": "trials retries shallow_retries failures",
    "control": "intent doom paused settings_due too_late amendments amended_at",
    "membership": "parent place label tail round boost gives_up stage step tries result",
}
_PART_OF_2 = {key: part for part, keys in _PARTS_2.items() for key in keys.split()}
_KEYS_2 = {
    "turn": "queue_position",
    "kin": "job_class",
    "audience": "recipients",
    "serial": "number",
    "ran": "last_started",
    "leases_had": "lease_round",
    "doom": "pending_result",
    "settings_due": "pending_settings",
    "amendments": "modifications",
    "amended_at": "modified_at",
    "boost": "node_priority",
    "tries": "node_retries",
    "result": "body_result",
    # In a group's tally.
    "fresh": "first_round",
    "culprit": "first_failure",
    "beside": "first_output_beside",
    "rest": "stop_result",
    "verdict": "group_result",
}


def _job_in_parts(old: _Record) -> _Record:
    if "tally" in old:
        old["tally"] = {_KEYS_2.get(key, key): value for key, value in old["tally"].items()}
    for lease in old.get("leases", {}).values():
        lease["dispatch_number"] = lease.pop("serial")
    new: _Record = {}
    for key, value in old.items():
        part = new.setdefault(_PART_OF_2[key], {}) if key in _PART_OF_2 else new
        part[_KEYS_2.get(key, key)] = value
    return new


def _message_with_new_keys(message: _Record) -> _Record:
    if message["type"] == "Notification":
        message["job"] = _job_in_parts(message["job"])
    elif message["type"] == "Unheard":
        message["type"], message["owning_broker"] = "UnconfirmedLease", message.pop("home")
    return message


def _rewrite_records(db: "Database", table: str, change: Callable[[_Record], _Record]) -> None:
    """In batches: `Table.convert` opens a savepoint, for which SQLite would keep every old page in memory."""
    page, last = f"select rowid, record from {table} where rowid > ? order by rowid limit 1000", 0
    while rows := db.execute(page, [last]).fetchall():
        changed = []
        for rowid, record in rows:
            # A damaged record must not lock the user out of the rest. It is reported when it is read.
            with suppress(ValueError, TypeError, KeyError, AttributeError, msgspec.DecodeError):
                changed.append((msgspec.json.encode(change(msgspec.json.decode(record))), rowid))
        db.conn.executemany(f"update {table} set record = ? where rowid = ?", changed)
        last = rows[-1][0]


def version_3(db: "Database") -> None:
    """The `work` of a sweep's member may be a template's key and the member's values."""
    db.execute("alter table work add column template text")
    create_table(db, "templates", key=str, job=int, record=bytes).create_index(["job"], "templates_job")


def version_4(db: "Database") -> None:
    """The calls of named executors: each one's job, and the outermost group of that."""
    create_table(db, "calls", key=str, id=str, job=int).create_index(["job"], "calls_job")


SCHEMA = Schema(b"MuAg", [version_1, version_2, version_3, version_4])

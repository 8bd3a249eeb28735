"""The database of directly submitted jobs, with the broker's half of their L&B histories."""

import os
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from muster.events import Event
from muster.messages.agent import JobStatus
from muster.storage import retention, schema
from muster.storage.database import decode, open_database
from muster.storage.schema import Schema, create_table
from muster_broker.direct.model import Account, Changes, Job
from muster_broker.direct.queue import DirectQueue

if TYPE_CHECKING:
    import sqlite_utils

_IDS_SKIPPED = 100_000
_encode = msgspec.json.Encoder().encode


def version_1(db: "sqlite_utils.Database") -> None:
    schema.create_facts(db, stem=secrets.token_hex(8))
    schema.start_retention_clock(db)
    schema.create_expiry(db)
    db.executescript("""
        create table jobs (number integer primary key, uri text not null unique, owner text not null,
            request text not null, ended integer not null, status blob not null, record blob not null);
        create index jobs_going on jobs (number) where not ended;
    """)
    db.table("jobs").create_index(["owner", "request"], "jobs_request", unique=True)
    db.table("jobs").create_index(["owner", "number"], "jobs_owner")
    create_table(db, "accounts", owner=str, record=bytes)
    create_table(db, "events", id=int, uri=str, record=bytes).create_index(["uri"], "events_uri")


SCHEMA = Schema(b"MuDi", [version_1])


class Store:
    def __init__(self, path: Path) -> None:
        self.sql = open_database(path, SCHEMA)
        self.stem = self.sql.facts["stem"]
        """Keeps this broker's dg-jobIds apart from any other's."""
        if not self.sql.facts.get("host", ""):
            self.sql.facts["host"] = os.uname().nodename
        self.host = self.sql.facts["host"]
        """The name that the machine first had. Leases are held under it, so it must outlast a renaming."""
        self.expiry = retention.Expiry(self.sql)
        self.sql.after_restore(self._recover_after_restore)

    def _recover_after_restore(self, replaced: Path) -> None:
        queue = DirectQueue("", *self.load())
        queue.abort_all(time.time())
        self.commit(queue.take())
        self._note_last_number(self._last_number() + _IDS_SKIPPED)

    def _last_number(self) -> int:
        """The number of the last job submitted, which may have been removed since."""
        (kept,) = self.sql.execute("select coalesce(max(number), 0) from jobs").fetchone()
        return max(int(kept), int(self.sql.facts.get("last_number", 0)))

    def _note_last_number(self, number: int) -> None:
        self.sql.facts["last_number"] = str(number)

    def load(self) -> tuple[list[Job], list[Account], int]:
        """The jobs that have not ended, the open accounts, and the last job's number."""
        rows = self.sql.execute
        return (
            [decode(r, Job) for (r,) in rows("select record from jobs where not ended order by number")],
            [decode(r, Account) for (r,) in rows("select record from accounts")],
            self._last_number(),
        )

    def commit(self, changes: Changes) -> None:
        with self.sql.atomic():
            rows = map(_row, changes.jobs.values())
            self.sql.executemany("insert or replace into jobs values (?, ?, ?, ?, ?, ?, ?)", rows)
            for owner, account in changes.accounts.items():
                self.sql.execute("delete from accounts where owner = ?", (owner,))
                if account.owning_brokers:
                    self.sql.execute("insert into accounts values (?, ?)", (owner, _encode(account)))
            events = [(each.job, _encode(each)) for each in changes.events]
            self.sql.executemany("insert into events (uri, record) values (?, ?)", events)

    def find(self, owner: str, name: str) -> Job | None:
        """A job by its id or its dg-jobId. Another member's job is not found."""
        number = int(name) if name.isascii() and name.isdecimal() and len(name) < 18 else 0
        return self._one("+owner = ? and (number = ? or uri = ?)", owner, number, name)

    def submitted_as(self, owner: str, request: str) -> Job | None:
        return self._one("owner = ? and request = ?", owner, request)

    def latest(self, owner: str, most: int) -> list[JobStatus]:
        rows = self.sql.execute("select status from jobs where owner = ? order by number desc limit ?", (owner, most))
        return [decode(status, JobStatus) for (status,) in rows][::-1]

    def history(self, uri: str) -> list[Event]:
        rows = self.sql.execute("select record from events where uri = ? order by id", (uri,))
        return [decode(record, Event) for (record,) in rows]

    def page(self, after: int, size: int) -> list[Job]:
        rows = self.sql.execute("select record from jobs where number > ? order by number limit ?", (after, size))
        return [decode(record, Job) for (record,) in rows]

    def forget(self, jobs: list[Job]) -> None:
        with self.sql.atomic():
            if jobs:
                self._note_last_number(self._last_number())
            for table in ("jobs", "events"):
                self.sql.executemany(f"delete from {table} where uri = ?", [(job.uri,) for job in jobs])
            self.expiry.forget(job.number for job in jobs)

    def close(self) -> None:
        self.sql.close()

    def _one(self, condition: str, *values: object) -> Job | None:
        row = self.sql.execute(f"select record from jobs where {condition}", values).fetchone()
        return decode(row[0], Job) if row else None


def _row(job: Job) -> tuple[object, ...]:
    return job.number, job.uri, job.owner.key, job.request, job.state.ended, _encode(job.status()), _encode(job)

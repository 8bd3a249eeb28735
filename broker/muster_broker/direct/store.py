"""The database of directly submitted jobs, with the broker's half of their L&B histories."""

import os
import secrets
import time
from pathlib import Path

import msgspec

from muster.events import Event
from muster.messages.agent import JobStatus
from muster.storage import retention
from muster.storage.database import Database, Schema, decode, open_database
from muster_broker.direct.model import Account, Changes, Job
from muster_broker.direct.queue import DirectQueue

_IDS_SKIPPED = 100_000
_encode = msgspec.json.Encoder().encode


def version_1(db: Database) -> None:
    for statement in (
        "create table facts (name text primary key, value text not null)",
        "create table jobs (number integer primary key, uri text not null unique, owner text not null,"
        " request text not null, ended integer not null, status blob not null, record blob not null)",
        "create unique index jobs_request on jobs (owner, request)",
        "create index jobs_owner on jobs (owner, number)",
        "create index jobs_going on jobs (number) where not ended",
        "create table accounts (owner text primary key, record blob not null)",
        "create table events (id integer primary key, uri text not null, record blob not null)",
        "create index events_uri on events (uri)",
        *retention.SCHEMA,
    ):
        db.execute(statement)
    db.execute("insert into facts values ('stem', ?)", [secrets.token_hex(8)])
    retention.start_clock(db)


SCHEMA = Schema(b"MuDi", [version_1])


class Store:
    def __init__(self, path: Path) -> None:
        self.sql = open_database(path, SCHEMA)
        self.stem: str = self.sql.execute("select value from facts where name = 'stem'").fetchone()[0]
        """Keeps this broker's dg-jobIds apart from any other's."""
        self.sql.execute("insert or ignore into facts values ('host', ?)", (os.uname().nodename,))
        self.host: str = self.sql.execute("select value from facts where name = 'host'").fetchone()[0]
        """The machine's first name. Leases are held under it, so it outlasts a renaming."""
        self.expiry = retention.Expiry(self.sql)
        self.sql.after_restore(self._make_amends)

    def _make_amends(self, replaced: Path) -> None:
        queue = DirectQueue("", *self.load())
        queue.give_up_all(time.time())
        self.commit(queue.take())
        self._note_last_number(self._last_number() + _IDS_SKIPPED)

    def _last_number(self) -> int:
        """That job may have been removed."""
        noted = "select cast(value as integer) from facts where name = 'last_number'"
        query = f"select max(coalesce(max(number), 0), coalesce(({noted}), 0)) from jobs"
        return int(self.sql.execute(query).fetchone()[0])

    def _note_last_number(self, number: int) -> None:
        self.sql.execute("replace into facts values ('last_number', ?)", (number,))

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
            self.sql.executemany(
                "insert or replace into jobs values (?, ?, ?, ?, ?, ?, ?)",
                map(_row, changes.jobs.values()),
            )
            for owner, account in changes.accounts.items():
                self.sql.execute("delete from accounts where owner = ?", (owner,))
                if account.homes:
                    self.sql.execute("insert into accounts values (?, ?)", (owner, _encode(account)))
            self.sql.executemany(
                "insert into events (uri, record) values (?, ?)", [(e.job, _encode(e)) for e in changes.events]
            )

    def find(self, owner: str, name: str) -> Job | None:
        """By id or by dg-jobId. Another member's job is as good as none."""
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

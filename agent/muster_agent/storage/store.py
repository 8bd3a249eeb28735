"""The agent's database: the permanent queue, and the outbox of orders for the JSS."""

import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

import msgspec

from jdl.groups import stated_jobs
from muster.errors import MusterError
from muster.messages.agent import GroupSpec
from muster.messages.jss import Batch, Cursor, EventOrder, Order, Template
from muster.messages.work import Values, Work
from muster.runtime import faults
from muster.storage import outbox, retention
from muster.storage.database import Damaged, Database, decode, inspect, open_database, reading
from muster.submission.members import Expander, Filled, every_input
from muster_agent.model import FIRST_MEMBER, Changes, Job, PendingMessage, Receipt
from muster_agent.storage import load_history, purge, recovery, search
from muster_agent.storage.schema import SCHEMA

_encode = msgspec.json.Encoder().encode
_READER = "jss"
_TEMPLATES_IN_MEMORY = 16
_ANSWERS_LAST = 86400.0
_IDS_SKIPPED = 100_000
"""How many ids a restore skips, if it cannot tell how many were given out since the backup."""


class Store:
    def __init__(self, path: Path) -> None:
        self.sql = open_database(path, SCHEMA)
        self.outbox = outbox.Outbox(self.sql)
        self.expiry = retention.Expiry(self.sql)
        self.purge_tables = purge.PurgeTables(self.sql)
        self.index = search.JobIndex(self.sql)
        self.load = load_history.LoadHistory(self.sql)
        self.uri_prefix = self.sql.facts["uri_prefix"]
        self.cursor = decode(self.sql.facts["cursor"], Cursor)
        self._expander = lru_cache(_TEMPLATES_IN_MEMORY)(self._read_template)
        self.sql.after_restore(self._recover_after_restore)

    def _recover_after_restore(self, replaced: Path) -> None:
        """No id is given out again, and nothing runs until its user says so. `replaced` may be of an older format."""
        ours = self.last_ids()
        try:
            inspect(replaced, SCHEMA)
            with reading(replaced) as later:
                same = later.facts["uri_prefix"] == self.uri_prefix
                theirs = _last_ids(later) if same else None
        except MusterError:
            theirs = None
        theirs = theirs or (ours[0] + _IDS_SKIPPED, ours[1] + _IDS_SKIPPED)
        self._note_last_ids(max(ours[0], theirs[0]), max(ours[1], theirs[1]))
        self.outbox.keep_only(Order, lambda order: isinstance(order, EventOrder))
        self.outbox.skip_ahead(time.time())
        self.commit(recovery.hold_all(self.active_jobs(), self.uri_prefix, time.time()))

    def abort_faulty(self, folder: Path) -> None:
        if blamed := faults.blamed_jobs(folder):
            self.commit(recovery.abort(blamed, self, time.time()))
            faults.forget(folder)

    def _note_last_ids(self, job: int, member: int) -> None:
        self.sql.facts["last_ids"] = _encode((job, member)).decode()

    def commit(self, changes: Changes) -> None:
        many = self.sql.insert_many
        with self.sql.atomic():
            many(
                "insert into jobs values {} on conflict (id)"
                " do update set state = excluded.state, active = excluded.active, record = excluded.record",
                list(map(_row, changes.jobs.values())),
            )
            if changes.work or changes.values:
                self._write_work(changes)
            for number, spec in changes.group_specs.items():
                self._write_spec(number, _encode(spec))
            if uses := set(_inputs(changes)):
                self.purge_tables.note_inputs(uses)
            if changes.intervals:
                self.load.add(changes.intervals)
            if changes.purged:
                self._note_last_ids(*self.last_ids())
                self.expiry.forget(changes.purged)
                self.purge_tables.mark_for_purge(changes.purged)
            for key, (when, objections) in changes.answers.items():
                self.sql.execute("delete from answers where time < ?", (when - _ANSWERS_LAST,))
                self.sql.execute("insert into answers values (?, ?, ?)", (key, when, _encode(objections)))
            for key, message in changes.messages.items():
                if message:
                    self.sql.execute("replace into pending_messages values (?, ?)", (key, _encode(message)))
                else:
                    self.sql.execute("delete from pending_messages where key = ?", (key,))
            if changes.receipts:
                receipts = [(key, each.digest, each.first, each.count) for key, each in changes.receipts.items()]
                many("insert into receipts (key, digest, first, count) values {}", receipts)
            if changes.calls:
                calls = [(key, name, int(name.partition(".")[0])) for key, name in changes.calls.items()]
                many("replace into calls values {}", calls)
            if changes.cursor:
                cursor = _encode(changes.cursor).decode()
                self.sql.execute("update facts set value = ? where name = 'cursor'", (cursor,))
            self.outbox.write(_READER, changes.orders)
        self.cursor = changes.cursor or self.cursor

    def _write_work(self, changes: Changes) -> None:
        rows: list[tuple[int, bytes, str | None]] = [(n, _encode(work), None) for n, work in changes.work.items()]
        rows += [(n, _encode(values), expander.template.key) for n, (expander, values) in changes.values.items()]
        self.sql.insert_many("replace into work values {}", rows)
        for expander, number in {expander: number for number, (expander, _) in changes.values.items()}.items():
            if not self.sql.execute("select 1 from templates where key = ?", (expander.template.key,)).fetchone():
                row = expander.template.key, changes.jobs[number].membership.parent, _encode(expander.template)
                self.sql.execute("insert into templates values (?, ?, ?)", row)

    def _write_spec(self, number: int, record: bytes) -> None:
        """It may list a million values, and SQLite would make two more copies of a parameter."""
        self.sql.execute("replace into group_specs values (?, zeroblob(?))", (number, len(record)))
        with self.sql.blobopen("group_specs", "record", number) as blob:
            blob.write(record)

    def new_epoch(self, now: float) -> float:
        """A time that is later than any given before, even if the clock has been set back."""
        with self.sql.atomic():
            epoch = max(now, float(self.sql.facts.get("epoch", -1)) + 1)
            self.sql.facts["epoch"] = repr(epoch)
        return epoch

    def close(self) -> None:
        self.sql.close()

    def orders(self, after: int) -> list[Batch]:
        return self.outbox.read(_READER, after)

    def last_order(self) -> int:
        return int(self.sql.execute("select coalesce(max(number), 0) from outbox").fetchone()[0])

    def last_ids(self) -> tuple[int, int]:
        """The last ids given to a job and to a member, even if those have been purged."""
        return _last_ids(self.sql)

    def _jobs(self, where: str, *values: int) -> list[Job]:
        return [decode(record, Job) for (record,) in self.sql.execute(f"select record from jobs where {where}", values)]

    def active_jobs(self) -> Iterable[Job]:
        return self._jobs("active")

    def page(self, after: int, size: int, active_only: bool) -> list[Job]:
        active = "and active" if active_only else ""
        return self._jobs(f"id > ? and id < {FIRST_MEMBER} {active} order by id limit ?", after, size)

    def members(self, parent: int, start: int, size: int, troubled_only: bool = False) -> list[Job]:
        troubled = "and state in ('failed', 'aborted')" if troubled_only else ""
        return self._jobs(f"parent = ? and place >= ? {troubled} order by place limit ?", parent, start, size)

    def member(self, parent: int, place: int) -> Job | None:
        return next(iter(self._jobs("parent = ? and place = ?", parent, place)), None)

    def last_place(self, parent: int) -> int:
        query = "select coalesce(max(place), -1) from jobs where parent = ?"
        return int(self.sql.execute(query, (parent,)).fetchone()[0])

    def places(self, parent: int, start: int, end: int) -> set[int]:
        query = "select place from jobs where parent = ? and place >= ? and place < ?"
        return {place for (place,) in self.sql.execute(query, (parent, start, end))}

    def job(self, number: int) -> Job | None:
        return next(iter(self._jobs("id = ?", number)), None)

    def work(self, number: int) -> Work:
        stored = self.stored_work(number)
        return stored.work if isinstance(stored, Filled) else stored

    def stored_work(self, number: int) -> Work | Filled:
        record, key = self.sql.execute("select record, template from work where id = ?", (number,)).fetchone()
        return self._expander(key).filled(decode(record, Values)) if key else decode(record, Work)

    def _read_template(self, key: str) -> Expander:
        if not (row := self.sql.execute("select record from templates where key = ?", (key,)).fetchone()):
            raise Damaged("a sweep's template is missing")
        return Expander(decode(row[0], Template))

    def group_spec(self, number: int) -> GroupSpec:
        (record,) = self.sql.execute("select record from group_specs where id = ?", (number,)).fetchone()
        return decode(record, GroupSpec)

    def messages(self) -> dict[str, PendingMessage]:
        rows = self.sql.execute("select key, record from pending_messages")
        return {key: decode(record, PendingMessage) for key, record in rows}

    def receipt(self, key: str) -> Receipt | None:
        row = self.sql.execute("select digest, first, count from receipts where key = ?", (key,)).fetchone()
        return Receipt(*row) if row else None

    def call(self, key: str) -> str | None:
        """The id of the latest job for a named executor's call."""
        row = self.sql.execute("select id from calls where key = ?", (key,)).fetchone()
        return row[0] if row else None

    def has_calls(self, job: int) -> bool:
        return bool(self.sql.execute("select 1 from calls where job = ?", (job,)).fetchone())

    def answer(self, key: str) -> list[str] | None:
        row = self.sql.execute("select objections from answers where key = ?", (key,)).fetchone()
        return decode(row[0], list[str]) if row else None


def _row(job: Job) -> tuple[object, ...]:
    member = job.membership
    return job.id, member.parent or None, member.place, job.state.value, not job.state.ended, _encode(job)


def _last_ids(sql: Database) -> tuple[int, int]:
    query = "select coalesce(max(id), 0) from jobs where id < ?"
    job, member = (sql.execute(query, (end,)).fetchone()[0] for end in (FIRST_MEMBER, 1 << 62))
    before = decode(sql.facts.get("last_ids", f"[0, {FIRST_MEMBER}]"), tuple[int, int])
    return max(job, before[0]), max(member, before[1])


def _inputs(changes: Changes) -> Iterator[tuple[str, int]]:
    """Each input's digest, with the id of the job or the outermost group that needs it."""
    specified = ((number, work) for number, spec in changes.group_specs.items() for work in stated_jobs(spec))
    for number, work in chain(changes.work.items(), specified):
        if files := every_input(work):
            root = int(changes.jobs[number].top_id)
            yield from ((file.sha256, root) for file in files)

"""Removing old records: when to look, what counts as old, and which jobs' output may go."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec import Struct

from muster.config.settings import RetentionConfig, load_config
from muster.errors import ConfigError
from muster.messages.retention import ExpiringJobs, Results
from muster.storage.database import Database

DAY = 86400.0
STEP = 200
"""The most records that are looked at before the event loop gets control back."""
_FIRST_ROUND, _ROUND = 300.0, 3600.0
_LONGEST_ADVANCE = 6 * _ROUND
_IDS_SHOWN = 5


async def rounds(config_file: Path) -> AsyncIterator[RetentionConfig]:
    """Yield the settings whenever a round is due. While they are invalid, nothing is removed."""
    await asyncio.sleep(_FIRST_ROUND)
    while True:
        settings = None
        with suppress(ConfigError):
            settings = load_config(config_file).retention
        if settings:
            yield settings
        await asyncio.sleep(_ROUND)


def advance_clock(sql: Database, wall: float) -> float:
    """The time by which age is judged. It follows the wall clock, but by no more than a few hours in a round.

    So a clock that is years ahead for a while ages nothing much, and a long absence is caught up with by degrees.
    """
    before = float(sql.facts.get("aged_to", wall))
    now = min(wall, before + _LONGEST_ADVANCE)
    sql.facts["aged_to"] = str(max(now, before))
    return now


async def shrink(sql: Database) -> None:
    while not sql.shrink():
        await asyncio.sleep(0)


class StreamsRead(Struct, frozen=True, array_like=True):
    """How much of one attempt's streams has been sent to its user, from the top and without a gap."""

    dispatch_number: int = 0
    sizes: tuple[int, int] = (0, 0)

    def of(self, dispatch_number: int) -> tuple[int, int]:
        return self.sizes if dispatch_number == self.dispatch_number else (0, 0)

    def after(
        self, dispatch_number: int, offsets: tuple[int | None, int | None], lengths: tuple[int, int]
    ) -> "StreamsRead":
        """The state after one more read. A read that skips part of a stream adds nothing."""
        out, err = (
            max(size, offset + length) if offset is not None and offset <= size else size
            for size, offset, length in zip(self.of(dispatch_number), offsets, lengths, strict=True)
        )
        return self if (out, err) == self.of(dispatch_number) else StreamsRead(dispatch_number, (out, err))


def all_collected(results: Results, has_files: bool, read: tuple[int, int]) -> bool:
    """Whether the user has all of an attempt's output. `has_files`: its files were fetched or delivered."""
    streams = zip(results.streams, results.among_files, read, strict=True)
    return (has_files or not results.has_files) and all(filed or size <= seen for size, filed, seen in streams)


class Expiry:
    """Which jobs' files were fetched, and which old jobs stay because a result of theirs was not.

    With `grace_days`, those go too, once their owner was warned and has had time to act.
    """

    def __init__(self, sql: Database) -> None:
        self._sql = sql

    def fetched(self, job: int, ended: float) -> None:
        self._sql.execute("replace into fetched values (?, ?)", (job, ended))

    def was_fetched(self, job: int, ended: float | None) -> bool:
        return bool(self._sql.execute("select 1 from fetched where job = ? and ended = ?", (job, ended)).fetchone())

    def begin_round(self, cutoff: float, settings: RetentionConfig) -> None:
        """The settings may have changed, so that some jobs are no longer old, or their warnings no longer true."""
        self._sql.execute("delete from expiring where ended >= ?", (cutoff,))
        if not settings.removes_unfetched:
            self._sql.execute("update expiring set warned = null where warned is not null")

    def keep(self, job: int, ended: float, owner: str) -> None:
        """Keep an old job that has an unfetched result. The job is not judged again until `reconsider`."""
        self._sql.execute("replace into expiring values (null, ?, ?, ?, null)", (job, ended, owner))

    def is_kept(self, job: int, ended: float) -> bool:
        return bool(self._sql.execute("select 1 from expiring where job = ? and ended = ?", (job, ended)).fetchone())

    def grace_is_over(self, job: int, now: float, settings: RetentionConfig) -> bool:
        """For a job that is kept."""
        (warned,) = self._sql.execute("select warned from expiring where job = ?", (job,)).fetchone()
        return warned is not None and warned + settings.grace_days * DAY < now

    def reconsider(self, job: int) -> None:
        self._sql.execute("delete from expiring where job = ?", (job,))

    def forget(self, jobs: Iterable[int]) -> None:
        rows = [(job,) for job in jobs]
        for table in ("fetched", "expiring"):
            self._sql.executemany(f"delete from {table} where job = ?", rows)

    def keeps_any(self) -> bool:
        return bool(self._sql.execute("select 1 from expiring limit 1").fetchone())

    def expiring(self, owner: str, now: float, settings: RetentionConfig) -> ExpiringJobs | None:
        if not settings.removes_unfetched:
            return None
        query = "select count(*), min(coalesce(warned, ?)), max(mark) from expiring where owner = ?"
        count, warned, mark = self._sql.execute(query, (now, owner)).fetchone()
        if not count:
            return None
        first = self._sql.execute("select job from expiring where owner = ? order by job limit ?", (owner, _IDS_SHOWN))
        return ExpiringJobs(count, [str(job) for (job,) in first], warned + settings.grace_days * DAY, mark)

    def warned(self, owner: str, mark: int, now: float) -> None:
        query = "update expiring set warned = ? where owner = ? and warned is null and mark <= ?"
        self._sql.execute(query, (now, owner, min(mark, 1 << 62)))


class _Submitted(Protocol):
    submitted_at: float


J = TypeVar("J", bound=_Submitted)


class Round:
    """One pass over the jobs in a database. Those that ended before `cutoff` are old."""

    def __init__(self, sql: Database, settings: RetentionConfig, wall: float) -> None:
        self._expiry, self._settings = Expiry(sql), settings
        self._now = advance_clock(sql, wall)
        self.cutoff = self._now - settings.days * DAY
        self._expiry.begin_round(self.cutoff, settings)

    async def pages(self, read: Callable[[int, int], list[J]], number: Callable[[J], int]) -> AsyncIterator[list[J]]:
        """The jobs in order, for as long as any may be old. `read` takes the last number seen, and a page's size."""
        after = 0
        while (page := read(after, STEP)) and any(job.submitted_at < self.cutoff for job in page):
            yield page
            after = number(page[-1])
            await asyncio.sleep(0)

    def may_remove(self, job: int, ended: float, owner: str, collected: bool) -> bool:
        """Judge an old job. Unless its output is `collected`, it is kept until its grace is over."""
        if collected:
            return True
        if self._expiry.is_kept(job, ended):
            return self._expiry.grace_is_over(job, self._now, self._settings)
        self._expiry.keep(job, ended, owner)
        return False

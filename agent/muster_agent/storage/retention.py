"""Purging jobs as they grow old, and keeping what must be known for that."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from jss.client import JSS
from muster.config.settings import RetentionConfig, load_config
from muster.errors import ConfigError, MusterError
from muster.messages import retention as m
from muster.messages.agent import Follow, Progress
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.states import State
from muster.storage import retention
from muster.storage.retention import STEP, StreamsRead
from muster_agent.model import Job
from muster_agent.scheduler import Scheduler
from muster_agent.storage.purge import Purger
from muster_agent.storage.store import Store

_USER = ""
_NOTE_DELAY = 1.0
"""Fetches and reads are noted together, and later, so that none waits for the disk. If one is lost, its job stays."""


class Retention:
    def __init__(
        self, config_file: Path, scheduler: Scheduler, store: Store, committer: Committer, jss: JSS, purger: Purger
    ) -> None:
        self._config_file = config_file
        self._scheduler, self._queue = scheduler, scheduler.queue
        self._store, self._expiry = store, store.expiry
        self._committer = committer
        self._jss = jss
        self._purger = purger
        self._fetched: dict[int, float] = {}
        self._read: dict[int, StreamsRead] = {}

    def handlers(self) -> Handlers:
        return {m.Fetched: self._note_fetch, m.Expiring: self._expiring, m.Warned: self._warned}

    async def run(self) -> None:
        async for settings in retention.rounds(self._config_file):
            await self.round(settings, time.time())

    # Purging.

    async def round(self, settings: RetentionConfig, wall: float) -> None:
        await self.store_notes()
        this_round = retention.Round(self._store.sql, settings, wall)
        with suppress(MusterError):  # The JSS is away; the next round finds the same work.
            async for page in this_round.pages(partial(self._store.page, active_only=False), lambda job: job.id):
                await self._purge_old(page, this_round)
        after: int | None = 0
        while after is not None:
            after = self._store.purge_tables.forget_receipts(after, this_round.cutoff, STEP)
            await asyncio.sleep(0)
        with suppress(MusterError):  # The JSS is away.
            await self._purger.find_unused_inputs()
        await self._purger.catch_up(0)

    async def _purge_old(self, page: list[Job], this_round: retention.Round) -> None:
        ends = ((job, job.status.ended_at) for job in page if job.state.ended)
        old = {job.id: ended for job, ended in ends if ended is not None and ended < this_round.cutoff}
        unjudged = [job for job in page if job.id in old and not self._expiry.is_kept(job.id, old[job.id])]
        collected = {job.id: await self._is_collected(job) for job in unjudged}
        with self._committer.changing(), self._store.sql.atomic():
            for number in (each.id for each in page):
                job = self._queue.job(number)  # It may have changed meanwhile.
                if not job or not job.state.ended or number not in old or job.status.ended_at != old[number]:
                    self._expiry.reconsider(number)
                elif number not in collected and not self._expiry.is_kept(number, old[number]):
                    continue  # Some of its output was fetched meanwhile, so the next round judges it.
                elif this_round.may_remove(number, old[number], _USER, collected.get(number, False)):
                    self._scheduler.commands.purge(job)
        await self._committer.commit()

    async def _is_collected(self, job: Job) -> bool:
        """Whether the user has every result of a job, and of its members. A named executor may always come back."""
        if self._store.has_calls(job.id) and job.waived_end != job.status.ended_at:
            return False
        programs = self._programs(job, fetched=False, waived=False)
        while some := list(islice(programs, STEP)):
            attempts = [(self._queue.uri(each), each.dispatch.last_started) for each, *_ in some]
            found = await self._jss.request(m.ListResults(attempts))
            for (each, has_files, waived), results in zip(some, found, strict=True):
                is_had = waived or retention.all_collected(results, has_files, each.read.of(each.dispatch.last_started))
                if results.keeps_replaced or not is_had:
                    return False
        return True

    def _programs(self, job: Job, fetched: bool, waived: bool) -> Iterator[tuple[Job, bool, bool]]:
        """The job, or its members at any depth, if it has run; with whether its user has its files, or wants none."""
        waived = waived or (job.waived_end is not None and job.waived_end == job.status.ended_at)
        fetched = fetched or self._expiry.was_fetched(job.id, job.status.ended_at)
        if job.dispatch.last_started:
            # A reason may tell of a POST script that forgave a failed delivery.
            delivered = bool(job.status.folder) and job.state is State.DONE and not job.status.reason
            # An earlier `muster run` marked a job as fetched even when its delivery had failed.
            yield job, delivered or (fetched and "could not be delivered" not in job.status.reason), waived
        start = 0
        while job.tally and (members := self._store.members(job.id, start, STEP)):
            for member in filter(job.tally.counts, members):
                yield from self._programs(member, fetched, waived)
            start = members[-1].membership.place + 1

    # What the user has had.

    def note_read(self, request: Follow, progress: Progress) -> None:
        lengths = len(progress.stdout), len(progress.stderr)
        if any(lengths) and (job := self._scheduler.find(request.id)):
            before = self._read.get(job.id, job.read)
            offsets = request.offsets if progress.run == request.run else (0, 0)
            if (after := before.after(progress.run, offsets, lengths)) != before:
                self._store_soon()
                self._read[job.id] = after

    async def _note_fetch(self, request: m.Fetched) -> None:
        job = self._scheduler.find(request.id)
        if job and job.id and job.state.ended and job.status.ended_at is not None:
            self._store_soon()
            self._fetched[job.id] = job.status.ended_at
            if request.streams:
                job.waived_end = job.status.ended_at
                self._queue.save(job)
                await self._committer.commit()

    def _store_soon(self) -> None:
        if not (self._fetched or self._read):
            asyncio.get_running_loop().call_later(_NOTE_DELAY, self._store_notes)

    async def store_notes(self) -> None:
        if self._fetched or self._read:
            self._store_notes()
            await self._committer.commit()

    def _store_notes(self) -> None:
        fetched, read, self._fetched, self._read = self._fetched, self._read, {}, {}
        # If this fails the daemon ends, and says why.
        with suppress(MusterError), self._committer.changing(), self._store.sql.atomic():
            for job in filter(None, map(self._queue.job, {**fetched, **read})):
                if top := self._queue.find(job.top_id):  # Else its group was purged.
                    self._expiry.reconsider(top.id)
                    if job.id in fetched:
                        self._expiry.fetched(job.id, fetched[job.id])
                    if job.id in read:
                        job.read = read[job.id]
                        self._queue.save(job)

    # Warnings.

    async def _expiring(self, request: m.Expiring) -> m.ExpiringJobs | None:
        if not self._expiry.keeps_any():
            return None
        await self.store_notes()
        with suppress(ConfigError):
            return self._expiry.expiring(_USER, time.time(), load_config(self._config_file).retention)
        return None

    async def _warned(self, request: m.Warned) -> None:
        self._store.expiry.warned(_USER, request.mark, time.time())

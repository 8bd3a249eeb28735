"""Removing direct jobs as they grow old, with their outputs and what the JSS keeps of them."""

import asyncio
from contextlib import suppress

from muster.config.settings import RetentionConfig
from muster.errors import MusterError
from muster.messages.jss import INPUT_SHELVES, DropInputs, ListInputs, PurgeJobs
from muster.messages.retention import ListResults, Results
from muster.storage import retention
from muster.storage.retention import DAY, STEP
from muster_broker.direct.model import Job
from muster_broker.direct.paired_jss import PairedJSS
from muster_broker.direct.sandboxes import Sandboxes
from muster_broker.direct.store import Store


class Retirement:
    def __init__(self, store: Store, sandboxes: Sandboxes, jss: PairedJSS) -> None:
        self._store = store
        self._sandboxes = sandboxes
        self._jss = jss

    async def round(self, settings: RetentionConfig, wall: float) -> None:
        now = retention.advance_clock(self._store.sql, wall)
        with suppress(MusterError):  # The JSS is away; the next round finds the same work.
            await self._remove_jobs(settings, now)
            for shelf in INPUT_SHELVES:  # It is given a job's inputs anew for each attempt.
                await self._jss.request(DropInputs(await self._jss.request(ListInputs(shelf))))
        await retention.shrink(self._store.sql)

    async def _remove_jobs(self, settings: RetentionConfig, now: float) -> None:
        store, cutoff, after = self._store, now - settings.days * DAY, 0
        store.expiry.begin_round(cutoff, settings)
        while (jobs := store.page(after, STEP)) and any(job.submitted_at < cutoff for job in jobs):
            old = [job for job in jobs if job.ended_at is not None and job.ended_at < cutoff]
            ran = [job for job in old if job.attempts]
            asked = ListResults([(job.uri, job.dispatch_number) for job in ran])
            results = await self._jss.request(asked) if ran else []
            gone = [job for job in old if not job.attempts]
            with store.sql.atomic():
                gone += [job for job, its in zip(ran, results, strict=True) if self._may_go(job, its, now, settings)]
            # The rows go last: after a crash, only they could lead to the rest.
            while (uris := [job.uri for job in gone if job.dispatch_number]) and not await self._jss.request(
                PurgeJobs(uris)
            ):
                pass
            for job in gone:
                await asyncio.to_thread(self._sandboxes.drop_outputs, job.owner.key, job.request, job.dispatch_number)
            store.forget(gone)
            after = jobs[-1].number
            await asyncio.sleep(0)

    def _may_go(self, job: Job, results: Results, now: float, settings: RetentionConfig) -> bool:
        assert job.ended_at is not None
        expiry = self._store.expiry
        if retention.all_collected(
            results, expiry.was_fetched(job.number, job.ended_at), job.read.of(job.dispatch_number)
        ):
            return True
        if expiry.is_kept(job.number, job.ended_at):
            return expiry.grace_is_over(job.number, now, settings)
        expiry.keep(job.number, job.ended_at, job.owner.key)
        return False

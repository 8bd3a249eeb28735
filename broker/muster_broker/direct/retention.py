"""Removing direct jobs as they grow old, with their outputs and what the JSS keeps of them."""

import asyncio
from contextlib import suppress

from muster.config.settings import RetentionConfig
from muster.errors import MusterError
from muster.messages.jss import DIGEST_PREFIXES, DropInputs, ListInputs, PurgeJobs
from muster.messages.retention import ListResults
from muster.storage import retention
from muster_broker.direct.model import Job
from muster_broker.direct.paired_jss import PairedJSS
from muster_broker.direct.sandboxes import Sandboxes
from muster_broker.direct.store import Store


class Retention:
    def __init__(self, store: Store, sandboxes: Sandboxes, jss: PairedJSS) -> None:
        self._store = store
        self._sandboxes = sandboxes
        self._jss = jss

    async def round(self, settings: RetentionConfig, wall: float) -> None:
        this_round = retention.Round(self._store.sql, settings, wall)
        with suppress(MusterError):  # The JSS is away; the next round finds the same work.
            async for jobs in this_round.pages(self._store.page, lambda job: job.number):
                await self._remove(await self._removable(jobs, this_round))
            for shelf in DIGEST_PREFIXES:  # The JSS is given a job's inputs anew for each attempt.
                await self._jss.request(DropInputs(await self._jss.request(ListInputs(shelf))))
        await retention.shrink(self._store.sql)

    async def _removable(self, jobs: list[Job], this_round: retention.Round) -> list[Job]:
        old = [job for job in jobs if job.ended_at is not None and job.ended_at < this_round.cutoff]
        removable, ran = [job for job in old if not job.attempts], [job for job in old if job.attempts]
        found = await self._jss.request(ListResults([(job.uri, job.dispatch_number) for job in ran])) if ran else []
        with self._store.sql.atomic():
            for job, results in zip(ran, found, strict=True):
                assert job.ended_at is not None
                fetched = self._store.expiry.was_fetched(job.number, job.ended_at)
                collected = retention.all_collected(results, fetched, job.read.of(job.dispatch_number))
                if this_round.may_remove(job.number, job.ended_at, job.owner.key, collected):
                    removable.append(job)
        return removable

    async def _remove(self, jobs: list[Job]) -> None:
        uris = [job.uri for job in jobs if job.dispatch_number]
        while uris and not await self._jss.request(PurgeJobs(uris)):
            pass
        for job in jobs:
            await asyncio.to_thread(self._sandboxes.drop_outputs, job.owner.key, job.request, job.dispatch_number)
        self._store.forget(jobs)  # The rows go last: after a crash, only they could lead to the rest.

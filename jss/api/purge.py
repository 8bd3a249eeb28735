"""Removing what is kept of jobs that have ended."""

import asyncio
import time

from jss.pilot.messages import STDERR, STDOUT
from jss.scheduling.scheduler import Scheduler
from jss.staging import copies
from jss.staging.sandboxes import Sandboxes
from jss.store import Store
from muster.errors import Refused
from muster.messages import jss as m
from muster.messages.retention import ListResults, Results
from muster.messages.work import OutputFile
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.storage import retention

_STEP = 500
_INPUT_GRACE = 86400.0
"""A client that was told that an input is here may take this long to submit the job that needs it."""


class Purge:
    def __init__(self, scheduler: Scheduler, store: Store, committer: Committer, sandboxes: Sandboxes) -> None:
        self._scheduler = scheduler
        self._store = store
        self._committer = committer
        self._sandboxes = sandboxes

    def handlers(self) -> Handlers:
        return {
            ListResults: self._list_results,
            m.PurgeJobs: self._purge,
            m.DropInputs: self._drop_inputs,
            m.ListInputs: self._list_inputs,
        }

    async def _list_results(self, request: ListResults) -> list[Results]:
        await self._committer.settled()
        ended = [self._store.ended(uri, dispatch_number) or (0, []) for uri, dispatch_number in request.attempts]
        return await asyncio.to_thread(lambda: [self._results(*each) for each in ended])

    def _results(self, dispatch: int, outputs: list[OutputFile]) -> Results:
        by_key, digests = {each.key: each for each in outputs}, {each.sha256 for each in outputs if each.name}

        def stream(index: int) -> tuple[int, bool]:
            if output := by_key.get(key := f"{dispatch}/0.{index}"):
                return output.size, output.sha256 in digests
            return self._sandboxes.size_of_output(key), False  # The part that arrived before the pilot was lost.

        out, err = stream(STDOUT), stream(STDERR)
        return Results(bool(digests), (out[0], err[0]), (out[1], err[1]), self._sandboxes.keeps_replaced(dispatch))

    async def _purge(self, request: m.PurgeJobs) -> bool:
        await self._committer.settled()
        # First, as nothing may be replaced for having a copy that is about to go.
        if not all(self._store.forget_rows(table, request.uris, 10 * _STEP) for table in copies.TABLES):
            return False
        if dispatches := self._store.dispatches_of(request.uris, _STEP):
            if queued := [uri for number, uri in dispatches.items() if number in self._scheduler.queue.dispatches]:
                raise Refused(f"{queued[0]} cannot be purged before it has left the JSS's queue")
            # The files go first: after a crash, only the rows could lead to them.
            await asyncio.to_thread(self._sandboxes.remove_outputs, list(dispatches))
            self._store.forget_dispatches(list(dispatches))
            return False
        if done := self._store.forget_rows("templates", request.uris, _STEP) and self._store.forget_rows(
            "events", request.uris, 10 * _STEP
        ):
            await retention.shrink(self._store.sql)
        return done

    async def _list_inputs(self, request: m.ListInputs) -> list[str]:
        return await asyncio.to_thread(self._sandboxes.unwanted_inputs, request.prefix, time.time() - _INPUT_GRACE)

    async def _drop_inputs(self, request: m.DropInputs) -> list[str]:
        dispatches = self._scheduler.queue.dispatches.values()
        known, ranges = self._scheduler.templates.known, self._scheduler.queue.ranges
        works = [each.order.work for each in dispatches] + [known[k].expander.template.work for k in ranges.templates()]
        manifests = {id(work.inputs): work.inputs for work in works}
        stored = (*manifests.values(), *(work.software_files for work in works))
        used = {file.sha256 for files in stored for file in files}.intersection(request.digests)
        free = [digest for digest in request.digests if digest not in used]
        return [*used, *await asyncio.to_thread(self._sandboxes.remove_inputs, free, time.time() - _INPUT_GRACE)]

"""Clearing away what purged jobs have left, here and in the JSS, a little at a time."""

import asyncio
from collections.abc import Awaitable, Callable

from jss.client import JSS
from muster.backoff import Backoff
from muster.errors import MusterError
from muster.messages.jss import INPUT_SHELVES, DropInputs, ListInputs, PurgeJobs
from muster.runtime.group_commit import Wakeup
from muster.storage import retention
from muster_agent.storage.store import Store

_STEP = 500
_NEXT_ROUND = 3600.0
"""An input that was asked for lately is spared, and is looked at again after this."""


class Purger:
    """What is left to do is in the database, so it goes on after a restart."""

    def __init__(self, jss: JSS, store: Store, flush: Callable[[], Awaitable[None]]) -> None:
        self._jss = jss
        self._sql = store.sql
        self._remains = store.remains
        self._flush = flush
        self._wanted, self._progress = Wakeup(), Wakeup()

    async def catch_up(self, patience: float) -> None:
        self._wanted.notify()
        await self._progress.until(lambda: not self._remains.uris(1), patience)

    async def find_strays(self) -> None:
        for shelf in INPUT_SHELVES:
            digests = await self._jss.request(ListInputs(shelf))
            for start in range(0, len(digests), _STEP):
                self._remains.note_strays(digests[start : start + _STEP])
                await asyncio.sleep(0)

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            try:
                await self.clear()
            except MusterError as error:
                await backoff.wait(error)
                continue
            backoff.reset()
            if not self._remains.uris(1):
                await self._wanted.wait(_NEXT_ROUND)

    async def clear(self) -> None:
        await self._clear_jobs()
        await self._clear_inputs()
        await retention.shrink(self._sql)

    async def _clear_jobs(self) -> None:
        while uris := self._remains.uris(_STEP):
            await self._flush()  # Or their last events would come after the purge.
            while not await self._jss.request(PurgeJobs(list(uris.values()))):
                pass
            while not self._remains.erase(list(uris), _STEP):
                await asyncio.sleep(0)
            self._progress.notify()

    async def _clear_inputs(self) -> None:
        after = ""
        while digests := self._remains.loose_inputs(after, _STEP):
            spared = await self._jss.request(DropInputs(self._remains.unneeded(digests)))
            self._remains.forget_inputs(set(digests) - set(spared))
            after = digests[-1]

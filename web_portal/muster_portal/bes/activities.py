"""The endpoint's view of its activities: the store, brought up to date from their agents."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from muster.errors import MusterError
from muster.home import Home
from muster.storage import retention
from muster.storage.database import explain
from muster_portal.access.accounts import Account
from muster_portal.bes.histories import histories
from muster_portal.bes.states import ReportedState
from muster_portal.bes.store import ActivityStore
from muster_portal.portal import Portal

T = TypeVar("T")


class Activities:
    def __init__(self, portal: Portal) -> None:
        self.portal = portal
        self.notices_due = asyncio.Event()
        """Set when there may be notices to send."""
        self._thread = ThreadPoolExecutor(1, "bes-store")
        self._opened: ActivityStore | None = None

    @property
    def endpoint(self) -> str:
        return f"{self.portal.public_url}/bes"

    async def store(self, work: Callable[[ActivityStore], T]) -> T:
        """Run `work` on the store as one transaction, off the event loop."""

        def run() -> T:
            self._opened = self._opened or ActivityStore(self.portal.folder / "bes.db")
            try:
                with self._opened.transaction():
                    return work(self._opened)
            except sqlite3.Error as error:
                raise explain(error) from None

        return await asyncio.wrap_future(self._thread.submit(run))

    async def states(self, account: Account, uris: list[str]) -> dict[str, ReportedState]:
        """The states of those uris that are the account's. An activity that has ended needs no call to its agent."""
        known = await self.store(lambda store: store.states(account.id, uris))
        ended = {uri: reported for uri, reported in known.items() if reported.state.ended}
        if not (underway := [uri for uri in known if uri not in ended]):
            return ended
        seen = await self.portal.call(account, lambda client: histories(client, underway))
        moved = await self.store(lambda store: store.record(account.id, underway, seen))
        if any(reported.state is not known[uri].state for uri, reported in moved.items()):
            self.notices_due.set()
        return ended | moved

    async def run_retention(self) -> None:
        async for settings in retention.rounds(Home(self.portal.folder.parent).config_file):
            await self.forget_old(settings.days, time.time())

    async def forget_old(self, days: float, wall: float) -> None:
        cutoff, accounts = await self.store(lambda store: store.cutoff(wall, days)), list(self.portal.accounts)
        for account in accounts:
            with suppress(MusterError):  # Its agent is away.
                stale = await self.store(partial(ActivityStore.stale, account=account.id, cutoff=cutoff))
                await self.states(account, stale)
        while await self.store(lambda store: store.forget_old(cutoff, (each.id for each in accounts))):
            pass
        while self._opened and not await asyncio.wrap_future(self._thread.submit(self._opened.shrink)):
            pass

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: self._opened and self._opened.close()))
        self._thread.shutdown()

"""The endpoint's view of its activities: the ledger, brought up to date from their agents."""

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
from muster_portal.bes.store import Ledger
from muster_portal.portal import Portal

T = TypeVar("T")


class Activities:
    def __init__(self, portal: Portal) -> None:
        self.portal = portal
        self.news = asyncio.Event()
        """Set when there may be notices to send."""
        self._thread = ThreadPoolExecutor(1, "bes-ledger")
        self._ledger: Ledger | None = None

    @property
    def endpoint(self) -> str:
        return f"{self.portal.public_url}/bes"

    async def ledger(self, work: Callable[[Ledger], T]) -> T:
        """Do this as one transaction, off the event loop."""

        def run() -> T:
            self._ledger = self._ledger or Ledger(self.portal.folder / "bes.db")
            try:
                with self._ledger.transaction():
                    return work(self._ledger)
            except sqlite3.Error as error:
                raise explain(error) from None

        return await asyncio.wrap_future(self._thread.submit(run))

    async def standings(self, account: Account, uris: list[str]) -> dict[str, ReportedState]:
        """Of those that the account has. An activity that has ended is answered without its agent."""
        known = await self.ledger(lambda ledger: ledger.standings(account.id, uris))
        ended = {uri: standing for uri, standing in known.items() if standing.state.ended}
        if not (underway := [uri for uri in known if uri not in ended]):
            return ended
        seen = await self.portal.call(account, lambda client: histories(client, underway))
        moved = await self.ledger(lambda ledger: ledger.record(account.id, underway, seen))
        if any(standing.state is not known[uri].state for uri, standing in moved.items()):
            self.news.set()
        return ended | moved

    async def forget_the_past(self) -> None:
        async for settings in retention.rounds(Home(self.portal.folder.parent).config_file):
            await self.forget_old(settings.days, time.time())

    async def forget_old(self, days: float, wall: float) -> None:
        cutoff, accounts = await self.ledger(lambda ledger: ledger.cutoff(wall, days)), list(self.portal.accounts)
        for account in accounts:
            with suppress(MusterError):  # Its agent is away.
                await self.standings(
                    account, await self.ledger(partial(Ledger.unheard_of, account=account.id, cutoff=cutoff))
                )
        while await self.ledger(lambda ledger: ledger.forget_old(cutoff, (each.id for each in accounts))):
            pass
        while self._ledger and not await asyncio.wrap_future(self._thread.submit(self._ledger.shrink)):
            pass

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: self._ledger and self._ledger.close()))
        self._thread.shutdown()

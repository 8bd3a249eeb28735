"""The two durable streams between the agent and its JSS: orders out, notices in."""

import asyncio
import time
from functools import partial

from jss.client import JSS
from muster.errors import Unreachable
from muster.messages.jss import Batch, Log, Order
from muster.runtime.group_commit import Committer, Wakeup
from muster_agent.links.retry import keep_trying
from muster_agent.scheduler import Scheduler
from muster_agent.storage.purge import Purger
from muster_agent.storage.store import Store

_PATIENCE = 60.0
_PROBE_INTERVAL = 30.0
_LINGER = 0.025


class JSSLink:
    def __init__(self, jss: JSS, scheduler: Scheduler, store: Store, committer: Committer) -> None:
        self._jss = jss
        self._scheduler = scheduler
        self._store = store
        self._committer = committer
        self._delivered = 0
        self._newest_at_start = self._due = store.outbox.newest
        self._lingering: asyncio.TimerHandle | None = None
        self._ordered = Wakeup()
        self._progress = Wakeup()
        self.purger = Purger(jss, store.purge_tables, self.flush)

    def new_orders(self, orders: list[Order]) -> None:
        """Events alone wait a moment for an order to travel with, which saves the JSS a commit."""
        if not all(type(order) is Log for order in orders):
            self._send_now()
        elif not self._lingering:
            self._lingering = asyncio.get_running_loop().call_later(_LINGER, self._send_now)

    def _send_now(self) -> None:
        if self._lingering:
            self._lingering.cancel()
        self._lingering, self._due = None, self._store.outbox.newest
        self._ordered.notify()

    async def flush(self) -> None:
        """Return once the JSS has every order, and so every event, that has been given so far."""
        await self._committer.settled()
        last = self._store.last_order()
        self._send_now()
        if not await self._progress.until(lambda: self._delivered >= last, 30):
            raise Unreachable("the JSS does not take the agent's orders; see its log")

    async def send_orders(self) -> None:
        # If the database has lost orders, the JSS would skip new ones with their numbers, and jobs would run twice.
        if await keep_trying(partial(self._jss.deliver, [])) > self._newest_at_start:
            raise self._store.sql.fell_behind()
        while True:
            if batches := self._undelivered():
                await keep_trying(partial(self._jss.deliver, batches))
                self._delivered = batches[-1].number
                self._progress.notify()
            else:
                await self._ordered.wait(_PATIENCE)

    def _undelivered(self) -> list[Batch]:
        return self._store.orders(self._delivered) if self._delivered < self._due else []

    async def receive_notices(self) -> None:
        while True:
            cursor, notices = await keep_trying(lambda: self._jss.fetch_notices(self._store.cursor, _PATIENCE))
            if notices:
                with self._committer.changing():
                    self._scheduler.on_notices(notices, cursor, time.time())
                await self._committer.commit()  # The next fetch acknowledges them.

    async def probe(self) -> None:
        while True:
            if not self._undelivered():  # Or probes would pile up while the JSS is away.
                self._scheduler.monitor.probe()
                self._committer.touch()
            await asyncio.sleep(_PROBE_INTERVAL)

"""The two durable streams between the agent and its JSS: orders out, notices in."""

import asyncio
import time
from functools import partial

from jss.client import JSS
from muster.errors import MusterError, Unreachable
from muster.messages.jss import AnyNotice, Cursor
from muster.runtime.group_commit import Committer, Wakeup
from muster_agent.api.calls import Calls
from muster_agent.links.retry import keep_trying
from muster_agent.scheduler import Scheduler
from muster_agent.storage.purge import Purger
from muster_agent.storage.store import Store

_PATIENCE = 60.0
_PROBE_INTERVAL = 30.0


class JSSLink:
    def __init__(self, jss: JSS, scheduler: Scheduler, store: Store, committer: Committer, calls: Calls) -> None:
        self._calls = calls
        self._jss = jss
        self._scheduler = scheduler
        self._store = store
        self._committer = committer
        self._delivered = 0
        """The last batch that the JSS is known to have committed."""
        self._sent = self._awaited = 0
        self._is_checked = self._is_about_to_fetch = False
        self._newest_at_start = store.outbox.newest
        self._ordered = Wakeup()
        self._progress = Wakeup()
        self.purger = Purger(jss, store.purge_tables, self.flush)

    def new_orders(self) -> None:
        """Those that follow from notices go with the request for the next notices."""
        if not self._is_about_to_fetch:
            self._ordered.notify()

    async def flush(self) -> None:
        """Return once the JSS has every order, and so every event, that has been given so far."""
        await self._committer.settled()
        last = self._store.last_order()
        if self._delivered < last:
            self._awaited = last
            self._ordered.notify()
        if not await self._progress.until(lambda: self._delivered >= last, 30):
            raise Unreachable("the JSS does not take the agent's orders; see its log")

    async def send_orders(self) -> None:
        # If the database has lost orders, the JSS would skip new ones with their numbers, and jobs would run twice.
        if await keep_trying(partial(self._jss.deliver, [])) > self._newest_at_start:
            raise self._store.sql.fell_behind()
        self._is_checked = True
        while True:
            if self._has_unsent() and (batches := self._store.orders(self._delivered)):
                await keep_trying(partial(self._jss.deliver, batches))
                self._note_delivered(batches[-1].number)
            else:
                await self._ordered.wait(_PATIENCE)

    def _has_unsent(self) -> bool:
        """Only a `Deliver` is answered as soon as its orders are committed, so those that are awaited go again."""
        return self._delivered < self._awaited or max(self._sent, self._delivered) < self._store.outbox.newest

    def _note_delivered(self, number: int) -> None:
        if number > self._delivered:
            self._delivered = number
            self._progress.notify()

    async def receive_notices(self) -> None:
        while True:
            cursor, notices = await keep_trying(self._exchange)
            if notices:
                with self._committer.changing(can_wait=True):
                    self._scheduler.on_notices(notices, cursor, time.time())
                await self._calls.hand_on_values()
                self._is_about_to_fetch = True
                await self._committer.commit()  # The next request acknowledges them.

    async def _exchange(self) -> tuple[Cursor, list[AnyNotice]]:
        """Each request has all the batches that may be lacking, so it does not matter which request arrives first."""
        self._is_about_to_fetch, before = False, self._delivered
        is_behind = self._is_checked and before < self._store.outbox.newest
        batches = self._store.orders(before) if is_behind else []
        self._sent = batches[-1].number if batches else before
        if self._has_unsent():
            self._ordered.notify()
        try:
            committed, cursor, notices = await self._jss.exchange(batches, self._store.cursor, _PATIENCE)
        except MusterError:
            self._sent = self._delivered
            self._ordered.notify()
            raise
        self._note_delivered(min(committed, batches[-1].number if batches else 0))
        return cursor, notices

    async def probe(self) -> None:
        while True:
            is_behind = self._has_unsent() and self._store.orders(self._delivered)
            if not is_behind:  # Or probes would pile up while the JSS is away.
                self._scheduler.monitor.probe()
                self._committer.touch()
            await asyncio.sleep(_PROBE_INTERVAL)

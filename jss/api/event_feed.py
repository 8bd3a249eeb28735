"""The L&B log as one stream, for clients that follow jobs' changes of state."""

import asyncio

from jss.store import Store
from muster.errors import Refused
from muster.messages.watch import FeedPage, ReadFeed
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer

_MOST_EVENTS = 500
_MOST_SCANNED = 20_000
"""The most rows to scan without yielding to the event loop."""


class EventFeed:
    def __init__(self, store: Store, committer: Committer) -> None:
        self._store = store
        self._committer = committer

    def handlers(self) -> Handlers:
        return {ReadFeed: self._read}

    async def _read(self, request: ReadFeed) -> FeedPage:
        await self._committer.settled()
        clock = asyncio.get_running_loop().time
        cursor, deadline = self._start(request), clock() + request.patience
        while True:
            last = self._store.log.last_number()
            end = min(cursor + _MOST_SCANNED, last)
            events = self._store.log.of_agent(cursor, end, request.kinds, request.jobs, _MOST_EVENTS)
            cursor = events[-1].sequence if len(events) == _MOST_EVENTS else end
            if events or cursor < last or clock() >= deadline:
                return FeedPage(events, cursor, cursor < last)
            await self._committer.next_change(deadline - clock())

    def _start(self, request: ReadFeed) -> int:
        last = self._store.log.last_number()
        if request.after is None:
            first = self._store.log.first_number(request.jobs or [])
            return first - 1 if first else last
        if request.after > last:
            raise Refused(f"the cursor {request.after} is not of this home's log, which ends at {last}; start afresh")
        return request.after

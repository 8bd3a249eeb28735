"""Ads from the VO's information sources, read in the background."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from jdl import JDLError
from muster.config.broker import Source
from muster.messages.sources import ListSources, Sources
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Wakeup
from muster_broker.context import Context
from muster_broker.information.announcements import Resource
from muster_broker.information.glue.feed import Feed

if TYPE_CHECKING:
    from muster_broker.information.glue.fetching import Answer
    from muster_broker.information.glue.merging import Merged

log = logging.getLogger("broker")

_TICK = 0.5
_FILE_GRACE = 3.0
_SERVER_GRACE = 1.0
"""How long after a reading began a request may wait for it. All requests in that time share the one wait."""

_Plan = tuple[tuple[tuple[object, bool], ...], tuple[str, ...]]
"""All that a merge depends on: the readings, best first, with whether each is stale; and the VO's list."""


class SourceReader:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._feeds: dict[str, Feed] = {}
        self._resources: Mapping[str, Resource] = {}
        self._unlisted: list[str] = []
        self._unpublished: list[str] = []
        self._plan: _Plan = ((), ())
        self._merging = False
        self._awaited_until = 0.0
        """Until when a request may wait for the merge."""
        self._progress = Wakeup()

    def handlers(self) -> Handlers:
        return {ListSources: self._list}

    async def run(self) -> None:
        while True:
            self._advance()
            if self._feeds:
                await asyncio.sleep(_TICK)
            else:
                await self._context.news.wait(3600)

    async def ready(self) -> None:
        """Wait a moment for sources that were configured just now, and for local files that have changed."""
        asked = time.monotonic()
        self._advance()
        for feed in list(self._feeds.values()):
            if feed.local or feed.untried:
                await self._await_reading(feed)
            # A reading that began before the request may have missed an edit.
            if feed.local and not feed.busy and feed.asked < asked:
                self._read(feed)
                await self._await_reading(feed)
        await self._progress.until(lambda: not self._merging, self._awaited_until - time.monotonic())

    def resources(self) -> Mapping[str, Resource]:
        """The published resources, by computing element. The mapping is never changed, only replaced."""
        return self._resources

    async def _await_reading(self, feed: Feed) -> None:
        began = feed.asked
        patience = began + (_FILE_GRACE if feed.local else _SERVER_GRACE) - time.monotonic()
        await self._progress.until(lambda: not feed.busy or feed.asked != began, patience)

    async def _list(self, request: ListSources) -> Sources:
        await self.ready()
        statuses = [feed.status(time.monotonic()) for feed in self._feeds.values()]
        return Sources(statuses, len(self._resources), self._unlisted, self._unpublished)

    def _advance(self) -> None:
        sources = {source.url: source for source in self._context.settings.broker.sources}
        self._feeds = {url: self._feeds.get(url) or Feed(source) for url, source in sources.items()}
        for url, feed in self._feeds.items():
            feed.source = sources[url]
            if feed.due(time.monotonic()):
                self._read(feed)
        self._merge()

    def _read(self, feed: Feed) -> None:
        feed.begin(time.monotonic())
        _in_thread(partial(self._fetch, feed, feed.source, feed.answer))

    def _fetch(self, feed: Feed, source: Source, last: "Answer | None") -> Callable[[], None]:
        from muster_broker.information.glue.fetching import fetch

        try:
            outcome: Answer | str = fetch(
                source.url, self._context.lifecycle.home.config_file.parent, source.timeout, last
            )
        except JDLError as error:
            outcome = f"line {error.line}: {error.message}" if error.line else error.message
        except Exception as error:
            log.exception("reading %s", source.url)
            outcome = f"it could not be read: {error!r}"
        return partial(self._take, feed, outcome)

    def _take(self, feed: Feed, outcome: "Answer | str") -> None:
        if isinstance(outcome, str):
            if outcome != feed.error:
                log.warning("%s: %s", feed.source.url, outcome)
            feed.fail(outcome)
        else:
            if (flaws := outcome.reading.flaws) and not (feed.answer and feed.answer.reading.flaws == flaws):
                log.warning("%s: %d bad records, which `muster sources` lists", feed.source.url, len(flaws))
            feed.succeed(outcome, time.monotonic())
        self._merge()
        self._progress.notify()

    def _merge(self) -> None:
        now = time.monotonic()
        states = [(feed.answer, feed.state(now)) for feed in self._feeds.values()]
        held = [(answer, state == "stale") for answer, state in states if answer and state != "expired"]
        held.sort(key=lambda each: (each[1], -each[0].dated))
        readings, listed = [(answer.reading, stale) for answer, stale in held], self._context.settings.broker.resources
        if self._merging or (plan := (tuple(readings), listed)) == self._plan:
            return
        self._plan, self._merging, self._awaited_until = plan, True, now + _SERVER_GRACE

        def work() -> Callable[[], None]:
            from muster_broker.information.glue.merging import merge

            return partial(self._adopt, merge(readings, listed, self._resources))

        _in_thread(work)

    def _adopt(self, merged: "Merged") -> None:
        changed = merged.resources is not self._resources
        self._resources, self._unlisted, self._unpublished = merged
        self._merging = False
        if changed:
            self._context.changed()
        self._merge()
        self._progress.notify()


def _in_thread(work: Callable[[], Callable[[], None]]) -> None:
    """Do `work` off the loop, and what it returns on it. A pool's threads would keep the broker from stopping."""
    loop = asyncio.get_running_loop()

    def run() -> None:
        conclude = work()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(conclude)

    threading.Thread(target=run, name="source", daemon=True).start()

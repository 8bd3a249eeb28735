"""The broker as a daemon: private to one home, or shared by the members that its administrator admits."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from muster.home import BROKER
from muster.messages import broker as m
from muster.rpc.addresses import bindable
from muster.rpc.server import Handlers, Server
from muster.rpc.wire import MAX_MESSAGE
from muster.runtime.daemon import Lifecycle
from muster_broker.calendar.handlers import CalendarHandlers
from muster_broker.calendar.resources import ResourceDirectory
from muster_broker.context import Context
from muster_broker.direct.handlers import DirectHandlers
from muster_broker.federation.handlers import Federation
from muster_broker.information.announcements import Announcements
from muster_broker.information.sources import SourceReader
from muster_broker.matching.handlers import Matching
from muster_broker.membership import Membership
from muster_broker.replicas.catalogue import Catalogue

_LARGEST_REQUEST = 4 << 20
"""The limit for a member's request. On a private broker, a large one harms only its owner."""


class Daemon:
    def __init__(self, lifecycle: Lifecycle, shared: bool) -> None:
        self._lifecycle = lifecycle
        self._context = context = Context(lifecycle, shared)
        self._membership = membership = Membership(context)
        self._announcements = Announcements()
        sources = SourceReader(context)
        self._federation = federation = Federation(context, membership, sources.resources)
        catalogue = Catalogue(context, membership, federation)
        directory = ResourceDirectory(context, federation, self._announcements, sources)
        self._calendar = calendar = CalendarHandlers(context, membership, federation, directory)
        matching = Matching(context, membership, self._announcements, sources, federation, catalogue, calendar)
        direct = DirectHandlers(context, membership, matching, calendar)
        self._tasks = (sources.run, federation.run, catalogue.run, direct.run, calendar.run_retention, self._sweep)
        federated = {**calendar.handlers(), **catalogue.handlers()}
        self._handlers: Handlers = {
            m.Hello: self._hello,
            m.AwaitNews: self._await_news,
            **matching.handlers(),
            **sources.handlers(),
            **direct.handlers(),
            **federated,
            **federation.handlers(federated),
        }

    async def run(self) -> None:
        handlers = {kind: partial(self._handle, handler) for kind, handler in self._handlers.items()}
        shared = self._context.shared
        server = Server(handlers, _LARGEST_REQUEST if shared else MAX_MESSAGE)
        try:
            if shared:
                server.listen(bindable(shared.listen_address()), shared.identity(), self._membership.admits)
            else:
                server.listen_locally(self._lifecycle.home.socket(BROKER))
            for task in self._tasks:
                self._lifecycle.spawn(task())
            await self._lifecycle.serve()
        finally:
            server.close()

    async def _handle(self, handler: Callable[[Any], Awaitable[object]], request: object) -> object:
        self._context.refresh()
        return await handler(request)

    async def _hello(self, request: m.Hello) -> str:
        return self._membership.current().name

    async def _await_news(self, request: m.AwaitNews) -> m.News:
        context, member = self._context, self._membership.current()
        await context.news.until(lambda: context.revision != request.known, request.patience)
        brokers = tuple(self._federation.vo_brokers().values())
        return m.News(context.revision, brokers, self._calendar.owning_brokers(member))

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._context.refresh()
            self._announcements.sweep(time.monotonic())

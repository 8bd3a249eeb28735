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
from muster_broker.calendar import CalendarDesk, Directory
from muster_broker.context import Office
from muster_broker.direct import DirectDesk
from muster_broker.federation import Federation
from muster_broker.information.announcements import Information
from muster_broker.information.sources import Harvest
from muster_broker.matching.handlers import Matching
from muster_broker.membership import Membership
from muster_broker.replicas.catalogue import Catalogue

_LARGEST_REQUEST = 4 << 20
"""From a member. A private broker has only its owner to suffer from a large one."""


class Daemon:
    def __init__(self, lifecycle: Lifecycle, shared: bool) -> None:
        self._life = lifecycle
        self._office = office = Office(lifecycle, shared)
        self._membership = membership = Membership(office)
        self._information = Information()
        harvest = Harvest(office)
        self._federation = federation = Federation(office, membership, harvest.resources)
        catalogue = Catalogue(office, membership, federation)
        directory = Directory(office, federation, self._information, harvest)
        self._calendar = calendar = CalendarDesk(office, membership, federation, directory)
        matching = Matching(office, membership, self._information, harvest, federation, catalogue, calendar)
        direct = DirectDesk(office, membership, matching, calendar.sync)
        self._tasks = (harvest.run, federation.run, catalogue.run, direct.run, calendar.forget_the_past, self._tend)
        federated = {**calendar.handlers(), **catalogue.handlers()}
        self._handlers: Handlers = {
            m.Hello: self._hello,
            m.AwaitNews: self._await_news,
            **matching.handlers(),
            **harvest.handlers(),
            **direct.handlers(),
            **federated,
            **federation.handlers(federated),
        }

    async def run(self) -> None:
        handlers = {kind: partial(self._handle, handler) for kind, handler in self._handlers.items()}
        shared = self._office.shared
        server = Server(handlers, _LARGEST_REQUEST if shared else MAX_MESSAGE)
        try:
            if shared:
                server.listen(bindable(shared.listen_address()), shared.identity(), self._membership.admits)
            else:
                server.listen_locally(self._life.home.socket(BROKER))
            for task in self._tasks:
                self._life.spawn(task())
            await self._life.serve()
        finally:
            server.close()

    async def _handle(self, handler: Callable[[Any], Awaitable[object]], request: object) -> object:
        self._office.refresh()
        return await handler(request)

    async def _hello(self, request: m.Hello) -> str:
        return self._membership.current().name

    async def _await_news(self, request: m.AwaitNews) -> m.News:
        office, member = self._office, self._membership.current()
        await office.news.until(lambda: office.edition != request.known, request.patience)
        return m.News(office.edition, tuple(self._federation.fellows().values()), self._calendar.owning_brokers(member))

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._office.refresh()
            self._information.sweep(time.monotonic())

"""Telling each owning broker of the leases that the agent wants and holds, and sending it pending messages."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from jss.client import JSS
from muster.backoff import Backoff
from muster.errors import MusterError, NotAuthorized, Refused
from muster.messages.calendar import LeaseReport, Sync
from muster.messages.data import AddReplicas
from muster.messages.jss import ListPilots
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Committer, Wakeup
from muster_agent.leases import Statement
from muster_agent.links.broker import BrokerLink
from muster_agent.links.retry import keep_trying
from muster_agent.model import NewReplicas, UnconfirmedLease
from muster_agent.scheduler import Scheduler
from muster_agent.storage.store import Store

log = logging.getLogger("calendar")

_PATIENCE = 30.0
_WHILE_HOLDING = 4.0
"""Less than the margin that a broker gives a lease beyond its WallTime, which each statement renews."""
_TO_END_A_JOB = 7.0
"""More than a pilot allows between SIGTERM and SIGKILL."""
_NOTHING: Statement = [], []


class CalendarLink:
    def __init__(
        self,
        lifecycle: Lifecycle,
        store: Store,
        scheduler: Scheduler,
        committer: Committer,
        broker: BrokerLink,
        jss: JSS,
    ) -> None:
        self._life = lifecycle
        self._store = store
        self._leases, self._queue = scheduler.leases, scheduler.queue
        self._committer = committer
        self._broker = broker
        self._jss = jss
        self._statements: dict[str, Statement] = {}
        """As they stood at the last commit: nothing is given back before its job's end is on disk."""
        self._changed = Wakeup()
        self._followed: set[str] = set()
        self._requests = itertools.count()
        self._registering = asyncio.Lock()

    @cached_property
    def _epoch(self) -> float:
        return self._store.new_epoch(time.time())

    def committed(self) -> None:
        if (statements := self._leases.statements()) != self._statements:
            self._statements = statements
            self._changed.notify()
            for owning_broker in statements.keys() - self._followed:
                self._followed.add(owning_broker)
                self._life.spawn(self._follow(owning_broker))

    async def _follow(self, owning_broker: str) -> None:
        backoff, known = Backoff(), ""
        while True:
            statement, last = self._statements.get(owning_broker, _NOTHING), owning_broker not in self._statements
            patience = 0 if last else _WHILE_HOLDING if statement[1] else _PATIENCE
            holder, version = f"{self._store.uri_prefix} {owning_broker}", (self._epoch, next(self._requests))
            request, asked_at = Sync(holder, version, *statement, known, patience, owning_broker), time.time()
            try:
                report = await self._until_outdated(request, statement)
            except MusterError as error:
                with self._committer.changing():
                    self._leases.on_unreachable(owning_broker, statement, str(error))
                await backoff.wait(error)
                continue
            backoff.reset()
            if report:
                known = report.revision
                with self._committer.changing():
                    self._leases.on_report(owning_broker, statement, report, asked_at, time.time())
                await self._committer.commit()
                if last and owning_broker not in self._statements:
                    self._followed.remove(owning_broker)
                    return

    async def _until_outdated(self, request: Sync, statement: Statement) -> LeaseReport | None:
        def outdated() -> bool:
            return self._statements.get(request.owning_broker, _NOTHING) != statement

        call = asyncio.ensure_future(self._broker.forward(request, request.patience))
        change = asyncio.ensure_future(self._changed.until(outdated, 2 * _PATIENCE))
        try:
            await asyncio.wait((call, change), return_when=asyncio.FIRST_COMPLETED)
            # An answer that is ready at once is worth a moment, or a busy queue would never hear one.
            await asyncio.wait([call], timeout=0.02)
            return call.result() if call.done() else None
        finally:
            call.cancel()
            change.cancel()

    async def confirm_ends(self) -> None:
        """A job that was given up has ended once every pilot at its sites has been in touch for long enough."""
        in_touch: set[str] = set()
        while True:
            await self._committer.committed.until(self._unconfirmed, _PATIENCE)
            if not (messages := self._unconfirmed()):
                continue
            with suppress(MusterError):
                doubtful = {p.site for p in await self._jss.request(ListPilots()) if p.state in ("silent", "leaving")}
                heard = {key for key, message in messages.items() if not doubtful.intersection(message.sites)}
                with self._committer.changing():
                    for key in heard & in_touch & self._queue.for_brokers.keys():
                        held = replace(messages[key].held, over=True)
                        self._queue.set_message(key, replace(messages[key], held=held))
                in_touch = heard
            await asyncio.sleep(_TO_END_A_JOB)

    def _unconfirmed(self) -> dict[str, UnconfirmedLease]:
        messages = self._queue.for_brokers.items()
        return {key: each for key, each in messages if isinstance(each, UnconfirmedLease) and not each.held.over}

    async def register_replicas(self) -> None:
        while True:
            await self._committer.committed.until(self._new_replicas, _PATIENCE)
            await keep_trying(self._register)

    async def catch_up(self) -> None:
        """Register jobs' new replicas now, so that the command that follows a job's end finds them."""
        with suppress(MusterError):
            await self._register()

    def _new_replicas(self) -> dict[str, NewReplicas]:
        return {key: message for key, message in self._queue.for_brokers.items() if isinstance(message, NewReplicas)}

    async def _register(self) -> None:
        async with self._registering:
            for key, message in self._new_replicas().items():
                try:
                    await self._broker.tell(AddReplicas(list(message.replicas), message.vo))
                except Refused as refusal:
                    if isinstance(refusal, NotAuthorized):
                        raise
                    uri = key.partition(" ")[0]
                    about = {"job": self._queue.id_in(uri), "uri": uri}
                    log.warning("the catalogue refused a job's data: %s", refusal, extra=about)
                with self._committer.changing():
                    self._queue.set_message(key, None)

"""The pilot proper: it takes orders, shares out its slots, and decides when to leave."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import signal
import threading
import time
from asyncio import sslproto
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from jss.pilot import messages as m
from jss.pilot.capacity.cores import Cores, topology
from jss.pilot.capacity.measurement import measure
from jss.pilot.capacity.memory_guard import MemoryGuard
from jss.pilot.connection.file_transfer import FileTransfer
from jss.pilot.connection.link import ControlLink, PilotRejected
from jss.pilot.deadline import Timeouts
from jss.pilot.eviction import EvictionWarning
from jss.pilot.files.job_inputs import PilotInputs
from jss.pilot.files.stage_in import InputCache
from jss.pilot.files.stage_out import Parcel
from jss.pilot.followers import Followers
from jss.pilot.job import temporary
from jss.pilot.job.context import PilotContext
from jss.pilot.job.execution import Execution
from jss.pilot.job.line import AHEAD_TIMEOUT, Line
from jss.pilot.job.scratch import ScratchPool
from jss.pilot.job.workspace import site_environment
from jss.pilot.process import tree
from jss.pilot.process.keeper_pool import KeeperPool
from jss.pilot.spool import LEFT, Result, Spool
from muster.files.landing import remove_tree

log = logging.getLogger("pilot")
T = TypeVar("T")

_YOUNG_OBJECTS = 10_000
"""A batch of orders has thousands, and they are freed without a collection."""
_TLS_BUFFER = 1 << 16
"""Python 3.11 and later hold four times as much for each connection, and are no faster for it."""
_EXIT_TIMEOUT = 30
_LEAST_WAIT = 20.0
"""However short the site's `idle`, a JSS gets this long to come back."""


def main(folder: str) -> int:
    logging.basicConfig(level=logging.INFO, format="pilot: %(message)s")
    logging.raiseExceptions = False  # On a full disk, a line is lost without a traceback in its place.

    sslproto.SSLProtocol.max_size = _TLS_BUFFER
    gc.collect()
    gc.freeze()  # The modules need never be looked through again.
    gc.set_threshold(_YOUNG_OBJECTS)

    async def serve() -> int:
        asyncio.get_running_loop().set_default_executor(_Threads())
        pilot = Pilot(Spool(folder))
        pilot.eviction_warning.listen()
        tree.shed_memory()
        return await pilot.run()

    try:
        return asyncio.run(serve())
    except OSError as error:
        log.error("%s", error)
        return 1


class _Threads(ThreadPoolExecutor):
    """For work that blocks on a disk. If `ulimit -u` allows no more threads, the caller does the work itself."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        future: Future[T] = Future()
        once = threading.Lock()

        def work() -> None:
            if once.acquire(blocking=False) and future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **options))
                except BaseException as error:
                    future.set_exception(error)

        try:
            super().submit(work)
        except RuntimeError:  # The work has been queued all the same.
            work()
        return future


class Pilot:
    def __init__(self, spool: Spool) -> None:
        spool.begin()
        os.makedirs(spool.path("jobs"), exist_ok=True)
        self._spool = spool
        self._site = site_environment()
        self._capacity = measure(spool.ticket, self._site)
        self._free = self._capacity.cpus
        self._cores = Cores(topology(self._capacity.own_cpus))
        self._memory_taken = 0
        """The shares of the attempts that have a slot. One that is frozen keeps its memory."""
        self._executions: dict[int, Execution] = {}
        self._queue = Line(self._give_back_all)
        self._running: set[Execution] = set()
        self._yielding: dict[Execution, m.Freeze] = {}
        """Frozen attempts whose CPUs count as free."""
        self._deliveries: dict[Execution, asyncio.Future[None] | None] = {}
        self._tasks: set[asyncio.Future[None]] = set()
        self._console_task: asyncio.Future[None] | None = None
        self._temporary_prefix = temporary.choose_prefix(spool.folder, self._site)
        self._scratches = ScratchPool(spool.path("jobs"), self._temporary_prefix)
        self._jss_closed = self._dismissed = self._rejected = False
        self._expires = self._capacity.expires
        self._loop = asyncio.get_running_loop()
        self._leave: asyncio.Future[str] = self._loop.create_future()
        self._link = ControlLink(spool.ticket, self._hello_fields, self._on_connect, self._on_message, self._backlog)
        self._followers = Followers(self._accept, self._link.send)
        self._follower_timeouts = Timeouts(AHEAD_TIMEOUT, self._followers.give_back)
        transfer = FileTransfer(spool.ticket)
        cache = InputCache(spool.path("cache"), transfer, self._queue.orders)
        inputs = PilotInputs(cache, spool.path("jobs"), self._capacity.cpus)
        self._guard = MemoryGuard(self._capacity, self._running, spool)
        keepers = KeeperPool(spool.folder, spool.lock, self._capacity.cpus, self._guard.review, self._capacity.memory)
        self.eviction_warning = EvictionWarning()
        self._context = PilotContext(
            self._link, transfer, inputs, keepers, spool, self._scratches, self.eviction_warning, self._site
        )
        if spool.ticket.lease:
            keepers.renew(0)
        self._handlers: dict[type, Callable[[Any, Execution], None]] = {
            **dict.fromkeys((m.Survey, m.Prepare, m.Launch, m.Conclude), self._pass_to_part),
            m.Renewed: lambda _, execution: execution.refresh_credentials(),
            m.Recall: self._recall,
            m.Kill: self._kill,
            m.Freeze: self._freeze,
            m.Signal: lambda order, execution: execution.processes.signal(order.number),
            m.Extend: lambda order, execution: execution.limits.extend(order.wall_time),
            m.Forget: lambda _, execution: self._forget(execution),
        }

    async def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            self._loop.add_signal_handler(number, self._on_signal, number)
        if self._expires:
            self._loop.call_later(self._expires - time.monotonic(), self._leave_because, "its wall time is over")
        self._spawn(self._link.run())
        self._spawn(self._watch_idleness())
        try:
            log.info("leaving: %s", await self._leave)
        except PilotRejected as refusal:
            log.error("the JSS refused this pilot: %s", refusal)
            self._rejected = not self._executions
            return 1
        finally:
            # Jobs that still run stay in the journal as cut off by the pilot's end, which is the truth.
            self._context.keepers.close()
            self._context.transfer.close()
            self._clean_spool()
            signal.alarm(_EXIT_TIMEOUT)  # Whatever hangs from here on, it will not keep the allocation.
            temporary.remove_all(self._temporary_prefix)
            self._context.leave_site_cache()
        return 0

    def _clean_spool(self) -> None:
        """Leave only what a collector needs: nobody else may be able to reach this folder."""
        remove_tree(self._spool.path("cache"))
        with suppress(OSError):
            self._spool.prune()
        self._spool.close()
        # HTCondor removes its own scratch folder, and holds a job that has taken its output away.
        if self._rejected and not self._spool.folder.startswith(self._site.get("_CONDOR_SCRATCH_DIR", "\0")):
            remove_tree(self._spool.folder)
        elif self._dismissed:
            for name in set(os.listdir(self._spool.folder)) - {LEFT}:
                with suppress(OSError):
                    (remove_tree if os.path.isdir(self._spool.path(name)) else os.unlink)(self._spool.path(name))

    def _hello_fields(self) -> dict[str, Any]:
        capacity = self._capacity
        measured = {"cpus": capacity.cpus, "memory": capacity.memory, "gpus": capacity.gpus}
        return {
            **(measured if self._spool.ticket.allocated_by else {}),
            "attempts": [*self._executions, *self._followers.waiting],
            "incarnation": self._spool.incarnation,
            "node": os.environ.get("SLURMD_NODENAME", ""),
            "remaining": self._expires and self._expires - time.monotonic(),
        }

    def _backlog(self) -> int:
        return len(self._queue)

    def _on_signal(self, number: signal.Signals) -> None:
        if not self._leave.done():
            self._guard.pilot_signalled()
        self._leave_because(f"it was sent {number.name}")

    def _leave_because(self, reason: str) -> None:
        if not self._leave.done():
            self._leave.set_result(reason)

    def _spawn(self, work: Any) -> asyncio.Future[None]:
        task: asyncio.Future[None] = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Future[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._leave.done():
            self._leave.set_exception(error)

    async def _watch_idleness(self) -> None:
        """While connected, the JSS says when to leave. Otherwise the pilot leaves once it has been idle."""
        busy_at = time.monotonic()
        while True:
            await asyncio.sleep(0.25 if self._link.down_since or self._jss_closed else 2)
            self._scratches.review()
            self._context.inputs.review()
            if self._link.down_since is not None:
                self._resume_while_disconnected()
            if any(execution.started_at for execution in self._running):
                busy_at = time.monotonic()
            elif self._link.down_since is not None and self._link.last_error:
                timeout = 0 if self._jss_closed else max(self._spool.ticket.idle, _LEAST_WAIT)
                if time.monotonic() - max(busy_at, self._link.down_since) >= timeout:
                    self._leave_because(f"nothing to do, and {self._link.last_error}")

    def _resume_while_disconnected(self) -> None:
        """Resume pre-empted jobs whose CPUs are free. Those of a parallel job that needs the JSS to start count too."""
        stuck = sum(each.order.cpus for each in self._running if each.order.world and not each.started_at)
        for execution, order in list(self._yielding.items()):
            if not order.paused and execution.order.cpus <= self._free + stuck:
                self._freeze(m.Freeze(order.attempt, frozen=False), execution)
                if len(execution.order.world) > 1:  # Its other parts may still be frozen.
                    execution.processes.stop_clock()

    def _on_connect(self, listed: list[int]) -> None:
        self._jss_closed = False
        if self._console_task:  # Whatever broke the control link has most likely broken the console's too.
            self._console_task.cancel()
        given_back = set(listed) - {*self._executions, *self._followers.waiting}  # While we were connecting.
        for attempt in sorted(given_back, reverse=True):
            self._link.send(m.Returned(attempt))
        for execution in self._executions.values():
            execution.refresh_credentials()
            for message in execution.reports:
                self._link.send(message)

    def _on_message(self, message: Any) -> None:
        if isinstance(message, m.Run):
            (self._follow if message.after else self._accept)(message)
        elif isinstance(message, m.Ping):
            self._renew_lease(message)
        elif isinstance(message, m.Exit):
            self._dismissed = True
            self._leave_because("the JSS has no more use for it")
        elif isinstance(message, m.Summon):
            self._open_console()
        elif isinstance(message, m.Closing):
            self._jss_closed = True
            self._followers.give_back(self._followers.waiting)
        elif (handler := self._handlers.get(type(message))) and message.attempt in self._executions:
            handler(message, self._executions[message.attempt])
        elif handler and message.attempt in self._followers.waiting:
            self._followers.give_back([message.attempt])  # Whatever has changed, the JSS can see to it.
        elif isinstance(message, m.Kill):
            log.info("dropped a stale Kill for attempt %d", message.attempt)

    def _renew_lease(self, echo: m.Ping) -> None:
        """The silence limit counts from when the ping was sent, before the JSS heard it, however late the echo."""
        if (lease := self._spool.ticket.lease) and echo.sent:
            self._context.keepers.renew(echo.sent + lease)
            self._fill_slots()

    def _open_console(self) -> None:
        from jss.pilot.console.handlers import serve_console  # Most pilots never need it.

        if not self._console_task or self._console_task.done():
            self._console_task = self._spawn(serve_console(self._spool.ticket, self._executions))

    def _accept(self, order: m.Run) -> None:
        if order.attempt in self._executions:
            return
        execution = self._executions[order.attempt] = Execution(order, self._context)
        self._queue.append(execution)
        self._fill_slots()

    def _follow(self, order: m.Run) -> None:
        parent = self._executions.get(order.after)
        self._follower_timeouts.discard(order.attempt)
        self._follower_timeouts.add(order.attempt)
        self._followers.add(order, parent.reports if parent else None)

    def _fill_slots(self) -> None:
        while execution := self._admit():
            self._spawn(self._work(execution))

    def _admit(self) -> Execution | None:
        """Give the next attempt its slot, if there is room for it."""
        if self._free <= 0 and self._running:
            return None
        execution = self._next_queued()
        if not (execution and self._has_cpus(execution) and self._has_memory(execution)):
            return None
        self._queue.remove(execution)
        self._take_cpus(execution)
        self._memory_taken += execution.order.memory_share
        self._running.add(execution)
        return execution

    def _next_queued(self) -> Execution | None:
        """Work that was sent ahead gets no CPUs that were yielded, and holds nothing up while it lacks memory."""
        if not (first := self._queue.first()) or self._context.keepers.lease_ends <= time.monotonic():
            return None
        return self._queue.first_placed() if self._yielding or not self._has_memory(first) else first

    def _has_cpus(self, execution: Execution) -> bool:
        return execution.order.cpus <= self._free or not self._running

    def _has_memory(self, execution: Execution) -> bool:
        memory, share = self._capacity.memory, execution.order.memory_share
        return not (memory and share and self._running) or self._memory_taken + share <= memory

    def _freeze(self, order: m.Freeze, execution: Execution) -> None:
        if order.frozen and execution in self._queue:
            self._give_back(execution)
            return
        if execution in self._running:
            had_yielded = self._yielding.pop(execution, None)
            if order.yields:
                self._yielding[execution] = order
            if order.yields and not had_yielded:
                self._release_cpus(execution)
            elif had_yielded and not order.yields:
                self._take_cpus(execution)
        execution.freeze(order.frozen)
        self._fill_slots()

    def _take_cpus(self, execution: Execution) -> None:
        self._free -= execution.order.cpus
        execution.processes.bind(self._cores.take(execution.order.cpus, execution.processes.cpus))

    def _release_cpus(self, execution: Execution) -> None:
        self._free += execution.order.cpus
        self._cores.give_back(execution.processes.cpus)

    async def _work(self, execution: Execution | None) -> None:
        """Run an attempt, and then each that takes its place: a task for each would cost a pass of the event loop."""
        while execution:
            result = await execution.run()
            if self._leave.done():
                return
            self._vacate(execution, result)
            successor = self._admit()
            self._fill_slots()
            self._hand_over(execution, result)
            if (first := self._queue.first()) and not first.is_prepared:
                self._loop.call_soon(self._queue.prepare)
            execution = successor

    def _vacate(self, execution: Execution, result: Result) -> None:
        self._running.remove(execution)
        self._memory_taken -= execution.order.memory_share
        if not self._yielding.pop(execution, None):
            self._release_cpus(execution)
        if result.report.cause == m.Cause.FAULT and not result.report.started:  # The next might fare no better.
            self._give_back_all(self._queue.sent_ahead())

    def _hand_over(self, execution: Execution, result: Result) -> None:
        if self._executions.get(execution.order.attempt) is not execution:
            self._clear(execution)
        elif execution.recalled:
            self._deliveries[execution] = None
            self._give_back(execution)
        elif (parcel := Parcel(result)).uploads:
            self._deliveries[execution] = self._spawn(self._deliver(execution, parcel))
        else:
            self._deliveries[execution] = None
            self._report_end(execution, parcel.report)

    async def _deliver(self, execution: Execution, parcel: Parcel) -> None:
        self._report_end(execution, await parcel.upload(self._context.transfer))

    def _report_end(self, execution: Execution, report: m.Finished) -> None:
        if goes_on := self._followers.parent_ended(report):
            self._link.hold()
        execution.report(report, is_urgent=not (goes_on or self._queue))

    def _pass_to_part(self, order: object, execution: Execution) -> None:
        if execution.part:
            execution.part.tell(order)

    def _kill(self, order: m.Kill, execution: Execution) -> None:
        if execution in self._queue:
            self._give_back(execution)
        else:
            delay = order.delay if execution.started_at else 0
            self._loop.call_later(delay, execution.stop, order.stage_out)

    def _recall(self, order: m.Recall, execution: Execution) -> None:
        if execution in self._queue:
            self._give_back(execution)
        elif execution in self._running and execution.started_at is None and not order.only_in_line:
            execution.recalled = True  # Returned once its prologue has ended, which might overlap the next one.
            execution.stop()

    def _give_back(self, execution: Execution) -> None:
        self._forget(execution)
        self._link.send(m.Returned(execution.order.attempt))

    def _give_back_all(self, waiting: list[Execution]) -> None:
        """All leave the queue first, so that none takes a slot meanwhile."""
        for execution in waiting:
            self._queue.remove(execution)
            self._deliveries[execution] = None
        for execution in waiting:
            self._give_back(execution)
        self._fill_slots()

    def _forget(self, execution: Execution) -> None:
        self._followers.give_back_after(execution.order.attempt)
        del self._executions[execution.order.attempt]
        if execution in self._deliveries:
            if delivery := self._deliveries.pop(execution):
                delivery.cancel()
            self._clear(execution)
        elif execution in self._running:
            execution.stop()
        else:
            self._queue.remove(execution)
            self._clear(execution)
            self._fill_slots()

    def _clear(self, execution: Execution) -> None:
        execution.clear()
        if execution.order.attempt not in self._executions:
            self._spool.forget(execution.order.attempt)

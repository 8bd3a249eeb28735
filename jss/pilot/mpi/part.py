"""One pilot's part in a parallel job: meeting the other parts, and then running its share.

mpiexec can hang, or exit with 0, when a proxy dies. So every part reports what it saw itself,
and the JSS weighs the reports.
"""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from jss.pilot.errors import Fault
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Cause, Conclude, Finished, Launch, Prepare, Ready, Report, Run, Staged, Survey, Surveyed
from jss.pilot.mpi import network
from jss.pilot.mpi.choice import WrongMpi, choose
from jss.pilot.mpi.launchers import LAUNCHERS, Launcher
from jss.pilot.mpi.ranks import Ranks
from jss.pilot.process.job_processes import JobProcesses
from jss.pilot.process.keeper_pool import Process, signal_name
from jss.pilot.process.spawning import which
from jss.pilot.process.tree import Profile
from jss.pilot.steps import parallel, waiting
from jss.pilot.steps.job import VARIABLE, Job

T = TypeVar("T")

_SETTLE = 2
"""How long the rest of a failed world has to end by itself, and to flush its output."""
_LINGER = 10
_START_UP = 120


class Stopped(Exception):
    pass


async def _first(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def _reach_all(survey: Survey) -> list[list[str]]:
    """A task of its own, as a `gather` that is cancelled and never awaited leaves a traceback in the log."""
    return await asyncio.gather(*map(network.reach, survey.peers))


class Part:
    def __init__(
        self, order: Run, workspace: Workspace, processes: JobProcesses, slots: Job, report: Callable[[Report], None]
    ) -> None:
        loop = asyncio.get_running_loop()
        self._order = order
        self._workspace = workspace
        self._processes = processes
        self._slots = slots
        self._report = report
        self._orders: dict[type, asyncio.Future[Any]] = {
            kind: loop.create_future() for kind in (Survey, Prepare, Launch, Conclude)
        }
        self._stopped: asyncio.Future[None] = loop.create_future()
        self._ranks = Ranks(order, workspace)
        self._bandwidths: dict[str, float] = {}
        self._mpiexec: Process | None = None
        self._proxy: Process | None = None

    @property
    def has_ranks(self) -> bool:
        return self._proxy is not None

    def tell(self, message: object) -> None:
        """An order may come more than once."""
        if not self._orders[type(message)].done():
            self._orders[type(message)].set_result(message)

    def stop(self) -> None:
        self._ranks.listening = False
        if not self._stopped.done():
            self._stopped.set_result(None)
        for process in filter(None, (self._mpiexec, self._proxy)):
            process.stop(_SETTLE)

    async def run(
        self,
        streams: list[int],
        interface: str,
        starting: Callable[[], None],
        program: Callable[[], Awaitable[Finished]],
    ) -> Finished:
        """`program` runs the job's program once, as a sequential job's is."""
        try:
            with ExitStack() as cleanup:
                plan = await self._rendezvous(interface, cleanup)
                if self._order.flavour not in LAUNCHERS:
                    return await self._run_plain(plan, streams, starting, program, cleanup)
                return await self._run_mpi(plan, streams, starting, cleanup)
        except Stopped:
            return Finished(self._order.attempt, Cause.STOPPED)
        except WrongMpi as error:
            return Finished(self._order.attempt, Cause.WRONG_MPI, None, str(error), False)

    async def _within(self, seconds: int, process: Process, *futures: asyncio.Future[Any]) -> None:
        """Wait for the process to end, or for one of the futures.

        Time does not pass while the world is frozen, or while the keeper that would report the end has stalled.
        """

        async def count() -> None:
            for _ in range(seconds):
                await self._processes.sleep(1)
                await _first(process.ping())

        timer = asyncio.ensure_future(count())
        try:
            await _first(timer, process.ended, *futures)
        finally:
            timer.cancel()

    async def _until(self, future: asyncio.Future[T]) -> T:
        await _first(future, self._stopped)
        if self._stopped.done():
            raise Stopped
        return future.result()

    async def _rendezvous(self, interface: str, cleanup: ExitStack) -> Prepare:
        """Find out, through the JSS, at which address each part can be reached by the others."""
        attempt, host = self._order.attempt, os.uname().nodename
        if len(self._order.world) == 1:
            return Prepare(attempt, [network.LOOPBACK], [host])
        probe_server = network.ProbeServer()
        cleanup.callback(probe_server.close)
        addresses = network.outward_addresses(interface)
        self._report(
            Staged(
                attempt,
                host,
                network.machine(),
                addresses,
                probe_server.port,
                probe_server.secret,
                probe_server.password,
            )
        )
        await _first(self._orders[Survey], self._orders[Prepare], self._stopped)
        if self._orders[Survey].done():
            await probe_server.listen()
            survey = asyncio.ensure_future(_reach_all(self._orders[Survey].result()))
            cleanup.callback(survey.cancel)
            self._report(Surveyed(attempt, await self._until(survey)))
        plan: Prepare = await self._until(self._orders[Prepare])
        if plan.gauged:
            await probe_server.listen()
        if plan.gauges:
            measurement = asyncio.ensure_future(network.measure(plan.gauges))
            cleanup.callback(measurement.cancel)
            self._bandwidths = await self._until(measurement)
        return plan

    async def _run_plain(
        self,
        plan: Prepare,
        streams: list[int],
        starting: Callable[[], None],
        program: Callable[[], Awaitable[Finished]],
        cleanup: ExitStack,
    ) -> Finished:
        order = self._order
        listener = cleanup.enter_context(parallel.listen(plan.addresses[order.part])) if order.part else None
        port = listener.getsockname()[1] if listener else 0
        self._report(Ready(order.attempt, [[] for _ in order.world], self._bandwidths, port))
        if arguments := (await self._until(self._orders[Launch])).proxy:
            parallel.describe(self._slots, order, self._workspace, plan, arguments)
        if listener:
            starting()
            return await self._serve_steps(listener, streams)
        hosts = plan.addresses if order.spans_sites else plan.hosts
        path = self._workspace.environment["MUSTER_HOSTFILE"] = self._workspace.private("hosts")
        with open(path, "w") as file:
            file.writelines(f"{host}\n" * ranks for host, ranks in zip(hosts, order.world))
        return await program()

    async def _serve_steps(self, listener: socket.socket, streams: list[int]) -> Finished:
        """The first part's program uses this part's slots. Nothing is started here unless it calls."""
        order, ends = self._order, (self._orders[Conclude], self._stopped)
        call = asyncio.ensure_future(waiting.ready(listener.fileno()))
        try:
            await _first(call, *ends)
        finally:
            call.cancel()
            await asyncio.wait([call])
        await self._processes.thawed()
        if not any(each.done() for each in ends):
            argv, variables = [os.path.join(self._slots.tools, "run"), "serve"], self._workspace.environment
            descriptors, profile = [listener.fileno(), *streams[1:]], Profile(order.memory or 0)
            server = self._processes.start(argv, descriptors, profile, {VARIABLE: variables[VARIABLE]})
            await _first(server.ended, *ends)
            server.stop()
            ending = await server.ended
            if not server.stopped:
                return Finished(order.attempt, Cause.FAULT, None, ending.complaint or "the server of its steps ended")
        return (
            Finished(order.attempt, Cause.STOPPED) if self._stopped.done() else Finished(order.attempt, Cause.EXIT, 0)
        )

    async def _run_mpi(
        self, plan: Prepare, streams: list[int], starting: Callable[[], None], cleanup: ExitStack
    ) -> Finished:
        order, workspace = self._order, self._workspace
        if not order.script:
            path = which(order.argv[0], workspace.environment)
            if not path or not os.path.exists(os.path.join(workspace.folder, path)):
                return Finished(order.attempt, Cause.RANK, 127, f"cannot run {order.argv[0]}: it was not found", False)
        choice = await self._until(asyncio.ensure_future(asyncio.to_thread(choose, order, workspace)))
        workspace.environment.update(choice.variables)
        address = plan.addresses[order.part]
        launcher = LAUNCHERS[choice.flavour](
            order, workspace, address, choice.proxy, choice.folder, choice.build, plan.addresses.count(address) > 1
        )
        environment = launcher.environment() | launcher.variables() | self._ranks.prepare(launcher, choice, cleanup)
        try:
            proxies = await self._start_mpiexec(launcher, streams, cleanup) if order.part == 0 else []
            self._report(Ready(order.attempt, [[choice.mark, *each] for each in proxies], self._bandwidths))
            await _first(self._orders[Launch], self._stopped, *self._mpiexec_ended())
            await self._processes.thawed()
            if self._orders[Launch].done() and not self._stopped.done():
                first, *arguments = self._orders[Launch].result().proxy
                choice.check(first, order.argv[0])
                argv = launcher.proxy_command(arguments)
                starting()
                shells = tuple(filter(None, (self._ranks.script, order.script)))
                profile = Profile(order.memory or 0, launcher.rank_variable, shells, order.argv[0])
                self._proxy = self._processes.start(argv, streams, profile, environment)
                await self._supervise(self._proxy)
            return self._result()
        finally:
            self.stop()
            for process in filter(None, (self._mpiexec, self._proxy)):
                await process.ended

    def _mpiexec_ended(self) -> list[asyncio.Future[Any]]:
        return [self._mpiexec.ended] if self._mpiexec else []

    async def _start_mpiexec(self, launcher: Launcher, streams: list[int], cleanup: ExitStack) -> list[list[str]]:
        proxies: asyncio.Future[list[list[str]]] = asyncio.get_running_loop().create_future()
        command = launcher.mpiexec(streams[1], proxies.set_result, cleanup)
        descriptors = [streams[0], command.stdout, streams[2]]
        environment = launcher.environment(of_mpiexec=True) | command.environment
        self._mpiexec = self._processes.start(command.argv, descriptors, Profile(), environment)
        await self._within(_START_UP, self._mpiexec, proxies, self._stopped)
        if self._stopped.done():
            raise Stopped
        if not proxies.done() or len(proxies.result()) != len(self._order.world):
            complaint = self._mpiexec.ended.result().complaint if self._mpiexec.ended.done() else ""
            raise Fault(complaint or "mpiexec did not get as far as starting ranks; see the job's standard error")
        return proxies.result()

    async def _supervise(self, proxy: Process) -> None:
        await _first(proxy.ended, self._ranks.failure, *self._mpiexec_ended())
        mpiexec_succeeded = self._mpiexec and self._mpiexec.ended.done() and self._mpiexec.ended.result().code == 0
        await self._within(_LINGER if mpiexec_succeeded else _SETTLE, proxy)
        proxy.stop(_SETTLE)
        code = (await proxy.ended).code
        if not self._mpiexec or code is None or code < 0:
            return
        healthy = code == 0 and not self._ranks.failure_report()
        if healthy and len(self._order.world) > 1:
            await _first(self._mpiexec.ended, self._orders[Conclude])
        await self._within(_LINGER if healthy else _SETTLE, self._mpiexec)

    def _result(self) -> Finished:
        attempt = self._order.attempt
        codes = {}
        for title, process in (("the MPI proxy", self._proxy), ("mpiexec", self._mpiexec)):
            if process and process.ended.done() and not process.stopped:
                code, complaint, *_ = process.ended.result()
                if code is None or complaint:
                    return Finished(attempt, Cause.FAULT, None, complaint)
                if code < 0:
                    return Finished(attempt, Cause.LAUNCHER, 128 - code, f"{title} was killed by {signal_name(-code)}")
                codes[process] = code
        if failure := self._ranks.failure_report():
            return failure
        if self._mpiexec and (code := codes.get(self._mpiexec)):
            return Finished(
                attempt, Cause.MPIEXEC, code, f"the MPI world was aborted, and mpiexec exited with code {code}"
            )
        if self._stopped.done():
            return Finished(attempt, Cause.STOPPED)
        if any(codes.values()) or len(codes) < 1 + len(self._mpiexec_ended()):
            return Finished(attempt, Cause.PROXY, 1, "the MPI launcher broke down")
        return Finished(attempt, Cause.EXIT, 0)

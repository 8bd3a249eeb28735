"""One attempt on this pilot, from staging in to the result in the spool."""

from __future__ import annotations

import asyncio
import errno
import json
import os
import signal
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from jss.pilot import eviction
from jss.pilot.connection.file_transfer import Courier, CredentialError, DataError
from jss.pilot.connection.link import ControlLink
from jss.pilot.errors import Fault
from jss.pilot.files import in_place, shared_inputs, tail
from jss.pilot.files.find_outputs import Harvest
from jss.pilot.files.renames import rename_outputs
from jss.pilot.files.stage_in import InputCache
from jss.pilot.job.limits import Limits
from jss.pilot.job.shell import rank_not_forked
from jss.pilot.job.start_failures import FalseStarts
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import SETTLING, Cause, Finished, Frozen, Report, Run, Started
from jss.pilot.process.job_processes import Crew
from jss.pilot.process.keeper_pool import GRACE, Keepers, Process, signal_name
from jss.pilot.process.tree import Profile
from jss.pilot.spool import Result, Spool
from muster.files.landing import Landed, beside_note, in_order
from muster.files.manifest import shown

if TYPE_CHECKING:  # Many pilots never need them, and they would be a tenth of what a pilot loads.
    from jss.pilot.console.terminal import Console
    from jss.pilot.job.gpus import Devices
    from jss.pilot.mpi.part import Part

_SHORT_JOB = 0.025
"""Word of a start waits this long, so that a short job's travels with its end and costs the daemons no commit."""
_NODE_ERRORS = (errno.EIO, errno.EROFS, errno.EACCES, errno.ESTALE, errno.ENOMEM, errno.EMFILE)
_EPILOGUE_TRIES = 30
"""A second apart. To give up is to run the whole job again."""


@dataclass
class Equipment:
    """What the attempts on one pilot share."""

    link: ControlLink
    courier: Courier
    cache: InputCache
    keepers: Keepers
    spool: Spool
    forewarning: eviction.Forewarning
    site: dict[str, str]
    """The variables that the pilot was started with."""
    occupancy: shared_inputs.Occupancy = field(default_factory=shared_inputs.Occupancy)
    false_starts: FalseStarts = field(default_factory=FalseStarts)


class Execution:
    def __init__(self, order: Run, workspace: Workspace, equipment: Equipment) -> None:
        self.order = order
        self.workspace = workspace
        self.news: list[object] = []
        """All that was reported so far, to be said again after a reconnection."""
        self.accepted_at = time.monotonic()
        self.started_at: float | None = None
        self.recalled = False
        self.part: Part | None = None
        self.console: Console | None = None
        """While the program of an interactive job runs, on the pilot that has its input."""
        self._had_input = False
        self._over = False
        self._job = order.environment.get("MUSTER_JOB_ID", "")
        self._equipment = equipment
        harvested = order.outputs or order.collects or order.fallback.get("collects") or order.output_limit
        self._harvest = Harvest(order, workspace) if harvested else None
        self.crew = Crew(order, equipment.keepers, workspace, lambda *excess: self.limits.memory_exceeded(*excess))
        self.limits: Limits = Limits(order, self.crew, self._harvest, self._warn)
        self._devices: Devices | None = None
        if order.gpu_pool:
            from jss.pilot.job import gpus

            self._devices = gpus.Devices(order, equipment.site, equipment.spool.folder)
        self._in_scratch = False
        self._inputs: dict[str, in_place.Stamp] = {}
        self._besides: list[Landed] = []
        self._notes: list[str] = []
        self._freezes = 0
        self._stopping = False
        self._stage_out = True
        self._staging: asyncio.Future[None] | None = None
        self._process: Process | None = None
        self._while_running: list[asyncio.TimerHandle | asyncio.Future[Any]] = []

    def report(self, message: Report, patience: float = 0) -> None:
        self.news.append(message)
        self._equipment.link.send(message, patience)

    def freeze(self, frozen: bool) -> None:
        """The JSS is told once it is so, unless it has changed its mind by then."""

        def confirm(_: object) -> None:
            if self._freezes == number:
                self._equipment.link.send(Frozen(self.order.attempt, frozen))

        number = self._freezes = self._freezes + 1
        asyncio.gather(*self.crew.freeze(frozen)).add_done_callback(confirm)

    def _warn(self) -> None:
        """It has passed a limit. Ranks are warned ahead of their launcher, which carries their last words."""
        if not (self.part and self.part.has_ranks) or self._stopping:
            return self.stop(stage_out=True)
        self.crew.release()
        self.crew.signal(signal.SIGTERM)
        self._while_running.append(asyncio.get_running_loop().call_later(GRACE, self.stop, True))
        return None

    def stop(self, stage_out: bool = False) -> None:
        if not self._stopping:
            self._stopping, self._stage_out = True, stage_out
            self.limits.end()
        if self._staging:
            self._staging.cancel()
        if self._process:
            self._process.stop()
        if self.part:
            self.part.stop()
        self.crew.release()

    async def run(self) -> Result:
        """Return when no process of the job is left."""
        order, workspace = self.order, self.workspace
        try:
            report = await self._stage_and_run()
        except Fault as error:
            report = Finished(order.attempt, Cause.FAULT, None, str(error))
        except CredentialError as error:
            report = Finished(order.attempt, Cause.CREDENTIAL, None, str(error))
        except DataError as error:
            report = Finished(order.attempt, Cause.DATA, None, str(error))
        except OSError as error:
            path = str(error.filename or self._equipment.spool.folder)
            report = Finished(order.attempt, Cause.FAULT, None, f"{path}: {error.strerror}")
            report.node_at_fault = path.startswith(self._equipment.spool.folder) and error.errno in _NODE_ERRORS
            report.node_at_fault |= not os.path.isdir(self._equipment.spool.path("jobs"))
        finally:
            self._over = True
            self.limits.end()
            workspace.drop_secrets()
            if self._devices:
                self._devices.release()
            for pending in self._while_running:
                pending.cancel()
        await self.limits.conclude(report)
        report.time, report.started = time.time(), self.started_at is not None
        report.runtime = 0 if self.started_at is None else time.monotonic() - self.started_at
        report.in_scratch, report.beside = self._in_scratch, beside_note(self._besides) if self._besides else ""
        report.notes += self._notes
        result = Result(report, workspace.streams)
        if self.crew.refusal:
            self._equipment.false_starts.note(self._job)
        if not self._stopping and (lag := eviction.lag(report, self._equipment.forewarning.remaining)):
            await asyncio.sleep(lag)
        if self.started_at is not None:
            # An order to stop may come just after the program has ended by itself, and then it changes nothing.
            is_wanted = (self._stage_out or report.cause != Cause.STOPPED) and report.cause != Cause.FAULT
            if is_wanted and (self._harvest or self._inputs):
                await asyncio.to_thread(self._gather, result)
            result.sizes = result.measure()
            with suppress(OSError):  # The result can still go straight to the JSS.
                self._equipment.spool.note(result)
        self._equipment.occupancy.leave(order.attempt)
        return result

    def _look_before(self) -> None:
        if self.order.folder:
            self._inputs = in_place.stamps(self.order, self.workspace.folder)
        if self._harvest and self._harvest.must_look_before:
            self._harvest.look_before()

    def _gather(self, result: Result) -> None:
        order, harvest = self.order, self._harvest
        try:
            if self._inputs:
                shared_inputs.review(order, self.workspace.folder, self._inputs, result.report)
            if harvest:
                for name, found in harvest.gather(result.report).items():
                    result.attributes[name] = harvest.attributes(found)
                    result.files[name] = "" if found.is_link else found.path
                if order.renames and order.part == 0:
                    rename_outputs(order, self.workspace, result, harvest.before)
        except OSError as error:  # Something has changed the folder meanwhile.
            result.report.unreadable.append(f"{shown(error.filename or self.workspace.folder)} ({error.strerror})")

    def refresh_credentials(self) -> None:
        async def fetch() -> None:
            with suppress(CredentialError, OSError):  # The job keeps the one it has.
                await self._fetch_credentials()

        if self.order.credentials and self._staging and not self._over:
            self._while_running.append(asyncio.ensure_future(fetch()))

    async def _stage_and_run(self) -> Finished:
        order, workspace = self.order, self.workspace
        if order.in_place and (order.inputs or order.data):
            await self._choose_folder()
        workspace.create()
        pause = self._equipment.false_starts.wait_for(self._job)
        if (pause or order.inputs or order.data or order.credentials or self._devices) and not self._stopping:
            self._staging = asyncio.ensure_future(self._stage_in(pause))
            await asyncio.wait([self._staging])
            if not self._staging.cancelled():
                self._staging.result()
        if (order.folder and order.inputs) or (self._harvest and self._harvest.must_look_before):
            await asyncio.to_thread(self._look_before)
        if not await self._may_go_on():
            return Finished(order.attempt, Cause.STOPPED)
        self.limits.begin()
        self._besides = workspace.claim_streams()
        with workspace.open_streams() as streams:
            if order.prologue:
                report = await self._run_step("its Prologue", workspace.shell(order.prologue), streams)
                if report.exit_code != 0:
                    return replace(report, cause=Cause.PROLOGUE) if report.exit_code else report
            report = await (self._run_attended if order.interactive and order.part == 0 else self._run_payload)(streams)
            if report.exit_code != 0:
                report = self._blame_node(report)
            if order.epilogue and self.started_at and report.cause != Cause.FAULT:
                aftermath = await self._run_epilogue(streams)
                return aftermath if report.exit_code == 0 else report
            return report

    async def _choose_folder(self) -> None:
        await asyncio.sleep(min(self.order.not_before - time.time(), SETTLING))
        if obstacle := await asyncio.to_thread(in_place.prepare, self.order, self.workspace.folder):
            self.workspace.leave_place()
            self._in_scratch = True
            self._notes.append(f"it ran in a scratch folder, since {obstacle}")

    def _blame_node(self, report: Finished) -> Finished:
        """A fault in place of the job's failure, if the node kept its program from starting."""
        order, workspace = self.order, self.workspace
        complaint = self.crew.refusal
        if order.script and not (complaint or (self.part and self.part.has_ranks)):
            complaint = workspace.bash.false_start(report.exit_code, workspace.streams)
        if complaint and self._had_input:  # A second try would lack that input.
            return Finished(order.attempt, Cause.FAULT, None, complaint)
        if complaint and self.started_at is not None:
            fault = Finished(order.attempt, Cause.FAULT, None, complaint, started=False, time=time.time())
            fault.in_scratch = self._in_scratch
            self.started_at = None
            self._equipment.link.withdraw(self.news.pop())
            self._equipment.spool.note(Result(fault, workspace.streams))
            return fault
        if self.part and self.part.has_ranks and report.exit_code and (complaint := rank_not_forked(workspace.streams)):
            return Finished(order.attempt, Cause.FAULT, None, complaint)  # Other ranks may have started.
        if self.started_at is None and report.cause in (Cause.LAUNCHER, Cause.MPIEXEC, Cause.PROXY):
            return Finished(order.attempt, Cause.FAULT, None, f"before any rank had started, {report.detail}")
        return report

    async def _run_epilogue(self, streams: list[int]) -> Finished:
        for _ in range(_EPILOGUE_TRIES):
            if not await self._may_go_on():
                return Finished(self.order.attempt, Cause.STOPPED)
            report = await self._run_step("its Epilogue", self.workspace.shell(self.order.epilogue), streams)
            if not self.crew.refusal:
                break
            await asyncio.sleep(1)
        return report

    async def _may_go_on(self) -> bool:
        """Nothing is started while the attempt is frozen."""
        await self.crew.thawed()
        return not self._stopping

    async def _stage_in(self, pause: float) -> None:
        if pause:
            await asyncio.sleep(pause)
        if self.order.folder and not self.order.in_place:
            await self._equipment.occupancy.enter(self.order, self.workspace.folder)
        lander = self.workspace.lander()
        for wanted in in_order(self.order.staged):
            await self._equipment.cache.place(self.order.attempt, wanted, lander)
        if self.order.data:
            from jss.pilot.files import replicas  # With the clients of the web, which most pilots never need.

            courier, cache = self._equipment.courier, self._equipment.cache
            for file in self.order.data:
                await replicas.place(self.order.attempt, file, lander, courier, cache)
        lander.finish()
        if displaced := lander.displaced:
            others = f" (likewise {len(displaced) - 1:,} more)" if displaced[1:] else ""
            self._notes.append(f"the file that was in its input's place is now {shown(displaced[0].path)}{others}")
        await self._fetch_credentials()
        if self._devices:
            await self._devices.take()
            self.workspace.environment.update(self._devices.variables())
            self.workspace.rank_environments = self._devices.by_rank() if self.order.world else {}

    async def _fetch_credentials(self) -> None:
        for variable in self.order.credentials:
            self.workspace.keep_secret(variable, await self._equipment.courier.credential(self.order.attempt, variable))

    async def _run_attended(self, streams: list[int]) -> Finished:
        from jss.pilot.console.terminal import open_console

        with open_console(self.order.terminal, self.workspace.environment, streams) as console:
            self.console, self.workspace.rank_input = console, self.order.stdin or console.path
            try:
                report = await self._run_payload(streams)
            finally:
                self.console = None
        self._had_input = console.has_had_input
        if error := console.write_error:
            self.workspace.write_error = OSError(error.errno, error.strerror, self.workspace.streams[0])
        return report

    async def _run_payload(self, streams: list[int]) -> Finished:
        await self.crew.thawed()
        if self.order.delegation:
            return await self._run_proxy(streams)
        if not self.order.world:
            return await self._run_program(streams)
        from jss.pilot.mpi.part import Part

        equipment = self._equipment
        self.part = Part(self.order, self.workspace, self.crew, self.report)
        if self._stopping:
            self.part.stop()
        interface = equipment.spool.ticket.interface
        return await self.part.run(streams, interface, self._starting, lambda: self._run_program(streams))

    async def _run_program(self, streams: list[int]) -> Finished:
        workspace, stdin = self.workspace, self.order.stdin
        if not await self._may_go_on():
            return Finished(self.order.attempt, Cause.STOPPED)
        streams = self.console.streams if self.console else streams
        if stdin and not os.path.exists(os.path.join(workspace.folder, stdin)):
            return Finished(self.order.attempt, Cause.EXIT, 1, f"its standard input, {stdin}, does not exist")
        with workspace.open_input(stdin) if stdin else nullcontext(streams[0]) as source:
            self._starting()
            return await self._run_step("the program", workspace.command(), [source, *streams[1:]], self.order.argv[0])

    async def _run_proxy(self, streams: list[int]) -> Finished:
        order, workspace = self.order, self.workspace
        if not await self._may_go_on():
            return Finished(order.attempt, Cause.STOPPED)
        orders, verdict = workspace.private("orders"), workspace.private("orders.verdict")
        with open(orders, "w", encoding="utf-8") as file:
            file.write(order.delegation)
        self._starting()
        report = await self._run_step("its proxy", [*order.argv, orders], streams)
        if report.cause == Cause.EXIT and report.exit_code == 0:
            with open(verdict, encoding="utf-8") as file:
                return Finished(order.attempt, **json.load(file))
        # The job may live on at the endpoint until the JSS has it ended, so this is no fault to run it again for.
        orphaned = report.cause != Cause.STOPPED and not os.path.exists(verdict)
        return replace(report, cause=Cause.ENDPOINT, exit_code=None) if orphaned else report

    async def _run_step(self, title: str, argv: list[str], streams: list[int], program: str = "") -> Finished:
        order, attempt = self.order, self.order.attempt
        profile = Profile(order.memory or 0, "", (order.script,) if order.script else (), program)
        process = self._process = self.crew.start(argv, streams, profile)
        code, complaint, *_ = await process.ended
        if process.stopped:
            return Finished(attempt, Cause.STOPPED)
        if code is None:
            return Finished(attempt, Cause.FAULT, None, complaint)
        if code < 0:
            return Finished(attempt, Cause.SIGNAL, 128 - code, f"{title} was killed by {signal_name(-code)}")
        return Finished(attempt, Cause.EXIT, code, complaint or (f"{title} exited with code {code}" if code else ""))

    def _starting(self) -> None:
        order, loop = self.order, asyncio.get_running_loop()
        interrupted = Finished(order.attempt, Cause.FAULT, None, "its pilot ended while it ran", time=time.time())
        interrupted.in_scratch = self._in_scratch
        self._equipment.spool.note(Result(interrupted, self.workspace.streams))
        self.started_at = time.monotonic()
        self.report(Started(order.attempt, interrupted.time), 0 if order.interactive else _SHORT_JOB)
        if self.console:
            streams, ticket = self.workspace.streams, self._equipment.spool.ticket
            self._while_running.append(
                loop.create_task(tail.follow_closely(order.attempt, streams, ticket, self.console))
            )
        elif order.part == 0:
            self._while_running.append(loop.call_later(tail.INTERVAL, self._start_tail))

    def _start_tail(self) -> None:
        order = self.order
        following = tail.follow(order.attempt, self.workspace.streams, self._equipment.courier, order.output_limit)
        self._while_running.append(asyncio.ensure_future(following))

"""One attempt on this pilot, from staging in to the result in the spool."""

from __future__ import annotations

import asyncio
import errno
import json
import os
import signal
import time
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from jss.pilot import eviction
from jss.pilot.connection.file_transfer import CredentialError, DataError
from jss.pilot.errors import ContainerFault, Fault, SoftwareError
from jss.pilot.files import tail
from jss.pilot.files.find_outputs import OutputFinder
from jss.pilot.files.gathering import gather
from jss.pilot.files.job_inputs import JobInputs
from jss.pilot.files.looks import Budget
from jss.pilot.job.context import PilotContext
from jss.pilot.job.limits import Limits
from jss.pilot.job.scratch import Scratch
from jss.pilot.job.shell import last_line, rank_not_forked
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import SETTLING, Cause, Finished, Frozen, Preparing, Report, Run, Started
from jss.pilot.process.job_processes import JobProcesses
from jss.pilot.process.keeper_pool import GRACE, Process, signal_name
from jss.pilot.process.spawning import CALL
from jss.pilot.process.tree import Profile
from jss.pilot.spool import Result
from jss.pilot.steps import warning
from jss.pilot.steps.job import Job
from muster.files.landing import Landed, beside_note
from muster.files.manifest import shown

if TYPE_CHECKING:  # Many pilots never need them, and they would be a tenth of what a pilot loads.
    from jss.pilot.console.terminal import Console
    from jss.pilot.job.call import Call
    from jss.pilot.job.checkpoint import Checkpoint
    from jss.pilot.job.gpus import Devices
    from jss.pilot.mpi.part import Part
    from jss.pilot.python.environments import Environment

_NODE_ERRORS = (errno.EIO, errno.EROFS, errno.EACCES, errno.ESTALE, errno.ENOMEM, errno.EMFILE)
_PATH_ERRORS = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_EPILOGUE_TRIES = 30
"""A second apart. Giving up would run the whole job again."""


class Execution:
    """Its parts are made when they are first needed, so it costs next to nothing while it waits for a slot."""

    def __init__(self, order: Run, context: PilotContext) -> None:
        self.order = order
        self.reports: list[object] = []
        """All that was reported so far, to be sent again after a reconnection."""
        self.started_at: float | None = None
        self.recalled = False
        self.part: Part | None = None
        self.console: Console | None = None
        """Set while the program of an interactive job runs, on the pilot that has its input."""
        self._had_input = False
        self._shell_failure = ""
        self._runtime_failure = ""
        self._over = False
        self._job = order.environment.get("MUSTER_JOB_ID", "")
        self._context = context
        self._scratch: Scratch | None = None
        self._finder: OutputFinder | None = None
        self._devices: Devices | None = None
        self._checkpoint: Checkpoint | None = None
        self._python: Environment | None = None
        self._call: Call | None = None
        self._slots: Job | None = None
        self._in_scratch = False
        self._besides: list[Landed] = []
        self._notes: list[str] = []
        self._freezes = 0
        self._stopping = False
        self._stage_out = True
        self._staging: asyncio.Future[None] | None = None
        self._process: Process | None = None
        self._while_running: list[asyncio.TimerHandle | asyncio.Future[Any]] = []

    @cached_property
    def workspace(self) -> Workspace:
        self._scratch = self._context.scratches.take()
        return Workspace(self.order, self._scratch, self._context.site)

    @cached_property
    def processes(self) -> JobProcesses:
        return JobProcesses(self.order, self._context.keepers, self.workspace)

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.order, self.processes, self._context.later)

    @cached_property
    def cache_entries(self) -> ExitStack:
        """Releases the entries of the site's cache that the job runs in."""
        return ExitStack()

    @cached_property
    def _inputs(self) -> JobInputs:
        return JobInputs(self.order, self.workspace, self._context.inputs)

    @property
    def is_prepared(self) -> bool:
        return self._scratch is not None

    def prepare(self) -> None:
        """Do now some of what `run` would do first. Nothing is staged or recorded."""
        _ = self.limits, self._inputs
        with suppress(OSError):  # It will meet that again.
            self._equip()

    def _equip(self) -> None:
        if not (self._slots or self.order.delegation or self.order.image):
            self._slots = self._context.step_tools.equip(self.order, self.workspace)

    def clear(self) -> None:
        """Give up its folder, once no process of it is left and its result is no longer needed."""
        if self._scratch:
            self._context.scratches.give_back(self._scratch)
            self._scratch = None

    def report(self, message: Report, is_urgent: bool = False) -> None:
        self.reports.append(message)
        self._context.link.send(message, is_urgent or self.order.interactive)

    def freeze(self, frozen: bool) -> None:
        """The JSS gets `Frozen` once this is done, unless it has sent another `Freeze` by then."""

        def confirm(_: object) -> None:
            if self._freezes == number:
                self._context.link.send(Frozen(self.order.attempt, frozen))

        number = self._freezes = self._freezes + 1
        asyncio.gather(*self.processes.freeze(frozen)).add_done_callback(confirm)

    def _warn(self) -> None:
        """The job has passed a limit. Ranks are warned ahead of their launcher, which carries their last output."""
        if self._checkpoint and not self._stopping and self._checkpoint.interrupt(signal.SIGTERM, GRACE):
            return
        if not (self.part and self.part.has_ranks) or self._stopping:
            self.stop(stage_out=True)
            return
        self.processes.release()
        self.processes.signal(signal.SIGTERM)
        self._while_running.append(asyncio.get_running_loop().call_later(GRACE, self.stop, True))

    def stop(self, stage_out: bool = False) -> None:
        if stage_out and self._checkpoint and self._checkpoint.is_under_way:  # Another part has saved its share.
            return
        if not self._stopping:
            self._stopping, self._stage_out = True, stage_out
            self.limits.end()
        if self._staging:
            self._staging.cancel()
        if self._process:
            self._process.stop()
        if self.part:
            self.part.stop()
        self.processes.release()

    async def run(self) -> Result:
        """Return when no process of the job is left."""
        order, workspace = self.order, self.workspace
        try:
            report = await self._stage_and_run()
        except SoftwareError as error:
            report = Finished(order.attempt, Cause.SOFTWARE, None, str(error))
        except Fault as error:
            report = Finished(
                order.attempt, Cause.FAULT, None, str(error), job_at_fault=isinstance(error, ContainerFault)
            )
        except CredentialError as error:
            report = Finished(order.attempt, Cause.CREDENTIAL, None, str(error))
        except DataError as error:
            report = Finished(order.attempt, Cause.DATA, None, str(error))
        except OSError as error:
            path = str(error.filename or self._context.spool.folder)
            report = Finished(order.attempt, Cause.FAULT, None, f"{path}: {error.strerror}")
            report.node_at_fault = path.startswith(self._context.spool.folder) and error.errno in _NODE_ERRORS
            report.node_at_fault |= not os.path.isdir(self._context.spool.path("jobs"))
            report.job_at_fault = error.errno in _PATH_ERRORS and not report.node_at_fault
        finally:
            self._over = True
            self._context.later.discard(self._start_tail)
            self.limits.end()
            workspace.remove_credentials()
            if order.image or self._python:
                self.cache_entries.close()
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
        if self._refusal or self._shell_failure:
            self._context.start_failures.note(self._job)
        if not self._stopping and (delay := eviction.result_delay(report, self._context.eviction_warning.remaining)):
            await asyncio.sleep(delay)
        touched = await self._inputs.inspect()
        if self.started_at is not None:
            # An order to stop may come just after the program has ended by itself, and then it changes nothing.
            is_wanted = (self._stage_out or report.cause != Cause.STOPPED) and report.cause != Cause.FAULT
            has_failed = report.exit_code != 0
            report.last_line = last_line(workspace.streams) if has_failed else ""
            if is_wanted and (self._finder or self._inputs.may_change or has_failed):
                look = partial(gather, order, workspace, self._inputs, self._finder, result, touched)
                await self._context.looks.run(look)
        if self._call:
            self._call.finish(result)
        await self._inputs.release(result)
        if self.started_at is not None:
            result.sizes = result.measure()
            with suppress(OSError):  # The result can still go straight to the JSS.
                self._context.spool.note(result)
        return result

    def _snapshot(self, budget: Budget) -> float:
        """Returns how long the program must wait."""
        self._inputs.snapshot(budget)
        finder = self._finder
        return finder.snapshot(budget) if finder and finder.needs_snapshot and not self._inputs.brief(finder) else 0

    def refresh_credentials(self) -> None:
        async def fetch() -> None:
            with suppress(CredentialError, OSError):  # The job keeps the one it has.
                await self._fetch_credentials()

        if self.order.credentials and self._staging and not self._over:
            self._while_running.append(asyncio.ensure_future(fetch()))

    def _add_optional_parts(self) -> None:
        order = self.order
        if order.outputs or order.collects or order.fallback.get("collects") or order.output_limit:
            self._finder = OutputFinder(order, self.workspace)
        if order.gpu_pool:
            from jss.pilot.job import gpus

            self._devices = gpus.Devices(order, self._context.site, self._context.spool.folder)
        if order.python:
            self._python = self._context.pythons.take(order.python)
            self.cache_entries.callback(self._python.release)
        if order.call:
            from jss.pilot.job import call

            self._call = call.Call(order, self.workspace, self._context.inputs.cache)
        if order.checkpoint:
            from jss.pilot.job import checkpoint

            self._checkpoint = checkpoint.Checkpoint(order, self.workspace, self.processes)

    async def _stage_and_run(self) -> Finished:
        order, workspace = self.order, self.workspace
        self._add_optional_parts()
        if order.in_place and (order.inputs or order.data or order.folder_id):
            await self._choose_folder()
        workspace.create()
        pause = self._context.start_failures.pause_left(self._job)
        has_files = order.inputs or order.data or order.credentials or order.image
        lacks_code = (self._python and not self._python.python) or (self._call and not self._call.is_staged)
        if (pause or has_files or lacks_code or self._devices or self._checkpoint) and not self._stopping:
            self._staging = asyncio.ensure_future(self._stage_in(pause))
            await asyncio.wait([self._staging])
            if not self._staging.cancelled():
                self._staging.result()
        needs_snapshot = self._inputs.may_change or (self._finder and self._finder.needs_snapshot)
        if needs_snapshot and (pause := await self._context.looks.run(self._snapshot)):
            await asyncio.sleep(pause)
        if not await self._may_go_on():
            return Finished(order.attempt, Cause.STOPPED)
        self._inputs.confirm()
        self._equip()
        if self._python:
            self._python.activate(order, workspace.environment)
        if self._slots and warning.FOR_TASKS in order.environment:
            self.limits.send_warning = partial(warning.send, self._slots)
        self.limits.begin(self._finder, self._warn)
        self._besides = workspace.claim_streams()
        with workspace.open_streams() as streams:
            if self._checkpoint:
                await asyncio.to_thread(self._checkpoint.continue_streams, streams[1:])
            if order.prologue:
                report = await self._run_step("its Prologue", workspace.shell_command(order.prologue), streams)
                if report.exit_code != 0:
                    return replace(report, cause=Cause.PROLOGUE) if report.exit_code else report
            run = self._run_interactive if order.interactive and order.part == 0 else self._run_payload
            report = await run(streams)
            if report.exit_code != 0:
                report = self._as_node_fault(report)
            if self._checkpoint and self.started_at:
                report = self._checkpoint.judge(report)
            if order.epilogue and self.started_at and report.cause not in (Cause.FAULT, Cause.CHECKPOINT):
                epilogue = await self._run_epilogue(streams)
                return epilogue if report.exit_code == 0 else report
            return report

    async def _choose_folder(self) -> None:
        await asyncio.sleep(min(self.order.not_before - time.time(), SETTLING))
        if (obstacle := await self._inputs.find_obstacle()) is None:
            return
        if obstacle:
            self._notes.append(f"it ran in a scratch folder, since {obstacle}")
        self.workspace.fall_back_to_scratch()
        self._in_scratch, self._slots = True, None

    @property
    def _refusal(self) -> str:
        """Why the node, or its container runtime, could not start the latest process; empty if it could."""
        return self.processes.refusal or self._runtime_failure

    def _as_node_fault(self, report: Finished) -> Finished:
        """A fault in place of the job's failure, if the node kept its program from starting."""
        order, workspace = self.order, self.workspace
        if order.script and not (self._refusal or (self.part and self.part.has_ranks)):
            self._shell_failure = workspace.bash.start_failure(report.exit_code, workspace.streams)
        complaint = self._refusal or self._shell_failure
        if complaint and self._had_input:  # A second try would lack that input.
            return Finished(order.attempt, Cause.FAULT, None, complaint)
        if complaint and self.started_at is not None:
            fault = Finished(order.attempt, Cause.FAULT, None, complaint, started=False, time=time.time())
            fault.in_scratch, fault.job_at_fault = self._in_scratch, bool(self._runtime_failure)
            self.started_at = None
            self.reports.pop()
            self._context.link.withdraw(order.attempt)
            self._context.spool.note(Result(fault, workspace.streams))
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
            report = await self._run_step("its Epilogue", self.workspace.shell_command(self.order.epilogue), streams)
            if not self._refusal:
                break
            await asyncio.sleep(1)
        return report

    async def _may_go_on(self) -> bool:
        """Nothing is started while the attempt is frozen."""
        if self.processes.is_frozen:
            await self.processes.thawed()
        return not self._stopping

    async def _stage_in(self, pause: float) -> None:
        if pause:
            await asyncio.sleep(pause)
        if self._python and not self._python.python:
            await self._context.pythons.prepare(self._python, self.order, self._tell_of_wait)
        if self._call:
            await self._call.stage()
        lander = self.workspace.input_lander()
        await self._inputs.stage(lander)
        if self.order.data:
            from jss.pilot.files import replicas  # It loads HTTP and FTP clients, which most pilots never need.

            transfer, cache = self._context.transfer, self._context.inputs.cache
            for file in self.order.data:
                await replicas.place(self.order.attempt, file, lander, transfer, cache)
        if self._checkpoint:
            await self._checkpoint.restore(self._context.inputs.cache, lander)
        lander.finish()
        if displaced := lander.displaced:
            place = "checkpoint" if self._checkpoint else "input"
            others = f" (likewise {len(displaced) - 1:,} more)" if displaced[1:] else ""
            self._notes.append(f"the file that was in its {place}'s place is now {shown(displaced[0].path)}{others}")
        if self.order.image:
            await self._context.images.enter(self.order, self.workspace, self.cache_entries, self._tell_of_wait)
        await self._fetch_credentials()
        if self._devices:
            await self._devices.take()
            self.workspace.environment.update(self._devices.variables())
            self.workspace.rank_environments = self._devices.by_rank() if self.order.world else {}

    def _tell_of_wait(self, what: str) -> None:
        """`status` says this of the job until it starts."""
        self.report(Preparing(self.order.attempt, what), is_urgent=True)

    async def _fetch_credentials(self) -> None:
        for variable in self.order.credentials:
            content = await self._context.transfer.credential(self.order.attempt, variable)
            self.workspace.write_credential(variable, content)

    async def _run_interactive(self, streams: list[int]) -> Finished:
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
        if self.order.delegation:
            return await self._run_proxy(streams)
        if not self.order.world:
            return await self._run_program(streams)
        from jss.pilot.mpi.part import Part

        await self.processes.thawed()
        assert self._slots
        self.part = Part(self.order, self.workspace, self.processes, self._slots, self.report)
        if self._stopping:
            self.part.stop()
        interface = self._context.spool.ticket.interface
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
            words = workspace.bash.without(self.order.script, self.order.argv)
            argv, streams = words or workspace.command(), [source, *streams[1:]]
            return await self._run_step("the program", argv, streams, self.order.argv[0], as_shell=bool(words))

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

    async def _run_step(
        self, title: str, argv: list[str], streams: list[int], program: str = "", as_shell: bool = False
    ) -> Finished:
        order, attempt = self.order, self.order.attempt
        wrappers = (CALL,) if as_shell else (order.script,) if order.script else ()
        profile = Profile(order.memory or 0, "", wrappers, program, as_shell)
        if program and self._call:
            profile = profile._replace(call=self._call.request)
        process = self._process = self.processes.start(argv, streams, profile)
        code, complaint = (await process.ended)[:2]
        if self._call and profile.call and process.ending:
            self._call.value = process.ending.value
            self._context.keepers.hold_for(process, self.cache_entries)
        if process.stopped:
            return Finished(attempt, Cause.STOPPED)
        if self.workspace.container and code is not None:
            self._runtime_failure = self._context.images.start_failure(self.workspace)
            code, complaint = (None, self._runtime_failure) if self._runtime_failure else (code, complaint)
        if code is None:
            return Finished(attempt, Cause.FAULT, None, complaint)
        if code < 0:
            return Finished(attempt, Cause.SIGNAL, 128 - code, f"{title} was killed by {signal_name(-code)}")
        return Finished(attempt, Cause.EXIT, code, complaint or (f"{title} exited with code {code}" if code else ""))

    def _starting(self) -> None:
        order, now = self.order, time.time()
        self._context.spool.note_start(order.attempt, now, self.workspace.streams, self._in_scratch)
        self.started_at = time.monotonic()
        self.report(Started(order.attempt, now))
        if self._checkpoint:
            self._while_running.append(asyncio.ensure_future(self._checkpoint.watch()))
        if self.console:
            streams, ticket = self.workspace.streams, self._context.spool.ticket
            self._while_running.append(
                asyncio.ensure_future(tail.follow_closely(order.attempt, streams, ticket, self.console))
            )
        elif order.part == 0:
            self._context.later.add(self._start_tail)

    def _start_tail(self) -> None:
        order = self.order
        transfer, watcher = self._context.transfer, self._context.stream_watcher
        following = tail.follow(order.attempt, self.workspace.streams, transfer, order.output_limit, watcher)
        self._while_running.append(asyncio.ensure_future(following))

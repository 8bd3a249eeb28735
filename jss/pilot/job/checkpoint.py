"""An attempt's checkpoint: putting the last one in place, and having the program leave the next."""

from __future__ import annotations

import asyncio
import glob
import os
import shutil
import signal
import time

from jss.pilot.files.names import belongs
from jss.pilot.files.stage_in import InputCache
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Cause, Finished, Input, Run
from jss.pilot.process.interruption import TORN
from jss.pilot.process.job_processes import JobProcesses
from muster.files.landing import Lander, Replaceable
from muster.files.manifest import decode

_SIGNALS_FROM = 128
_BY_ITSELF = (Cause.EXIT, Cause.RANK, Cause.MPIEXEC, Cause.CHECKPOINT)


class Checkpoint:
    def __init__(self, order: Run, workspace: Workspace, processes: JobProcesses) -> None:
        self.is_under_way = False
        self._order = order
        self._workspace = workspace
        self._processes = processes
        self._due = None if order.checkpoint_in is None else time.monotonic() + order.checkpoint_in

    async def restore(self, cache: InputCache, lander: Lander) -> None:
        order = self._order
        if order.folder and order.part == 0 and not (order.world[1:] and order.restored):
            await asyncio.to_thread(self._set_aside_others, lander)
        await cache.place(order.attempt, order.restored, lander)
        for stream in order.restored_streams:
            folder, name = os.path.split(self._saved_stream(stream))
            wanted = Input(name, stream.sha256, stream.size, False)
            await cache.place(order.attempt, [wanted], Lander(folder, "", Replaceable(everything=True), durable=False))

    def _set_aside_others(self, lander: Lander) -> None:
        """A folder that is not the job's own may hold another job's state, or one that was cut off."""
        order, folder = self._order, self._workspace.folder
        restored = {decode(each.name).rstrip("/") for each in order.restored}
        for entry in order.checkpoint:
            if entry != "." and not any(belongs(each.name, entry) for each in order.inputs):
                for top in glob.glob(os.path.join(glob.escape(folder), decode(entry))):
                    inner = (os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names)
                    if any(os.path.relpath(path, folder) not in restored for path in (top, *inner)):
                        lander.set_aside(os.path.normpath(top))

    def _saved_stream(self, stream: Input) -> str:
        return self._workspace.private(f"before{stream.name}")

    def continue_streams(self, descriptors: list[int]) -> None:
        """What earlier attempts printed comes first. This blocks on the disk."""
        for stream in self._order.restored_streams:
            with (
                open(self._saved_stream(stream), "rb") as old,
                open(descriptors[int(stream.name)], "wb", closefd=False) as new,
            ):
                shutil.copyfileobj(old, new)

    async def watch(self) -> None:
        """Interrupt the program when its pilot's end is near."""
        if self._due is not None:
            await asyncio.sleep(self._due - time.monotonic())
            while not self.interrupt(signal.Signals[self._order.checkpoint_signal], self._order.checkpoint_grace):
                await asyncio.sleep(0.1)

    def interrupt(self, number: int, grace: float) -> bool:
        """Returns whether there was a program to interrupt."""
        entries = tuple(map(decode, self._order.checkpoint))
        self.is_under_way = self.is_under_way or self._processes.interrupt(number, grace, entries)
        return self.is_under_way

    def judge(self, report: Finished) -> Finished:
        """The program's end, as it counts. After the signal, even an exit with 0 may only mean that it has saved."""
        verdict = self._processes.interruption
        if report.cause == Cause.FAULT or (report.cause == Cause.STOPPED and not verdict):
            return report
        if verdict:
            report = Finished(report.attempt, Cause.CHECKPOINT, None, "its pilot's time was nearly over")
        elif report.cause in _BY_ITSELF and report.exit_code == self._order.checkpoint_exit_code is not None:
            report = Finished(report.attempt, Cause.CHECKPOINT, report.exit_code, "it asked to be started again")
        if verdict == TORN:
            report.detail += ", and it was still writing its checkpoint when it was ended"
        # A script passes on the signal that killed its program as a code above 128.
        was_killed = report.cause != Cause.CHECKPOINT and (report.exit_code or 0) > _SIGNALS_FROM
        report.has_checkpoint = verdict != TORN and report.cause in _BY_ITSELF and not was_killed
        return report

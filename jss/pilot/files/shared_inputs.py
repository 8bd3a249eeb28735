"""A job's inputs in a folder that is not its own, where others may change them while it runs."""

from __future__ import annotations

import asyncio
import glob
import os

from jss.pilot.files.in_place import Stamp, stamps
from jss.pilot.files.names import belongs, is_cache
from jss.pilot.messages import Finished, Run
from muster.files import manifest
from muster.files.manifest import decode, shown


class InputLocks:
    """Keeps a pilot's jobs from staging different inputs to one path while both run."""

    def __init__(self) -> None:
        self._held: dict[int, dict[str, str]] = {}
        self._released = asyncio.Event()

    async def acquire(self, order: Run, folder: str) -> None:
        """An interactive or parallel job does not wait, since other jobs may be waiting for it."""
        wanted = {os.path.normpath(os.path.join(folder, each.name)): manifest.identity(each) for each in order.inputs}
        while not (order.interactive or order.world) and self._is_held(wanted):
            self._released.clear()
            await self._released.wait()
        self._held[order.attempt] = wanted

    def release(self, attempt: int) -> None:
        if self._held.pop(attempt, None):
            self._released.set()

    def _is_held(self, wanted: dict[str, str]) -> bool:
        return any(held.get(path, each) != each for held in self._held.values() for path, each in wanted.items())


def report_changes(order: Run, folder: str, before: dict[str, Stamp], report: Finished) -> None:
    """Report the inputs that are not as the job found them. Only the job may have changed one that is an output too."""
    after = stamps(order, folder)
    programs = {each.name for each in order.inputs if each.executable}
    changed = [name for name, stamp in before.items() if after.get(name) != stamp and not is_cache(name)]
    for name in changed if not order.in_place else ():
        displaced = glob.glob(glob.escape(os.path.join(folder, decode(name))) + ".muster-before-*")
        if name not in programs and any(os.lstat(path).st_ino == before[name][0] for path in displaced):
            report.replaced_input = shown(decode(name))
            return
    if changed := [name for name in changed if not any(belongs(name, entry) for entry in order.outputs)]:
        others = f" and {len(changed) - 1:,} more" if changed[1:] else ""
        report.notes.append(f"its input {shown(decode(changed[0]))}{others} changed while it ran")
        report.has_changed_input = order.in_place

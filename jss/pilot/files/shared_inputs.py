"""A job's inputs in a folder that is not its own, where others may change them while it runs."""

from __future__ import annotations

import asyncio
import glob
import os

from jss.pilot.files.in_place import Stamp
from jss.pilot.files.names import belongs, is_cache
from jss.pilot.files.stage_in import difference
from jss.pilot.messages import Finished, Input, Run
from muster.files import manifest
from muster.files.manifest import decode, shown


class InputLocks:
    """Keeps a pilot's jobs from staging different inputs to one path while both run."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[str, list[Input]]] = {}
        self._released = asyncio.Event()

    async def acquire(self, order: Run, folder: str) -> None:
        """An interactive or parallel job does not wait, since other jobs may be waiting for it."""
        wanted = os.path.join(os.path.normpath(folder), ""), order.inputs
        while not (order.interactive or order.world) and any(_clash(*held, *wanted) for held in self._held.values()):
            self._released.clear()
            await self._released.wait()
        self._held[order.attempt] = wanted

    def release(self, attempt: int) -> None:
        if self._held.pop(attempt, None):
            self._released.set()


def _clash(folder: str, inputs: list[Input], other_folder: str, others: list[Input]) -> bool:
    if folder == other_folder:
        inputs, others = difference(inputs, others)
    elif not (folder.startswith(other_folder) or other_folder.startswith(folder)):
        return False
    held = {os.path.normpath(folder + each.name): manifest.identity(each) for each in inputs}
    wanted = ((os.path.normpath(other_folder + each.name), manifest.identity(each)) for each in others)
    return any(held.get(path, identity) != identity for path, identity in wanted)


def report_changes(
    order: Run, folder: str, before: dict[str, Stamp], after: dict[str, Stamp], report: Finished
) -> None:
    """Report the inputs that are not as the job found them. Only the job may have changed one that is an output too."""
    changed = [name for name, stamp in before.items() if after.get(name) != stamp and not is_cache(name)]
    for name in changed if not order.in_place else ():
        displaced = glob.glob(glob.escape(os.path.join(folder, decode(name))) + ".muster-before-*")
        is_program = manifest.by_name(order.inputs)[name].executable
        if not is_program and any(os.lstat(path).st_ino == before[name][0] for path in displaced):
            report.replaced_input = shown(decode(name))
            return
    if changed := [name for name in changed if not any(belongs(name, entry) for entry in order.outputs)]:
        others = f" and {len(changed) - 1:,} more" if changed[1:] else ""
        report.notes.append(f"its input {shown(decode(changed[0]))}{others} changed while it ran")
        report.has_changed_input = order.in_place

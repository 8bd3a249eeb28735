"""What is particular to an attempt that is a call of an executor: its files, its interpreter and its value.

The pilot only carries the pickles. Its files are not copied to the job's folder: the interpreter reads the cache's.
"""

from __future__ import annotations

import binascii
import hashlib
import os

from jss.pilot.files.stage_in import InputCache
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Cause, Output, Run
from jss.pilot.spool import Result
from muster.files.manifest import CALL_FOLDER, VALUE

_WORKER = "worker"
_LOST = (Cause.FAULT, Cause.CHECKPOINT)


class Call:
    def __init__(self, order: Run, workspace: Workspace, cache: InputCache) -> None:
        self._order, self._cache = order, cache
        self._paths = {each.name[len(CALL_FOLDER) :]: cache.path(each.sha256) for each in order.call_files}
        self._scratch, self._path = workspace.scratch, f"{workspace.scratch.path}.{VALUE}"
        self.value = b""
        """If it is small, and so has no file."""
        self.is_staged = cache.hold(order.call_files)
        order.argv = [*order.argv, self._paths[_WORKER]]

    async def stage(self) -> None:
        await self._cache.fetch(self._order.attempt, self._order.call_files)

    @property
    def request(self) -> tuple[str, tuple[object, ...]]:
        """For `Profile.call`. An interpreter would keep its hold on GPUs that have passed to another job."""
        order = self._order
        may_stay = not (order.gpus or order.checkpoint)
        name = f"{order.interpreter} {order.python and order.python.name}" if may_stay else ""
        return name, (order.call, self._paths, self._path, order.memory_share)

    def finish(self, result: Result) -> None:
        """A batch of calls that was cut short has the values of those before."""
        self._cache.release(self._order.call_files)
        name, is_wanted = CALL_FOLDER + VALUE, result.report.started and result.report.cause not in _LOST
        if not self.value and os.path.exists(self._scratch.private(VALUE)) and is_wanted:
            result.files[name], result.roles[name] = self._path, VALUE
        elif self.value and is_wanted:
            index, digest = len(result.streams) + len(result.files), hashlib.sha256(self.value).hexdigest()
            content = binascii.b2a_base64(self.value, newline=False).decode()
            result.report.outputs = [Output(name, index, len(self.value), digest, content=content, role=VALUE)]

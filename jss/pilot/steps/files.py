"""Bringing the files that a command names to a part that has a scratch folder of its own.

A script may build its program and then start it on every node, as it could on a shared filesystem.
"""

from __future__ import annotations

import os
import stat
import tempfile
from contextlib import suppress
from typing import IO

from jss.pilot.steps.job import Job
from jss.pilot.steps.messages import Open


def named(job: Job, words: list[str], folder: str) -> dict[str, list[int]]:
    """The value of `Open.files`, for a command that is run in `folder`."""
    found = {}
    for word in words:
        path = os.path.normpath(os.path.join(folder, word.rpartition("=")[2]))
        with suppress(OSError, ValueError):
            if path.startswith(f"{job.folder}/") and stat.S_ISREG((status := os.stat(path)).st_mode):
                found[os.path.relpath(path, job.folder)] = [status.st_size, status.st_mtime_ns, status.st_mode & 0o777]
    return found


def folder_for(job: Job, request: Open) -> str:
    """The job's folder for those tasks. A scratch folder's path is unique, so if it is here too, it is shared."""
    return request.folder if request.in_scratch and os.access(request.folder, os.W_OK) else job.folder


class Copies:
    """The files that were brought to this part."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._mtimes: dict[str, int] = {}
        self._drafts: dict[tuple[int, str], IO[bytes]] = {}

    def wanted(self, request: Open) -> list[str]:
        """Those that are missing here, or older."""
        job = self._job
        if not job.in_scratch or folder_for(job, request) == request.folder:
            return []
        return [name for name, (_, mtime, _) in request.files.items() if _mtime(f"{job.folder}/{name}") < mtime]

    def add(self, request: Open, name: str, piece: bytes) -> None:
        path, key = os.path.join(self._job.folder, name), (id(request), name)
        if key not in self._drafts:
            self._drafts[key] = tempfile.NamedTemporaryFile(dir=self._job.path(""), delete=False)  # noqa: SIM115
        self._drafts[key].write(piece)
        if not piece:
            (draft := self._drafts.pop(key)).close()
            _, mtime, mode = request.files[name]
            os.chmod(draft.name, mode)
            os.utime(draft.name, ns=(mtime, mtime))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(draft.name, path)
            self._mtimes[path] = _mtime(path)

    def remove(self) -> None:
        """Those that no task has changed are no outputs of this part."""
        for path, mtime in self._mtimes.items():
            if _mtime(path) == mtime:
                os.unlink(path)


def _mtime(path: str) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:
        return -1

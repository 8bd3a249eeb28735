"""Jobs' scratch folders and `TMPDIR`s, and the pilot's private files beside the former.

Making and removing two folders and two streams costs a file system more than a short job does. So while jobs keep
coming, those that a job has left as it found them, but for a few small files, go to the next.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import shutil
import stat
from contextlib import suppress

from jss.pilot.job import temporary
from muster.files.landing import remove_tree

STREAMS = ("out", "err")
_FEW_FILES, _SMALL_FILE = 8, 1 << 20


class Scratch:
    """A scratch folder, which exists on the disk only after `make`."""

    def __init__(self, path: str, temporary_prefix: str = "") -> None:
        self.path = path
        self._temporary_prefix = temporary_prefix or f"{path}.tmp-"
        self._temporary = ""
        self._mode = 0
        self._files: dict[str, str] = {}

    def make(self) -> None:
        if not (self._mode and os.path.isdir(self.path)):
            os.mkdir(self.path)
            self._mode = os.lstat(self.path).st_mode

    def temporary(self) -> str:
        """The job's `TMPDIR`, which is made now. If the node's disk is full, it lies beside the scratch folder."""
        if not self._temporary:
            try:
                os.mkdir(path := self._temporary_prefix + os.urandom(4).hex(), 0o700)
                self._temporary = path
            except OSError:
                with suppress(OSError):  # If the spool is at fault, `make` says so.
                    os.mkdir(self.private("tmp"), 0o700)
                return self.private("tmp")
        return self._temporary

    def private(self, suffix: str) -> str:
        """A path for a file of the pilot's own, out of the job's sight."""
        return self._files.setdefault(suffix, f"{self.path}.{suffix}")

    def holds(self, path: str) -> bool:
        return path in self._files.values()

    def tidy(self) -> bool:
        """Remove all private files but empty streams. Returns whether the folder can then be used again."""
        if self._temporary and not _is_untouched(self._temporary):
            asyncio.get_running_loop().run_in_executor(None, temporary.remove, self._temporary)
            self._temporary = ""
        for suffix, path in list(self._files.items()):
            if suffix not in STREAMS or not _is_blank(path):
                _remove_file(self._files.pop(suffix))
        try:
            return not self._mode or (os.lstat(self.path).st_mode == self._mode and _empty(self.path))
        except OSError:
            return False

    def remove(self) -> None:
        if self._temporary:
            temporary.remove(self._temporary)
        for path in self._files.values():
            _remove_file(path)
        try:
            os.rmdir(self.path)
        except FileNotFoundError:
            pass
        except OSError:
            asyncio.get_running_loop().run_in_executor(None, remove_tree, self.path)


class ScratchPool:
    def __init__(self, parent: str, temporary_prefix: str = "") -> None:
        self._temporary_prefix = temporary_prefix
        self._paths = (os.path.join(parent, str(number)) for number in itertools.count(1))
        self._spare: list[Scratch] = []
        self._in_demand = False

    def take(self) -> Scratch:
        self._in_demand = True
        return self._spare.pop() if self._spare else Scratch(next(self._paths), self._temporary_prefix)

    def give_back(self, scratch: Scratch) -> None:
        """Call this only once no process of the job is left."""
        if scratch.tidy():
            self._spare.append(scratch)
        else:
            scratch.remove()

    def review(self) -> None:
        """Remove the spare folders, unless one has been asked for since the last review."""
        while self._spare and not self._in_demand:
            self._spare.pop().remove()
        self._in_demand = False


def _empty(folder: str) -> bool:
    """Remove what a folder holds, if that is quickly done."""
    with os.scandir(folder) as listing:
        entries = list(itertools.islice(listing, _FEW_FILES + 1))
    statuses = (each.stat(follow_symlinks=False) for each in entries)
    if len(entries) > _FEW_FILES or any(stat.S_ISDIR(each.st_mode) or each.st_size > _SMALL_FILE for each in statuses):
        return False
    for each in entries:
        os.unlink(each.path)
    return True


def _is_untouched(folder: str) -> bool:
    try:
        status = os.lstat(folder)
        is_private = (status.st_mode & ~stat.S_ISGID, status.st_uid) == (stat.S_IFDIR | 0o700, os.getuid())
        return is_private and not os.listdir(folder)
    except OSError:
        return False


def _is_blank(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and (status.st_size, status.st_nlink, status.st_mode & 0o700) == (0, 1, 0o600)


def _remove_file(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError:
        shutil.rmtree(path, ignore_errors=True)

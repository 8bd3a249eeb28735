"""The files that take a job's standard output and error, and the pipes through which a keeper fills them.

A program that is given the file itself empties it whenever it opens `/dev/stderr` anew. A pipe cannot be emptied.
"""

from __future__ import annotations

import os
import select
import stat
from contextlib import suppress

_TITLES = ("standard output", "standard error")
_PIPE_SIZE = 1 << 16
_LAST_READS = 256
"""Enough for the largest pipe. This bounds the wait for a writer that is not the job's, and so was not ended."""
_MOST_DROPPED = 64 << 20
"""Once so much could not be stored, the pipe is broken, or a job that prints until it fails would never end."""


def cut(paths: list[str], limit: int) -> set[str]:
    """Truncate the streams to the limit, and return the titles of those that were longer."""
    titles = set()
    for title, path in zip(_TITLES, paths):
        with suppress(OSError):
            if path and os.path.getsize(path) > limit:
                os.truncate(path, limit)
                titles.add(title)
    return titles


def create(path: str, umask: int | None) -> int:
    """Open a stream's file as a shell with that umask would for `>`, and make its folders.

    The pilot's own umask is left alone, as its threads make other jobs' files meanwhile.
    """
    _make_folder(os.path.dirname(path), umask)
    is_new = not os.path.exists(path)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC | os.O_NONBLOCK  # A named pipe must not hold us up.
    descriptor = os.open(path, flags, 0o666 & ~(umask or 0))
    os.set_blocking(descriptor, True)
    if is_new:
        _allow(descriptor, 0o666, umask)
    return descriptor


def _make_folder(path: str, umask: int | None) -> None:
    if not os.path.lexists(path):
        _make_folder(os.path.dirname(path), umask)
        with suppress(FileExistsError):
            os.mkdir(path, 0o777 & ~(umask or 0))
            _allow(path, 0o777, umask)


def _allow(file: int | str, mode: int, umask: int | None) -> None:
    """Add the permissions that the pilot's umask took away, and the job's does not."""
    if umask is not None and mode & ~umask & ~(present := stat.S_IMODE(os.stat(file).st_mode)):
        with suppress(OSError):  # Some filesystems have no modes.
            os.chmod(file, present | mode & ~umask)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


class Copier:
    """Copies what one program prints to its files. It owns the descriptors that it is given."""

    def __init__(self, descriptors: list[int]) -> None:
        self.failure: tuple[int, int] | None = None
        """The first write that failed: its errno, and 0 for standard output or 1 for standard error."""
        self.pipes: dict[int, int] = {}
        """The stream of each pipe's reading end."""
        self._given = descriptors
        self._writers: list[int] = []
        """Held open, so that the end of a short job wakes its keeper once, and not for each pipe too."""
        self._dropped = 0

    def open(self) -> list[int]:
        """The program's three descriptors. Two streams to one file share a pipe, which keeps their order."""
        descriptors = list(self._given)
        writers: dict[tuple[int, int], int] = {}
        for stream, file in enumerate(self._given[1:]):
            status = os.fstat(file)
            if stat.S_ISREG(status.st_mode):
                if (identity := (status.st_dev, status.st_ino)) not in writers:
                    reader, writers[identity] = os.pipe()
                    self.pipes[reader] = stream
                    self._writers.append(writers[identity])
                descriptors[1 + stream] = writers[identity]
        return descriptors

    def redirect(self, descriptors: list[int]) -> None:
        """For a program that has stayed, and goes on to another job: take that one's files."""
        self.failure, self._given, self._dropped = None, descriptors, 0

    def copy(self, pipe: int) -> bool:
        """Pass on one piece. Returns whether there was any."""
        os.set_blocking(pipe, False)  # Only now, as many jobs print nothing.
        try:
            data = os.read(pipe, _PIPE_SIZE)
        except BlockingIOError:
            return False
        try:
            write_all(self._given[1 + self.pipes[pipe]], data)
        except OSError as error:
            self._note(error, self.pipes[pipe])
            self._dropped += len(data)
            if self._dropped > _MOST_DROPPED:
                del self.pipes[pipe]
                os.close(pipe)
                return False
        return bool(data)

    def close(self, keep_pipes: bool = False) -> None:
        """Store what is left in the pipes, once no process of the job is left, or none prints."""
        for pipe in select.select(list(self.pipes), (), (), 0)[0] if self._given else ():
            reads = 1
            while self.copy(pipe) and reads < _LAST_READS:
                reads += 1
        for pipe in () if keep_pipes else (*self._writers, *self.pipes):
            os.close(pipe)
        for stream, descriptor in enumerate(self._given, -1):
            try:
                os.close(descriptor)
            except OSError as error:  # NFS reports a failed write only now.
                self._note(error, max(stream, 0))
        self._given = []

    def _note(self, error: OSError, stream: int) -> None:
        self.failure = self.failure or (error.errno or 0, stream)

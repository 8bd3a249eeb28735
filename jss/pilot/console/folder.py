"""Looking into a running job's folder, and at nothing outside it. These functions block on the disk."""

from __future__ import annotations

import errno
import glob
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from jss.pilot.messages import CHUNK

MOST_FILES = 20_000


class Chunk(NamedTuple):
    data: bytes
    file: os.stat_result
    parent: os.stat_result


def read(folder: bytes, name: bytes, offset: int) -> Chunk:
    top = os.path.realpath(folder)
    *parents, last = os.path.relpath(_resolve(top, name), top).split(b"/")
    with ExitStack() as opened:

        def enter(step: bytes, flags: int, within: int | None) -> int:
            # The links were resolved above, so one that is met now has just been put in the way.
            descriptor = os.open(step, flags | os.O_NOFOLLOW, dir_fd=within)
            opened.callback(os.close, descriptor)
            return descriptor

        try:
            parent = enter(top, os.O_PATH | os.O_DIRECTORY, None)
            for step in parents:
                parent = enter(step, os.O_PATH | os.O_DIRECTORY, parent)
            # Merely opening a named pipe would disturb whoever waits at its other end.
            if not stat.S_ISREG(os.stat(last, dir_fd=parent, follow_symlinks=False).st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            file = enter(last, os.O_RDONLY | os.O_NONBLOCK, parent)
            status = os.fstat(file)
            return Chunk(os.pread(file, CHUNK, offset), status, os.fstat(parent))
        except OSError as error:
            raise OSError(error.errno, error.strerror, name) from None


def browse(folder: bytes, patterns: list[bytes]) -> dict[bytes, int]:
    """The size of each file that the names, folders or globs stand for."""
    top, found = os.path.realpath(folder), {}
    for pattern in patterns:
        _resolve(top, pattern)
        for name in _files(top, os.path.normpath(pattern)):
            with suppress(OSError):  # The file has gone meanwhile, or is a link that leads outside.
                if stat.S_ISREG((status := os.stat(_resolve(top, name))).st_mode):
                    found[name] = status.st_size
            if len(found) > MOST_FILES:
                raise OSError(errno.E2BIG, f"it has over {MOST_FILES:,} files; name fewer", pattern)
    return dict(sorted(found.items()))


def _files(top: bytes, pattern: bytes) -> Iterator[bytes]:
    exact = os.path.join(top, pattern)
    paths = [exact] if os.path.lexists(exact) else glob.iglob(os.path.join(glob.escape(top), pattern), recursive=True)
    for path in paths:
        yield os.path.relpath(path, top)
        for parent, _, names in os.walk(path) if _is_inside(top, os.path.realpath(path)) else ():
            yield from (os.path.relpath(os.path.join(parent, name), top) for name in names)


def _resolve(top: bytes, name: bytes) -> bytes:
    if os.path.isabs(name) or b".." in name.split(b"/"):
        raise OSError(errno.EACCES, "a name must lie within the job's folder, with no .. or leading /", name)
    path = os.path.realpath(os.path.join(top, name))
    if not _is_inside(top, path):
        raise OSError(errno.EACCES, "it is a link that leads out of the job's folder", name)
    return path


def _is_inside(top: bytes, path: bytes) -> bool:
    return os.path.commonpath([top, path]) == top

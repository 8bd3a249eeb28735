"""Waiting for pipes, sockets and children without holding up the event loop."""

from __future__ import annotations

import asyncio
import os
import resource
import signal
from contextlib import suppress

PIECE = 1 << 16
_ends: dict[int, asyncio.Future[None]] = {}


def allow_many_files() -> tuple[int, int]:
    """Each task takes several. Returns the limits as they were, which the tasks are to have."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    return limits


async def ready(descriptor: int, to_write: bool = False) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    add, remove = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    with suppress(PermissionError):  # A file is always ready, and cannot be watched.
        add(descriptor, event.set)
        try:
            await event.wait()
        finally:
            remove(descriptor)


async def read(descriptor: int) -> bytes:
    """Empty at the end, and after an error."""
    while True:
        try:
            await ready(descriptor)
            return os.read(descriptor, PIECE)
        except BlockingIOError:
            continue
        except OSError:
            return b""


def end_of(child: int) -> asyncio.Future[None]:
    """It takes no thread, and leaves the child to be reaped."""
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCHLD, lambda: list(map(_look_at, list(_ends))))
    end = _ends[child] = loop.create_future()
    _look_at(child)
    return end


def _look_at(child: int) -> None:
    if _ends[child].cancelled():
        del _ends[child]
    elif os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        _ends.pop(child).set_result(None)

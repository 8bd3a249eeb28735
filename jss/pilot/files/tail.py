"""Sending a job's streams home as they grow. They are read from their files, so a slow link never holds up a job."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from jss.pilot.connection.file_transfer import FileTransfer
from jss.pilot.messages import CHUNK, HEARTBEAT, STDOUT, Ticket

if TYPE_CHECKING:
    from jss.pilot.console.terminal import Console

INTERVAL = 0.1
_JOBS_A_SECOND = 250
_SLICE = 4 * CHUNK
"""The most that is sent of one stream at a time, so that a flood on it does not hold back the other."""


class Watcher:
    """One timer for all of a pilot's streams. With very many of them, it looks at each less often."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], list[tuple[str, int]]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def growth(self, sizes: list[tuple[str, int]]) -> None:
        """Return once any of the files is larger than the size that it is listed with."""
        grown = asyncio.get_running_loop().create_future()
        self._waiting[grown] = sizes
        self._plan()
        try:
            await grown
        finally:
            del self._waiting[grown]

    def _plan(self) -> None:
        if self._waiting and not self._timer:
            pause = max(INTERVAL, len(self._waiting) / _JOBS_A_SECOND)
            self._timer = asyncio.get_running_loop().call_later(pause, self._look)

    def _look(self) -> None:
        for grown, sizes in self._waiting.items():
            if not grown.done() and any(_size(path) > size for path, size in sizes):
                grown.set_result(None)
        self._timer = None
        self._plan()


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


async def follow(attempt: int, paths: list[str], transfer: FileTransfer, limit: int | None, watcher: Watcher) -> None:
    sent = [0] * len(paths)
    while True:
        if await _catch_up(attempt, paths, sent, transfer, limit) < _SLICE:
            await watcher.growth([(path, size) for path, size in zip(paths, sent) if path])


async def follow_closely(attempt: int, paths: list[str], ticket: Ticket, console: Console) -> None:
    """For a user who is waiting: on a connection that no sandbox shares, and that is kept open through any silence."""
    transfer, sent, pulse_due = FileTransfer(ticket), [0] * len(paths), 0.0
    try:
        while True:
            if time.monotonic() >= pulse_due:
                sent[STDOUT] = await transfer.confirm(attempt, STDOUT, sent[STDOUT])
                pulse_due = time.monotonic() + 2 * HEARTBEAT
            if await _catch_up(attempt, paths, sent, transfer):
                console.note_activity()
            await console.wait_for_output()
    finally:
        transfer.close()


async def _catch_up(
    attempt: int, paths: list[str], sent: list[int], transfer: FileTransfer, limit: int | None = None
) -> int:
    """Send what is new, up to the limit of each stream. Returns how many bytes were sent."""
    before = sum(sent)
    for index, path in enumerate(paths):
        with suppress(OSError):
            if path:
                size = min(os.path.getsize(path), sent[index] + _SLICE, limit or sys.maxsize)
                sent[index] = await transfer.upload(attempt, index, path, sent[index], size)
    return sum(sent) - before

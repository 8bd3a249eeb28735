"""Sending a job's streams home as they grow. They are read from their files, so a slow link never holds it up."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from jss.pilot.connection.file_transfer import Courier
from jss.pilot.messages import CHUNK, HEARTBEAT, STDOUT, Ticket

if TYPE_CHECKING:
    from jss.pilot.console.terminal import Console

INTERVAL = 0.1
_TURN = 4 * CHUNK
"""A flood on one stream does not hold back the other."""


async def follow(attempt: int, paths: list[str], courier: Courier, limit: int | None) -> None:
    sent = [0] * len(paths)
    while True:
        if await _catch_up(attempt, paths, sent, courier, limit) < _TURN:
            await asyncio.sleep(INTERVAL)


async def follow_closely(attempt: int, paths: list[str], ticket: Ticket, console: Console) -> None:
    """For a user who is waiting: on a connection that no sandbox shares, and that is kept open through any silence."""
    courier, sent, pulse_due = Courier(ticket), [0] * len(paths), 0.0
    try:
        while True:
            if time.monotonic() >= pulse_due:
                sent[STDOUT] = await courier.confirm(attempt, STDOUT, sent[STDOUT])
                pulse_due = time.monotonic() + 2 * HEARTBEAT
            if await _catch_up(attempt, paths, sent, courier):
                console.stir()
            await console.lull()
    finally:
        courier.close()


async def _catch_up(attempt: int, paths: list[str], sent: list[int], courier: Courier, limit: int | None = None) -> int:
    """Returns how many bytes it sent. It sends none that lie beyond the limit."""
    before = sum(sent)
    for index, path in enumerate(paths):
        with suppress(OSError):
            if path:
                size = min(os.path.getsize(path), sent[index] + _TURN, limit or sys.maxsize)
                sent[index] = await courier.upload(attempt, index, path, sent[index], size)
    return sum(sent) - before

"""Listening to helper processes through pipes, without holding up the event loop."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress


def listen(descriptor: int, hear: Callable[[bytes], None], cleanup: ExitStack) -> None:
    """Pass on what comes through a pipe, until `cleanup` drains and closes it. Its writing end must stay open."""

    def read() -> bool:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, 1 << 16):
                hear(data)
                return True
        return False

    def finish() -> None:
        loop.remove_reader(descriptor)
        while read():
            pass
        os.close(descriptor)

    loop = asyncio.get_running_loop()
    os.set_blocking(descriptor, False)
    loop.add_reader(descriptor, read)
    cleanup.callback(finish)


def mailbox(path: str, hear: Callable[[list[str]], None], cleanup: ExitStack) -> None:
    """A named pipe to which scripts write short lines. Each is heard as its words."""
    pending = b""

    def split(data: bytes) -> None:
        nonlocal pending
        *lines, pending = (pending + data).split(b"\n")
        for line in lines:
            hear(os.fsdecode(line).split())

    os.mkfifo(path)
    listen(os.open(path, os.O_RDWR), split, cleanup)

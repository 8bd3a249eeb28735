"""Listening to helper processes through pipes, without holding up the event loop."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress


def listen(descriptor: int, on_data: Callable[[bytes], None], cleanup: ExitStack) -> None:
    """Pass on what comes through a pipe, until `cleanup` drains and closes it. Its writing end must stay open."""

    def read() -> bool:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, 1 << 16):
                on_data(data)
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


def mailbox(path: str, on_data: Callable[[list[str]], None], cleanup: ExitStack) -> None:
    """A named pipe to which scripts write short lines. `on_data` is called with the words of each."""
    pending = b""

    def split(data: bytes) -> None:
        nonlocal pending
        *lines, pending = (pending + data).split(b"\n")
        for line in lines:
            on_data(os.fsdecode(line).split())

    os.mkfifo(path)
    listen(os.open(path, os.O_RDWR), split, cleanup)

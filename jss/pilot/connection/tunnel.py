"""Many connections inside one stream: the form in which a relay and the JSS talk over ssh.

The connections are TLS from the pilot to the JSS, so a relay can neither read nor forge them.
"""

from __future__ import annotations

import asyncio
import os
import socket
import struct
import sys
from collections.abc import Awaitable
from contextlib import suppress
from typing import Protocol

from jss.pilot.messages import HEARTBEAT, SILENCE

BANNER = "MUSTER-RELAY "
OPEN, DATA, CLOSE, PULSE = range(4)
ERRORS, EXIT, KILL = range(4, 7)
"""Only for a channel that is a script."""
PIECE = 1 << 18

_HEADER = struct.Struct("!BII")
_BACKLOG = 64 << 20
"""Both protocols inside wait for answers, so only a peer that has gone wrong gets this far ahead."""


class Sink(Protocol):
    def write(self, data: bytes) -> None: ...
    async def drain(self) -> None: ...
    def close(self) -> None: ...


class Tunnel:
    def __init__(self, reader: asyncio.StreamReader, writer: Sink) -> None:
        self.channels: dict[int, asyncio.StreamWriter] = {}
        self._reader = reader
        self._writer = writer
        self._lock = asyncio.Lock()
        self._heard = asyncio.get_running_loop().time()

    def write(self, kind: int, channel: int, data: bytes = b"") -> None:
        self._writer.write(_HEADER.pack(kind, channel, len(data)) + data)

    async def send(self, kind: int, channel: int, data: bytes = b"") -> None:
        async with self._lock:
            self.write(kind, channel, data)
            await self._writer.drain()

    async def receive(self) -> tuple[int, int, bytes]:
        kind, channel, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
        if length > PIECE:
            raise ConnectionError("something else has written into the tunnel")
        data = await self._reader.readexactly(length)
        self._heard = asyncio.get_running_loop().time()
        return kind, channel, data

    async def carry(self, channel: int, reader: asyncio.StreamReader) -> None:
        """Send what arrives on one connection through the tunnel, until it closes."""
        with suppress(OSError):
            try:
                while data := await reader.read(PIECE):
                    await self.send(DATA, channel, data)
            finally:
                if writer := self.channels.pop(channel, None):
                    writer.close()
                    await self.send(CLOSE, channel)

    async def next_opening(self) -> int:
        """Hand out what comes through the tunnel, until the far end opens a channel."""
        while True:
            kind, channel, data = await self.receive()
            if kind == OPEN:
                return channel
            if (writer := self.channels.get(channel)) and not writer.is_closing():
                if kind == CLOSE:
                    writer.close()
                elif writer.transport.get_write_buffer_size() > _BACKLOG:
                    writer.transport.abort()
                else:
                    writer.write(data)

    async def until_cut(self, reading: Awaitable[object]) -> None:
        """Keep the tunnel alive until `reading` it ends, or the far end has gone."""
        waits = [asyncio.ensure_future(reading), asyncio.ensure_future(self._pulse())]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for each in done:
                with suppress(OSError, EOFError):
                    each.result()
        finally:
            for each in waits:
                each.cancel()

    async def _pulse(self) -> None:
        """Return when the far end has been silent for too long, as it is when a laptop is closed."""
        while asyncio.get_running_loop().time() - self._heard < SILENCE:
            self.write(PULSE, 0)
            await asyncio.sleep(HEARTBEAT)

    def close(self) -> None:
        for writer in self.channels.values():
            writer.transport.abort()
        self.channels.clear()


async def standard_streams() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    if os.path.sameopenfile(0, 1):  # Some builds of sshd give one socket for both.
        return await asyncio.open_unix_connection(sock=socket.socket(fileno=os.dup(0)), limit=1 << 20)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 20)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    transport, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, sys.stdout)
    return reader, asyncio.StreamWriter(transport, protocol, None, loop)

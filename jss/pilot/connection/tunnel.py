"""Many connections inside one stream: the form in which a relay and the JSS talk over ssh.

The connections are TLS from the pilot to the JSS, so a relay can neither read nor forge them.
"""

from __future__ import annotations

import asyncio
import struct
from contextlib import suppress

from jss.pilot.messages import HEARTBEAT, SILENCE

BANNER = "MUSTER-RELAY "
OPEN, DATA, CLOSE, PULSE = range(4)

_HEADER = struct.Struct("!BII")
_PIECE = 1 << 18
_BACKLOG = 64 << 20
"""Both protocols inside wait for answers, so only a peer that has gone wrong gets this far ahead."""


class Tunnel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.channels: dict[int, asyncio.StreamWriter] = {}
        self._reader = reader
        self._writer = writer
        self._lock = asyncio.Lock()
        self._heard = asyncio.get_running_loop().time()

    async def send(self, kind: int, channel: int, data: bytes = b"") -> None:
        async with self._lock:
            self._writer.write(_HEADER.pack(kind, channel, len(data)) + data)
            await self._writer.drain()

    async def carry(self, channel: int, reader: asyncio.StreamReader) -> None:
        """Send what arrives on one connection through the tunnel, until it closes."""
        with suppress(OSError):
            try:
                while data := await reader.read(_PIECE):
                    await self.send(DATA, channel, data)
            finally:
                if writer := self.channels.pop(channel, None):
                    writer.close()
                    await self.send(CLOSE, channel)

    async def next_opening(self) -> int:
        """Hand out what comes through the tunnel, until the far end opens a channel."""
        while True:
            kind, channel, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
            if length > _PIECE:
                raise ConnectionError("something else has written into the tunnel")
            data = await self._reader.readexactly(length)
            self._heard = asyncio.get_running_loop().time()
            if kind == OPEN:
                return int(channel)
            if (writer := self.channels.get(channel)) and not writer.is_closing():
                if kind == CLOSE:
                    writer.close()
                elif writer.transport.get_write_buffer_size() > _BACKLOG:
                    writer.transport.abort()
                else:
                    writer.write(data)

    async def pulse(self) -> None:
        """Return when the far end has been silent for too long, as it is when a laptop is closed."""
        while asyncio.get_running_loop().time() - self._heard < SILENCE:
            self._writer.write(_HEADER.pack(PULSE, 0, 0))
            await asyncio.sleep(HEARTBEAT)

    def close(self) -> None:
        for writer in self.channels.values():
            writer.transport.abort()
        self.channels.clear()

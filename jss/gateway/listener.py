"""Accepting TLS connections from anyone, at a bounded cost until each has authenticated."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from jss.pilot.messages import CHUNK, SILENCE
from muster.errors import describe
from muster.security.quotas import PendingConnections, Rate, RateLimitedLog

log = logging.getLogger("gateway")

MOST_UNAUTHENTICATED = 2048
_BACKLOG = 4096
_PER_SECOND = 1000

Conversation = Callable[[asyncio.StreamReader, asyncio.StreamWriter, Callable[[], None]], Awaitable[None]]
"""Serves one connection, and calls its last argument once the peer has authenticated."""


class Listener:
    """asyncio's own server tells of a connection only after the handshake, too late to count it."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext, converse: Conversation) -> None:
        self._socket = socket.create_server((host, port), backlog=_BACKLOG)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit this.
        self._tls = tls
        self._converse = converse
        self._unauthenticated = PendingConnections(MOST_UNAUTHENTICATED)
        self._warn = RateLimitedLog(log)
        self._tasks: set[asyncio.Task[None]] = set()
        self._accepting = asyncio.create_task(self._accept())
        self._accepting.add_done_callback(lambda _: self._socket.close())

    def close(self) -> None:
        for task in (self._accepting, *self._tasks):
            task.cancel()

    async def _accept(self) -> None:
        """Callers beyond the rate wait in the kernel's queue."""
        loop, rate = asyncio.get_running_loop(), Rate(_PER_SECOND, _PER_SECOND)
        while True:
            while pause := rate.take(1, time.monotonic()):
                await asyncio.sleep(pause)
            try:
                connection, _ = await loop.sock_accept(self._socket)
            except OSError as error:
                self._warn(f"cannot accept a pilot's connection: {describe(error)}")
                await asyncio.sleep(0.1)
                continue
            task = asyncio.create_task(self._serve(connection))
            self._tasks.add(task)
            task.add_done_callback(self._ended)
            self._unauthenticated.enter(task, task.cancel)
            await asyncio.sleep(0)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._unauthenticated.leave(task)

    async def _serve(self, connection: socket.socket) -> None:
        loop, reader, task = asyncio.get_running_loop(), asyncio.StreamReader(CHUNK), asyncio.current_task()
        with suppress(OSError):
            transport, protocol = await loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader), connection, ssl=self._tls, ssl_handshake_timeout=SILENCE
            )
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            try:
                await self._converse(reader, writer, lambda: self._unauthenticated.leave(task))
                if not writer.is_closing():  # In Python 3.11.2, `abort` fails after a second `close`.
                    writer.close()
                await writer.wait_closed()  # So an unknown peer that does not read its refusal is still counted.
            finally:
                transport.abort()

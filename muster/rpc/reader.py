"""Reading a ZeroMQ socket from an asyncio loop, several times cheaper than `zmq.asyncio` does."""

import asyncio
from collections.abc import Callable

import zmq

from muster.rpc.link import is_readable

_BATCH = 256


class SocketReader:
    """Calls `read_one` once for each message that waits on `socket`."""

    def __init__(self, socket: zmq.Socket[bytes], read_one: Callable[[], None]) -> None:
        self._socket = socket
        self._read_one = read_one
        self._loop = asyncio.get_running_loop()
        self._descriptor = socket.fileno()
        self._loop.add_reader(self._descriptor, self._drain)
        self._loop.call_soon(self._drain)

    def sent(self) -> None:
        """Call after each send: the descriptor signals only edges, and a send can swallow one."""
        if self._readable():
            self._loop.call_soon(self._drain)

    def stop(self) -> None:
        self._loop.remove_reader(self._descriptor)

    def _readable(self) -> bool:
        return not self._socket.closed and is_readable(self._socket)

    def _drain(self) -> None:
        for _ in range(_BATCH):
            if not self._readable():
                return
            self._read_one()
        self._loop.call_soon(self._drain)

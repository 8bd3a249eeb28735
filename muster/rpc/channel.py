"""Calling one daemon from another, with any number of requests in flight."""

import asyncio
import itertools

from muster.errors import MusterError
from muster.rpc.link import Link, Peer
from muster.rpc.reader import SocketReader
from muster.rpc.wire import Header, R, Request, read_reply, request_frames


class Channel:
    """Connects on the first call, and again on the first call after a failure."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self._link: Link | None = None
        self._readers: list[SocketReader] = []
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[tuple[Header, bytes]]] = {}

    async def call(self, request: Request[R], timeout: float) -> R:
        number = next(self._numbers)
        frames = request_frames(number, request)
        link = self._link or self._connect()
        try:
            link.send(frames)
        except MusterError as error:
            self._break(error)
            raise
        self._readers[0].sent()
        reply = self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                header, body = await reply
        except TimeoutError:
            raise self.peer.unreachable(f"does not answer; gave up after {timeout:g} s") from None
        finally:
            del self._calls[number]
        return read_reply(request, header, body)

    def close(self, why: str = "is no longer in use") -> None:
        self._break(self.peer.unreachable(why))

    def _connect(self) -> Link:
        link = self._link = Link(self.peer)

        def on_reply() -> None:
            try:
                header, body = link.receive()
            except MusterError as error:
                self._break(error)
                return
            if (reply := self._calls.get(header.number)) and not reply.done():
                reply.set_result((header, body))

        def on_failure() -> None:
            while link is self._link and link.socket.poll(0):  # Deliver the replies that came before the failure.
                on_reply()
            if link is self._link:
                self._break(link.failure())

        self._readers = [SocketReader(link.socket, on_reply), SocketReader(link.monitor, on_failure)]
        return link

    def _break(self, error: MusterError) -> None:
        if self._link:
            for reader in self._readers:
                reader.stop()
            self._link.close()
            self._link = None
        for reply in self._calls.values():
            if not reply.done():
                reply.set_exception(error)

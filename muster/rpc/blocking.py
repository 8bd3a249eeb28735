"""Calling a daemon and waiting for the answer, for programs without an event loop."""

from contextlib import closing

from muster.rpc.link import Link, Peer, is_readable
from muster.rpc.wire import R, Request, read_reply, request_frames


class BlockingChannel:
    """Safe to share between threads: each call in progress has a link of its own."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self._idle: list[Link] = []

    def call(self, request: Request[R], timeout: float) -> R:
        frames = request_frames(0, request)
        link = self._take_link()
        try:
            link.send(frames)
            if not link.wait(timeout):
                raise self.peer.unreachable(f"does not answer; gave up after {timeout:g} s")
            header, body = link.receive()
        except BaseException:
            link.close()  # A late reply must not be taken for the answer to the next call.
            raise
        self._idle.append(link)
        return read_reply(request, header, body)

    def _take_link(self) -> Link:
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                return Link(self.peer)
            if not is_readable(link.monitor):
                return link
            link.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def call_once(peer: Peer, request: Request[R], timeout: float) -> R:
    with closing(BlockingChannel(peer)) as channel:
        return channel.call(request, timeout)

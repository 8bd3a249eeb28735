"""One listening ZeroMQ socket. It receives whole requests, and reports any reply that it cannot send."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import zmq

from muster.backoff import Backoff
from muster.rpc.link import send_now
from muster.rpc.reader import SocketReader
from muster.rpc.wire import CURVE_OVERHEAD, Header, decode_header
from muster.security.keys import KeyPair
from muster.security.quotas import Accounts, Quota, RateLimitedLog

_FRAMES = 3
"""The route that ZeroMQ puts in front, a header and a body."""
_BACKLOG = 4096
_HANDSHAKE_MS = 10_000
_UNREAD_REPLIES = 64
_KEEPALIVE = 60
_SEND_TIMEOUT = 60.0


class Call(NamedTuple):
    route: bytes
    key: str
    """The public key that the caller proved it holds; empty on a local socket."""
    header: Header
    body: memoryview


class Listener:
    """With an `identity` the socket uses CURVE, and the context must have a ZAP handler."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        identity: KeyPair | None,
        largest_frame: int,
        quota: Quota,
        on_call: Callable[["Listener", Call], None],
        log_error: RateLimitedLog,
    ) -> None:
        self.accounts = Accounts(quota)
        self._curve = identity is not None
        self._on_call = on_call
        self._log_error = log_error
        self._skipping = False
        socket = self.socket = context.socket(zmq.ROUTER)
        socket.router_mandatory = True  # Otherwise a reply is silently dropped when its caller's queue is full.
        socket.maxmsgsize = largest_frame + CURVE_OVERHEAD
        socket.sndhwm, socket.rcvhwm = _UNREAD_REPLIES, quota.calls
        socket.backlog, socket.handshake_ivl = _BACKLOG, _HANDSHAKE_MS
        if identity:
            socket.curve_server, socket.curve_secretkey = True, bytes.fromhex(identity.secret)
            socket.zap_domain = b"muster"
            # The kernel finds dead callers. With ZeroMQ's heartbeats, one that filled its queue could abort libzmq.
            socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, _KEEPALIVE, 10
            socket.tcp_maxrt = 2 * _KEEPALIVE * 1000
        self._reader = SocketReader(socket, self._receive)

    def close(self, linger: int) -> None:
        self._reader.stop()
        self.socket.close(linger)

    def send(self, frames: list[bytes]) -> bool:
        """False if the caller's queue is full. A caller that has gone needs no reply."""
        if self.socket.closed:
            return True
        try:
            send_now(self.socket, frames)
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
        finally:
            self._reader.sent()
        return True

    async def send_when_read(self, frames: list[bytes]) -> bool:
        """Retry `send`, since ZeroMQ does not signal when one caller among many has room again."""
        backoff, waited = Backoff(first=0.002, longest=0.5, factor=1.5), 0.0
        while waited < _SEND_TIMEOUT:
            await asyncio.sleep(pause := backoff.next_pause())
            if self.send(frames):
                return True
            waited += pause
        return False

    def _receive(self) -> None:
        """Read at most one request's worth of frames, as ZeroMQ does not limit how many a message has."""
        frames = [self.socket.recv(copy=False)]
        while frames[-1].more and len(frames) < _FRAMES:
            frames.append(self.socket.recv(copy=False))
        skipped, self._skipping = self._skipping, frames[-1].more
        if self._skipping:
            return
        try:
            if skipped:
                raise ValueError("too many frames")
            route, head, body = frames
            # Only the ZAP handler sets this, and libzmq admits everyone if it finds no handler.
            key = str(body.get("User-Id")) if self._curve else ""
            call = Call(route.bytes, key, decode_header(head.buffer), body.buffer)
        except (ValueError, RecursionError, zmq.ZMQError):
            self._log_error("dropped a message that is not a request")
        else:
            self._on_call(self, call)

"""One listening ZeroMQ socket: whole requests in, and replies out that are never lost in silence."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import zmq

from muster.rpc.link import send_now
from muster.rpc.pump import Pump
from muster.rpc.wire import CURVE_OVERHEAD, Header, decode_header
from muster.security.keys import KeyPair
from muster.security.quotas import Accounts, Quota, RateLimitedLog

_FRAMES = 3
"""The route that ZeroMQ puts in front, a header and a body."""
_BACKLOG = 4096
_HANDSHAKE_MS = 10_000
_UNREAD_REPLIES = 64
_KEEPALIVE = 60
_SEND_PATIENCE = 60.0


class Call(NamedTuple):
    route: bytes
    key: str
    """The public key that the caller proved it holds; empty on a local socket."""
    header: Header
    body: memoryview


class Port:
    """With an `identity` it speaks CURVE, and the context must have a ZAP handler."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        identity: KeyPair | None,
        largest_frame: int,
        quota: Quota,
        on_call: Callable[["Port", Call], None],
        complain: RateLimitedLog,
    ) -> None:
        self.accounts = Accounts(quota)
        self._curve = identity is not None
        self._on_call = on_call
        self._complain = complain
        self._skipping = False
        socket = self.socket = context.socket(zmq.ROUTER)
        socket.router_mandatory = True  # Or a reply that finds its caller's queue full is dropped without a word.
        socket.maxmsgsize = largest_frame + CURVE_OVERHEAD
        socket.sndhwm, socket.rcvhwm = _UNREAD_REPLIES, quota.calls
        socket.backlog, socket.handshake_ivl = _BACKLOG, _HANDSHAKE_MS
        if identity:
            socket.curve_server, socket.curve_secretkey = True, bytes.fromhex(identity.secret)
            socket.zap_domain = b"muster"
            # The kernel finds dead callers. With ZeroMQ's heartbeats, one that filled its queue could abort libzmq.
            socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, _KEEPALIVE, 10
            socket.tcp_maxrt = 2 * _KEEPALIVE * 1000
        self._pump = Pump(socket, self._receive)

    def close(self, linger: int) -> None:
        self._pump.stop()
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
            self._pump.sent()
        return True

    async def send_when_read(self, frames: list[bytes]) -> bool:
        """ZeroMQ does not tell when there is room for one caller among many, so it is tried."""
        pause, waited = 0.002, 0.0
        while waited < _SEND_PATIENCE:
            await asyncio.sleep(pause)
            if self.send(frames):
                return True
            pause, waited = min(1.5 * pause, 0.5), waited + pause
        return False

    def _receive(self) -> None:
        """A few frames at a time, as ZeroMQ sets no limit on their number."""
        frames = [self.socket.recv(copy=False)]
        while frames[-1].more and len(frames) < _FRAMES:
            frames.append(self.socket.recv(copy=False))
        skipped, self._skipping = self._skipping, frames[-1].more
        if self._skipping:
            return
        try:
            route, head, body = frames[:0] if skipped else frames
            # Only the ZAP handler sets this, and libzmq admits everyone if it finds no handler.
            key = str(body.get("User-Id")) if self._curve else ""
            call = Call(route.bytes, key, decode_header(head.buffer), body.buffer)
        except (ValueError, RecursionError, zmq.ZMQError):
            self._complain("dropped a message that is not a request")
        else:
            self._on_call(self, call)

"""One client connection, and what its failures mean.

ZeroMQ would hide a refused key or a dead peer behind endless reconnection. A link watches its
socket's monitor and breaks at the first failure instead, so that callers never hang.
"""

import math
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import zmq

from muster.errors import MusterError, NotAuthorized, Unreachable
from muster.rpc.wire import CURVE_OVERHEAD, MAX_MESSAGE, Header, decode_header

if TYPE_CHECKING:
    from muster.security.keys import KeyPair

_HANDSHAKE_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_FAILURES = zmq.EVENT_HANDSHAKE_FAILED_AUTH | _HANDSHAKE_FAILED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED
_NOW, _NOW_AND_MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_EVENTS, _POLLIN = zmq.EVENTS, int(zmq.POLLIN)
_CONNECT_MS, _HANDSHAKE_MS = 5_000, 10_000
_MOST_SOCKETS = 16_384
"""A link takes three, and ZeroMQ's own limit is 1,023."""
_MOST_UNREAD = 16_384
"""More than a server lets one caller have in flight: libzmq can abort if a heartbeat meets a full queue."""


class Peer(NamedTuple):
    """A daemon to call, and the words for errors about it."""

    title: str
    """The daemon's name in an error, such as "the broker"."""
    address: Path | str
    """A local socket, or `tcp://HOST:PORT` with both of the keys below."""
    server_key: str = ""
    identity: "KeyPair | None" = None
    advice: str = ""
    """What to do when it does not admit our key."""
    away: type[Unreachable] = Unreachable
    """The error to raise when it cannot be reached."""
    remedy: str = ""
    """What to do when it cannot be reached."""

    def unreachable(self, how: str) -> Unreachable:
        return self.away(f"{self.title} at {self.address} {how}" + (self.remedy and f"; {self.remedy}"))


def local_endpoint(path: Path) -> tuple[str, int]:
    """An endpoint for a socket at any depth, and the folder's descriptor that it needs kept open.

    A socket's own path may have only 107 bytes.
    """
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    return f"ipc:///proc/self/fd/{folder}/{path.name}", folder


def send_now(socket: zmq.Socket[bytes], frames: list[bytes]) -> None:
    """As `send_multipart`, which spends more time on its flags than on sending."""
    for frame in frames[:-1]:
        socket.send(frame, _NOW_AND_MORE)
    socket.send(frames[-1], _NOW)


def is_readable(socket: zmq.Socket[bytes]) -> bool:
    """As `poll(0)`, which builds a poller each time."""
    return bool(int(socket.get(_EVENTS)) & _POLLIN)


class Link:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._opened = time.monotonic()
        self._folder: int | None = None
        if isinstance(peer.address, Path):
            try:
                endpoint, self._folder = local_endpoint(peer.address)
            except OSError:
                raise peer.unreachable("is not running") from None
        else:
            endpoint = peer.address
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        context.set(zmq.MAX_SOCKETS, _MOST_SOCKETS)
        self.socket = context.socket(zmq.DEALER)
        # The routing ids that a server assigns are consecutive: a caller could guess one and get its pending replies.
        self.socket.set(zmq.ROUTING_ID, b"m" + os.urandom(16))
        self.socket.set(zmq.RCVHWM, _MOST_UNREAD)
        self.socket.set(zmq.LINGER, 0)
        self.socket.set(zmq.MAXMSGSIZE, MAX_MESSAGE + CURVE_OVERHEAD)
        self.socket.set(zmq.SNDHWM, 0)  # Callers wait for their replies, which bounds the queue.
        self.socket.set(zmq.HANDSHAKE_IVL, _HANDSHAKE_MS)
        if peer.identity:
            self.socket.set(zmq.CURVE_SERVERKEY, bytes.fromhex(peer.server_key))
            self.socket.set(zmq.CURVE_PUBLICKEY, bytes.fromhex(peer.identity.public))
            self.socket.set(zmq.CURVE_SECRETKEY, bytes.fromhex(peer.identity.secret))
            self.socket.set(zmq.IPV6, "[" in endpoint)
            self.socket.set(zmq.CONNECT_TIMEOUT, _CONNECT_MS)
            self.socket.set(zmq.HEARTBEAT_IVL, 10_000)
            self.socket.set(zmq.HEARTBEAT_TIMEOUT, 30_000)
        self.monitor: zmq.Socket[bytes] = self.socket.get_monitor_socket(
            _FAILURES, f"inproc://monitor-{os.urandom(8).hex()}"
        )
        self.socket.connect(endpoint)

    def send(self, frames: list[bytes]) -> None:
        try:
            send_now(self.socket, frames)
        except zmq.Again:
            raise self.failure() from None

    def wait(self, timeout: float) -> bool:
        """Whether a reply came in time. Raises if the link breaks first."""
        ready = dict(zmq.zmq_poll([(self.socket, _POLLIN), (self.monitor, _POLLIN)], math.ceil(timeout * 1000)))
        if ready and self.socket not in ready:
            raise self.failure()
        return bool(ready)

    def receive(self) -> tuple[Header, bytes]:
        try:
            head, body = self.socket.recv_multipart(_NOW)
            return decode_header(head), body
        except (ValueError, RecursionError):
            raise self._peer.unreachable("sent something that is not a reply") from None

    def failure(self) -> MusterError:
        """Why the link broke. Call when the monitor is readable."""
        peer = self._peer
        # An event begins with its 16-bit number. pyzmq's parser for events would make every command import asyncio.
        event = int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder) if self.monitor.poll(100) else 0
        if event & zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return NotAuthorized(f"{peer.title} at {peer.address} does not admit your key; {peer.advice}")
        if event & zmq.EVENT_DISCONNECTED:
            return peer.unreachable("closed the connection")
        # ZeroMQ reports its own timeouts as it does a refusal; only the delay tells them apart.
        if time.monotonic() - self._opened > 0.9 * _CONNECT_MS / 1000:
            return peer.unreachable("does not answer")
        if event & _HANDSHAKE_FAILED and peer.identity:
            return peer.unreachable("ended the handshake; check its address and its key")
        return peer.unreachable("is not listening")

    def close(self) -> None:
        self.socket.disable_monitor()
        self.monitor.close(0)
        self.socket.close(0)
        if self._folder is not None:
            os.close(self._folder)

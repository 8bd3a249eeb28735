"""How messages are encoded on a local socket that carries descriptors too, as between a pilot and a keeper."""

from __future__ import annotations

import marshal
import socket
import struct
from typing import Any

_STREAMS = struct.Struct("3i")
"""The descriptors that come with a start."""
_ROOM_FOR_STREAMS = socket.CMSG_LEN(_STREAMS.size)
_CLOSE_ON_EXEC, _WAIT_FOR_ALL = int(socket.MSG_CMSG_CLOEXEC), int(socket.MSG_WAITALL)


def pack(message: tuple[Any, ...]) -> bytes:
    body = marshal.dumps(message, 2)  # Later versions look every string up in a table, on both sides.
    return len(body).to_bytes(4, "big") + body


def send_with_streams(peer: socket.socket, message: tuple[Any, ...], streams: list[int]) -> None:
    packed = pack(message)
    if (sent := peer.sendmsg([packed], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _STREAMS.pack(*streams))])) < len(
        packed
    ):
        peer.sendall(packed[sent:])


def receive(peer: socket.socket) -> tuple[Any, list[int]]:
    """The next message and its descriptors; None once the other side has gone."""
    try:
        length, rights, _, _ = peer.recvmsg(4, _ROOM_FOR_STREAMS, _CLOSE_ON_EXEC)
        body, size = b"", int.from_bytes(length, "big")
        # A signal cuts a long message short.
        while len(body) < size and (more := peer.recv(size - len(body), _WAIT_FOR_ALL)):
            body += more
        return marshal.loads(body), memoryview(rights[0][2]).cast("i").tolist() if rights else []
    except (OSError, EOFError):
        return None, []

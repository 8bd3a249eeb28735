"""This host's addresses, proving which of them the other pilots of a job can reach, and how fast."""

from __future__ import annotations

import asyncio
import fcntl
import os
import socket
import struct
import time
from contextlib import ExitStack, suppress

from jss.pilot.deadline import within
from jss.pilot.messages import Gauge, Peer
from jss.pilot.process.tree import boot_id

LOOPBACK = "127.0.0.1"
_SIOCGIFADDR = 0x8915
_TIMEOUT = 8.0
_STRAGGLERS = 0.3
"""Once a peer has answered at one address, the others get this long."""
_BLOCK, _BURST_BYTES, _BURST_SECONDS = 1 << 18, 16 << 20, 0.25
_GAUGE_TIMEOUT = 2.0
MOST_CALLERS = 256
"""Connections at once. The oldest makes way, as a peer needs only a moment, and calls again if it is cut off."""


def interfaces() -> dict[str, str]:
    """The names of the interfaces, by their IPv4 addresses."""
    found = {}
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[socket.inet_ntoa(answer[20:24])] = name
    return found


def outward_addresses(interface: str = "") -> list[str]:
    return [address for address, name in interfaces().items() if name == interface or not (interface or name == "lo")]


def machine() -> str:
    """Equal for exactly those processes that share a loopback interface."""
    return f"{boot_id()}/{os.stat('/proc/self/ns/net').st_ino}"


class ProbeServer:
    """Answers any connection with a secret, by which a peer knows that it reached us and no other host.

    A peer that replies with the password gets a burst of data.
    """

    def __init__(self) -> None:
        self.secret, self.password = os.urandom(8).hex(), os.urandom(8).hex()
        # The socket is bound now, so that its port can be told, but listens only if there is a peer to call.
        self._socket = socket.socket()
        self._socket.bind(("", 0))
        self.port: int = self._socket.getsockname()[1]
        self._server: asyncio.AbstractServer | None = None
        self._callers: list[asyncio.StreamWriter] = []

    async def listen(self) -> None:
        self._server = self._server or await asyncio.start_server(self._answer, sock=self._socket, backlog=128)

    def close(self) -> None:
        (self._server or self._socket).close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def converse() -> None:
            writer.write(self.secret.encode())
            if await reader.readexactly(len(self.password)) == self.password.encode():
                noise = os.urandom(_BLOCK)  # Random, so that no link can compress it.
                for _ in range(_BURST_BYTES // _BLOCK):
                    writer.write(noise)
                    await writer.drain()
                await reader.read(1)

        self._callers.append(writer)
        for oldest in self._callers[:-MOST_CALLERS]:
            oldest.transport.abort()
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                await within(_TIMEOUT, converse())
        finally:
            self._callers.remove(writer)
            writer.transport.abort()


async def measure(gauges: list[Gauge]) -> dict[str, float]:
    """Mbit/s from each site: one at a time, as they share our own link. One that fails is left out."""
    found = {}
    for gauge in gauges:
        with suppress(OSError, EOFError):
            found[gauge.site] = await within(_GAUGE_TIMEOUT, _time_burst(gauge))
    return found


async def _time_burst(gauge: Gauge) -> float:
    reader, writer = await _call(gauge.address, gauge)
    try:
        writer.write(gauge.password.encode())
        total = len(await reader.readexactly(1))
        marks = [(time.monotonic(), total)]
        while total < _BURST_BYTES and marks[-1][0] < marks[0][0] + _BURST_SECONDS:
            if not (chunk := await reader.read(_BLOCK)):
                raise EOFError
            total += len(chunk)
            marks.append((time.monotonic(), total))
    finally:
        writer.transport.abort()
    # Only the second half of the time counts: TCP starts slowly.
    since, before = next(mark for mark in reversed(marks[:-1]) if mark[0] <= (marks[0][0] + marks[-1][0]) / 2)
    return (total - before) * 8e-6 / max(marks[-1][0] - since, 1e-6)


async def reach(peer: Peer) -> list[str]:
    """The addresses at which a peer answers."""
    own = interfaces()  # An address that we have too, as every host with a container bridge does, is no use.
    calls = {address: asyncio.ensure_future(_try(address, peer)) for address in peer.addresses if address not in own}
    try:
        if calls:
            await asyncio.wait(calls.values(), timeout=_TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait(calls.values(), timeout=_STRAGGLERS)
        return [address for address, call in calls.items() if call.done()]
    finally:
        for call in calls.values():
            call.cancel()


async def _try(address: str, peer: Peer) -> None:
    _, writer = await _call(address, peer)
    writer.close()


async def _call(address: str, peer: Peer | Gauge) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Return once the peer has answered. It may not be listening yet."""
    pause = 0.005
    while True:
        with suppress(OSError, EOFError), ExitStack() as unless_it_answers:
            reader, writer = await asyncio.open_connection(address, peer.port, limit=_BLOCK)
            unless_it_answers.callback(writer.close)
            if await reader.readexactly(len(peer.secret)) == peer.secret.encode():
                unless_it_answers.pop_all()
                return reader, writer
        await asyncio.sleep(pause := min(2 * pause, 0.1))

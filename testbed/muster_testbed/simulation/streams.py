"""The pilots' TLS connections. Each keeps its order, as TCP does, but may stall, or break and lose its last words."""

import asyncio
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jss.gateway.listener import Conversation
from jss.pilot.messages import CHUNK
from muster_testbed.simulation.loop import Host, Loop, Process, current
from muster_testbed.simulation.network_faults import NetworkFaults


class Certificate:
    """Stands for a TLS context, and for what the other side sees of it."""

    def __init__(self, protocol: object) -> None:
        self._content = b""

    def load_cert_chain(self, path: Path) -> None:
        self._content = ssl.PEM_cert_to_DER_cert("".join(path.read_text().partition("-----BEGIN CERTIFICATE")[1:]))

    def getpeercert(self, binary_form: bool) -> bytes:
        return self._content


class End(asyncio.Transport):
    def __init__(self, network_faults: NetworkFaults, process: Process, extra: dict[str, object]) -> None:
        super().__init__(extra)
        self.process = process
        self.peer = self
        self.protocol: Any = None
        self.open = True
        self.severed = False
        self._network_faults = network_faults
        self._last_arrival = 0.0
        process.on_death.append(self.abort)

    def write(self, data: Any) -> None:
        if self.open and not self.severed:
            if self._network_faults.brings("connection broken"):
                self.sever()
            else:
                self._carry(self.peer.receive, bytes(data))

    def close(self) -> None:
        if self.open:
            self._lose(None)
            self._carry(self.peer.receive, b"")

    def abort(self) -> None:
        self.close()

    def is_closing(self) -> bool:
        return not self.open

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        """No sender here has enough to say to fill a buffer."""

    def resume_reading(self) -> None:
        pass

    def sever(self) -> None:
        """What is under way is lost. Each side learns of it at its own time, or is left to notice the silence."""
        for end in (self, self.peer):
            end.severed = True
            if self._network_faults.chance.random() < 0.7:
                end.process.at(self._network_faults.arrival(end.process.host, end.process.host), end.reset)

    def receive(self, data: bytes) -> None:
        if self.open and not self.severed:
            self.protocol.data_received(data) if data else self._lose(None)

    def reset(self) -> None:
        if self.open:
            self._lose(ConnectionResetError("Connection reset by peer"))

    def _lose(self, error: OSError | None) -> None:
        self.open = False
        self.process.at(0, lambda: self.protocol.connection_lost(error))

    def _carry(self, receive: Callable[[bytes], None], data: bytes) -> None:
        arrival = self._network_faults.arrival(self.process.host, self.peer.process.host)
        self._last_arrival = max(self._last_arrival, arrival)
        self.peer.process.at(self._last_arrival, receive, data)


class Listener:
    """As the gateway's, without the kernel."""

    def __init__(self, certificate: object, converse: Conversation) -> None:
        self.process = current.get()
        self.certificate = certificate
        self.open = True
        self._converse = converse
        self.process.on_death.append(self.close)

    def close(self) -> None:
        self.open = False

    async def serve(self, end: End, shaken: asyncio.Future[None]) -> None:
        reader = asyncio.StreamReader(CHUNK)
        end.protocol = asyncio.StreamReaderProtocol(reader)
        end.protocol.connection_made(end)
        writer = asyncio.StreamWriter(end, end.protocol, reader, asyncio.get_running_loop())
        if not shaken.done():
            shaken.set_result(None)
        await self._converse(reader, writer, lambda: None)
        end.close()


class Streams:
    def __init__(self, loop: Loop, network_faults: NetworkFaults) -> None:
        self._loop = loop
        self._network_faults = network_faults
        self._listeners: dict[int, Listener] = {}
        self._ends: list[End] = []
        loop.create_connection = self._connect

    def sever(self, host: Host) -> None:
        """Break every connection that was opened from a host."""
        for end in self._ends:
            if end.process.host is host and not end.severed:
                end.sever()

    def listen(self, host: str, port: int, certificate: object, converse: Conversation) -> Listener:
        self._listeners[port] = Listener(certificate, converse)
        return self._listeners[port]

    async def _connect(self, factory: Callable[[], Any], host: str, port: int, **_: object) -> tuple[End, Any]:
        caller, listener = current.get(), self._listeners.get(port)
        await asyncio.sleep(
            self._network_faults.arrival(caller.host, listener.process.host if listener else caller.host)
            - self._loop.now
        )
        if not listener or not listener.open:
            raise ConnectionRefusedError
        ours = End(self._network_faults, caller, {"ssl_object": listener.certificate})
        theirs = End(self._network_faults, listener.process, {"peername": (caller.host.name, len(self._ends))})
        ours.peer, theirs.peer = theirs, ours
        self._ends.append(ours)
        shaken = self._loop.create_future()
        ours.protocol = factory()
        ours.protocol.connection_made(ours)
        listener.process.main(listener.serve(theirs, shaken))
        try:
            await shaken
        except asyncio.CancelledError:
            ours.abort()
            raise
        return ours, ours.protocol

"""Requests between daemons. Unlike ZeroMQ's, each may be dropped, repeated or overtaken, and so may its reply."""

import asyncio
import operator
import sqlite3
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import msgspec

from muster.errors import MusterError, describe
from muster.rpc.link import Peer
from muster.rpc.server import Handlers
from muster.rpc.wire import PROTOCOL, Header, R, Request, encode, read_reply
from muster.runtime import faults
from muster.storage.database import explain
from muster_testbed.simulation.loop import Loop, Process, current
from muster_testbed.simulation.network_faults import NetworkFaults

_Reply = tuple[Header, bytes]
_LATEST_ECHO = 20.0


class _Server(NamedTuple):
    process: Process
    handlers: Handlers
    callers: dict[Callable[[], None], None]
    """How to tell each that waits of this server's end."""


@cache
def _decoder(kinds: tuple[type, ...]) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(reduce(operator.or_, kinds)).decode


class Calls:
    def __init__(self, loop: Loop, network_faults: NetworkFaults) -> None:
        self._loop = loop
        self._network_faults = network_faults
        self._servers: dict[object, _Server] = {}

    def serve(self, address: object, handlers: Handlers) -> None:
        self._servers[address] = _Server(current.get(), handlers, {})
        current.get().on_death.append(partial(self.withdraw, current.get()))

    def withdraw(self, process: Process) -> None:
        for address in [address for address, server in self._servers.items() if server.process is process]:
            for hang_up in self._servers.pop(address).callers:
                hang_up()

    async def call(self, peer: Peer, request: Request[R], timeout: float) -> R:
        caller, body, reply = current.get(), encode(request), self._loop.create_future()
        if not (server := self._servers.get(peer.address)):
            await asyncio.sleep(1e-3)
            raise peer.unreachable("is not listening")

        def answer(outcome: _Reply | None) -> None:
            arrival = self._network_faults.arrival(server.process.host, caller.host)
            caller.at(arrival, lambda: None if reply.done() else reply.set_result(outcome))

        def hang_up() -> None:
            answer(None)

        def carry(deliver: Callable[[], object]) -> None:
            if not self._network_faults.brings("message dropped"):
                deliver()
            elif self._network_faults.chance.random() < 0.9:  # Else its caller waits in vain.
                hang_up()

        async def handle() -> None:
            outcome = await _handle(server.handlers, body)
            carry(lambda: answer(outcome))

        def send(delay: float = 0) -> None:
            def arrive() -> None:
                if self._servers.get(peer.address) is server:
                    self._loop.create_task(handle())

            server.process.at(self._network_faults.arrival(caller.host, server.process.host) + delay, arrive)

        carry(send)
        if self._network_faults.brings("message repeated"):
            send(_LATEST_ECHO * self._network_faults.chance.random() ** 3)
        server.callers[hang_up] = None
        try:
            async with asyncio.timeout(timeout):
                outcome = await reply
        except TimeoutError:
            raise peer.unreachable("does not answer") from None
        finally:
            del server.callers[hang_up]
        if outcome is None:
            raise peer.unreachable("closed the connection")
        return read_reply(request, *outcome)


async def _handle(handlers: Handlers, body: bytes) -> _Reply:
    request = _decoder(tuple(handlers))(body)
    try:
        return Header(PROTOCOL, 0), encode(await handlers[type(request)](request))
    except Exception as error:
        if fault := faults.code_fault(error):  # A real daemon would live through it, but it is a bug all the same.
            asyncio.get_running_loop().call_soon(_raise, fault)
            raise
        refusal = explain(error) if isinstance(error, sqlite3.Error) else error
        if isinstance(refusal, OSError):
            refusal = MusterError(describe(refusal))
        return Header(PROTOCOL, 0, type(refusal).__name__), encode(str(refusal))


def _raise(fault: BaseException) -> None:
    raise fault

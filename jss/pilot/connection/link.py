"""The pilot's connections to the JSS: opened outward, pinned to its certificate, reopened when cut."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import json
import logging
import math
import os
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jss.pilot import framing, messages
from jss.pilot.connection.ranges import members
from jss.pilot.connection.variants import Variants
from jss.pilot.deadline import within
from jss.pilot.messages import Finished, Hello, Ping, Rejected, Run, Started, Ticket
from jss.pilot.mpi import network

log = logging.getLogger("pilot")

BROKEN = (OSError, EOFError, ValueError)
_CONNECT_TIMEOUT = 10.0
_HEAD_START = 1.0
_BEATS_IN_A_LEASE = 5
_CHAIN_LINGER = 0.012
_LINGER = 0.1
"""The longest that a report waits for others."""


class PilotRejected(Exception):
    """The JSS turned this pilot away for good."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, batch: list[Any], payload: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(framing.frame(batch, payload) if payload else framing.frames(batch))

    async def receive(self, kinds: dict[str, type] = messages.FROM_JSS) -> tuple[list[Any], bytes]:
        items, payload = await framing.read_frame(self._reader)
        return [framing.build(kinds[name], fields) for name, fields in items if name in kinds], payload

    async def beat(self) -> None:
        """Keep the JSS from taking this connection for dead."""
        while True:
            await asyncio.sleep(messages.HEARTBEAT)
            self.send([Ping()])

    def close(self) -> None:
        self._writer.transport.abort()


async def connect(ticket: Ticket, role: str, **fields: Any) -> Connection:
    """Reach the JSS at the first address that works. `fields` goes into the `Hello`."""
    address, connection = await _race(_addresses(ticket), ticket.fingerprint)
    ticket.addresses = list(dict.fromkeys([address, *ticket.addresses]))  # Try it first next time.
    hello = Hello(
        messages.PROTOCOL, ticket.pilot, ticket.token, role, os.uname().nodename, os.getpid(), time.time(), **fields
    )
    try:
        connection.send([hello])
        (answer,), _ = await within(messages.SILENCE, connection.receive())
        if isinstance(answer, Rejected):
            raise PilotRejected(answer.reason)
    except BaseException:
        connection.close()
        raise
    return connection


async def _race(addresses: list[str], fingerprint: str) -> tuple[str, Connection]:
    """Each address gets a head start on the next, so one behind a silent firewall costs little."""
    waiting, failures = list(addresses), []
    calls: dict[asyncio.Future[Connection], str] = {}
    try:
        while waiting or calls:
            if waiting:
                address = waiting.pop(0)
                calls[asyncio.ensure_future(within(_CONNECT_TIMEOUT, _open(address, fingerprint)))] = address
            done, _ = await asyncio.wait(calls, timeout=_HEAD_START, return_when=asyncio.FIRST_COMPLETED)
            for call in done:
                address = calls.pop(call)
                if not (error := call.exception()):
                    return address, call.result()
                cause = "Connection refused" if isinstance(error, ConnectionRefusedError) else str(error) or "no answer"
                failures.append(f"{address} ({cause})")
    finally:
        for call in calls:
            if not call.cancel() and not call.exception():
                call.result().close()
    raise ConnectionError(f"cannot reach the JSS at {', '.join(failures)}")


def _addresses(ticket: Ticket) -> list[str]:
    known = dict.fromkeys(ticket.addresses)
    if ticket.relay_note:
        path = os.path.expanduser(ticket.relay_note.replace("~", os.environ.get("MUSTER_PILOT_LOGIN_HOME", "~"), 1))
        with suppress(OSError, ValueError, KeyError, TypeError), open(path) as note:
            known.update(dict.fromkeys(json.load(note)["addresses"]))
    # If loopback is on the list, it has answered for all of this host's own addresses.
    ports = [address.rpartition(":")[2] for address in known if address.startswith(f"{network.LOOPBACK}:")]
    own = {f"{host}:{port}" for host in network.outward_addresses() for port in ports}
    return [address for address in known if address not in own]


async def _open(address: str, fingerprint: str) -> Connection:
    # The fingerprint stands in for a chain of trust, and unlike one it does not depend on the node's clock.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    host, _, port = address.rpartition(":")
    name = "" if host[-1:].isdigit() else host  # TLS sends no number, but would load a large codec for it.
    reader, writer = await asyncio.open_connection(
        host, int(port), ssl=context, server_hostname=name, limit=messages.CHUNK
    )
    connection = Connection(reader, writer)
    if hashlib.sha256(writer.get_extra_info("ssl_object").getpeercert(binary_form=True)).hexdigest() != fingerprint:
        connection.close()
        raise ConnectionError("another service answers there")
    return connection


def pause(failures: int) -> float:
    """How long to wait before the next try: quick after a restart, and no stampede after an outage."""
    return min(0.05 * 1.5 ** min(failures, 20), 2.0) * (0.5 + os.urandom(1)[0] / 512)


class ControlLink:
    """Orders in, reports out. What is sent while the link is down is dropped: `on_connect` repeats it.

    `backlog` tells how many jobs the pilot has in hand, and can start with no word from the JSS.
    """

    def __init__(
        self,
        ticket: Ticket,
        hello_fields: Callable[[], dict[str, Any]],
        on_connect: Callable[[list[int]], None],
        on_message: Callable[[Any], None],
        backlog: Callable[[], int] = int,
    ) -> None:
        self.down_since: float | None = time.monotonic()
        self.last_error = ""
        self._ticket = ticket
        self._hello_fields = hello_fields
        self._on_connect = on_connect
        self._on_message = on_message
        self._connection: Connection | None = None
        self._backlog = backlog
        self._batch: dict[object, object] = {}
        """A `Started` or `Finished` is known by its attempt, so the one takes the place of the other."""
        self._ends = 0
        self._timer: asyncio.Handle | None = None
        self._is_due = self._is_held = False
        self._heard = 0.0

    def send(self, message: object, is_urgent: bool = False) -> None:
        """Each batch costs the daemons several commits. So starts and ends wait, until the ends are as many as the
        jobs in hand: the JSS then has the time that those take to send more. With none in hand, an end goes at once.
        """
        if isinstance(message, (Started, Finished)):
            self._batch.pop(message.attempt, None)
            self._batch[message.attempt] = message
            self._ends += isinstance(message, Finished)
            is_urgent = is_urgent or (not self._is_held and self._ends >= max(self._backlog(), 1))
        else:
            self._batch[object()], is_urgent = message, True
        if is_urgent and not self._is_due:
            if self._timer:
                self._timer.cancel()
            self._timer, self._is_due = asyncio.get_running_loop().call_soon(self._flush), True
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LINGER, self._flush)

    def hold(self) -> None:
        """A chain goes on here, so more ends are about to come. Its DAG's other nodes may be waiting for these."""
        if not (self._is_held or self._is_due):
            if self._timer:
                self._timer.cancel()
            self._timer, self._is_held = asyncio.get_running_loop().call_later(_CHAIN_LINGER, self._flush), True

    def withdraw(self, attempt: int) -> None:
        """Take back an attempt's `Started`, unless it has been sent."""
        self._batch.pop(attempt, None)

    async def run(self) -> None:
        """Stay connected until the JSS turns the pilot away."""
        failures = 0
        for call in itertools.count(1):
            try:
                fields = self._hello_fields()
                connection = await connect(self._ticket, "control", call=call, **fields)
                failures = 0
                await self._serve(connection, fields["attempts"])
            except BROKEN as error:
                self.last_error = str(error) or "the connection was closed"
                if not failures:
                    log.info("out of touch with the JSS: %s", self.last_error)
            await asyncio.sleep(pause(failures))
            failures += 1

    async def _serve(self, connection: Connection, listed: list[int]) -> None:
        self._connection, self.down_since, self._heard = connection, None, time.monotonic()
        self._batch.clear()  # The batch predates the `Hello`, and may be about an attempt that the JSS sends again.
        heartbeat, variants = asyncio.ensure_future(self._beat(connection)), Variants()
        try:
            self._on_connect(listed)
            while True:
                batch, _ = await connection.receive()
                self._heard = time.monotonic()
                for message in map(variants.unpack, batch):
                    for each in members(message) if type(message) is Run and message.members else (message,):
                        self._on_message(each)
        finally:
            heartbeat.cancel()
            connection.close()
            self._connection, self.down_since = None, time.monotonic()

    async def _beat(self, connection: Connection) -> None:
        while time.monotonic() - self._heard < messages.SILENCE:
            self.send(Ping(time.monotonic()))
            await asyncio.sleep(min(messages.HEARTBEAT, (self._ticket.lease or math.inf) / _BEATS_IN_A_LEASE))
        connection.close()

    def _flush(self) -> None:
        batch, self._batch = list(self._batch.values()), {}
        self._ends, self._timer, self._is_due, self._is_held = 0, None, False, False
        if self._connection and batch:
            self._connection.send(batch)

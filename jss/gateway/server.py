"""Where pilots connect: TLS, then a token, then orders and reports, files, or a console."""

import asyncio
import logging
import math
import random
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, get_args

from jss.api.consoles import Consoles
from jss.credentials.watch import CredentialWatch
from jss.environments.archives import Archives
from jss.gateway.identity import PilotIdentity
from jss.gateway.listener import Listener
from jss.gateway.validation import validated
from jss.model import Dispatch, Pilot, PilotState, SiteTraits
from jss.pilot import framing
from jss.pilot import messages as m
from jss.pilot.connection.variants import Variants
from jss.pilot.console import messages
from jss.resources import lifetime
from jss.scheduling.scheduler import Scheduler
from jss.staging.image_transfer import ImageTransfer
from jss.staging.replica_transfer import ReplicaTransfer
from jss.staging.sandboxes import Sandboxes, read_whole
from muster.clock import now
from muster.errors import MusterError, Refused, describe
from muster.files.manifest import MOST_IN_BATCH
from muster.rpc.wire import RELEASE
from muster.runtime.group_commit import Committer, Wakeup
from muster.security.quotas import PendingConnections, Rate, RateLimitedLog

log = logging.getLogger("gateway")

MOST_CONNECTIONS_EACH = 16
MOST_UNREAD = 64 << 20
MOST_IN_A_FRAME = 50_000
MESSAGES_A_SECOND = 20_000
_OWN_INPUTS = 8
"""A member's own inputs come last, so a look at so many spares one at all that it has in common with others."""
_GREETING_LIMIT = 1 << 18
_REPORTS = {*get_args(m.Report), m.Ping}
_ROLES = ("control", "files", "console", "collector")
_OWN_VERSION = f"Muster {RELEASE}, pilot protocol {m.PROTOCOL}"


@dataclass(slots=True)
class _Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    rate: Rate
    variants: Variants = field(default_factory=Variants)


class Gateway:
    def __init__(
        self,
        scheduler: Scheduler,
        committer: Committer,
        identity: PilotIdentity,
        sandboxes: Sandboxes,
        credentials: CredentialWatch,
        replicas: ReplicaTransfer,
        archives: Archives,
    ) -> None:
        self.port = 0
        self.streamed = Wakeup()
        """Notified when a running job's output grows."""
        self.disconnections = Wakeup()
        self.consoles = Consoles(scheduler, lambda pilot: self.send(pilot, [m.Summon()]))
        self._scheduler = scheduler
        self._committer = committer
        self._identity = identity
        self._credentials = credentials
        self._images = ImageTransfer(sandboxes)
        self._replicas = replicas
        self._archives = archives
        self._addresses: list[str] = []
        self._sandboxes = sandboxes
        self._control: dict[str, _Connection] = {}
        self._heard: dict[asyncio.StreamWriter, float] = {}
        self._connections: dict[str, PendingConnections] = {}
        self._warn = RateLimitedLog(log)

    async def listen(self, last_port: int, hosts: tuple[str, ...]) -> None:
        """Take the same port as before if it is free: pilots that outlived us are trying it.

        `hosts` are the names by which pilots can reach this machine without a relay.
        """
        bind = "127.0.0.1" if set(hosts) <= {"127.0.0.1", "localhost"} else "0.0.0.0"
        # Below the range that the kernel gives to outgoing connections, so none takes it while we are down.
        for port in filter(None, (last_port, *random.sample(range(20_000, 32_000), 50))):
            try:
                self._server = Listener(bind, port, self._identity.tls, self._serve)
            except OSError:
                continue
            self.port, self._addresses = port, [f"{host}:{port}" for host in hosts]
            return
        raise MusterError("there is no free port for pilots to connect to")

    def is_reachable(self, traits: SiteTraits) -> bool:
        """Whether such a site's pilots are given this machine's own addresses."""
        return bool(self._addresses) and not traits.runs_in_place

    def ticket(self, pilot: Pilot, addresses: list[str]) -> m.Ticket:
        """`addresses` are those of the site's relay, which are tried after the direct ones."""
        config, site = pilot.record.config, self._scheduler.pool.sites.get(pilot.record.site)
        direct = self._addresses if not site or self.is_reachable(site.traits) else []
        token, idle = self._identity.token(pilot.id), self._scheduler.pool.idle_time(pilot.record.site, pilot.cpus)
        size = pilot.record.size
        ticket = m.Ticket(pilot.id, token, [*direct, *addresses], self._identity.fingerprint, size.cpus, idle)
        ticket.lifetime, ticket.interface, ticket.lease = lifetime(size.walltime), config.interface, config.lease
        ticket.queue, ticket.memory, ticket.gpus, ticket.walltime = size.queue, size.memory, size.gpus, size.walltime
        ticket.exclusive, ticket.allocated_by = size.exclusive, config.kind if site and site.traits.queues else ""
        ticket.cache_limit = config.cache_limit
        return ticket

    def send(self, pilot: str, batch: list[object]) -> None:
        """What cannot be sent is dropped: the two sides reconcile when the pilot is back."""
        if (connection := self._control.get(pilot)) and not (writer := connection.writer).is_closing():
            if writer.transport.get_write_buffer_size() > MOST_UNREAD:
                self._warn(f"hung up on the pilot {pilot}, which does not read its orders")
                writer.transport.abort()
            else:
                writer.write(framing.frames(list(map(connection.variants.pack, batch))))

    async def close_silent_connections(self) -> None:
        while True:
            await asyncio.sleep(m.HEARTBEAT)
            for writer, heard in self._heard.items():
                if time.monotonic() - heard > m.SILENCE:
                    writer.transport.abort()

    def close(self) -> None:
        self._server.close()
        for writer in self._heard:
            writer.transport.abort()

    async def _serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, greeted: Callable[[], None]
    ) -> None:
        self._heard[writer] = time.monotonic()
        try:
            ((_, greeting),), _ = await framing.read_frame(reader, _GREETING_LIMIT)
            pilot, hello = self._identify(greeting)
            greeted()
            await self._welcome(pilot, hello, _Connection(reader, writer, Rate(MESSAGES_A_SECOND, MESSAGES_A_SECOND)))
        except Refused as refusal:
            self._warn(f"refused a pilot: {refusal}")
            writer.write(framing.frame([m.Rejected(str(refusal))]))
        except (MusterError, OSError, EOFError):
            pass
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            self._warn(f"closed a connection that sent a malformed message: {type(error).__name__}: {error}")
        finally:
            del self._heard[writer]

    def _identify(self, greeting: Any) -> tuple[Pilot, m.Hello]:
        if greeting["protocol"] != m.PROTOCOL:
            raise Refused(
                f"the pilot speaks protocol {greeting['protocol']!r:.20} and the JSS {m.PROTOCOL} (Muster {RELEASE}); "
                "the JSS starts pilots of its own version once it has been restarted with `muster down`"
            )
        hello = validated(greeting, m.Hello)
        pilot = self._scheduler.pool.pilots.get(hello.pilot)
        if not pilot or not self._identity.is_valid(hello.pilot, hello.token):
            raise Refused("its token is not, or no longer, valid")
        if hello.role not in _ROLES:
            raise Refused(f"the JSS ({_OWN_VERSION}) does not know the role {hello.role!r:.40}")
        is_gone = pilot.record.state is PilotState.GONE
        if hello.role == ("control" if is_gone else "collector"):
            raise Refused(f"a {hello.role} connection does not fit a pilot that is {pilot.record.state}")
        if hello.role == "control" and pilot.record.incarnation not in ("", hello.incarnation):
            raise Refused("it has run before")
        return pilot, hello

    async def _welcome(self, pilot: Pilot, hello: m.Hello, connection: _Connection) -> None:
        writer = connection.writer
        own = self._connections.setdefault(pilot.id, PendingConnections(MOST_CONNECTIONS_EACH))
        own.enter(writer, writer.transport.abort)
        try:
            writer.write(framing.frame([m.Welcome()]))
            if hello.role == "files":
                await self._serve_files(pilot, connection)
            elif hello.role == "console":
                await self.consoles.serve(pilot.id, writer, lambda: self._read(connection, messages.ANSWERS))
            else:
                await self._serve_control(pilot, hello, connection)
        finally:
            own.leave(writer)
            if not own and self._connections.get(pilot.id) is own:
                del self._connections[pilot.id]

    async def _read(self, connection: _Connection, kinds: dict[str, type] = m.FROM_PILOT) -> tuple[list[Any], bytes]:
        """A pilot that sends too much is not refused, but read more slowly."""
        items, payload = await framing.read_frame(connection.reader)
        self._heard[connection.writer] = time.monotonic()
        if len(items) > MOST_IN_A_FRAME:
            raise ValueError(f"a frame holds {len(items)} messages")
        while pause := connection.rate.take(len(items) or 1, time.monotonic()):
            await asyncio.sleep(pause)
        if unknown := next((name for name, _ in items if name not in kinds), None):
            self._warn(f"ignored a pilot's {unknown!r:.40}, which the JSS ({_OWN_VERSION}) does not know")
        return [validated(fields, kinds[name]) for name, fields in items if name in kinds], payload

    async def _serve_control(self, pilot: Pilot, hello: m.Hello, connection: _Connection) -> None:
        if hello.role == "control":
            if hello.call < pilot.last_call:
                return  # This greeting was delayed, and its list lacks the dispatches that the pilot has had since.
            pilot.last_call = hello.call
        if older := self._control.get(pilot.id):
            older.writer.transport.abort()
        self._control[pilot.id] = connection
        try:
            with self._committer.changing():
                self._scheduler.pilot_connected(pilot, hello, now())
            while True:
                batch, _ = await self._read(connection)
                if self._control.get(pilot.id) is not connection:
                    return
                moment = now()
                if len(batch) == 1 and type(batch[0]) is m.Ping and self._scheduler.may_echo(pilot, moment):
                    self.send(pilot.id, batch)
                    continue
                with self._committer.changing():
                    for message in batch:
                        if type(message) in _REPORTS:
                            self._scheduler.pilot_said(pilot, message, moment)
        finally:
            if self._control.get(pilot.id) is connection:
                del self._control[pilot.id]
                self._scheduler.pilot_disconnected(pilot, now())
                self._committer.touch()
                self.disconnections.notify()

    async def _serve_files(self, pilot: Pilot, connection: _Connection) -> None:
        writer = connection.writer
        while True:
            batch, payload = await self._read(connection)
            (request,) = batch or [None]
            self._heard[writer] = math.inf  # Sealing a large file takes a while, and the silence is ours.
            try:
                receipt, data = await self._transfer(pilot, request, payload)
                pilot.trouble = ""
            except OSError as error:
                if not pilot.trouble:
                    log.warning("a transfer failed: %s", describe(error))
                pilot.trouble = f"files cannot be moved: {describe(error)}"
                self._committer.touch()
                receipt, data = m.Receipt(error=describe(error)), b""
            self._heard[writer] = time.monotonic()
            writer.write(framing.frame([receipt], data))
            await writer.drain()

    async def _transfer(self, pilot: Pilot, request: object, payload: bytes) -> tuple[m.Receipt, bytes]:
        if not isinstance(request, (m.Get, m.GetAll, m.GetCredential, m.Procure, m.Provide, m.Put, m.Seal)):
            return m.Receipt(error=f"the JSS ({_OWN_VERSION}) does not know that request"), b""
        if request.attempt not in pilot.dispatches:
            return m.Receipt(error="that attempt is not this pilot's"), b""
        dispatch, files = self._scheduler.queue.dispatch(request.attempt), self._sandboxes
        if isinstance(request, m.GetCredential):
            try:
                (credential,) = (each for each in dispatch.credentials if each.variable == request.variable)
                return m.Receipt(), await self._credentials.current(credential)
            except MusterError as error:
                return m.Receipt(error=str(error)), b""
        if isinstance(request, m.Procure) and request.machine:
            return await self._images.procure(dispatch, request.machine), b""
        if isinstance(request, m.Procure):
            return await self._replicas.procure(dispatch, request.number), b""
        if isinstance(request, m.Provide):
            return await self._archives.provide(dispatch, request), b""
        if isinstance(request, m.Get):
            return await self._read_input(dispatch, request)
        if isinstance(request, m.GetAll):
            return m.Receipt(), await asyncio.to_thread(read_whole, list(self._small_inputs(pilot, request)))
        key = f"{dispatch.id}/{[part.pilot for part in dispatch.parts].index(pilot.id)}.{request.index}"
        if isinstance(request, m.Seal):
            return m.Receipt(await asyncio.to_thread(files.seal_output, key, request.size, request.sha256)), b""
        if zlib.crc32(payload) != request.crc32:
            return m.Receipt(error="a chunk was damaged on its way"), b""
        held = await asyncio.to_thread(files.write_output, key, request.offset, payload)
        self.streamed.notify()
        return m.Receipt(held), b""

    def _small_inputs(self, pilot: Pilot, request: m.GetAll) -> Iterator[Path | bytes]:
        allowed: dict[int, set[str]] = {}
        for digest, attempt in zip(request.digests[:MOST_IN_BATCH], request.wanted_by, strict=False):
            if attempt not in pilot.dispatches:
                return
            dispatch = self._scheduler.queue.dispatch(attempt)
            inputs = dispatch.order.work.inputs
            if attempt not in allowed and not any(file.sha256 == digest for file in inputs[-_OWN_INPUTS:]):
                allowed[attempt] = {file.sha256 for file in inputs}
            if saved := dispatch.inherited.get(digest):
                yield self._sandboxes.output_path(saved.key) if saved.content is None else saved.content
            elif attempt not in allowed or digest in allowed[attempt]:
                yield self._sandboxes.input_path(digest)
            else:
                return

    async def _read_input(self, dispatch: Dispatch, request: m.Get) -> tuple[m.Receipt, bytes]:
        order, digest = dispatch.order, request.sha256
        saved = dispatch.inherited.get(digest)
        if not saved and (
            any(file and file.sha256 == digest for file in chain([order.work.image], order.work.inputs))
            or self._images.has_procured(dispatch, digest)
            or self._replicas.has_procured(dispatch, digest)
        ):
            data = await asyncio.to_thread(self._sandboxes.read_input, digest, request.offset)
        elif order.work.python and (part := await asyncio.to_thread(self._archives.read, digest, request.offset)):
            data = part
        elif not (saved := saved or next((file for file in order.checkpoint if file.sha256 == digest), None)):
            return m.Receipt(error="that file is not an input of the attempt"), b""
        elif saved.content is None:
            data = await asyncio.to_thread(self._sandboxes.read_output, saved.key, request.offset)
        else:
            data = saved.content[request.offset :]
        return m.Receipt(crc32=zlib.crc32(data)), data

"""Passing users' requests to running jobs, over the pilots' console connections. Nothing is stored or queued."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from jss.pilot import framing, messages
from jss.pilot.console import messages as console
from jss.scheduling.scheduler import Scheduler
from muster.errors import Refused
from muster.messages import console as m
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Wakeup

_CONNECT_PATIENCE = 1.0
_ANSWER_PATIENCE = 40.0
"""Longer than a connection may be silent, so a request is not repeated on one that is merely slow."""

Reply = tuple[console.Answer, bytes]


@dataclass
class _Connection:
    writer: asyncio.StreamWriter
    calls: dict[int, asyncio.Future[Reply | None]] = field(default_factory=dict)


class Consoles:
    """`summon` asks a pilot to open its console connection."""

    def __init__(self, scheduler: Scheduler, summon: Callable[[str], None]) -> None:
        self._scheduler = scheduler
        self._summon = summon
        self._connections: dict[str, _Connection] = {}
        self._opened = Wakeup()
        self._numbers = itertools.count(1)

    def handlers(self) -> Handlers:
        return {
            m.SendInput: self._send_input,
            m.ResizeWindow: self._resize,
            m.ListFolder: self._list,
            m.ReadFolderFile: self._read,
        }

    async def serve(
        self, pilot: str, writer: asyncio.StreamWriter, read: Callable[[], Awaitable[tuple[list[Any], bytes]]]
    ) -> None:
        if older := self._connections.get(pilot):
            older.writer.transport.abort()
        connection = self._connections[pilot] = _Connection(writer)
        self._opened.notify()
        try:
            while True:
                batch, payload = await read()
                for message in batch:
                    if isinstance(message, messages.Ping):
                        writer.write(framing.frame([message]))
                        await writer.drain()
                    elif (call := connection.calls.get(message.call)) and not call.done():
                        call.set_result((message, payload))
        finally:
            if self._connections.get(pilot) is connection:
                del self._connections[pilot]
            for call in connection.calls.values():
                if not call.done():
                    call.set_result(None)

    async def _send_input(self, request: m.SendInput) -> int | None:
        fields = request.sender, request.offset, request.end, min(request.patience, _ANSWER_PATIENCE / 2)
        reply = await self._ask(request, request.data, console.Write, *fields)
        return reply[0].size if reply else None

    async def _resize(self, request: m.ResizeWindow) -> bool | None:
        return True if await self._ask(request, b"", console.Resize, request.rows, request.columns) else None

    async def _list(self, request: m.ListFolder) -> list[m.FolderFile] | None:
        reply = await self._ask(request, console.join(request.patterns), console.Browse)
        return list(map(m.FolderFile, console.split(reply[1]), reply[0].sizes)) if reply else None

    async def _read(self, request: m.ReadFolderFile) -> m.FileChunk | None:
        reply = await self._ask(request, request.name, console.Read, request.offset)
        if not reply:
            return None
        answer, data = reply
        return m.FileChunk(data, answer.size, answer.executable, answer.inodes, answer.mode, answer.mtime)

    async def _ask(self, request: m.ToPilot[Any], payload: bytes, kind: type, *fields: object) -> Reply | None:
        dispatch = self._scheduler.queue.find(request.job, request.dispatch_number)
        if not dispatch or not dispatch.parts:
            return None
        if request.part > (last := len(dispatch.parts) - 1):
            raise Refused(f"job {dispatch.order.label} has no part {request.part}; its last is {last}")
        if not (connection := await self._connection_to(dispatch.parts[request.part].pilot)):
            return None
        number, reply = next(self._numbers), None
        call = connection.calls[number] = asyncio.get_running_loop().create_future()
        connection.writer.write(framing.frame([kind(number, dispatch.id, *fields)], payload))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_PATIENCE):
                    reply = await call
        finally:
            del connection.calls[number]
        if reply and reply[0].error:
            raise Refused(f"job {dispatch.order.label}: {reply[0].error}")
        return reply if reply and reply[0].ready else None

    async def _connection_to(self, pilot: str) -> _Connection | None:
        if pilot not in self._connections:
            self._summon(pilot)
            await self._opened.until(lambda: pilot in self._connections, _CONNECT_PATIENCE)
        return self._connections.get(pilot)

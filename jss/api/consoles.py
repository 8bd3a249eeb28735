"""Putting users through to their running jobs, over the pilots' console lines. Nothing is stored or queued here."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from jss.pilot import messages
from jss.pilot.console import messages as talk
from jss.scheduling.scheduler import Service
from muster.errors import Refused
from muster.messages import console as m
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Wakeup

_LINE_PATIENCE = 1.0
_ANSWER_PATIENCE = 40.0
"""Longer than a line may be silent, so a question is not repeated into one that is merely slow."""

Reply = tuple[talk.Answer, bytes]


@dataclass
class _Line:
    writer: asyncio.StreamWriter
    calls: dict[int, asyncio.Future[Reply | None]] = field(default_factory=dict)


class Switchboard:
    """`summon` asks a pilot to open its line."""

    def __init__(self, service: Service, summon: Callable[[str], None]) -> None:
        self._service = service
        self._summon = summon
        self._lines: dict[str, _Line] = {}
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
        if older := self._lines.get(pilot):
            older.writer.transport.abort()
        line = self._lines[pilot] = _Line(writer)
        self._opened.notify()
        try:
            while True:
                batch, payload = await read()
                for message in batch:
                    if isinstance(message, messages.Ping):
                        writer.write(messages.frame([message]))
                        await writer.drain()
                    elif (call := line.calls.get(message.call)) and not call.done():
                        call.set_result((message, payload))
        finally:
            if self._lines.get(pilot) is line:
                del self._lines[pilot]
            for call in line.calls.values():
                if not call.done():
                    call.set_result(None)

    async def _send_input(self, request: m.SendInput) -> int | None:
        fields = request.sender, request.offset, request.end, min(request.patience, _ANSWER_PATIENCE / 2)
        reply = await self._ask(request, request.data, talk.Write, *fields)
        return reply[0].size if reply else None

    async def _resize(self, request: m.ResizeWindow) -> bool | None:
        return True if await self._ask(request, b"", talk.Resize, request.rows, request.columns) else None

    async def _list(self, request: m.ListFolder) -> list[m.FolderFile] | None:
        reply = await self._ask(request, talk.join(request.patterns), talk.Browse)
        return list(map(m.FolderFile, talk.split(reply[1]), reply[0].sizes)) if reply else None

    async def _read(self, request: m.ReadFolderFile) -> m.FileChunk | None:
        reply = await self._ask(request, request.name, talk.Read, request.offset)
        if not reply:
            return None
        answer, data = reply
        return m.FileChunk(data, answer.size, answer.executable, answer.inodes, answer.mode, answer.mtime)

    async def _ask(self, request: m.ToPilot[Any], payload: bytes, kind: type, *fields: object) -> Reply | None:
        attempt = self._service.queue.by_uri.get(request.job)
        if not attempt or attempt.order.dispatch_number != request.dispatch_number or not attempt.parts:
            return None
        if request.part >= len(attempt.parts):
            raise Refused(f"job {attempt.order.label} has no part {request.part}; its last is {len(attempt.parts) - 1}")
        if not (line := await self._line_to(attempt.parts[request.part].pilot)):
            return None
        number, reply = next(self._numbers), None
        call = line.calls[number] = asyncio.get_running_loop().create_future()
        line.writer.write(messages.frame([kind(number, attempt.id, *fields)], payload))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_PATIENCE):
                    reply = await call
        finally:
            del line.calls[number]
        if reply and reply[0].error:
            raise Refused(f"job {attempt.order.label}: {reply[0].error}")
        return reply if reply and reply[0].ready else None

    async def _line_to(self, pilot: str) -> _Line | None:
        if pilot not in self._lines:
            self._summon(pilot)
            await self._opened.until(lambda: pilot in self._lines, _LINE_PATIENCE)
        return self._lines.get(pilot)

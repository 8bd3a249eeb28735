"""The JSS's end of a script server: many scripts at once in one ssh session."""

import asyncio
import itertools
from collections.abc import Callable
from functools import partial

from jss.pilot.connection.tunnel import CLOSE, DATA, ERRORS, EXIT, KILL, OPEN, PIECE, Sink, Tunnel
from jss.sites.runner import Script, end
from muster import ssh


class SharedSession:
    """It ends with its last script, and so gives the session back."""

    def __init__(self, server: Script) -> None:
        self.is_open = True
        self._server = server
        self._tunnel = Tunnel(server.stdout, server.stdin)
        self._scripts: dict[int, _Channel] = {}
        self._numbers = itertools.count(1)
        self._serving = asyncio.create_task(self._serve())

    def start(self) -> Script:
        number = next(self._numbers)
        self._tunnel.write(OPEN, number)
        channel = self._scripts[number] = _Channel(partial(self._send, number), self._server.stdin)
        return Script(channel, channel.stdout, channel.stderr, channel.code, partial(self._send, number, KILL))

    def _send(self, number: int, kind: int, data: bytes = b"") -> None:
        if number in self._scripts:
            self._tunnel.write(kind, number, data)

    async def _serve(self) -> None:
        try:
            await self._tunnel.until_cut(self._hand_out())
        finally:
            self.is_open = False
            while self._scripts:
                self._scripts.popitem()[1].ended(ssh.FAILED)
            await end(self._server, grace=1)

    async def _hand_out(self) -> None:
        while self.is_open:
            kind, number, data = await self._tunnel.receive()
            if kind == EXIT and number in self._scripts:
                self._scripts.pop(number).ended(int(data))
                self.is_open = bool(self._scripts)
            elif channel := self._scripts.get(number):
                (channel.stderr if kind == ERRORS else channel.stdout).feed_data(data)


class _Channel:
    """One script's streams. It serves as the script's standard input itself."""

    def __init__(self, send: Callable[[int, bytes], None], session: Sink) -> None:
        self.stdout, self.stderr = asyncio.StreamReader(1 << 20), asyncio.StreamReader()
        self.code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._send = send
        self._session = session

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), PIECE):
            self._send(DATA, data[start : start + PIECE])

    async def drain(self) -> None:
        await self._session.drain()

    def close(self) -> None:
        self._send(CLOSE, b"")

    def ended(self, code: int) -> None:
        self.stdout.feed_eof()
        self.stderr.feed_eof()
        self.code.set_result(code)

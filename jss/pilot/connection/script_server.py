"""The script server: where sshd has no second session to give, it runs the JSS's scripts inside the one that there is.

Each script is a channel of a tunnel on the standard streams, and gets a bash of its own, as a session would.
"""

from __future__ import annotations

import asyncio
import base64
import os
import signal
from contextlib import suppress
from subprocess import PIPE

from jss.pilot.connection.tunnel import BANNER, CLOSE, DATA, ERRORS, EXIT, KILL, OPEN, PIECE, Tunnel, standard_streams

LOGIN_VARIABLES = 3
"""The descriptor that has the login's `env -0`, in base64, from before any `setup` that this Python needed."""


def main() -> None:
    with open(LOGIN_VARIABLES, "rb") as file:
        entries = (entry.partition(b"=") for entry in base64.b64decode(file.read()).split(b"\0") if entry)
    asyncio.run(_Server({name: value for name, _, value in entries}).serve())


class _Server:
    def __init__(self, environment: dict[bytes, bytes]) -> None:
        self._environment = environment
        self._scripts: dict[int, asyncio.subprocess.Process] = {}
        self._reports: set[asyncio.Future[None]] = set()

    async def serve(self) -> None:
        self._tunnel = Tunnel(*await standard_streams())
        os.write(1, f"\n{BANNER}\n".encode())
        await self._tunnel.until_cut(self._take_orders())
        os._exit(0)  # As when sshd ends: the scripts lose their streams, and one that is submitting is not killed.

    async def _take_orders(self) -> None:
        while True:
            kind, channel, data = await self._tunnel.receive()
            if kind == OPEN:
                await self._start(channel)
            elif process := self._scripts.get(channel):
                assert process.stdin
                if kind == DATA and not process.stdin.is_closing():
                    process.stdin.write(data)
                elif kind == CLOSE:
                    process.stdin.close()
                elif kind == KILL:
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)

    async def _start(self, channel: int) -> None:
        try:
            self._scripts[channel] = await asyncio.create_subprocess_exec(
                *("bash", "-s"),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=self._environment,
                cwd=self._environment.get(b"PWD"),
                start_new_session=True,
                limit=PIECE,
            )
        except OSError as error:
            await self._tunnel.send(ERRORS, channel, f"cannot start bash: {error}".encode())
            await self._tunnel.send(EXIT, channel, b"126")
            return
        self._reports.add(report := asyncio.ensure_future(self._report(channel)))
        report.add_done_callback(self._reports.discard)

    async def _report(self, channel: int) -> None:
        async def forward(kind: int, stream: asyncio.StreamReader | None) -> None:
            while stream and (data := await stream.read(PIECE)):
                await self._tunnel.send(kind, channel, data)

        process = self._scripts[channel]
        with suppress(OSError):
            await asyncio.gather(forward(DATA, process.stdout), forward(ERRORS, process.stderr))
            code = await process.wait()
            del self._scripts[channel]
            await self._tunnel.send(EXIT, channel, b"%d" % code)

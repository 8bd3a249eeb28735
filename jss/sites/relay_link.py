"""The JSS's end of a relay: each connection that comes through it is forwarded to the pilots' port."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from jss.pilot.connection.tunnel import BANNER, CLOSE, Tunnel
from jss.pilot.deadline import within
from jss.sites.retry_gate import RetryGate
from jss.sites.runner import Runner, end, output_tail

log = logging.getLogger("relay")

_START_UP = 60.0
_STEADY = 30.0
"""A relay that lasts this long is reopened at once when it is cut."""


class RelayLink:
    def __init__(self, runner: Runner, script: Callable[[], str]) -> None:
        self._runner = runner
        self._script = script
        self._addresses: list[str] = []
        self._port = 0
        self._retries = RetryGate()
        self._serving: asyncio.Task[None] | None = None

    async def open(self, port: int, on_cut: Callable[[], None]) -> list[str]:
        if self._serving and not self._serving.done():
            return self._addresses
        self._retries.check()
        process = await self._runner.start(self._script())
        assert process.stdout and process.stderr
        stderr_tail = asyncio.create_task(_tail(process.stderr))
        try:
            async with asyncio.timeout(_START_UP):
                while not (line := (await process.stdout.readuntil()).decode(errors="replace")).startswith(BANNER):
                    pass
            where = json.loads(line.removeprefix(BANNER))
            self._addresses = list(where["addresses"])
            self._port = where["port"]
        except (TimeoutError, EOFError, ValueError, asyncio.LimitOverrunError):
            await end(process)
            said = b""
            with suppress(TimeoutError):
                said = await within(1, stderr_tail)
            cause = output_tail(said) or "it does not answer"
            raise self._retries.failed(f"the relay did not start: {cause}") from None
        except asyncio.CancelledError:
            await end(process)
            raise
        self._serving = asyncio.create_task(_serve(process, port, stderr_tail))
        opened = time.monotonic()

        def closed(serving: asyncio.Task[None]) -> None:
            if serving.cancelled() or time.monotonic() - opened > _STEADY:
                self._retries.reset()
            else:
                self._retries.failed("the relay was cut")
            on_cut()

        self._serving.add_done_callback(closed)
        return self._addresses

    def loopback(self) -> list[str]:
        """The relay's address on its own host, if it has been opened."""
        return [f"127.0.0.1:{self._port}"] if self._port else []

    async def close(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])


async def _tail(stream: asyncio.StreamReader) -> bytes:
    kept = b""
    while data := await stream.read(4096):
        kept = (kept + data)[-1000:]
    return kept


async def _serve(process: asyncio.subprocess.Process, port: int, stderr_tail: asyncio.Task[bytes]) -> None:
    assert process.stdin and process.stdout
    tunnel = Tunnel(process.stdout, process.stdin)
    tasks = {asyncio.create_task(tunnel.pulse())}

    async def forward() -> None:
        with suppress(OSError, EOFError):
            while True:
                channel = await tunnel.next_opening()
                try:
                    reader, tunnel.channels[channel] = await asyncio.open_connection("127.0.0.1", port, limit=1 << 18)
                except OSError:
                    await tunnel.send(CLOSE, channel)
                    continue
                task = asyncio.create_task(tunnel.carry(channel, reader))
                tasks.add(task)
                task.add_done_callback(tasks.discard)

    tasks.add(asyncio.create_task(forward()))
    try:
        await asyncio.wait(set(tasks), return_when=asyncio.FIRST_COMPLETED)
        log.warning("a relay was cut")
    finally:
        tunnel.close()
        for task in (*tasks, stderr_tail):
            task.cancel()
        process.stdin.close()
        with suppress(TimeoutError):
            await within(1, process.wait())
        await end(process)

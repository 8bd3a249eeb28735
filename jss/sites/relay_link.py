"""The JSS's end of a relay: each connection that comes through it is forwarded to the pilots' port."""

import asyncio
import json
import logging
import time
from collections.abc import Callable

from jss.pilot.connection.tunnel import CLOSE, Tunnel
from jss.sites.retry_gate import RetryGate
from jss.sites.runner import NoStart, Runner, Script, banner, end, tail

log = logging.getLogger("relay")

_STEADY = 30.0
"""A relay that lasts this long is reopened at once when it is cut."""


class RelayLink:
    def __init__(self, runner: Runner, script: Callable[[], str], script_server: Callable[[], str]) -> None:
        self._runner = runner
        self._script = script
        self._script_server = script_server
        self._addresses: list[str] = []
        self._port = 0
        self._retries = RetryGate()
        self._serving: asyncio.Task[None] | None = None

    async def open(self, port: int, on_cut: Callable[[], None]) -> list[str]:
        if self._serving and not self._serving.done():
            return self._addresses
        self._retries.check()
        try:
            process = await self._runner.start_relay(self._script(), self._script_server)
            said = await banner(process)
        except NoStart as error:
            raise self._retries.failed(f"the relay did not start: {error}") from None
        try:
            where = json.loads(said)
        except ValueError:
            await end(process)
            raise self._retries.failed("the relay did not start: something else writes to its output") from None
        self._addresses, self._port = list(where["addresses"]), where["port"]
        self._serving = asyncio.create_task(_serve(process, port))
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


async def _serve(process: Script, port: int) -> None:
    tunnel = Tunnel(process.stdout, process.stdin)
    tasks: set[asyncio.Task[object]] = {asyncio.create_task(tail(process.stderr))}

    async def forward() -> None:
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

    try:
        await tunnel.until_cut(forward())
        log.warning("a relay was cut")
    finally:
        tunnel.close()
        for task in tasks:
            task.cancel()
        await end(process, grace=1)

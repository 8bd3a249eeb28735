"""The broker's paired JSS: its settings, its process, and the calls to its client API."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec
import tomlkit

from jss.client import JSS, JSS_CONNECTION_ERROR
from muster import home as homes
from muster.config import logins
from muster.config.settings import Config
from muster.errors import MusterError, Unreachable, describe
from muster.events import Event
from muster.files.atomic import replacing
from muster.messages import jss as m
from muster.messages.direct import Turn
from muster.rpc.wire import R, Request
from muster.runtime import launcher

T = TypeVar("T")
_CLIENT = "broker"
_PATIENCE = 10.0


class PairedJSS:
    def __init__(self, home: homes.Home) -> None:
        self._home = home
        self._requests = JSS.of(home, _CLIENT)
        self._listener = JSS.of(home, _CLIENT)
        self._threads = ThreadPoolExecutor(max_workers=32)
        self._launching = threading.Lock()
        self._settings: Config | None = None
        self._stopped = False
        os.environ.pop("JSSPort", None)  # Or it would take the port of the administrator's own JSS.

    async def keep_up(self, settings: Config) -> None:
        """Give the JSS a site for each login, and start it if it is not running."""
        try:
            await asyncio.to_thread(self._keep_up, settings)
        except OSError as error:
            raise MusterError(f"the broker cannot start its JSS: {describe(error)}") from None

    def _keep_up(self, settings: Config) -> None:
        with self._launching:
            if self._stopped:
                return
            if settings is not self._settings:
                self._configure(settings)
                self._settings = settings
            if self._home.config_file.exists() and not launcher.running(self._home, [homes.JSS]):
                launcher.start(self._home, [homes.JSS])

    def _configure(self, settings: Config) -> None:
        sites = {
            logins.paired_name(member, name): site
            for member in settings.broker.logins
            for name, site in logins.sites_of(settings, member).items()
        }
        # With no site, the JSS would make a `local` one. So the last sites stay, and no job is matched to them.
        if sites:
            document = {"sites": sites, "jss": {"addresses": settings.jss.addresses}}
            self._home.create()
            with replacing(self._home.config_file, 0o600) as file:
                file.write(tomlkit.dumps(msgspec.json.decode(msgspec.json.encode(document))).encode())

    def stop(self) -> None:
        """Blocks until the JSS has stopped its idle pilots and exited."""
        with self._launching:
            self._stopped = True
            launcher.stop(self._home, [homes.JSS])
        self._requests.close()

    # The specification's calls block, and each leaves its `status` in the object that made it.

    async def job_submit(self, text: str, inputs: Path, outputs: Path, turn: Turn) -> str:
        """Returns the reason for a refusal, if there is one."""
        return (await self._call(lambda service: service.job_submit(text, inputs, outputs, turn)))[1]

    async def job_cancel(self, uris: list[str]) -> None:
        await self._call(lambda service: service.job_cancel(uris))

    async def events(self, uri: str) -> list[Event]:
        return (await self._call(lambda service: service.events(uri)))[0]

    async def notices(self) -> list[m.AnyNotice]:
        """This acknowledges what the last call returned, which must be on disk by now."""
        return (await self._call(lambda service: service.notices(_PATIENCE), self._listener))[0]

    async def request(self, request: Request[R]) -> R:
        return await self._requests.request(request)

    async def _call(self, call: Callable[[JSS], T], kept: JSS | None = None) -> tuple[T, str]:
        def run() -> tuple[T, str]:
            with JSS.of(self._home, _CLIENT) as fresh:
                service = kept or fresh
                result = call(service)
            if service.status is JSS_CONNECTION_ERROR:
                raise Unreachable(f"the broker's JSS is away, and is being restarted: {service.error_message()}")
            return result, service.error_message()

        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

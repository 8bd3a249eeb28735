"""Serving the user's other machines: the agent's TCP port, and what is different about its callers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from muster.config.settings import ConfigWatch, load_config
from muster.errors import ConfigError, MusterError, NotAllowed, Refused, describe
from muster.files.manifest import decode
from muster.home import BROKER, JSS, Home
from muster.messages.agent import Listen, SubmitJobs
from muster.messages.work import Work
from muster.rpc import addresses
from muster.rpc.server import Handlers, Server, caller
from muster.rpc.wire import Request
from muster.runtime import launcher
from muster.security.authorized_keys import AdmittedKeys, agent_clients
from muster.security.keys import key_pair
from muster.submission.prepare import inode_of
from muster_agent.api import portal_rules

log = logging.getLogger("agent")

_CONFIG_INTERVAL = 1.0
_REVOKED = "`muster agent authorize` on the agent's machine admits it again"


class RemoteAccess:
    """Owns the agent's server, and keeps its port as `[agent] listen` says."""

    def __init__(self, home: Home, handlers: Handlers) -> None:
        self._home = home
        self._clients = AdmittedKeys(agent_clients(home))
        self._watch = ConfigWatch(home.config_file)
        self._own_key = ""
        self._wanted = ""
        self._served = ""
        self._problem = ""
        self._refreshing = asyncio.Lock()
        self._starting = asyncio.Lock()
        wrapped = {kind: partial(self._handle, handler) for kind, handler in handlers.items()}
        self.server = Server({**wrapped, Listen: self._listen})

    async def follow_config(self) -> None:
        while True:
            await asyncio.sleep(_CONFIG_INTERVAL)
            await self.refresh()

    async def refresh(self) -> None:
        """A port that cannot be had is tried again later, and must not cost the user their local agent."""
        async with self._refreshing:
            if self._watch.changed():
                with suppress(ConfigError):  # Submissions are refused with the cause.
                    self._wanted = load_config(self._home.config_file).agent.listen
            problem = ""
            try:
                if self._wanted != self._served:
                    await self._move()
            except MusterError as error:
                problem = str(error)
            except OSError as error:
                problem = f"cannot listen on {self._wanted}: {describe(error)}"
            if problem and problem != self._problem:
                log.warning("%s", problem)
            self._problem = problem

    async def _move(self) -> None:
        if self._served:
            self._served = ""
            self.server.stop_listening()
            await asyncio.sleep(0.2)  # ZeroMQ frees the port in the background, and the new address may share it.
        if self._wanted:
            address = await asyncio.to_thread(addresses.bindable, self._wanted)
            identity = key_pair(self._home.key_file)
            self._own_key = identity.public
            self.server.listen(address, identity, self._admits, _REVOKED)
            self._served = self._wanted
            log.info("listening on %s", address)

    async def _listen(self, request: Listen) -> None:
        await self.refresh()
        if self._problem:
            raise Refused(f"{self._problem}; give `muster agent listen` another address, or --off")

    def _admits(self, key: str) -> bool:
        return key == self._own_key or self._clients.admits(key)

    async def _handle(self, handler: Callable[[Any], Awaitable[object]], request: Request[Any]) -> object:
        if key := caller.get():
            request = self._restricted(key, request)
            await self._start_daemons()
            if isinstance(request, SubmitJobs):
                request = await asyncio.to_thread(_without_local_paths, request, key == self._own_key)
        return await handler(request)

    def _restricted(self, key: str, request: Request[Any]) -> Request[Any]:
        if key == self._own_key:
            return request
        name = self._clients.name(key) or "NAME"
        client = self._clients.entries.get(name)
        if client and (client.trusted or not client.portal):
            return request
        for what in portal_rules.local_actions(request):
            raise NotAllowed(
                f"{what} would act on your agent's machine, and the agent does not allow this portal that; "
                f"leave it out, or run there: muster agent authorize {name} {key} --trusted"
            )
        return portal_rules.restricted(request)

    async def _start_daemons(self) -> None:
        """Start a missing JSS or broker, as a local client does for itself before each call."""
        async with self._starting:
            if missing := launcher.missing(self._home, (JSS, BROKER)):
                await asyncio.to_thread(launcher.start, self._home, missing)


def _without_local_paths(request: SubmitJobs, shares_home: bool) -> SubmitJobs:
    """Another home's folder and PATH mean nothing here, or something else. So does a folder on another host's disk."""
    inode_here = cache(inode_of)

    def change(work: Work) -> Work:
        folder = decode(work.origin.folder if work.origin else work.deliver_to)
        if shares_home and (not work.inode or inode_here(folder) == work.inode):
            return work
        return replace(work, origin=None, deliver_to="", limits={}, home="")

    return portal_rules.with_work(request, change)

"""Calling one user's agent. Each agent has a thread pool of its own, so one that hangs delays only its user."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from jdl import urls
from muster import Client
from muster.client.connection import Connection
from muster.config.peers import AgentAway
from muster.errors import InvalidJob, MusterError
from muster.messages.agent import Status
from muster.messages.jss import Fetch
from muster.rpc.blocking import BlockingChannel
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request
from muster.security.keys import KeyPair
from muster_portal.access.accounts import Account

T = TypeVar("T")

_THREADS = 12
_TIMEOUT = 120.0
_PROBE_AFTER = 1.5
"""After this many seconds without a result, the agent is asked whether it is still there."""
_PROBE_TIMEOUT = 4.0
_REMEDY = "your running jobs go on; `muster up` on its machine starts it"


def authorization_command(identity: KeyPair) -> str:
    return f"muster agent authorize {client_name(identity)} {identity.public} --portal"


def client_name(identity: KeyPair) -> str:
    """The name under which an agent lists this key. One agent may serve several portals."""
    return f"portal-{identity.public[:8]}"


class AgentConnection:
    """A connection to an account's agent. Unlike a home's, it never starts a daemon, nor waits for one."""

    def __init__(self, account: Account, identity: KeyPair) -> None:
        advice = f"on its machine, run `{authorization_command(identity)}`"
        peer = Peer("your agent", account.address, account.key, identity, advice, AgentAway, _REMEDY)
        self._channel = BlockingChannel(peer)

    def call(self, request: Request[R], continued: bool = False, timeout: float | None = None) -> R:
        return self._channel.call(request, min(timeout or _TIMEOUT, _TIMEOUT))

    def has_profile(self) -> bool:
        return True

    def close(self) -> None:
        self._channel.close()


class OwnConnection(Connection):
    """The connection of a single-user portal. Its agent trusts it, so `file:` inputs are refused here."""

    def call(self, request: Request[R], continued: bool = False, timeout: float | None = None) -> R:
        if isinstance(request, Fetch) and urls.scheme(request.url) == "file":
            raise InvalidJob(f"{request.url} is not among the files that were sent; upload it")
        return super().call(request, continued, timeout)


class AgentPool:
    """The client of one agent, and the threads that call it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads = ThreadPoolExecutor(_THREADS, "agent")
        self._prober = ThreadPoolExecutor(1, "probe")
        self._probe: asyncio.Future[str] | None = None

    async def call(self, function: Callable[[Client], T]) -> T:
        """A call may take as long as it needs, while the agent shows signs of life."""
        result = asyncio.wrap_future(self._threads.submit(function, self._client))
        try:
            while not (await asyncio.wait([result], timeout=_PROBE_AFTER))[0]:
                probe = self._shared_probe()
                either: list[asyncio.Future[Any]] = [result, probe]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not result.done() and probe.result():
                    raise AgentAway(probe.result())
            return result.result()
        finally:
            result.cancel()  # What is still waiting for a thread must not happen after its caller has gone.

    def _shared_probe(self) -> asyncio.Future[str]:
        if self._probe is None or self._probe.done():
            self._probe = asyncio.wrap_future(self._prober.submit(self._probe_error))
        return self._probe

    def _probe_error(self) -> str:
        try:
            self._client.ask(Status([]), timeout=_PROBE_TIMEOUT)
        except MusterError as error:
            return str(error)
        return ""

    def close(self) -> None:
        for threads in (self._threads, self._prober):
            threads.shutdown(wait=False, cancel_futures=True)
        self._client.close()

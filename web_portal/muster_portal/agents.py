"""The line to one user's agent. Each has threads of its own, so an agent that hangs delays only its user."""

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
_SUSPICION = 1.5
"""After so long without a result, the agent is asked whether it is still there."""
_PROBE_PATIENCE = 4.0
_REMEDY = "your running jobs go on; `muster up` on its machine starts it"


def authorization_command(identity: KeyPair) -> str:
    return f"muster agent authorize {client_name(identity)} {identity.public} --portal"


def client_name(identity: KeyPair) -> str:
    """What an agent calls this key. It may serve several portals."""
    return f"portal-{identity.public[:8]}"


class Tie:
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
    """For one user's portal. Its agent trusts it, and has this host's disk, which is not for inputs."""

    def call(self, request: Request[R], continued: bool = False, timeout: float | None = None) -> R:
        if isinstance(request, Fetch) and urls.scheme(request.url) == "file":
            raise InvalidJob(f"{request.url} is not among the files that were sent; upload it")
        return super().call(request, continued, timeout)


class Line:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads = ThreadPoolExecutor(_THREADS, "agent")
        self._prober = ThreadPoolExecutor(1, "probe")
        self._probe: asyncio.Future[str] | None = None

    async def call(self, function: Callable[[Client], T]) -> T:
        """A call may take as long as it needs, while the agent shows signs of life."""
        result = asyncio.wrap_future(self._threads.submit(function, self._client))
        try:
            while not (await asyncio.wait([result], timeout=_SUSPICION))[0]:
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
            self._probe = asyncio.wrap_future(self._prober.submit(self._fault))
        return self._probe

    def _fault(self) -> str:
        try:
            self._client.ask(Status([]), timeout=_PROBE_PATIENCE)
        except MusterError as error:
            return str(error)
        return ""

    def close(self) -> None:
        for threads in (self._threads, self._prober):
            threads.shutdown(wait=False, cancel_futures=True)
        self._client.close()

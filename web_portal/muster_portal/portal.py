"""`Portal`: what every route shares."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from muster import Client
from muster.config.peers import AgentAway
from muster.home import Home
from muster_portal.access.accounts import Account, Accounts
from muster_portal.access.passwords import Logins
from muster_portal.access.sessions import Sessions
from muster_portal.agents import AgentConnection, AgentPool, OwnConnection

T = TypeVar("T")

UPLOAD_LIMIT = 256 << 20


class Portal:
    """With `own_home` the portal serves one user, and reaches that home's agent as any command of theirs would."""

    def __init__(
        self,
        folder: Path,
        public_url: str,
        *,
        hosts: Iterable[str] = (),
        upload_limit: int = UPLOAD_LIMIT,
        own_home: Home | None = None,
    ) -> None:
        self.folder = folder
        self.public_url = public_url.rstrip("/")
        self.hosts = {host.lower() for host in (urlsplit(public_url).hostname, *hosts) if host}
        """The host names that requests may use."""
        self.upload_limit = upload_limit
        self.parse_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By account name. Parsing a description can take seconds, so each user gets one thread for it."""
        self.own_home = own_home
        self.accounts = Accounts(folder)
        self.sessions = Sessions(self.accounts)
        self._logins = Logins(self.accounts)
        self._pools: dict[str, tuple[tuple[str, ...], AgentPool]] = {}

    async def log_in(self, name: str, password: str, request: HTTPConnection) -> Account:
        """Raises `NotLoggedIn` or `TooManyLogins`."""
        return await self._logins.check(name, password, request.client.host if request.client else "")

    async def call(self, account: Account, function: Callable[[Client], T]) -> T:
        """Run a function of the account's client, in the account's own threads."""
        agent = account.id, account.address, account.key
        known, pool = self._pools.get(account.name, (None, None))
        if pool is None or known != agent:
            stale, pool = pool, AgentPool(self._client(account))
            self._pools[account.name] = agent, pool
            if stale:
                stale.close()
        return await pool.call(function)

    def _client(self, account: Account) -> Client:
        if self.own_home:
            return Client(connection=OwnConnection(self.own_home), on_warning=_ignore)
        if not account.address:
            raise AgentAway("your login is tied to no agent yet; the administrator's `muster portal user tie` does it")
        return Client(connection=AgentConnection(account, self.accounts.identity(account)), on_warning=_ignore)

    def close(self) -> None:
        for _, pool in self._pools.values():
            pool.close()
        self._pools.clear()


def _ignore(warning: str) -> None:
    """A submission returns its own warnings, which are not for the portal's log."""

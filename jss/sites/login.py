"""Running scripts at a site through one reused ssh connection."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from tempfile import TemporaryFile
from typing import TypeVar

from jss.pilot.connection.tunnel import BANNER
from jss.sites.adaptor import NotSent
from jss.sites.fresh_login import without_locale
from jss.sites.retry_gate import RetryGate
from jss.sites.runner import Runner, Script, SessionRefused, banner, end, output_tail, spawn
from jss.sites.shared_session import SharedSession
from muster import ssh, ssh_agents
from muster.backoff import Backoff
from muster.config.settings import SiteConfig
from muster.home import Home

_T = TypeVar("_T")
_DENIAL_PAUSE = 120.0
_SESSION_PATIENCE = 30.0
_SESSION_FREED = 1.0
"""A session that is refused for this long after our last one ended is held by someone else."""


class Login(Runner):
    """Uses the first shared connection that is open: the user's own, `muster site login`'s, or ours.

    A script has an ssh session to itself, and waits for one if need be. A relay stays, so it never takes the last:
    that one is shared, by the relay and by every script that starts while it is open.
    """

    def __init__(self, name: str, site: SiteConfig, home: Home) -> None:
        super().__init__()
        self._retries = RetryGate()
        self.used_an_agent = False
        self._name = name
        self._site = site
        self._home = home
        self._folder = ssh.socket_folder(home)
        self._ours = ssh.control_options(site, interactive=False)
        self._theirs: list[str] = []
        self._theirs_is_full = False
        self._connections: list[list[str]] = []
        self._options = ssh.UNATTENDED
        self._opening, self._starting_relay = asyncio.Lock(), asyncio.Lock()
        self._sessions: set[asyncio.Future[int]] = set()
        self._shared: SharedSession | None = None
        self._was_denied = False
        self._denied: dict[bytes, float] = {}
        """When the site last refused each of the agents' lists of keys."""

    def try_again_now(self) -> None:
        self._retries.reset()
        self._denied.clear()

    async def disconnect(self) -> None:
        await self._ssh([*self._ours, "-O", "exit"])

    async def lost_agent(self) -> str:
        """What to tell a user who has had an ssh agent, if none is of use now."""
        known = ssh_agents.known(self._home)
        usable = await asyncio.to_thread(ssh_agents.usable, self._home)
        if usable or not known:
            return ""
        advice = "if your key needs one, run any muster command in a shell where `ssh-add -l` lists it"
        return f"the ssh agent at {known[0]} has gone, or holds no key; {advice}"

    # Sessions.

    @property
    def shares_a_session(self) -> bool:
        return bool(self._shared and self._shared.is_open)

    async def start_relay(self, script: str, script_server: Callable[[], str]) -> Script:
        async with self._starting_relay:
            session = await self._when_free(self._idle_session)
            try:
                if not await self._has_another_session():
                    session.stdin.write(script_server().encode())
                    await banner(session)
                    self._shared = SharedSession(session)
                    session = self._shared.start()
            except BaseException:
                await end(session)
                raise
            session.stdin.write(script.encode())
            return session

    async def _idle_session(self) -> Script:
        session = await self._start(f"echo '{BANNER}'\n")
        await banner(session)
        return session

    async def _has_another_session(self) -> bool:
        try:
            await super()._run(":", 60)
        except SessionRefused:
            return False
        return True

    async def _run(self, script: str, timeout: float | None) -> str:
        return await self._when_free(partial(super()._run, script, timeout))

    async def _when_free(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        backoff, began = Backoff(0.05, 0.5, factor=2), time.monotonic()
        ours_at = began
        while True:
            try:
                return await attempt()
            except SessionRefused as refusal:
                now = time.monotonic()
                if now - began > _SESSION_PATIENCE:
                    advice = "something else has held them for a while, such as an sftp transfer or a shell of yours"
                    raise NotSent(f"at {self._site.login}, {refusal} (MaxSessions), and {advice}") from None
                if any(not session.done() for session in self._sessions):
                    ours_at = now
                elif now - ours_at > _SESSION_FREED and self._connections[0] is self._theirs:
                    self._theirs_is_full = True
            await backoff.wait()

    async def _shell(self) -> Script:
        if self._shared and self._shared.is_open:
            return self._shared.start()
        # With no proxy to fall back on, a command can never open a connection of its own.
        options = [*await self._connect(), "-o", "ControlMaster=no", "-o", "ProxyCommand=false", *self._options]
        session = await spawn(ssh.command(self._site, options, "bash", "-s"), without_locale(), self._folder)
        self._sessions.add(session.code)
        session.code.add_done_callback(self._sessions.discard)
        return session

    def _failure(self, code: int, words: str) -> str:
        if code != ssh.FAILED:
            return super()._failure(code, words)
        lost = f"the connection to {self._site.login} was lost, or a command ended with {code}"
        return f"{lost}: {words}" if words else lost

    # Connections.

    async def _connect(self) -> list[str]:
        """The options for ssh that select an open connection."""
        async with self._opening:
            if not self._connections:
                await self._read_config()
            full, self._theirs_is_full = self._theirs_is_full, False
            for chosen in self._connections:
                if not (full and chosen is self._theirs) and (await self._ssh([*chosen, "-O", "check"]))[0] == 0:
                    break
            else:
                try:
                    chosen = await self._log_in()
                except NotSent as error:
                    why = "sshd allows no more sessions on your own shared connection (MaxSessions), and Muster "
                    raise NotSent(f"{why}{error}" if full else str(error)) from None
            self._connections.sort(key=lambda other: other is not chosen)
            return chosen

    async def _log_in(self) -> list[str]:
        """Open a connection. Each pause allows one try; after a denial, keys that the site has not seen get theirs."""
        agents = await asyncio.to_thread(ssh_agents.usable, self._home)
        while True:
            agent = min(agents, key=lambda each: self._denied.get(each.keys, -math.inf), default=None)
            if not (self._was_denied and agent and agent.keys not in self._denied):
                self._retries.check()
            master = ["-o", "ControlMaster=auto", "-o", "ControlPersist=300", *ssh.KEEP_ALIVE]
            code, said = await self._ssh([*self._ours, *master], "true", agent=agent)
            self._was_denied = bool(code) and ssh.is_denial(output_tail(said))
            if not code:
                self.try_again_now()
                self.used_an_agent = agent is not None
                return self._ours
            text = f"cannot log in to {self._site.login}: {output_tail(said) or 'ssh does not answer'}"
            if not self._was_denied:
                raise self._retries.failed(text)
            if agent:
                self._denied[agent.keys] = time.monotonic()
            advice = f"If it needs a password, a code or a yes, run `muster site login {self._name}`"
            if lost := await self.lost_agent():
                advice += f". Also, {lost}"
            self._retries.failed(f"{text} {advice}", _DENIAL_PAUSE)

    async def _read_config(self) -> None:
        """Take the user's `ControlPath` as ssh resolves it: it may depend on the proxy, which our commands override."""
        options = ssh.resolved((await self._ssh(["-G"]))[1])
        path = options.get("controlpath", "none")
        self._theirs = ["-o", f'ControlPath="{path}"'] if path != "none" else []
        by_hand = ssh.control_options(self._site, interactive=True)
        self._connections = list(filter(None, (self._theirs, by_hand, self._ours)))
        self._options = [*ssh.UNATTENDED, *ssh.for_commands(options)]

    async def _ssh(self, options: list[str], *remote: str, agent: ssh_agents.Agent | None = None) -> tuple[int, bytes]:
        # Its output goes to a file: a connection that stays behind would hold a pipe open.
        # The file is in memory, for a full disk's sake, unless this Python lacks the call, as conda-forge's does.
        with open(os.memfd_create("ssh"), "w+b") if hasattr(os, "memfd_create") else TemporaryFile() as said:
            argv = ssh.command(self._site, [*options, *self._options], *remote)
            environment = without_locale() | ({ssh_agents.VARIABLE: agent.path} if agent else {})
            process = await spawn(argv, environment, self._folder, said.fileno())
            await end(process, grace=60)
            said.seek(0)
            return process.code.result() if process.code.done() else ssh.FAILED, said.read()


_logins: dict[tuple[object, ...], Login] = {}


def login_for(name: str, site: SiteConfig, home: Home) -> Login:
    """There is one `Login` for each account, whichever sites use it, so that they share its connection."""
    key = home.path, site.login, site.ssh_options
    return _logins.get(key) or _logins.setdefault(key, Login(name, site, home))


async def close_logins() -> None:
    """Close the connections that the JSS opened. Those that the user opened stay."""
    await asyncio.gather(*(login.disconnect() for login in _logins.values()), return_exceptions=True)

"""Running scripts at a site through one reused ssh connection."""

import asyncio
import os
from contextlib import suppress
from tempfile import TemporaryFile

from jss.pilot.deadline import within
from jss.sites.fresh_login import without_locale
from jss.sites.retry_gate import RetryGate
from jss.sites.runner import Runner, end, output_tail, spawn
from muster import ssh
from muster.config.settings import SiteConfig
from muster.home import Home

_DENIED = ("Permission denied", "Host key verification failed", "Too many authentication failures")
_DENIAL_PAUSE = 120.0
_UNATTENDED = ["-o", "BatchMode=yes", "-o", "LogLevel=ERROR"]
"""At this level ssh gives its reason for a failure, whatever its user prefers, and leaves out the site's banner."""
_SSH_FAILED = 255


class Login(Runner):
    """Uses the first shared connection that is open: the user's own, `muster site login`'s, or ours."""

    def __init__(self, name: str, site: SiteConfig, home: Home) -> None:
        super().__init__()
        self.retries = RetryGate()
        self._name = name
        self._site = site
        self._folder = ssh.socket_folder(home)
        self._ours = ssh.control_options(site, interactive=False)
        self._connections: list[list[str]] = []
        self._options = _UNATTENDED
        self._opening = asyncio.Lock()

    async def disconnect(self) -> None:
        await self._ssh([*self._ours, "-O", "exit"])

    async def _shell(self) -> asyncio.subprocess.Process:
        # With no proxy to fall back on, a command can never open a connection of its own.
        options = [*await self._connect(), "-o", "ControlMaster=no", "-o", "ProxyCommand=false", *self._options]
        return await spawn(ssh.command(self._site, options, "bash", "-s"), without_locale(), self._folder)

    def _failure(self, code: int, words: str) -> str:
        if code != _SSH_FAILED:
            return super()._failure(code, words)
        lost = f"the connection to {self._site.login} was lost, or a command ended with {code}"
        return f"{lost}: {words}" if words else lost

    async def _connect(self) -> list[str]:
        """The options for ssh that select an open connection."""
        async with self._opening:
            if not self._connections:
                await self._read_config()
            for each in self._connections:
                if (await self._ssh([*each, "-O", "check"]))[0] == 0:
                    self._connections.sort(key=lambda other: other is not each)
                    return each
            self.retries.check()
            master = ["-o", "ControlMaster=auto", "-o", "ControlPersist=300", "-o", "ConnectTimeout=15"]
            code, said = await self._ssh([*self._ours, *master, *ssh.KEEP_ALIVE], "true")
            if not code:
                self.retries.reset()
                return self._ours
            text = f"cannot log in to {self._site.login}: {output_tail(said) or 'ssh does not answer'}"
            if not any(sign in text for sign in _DENIED):
                raise self.retries.failed(text)
            advice = f"If it needs a password, a code or a yes, run `muster site login {self._name}`"
            raise self.retries.failed(f"{text} {advice}", _DENIAL_PAUSE)

    async def _read_config(self) -> None:
        """Take the user's `ControlPath` as ssh resolves it: it may depend on the proxy, which our commands override."""
        options = ssh.resolved((await self._ssh(["-G"]))[1])
        path = options.get("controlpath", "none")
        theirs = [["-o", f'ControlPath="{path}"']] if path != "none" else []
        self._connections = [*theirs, ssh.control_options(self._site, interactive=True), self._ours]
        self._options = [*_UNATTENDED, *ssh.for_commands(options)]

    async def _ssh(self, options: list[str], *remote: str) -> tuple[int, bytes]:
        # Its output goes to a file: a connection that stays behind would hold a pipe open.
        # The file is in memory, for a full disk's sake, unless this Python lacks the call, as conda-forge's does.
        with open(os.memfd_create("ssh"), "w+b") if hasattr(os, "memfd_create") else TemporaryFile() as said:
            argv = ssh.command(self._site, [*options, *self._options], *remote)
            process = await spawn(argv, without_locale(), self._folder, said.fileno())
            try:
                with suppress(TimeoutError):
                    await within(60, process.wait())
            finally:
                await end(process)
            said.seek(0)
            return process.returncode or 0, said.read()


_logins: dict[tuple[object, ...], Login] = {}


def login_for(name: str, site: SiteConfig, home: Home) -> Login:
    """There is one `Login` for each account, whichever sites use it, so that they share its connection."""
    key = home.path, site.login, site.ssh_options
    return _logins.get(key) or _logins.setdefault(key, Login(name, site, home))


async def close_logins() -> None:
    """Close the connections that the JSS opened. Those that the user opened stay."""
    await asyncio.gather(*(login.disconnect() for login in _logins.values()), return_exceptions=True)

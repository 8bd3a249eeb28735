"""A client's connection to its agent. It finds or starts the agent, and retries through its restarts."""

import math
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from muster import ssh_agents
from muster.errors import BrokerAway, ConfigError, MusterError, Timeout, Unreachable, describe
from muster.home import AGENT, Home
from muster.messages.agent import Status, SubmitJobs, Wait
from muster.messages.calls import CollectEnds
from muster.rpc.blocking import BlockingChannel
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request
from muster.runtime import launcher

if TYPE_CHECKING:
    from muster.config.settings import AgentConfig

_TIMEOUT = 120.0
_RETRY_FOR = 20.0
_REMOTE_RETRY_FOR = 1.0
"""Nothing here can start a remote agent, so a new command hardly waits for one."""
_REMOTE_OUTAGE = 120.0
"""A command that is under way has more to lose, and waits longer."""
_LONGEST_POLL = 1.0
"""A long wait is made of short polls, between which a daemon that has died is started again."""
_TRUSTED_FOR = 0.1
_FREQUENT = (SubmitJobs, Wait, Status, CollectEnds)
"""A loop makes these by the thousand. They need only the agent, so the daemons are not looked for each time."""


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None or math.isnan(timeout) else time.monotonic() + timeout


def poll_time(deadline: float = math.inf) -> float:
    """How long the next request of a wait may block in the agent."""
    return min(max(deadline - time.monotonic(), 0), _LONGEST_POLL)


class Requester(Protocol):
    """What the other classes of this package need of a `Client`."""

    def ask(self, request: Request[R], *, continued: bool = False) -> R: ...


class Caller(Protocol):
    """What a client needs of its connection."""

    def call(self, request: Request[R], continued: bool = False, timeout: float | None = None) -> R: ...
    def has_profile(self) -> bool: ...
    def close(self) -> None: ...


class Connection:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._local = Peer("the agent", home.socket(AGENT))
        self._channels: dict[Peer, BlockingChannel] = {}
        self._settings_seen = b""
        self._last_profile: AgentConfig | None = None
        self._reading = threading.Lock()
        self._offered = False
        self._trusted_until = 0.0

    def call(self, request: Request[R], continued: bool = False, timeout: float | None = None) -> R:
        """`continued` marks the later calls of one long command, which must not undo a `muster down`.

        `timeout` is for the whole call, with its retries, and ends it with `Timeout`.
        """
        began, first_failure = time.monotonic(), None
        deadline = math.inf if timeout is None else began + timeout
        while True:
            is_trusted = isinstance(request, _FREQUENT) and time.monotonic() < self._trusted_until
            peer = self._find_agent(continued or first_failure is not None, is_trusted)
            channel = self._channels.get(peer) or self._channels.setdefault(peer, BlockingChannel(peer))
            try:
                return channel.call(request, min(max(deadline - time.monotonic(), 0), _TIMEOUT))
            except BrokerAway:
                raise
            except Unreachable as error:
                now, self._trusted_until = time.monotonic(), 0
                if now >= deadline:
                    raise Timeout(f"the agent at {peer.address} does not answer; gave up after {timeout:g} s") from None
                if is_trusted:
                    continue
                first_failure = first_failure or now
                if peer is self._local or not isinstance(error, peer.away):
                    give_up, pause = first_failure + _RETRY_FOR, 0.02
                elif continued:
                    give_up, pause = first_failure + _REMOTE_OUTAGE, 0.5
                else:
                    give_up, pause = began + _REMOTE_RETRY_FOR, 0.25
                if now > give_up:
                    raise
            time.sleep(min(pause, deadline - now))

    def has_profile(self) -> bool:
        """Whether the settings name a remote agent, which does not see this machine's files."""
        return self._profile() is not None

    def close(self) -> None:
        for channel in list(self._channels.values()):
            channel.close()

    def _find_agent(self, continued: bool, is_trusted: bool) -> Peer:
        """Called at each try, since the profile may change and a shared home's daemons may move."""
        try:
            if profile := self._profile():
                from muster.config import peers

                return peers.profile_peer(self._home, profile)
            if is_trusted:
                return self._local
            try:
                self._start_daemons(continued)
                self._trusted_until = time.monotonic() + _TRUSTED_FOR
            except launcher.Elsewhere as elsewhere:
                from muster.config import peers

                return peers.other_host_peer(self._home, elsewhere.host)
            if not self._offered:
                self._offered = True
                ssh_agents.offer(self._home)
            return self._local
        except OSError as error:
            raise MusterError(f"cannot use {describe(error)}; set MUSTER_HOME to a folder you can write") from None

    def _profile(self) -> "AgentConfig | None":
        """The settings of a remote agent. While the file is invalid the last good ones hold, as in the daemons."""
        with self._reading, suppress(ConfigError):
            try:
                with open(self._home.config_file, "rb", buffering=0) as file:
                    text = file.read().replace(b"\0", b"")  # It may be UTF-16.
            except OSError:
                text = b""
            changed, self._settings_seen = text != self._settings_seen, text
            # Most files cannot name an agent, even with escapes, and loading their reader is slow.
            if changed and (self._last_profile or b"agent" in text or b"\\" in text):
                from muster.config.settings import load_config

                settings = load_config(self._home.config_file).agent
                self._last_profile = settings if settings.address else None
        return self._last_profile

    def _start_daemons(self, continued: bool) -> None:
        if not continued:
            self._home.down_marker.unlink(missing_ok=True)
        elif self._home.down_marker.exists():
            raise Unreachable("the daemons were stopped with `muster down`; running jobs go on")
        launcher.ensure(self._home)

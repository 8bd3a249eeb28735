"""Starting, listing and stopping a home's daemons, as processes."""

import os
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from muster.errors import ConfigError, MusterError
from muster.home import AGENT, BROKER, JSS, SHARED_BROKER, SHARED_SUPERVISOR, SUPERVISOR, Home
from muster.runtime import lock
from muster.runtime.restart_marker import RestartMarker

if TYPE_CHECKING:
    from subprocess import Popen

READY = "ready"
_MODULES = {
    AGENT: ["muster_agent"],
    JSS: ["jss"],
    BROKER: ["muster_broker"],
    SHARED_BROKER: ["muster_broker", "--shared"],
}
_USER_DAEMONS = (AGENT, JSS, BROKER)
_WARDS = {SUPERVISOR: _USER_DAEMONS, SHARED_SUPERVISOR: (SHARED_BROKER,)}
"""A shared broker has a supervisor of its own: it outlives `muster down`, and may run on another host."""
_SUPERVISORS = {name: supervisor for supervisor, names in _WARDS.items() for name in names}
_STOP_PATIENCE = 30.0


class Elsewhere(MusterError):
    """A home's daemon runs on another host that mounts it."""

    host = ""


class NotStarted(MusterError):
    said = ""


def command(home: Home, name: str) -> list[str]:
    # -P keeps the current folder off the module path, where a user's own modules could replace ours.
    return [sys.executable, "-P", "-m", *_MODULES[name], "--home", str(home.path)]


def running(home: Home, names: Iterable[str] = _USER_DAEMONS) -> dict[str, int]:
    """The process ids of the daemons that are up."""
    found = {}
    for name in names:
        if holder := lock.holder(home.lock(name)):
            if not holder.here:
                error = Elsewhere(f"the {name} of {home.path} runs on {holder.host}; log in there to do this")
                error.host = holder.host
                raise error
            found[name] = holder.pid
    return found


def other_host(home: Home) -> str:
    """The host that runs the user's daemons, if it is not this one."""
    try:
        running(home)
    except Elsewhere as elsewhere:
        return elsewhere.host
    return ""


def remote_address(home: Home) -> str:
    """The agent that the home's profile names in the place of its own, if the settings can be read."""
    from muster.config.settings import load_config  # Not at the top, where it would double the supervisor's size.

    try:
        return load_config(home.config_file).agent.address
    except ConfigError:
        return ""


def called_for(home: Home) -> list[str]:
    """The user's daemons that the home's settings need. Raises `ConfigError`."""
    from muster.config.settings import load_config

    settings = load_config(home.config_file)
    return [] if settings.agent.address else [AGENT, JSS] if settings.broker.address else [AGENT, JSS, BROKER]


def missing(home: Home, names: Sequence[str] = _USER_DAEMONS) -> list[str]:
    """The daemons that are not running, although the home's settings call for them."""
    up = running(home, names)
    absent = [name for name in names if name not in up]
    if not absent:
        return []
    try:
        needed = called_for(home)
    except ConfigError:
        if absent == [BROKER]:
            return []  # The agent goes on with its last good settings, and reports the fault where it matters.
        raise
    return [name for name in absent if name in needed]


def wanted(home: Home, supervisor: str = SUPERVISOR) -> list[str]:
    """The daemons that a supervisor is to keep up."""
    return [name for name in _WARDS[supervisor] if RestartMarker(home, name).wanted]


def troubles(home: Home) -> dict[str, str]:
    """The daemons that have died and are not back yet, each with the cause."""
    causes = {name: RestartMarker(home, name).cause for supervisor in _WARDS for name in wanted(home, supervisor)}
    return {name: cause for name, cause in causes.items() if cause and not lock.holder(home.lock(name))}


def ensure(home: Home) -> None:
    """Start whichever of the user's daemons is missing."""
    start(home, missing(home))


def start(home: Home, names: list[str], again: bool = False) -> None:
    """Start daemons side by side, and return once each of them serves. With `again`, only if they are still wanted."""
    if not names:
        return
    lock.require_linux()
    if not again:
        home.create()
    starters = {name: _spawn([*command(home, name), "--detach", *["--again"] * again], heard=True) for name in names}
    said = {name: starter.communicate()[0].decode(errors="replace").strip() for name, starter in starters.items()}
    for name, text in said.items():
        if not text.endswith(READY):
            error = NotStarted(f"the {name} did not start: {text or f'see {home.log(name)}'}")
            error.said = text
            raise error


def summon_supervisor(home: Home, name: str, news: bool = False) -> "Popen[bytes] | None":
    """See that a daemon has its supervisor. If one is started, returns the process that forks it, to be reaped."""
    supervisor = _SUPERVISORS[name]
    if not (holder := lock.holder(home.lock(supervisor))):
        return _spawn([sys.executable, "-P", "-m", "muster.supervisor", supervisor, str(home.path)], heard=False)
    if news and holder.here:
        _signal(holder.pid, signal.SIGHUP)
    return None


def _spawn(words: list[str], heard: bool) -> "Popen[bytes]":
    from subprocess import DEVNULL, PIPE, STDOUT, Popen

    from muster.runtime.inheritance import with_own_python_path

    return Popen(
        words,
        stdin=DEVNULL,
        stdout=PIPE if heard else DEVNULL,
        stderr=STDOUT,
        cwd="/",
        env=with_own_python_path(),
        start_new_session=True,
    )


def stop(home: Home, names: Sequence[str] = _USER_DAEMONS) -> list[str]:
    """Stop daemons in order and for good, and return the names of those that were up."""
    running(home, names)  # Refuses those of another host, before anything is changed.
    for name in names:
        RestartMarker(home, name).refuse_if_unseen()
    for name in names:
        RestartMarker(home, name).dismiss()
    # Each is looked up afresh, because until the agent has gone it may start the others for a remote caller.
    stopped = [name for name in names if _stop(home, name, signal.SIGTERM)]
    for name in names:
        RestartMarker(home, name).dismiss()  # One that was just starting has enrolled again.
    for supervisor in {_SUPERVISORS[name] for name in names}:
        with suppress(Elsewhere):  # It finds by itself that it has nothing left to do.
            if not wanted(home, supervisor):
                _stop(home, supervisor, signal.SIGHUP)
    return stopped


def _stop(home: Home, name: str, request: int) -> bool:
    pid = running(home, [name]).get(name)
    if pid is not None and not any(_end(home, name, pid, number) for number in (request, signal.SIGKILL)):
        raise MusterError(f"the {name} (pid {pid}) does not stop; is its disk hanging?")
    return pid is not None


def _end(home: Home, name: str, pid: int, number: int) -> bool:
    _signal(pid, number)
    _signal(pid, signal.SIGCONT)  # It may be frozen.
    deadline = time.monotonic() + _STOP_PATIENCE
    while (holder := lock.holder(home.lock(name))) and holder.pid == pid:
        if name in _WARDS and wanted(home, name):
            break  # Another command has started a daemon meanwhile, which needs this supervisor.
        if time.monotonic() > deadline:
            return False
        time.sleep(0.003)
    return True


def _signal(pid: int, number: int) -> None:
    if pid > 0:  # A holder in another pid namespace is reported as 0, which would mean our own process group.
        with suppress(ProcessLookupError):
            os.kill(pid, number)

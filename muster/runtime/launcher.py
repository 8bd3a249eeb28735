"""Starting, listing and stopping a home's daemons, as processes."""

import os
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
_SUPERVISED = {SUPERVISOR: _USER_DAEMONS, SHARED_SUPERVISOR: (SHARED_BROKER,)}
"""A shared broker has a supervisor of its own: it outlives `muster down`, and may run on another host."""
_SUPERVISORS = {name: supervisor for supervisor, names in _SUPERVISED.items() for name in names}
_STOP_TIMEOUT = 30.0


class Elsewhere(MusterError):
    """A home's daemon runs on another host that mounts it."""

    host = ""


class NotStarted(MusterError):
    output = ""
    """What the daemon printed."""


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
    """The address of the remote agent that the home uses, if it has one and its settings can be read."""
    from muster.config.settings import load_config  # Not at the top, where it would double the supervisor's size.

    try:
        return load_config(home.config_file).agent.address
    except ConfigError:
        return ""


def required_daemons(home: Home) -> list[str]:
    """The user's daemons that the home's settings need. Raises `ConfigError`."""
    from muster.config.settings import load_config

    settings = load_config(home.config_file)
    if settings.agent.address:
        return []
    return [AGENT, JSS] if settings.broker.address else [AGENT, JSS, BROKER]


def missing(home: Home, names: Sequence[str] = _USER_DAEMONS) -> list[str]:
    """The daemons that are not running, although the home's settings need them."""
    up = running(home, names)
    absent = [name for name in names if name not in up]
    if not absent:
        return []
    try:
        needed = required_daemons(home)
    except ConfigError:
        if absent == [BROKER]:
            return []  # The agent goes on with its last good settings, and reports the fault where it matters.
        raise
    return [name for name in absent if name in needed]


def wanted(home: Home, supervisor: str = SUPERVISOR) -> list[str]:
    """The daemons that a supervisor is to keep up."""
    return [name for name in _SUPERVISED[supervisor] if RestartMarker(home, name).wanted]


def failures(home: Home) -> dict[str, str]:
    """The daemons that have died and are not back yet, each with the cause."""
    causes = {name: RestartMarker(home, name).cause for supervisor in _SUPERVISED for name in wanted(home, supervisor)}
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
    options = ["--detach", "--again"] if again else ["--detach"]
    processes = {name: _spawn([*command(home, name), *options], capture=True) for name in names}
    outputs = {name: process.communicate()[0].decode(errors="replace").strip() for name, process in processes.items()}
    for name, output in outputs.items():
        if not output.endswith(READY):
            error = NotStarted(f"the {name} did not start: {output or f'see {home.log(name)}'}")
            error.output = output
            raise error


def ensure_supervisor(home: Home, name: str, wake: bool = False) -> "Popen[bytes] | None":
    """Start a daemon's supervisor, and return the process to be reaped. With `wake`, signal one that already runs."""
    supervisor = _SUPERVISORS[name]
    if not (holder := lock.holder(home.lock(supervisor))):
        return _spawn([sys.executable, "-P", "-m", "muster.supervisor", supervisor, str(home.path)], capture=False)
    if wake and holder.here:
        _signal(holder.pid, "SIGHUP")
    return None


def _spawn(words: list[str], capture: bool) -> "Popen[bytes]":
    from subprocess import DEVNULL, PIPE, STDOUT, Popen

    from muster.runtime.inheritance import with_own_python_path

    return Popen(
        words,
        stdin=DEVNULL,
        stdout=PIPE if capture else DEVNULL,
        stderr=STDOUT,
        cwd="/",
        env=with_own_python_path(),
        start_new_session=True,
    )


def stop(home: Home, names: Sequence[str] = _USER_DAEMONS) -> list[str]:
    """Stop daemons in order and for good, and return the names of those that were up."""
    running(home, names)  # Refuses those of another host, before anything is changed.
    for name in names:
        RestartMarker(home, name).refuse_if_on_other_host()
    for name in names:
        RestartMarker(home, name).remove()
    # Each is looked up afresh, because until the agent has gone it may start the others for a remote caller.
    stopped = [name for name in names if _stop(home, name, "SIGTERM")]
    for name in names:
        RestartMarker(home, name).remove()  # A daemon that was just starting has made its marker again.
    for supervisor in {_SUPERVISORS[name] for name in names}:
        with suppress(Elsewhere):  # A supervisor there finds by itself that it has nothing left to do.
            if not wanted(home, supervisor):
                _stop(home, supervisor, "SIGHUP")
    return stopped


def _stop(home: Home, name: str, signal_name: str) -> bool:
    """Returns whether the process was running."""
    pid = running(home, [name]).get(name)
    if pid is not None and not any(_signal_and_wait(home, name, pid, each) for each in (signal_name, "SIGKILL")):
        raise MusterError(f"the {name} (pid {pid}) does not stop; is its disk hanging?")
    return pid is not None


def _signal_and_wait(home: Home, name: str, pid: int, signal_name: str) -> bool:
    _signal(pid, signal_name)
    _signal(pid, "SIGCONT")  # The process may be frozen.
    deadline = time.monotonic() + _STOP_TIMEOUT
    while (holder := lock.holder(home.lock(name))) and holder.pid == pid:
        if name in _SUPERVISED and wanted(home, name):
            break  # Another command has started a daemon meanwhile, which needs this supervisor.
        if time.monotonic() > deadline:
            return False
        time.sleep(0.003)
    return True


def _signal(pid: int, signal_name: str) -> None:
    from signal import Signals  # Not at the top, where every command would pay for building its enums.

    if pid > 0:  # A holder in another pid namespace is reported as 0, which would mean our own process group.
        with suppress(ProcessLookupError):
            os.kill(pid, Signals[signal_name])

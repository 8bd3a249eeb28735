"""Resetting what a daemon inherits from the shell that started it, and the environment of the programs that it runs."""

import os
import pwd
import resource
import signal
import site
import sys
from pathlib import Path

UMASK = 0o077
"""For the daemons, and for any program that has no submitter's umask."""

_RAISED = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC)
_SET = {resource.RLIMIT_NOFILE: 65536, resource.RLIMIT_STACK: 8 << 20}
_KEPT = ("HOME", "USER", "LOGNAME")
_PATH = "/usr/local/bin:/usr/bin:/bin"


def reset_process(detached: bool) -> None:
    """Reset the umask, folder, soft limits and signals. In the foreground, what `nohup` ignores stays ignored."""
    os.umask(UMASK)
    os.chdir("/")
    for kind in (*_RAISED, *_SET):
        hard = resource.getrlimit(kind)[1]
        wanted = _SET.get(kind, hard)
        resource.setrlimit(kind, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signals = signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ} if detached else {signal.SIGCHLD}
    for number in signals:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def environment(home: Path) -> dict[str, str]:
    """For a user's program on the daemons' machine: the account's own variables, and a `PATH` that has `muster`."""
    try:
        account = pwd.getpwuid(os.getuid())
        variables = dict(zip(_KEPT, (account.pw_dir, account.pw_name, account.pw_name), strict=True))
    except KeyError:  # A container may run as a user that has no name.
        variables = {"HOME": "/"}
    variables |= {name: os.environ[name] for name in _KEPT if name in os.environ}
    return variables | {"PATH": f"{_PATH}:{Path(sys.executable).parent}", "MUSTER_HOME": str(home)}


def with_own_python_path() -> dict[str, str]:
    """Our environment, for another of Muster's programs. No module of the user's can then replace one that it needs."""
    return os.environ | {"PYTHONPATH": python_path()}


def python_path() -> str:
    """The folders of `PYTHONPATH` that hold Muster or installed packages, as environment modules provide them.

    Unless Muster itself comes from there, they go after the interpreter's own packages, and so only add to those.
    """
    given = [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    kept = [str(each) for each in given if any(each.glob("*.dist-info")) or any(each.glob("muster*/py.typed"))]
    if kept and Path(__file__).resolve().parents[2] not in given:
        own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        kept = [*own, *site.getsitepackages(), *kept]
    return os.pathsep.join(kept)

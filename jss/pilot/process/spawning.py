"""Starting a program in a session of its own, with the job's umask and limits, and saying why if it cannot be."""

from __future__ import annotations

import errno
import functools
import os
import resource
import signal
from typing import Any

SoftLimits = tuple[tuple[str, int], ...]
"""Names such as "RLIMIT_NOFILE", each with a limit or -1 for none."""
_Rlimits = dict[int, tuple[int, int]]

NODE_ERRORS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETXTBSY, errno.EIO, errno.ESTALE)
"""A start that fails with one of these says nothing of the program, and may succeed later or elsewhere."""
SHELL_NAME = "job"
"""A shell's `$0`, with which its own complaints begin."""
CALL = '\n"$@" '
"""Where a job's script goes from its `Setup` to its program."""
_FEW_FILES = 32
_SMALL_STACK = 1 << 20


def which(program: str, environment: dict[str, str]) -> str | None:
    if "/" in program:
        return program
    for folder in environment.get("PATH", os.defpath).split(":"):
        path = f"{folder}/{program}" if folder[-1:] not in ("", "/") else folder + program
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None


def shell(script: str, environment: dict[str, str]) -> list[str]:
    return [which("bash", environment) or "/bin/sh", "-c", script, SHELL_NAME]


def redirections(streams: list[int], has_terminal: bool) -> list[tuple[Any, ...]]:
    """A terminal becomes the controlling one when the leader of a new session opens it by name."""
    opening = [(os.POSIX_SPAWN_OPEN, 0, os.ttyname(streams[0]), os.O_RDWR, 0)] if has_terminal else []
    return [*opening, *zip((os.POSIX_SPAWN_DUP2,) * 3, streams, (0, 1, 2))]


def spawn(
    argv: list[str],
    environment: dict[str, str],
    actions: list[tuple[Any, ...]],
    umask: int | None = None,
    limits: SoftLimits = (),
    as_shell: bool = False,
) -> int:
    """With `as_shell` we stand in for bash, and leave to it what the kernel will not run: it has its own ways."""
    path = which(argv[0], environment)
    try:
        if path is None:
            raise FileNotFoundError(errno.ENOENT, "it is not in the input sandbox or on the PATH")
        exported = {"SHLVL": "0", **environment, "PWD": os.getcwd(), "_": path} if as_shell else environment
        ours = None if umask is None else os.umask(umask)
        try:
            return _launch(path, argv, exported, actions, *_changes(limits))
        finally:
            if ours != umask and ours is not None:
                os.umask(ours)
    except OSError as error:
        if as_shell and error.errno not in NODE_ERRORS:
            return spawn(shell(CALL, environment) + argv, environment, actions, umask, limits)
        if path is None:
            raise
        if error.errno == errno.ENOEXEC:  # A script with no #! line, which a shell would run.
            return spawn(["/bin/sh", path, *argv[1:]], environment, actions, umask, limits)
        if error.errno == errno.ENOENT and os.path.exists(path):
            error.strerror = "its interpreter was not found; check its #! line, and for Windows line ends"
        raise


@functools.cache
def set_by_site() -> set[str]:
    """The limits that the site's `setup` changed, which stand. The pilot's script notes them all beforehand."""
    before = os.environ.get("MUSTER_PILOT_LIMITS", "").splitlines()[1:]
    with open("/proc/self/limits") as file:
        now = file.read().splitlines()[1:]
    changed = {kind for kind, (old, new) in enumerate(zip(before, now)) if old.split() != new.split()}
    return {name for name, kind in vars(resource).items() if name.startswith("RLIMIT_") and kind in changed}


@functools.cache
def _ignored_signals() -> list[int]:
    """Python ignores two, and `nohup` or a batch system may have added any."""
    return [number for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN]


@functools.lru_cache(maxsize=1)
def _changes(limits: SoftLimits) -> tuple[_Rlimits, bool]:
    """The limits that differ from ours, each capped by the hard one; and whether all of them are harmless."""
    changes = {}
    for name, wanted in limits:
        if (kind := getattr(resource, name, None)) is not None:
            soft, hard = resource.getrlimit(kind)
            if hard >= 0 and not 0 <= wanted <= hard:
                wanted = hard
            if wanted != soft:
                changes[kind] = (wanted, hard)
    return changes, all(_is_harmless(kind, soft) for kind, (soft, _) in changes.items())


def _is_harmless(kind: int, limit: int) -> bool:
    """Whether we can bear a limit ourselves for as long as a spawn takes, which is much cheaper than a fork."""
    if kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_CPU, resource.RLIMIT_NPROC):
        return limit < 0
    return not 0 <= limit < {resource.RLIMIT_NOFILE: _FEW_FILES, resource.RLIMIT_STACK: _SMALL_STACK}.get(kind, 0)


def _launch(
    path: str,
    argv: list[str],
    environment: dict[str, str],
    actions: list[tuple[Any, ...]],
    limits: _Rlimits,
    are_harmless: bool,
) -> int:
    if are_harmless:
        ours = {kind: resource.prlimit(0, kind, limit) for kind, limit in limits.items()}
        try:
            return os.posix_spawn(
                path, argv, environment, file_actions=actions, setsid=True, setsigdef=_ignored_signals()
            )
        except NotImplementedError:
            pass  # A Python built for glibc before 2.26, as conda-forge's is, cannot spawn into a new session.
        finally:
            for kind, limit in ours.items():
                resource.setrlimit(kind, limit)
    return _fork_and_exec(path, argv, environment, actions, limits)


def _fork_and_exec(
    path: str, argv: list[str], environment: dict[str, str], actions: list[tuple[Any, ...]], limits: _Rlimits
) -> int:
    reader, writer = os.pipe()
    with open(reader, "rb") as complaint:
        with open(writer, "wb", buffering=0) as complain:
            if not (pid := os.fork()):
                try:
                    os.setsid()
                    for number in _ignored_signals():
                        signal.signal(number, signal.SIG_DFL)
                    for kind, first, second, *rest in actions:
                        if kind == os.POSIX_SPAWN_OPEN:
                            first, second = os.open(second, *rest), first
                        os.dup2(first, second)
                    for kind, limit in limits.items():
                        resource.setrlimit(kind, limit)
                    os.execve(path, argv, environment)
                except MemoryError:
                    complain.write(b"%d" % errno.ENOMEM)
                except (OSError, ValueError) as error:
                    complain.write(b"%d" % getattr(error, "errno", errno.EINVAL))
                finally:
                    os._exit(127)
        if code := int(complaint.read() or 0):
            os.waitpid(pid, 0)
            raise OSError(code, os.strerror(code))
    return pid


def explain(program: str, error: Exception) -> tuple[int | None, str]:
    """The exit code that a shell would give, or None if the node is to blame; and a sentence."""
    complaint = f"cannot run {program}: {getattr(error, 'strerror', None) or error}"
    if getattr(error, "errno", None) in NODE_ERRORS:
        return None, complaint
    return 127 if isinstance(error, FileNotFoundError) else 126, complaint

"""What a keeper does to the running tree of its program: stopping it, and finding the job's own processes in it."""

from __future__ import annotations

import os
import signal
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from jss.pilot import family

_STOP_PATIENCE = 1.0
_STILL = ("T", "t", "Z", "X", "D")
"""One in uninterruptible sleep, such as the parent of a vfork, stops before it runs again."""


class Profile(NamedTuple):
    """What a keeper is told about the program that it runs."""

    memory: float = 0
    """The limit in megabytes, for each rank or else for the whole tree; 0 for none."""
    rank_variable: str = ""
    """If it is an MPI proxy, the variable in which it gives each rank its number."""
    wrappers: tuple[str, ...] = ()
    """A process with one of these among its arguments is a shell of ours."""
    program: str = ""
    umask: int | None = None
    limits: tuple[tuple[str, int], ...] = ()
    """Soft limits, by names such as "RLIMIT_NOFILE"."""


def freeze() -> list[int]:
    """Stop every descendant. Returns those to continue later, which leaves out any that the job itself had stopped.

    A process may fork until it has really stopped, so this ends only with a look at the tree that
    finds nobody new, after one that found everybody still.
    """
    tree = family.tree()
    seen = {each.pid for each in tree if each.state == "T"}
    stopped: list[int] = []
    deadline, settled = time.monotonic() + _STOP_PATIENCE, False
    while (new := [each.pid for each in tree if each.pid not in seen]) or not settled:
        family.signal_all(new, signal.SIGSTOP)
        seen.update(new)
        stopped += new
        if time.monotonic() > deadline:  # One that belongs to another user cannot be stopped.
            break
        settled = not new and all(each.state in _STILL for each in tree)
        if not new and not settled:
            time.sleep(0.001)
        tree = family.tree()
    return stopped


def thaw(stopped: list[int]) -> None:
    """Children go first, so that no shell sees a child of its own stopped."""
    ours = set(stopped)
    family.signal_all([pid for pid in reversed(family.descendants()) if pid in ours], signal.SIGCONT)


def filters(stdin: int) -> set[int]:
    """The descendants whose standard input is a pipe, other than the job's own input."""
    found = set()
    for pid in family.descendants():
        with suppress(OSError):
            status = os.stat(f"/proc/{pid}/fd/0")
            if stat.S_ISFIFO(status.st_mode) and not os.path.samestat(status, os.fstat(stdin)):
                found.add(pid)
    return found


def programs(root: int, profile: Profile) -> list[int]:
    """The job's program, or each rank's: what our shells have started, or have turned into."""
    tree = family.tree()
    arguments = {each.pid: family.strings(each.pid, "cmdline") for each in tree}
    shells = {pid for pid, words in arguments.items() if any(word in profile.wrappers for word in words)}
    if root not in shells and not profile.rank_variable:
        return [root] if any(arguments.get(root, ())) else []  # It has no arguments while it is being loaded.
    started: dict[int, list[int]] = {}
    for each in tree:
        if each.parent in shells and each.pid not in shells:
            started.setdefault(each.parent, []).append(each.pid)
    # A shell may also run what the job's setup left behind, and the rest of a pipeline.
    name = os.path.basename(profile.program)
    named = {pid for pid, words in arguments.items() if name in map(os.path.basename, words)}
    return [pid for pids in started.values() for pid in [pid for pid in pids if pid in named] or pids]

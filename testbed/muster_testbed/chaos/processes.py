"""The processes of one run, and signals that can reach no other.

The command adopts its orphans, so whatever it has caused to run, however detached, is its descendant.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from jss.pilot.process import tree

_ROLES = {"run": "pilot", "keep": "keeper", "relay": "relay", "collect": "collector"}


@dataclass(frozen=True)
class Process:
    pid: int
    started: float
    """With the id, it tells this process from any that has the id later."""

    @property
    def words(self) -> list[str]:
        return tree.strings(self.pid, "cmdline")

    @property
    def role(self) -> str:
        """What it runs the pilot's zipapp as, if it does."""
        return next((_ROLES.get(verb, "") for word, verb in pairwise(self.words) if word.endswith(".pyz")), "")

    @property
    def on_this_host(self) -> bool:
        """And not on one of the cluster's."""
        with suppress(OSError):
            return os.path.samefile(f"/proc/{self.pid}/ns/uts", "/proc/self/ns/uts")
        return False

    def send(self, number: int, cue: Callable[[], bool] = lambda: True) -> bool:
        """Whether it was still there. The signal goes the moment that `cue` returns, unless that returns False."""
        with suppress(ProcessLookupError):
            handle = os.pidfd_open(self.pid)
            try:
                if self in detached() and cue():
                    signal.pidfd_send_signal(handle, number)
                    return True
            finally:
                os.close(handle)
        return False

    def __str__(self) -> str:
        return f"process {self.pid} ({' '.join(self.words).strip()[:200]})"


def detached() -> list[Process]:
    """Our living descendants in other sessions. The dead among those that we adopted are reaped on the way."""
    found = [entry for entry in tree.tree() if entry.session != os.getsid(0)]
    for entry in found:
        if entry.zombie and entry.parent == os.getpid():
            with suppress(ChildProcessError):
                os.waitpid(entry.pid, os.WNOHANG)
    return [Process(entry.pid, entry.started) for entry in found if not entry.zombie]

"""A keeper's view of a job in a container: which processes are the job's, and which its runtime's.

The runtime passes its own signals on, so the job would get them twice. It may also serve the image's files, and stops
doing so when the first process inside ends, while a program that this one started may still be saving its state.
"""

from __future__ import annotations

import signal

from jss.pilot.process import tree


def split(root: int, note: str) -> tuple[int, set[int]]:
    """The first process inside, or 0 while there is none; and the runtime's processes. `root` is what was started."""
    text = tree.read(note)
    if not text.endswith("\n"):
        return 0, set()
    first, started = int(text) if text.strip().isdigit() else 0, {root, *tree.descendants(of=[root])}
    if first not in started:  # It has ended, or has that id only in a namespace of its own.
        return root, set()
    return first, started - {first, *tree.descendants(of=[first])}


def programs(root: int, profile: tree.Profile) -> list[int]:
    """As `tree.programs`, for any job."""
    first, runtime = split(root, profile.container) if profile.container else (root, set())
    return tree.programs(first, profile, runtime) if first else []


class HeldRuntime:
    """Keeps the runtime, if there is one, from noticing the end of the first process until the job has no other."""

    def __init__(self, root: int, note: str) -> None:
        first, self.pids = split(root, note)
        inside = tree.entry(first) if self.pids else None
        self.stopped = [inside.parent] if inside and inside.parent in self.pids else []
        tree.signal_all(self.stopped, signal.SIGSTOP)

    def jobs_own(self) -> list[int]:
        return [pid for pid in tree.descendants() if pid not in self.pids]

    def release_if_alone(self) -> None:
        if self.stopped and all(each.zombie or each.pid in self.pids for each in tree.tree()):
            tree.signal_all(self.stopped, signal.SIGCONT)
            self.stopped = []

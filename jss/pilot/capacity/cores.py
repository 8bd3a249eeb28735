"""Giving each job its own CPUs, on a pilot that owns particular ones."""

from __future__ import annotations

import glob
from collections.abc import Iterable

from jss.pilot.process.tree import read

Core = tuple[int, ...]
"""The CPUs that are threads of one core."""


def topology(cpus: Iterable[int], folder: str = "/sys/devices/system/cpu") -> list[list[Core]]:
    """The cores, grouped by socket and NUMA node."""
    groups: dict[tuple[str, ...], dict[str, Core]] = {}
    for cpu in sorted(cpus):
        own = f"{folder}/cpu{cpu}"
        nodes = (path.rpartition("/")[2] for path in glob.glob(f"{own}/node[0-9]*"))
        cores = groups.setdefault((read(f"{own}/topology/physical_package_id"), *nodes), {})
        core = read(f"{own}/topology/thread_siblings_list") or own
        cores[core] = (*cores.get(core, ()), cpu)
    return [list(cores.values()) for cores in groups.values()]


class Cores:
    """With no CPUs to share out, it gives every job none, which leaves the job unbound."""

    def __init__(self, groups: list[list[Core]]) -> None:
        self._groups = groups
        self._users = {cpu: 0 for group in groups for core in group for cpu in core}

    def take(self, count: int, former: tuple[int, ...] = ()) -> tuple[int, ...]:
        """A job that is resumed gets its `former` CPUs if they are free, as its memory is near them."""
        if not self._users:
            return ()
        chosen = list(former) if former and not any(self._users[cpu] for cpu in former) else self._choose(count)
        for cpu in chosen:
            self._users[cpu] += 1
        return tuple(sorted(chosen))

    def give_back(self, cpus: tuple[int, ...]) -> None:
        for cpu in cpus:
            self._users[cpu] -= 1

    def _choose(self, count: int) -> list[int]:
        """From the fullest group that has room, or else from as few as will do. Cores are split only for the rest."""
        groups = [[[cpu for cpu in core if not self._users[cpu]] for core in group] for group in self._groups]
        groups.sort(key=lambda group: ((free := sum(map(len, group))) < count, abs(free - count)))
        chosen: list[int] = []
        for group in groups:
            for core in sorted(filter(None, group), key=len, reverse=True):
                if len(chosen) + len(core) <= count:
                    chosen += core
                    core.clear()
            if rest := min(filter(None, group), key=len, default=None):
                return chosen + rest[: count - len(chosen)]
        # A job may be resumed a moment before the one that pre-empted it has gone.
        return chosen + sorted(self._users.keys() - chosen, key=self._users.__getitem__)[: count - len(chosen)]

"""A keeper's measure of the CPU time and the memory of its program's tree."""

from __future__ import annotations

import math
import os
import resource
import time

from jss.pilot.process import tree
from jss.pilot.process.tree import Profile

_SHARE_OF_A_CPU = 0.01
"""Samples of a large tree are spaced so as to cost no more than this."""
_NO_RANK = ""


class Meter:
    """Memory is in megabytes of resident pages. A shared page is divided among the processes that have it."""

    def __init__(self, profile: Profile) -> None:
        self.cpu_time = 0.0
        self.peak = 0.0
        self.highest = (0.0, _NO_RANK)
        """The highest use by whatever the limit applies to, a rank or the whole tree; and the rank, if it is known."""
        self.due = math.inf
        self._earliest = 0.0
        self._profile = profile
        self._shared = 0.0
        self._largest_dead = 0.0

    @property
    def exceeded(self) -> bool:
        return 0 < self._profile.memory < self.highest[0]

    def request(self) -> None:
        self.due = self._earliest

    def sample(self) -> None:
        began = time.process_time()
        variable, ranks = self._profile.rank_variable, dict[int, str]()
        totals: dict[str, float] = {}
        for each in tree.walker()(os.getpid()):
            rank = ranks[each.pid] = variable and (ranks.get(each.parent) or _rank_of(each.pid, variable))
            if rank or not variable:
                totals[rank] = totals.get(rank, 0) + self._measure(each.pid, rank)
        for rank, total in totals.items():
            self._note(total, rank)
        self.peak = max(self.peak, sum(totals.values()))
        self.due, self._earliest = math.inf, time.monotonic() + (time.process_time() - began) / _SHARE_OF_A_CPU

    def count(self, usage: resource.struct_rusage) -> None:
        """A child has been reaped. Its figures take in the descendants that it reaped itself."""
        self.cpu_time += usage.ru_utime + usage.ru_stime
        self._largest_dead = max(self._largest_dead, usage.ru_maxrss / 1024)

    def replace(self, cpu_time: float, peak: float) -> None:
        """An interpreter has told what one call used. The kernel's figures for its end would be of its whole life."""
        self.cpu_time, self._largest_dead = cpu_time, peak

    def close(self) -> None:
        # The kernel starts a child's high-water mark at its parent's. Up to ours, it is only an upper bound.
        if (self._profile.memory or self.peak) and self._largest_dead > _figures("self", "status").get("VmHWM", 0) + 1:
            self._note(self._largest_dead - self._shared, _NO_RANK)
        self.peak = self.peak or self._largest_dead

    def _measure(self, pid: int, rank: str) -> float:
        status, pages = _figures(pid, "status"), _figures(pid, "smaps_rollup")
        share = pages.get("Pss", status.get("VmRSS", 0))
        if rank:  # Pages that ranks share are in the high-water mark of each.
            self._shared = max(self._shared, pages.get("Rss", 0) - share)
        self._note(status.get("VmHWM", 0) - self._shared, rank)
        return share

    def _note(self, megabytes: float, rank: str) -> None:
        self.highest = max(self.highest, (megabytes, rank))
        self.peak = max(self.peak, megabytes)


def unreclaimable(pid: int) -> float:
    """A process's part of the pages that no file backs. An old kernel cannot tell those from the rest."""
    pages = _figures(pid, "smaps_rollup")
    if "Pss_Anon" in pages:
        return pages["Pss_Anon"] + pages["Pss_Shmem"]
    return pages.get("Pss") or _figures(pid, "status").get("VmRSS", 0)


def _rank_of(pid: int, variable: str) -> str:
    pairs = (entry.partition("=") for entry in tree.strings(pid, "environ"))
    return next((value for name, _, value in pairs if name == variable), _NO_RANK)


def _figures(pid: int | str, name: str) -> dict[str, float]:
    """The sizes in one of a process's files, in megabytes. There are none once it has gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            lines = [line.split() for line in file.read().splitlines() if line.endswith(b" kB") and line[:4] != b"Name"]
    except OSError:
        return {}
    return {words[0][:-1].decode(): int(words[1]) / 1024 for words in lines}

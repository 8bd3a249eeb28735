"""The limits that this process's control groups set, in version 1 or 2. Those of their ancestors bind it too."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

from jss.pilot.process.tree import read


def cpu_limit(process: str = "/proc/self") -> float:
    limits = [math.inf]
    for folder in _folders("cpu", process):
        words = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
        if len(words) == 2 and all(map(str.isdigit, words)):
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def memory_limit(process: str = "/proc/self") -> float:
    """In megabytes."""
    names = ("memory.max", "memory.limit_in_bytes")
    words = (word for folder in _folders("memory", process) for name in names for word in _words(folder, name))
    return min((int(word) >> 20 for word in words if word.isdigit()), default=math.inf)


def _folders(controller: str, process: str) -> Iterator[str]:
    """In a container, a mount may begin some way down the hierarchy."""
    memberships = (line.split(":", 2) for line in read(f"{process}/cgroup").splitlines())
    groups = {name: group for _, names, group in memberships for name in names.split(",")}
    for line in read(f"{process}/mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if filesystem[0] == "cgroup2":
            group = groups.get("")
        else:
            is_wanted = filesystem[0] == "cgroup" and controller in filesystem[-1].split(",")
            group = groups.get(controller) if is_wanted else None
        if group and not (below := os.path.relpath(group, mount[3])).startswith(".."):
            steps = [] if below == "." else below.split("/")
            yield from (os.path.join(mount[4], *steps[:depth]) for depth in range(len(steps) + 1))


def _words(folder: str, name: str) -> list[str]:
    return read(f"{folder}/{name}").split()

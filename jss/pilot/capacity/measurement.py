"""A pilot's capacity: what the batch system says that it gave, less whatever the kernel withholds."""

from __future__ import annotations

import math
import os
import time
from typing import NamedTuple

from jss.pilot.capacity import batch_systems, cgroups
from jss.pilot.messages import Ticket

_CGROUP_SLACK = 2
"""A cgroup that allows more than so many times the pilot's memory is not what holds the pilot to it."""


class Measurement(NamedTuple):
    cpus: int
    memory: int | None
    """In megabytes, with what the pilot uses itself."""
    gpus: int
    expires: float | None
    """When the pilot must leave, on the steady clock."""
    own_cpus: frozenset[int] = frozenset()
    """The kernel's numbers for the CPUs, if they are particular ones that nobody else has."""
    sums_resident: bool = False
    """With no cgroup, a batch system holds the pilot to its memory by adding up processes, shared pages and all."""


class Node(NamedTuple):
    """The machine, and how the kernel confines this process on it."""

    cpus: int
    memory: int
    affinity: frozenset[int]
    cpu_limit: float = math.inf
    memory_limit: float = math.inf


def this_node() -> Node:
    affinity = frozenset(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return Node(os.cpu_count() or len(affinity), memory, affinity, cgroups.cpu_limit(), cgroups.memory_limit())


def usable_time(walltime: float) -> float:
    """A pilot leaves a little before its wall time, while it can still do so in good order."""
    return walltime - min(walltime / 20, 60)


def as_asked(ticket: Ticket) -> Measurement:
    expires = ticket.lifetime and time.monotonic() + ticket.lifetime - _age()
    return Measurement(ticket.cpus, ticket.memory, ticket.gpus, expires)


def measure(ticket: Ticket, variables: dict[str, str], node: Node | None = None) -> Measurement:
    """A node may be set up to claim more than it has, so only a limit below the machine's own size counts."""
    asked = as_asked(ticket)
    if not ticket.allocated_by:
        return asked
    node = node or this_node()
    given = batch_systems.allocation(ticket, variables)
    cpus = min([given.cpus or asked.cpus, *(int(n) for n in (len(node.affinity), node.cpu_limit) if n < node.cpus)])
    granted = given.memory or asked.memory
    memory = granted or node.memory
    has_cgroup = node.memory_limit < min(node.memory, _CGROUP_SLACK * memory)
    if has_cgroup:
        memory = min(memory, int(node.memory_limit))
    expires = asked.expires
    if given.ends > time.time():  # Otherwise this node's clock is wrong.
        left = usable_time(given.ends - time.time() + _age()) - _age()
        expires = min(time.monotonic() + left, expires or math.inf)
    owns_cpus = cpus == len(node.affinity) and (cpus < node.cpus or ticket.exclusive)
    own_cpus = node.affinity if owns_cpus else frozenset()
    return Measurement(cpus, memory, given.gpus or asked.gpus, expires, own_cpus, bool(granted) and not has_cgroup)


def _age() -> float:
    """For how many seconds the pilot's script has run."""
    return max(time.time() - float(os.environ.get("MUSTER_PILOT_BEGAN") or time.time()), 0)

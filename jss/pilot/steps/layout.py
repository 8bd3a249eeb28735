"""How many tasks a step has, and on which of the job's parts they go."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from jss.pilot.steps.job import Refusal, Share, label
from jss.pilot.steps.options import Options


class Free(NamedTuple):
    cpus: int
    gpus: int


class Request:
    """What a step asks for. It is refused if it would not fit even while no other step runs."""

    def __init__(self, options: Options, shares: list[Share], environment: Mapping[str, str]) -> None:
        self._shares = shares
        self._overcommits = "overcommit" in options
        self._memory, self._memory_per_cpu = options.megabytes("mem"), options.megabytes("mem-per-cpu")
        self.parts, named = _candidates(options, shares)
        self._per_node = options.count("ntasks-per-node")
        self._nodes = options.nodes() or ((named, named) if named else None)
        least, most = self._nodes or (1, len(self.parts))
        if least > len(self.parts):
            raise Refusal(f"the step asks for {least} nodes, and the job has {len(self.parts)} for it; ask for fewer")
        nodes = min(most, len(self.parts))
        self.tasks = options.count("ntasks") or self._per_node * nodes
        is_script = "SLURM_JOB_NUM_NODES" in environment
        each = 1 if is_script else min(share.cpus // share.ranks for share in shares)
        if not is_script and sum(share.ranks for share in shares) == 1:  # It has said nothing of its tasks' size.
            each = 1 if self.tasks and options.keys() & {"exact", "exclusive"} else max(each // (self.tasks or 1), 1)
        elif self.tasks > sum(share.ranks for share in shares):
            each = 1
        self.cpus = options.count("cpus-per-task") or each
        """For each task."""
        self._gpus_per_task = options.gpus("gpus-per-task")
        self._gpus_per_node = options.gpus("gres") if "gres" in options else options.gpus("gpus-per-node")
        self._gpus = options.gpus("gpus")
        if self._gpus_per_node is not None or self._gpus is not None:
            self._gpus_per_task = min(self._gpus_per_task or 0, self._gpus or self._gpus_per_node or 0) or None
        whole = {part: Free(shares[part].cpus, shares[part].gpus) for part in self.parts}
        if not self.tasks:
            stated = environment.get("SLURM_NTASKS", "")
            usual = nodes if is_script or self._nodes else sum(share.ranks for share in shares)
            room = sum(sorted(self._room(part, whole[part], nodes) for part in self.parts)[-nodes:])
            self.tasks = max(min(int(stated) if stated.isdecimal() else usual, room), least)
        if not self.place(whole):
            raise Refusal(f"the step asks for {self._needs()}, and the job has {self._has()}; ask for less")
        order = options.get("distribution", "").replace(",", ":").partition(":")[0]
        if order not in ("", "*", "block") and 1 < nodes < self.tasks:
            raise Refusal(f"--distribution={order} cannot be used in a job of Muster's, whose tasks lie in blocks")

    def place(self, free: Mapping[int, Free]) -> dict[int, int]:
        """The tasks on each part: spread as widely as allowed, and evenly. Empty if they do not fit."""
        least, most = (min(each, self.tasks) for each in self._nodes or (1, len(self.parts)))
        if self._per_node and not self._nodes:
            most = math.ceil(self.tasks / self._per_node)
        for nodes in range(min(most, len(self.parts)), least - 1, -1):
            room = {part: self._room(part, free[part], nodes) for part in self.parts}
            chosen = sorted(sorted(room, key=lambda part: -min(room[part], math.ceil(self.tasks / nodes)))[:nodes])
            if all(room[part] for part in chosen) and sum(room[part] for part in chosen) >= self.tasks:
                return dict(zip(chosen, dealt(self.tasks, [room[part] for part in chosen])))
        return {}

    def takes(self, tasks: int, nodes: int) -> Free:
        """What so many tasks on one part keep from other steps. GPUs count only if the step asks for some."""
        gpus = max(self._node_gpus(nodes), (self._gpus_per_task or 0) * tasks)
        return Free(self.cpus * (1 if self._overcommits else tasks), gpus)

    def gpus_of(self, local: int, places: list[int]) -> list[int] | None:
        """Those of the step's GPUs on a part that its task of that number sees. None stands for all the part's."""
        if each := self._gpus_per_task:
            return places[local * each : (local + 1) * each]
        return None if (self._gpus_per_task, self._gpus_per_node, self._gpus) == (None, None, None) else places

    def _node_gpus(self, nodes: int) -> int:
        return max(self._gpus_per_node or 0, math.ceil((self._gpus or 0) / nodes))

    def _room(self, part: int, free: Free, nodes: int) -> int:
        memory = self._shares[part].memory
        if self._node_gpus(nodes) > free.gpus or 0 < memory < self._memory or free.cpus < self.cpus:
            return 0
        limits = [max(self.tasks, free.cpus) if self._overcommits else free.cpus // self.cpus]
        limits += [self._per_node] if self._per_node else []
        limits += [free.gpus // self._gpus_per_task] if self._gpus_per_task else []
        limits += [memory // (self._memory_per_cpu * self.cpus)] if memory and self._memory_per_cpu else []
        return min(limits)

    def _needs(self) -> str:
        wishes = {
            "node": self._nodes and self._nodes[1],
            "task on a node": self._per_node,
            "GPU": self._gpus,
            "GPU for a task": self._gpus_per_task,
            "GPU on a node": self._gpus_per_node,
        }
        words = [f"{_some(self.tasks, 'task')} of {_some(self.cpus, 'CPU')}"]
        words += [_some(number, what) for what, number in wishes.items() if number]
        words += [f"{self._memory} MB on a node"] if self._memory else []
        words += [f"{self._memory_per_cpu} MB for a CPU"] if self._memory_per_cpu else []
        return ", ".join(words)

    def _has(self) -> str:
        shares = [self._shares[part] for part in self.parts]
        gpus, memory = sum(each.gpus for each in shares), sum(each.memory for each in shares)
        words = [
            _some(sum(each.cpus for each in shares), "CPU"),
            gpus and _some(gpus, "GPU"),
            memory and f"{memory} MB",
        ]
        return f"{', '.join(each for each in words if isinstance(each, str))} on {_some(len(shares), 'node')}"


def dealt(tasks: int, room: list[int]) -> list[int]:
    """How many each node gets if tasks are dealt out in turn to those that have room."""
    counts = [0] * len(room)
    for done, node in enumerate(sorted(range(len(room)), key=lambda node: (room[node], -node))):
        counts[node] = min(room[node], tasks // (len(room) - done))
        tasks -= counts[node]
    return counts


def _some(number: int, what: str) -> str:
    noun, space, rest = what.partition(" ")
    return f"{number} {noun}{'' if number == 1 else 's'}{space}{rest}"


def parts_named(name: str, shares: list[Share]) -> list[int]:
    def names(part: int) -> tuple[str, ...]:
        return shares[part].host, shares[part].host.partition(".")[0], shares[part].address, label(part)

    if not (found := [part for part in range(len(shares)) if name in names(part)]):
        hosts = ", ".join(dict.fromkeys(share.host for share in shares))
        raise Refusal(f"{name} is not one of the job's nodes, which are {hosts}")
    return found


def _candidates(options: Options, shares: list[Share]) -> tuple[list[int], int]:
    """The parts that the step may use, and how many it has named. A host's name stands for any part on that host."""
    names = options.hosts("nodelist")
    parts = {part for name in names for part in parts_named(name, shares)} if names else set(range(len(shares)))
    excluded = set(options.hosts("exclude"))
    parts = {part for part in parts if not excluded & {shares[part].host, shares[part].host.partition(".")[0]}}
    if "relative" in options:
        first, nodes = options.number("relative"), options.nodes()
        parts &= set(range(first, min(first + nodes[1], len(shares)) if nodes else len(shares)))
    named = min(len(names), len(parts))
    # Tasks that do not fit on one part of a host go to its others.
    return sorted(parts), named if named == len(parts) or not options.count("ntasks") else 0

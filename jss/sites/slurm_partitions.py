"""What Slurm says of its partitions, and the pilots that they can hold."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jdl.slurm import values
from jss.resources import NodeType
from jss.sites.adaptor import SiteError
from jss.sites.shell import number

_SELECTION = "SelectTypeParameters"
_LEAST_MEMORY = 100
"""A node with less has not had its memory configured."""
_ALIKE = 0.9
"""Nodes of one model differ a little in their memory."""


def survey(queues: Sequence[str]) -> list[str]:
    """Bash that prints what `Partitions` reads. Only `sinfo` must work."""
    named = shlex.quote(",".join(queues)) if queues else '"$SBATCH_PARTITION"'
    limits = "'^(SelectType|SelectTypeParameters|(Def|Max)MemPer(CPU|Node)) '"
    cpus, memory = "(CPUEfctv=([0-9]+) )?CPUTot=([0-9]+)", "RealMemory=([0-9]+) (.* MemSpecLimit=([0-9]+))?"
    reserved = rf"s/.* CPUAlloc=[0-9]+ (CPUErr=[0-9]+ )?{cpus} .* {memory}.*/\4|\5|\3|\7/p"
    return [
        f'named={named}; echo "named=$named"',
        """nodes=$(sinfo -h -N ${named:+-p "$named"} -o 'node=%P|%c|%m|%l|%C|%G|%N|%f') || exit; echo "$nodes\"""",
        "sinfo -h -o 'known=%R' | sort -u",
        """squeue -h -t PD ${named:+-p "$named"} -o '%P' | sort | uniq -c | sed 's/^ */waiting=/'""",
        "{ scontrol -a -o show partitions | sed 's/^/partition=/'",
        f"scontrol show config | grep -E {limits} | tr -d ' ' | sed 's/^/config=/'",
        f"scontrol -o show nodes | sed -nE '{reserved}' | sort -u | sed 's/^/usable=/'",
        "timeout 10 sacctmgr -nP show qos format=name,maxwall,flags | sed 's/^/qos=/'; } 2>/dev/null",
    ]


class Node(NamedTuple):
    partition: str
    cpus: int
    memory: int
    gpus: int
    longest: float
    free_cpus: int
    name: str
    features: frozenset[str]


class Partitions:
    """The named partitions, or else the default one. `options` are those of the site's `directives`."""

    def __init__(self, found: Mapping[str, list[str]], options: Mapping[str, str]) -> None:
        self._options = options
        self._named = [name for name in "".join(found["named"]).split(",") if name]
        self._config = _pairs(found["config"])
        self._settings = {each.get("PartitionName"): each for each in map(_pairs, map(str.split, found["partition"]))}
        self._qos = {row[0]: (seconds(row[1]), row[2]) for line in found["qos"] if len(row := line.split("|")) == 3}
        self._usable = {(row[0], row[1]): row[2:] for line in found["usable"] if len(row := line.split("|")) == 4}
        rows = [row for line in found["node"] if len(row := line.split("|", 7)) == 8]
        self.nodes = [self._node(row) for row in rows if self._named or row[0].endswith("*")]
        self.names = list(dict.fromkeys([*self._named, *(node.partition for node in self.nodes)]))
        missing = [name for name in self._named if all(node.partition != name for node in self.nodes)]
        if missing or not self.nodes:
            which = f'partition "{missing[0]}"' if missing else "default partition"
            known = ", ".join(found["known"]) or "none"
            raise SiteError(f"Slurm has no {which}; set the site's `queue` to one or more of these: {known}")
        waiting = (line.partition(" ") for line in found["waiting"])
        self.waiting_jobs = sum(number(count) for count, _, asked in waiting if set(self.names) & set(asked.split(",")))

    def _node(self, row: list[str]) -> Node:
        partition, cpus, memory, limit, load, gres, name, features = row
        usable_cpus, reserved = self._usable.get((cpus, memory), ("", ""))
        megabytes = number(memory) - number(reserved)
        return Node(
            partition.rstrip("*"),
            number(usable_cpus or cpus),
            megabytes if megabytes >= _LEAST_MEMORY else 0,
            gpu_count(gres),
            seconds(limit),
            number(load.partition("/")[2]),
            name,
            frozenset(features.strip().split(",")) - {"", "(null)"},
        )

    def node_types(self, is_listed: bool) -> list[NodeType]:
        """Unless the settings list partitions, Slurm chooses, as a site's filter may send each job elsewhere."""
        types = []
        for name in self.names:
            nodes = [node for node in self.nodes if node.partition == name]
            nodes = [node for node in nodes if self._meets_directives(node)] or nodes
            sizes: list[tuple[int, int, int]] = []
            for gpus, memory, cpus in sorted({(node.gpus, node.memory, node.cpus) for node in nodes}):
                if not any((gpus, cpus) == (each[0], each[2]) and each[1] >= _ALIKE * memory for each in sizes):
                    sizes.append((gpus, memory, cpus))
            for gpus, memory, cpus in sizes:
                large = (node for node in nodes if node.gpus >= gpus and node.memory >= memory and node.cpus >= cpus)
                count = sum(bool(node.gpus) == bool(gpus) for node in large)
                bare = NodeType(name if is_listed else "", cpus, memory, gpus, count, nodes[0].longest)
                types.append(self._within_limits(bare, self._settings.get(name, {})))
        return types

    def _meets_directives(self, node: Node) -> bool:
        constraint = self._options.get("constraint", "")
        choices = constraint.split("|") if re.fullmatch(r"[\w.&,|-]+", constraint) else []
        has_features = not choices or any(set(re.split("[&,]", each)) <= node.features for each in choices)
        return has_features and node.gpus >= requested_gpus(self._options)

    def _within_limits(self, nodes: NodeType, partition: Mapping[str, str]) -> NodeType:
        def limit(name: str) -> int:
            """A partition's limit for a CPU or for a node takes the place of both of the cluster's."""
            kind = name.removesuffix("CPU").removesuffix("Node")
            has_own = any(number(partition.get(kind + each, "")) for each in ("CPU", "Node"))
            return number((partition if has_own or not kind.endswith("MemPer") else self._config).get(name, ""))

        def least(*limits: float) -> int:
            return int(min(filter(None, limits), default=0))

        selection = partition.get(_SELECTION, "").replace("NONE", "") or self._config.get(_SELECTION, "")
        has_default = bool(limit("DefMemPerCPU") or limit("DefMemPerNode"))
        exclusive = partition.get("OverSubscribe") == "EXCLUSIVE" or "linear" in self._config.get("SelectType", "")
        per_cpu = megabytes(self._options.get("mem-per-cpu", ""))
        cpus, most_per_cpu = least(nodes.cpus, limit("MaxCPUsPerNode")), per_cpu or limit("MaxMemPerCPU")
        own, flags = self._qos.get(self._options.get("qos", ""), (0, ""))
        partitions = 0 if "OverPartQOS" in flags else self._qos.get(partition.get("QoS", ""), (0, ""))[0]
        return replace(
            nodes,
            cpus=cpus,
            memory=least(nodes.memory, limit("MaxMemPerNode"), cpus * most_per_cpu),
            longest=least(0 if "PartitionTimeLimit" in flags else nodes.longest, partitions, own),
            exclusive=exclusive or self._options.get("exclusive") == "",
            most_nodes=least(nodes.count, limit("MaxNodes")),
            memory_per_cpu=per_cpu or limit("DefMemPerCPU"),
            most_memory_per_cpu=most_per_cpu,
            least_gpus=requested_gpus(self._options),
            allocates_memory=bool(nodes.memory) and (has_default or "MEMORY" in selection.upper() or not self._config),
        )


def _pairs(words: Sequence[str]) -> dict[str, str]:
    return {name: value for name, _, value in (word.partition("=") for word in words)}


def seconds(limit: str) -> float:
    """One of Slurm's times, in which a lone number is minutes; 0 for no limit."""
    try:
        return values.time_limit(limit.strip()) or 0
    except ValueError:
        return 0


def megabytes(amount: str) -> int:
    try:
        return values.megabytes(amount)
    except ValueError:
        return 0


def gpu_count(gres: str) -> int:
    """In a list such as `gpu:a100:4(S:0-1),gpu:v100:2,shard:16`."""
    items = (each.split(":") for each in re.sub(r"\([^)]*\)", "", gres).split(","))
    return sum(int(each[-1]) if each[-1].isdecimal() else 1 for each in items if each[0] in ("gpu", "gres/gpu"))


def requested_gpus(options: Mapping[str, str]) -> int:
    """Those that the site's `directives` give every pilot."""
    others = (options[name] for name in ("gpus", "gpus-per-node", "gpus-per-task") if options.get(name))
    return gpu_count(options.get("gres", "")) or next((gpu_count(f"gpu:{each}") for each in others), 0)

"""What a script asks of a site: nodes, tasks, CPUs, GPUs and memory, and the variables that tell it so."""

from typing import Any, NamedTuple

from jdl.slurm import values
from jdl.slurm.directives import Directives
from jdl.slurm.options import MEMORY

_MOST_CPUS, _MOST_GPUS, _MOST_MEGABYTES = 1_000_000, 1024, 1_000_000_000
_GPU_OPTIONS = ("gres", "gpus-per-node", "gpus", "gpus-per-task")
_COUNTS = ("cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks-per-gpu")
_FOR_A_NODE = ("nodes", "ntasks-per-node", "ntasks-per-gpu", "mincpus", "overcommit", "gres", "gpus-per-node", "gpus")
"""With one of these, the tasks do not each have an equal share that could lie on any node."""


class Resources(NamedTuple):
    fields: dict[str, Any]
    variables: dict[str, str]
    gpu_models: dict[str, tuple[str, ...]]
    """By the option that names them."""


class _Shape(NamedTuple):
    nodes: int
    tasks: int
    tasks_are_stated: bool

    @property
    def tasks_per_node(self) -> int:
        return _share(self.tasks, self.nodes)


def resources(directives: Directives, starts_tasks: bool) -> Resources:
    """A script for one node is a sequential job. One for several is a plain parallel job, with a rank for each task.

    If the script `starts_tasks` and leaves its nodes open, they may lie anywhere, as under Slurm.
    """
    gpus = {
        name: found
        for name in _GPU_OPTIONS
        if (found := directives.get(name, values.generic_resources if name == "gres" else values.gpus))
    }
    shape = _shape(directives, gpus)
    node_gpus = _gpus_per_node(gpus, shape)
    node_cpus = _cpus_per_node(directives, shape, node_gpus)
    node_memory = _memory_per_node(directives, node_cpus, node_gpus)
    _check(directives, ("nodes", "ntasks", *_COUNTS), node_cpus * shape.nodes, _MOST_CPUS, "CPUs")
    _check(directives, _GPU_OPTIONS, node_gpus, _MOST_GPUS, "GPUs on a node")
    _check(directives, MEMORY, node_memory, _MOST_MEGABYTES, "MB on a node")
    fields: dict[str, Any] = {"cpu_number": node_cpus, "gpus": node_gpus, "memory": node_memory or None}
    if shape.nodes > 1:
        # Each rank has an equal share of its node, so where tasks cannot, a node is one rank.
        each = 1 if node_gpus % shape.tasks_per_node or node_cpus % shape.tasks_per_node else shape.tasks_per_node
        fields = {"cpu_number": shape.nodes * each, "cpus_per_rank": node_cpus // each, "gpus": node_gpus // each}
        fields |= {"memory": _share(node_memory, each) or None, "hosts": shape.nodes, "cpus_per_host": node_cpus}
        fields |= {"mpi": True, "flavour": "plain", "same_site": not starts_tasks}
    elif starts_tasks and shape.tasks > 1 and not any(name in directives for name in _FOR_A_NODE):
        fields = {
            "cpu_number": shape.tasks,
            "cpus_per_rank": node_cpus // shape.tasks,
            "gpus": node_gpus // shape.tasks,
        }
        fields |= {
            "memory": _share(node_memory, shape.tasks) or None,
            "mpi": True,
            "flavour": "plain",
            "same_site": False,
        }
    fields["whole_nodes"] = "exclusive" in directives and directives.text("exclusive") in ("", "exclusive")
    models = {name: each.models for name, each in gpus.items() if each.models}
    return Resources(fields, _variables(directives, shape, node_cpus), models)


def _share(total: int, among: int) -> int:
    return -(-total // among)


def _shape(directives: Directives, gpus: dict[str, values.GPUs]) -> _Shape:
    nodes = directives.get("nodes", values.least_nodes)
    tasks, per_node = directives.get("ntasks", values.count), directives.get("ntasks-per-node", values.count)
    if tasks and nodes and nodes > tasks:
        directives.warn("nodes", f"is more than --ntasks, so as under sbatch it is lowered to {tasks}")
        nodes = tasks
    if tasks and per_node and (not nodes or "-" in directives.text("nodes")):
        nodes = max(nodes or 1, _share(tasks, per_node))
    nodes = nodes or 1
    if not tasks and per_node:
        tasks = nodes * per_node
    if not tasks and (per_gpu := directives.get("ntasks-per-gpu", values.count)):
        tasks = per_gpu * nodes * _gpus_per_node(gpus, _Shape(nodes, nodes, False))
    if not tasks and "gpus" in gpus and "gpus-per-task" in gpus:
        tasks = gpus["gpus"].number // max(gpus["gpus-per-task"].number, 1)
    if tasks and "ntasks-per-gpu" in directives and not gpus:
        gpus["gpus"] = values.GPUs(_share(tasks, directives.get("ntasks-per-gpu", values.count) or 1), ())
    return _Shape(nodes, tasks or nodes, bool(tasks))


def _gpus_per_node(gpus: dict[str, values.GPUs], shape: _Shape) -> int:
    asked = {name: gpus[name].number if name in gpus else 0 for name in _GPU_OPTIONS}
    by_task = asked["gpus-per-task"] * shape.tasks_per_node
    return max(asked["gres"], asked["gpus-per-node"], _share(asked["gpus"], shape.nodes), by_task)


def _cpus_per_node(directives: Directives, shape: _Shape, gpus: int) -> int:
    per_task, per_gpu = directives.get("cpus-per-task", values.count), directives.get("cpus-per-gpu", values.count)
    if per_task and per_gpu:
        raise directives.error("cpus-per-gpu", "cannot be used with --cpus-per-task; keep one of the two")
    tasks = 1 if "overcommit" in directives else shape.tasks_per_node
    return max(tasks * (per_task or 1), gpus * (per_gpu or 0), directives.get("mincpus", values.count) or 1)


def _memory_per_node(directives: Directives, cpus: int, gpus: int) -> int:
    """0 is all that the node has."""
    times = zip(MEMORY, (1, cpus, gpus), strict=True)
    return sum((directives.get(name, values.megabytes) or 0) * number for name, number in times)


def _check(directives: Directives, options: tuple[str, ...], amount: int, most: int, what: str) -> None:
    if amount > most:
        culprit = next(name for name in (*options, *directives.given) if name in directives)
        raise directives.error(culprit, f"makes {amount:,} {what}, and a job may have {most:,}; ask for less")


def _variables(directives: Directives, shape: _Shape, cpus: int) -> dict[str, str]:
    """As under Slurm, most are set only if their option is."""
    stated: dict[str, object] = {name: directives.get(name, values.count) for name in _COUNTS}
    stated |= {name: directives.text(name) or None for name in _GPU_OPTIONS if name != "gres"}
    stated |= {name: directives.get(name, values.megabytes) or None for name in MEMORY[1:]}
    stated |= {"ntasks": shape.tasks if shape.tasks_are_stated else None, "cpus-on-node": cpus}
    return {f"SLURM_{name.upper().replace('-', '_')}": str(value) for name, value in stated.items() if value}

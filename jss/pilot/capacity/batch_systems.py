"""What each batch system tells a job of its share of the node."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from jss.pilot.messages import Ticket
from jss.pilot.process.tree import read

_QUERY_TIMEOUT = 10


class Allocation(NamedTuple):
    """A figure is 0 where the batch system does not give it."""

    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    ends: int = 0
    """On the wall clock."""


def allocation(ticket: Ticket, variables: dict[str, str]) -> Allocation:
    """A kind that is not known here, as `batch` is not, may well submit to one that is."""
    found = (name for name, (sign, _) in _SYSTEMS.items() if sign in variables)
    system = ticket.allocated_by if ticket.allocated_by in _SYSTEMS else next(found, None)
    given = _SYSTEMS[system][1](variables) if system else Allocation()
    if system == "slurm" and not given.memory and (ticket.memory or ticket.exclusive):  # After `--mem=0`.
        return given._replace(memory=_memory_of_slurm_node(variables))
    if system != "slurm" and ticket.exclusive:  # Only Slurm counts the CPUs that were not asked for.
        return given._replace(cpus=max(given.cpus, os.cpu_count() or 0))
    return given


def _slurm(variables: dict[str, str]) -> Allocation:
    def number(name: str) -> int:
        return _number(variables.get(f"SLURM_{name}"))

    # Under `srun`, CPUS_ON_NODE is only the step's, for which the memory is counted. The list reads `4(x2),3`.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables.get("SLURM_JOB_CPUS_PER_NODE", ""))
    by_node = [int(cpus) for cpus, times in runs for _ in range(int(times or 1))]
    cpus = by_node[number("NODEID")] if number("NODEID") < len(by_node) else number("CPUS_ON_NODE")
    gpus = number("GPUS_ON_NODE")
    by_cpu = number("MEM_PER_CPU") * (number("CPUS_ON_NODE") or cpus)
    memory = number("MEM_PER_NODE") or by_cpu or number("MEM_PER_GPU") * gpus
    return Allocation(cpus, memory, gpus, number("JOB_END_TIME"))


def _memory_of_slurm_node(variables: dict[str, str]) -> int:
    """What Slurm lets jobs have of a node is less than the node has, and no variable gives it."""
    with suppress(OSError, KeyError, subprocess.TimeoutExpired):
        command = ["scontrol", "show", "node", variables["SLURMD_NODENAME"]]
        answer = subprocess.run(command, env=variables, capture_output=True, timeout=_QUERY_TIMEOUT, check=False)
        sizes = dict(re.findall(rb"\b(RealMemory|MemSpecLimit)=(\d+)", answer.stdout))
        return int(sizes[b"RealMemory"]) - int(sizes.get(b"MemSpecLimit", 0))
    return 0


def _htcondor(variables: dict[str, str]) -> Allocation:
    pairs = (line.partition("=") for line in read(variables.get("_CONDOR_MACHINE_AD", "")).splitlines())
    slot = {name.strip().lower(): _number(value) for name, _, value in pairs}
    return Allocation(slot.get("cpus", 0), slot.get("memory", 0), slot.get("gpus", 0))


def _pbs(variables: dict[str, str]) -> Allocation:
    """NCPUS is that of one MPI process, and the node file has a line for each. Torque has PBS_NUM_PPN."""
    processes = _on_this_host((host, "1") for host in read(variables.get("PBS_NODEFILE", "")).split())
    return Allocation(max(processes, _number(variables.get("NCPUS")), _number(variables.get("PBS_NUM_PPN"))))


def _lsf(variables: dict[str, str]) -> Allocation:
    words = variables.get("LSB_MCPU_HOSTS", "").split()
    return Allocation(_on_this_host(zip(words[::2], words[1::2])) or _number(variables.get("LSB_DJOB_NUMPROC")))


def _grid_engine(variables: dict[str, str]) -> Allocation:
    rows = map(str.split, read(variables.get("PE_HOSTFILE", "")).splitlines())
    return Allocation(_on_this_host((row[0], row[1]) for row in rows if row[1:]) or _number(variables.get("NSLOTS")))


def _on_this_host(slots: Iterable[tuple[str, str]]) -> int:
    """If the batch system knows this host by another name, it is the first: that is where a job's script runs."""
    totals: dict[str, int] = {}
    for host, count in slots:
        name = host.partition(".")[0]
        totals[name] = totals.get(name, 0) + _number(count)
    return totals.get(os.uname().nodename.partition(".")[0]) or next(iter(totals.values()), 0)


def _number(text: str | None) -> int:
    return int(text) if text and text.strip().isdecimal() else 0


_SYSTEMS: dict[str, tuple[str, Callable[[dict[str, str]], Allocation]]] = {
    "htcondor": ("_CONDOR_MACHINE_AD", _htcondor),  # First, as its own pilots run under the others.
    "slurm": ("SLURM_JOB_ID", _slurm),
    "pbs": ("PBS_JOBID", _pbs),
    "lsf": ("LSB_JOBID", _lsf),
    "gridengine": ("SGE_JOB_SPOOL_DIR", _grid_engine),
}
"""Each with a variable by which its jobs can be told."""

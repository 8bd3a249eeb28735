"""The variables of a step's tasks.

Another part may be at another site, where the caller's `PATH` or `HOME` would be wrong. So only what the job has
changed travels, and each part applies that to what its own pilot gave it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from jss.pilot.job.share import THREAD_VARIABLES
from jss.pilot.mpi.settings import is_of_fabric
from jss.pilot.steps.job import NESTED, Job, Refusal
from jss.pilot.steps.messages import Start
from jss.pilot.steps.slots import Block

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_ALWAYS_EXPORTED = re.compile(r"(SLURMD?|MUSTER)_|(PATH|TMPDIR|\w+_VISIBLE_DEVICES|\w+_NUM_THREADS)$")
_OF_ANOTHER_WORLD = re.compile(r"PMI_(FD|RANK|SIZE|PORT|ID|JOBID)$|PMIX_(?!MCA_)|OMPI_COMM_WORLD_|MPI_LOCAL")
_OLDER_NAMES = {"JOB_ID": "JOBID", "JOB_NODELIST": "NODELIST", "NTASKS": "NPROCS", "STEP_ID": "STEPID"}


def compressed(counts: Iterable[int]) -> str:
    """A count for each node, as in `4(x2),3`."""
    runs = ((count, len(list(same))) for count, same in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def exported(option: str, environment: Mapping[str, str]) -> dict[str, str]:
    """What `--export` passes on."""
    entries = [each.partition("=") for each in re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", option)]
    if odd := next((name for name, _, _ in entries if not name.isidentifier()), None):
        raise Refusal(f'--export has "{odd}", which names no variable; write ALL,NAME=VALUE,NAME')
    names = {name for name, equals, _ in entries if not equals}
    everything = "ALL" in map(str.upper, names)
    kept = {name: value for name, value in environment.items() if not _OF_ANOTHER_WORLD.match(name)}
    kept = {name: value for name, value in kept.items() if everything or name in names or _ALWAYS_EXPORTED.match(name)}
    return kept | {name: value for name, equals, value in entries if equals}


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, list[Any]]:
    pairs = {name: [before.get(name), after.get(name)] for name in (*before, *after)}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def of_step(job: Job, number: int, blocks: list[Block]) -> dict[str, str]:
    hosts, tasks = [job.shares[block.part].host for block in blocks], blocks[-1].ranks.stop
    own = {"JOB_ID": job.number, "JOB_NODELIST": ",".join(share.host for share in job.shares), "STEP_ID": number}
    own |= {"JOB_NUM_NODES": len(job.shares), "JOB_CPUS_PER_NODE": compressed(share.cpus for share in job.shares)}
    own |= {"STEP_NODELIST": ",".join(hosts), "NTASKS": tasks, "STEP_NUM_TASKS": tasks}
    own |= dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(blocks))
    own |= dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), compressed(len(block.ranks) for block in blocks))
    own |= {older: own[name] for name, older in _OLDER_NAMES.items()}
    return {f"SLURM_{name}": str(value) for name, value in own.items()} | {NESTED: "1"}


def of_node(job: Job, node: int, block: Block, cpus: int) -> dict[str, str]:
    own = {"SLURM_NODEID": str(node), "SLURM_GTIDS": ",".join(map(str, block.ranks)), "SLURM_CPUS_ON_NODE": str(cpus)}
    return own | {"SLURMD_NODENAME": job.shares[block.part].host}


def of_task(block: Block, rank: int) -> dict[str, str]:
    return {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank - block.ranks.start)}


def applied(job: Job, start: Start, theirs: str, ours: str) -> dict[str, str]:
    """The variables of a step's tasks on this part. The job's folder is `theirs` for the caller, and `ours` here."""
    variables = job.environment | job.fabric
    for name, (old, new) in start.changes.items():
        if job.spans_sites and is_of_fabric(name):  # A module has chosen what works only within its site.
            continue
        if new is None:
            variables.pop(name, None)
        elif old and name.endswith("PATH") and name in job.environment and old in new:
            variables[name] = job.environment[name].join(moved(each, theirs, ours) for each in new.split(old))
        else:
            variables[name] = moved(new, theirs, ours)
    share = job.shares[0]  # A thread count that is not its size is the user's own choice.
    too_many = {str(each) for each in (share.cpus, share.cpus // share.ranks) if each > start.cpus}
    variables |= {name: str(start.cpus) for name in THREAD_VARIABLES if variables.get(name) in too_many}
    variables |= {"MUSTER_MEMORY": str(share.memory * start.cpus // share.cpus)} if share.memory else {}
    return variables | {"MUSTER_CPUS": str(start.cpus)} | start.variables


def moved(text: str, theirs: str, ours: str) -> str:
    return text if theirs == ours else re.sub(rf"(?<![\w./-]){re.escape(theirs)}(?![\w.-])", lambda _: ours, text)


def showing_gpus(variables: Mapping[str, str], places: list[int]) -> dict[str, str]:
    lists = {name: variables[name].split(",") for name in _GPU_VARIABLES if name in variables}
    shown = {name: ",".join(each[place] for place in places if place < len(each)) for name, each in lists.items()}
    # HIP ignores an empty list.
    return {name: text or ("-1" if name.startswith("HIP") else "") for name, text in shown.items()}

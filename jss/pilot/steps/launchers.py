"""The other launchers that a step runs, for what they can give an MPI; see `lender`."""

from __future__ import annotations

import os
import shlex
from typing import NamedTuple

from jss.pilot.mpi import settings
from jss.pilot.mpi.installations import find_folder, folder_beside
from jss.pilot.mpi.linkage import Linked, Search
from jss.pilot.steps.job import Job, label
from jss.pilot.steps.messages import Opened
from jss.pilot.steps.slots import Block


class Command(NamedTuple):
    title: str
    argv: list[str]
    environment: dict[str, str]


def linked_mpi(argv: list[str], folder: str, environment: dict[str, str]) -> Linked | None:
    search = Search(folder, environment)
    return search.in_program(argv[0]) or next(iter(search.in_command(argv, "")), None)


def slurm_step(job: Job, blocks: list[Block], parts: list[Opened], mpi: str, name: str) -> Command | None:
    """A step of the pilots' allocation, if they have one and the same. It takes nothing from any other step."""
    own, allocations = job.allocation(), {tuple(each.allocation[:2]) for each in parts}
    if not own or len(allocations) > 1 or parts[0].allocation[:1] != [own.site]:
        return None
    nodes = [part.allocation[2] for part, block in zip(parts, blocks) for _ in block.ranks]
    argv = [own.srun, f"--jobid={parts[0].allocation[1]}", f"--job-name={name}", f"--ntasks={len(nodes)}"]
    if len(parts) > 1:
        argv += ["--distribution=arbitrary", f"--nodelist={_listed(job, nodes)}"]
    else:
        argv += ["--nodes=1", f"--nodelist={nodes[0]}"]
    argv += ["--overcommit", "--mem=0", "--gres=none", "--cpu-bind=none", "--input=none", "--chdir=/", "--export=ALL"]
    argv += ["--wait=0", *([f"--mpi={mpi}"] if mpi else [])]
    # As a variable, `--overlap` is ignored by the versions that lack it, in which steps overlap anyway.
    environment = own.environment | {"SLURM_OVERLAP": "1"}
    return Command("Slurm's srun", argv + _lenders("SLURM_PROCID", blocks, parts), environment)


def open_mpi(
    job: Job, blocks: list[Block], parts: list[Opened], linked: Linked, given: dict[str, str]
) -> Command | None:
    """`given` are the tasks' variables. In a job of several parts, they tell mpirun how to reach those."""
    if not (folder := folder_beside(linked) or find_folder("openmpi", given.get("PATH", ""))):
        return None
    places = (os.path.join(folder, name) for name in ("mpiexec.openmpi", "mpiexec"))
    hosts = (f"{label(block.part) if job.shares[1:] else 'localhost'}:{len(block.ranks)}" for block in blocks)
    argv = [next(filter(os.path.exists, places), "mpiexec"), "--allow-run-as-root", "--oversubscribe"]
    argv += ["--host", ",".join(hosts), "-n", str(blocks[-1].ranks.stop), "--rank-by", "slot", "--bind-to", "none"]
    argv += ["--wdir", "/", *_lenders("OMPI_COMM_WORLD_RANK", blocks, parts)]
    # Of the launcher's settings, only those stand that the pilot made.
    misleading = {*filter(settings.NOT_FOR_MPIEXEC.match, given), *filter(settings.OF_LAUNCHER.match, given)}
    misleading.update(filter(settings.is_of_fabric, given) if job.spans_sites else ())
    environment = {name: value for name, value in given.items() if name not in misleading}
    ours = (name for name in job.environment if name.startswith(("OMPI_MCA_", "PRTE_MCA_")))
    environment |= {name: job.environment[name] for name in misleading.intersection(ours) if "hostfile" not in name}
    environment |= {"OMPI_MCA_rmaps_base_mapping_policy": "slot", "PRTE_MCA_rmaps_default_mapping_policy": "slot"}
    return Command("Open MPI's mpiexec", argv, environment)


def _listed(job: Job, nodes: list[str]) -> str:
    """A file with a node for each task, since an argument could not hold them all."""
    with open(path := job.path(f"nodes-{os.getpid()}"), "w") as file:
        file.writelines(f"{node}\n" for node in nodes)
    return path


def _lenders(rank: str, blocks: list[Block], parts: list[Opened]) -> list[str]:
    lines = (
        f"[ ${rank} -ge {block.ranks.stop} ] || exec {shlex.join(part.lender)}" for block, part in zip(blocks, parts)
    )
    return ["/bin/sh", "-c", "; ".join(lines)]

"""The pilot's side of steps in a job of several parts.

The first part runs the job's program, and is told where the others listen. Each of those starts its server only when it
is first called. A job's own `mpirun` is pointed at them by its variables, which outlast a `module load`.
"""

from __future__ import annotations

import os
import shlex
import socket

from jss.pilot.framing import to_json
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Prepare, Run
from jss.pilot.mpi.installations import LAUNCHER_NAMES, find_proxy
from jss.pilot.mpi.launchers import LAUNCHERS
from jss.pilot.process.spawning import which
from jss.pilot.steps.job import VARIABLE, Job, label
from jss.pilot.steps.messages import KEY_FILE
from jss.pilot.steps.tools import write_private, write_script
from muster.mpi import flavour_of

# The parts may have a folder each. mpirun would look for this one's path on every host.
_MPIRUN = """\
folder={folder}
PATH=${{PATH//"$folder":/}}
for word; do case $word in -wdir | --wdir | -wd | --wd | -gwdir)
    exec {name} "$@"
esac; done
case $1 in "" | -V | *-version | *-info | -h | *-help) exec {name} "$@" ;; esac
set -- "${{@/#"$PWD"\\//./}}"
exec {name} -wdir /proc/self/cwd "$@"
"""
_SUFFIXES = ("", ".hydra", ".mpich", ".openmpi")
_OF_MPIRUN = ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_MCA_oob_", "PRTE_MCA_prte_if_")
"""Of the variables for a world's network, mpirun itself needs these. It would pass any other on to every part."""


def listen(address: str) -> socket.socket:
    return socket.create_server((address, 0), backlog=socket.SOMAXCONN)


def describe(job: Job, order: Run, workspace: Workspace, plan: Prepare, launch: list[str]) -> None:
    """`launch` has the job's key, and for the first part the ports of the others."""
    environment = workspace.environment
    key, *ports = launch
    write_private(job.path(KEY_FILE), key)
    job.shares = order.shares or job.shares
    for share, address, port in zip(job.shares, plan.addresses[order.part :], ("0", *ports)):
        share.address, share.port = address, int(port)
    job.spans_sites, address = order.spans_sites, plan.addresses[order.part]
    for flavour, kind in LAUNCHERS.items():
        build = next((each for each in order.mpis if flavour_of(each) == flavour), "")
        if proxy := find_proxy(flavour, order.mpis.get(build) or environment.get("PATH", "")):
            launcher = kind(order, workspace, address, proxy, "", build, plan.addresses.count(address) > 1)
            job.proxies.setdefault(os.path.basename(proxy), proxy)
            job.fabric = launcher.variables() | job.fabric
            for name in environment.keys() - launcher.environment().keys():
                del environment[name]
    environment |= {name: value for name, value in job.fabric.items() if name.startswith(_OF_MPIRUN)}
    if order.part == 0:
        environment |= _for_mpirun(job)
        environment["PATH"] = f"{_wrap_mpirun(job, environment)}:{environment['PATH']}"
    environment[VARIABLE], job.environment = job.path("job.json"), environment
    write_private(environment[VARIABLE], to_json(job))


def _for_mpirun(job: Job) -> dict[str, str]:
    hydra, open_mpi, agent = job.path("hosts"), job.path("slots-of-hosts"), os.path.join(job.tools, "rsh")
    write_private(hydra, "".join(f"{label(part)}:{share.ranks}\n" for part, share in enumerate(job.shares)))
    write_private(open_mpi, "".join(f"{label(part)} slots={share.ranks}\n" for part, share in enumerate(job.shares)))
    settings = {"HOST_FILE": hydra, "BOOTSTRAP": "rsh", "BOOTSTRAP_EXEC": agent, "ENV": "none"}
    variables = {f"{prefix}HYDRA_{name}": value for prefix in ("", "I_MPI_") for name, value in settings.items()}
    variables |= {"HYDRA_LAUNCHER": "rsh", "HYDRA_LAUNCHER_EXEC": agent, "HYDRA_RMK": "user"}
    variables |= {"I_MPI_HYDRA_BRANCH_COUNT": "0", "OMPI_MCA_hwloc_base_binding_policy": "none"}
    for prefix, runtime, plm in (("OMPI", "orte", "rsh"), ("PRTE", "prte", "ssh")):
        settings = {"plm": plm, f"plm_{plm}_agent": agent, f"plm_{plm}_no_tree_spawn": "1", "routed": "direct"}
        settings |= {f"plm_{plm}_num_concurrent": "100000", "ras": "^slurm", "if_base_do_not_resolve": "1"}
        settings |= {f"{runtime}_default_hostfile": open_mpi, f"{runtime}_leave_session_attached": "1"}
        variables |= {f"{prefix}_MCA_{name}": value for name, value in settings.items()}
    return variables | {"PRTE_MCA_hwloc_default_binding_policy": "none"}


def _wrap_mpirun(job: Job, environment: dict[str, str]) -> str:
    os.mkdir(folder := job.path("bin"))
    for name in (f"{launcher}{suffix}" for launcher in LAUNCHER_NAMES for suffix in _SUFFIXES):
        if which(name, environment):
            write_script(os.path.join(folder, name), _MPIRUN.format(folder=shlex.quote(folder), name=name))
    return folder

"""From a SAGA description to a job in JDL. Its command is shell text, so it becomes a script for bash."""

import math
import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

import jdl
from jdl.errors import suggestion
from jdl.jsdl import names
from muster.files.delivery import Delivery
from muster.files.manifest import shown
from muster.saga import constants as c
from muster.saga.description import Description
from muster.saga.exceptions import BadParameter
from muster.saga.transfers import Transfers, expands, is_plain, shell_word

_IGNORED = {
    c.QUEUE: "each site has its own queue; choose a site with candidate_hosts",
    c.PROJECT: "each site has its own account",
    c.JOB_CONTACT: "no mail is sent",
    c.CLEANUP: "a scratch folder is always deleted, and a working directory never",
}
_UNSUPPORTED = (c.INTERACTIVE, c.TOTAL_CPU_TIME, c.SYSTEM_ARCHITECTURE)
_FLAVOURS = {"mpi": None, "mpich": "mpich", "mpich1": "mpich", "mpich2": "mpich", "mpich-g": None, "openmpi": "openmpi"}
_FLAVOURS |= {"intelmpi": "intelmpi", "mvapich": "mvapich", "mvapich2": "mvapich"}
_LAUNCHERS = ("mpirun", "mpiexec", "srun")
_NOT_FIRST_RANK = '[ "${PMI_RANK:-${OMPI_COMM_WORLD_RANK:-0}}" != 0 ]'


@dataclass(frozen=True)
class Target:
    """What a service's URL says of all its jobs."""

    site: str = ""
    """`localhost` is any site on the agent's machine."""
    in_place: bool = False
    """A job that says nothing of folders or transfers may run in the current folder."""


@dataclass(frozen=True)
class PreparedJob:
    """A job that is ready to be submitted."""

    text: str
    deliveries: Sequence[Delivery]
    warnings: Sequence[str]

    def deliveries_at(self, submitted: float) -> list[Delivery]:
        """The deliveries, stamped with the time of submission."""
        return [replace(each, submitted=submitted) for each in self.deliveries]


def translate(jd: Description, target: Target) -> PreparedJob:
    warnings = _check(jd)
    folder = jd.working_directory
    if folder and target.site == "localhost" and not expands(folder):
        folder = os.path.abspath(folder)
    in_place = target.in_place and not (folder or jd.file_transfer)
    transfers = _transfers(jd)
    ad = _resources(jd) | _sandboxes(transfers)
    ranked = "JobType" in ad and ad["SubJobType"] != "plain"
    if ranked and transfers.before:
        raise BadParameter("an MPI job's inputs must each go to one new file within its folder, with >")
    streams, redirections = _streams(jd, ranked)
    ad |= streams | {
        "JobName": jd.name or posixpath.basename(_program(jd)),
        "Setup": _setup(jd, transfers),
        # The shell of `Setup` runs the rest. The pilot knows that shell, and sends signals past it to the program.
        "Executable": "eval",
        "Arguments": [_command(jd, transfers, redirections, ranked)],
        "WorkingDirectory": folder,
        "InPlace": in_place or None,
        "Requirements": _requirements(jd, target),
        "RetryCount": 0,  # SAGA has no way back from Running.
    }
    text = str(jdl.ClassAd.from_values({name: value for name, value in ad.items() if value is not None}))
    if odd := re.search(r'[^" ]*[\udc80-\udcff][^" ]*', text):
        raise BadParameter(f"{shown(odd[0])} is not UTF-8; rename it, or transfer the folder that holds it")
    try:
        jdl.read_job(text)
    except jdl.JDLError as error:
        raise BadParameter(f"this job cannot be run: in JDL, {error.message}") from None
    return PreparedJob(text, transfers.deliveries, warnings)


def _check(jd: Description) -> list[str]:
    """Refuses attributes that are not supported, and returns a warning for each that is only ignored."""
    given = [name for name, value in jd.as_dict().items() if value]
    for name in given:
        if name in _UNSUPPORTED or name not in jd._declared:
            advice = "" if name in _UNSUPPORTED else suggestion(name.replace("_", ""), jd._declared)
            raise BadParameter(f"the attribute {name} is not supported{advice or '; leave it out'}")
    if not (jd.executable or "").strip():
        raise BadParameter("the description has no executable; set jd.executable")
    return [f"{name} is ignored: {_IGNORED[name]}" for name in given if name in _IGNORED]


def _program(jd: Description) -> str:
    return str(jd.executable.split()[0])


def _transfers(jd: Description) -> Transfers:
    """The job's directives, and the transfers that a script which was written for its own machine takes for granted."""
    transfers = Transfers(jd.working_directory)
    for directive in jd.file_transfer or ():
        transfers.add(directive)
    if not jd.working_directory:
        for name in filter(None, (_program(jd) if "/" in _program(jd) else None, jd.input)):
            staged = posixpath.normpath(name) in transfers.inputs.values()
            if is_plain(name) and not staged and os.path.isfile(name):
                transfers.send(name, name)
    here = os.path.expanduser(os.path.expandvars(jd.working_directory or "."))
    for name in (jd.output, jd.error):
        if name and is_plain(name) and os.path.isdir(here) and posixpath.normpath(name) not in transfers.outputs:
            transfers.bring(os.path.join(here, name), name, overwrite=False)
    return transfers


def _sandboxes(transfers: Transfers) -> dict[str, object]:
    renames = [[entry, name] for entry, name in transfers.inputs.items() if name != jdl.file_name(entry)]
    destinations = list(transfers.outputs.values())
    return {
        "InputSandbox": list(transfers.inputs) or None,
        "InputRenames": renames or None,
        "OutputSandbox": list(transfers.outputs) or None,
        "OutputSandboxDestURI": destinations if any(destinations) else None,
    }


def _streams(jd: Description, ranked: bool) -> tuple[dict[str, object], str]:
    """The streams that the pilot opens, and redirections for those that only the job's shell can."""
    streams: dict[str, object] = {}
    redirections = []
    for name, sign, path in (("StdInput", "<", jd.input), ("StdOutput", ">", jd.output), ("StdError", "2>", jd.error)):
        if ranked and path and expands(path):
            raise BadParameter("an MPI job's input, output and error cannot hold variables; use its working_directory")
        # The input may not exist until `pre_exec` has run.
        if by_shell := path and (expands(path) or (sign == "<" and not ranked)):
            redirections.append("2>&1" if sign == "2>" and path == jd.output else f"{sign} {shell_word(path)}")
        streams[name] = path if path and not by_shell else ""
    return streams, " ".join(redirections)


def _steps(commands: Iterable[str]) -> list[str]:
    """Each command runs only if those before it succeeded. Standard output is the program's alone."""
    return [f"{{ {command}\n}} >&2 || exit" for command in commands if command.strip()]


def _setup(jd: Description, transfers: Transfers) -> str:
    lines = ["saga_folder=$PWD"]  # The user's commands may leave it.
    if (jd.threads_per_process or 1) > 1:
        lines.append(f"export OMP_NUM_THREADS={jd.threads_per_process}")
    lines += [f"export {name}={shell_word(value)}" for name, value in (jd.environment or {}).items()]
    lines += _steps(transfers.before)
    if transfers.temporaries:
        lines.append(f"rm -rf {shlex.join(transfers.temporaries)}")
    if posixpath.normpath(program := _program(jd)) in transfers.inputs.values():
        lines.append(f"[ -x {shlex.quote(program)} ] || chmod +x {shlex.quote(program)}")
    return "\n".join(lines + _steps(jd.pre_exec or ()))


def _command(jd: Description, transfers: Transfers, redirections: str, ranked: bool) -> str:
    lines = [f"( {' '.join([jd.executable, *(jd.arguments or ())])}\n) {redirections} || exit"]
    last = _steps([*(jd.post_exec or ()), *(f'cd "$saga_folder" && {each}' for each in transfers.after)])
    if ranked and last:
        lines.append(f"{_NOT_FIRST_RANK} && exit")
    return "\n".join(lines + last)


def _resources(jd: Description) -> dict[str, object]:
    variation, threads = (jd.spmd_variation or "none").lower(), jd.threads_per_process or 1
    if variation not in (*_FLAVOURS, "openmp", "none"):
        known = "MPI, MPICH, IntelMPI, MVAPICH, OpenMPI or OpenMP"
        raise BadParameter(f"SPMDVariation {jd.spmd_variation!r} is not supported; give {known}")
    processes = jd.number_of_processes or max((jd.total_cpu_count or 1) // threads, 1)
    ad: dict[str, object]
    if variation in _FLAVOURS:
        flavour = "plain" if posixpath.basename(_program(jd)) in _LAUNCHERS else _FLAVOURS[variation]
        cpus_per_rank = max(threads, (jd.total_cpu_count or 0) // processes)
        ad = {"JobType": "mpi", "SubJobType": flavour, "CPUNumber": processes, "CPUsPerRank": cpus_per_rank}
        cpus, shares = processes * cpus_per_rank, processes
    else:
        cpus, shares, cpus_per_rank = max(jd.total_cpu_count or 1, processes * threads), 1, threads
        ad = {"CPUNumber": cpus}
    if jd.processes_per_host and jd.processes_per_host * cpus_per_rank < cpus:
        ad["SMPGranularity"] = jd.processes_per_host * cpus_per_rank
    return ad | {
        "GPUs": math.ceil((jd.total_gpu_count or 0) / shares) or None,
        "Memory": math.ceil((jd.total_physical_memory or 0) / shares) or None,
        "WallTime": (jd.wall_time_limit or 0) * 60 or None,
        "StartTime": jd.job_start_time or None,
    }


def _requirements(jd: Description, target: Target) -> jdl.Expression | None:
    conditions = [names.on_hosts(hosts) for hosts in (jd.candidate_hosts, target.site and [target.site]) if hosts]
    for attribute, wanted, known in (
        ("OpSys", jd.operating_system_type, names.SYSTEMS),
        ("Arch", jd.cpu_architecture, names.ARCHITECTURES),
    ):
        if wanted:
            spellings = next((each for name, each in known.items() if name.lower() == wanted.lower()), [wanted])
            conditions.append(names.one_of(attribute, spellings))
    return jdl.parse_expression(" && ".join(f"({each})" for each in conditions)) if conditions else None

"""What Slurm gives a batch script: the `SLURM_*` variables, a login's environment, and its streams' names."""

import re
import shlex
from collections.abc import Mapping
from string import Template

from msgspec.structs import replace

from jdl import JobDescription
from jdl.slurm.commands import srun_by_name
from jdl.slurm.identity import finished
from jss.model import Dispatch, Pilot, Site
from jss.pilot.files.in_place import interpreter
from jss.pilot.messages import Python
from jss.pilot.steps.environment import compressed
from jss.pilot.steps.layout import dealt
from jss.pilot.steps.warning import FOR_TASKS

_LOG_IN = (
    'kept=$(export -p) before=$PATH; eval "$('
    "{ . /etc/profile; for each in ~/.bash_profile ~/.bash_login ~/.profile;"
    " do [ -e $each ] && { . $each; break; }; done;"
    " export -f module ml _module_raw; } </dev/null &>/dev/null; export -p; declare -fx"
    ')" 2>/dev/null; after=$PATH; eval "$kept" 2>/dev/null; [ "$after" = "$before" ] || PATH=$before:$after'
)
"""Adds the variables and functions that `sbatch` would have passed on from a login shell, and changes none.

The login files run in a subshell, as they may change folder, or replace their shell with another.
"""
_USES_MODULES = re.compile(r"\b(?:module|ml)[ \t]")
_LOGIN_SHELL = re.compile(r"\A(#!.*sh)[ \t]+(?:--login|-([a-z]*)l([a-z]*))[ \t]*$", re.MULTILINE)
_AT_THE_SITE = 'export SLURM_SUBMIT_DIR="${SLURM_SUBMIT_DIR:-$PWD}" SLURM_JOB_USER="$USER" SLURM_JOB_UID=$UID'
_LOCAL_LAUNCH = {
    **dict.fromkeys(("HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER", "I_MPI_HYDRA_BOOTSTRAP"), "fork"),
    **dict.fromkeys(("OMPI_MCA_plm", "PRTE_MCA_plm"), "^slurm"),
}
"""On one host, mpiexec has no need of the srun that these variables would make it call."""
_OLDER_NAMES = {"JOB_ID": "JOBID", "JOB_NODELIST": "NODELIST", "JOB_NUM_NODES": "NNODES", "NTASKS": "NPROCS"}


def matched(
    job: JobDescription, dispatch: Dispatch, index: int, sites: Mapping[str, Site], pilots: list[Pilot]
) -> JobDescription:
    """The job as one of its parts runs it; `pilots` are those of all its parts. Any job but a script stays as it is."""
    if not job.slurm:
        return job
    site = sites[dispatch.parts[index].site]
    hosts = [pilot.record.host or part.site for pilot, part in zip(pilots, dispatch.parts, strict=True)]
    own = {name.removeprefix("SLURM_"): text for name, text in job.slurm.items() if name.startswith("SLURM_")}
    own = _with_sizes(own, job, dispatch, index)
    placement = _placement(job, dispatch, site, hosts, pilots[index])
    own |= {name: text.replace("$", "$$") for name, text in placement.items()}
    own |= {"NODEID": str(index), "PROCID": "0", "LOCALID": "0", "GTIDS": "0"}
    own["SUBMIT_DIR"] = ""  # Unless the job runs in place, it is wherever the job starts.
    own |= {older: own[name] for name, older in _OLDER_NAMES.items() if name in own}
    variables = {f"SLURM_{name}": text for name, text in own.items()}
    variables |= {"SLURMD_NODENAME": hosts[index].replace("$", "$$"), "ENVIRONMENT": "BATCH", **_LOCAL_LAUNCH}
    stdout, stderr = (name and finished(name, hosts[0].partition(".")[0]) for name in (job.stdout, job.stderr))
    job = replace(job, environment=variables | job.environment, setup=_setup(job, site), stdout=stdout, stderr=stderr)
    if job.python_requirements:  # The setup has logged in. To do so again would put another Python first.
        job = replace(job, script=_LOGIN_SHELL.sub(r"\1 -\2\3", job.script))
    if FOR_TASKS in job.slurm and (site.traits.delegates or job.container_image):
        job = replace(job, warning_time=None)  # With no steps of ours, it would go to the script.
    return _without_script(job) if site.traits.delegates else job


def with_own_srun(job: JobDescription) -> JobDescription:
    """Called by its path, Slurm's `srun` would run in the place of the job's own. This holds for any kind of job."""
    if "/srun" not in job.script and "/srun" not in job.executable:
        return job
    return replace(job, script=srun_by_name(job.script), executable=srun_by_name(job.executable))


def tasks_by_part(job: JobDescription, dispatch: Dispatch) -> list[int]:
    stated = _number(job.slurm.get("SLURM_NTASKS", ""))
    tasks = (stated or len(dispatch.parts)) if job.hosts else job.cpu_number
    return dealt(tasks, dispatch.world if sum(dispatch.world) >= tasks else [tasks] * len(dispatch.parts))


def _number(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,10}", text) else 0


def in_place(job: JobDescription) -> dict[str, str]:
    """What differs if the job runs among the submitter's files: after `--chdir`, it can still reach their folder."""
    return {name: text for name, text in job.slurm.items() if name == "SLURM_SUBMIT_DIR"}


def _setup(job: JobDescription, site: Site) -> str:
    asks_for_it = job.python_requirements and _LOGIN_SHELL.match(job.script)
    needs_login = site.config.login or asks_for_it or _USES_MODULES.search(job.script + job.setup)
    lines = [_LOG_IN] if needs_login and not job.container_image else []
    if lines and job.python_requirements:
        lines += [f"unset {name}" for name in Python.MISLEADING if name not in job.environment]
    for name, text in job.slurm.items():
        if name.isidentifier() and name.isascii() and not name.startswith("SLURM_"):
            lines.append(f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(Template(text).safe_substitute())}')
    return "\n".join(filter(None, [*lines, _AT_THE_SITE, job.setup]))


def _without_script(job: JobDescription) -> JobDescription:
    """For another scheduler, which has no pilot to write the script to a file."""
    command = shlex.join(interpreter(job.script.partition("\n")[0].encode()))
    lines = [
        "script=$(mktemp) || exit",
        "trap 'rm -f \"$script\"' EXIT",
        f'printf %s {shlex.quote(job.script)} >"$script"',
    ]
    setup = "\n".join([job.setup, *lines, f'set -- {command} "$script" "${{@:2}}"'])
    streams = (name for name in (job.stdout, job.stderr) if name and job.in_place and not name.startswith("/"))
    return replace(job, script="", setup=setup, output_sandbox=tuple(dict.fromkeys((*job.output_sandbox, *streams))))


def _placement(job: JobDescription, dispatch: Dispatch, site: Site, hosts: list[str], pilot: Pilot) -> dict[str, str]:
    found = {"JOB_NAME": job.name or job.executable, "CLUSTER_NAME": site.name, "JOB_PARTITION": site.name}
    found |= {"JOB_NODELIST": ",".join(hosts), "JOB_NUM_NODES": str(len(hosts))}
    for attribute in ("Partition", "Account", "QOS"):
        if isinstance(value := site.ad.evaluate(attribute), str):
            found[f"JOB_{attribute.upper()}"] = value
    if pilot.record.size.queue:
        found["JOB_PARTITION"] = pilot.record.size.queue
    if dispatch.order.attempt > 1:
        found["RESTART_COUNT"] = str(dispatch.order.attempt - 1)
    return found


def _with_sizes(stated: dict[str, str], job: JobDescription, dispatch: Dispatch, index: int) -> dict[str, str]:
    """The description has the last word, since options and `modify` may have changed it after the script was read."""

    def number(name: str) -> int:
        return _number(stated.get(name, ""))

    cpus, gpus = [part.cpus for part in dispatch.parts], dispatch.parts[index].gpus
    own, tasks = dict(stated), number("NTASKS") or len(cpus)
    if not job.mpi and job.cpus != number("CPUS_ON_NODE"):
        if tasks > 1 and not number("CPUS_PER_TASK"):
            tasks = job.cpus
        else:
            tasks = min(tasks, job.cpus)
            own["CPUS_PER_TASK"] = str(job.cpus // tasks)
        own |= {name: str(tasks) for name in ("NTASKS", "NTASKS_PER_NODE") if name in own}
    own |= {"CPUS_ON_NODE": str(cpus[index]), "JOB_CPUS_PER_NODE": compressed(cpus)}
    spread = tasks_by_part(job, dispatch) if job.mpi else [tasks]
    own |= {"TASKS_PER_NODE": compressed(spread)} | ({"NTASKS": str(sum(spread))} if "NTASKS" in own else {})
    ranks = max(cpus[index] // job.cpus_per_rank, 1) if job.mpi else 1
    memory, asked_cpus = (job.memory or 0) * ranks, cpus[index] if job.mpi else job.cpus
    if not memory or memory not in (number("MEM_PER_CPU") * asked_cpus, number("MEM_PER_GPU") * gpus):
        own = {name: text for name, text in own.items() if not name.startswith("MEM_PER_")}
        own |= {"MEM_PER_NODE": str(memory)} if memory else {}
    return own | ({"GPUS_ON_NODE": str(gpus)} if gpus else {})

"""What HTCondor gives a job at the machine that it was matched with: variables, two ads, and the values of `$$()`."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

import jdl
from jdl import ClassAd, JobDescription
from jdl.classad.values import Special
from jss.model import Dispatch, Part, Site

_SCRATCH_VARIABLES = ("_CONDOR_SCRATCH_DIR", "TMPDIR", "TMP", "TEMP", "APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")
_AD_FILES = {"_CONDOR_JOB_AD": ".job.ad", "_CONDOR_MACHINE_AD": ".machine.ad"}
_THREAD_VARIABLES = (
    *("CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OMP_NUM_THREADS"),
    *("OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS"),
    *("TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"),
)
_ON_THE_SUBMITTERS_HOST = ("7", "12")
"""The scheduler and local universes, whose jobs have no slot, and so no count of threads."""
_BREAK = "\0"
"""Stands where a value divides an argument. No argument can hold it."""


class Matched(NamedTuple):
    job: JobDescription
    files: dict[str, str]
    """The text of each file that its scratch folder starts with."""


class _Undefined(Exception):
    """The site gives no value for a `$$()`, or one that names no input."""


def matched(dispatch: Dispatch, part: Part, site: Site, host: str) -> Matched:
    """The job as one of its parts runs it. Any job but HTCondor's stays as it is."""
    job = dispatch.order.work.description
    if not (job.htcondor_ad or job.site_values):
        return Matched(job, {})
    job_ad, machine_ad = _job_ad(dispatch), _machine_ad(job, part, site, host)
    try:
        values = {word: _value(text, job_ad, machine_ad) for word, text in job.site_values.items()}
        job = _with_values(job, values)
        job_ad = job_ad.with_values(_parsed({name: _fill(str(each), values, True) for name, each in job_ad.items()}))
        if job.site_values:
            _check_inputs(job_ad, dispatch)
    except _Undefined as error:
        # As in HTCondor the program never starts, and the job ends up held.
        complaint = f"printf '%s\\n' {shlex.quote(f'at site {site.name}, {error}')} >&2; false"
        return Matched(replace(job, prologue="eval", prologue_arguments=shlex.quote(complaint)), {})
    if not job.htcondor_ad:
        return Matched(job, {})
    job_ad = job_ad.with_values({"Cmd": job.executable, "Arguments": " ".join(map(_quoted, job.argv))})
    files = dict(zip(_AD_FILES.values(), map(_long_form, (job_ad, machine_ad)), strict=True))
    threads = () if job.htcondor_ad.get("JobUniverse") in _ON_THE_SUBMITTERS_HOST else _THREAD_VARIABLES
    variables = dict.fromkeys(threads, str(_cpus(job, part))) | job.environment
    if "OMP_NUM_THREADS" in job.environment and "OMP_THREAD_LIMIT" not in job.environment:
        variables.pop("OMP_THREAD_LIMIT", None)  # It would undo the job's own count.
    variables |= {"BATCH_SYSTEM": "HTCondor", "_CONDOR_SLOT": "slot1"}
    if site.traits.delegates:
        return Matched(replace(job, environment=variables, setup=_setup(job, files)), files)
    return Matched(replace(job, environment=variables | _folders("${MUSTER_SCRATCH}")), files)


def _folders(scratch: str) -> dict[str, str]:
    ads = {variable: f"{scratch}/{name}" for variable, name in _AD_FILES.items()}
    return dict.fromkeys(_SCRATCH_VARIABLES, scratch) | ads | {"_CONDOR_JOB_IWD": "${PWD}"}


def _setup(job: JobDescription, files: Mapping[str, str]) -> str:
    """Shell lines that do the pilot's part, for a job that runs under another scheduler."""
    lines = ["scratch=$PWD"]
    if job.working_directory:
        lines = ["scratch=$(mktemp -d) || exit", "trap 'rm -rf \"$scratch\"' EXIT"]
    lines += (f'export {name}="{path}"' for name, path in _folders("$scratch").items())
    lines += (f'printf %s {shlex.quote(text)} >"$scratch/{name}"' for name, text in files.items())
    return "\n".join([*lines, job.setup])


# The ads.

_SPELLINGS = {name.lower(): name for name in ("RequestCpus", "RequestMemory", "RequestGPUs", "Requirements", "Rank")}


def _cpus(job: JobDescription, part: Part) -> int:
    return job.cpus_per_rank if job.mpi else part.cpus


def _job_ad(dispatch: Dispatch) -> ClassAd:
    order, job = dispatch.order, dispatch.order.work.description
    number = order.label.partition(".")[0]
    known: dict[str, object] = {"ClusterId": int(number)} if re.fullmatch("[0-9]{1,18}", number) else {}
    known |= {"RequestCpus": job.cpus_per_rank if job.mpi else job.cpu_number, "JobPrio": job.priority}
    known |= {"NumJobStarts": max(order.attempt - 1, 0), "JobRunCount": order.attempt}
    known |= {"RequestMemory": job.memory} if job.memory else {}
    known |= {"JobBatchName": job.name} if job.name else {}
    own = _parsed({_SPELLINGS.get(name, name): text for name, text in job.attributes.items()})
    return ClassAd.from_values(own).with_values(_parsed(job.htcondor_ad)).with_values(known)


def _machine_ad(job: JobDescription, part: Part, site: Site, host: str) -> ClassAd:
    """The site's ad, with what HTCondor says of the slot that it cuts out for a job."""
    cpus, total = _cpus(job, part), site.ad.evaluate("Memory")
    slot: dict[str, object] = {"Machine": host, "Name": f"slot1@{host}", "Cpus": cpus, "GPUs": job.gpus}
    slot["TotalCpus"] = site.cpus
    if isinstance(total, int):
        slot |= {"TotalMemory": total, "Memory": max(total * cpus // site.cpus, 1)}
    return site.ad.with_values(slot | ({"Memory": job.memory} if job.memory else {}))


def _parsed(texts: Mapping[str, str]) -> dict[str, jdl.Expression]:
    """The texts that parse as expressions. A description may come from anyone."""
    expressions = {}
    for name, text in texts.items():
        with suppress(jdl.JDLError):
            expressions[name] = jdl.parse_expression(text)
    return expressions


def _long_form(ad: ClassAd) -> str:
    return "".join(f"{name} = {ad[name]}\n" for name in sorted(ad, key=str.lower))


def _quoted(argument: str) -> str:
    return "'{}'".format(argument.replace("'", "''")) if not argument or re.search(r"[\s']", argument) else argument


# $$().


def _value(text: str, job_ad: ClassAd, machine_ad: ClassAd) -> str:
    try:
        value = job_ad.evaluate_expression(jdl.parse_expression(text), machine_ad)
    except jdl.JDLError as error:
        raise _Undefined(f"$$([{text}]) holds no expression: {error.message}") from None
    if isinstance(value, Special | ClassAd) or (isinstance(value, str) and _BREAK in value):
        raise _Undefined(f"$$([{text}]) has no value; set what it reads in the site's `attributes`")
    return value if isinstance(value, str) else jdl.literal(value)


def _fill(text: str, values: Mapping[str, str], in_string: bool = False) -> str:
    def value(found: re.Match[str]) -> str:
        return jdl.literal(values[found[0]])[1:-1] if in_string else values[found[0]]

    return re.sub("|".join(map(re.escape, values)), value, text) if values else text


def _with_values(job: JobDescription, values: Mapping[str, str]) -> JobDescription:
    """A value with spaces makes several arguments, and an empty one none, unless its argument has spaces of its own."""
    broken = {word: re.sub(r"\s+", _BREAK, value) for word, value in values.items()}
    argv: list[str] = []
    for argument in job.argv:
        whole = _fill(argument, values)
        divides = whole != argument and not re.search(r"[\s']", argument)
        argv += filter(None, _fill(argument, broken).split(_BREAK)) if divides else [whole]
    templates = {word: value.replace("$", "$$") for word, value in values.items()}
    return replace(
        job,
        executable=_fill(job.executable, values),
        argv=tuple(argv),
        environment={name: _fill(text, templates) for name, text in job.environment.items()},
        working_directory=job.working_directory and _fill(job.working_directory, templates),
    )


def _check_inputs(job_ad: ClassAd, dispatch: Dispatch) -> None:
    sent = {file.name.partition("/")[0] for file in dispatch.order.work.inputs}
    listed = job_ad.evaluate("TransferInput")
    for name in listed.split(",") if isinstance(listed, str) else ():
        if posixpath.basename(name) not in sent:
            raise _Undefined(f'the job needs "{name}", which was not in its folder when it was submitted')

"""The wrapper: what one pilot must stage in, run and stage out for its part of a dispatch."""

import dataclasses
import glob
import posixpath
import shlex
import sys
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import convert, json
from msgspec.structs import replace

from jdl import JobDescription
from jss.model import Dispatch, Pilot, Site
from jss.pilot.files.names import Renaming
from jss.pilot.messages import Input, Python, Run
from jss.pilot.steps.job import Share
from jss.staging import logical_files
from jss.wrapper import htcondor, slurm
from jss.wrapper.container import image_of
from jss.wrapper.inputs import Inputs, inputs_of
from jss.wrapper.modules import with_modules
from muster.files import manifest
from muster.files.landing import Replaceable
from muster.messages.delegation import Delegation, ProxySettings, in_folder
from muster.messages.jss import Submit
from muster.messages.work import Origin, PythonEnvironment, Work
from muster.mpi import builds_for


def usable_builds(dispatch: Dispatch, site: Site, sites: Mapping[str, Site]) -> dict[str, str]:
    """MPI builds with their folders: the one that was matched, and then the others that all its sites have.

    A job that starts no MPI world has only the site's default, whose compilers it is to find.
    """
    builds = site.plan.builds
    if not dispatch.build:
        return dict(islice(builds.items(), 1))
    flavour = dispatch.order.work.description.flavour
    shared = (each for each in builds if all(each in sites[name].plan.builds for name in dispatch.sites))
    return {each: builds.get(each, "") for each in (dispatch.build, *builds_for(flavour, shared))}


def wrap(dispatch: Dispatch, index: int, sites: Mapping[str, Site], pilots: list[Pilot], ahead: bool = False) -> Run:
    """`pilots` are those of all its parts."""
    order, part, pilot = dispatch.order, dispatch.parts[index], pilots[index]
    site, work = sites[part.site], order.work
    job, ad_files = htcondor.matched(dispatch, part, site, pilot.record.host or part.site)
    job = slurm.matched(job, dispatch, index, sites, pilots)
    job = slurm.with_own_srun(job)
    origin = work.origin if part.in_place else None
    logical = logical_files.logical_files(dispatch, site) if job.input_data else []
    inputs, call_files = inputs_of(work.inputs), list[Input]()
    if work.call:
        files, call_files = inputs.of_call
        inputs = inputs_of(files)
    names = inputs.names.union(file.name for file in logical) if logical else inputs.names
    if work.is_command and work.origin and names and posixpath.isabs(job.executable):
        sent = inputs.arrival(job.executable, work.origin.folder, work.description.output_sandbox)
        job = replace(job, executable=sent) if sent in names else job
    programs = {_in_sandbox(path, names) or "" for path in (job.executable, job.prologue, job.epilogue) if path}
    for each in logical:
        each.executable = each.name in programs
    stderr, outputs = _streams_joined(job) if job.output_names else (job.stderr, list(job.output_sandbox))
    identity = {"MUSTER_JOB_ID": order.label, "MUSTER_ATTEMPT": str(order.attempt), "MUSTER_SITE": site.name}
    environment = _literal(identity) | job.environment
    path = work.origin.path if work.origin and site.traits.runs_in_place and not job.working_directory else ""
    placed: dict[str, Any] = _in_scratch(job, work, inputs, names) | {"environment": environment, "path": path}
    if origin:
        inherited = {} if site.config.login or job.container_image else origin.environment
        if work.python and not work.python.interpreter:
            inherited = {name: value for name, value in inherited.items() if name not in Python.MISLEADING}
        folder_id = [] if site.traits.runs_in_place else list(origin.folder_id)
        placed = _in_place(job, inputs, origin, [file.name for file in logical]) | {
            "environment": _literal(inherited) | environment | slurm.in_place(job),
            "path": origin.path if inherited else path,
            "folder_id": folder_id,
            "fallback": placed if names or work.inputs or folder_id else {},
            "not_before": dispatch.not_before,
        }
    shares = bool(origin or work.leaves_scratch)
    run = Run(
        attempt=dispatch.id,
        cpus=part.cpus,
        script=f'{_setup(job)}\n"$@" {job.arguments}' if job.setup or job.arguments else "",
        image=image_of(work),
        credentials=[credential.variable for credential in dispatch.credentials],
        program=job.script,
        stdout=job.stdout,
        stderr=stderr,
        inputs=inputs.listed(programs),
        data=logical,
        scratch_files=ad_files,
        broker_info=logical_files.broker_info(order, site),
        outputs=outputs + [each.file for each in job.output_data if each.file not in outputs],
        outputs_on_success=job.outputs_on_success,
        replaceable=_replaceable(order, 0 if site.traits.runs_in_place else pilot.skew) if shares else None,
        label=order.label if shares else "",
        **placed,
        wall_time=job.wall_time,
        warning_time=job.warning_time,
        warning_signal=f"SIG{job.warning_signal.upper()}" if job.warning_time else "",
        memory=_memory(dispatch, index),
        memory_share=part.memory,
        output_limit=job.output_limit,
        gpus=part.gpus,
        gpu_pool=_gpu_pool(pilot, site),
        gpu_sharers="" if site.traits.queues else site.name,
        interactive=job.interactive,
        terminal="" if job.mpi or job.stdin else job.terminal,
        ahead=ahead,
        keeps_files=order.keeps_files,
        world=dispatch.world if job.mpi else [],
        part=index,
        shares=_shares(job, dispatch, pilots) if job.mpi and not dispatch.build and not index else [],
        spans_sites=len(dispatch.sites) > 1,
        flavour=(dispatch.build.partition(" ")[0] or "plain") if job.mpi else "",
        mpi_folder=site.plan.builds.get(dispatch.build, ""),
        mpis=usable_builds(dispatch, site, sites),
        umask=order.work.umask,
        limits=order.work.limits if site.traits.runs_in_place else {},
        home=order.work.home if site.traits.runs_in_place else "",
        group=order.label.rpartition(".")[0],
        python=_python(work.python) if work.python else None,
    )
    if work.call:
        run.call, run.interpreter, run.call_files = work.call.payload, work.call.interpreter, call_files
    return _by_proxy(run, job, site) if site.traits.delegates else run


def _python(wanted: PythonEnvironment) -> Python:
    versions, label = list(map(list, wanted.versions)), posixpath.basename(wanted.path)
    return Python(wanted.key, versions, label, wanted.interpreter, list(wanted.interpreter_id), wanted.runs_program)


def _gpu_pool(pilot: Pilot, site: Site) -> int:
    """A batch system need not say which of a node's GPUs it means, and may put several pilots there."""
    if pilot.gpus and site.traits.queues:
        return max(pilot.gpus, *(offer.nodes.gpus for offer in site.offers))
    return pilot.gpus * site.nodes


def _setup(job: JobDescription) -> str:
    """A batch script logs in apart, as a profile's `cd` or `export` would undo its own options."""
    setup = job.setup if job.slurm else with_modules(job.setup)
    if (
        job.python_requirements and setup and not setup.rstrip().endswith(("\\", "|", "&&"))
    ):  # Those lead into the next.
        return f'{setup}\nPATH="${{MUSTER_PYTHON%/*}}:$PATH"'  # A module may have brought a Python of its own.
    return setup


def _literal(variables: dict[str, str]) -> dict[str, str]:
    return {name: text.replace("$", "$$") for name, text in variables.items()}


def _in_scratch(job: JobDescription, work: Work, inputs: Inputs, names: frozenset[str]) -> dict[str, Any]:
    """The fields of a `Run` that depend on its folder: here a scratch folder, or its `WorkingDirectory`."""
    is_unbounded = (work.is_command and not job.output_sandbox) or (job.in_place and job.collects_new_files)
    collects = "all" if is_unbounded else "top" if job.collects_new_files else ""
    placed = _programs(job, lambda path: _in_sandbox(path, names))
    if work.is_command and work.origin:
        arrival = partial(inputs.arrival, folder=work.origin.folder, outputs=work.description.output_sandbox)
        placed["argv"][1:] = [_respelt(word, arrival) for word in job.argv]
    folder = job.working_directory or ""
    return placed | {"folder": folder, "in_place": False, "renames": {}, "collects": "" if folder else collects}


def _in_place(job: JobDescription, inputs: Inputs, origin: Origin, logical: list[str]) -> dict[str, Any]:
    staged = inputs.fetched.union(logical) if logical else inputs.fetched
    placed = _programs(job, lambda path: _in_sandbox(path, staged) or inputs.sources.get(path))
    return placed | {"folder": origin.folder.replace("$", "$$"), "in_place": True, "renames": _final_paths(job)}


def _programs(job: JobDescription, find: Callable[[str], str | None]) -> dict[str, Any]:
    """`find` gives the path in the job's folder of a file that it was sent with."""

    def program(path: str) -> str:
        return posixpath.join(".", found) if (found := find(path)) else path

    def step(path: str, arguments: str) -> str:
        return path and f"{_setup(job)}\n{shlex.quote(program(path))} {arguments}"

    return {
        "argv": [program(job.executable), *job.argv],
        "prologue": step(job.prologue, job.prologue_arguments),
        "epilogue": step(job.epilogue, job.epilogue_arguments),
        "stdin": job.stdin and (find(job.stdin) or job.stdin),
    }


def _respelt(word: str, arrival: Callable[[str], str | None]) -> str:
    """An argument with its path, if it is one or has one after `=`, replaced by the file's name in scratch."""
    option, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
    name = arrival(path.rstrip("/"))
    return option + equals + name + ("/" if path.endswith("/") else "") if name else word


def _replaceable(order: Submit, skew: float) -> Replaceable:
    """What the job may replace, on the pilot's clock, which is `skew` behind ours.

    A pilot keeps no copy of what it replaces, so a file that changed while an ancestor ran is not taken for that one's.
    """
    rule = order.replaceable or Replaceable(order.work.submitted)
    during = [[start - skew, end - skew] for start, end in rule.during]
    return dataclasses.replace(rule, before=(order.work.submitted or rule.before) - skew, during=during)


def _by_proxy(run: Run, job: JobDescription, site: Site) -> Run:
    """The pilot stages in and out as ever. All that lies between, limits included, is the endpoint's."""
    sent = replace(
        job,
        executable=run.argv[0],
        stdin=run.stdin,
        stderr=run.stderr,
        environment=run.environment,
        output_sandbox=tuple(run.outputs),
        collects_new_files=bool(run.collects),
    )
    stdout, stderr = (name if name and in_folder(name) else None for name in (run.stdout, run.stderr))
    inputs = [each.name for each in manifest.leaves(run.inputs)] + [each.name for each in run.data]
    return Run(
        run.attempt,
        run.cpus,
        [sys.executable, "-P", "-m", "muster.bes.proxy"],
        delegation=json.encode(Delegation(convert(site.config.as_table(), ProxySettings), sent, inputs)).decode(),
        stdout=stdout,
        stderr=stderr,
        inputs=run.inputs,
        data=run.data,
        scratch_files=run.scratch_files,  # The endpoint returns them, and they are no outputs.
        # Where ranks there wrote different versions of a file, the endpoint gives them all.
        outputs=run.outputs + [f"{glob.escape(entry)}.muster-*.rank*" for entry in run.outputs if job.mpi],
        collects=run.collects,
        outputs_on_success=run.outputs_on_success,
        output_limit=run.output_limit,
        ahead=run.ahead,
        umask=run.umask,
    )


def _memory(dispatch: Dispatch, index: int) -> int | None:
    """A plain parallel job's processes cannot be told apart, and it may start them all on its first part."""
    job = dispatch.order.work.description
    if not job.memory or not job.mpi or dispatch.build:
        return job.memory
    return job.memory * (dispatch.world[index] if index else sum(dispatch.world))


def _shares(job: JobDescription, dispatch: Dispatch, pilots: list[Pilot]) -> list[Share]:
    tasks = slurm.tasks_by_part(job, dispatch) if job.slurm else dispatch.world
    return [
        Share(pilot.record.host or part.site, part.cpus, max(count, 1), part.gpus, (job.memory or 0) * ranks)
        for pilot, part, count, ranks in zip(pilots, dispatch.parts, tasks, dispatch.world, strict=True)
    ]


def _final_paths(job: JobDescription) -> dict[str, str]:
    """Where a job that runs in place leaves its outputs. If it counts on a shared filesystem, that may be anywhere."""
    urls = job.output_destinations.items() if job.in_place else ()
    paths = {entry: unquote(urlsplit(url).path) for entry, url in urls if url.startswith("file:///") and url[-1] != "/"}
    return paths | job.output_names


def _streams_joined(job: JobDescription) -> tuple[str | None, list[str]]:
    """The job's standard error and outputs, given that two streams with one final name are one file."""
    final = Renaming(job.output_names, job.output_sandbox)
    if job.stdout and job.stderr and final(job.stdout) == final(job.stderr):
        return job.stdout, [job.stdout if entry == job.stderr else entry for entry in job.output_sandbox]
    return job.stderr, list(job.output_sandbox)


def _in_sandbox(path: str, names: frozenset[str]) -> str | None:
    """The sandbox's name for a file. One listed as `bin/run.sh` arrives as `run.sh`."""
    if not names or posixpath.isabs(path):
        return None
    return next((name for name in (posixpath.normpath(path), posixpath.basename(path)) if name in names), None)

"""The wrapper: what one pilot must stage in, run and stage out for its part of an attempt."""

import posixpath
import shlex
import sys
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from msgspec import json
from msgspec.structs import replace

from jdl import JobDescription
from jss import data, htcondor_job
from jss.model import Attempt, Site
from jss.mpi_builds import usable_builds
from jss.pilot.messages import Input, Run
from jss.pilot.names import Renaming
from muster.messages.delegation import Delegation, in_folder

LOG_IN = (
    "{ before=$PATH; . /etc/profile; for each in ~/.bash_profile ~/.profile; do [ -e $each ] && . $each && break; done;"
    " PATH=$before:$PATH; }"
)
"""Bash that reads what a login shell would, and keeps the `PATH` so far in front."""


def with_modules(setup: str) -> str:
    """Setup lines, made to work where only a login shell knows `module`."""
    return f"type module &>/dev/null || {LOG_IN} >/dev/null\n{setup}" if "module" in setup else setup


def wrap(attempt: Attempt, index: int, sites: Mapping[str, Site], host: str, ahead: bool = False) -> Run:
    order, part = attempt.order, attempt.parts[index]
    site = sites[part.site]
    job, ad_files = htcondor_job.matched(attempt, part, site, host)
    in_place = order.work.origin if part.in_place else None
    inputs = tuple(file for file in order.work.inputs if file.fetched or not in_place)
    logical = data.logical_files(attempt, site) if job.input_data else []
    names = {file.name for file in inputs} | {file.name for file in logical}
    if in_place:  # What lies at the top of the folder is as good as sent.
        names |= {job.executable, job.prologue, job.epilogue} & {file.name for file in order.work.inputs}
    stderr, outputs = _streams_joined(job) if job.output_names else (job.stderr, list(job.output_sandbox))
    program = _in_sandbox(job.executable, names)
    helpers = {_in_sandbox(path, names) for path in (job.prologue, job.epilogue) if path}
    for each in logical:
        each.executable = each.name in (program, *helpers)

    def step(path: str, arguments: str) -> str:
        name = path and _in_sandbox(path, names)
        return path and f"{with_modules(job.setup)}\n{shlex.quote(f'./{name}' if name else path)} {arguments}"

    identity = {"MUSTER_JOB_ID": order.label, "MUSTER_ATTEMPT": str(order.attempt), "MUSTER_SITE": site.name}
    run = Run(
        attempt=attempt.id,
        cpus=part.cpus,
        argv=[f"./{program}" if program else job.executable, *job.argv],
        script=f'{with_modules(job.setup)}\n"$@" {job.arguments}' if job.setup or job.arguments else "",
        prologue=step(job.prologue, job.prologue_arguments),
        epilogue=step(job.epilogue, job.epilogue_arguments),
        credentials=[credential.variable for credential in attempt.credentials],
        environment={name: text.replace("$", "$$") for name, text in identity.items()} | job.environment,
        folder=in_place.folder.replace("$", "$$") if in_place else job.working_directory or "",
        path=in_place.path if in_place else "",
        stdin=job.stdin and (_in_sandbox(job.stdin, names) or job.stdin),
        stdout=job.stdout,
        stderr=stderr,
        inputs=[
            Input(file.name, file.sha256, file.size, file.executable or file.name in (program, *helpers))
            for file in inputs
        ],
        data=logical,
        scratch_files=ad_files,
        broker_info=data.broker_info(order, site),
        outputs=outputs + [each.file for each in job.output_data if each.file not in outputs],
        collects_new_files=job.collects_new_files and not (in_place or job.working_directory),
        outputs_on_success=job.outputs_on_success,
        renames=_final_paths(job) if in_place else {},
        wall_time=job.wall_time,
        memory=_memory(attempt),
        output_limit=job.output_limit,
        gpus=part.gpus,
        gpu_pool=site.config.gpus * (1 if site.traits.queues else site.nodes),
        gpu_sharers="" if site.traits.queues else site.name,
        interactive=job.interactive,
        terminal="" if job.mpi or job.stdin else job.terminal,
        ahead=ahead,
        world=world(attempt) if job.mpi else [],
        part=index,
        spans_sites=len(attempt.sites) > 1,
        flavour=(attempt.build.partition(" ")[0] or "plain") if job.mpi else "",
        mpi_folder=site.plan.builds.get(attempt.build, ""),
        mpis=usable_builds(attempt, site, sites),
        umask=order.work.umask,
        limits=order.work.limits if site.traits.runs_in_place else {},
        home=order.work.home if site.traits.runs_in_place else "",
    )
    return _by_proxy(run, job, site) if site.traits.delegates else run


def _by_proxy(run: Run, job: JobDescription, site: Site) -> Run:
    """The pilot stages in and out as ever. All that lies between, limits included, is the endpoint's."""
    sent = replace(
        job,
        executable=run.argv[0],
        stdin=run.stdin,
        stderr=run.stderr,
        environment=run.environment,
        output_sandbox=tuple(run.outputs),
        collects_new_files=run.collects_new_files,
    )
    stdout, stderr = (name if name and in_folder(name) else None for name in (run.stdout, run.stderr))
    inputs = [each.name for each in run.inputs] + [each.name for each in run.data]
    return Run(
        run.attempt,
        run.cpus,
        [sys.executable, "-P", "-m", "muster.bes.proxy"],
        delegation=json.encode(Delegation(site.config, sent, inputs)).decode(),
        stdout=stdout,
        stderr=stderr,
        inputs=run.inputs,
        data=run.data,
        outputs=run.outputs,
        collects_new_files=run.collects_new_files,
        outputs_on_success=run.outputs_on_success,
        output_limit=run.output_limit,
        ahead=run.ahead,
        umask=run.umask,
    )


def world(attempt: Attempt) -> list[int]:
    """An MPI job has the ranks that it asked for, and a plain one a slot wherever it has the CPUs."""
    size = attempt.order.work.description.cpus_per_rank
    return [(part.cpus - part.spare if attempt.build else part.cpus) // size for part in attempt.parts]


def _memory(attempt: Attempt) -> int | None:
    """A plain parallel job starts its own processes, which cannot be told apart. They share what all may have."""
    job = attempt.order.work.description
    return job.memory and job.memory * (sum(world(attempt)) if job.mpi and not attempt.build else 1)


def _final_paths(job: JobDescription) -> dict[str, str]:
    """Where a job that runs in place leaves its outputs. If it counts on a shared filesystem, that may be anywhere."""
    urls = job.output_destinations.items() if job.in_place else ()
    paths = {entry: unquote(urlsplit(url).path) for entry, url in urls if url.startswith("file:///") and url[-1] != "/"}
    return paths | job.output_names


def _streams_joined(job: JobDescription) -> tuple[str | None, list[str]]:
    """Its standard error and its outputs, given that two streams with one final name are one file."""
    final = Renaming(job.output_names, job.output_sandbox)
    if job.stdout and job.stderr and final(job.stdout) == final(job.stderr):
        return job.stdout, [job.stdout if entry == job.stderr else entry for entry in job.output_sandbox]
    return job.stderr, list(job.output_sandbox)


def _in_sandbox(path: str, names: set[str]) -> str | None:
    """The sandbox's name for a file. One listed as `bin/run.sh` arrives as `run.sh`."""
    if not names or posixpath.isabs(path):
        return None
    return next((name for name in (posixpath.normpath(path), posixpath.basename(path)) if name in names), None)

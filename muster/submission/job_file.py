"""A job file together with options that override it, as `sbatch`'s override a script."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace

import jdl
from jdl.groups import Graph, Sweep, with_jobs
from jdl.templates import OWN_KEY
from muster.errors import InvalidJob
from muster.files.manifest import encode
from muster.messages.agent import GroupSpec
from muster.messages.work import Work
from muster.submission import inputs
from muster.submission.options import Options, inside, text, texts, with_settings


@dataclass(frozen=True)
class JobFile(Options):
    """A file in any language that Muster reads. The options are those of `Command`, and override the file."""

    path: str | os.PathLike[str]
    arguments: Sequence[str] = ()
    """For a batch script."""
    _: KW_ONLY
    cpus: int | None = None
    mpi: bool | str = False
    sites: Sequence[str] = ()
    inputs: Sequence[str] = ()
    """These and `outputs` are added to the file's own."""
    outputs: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    priority: int | None = None
    gpus: int | None = None
    memory: int | str | None = None
    wall_time: float | str | timedelta | None = None
    dir: str | os.PathLike[str] | None = None
    """Where the outputs are delivered when the job ends."""

    def settings(self, base: Path) -> dict[str, str]:
        values = {"CPUNumber": self.cpus, "JobType": "MPI" if self.mpi else None, "Site": self.sites or None}
        values["SubJobType"] = self.mpi if self.mpi and isinstance(self.mpi, str) else None
        values |= {"Priority": self.priority, "GPUs": self.gpus, "Memory": self.memory}
        stated = {name: value for name, value in {**values, "WallTime": self.wall_time}.items() if value is not None}
        return {name: jdl.literal(value) for name, value in stated.items()} | super().settings(base)

    @property
    def script_arguments(self) -> tuple[str, ...]:
        return tuple(map(encode, texts(self.arguments)))

    def for_a_script(self) -> dict[str, str]:
        """The options that a batch script's reader must know, by `sbatch`'s names."""
        return {name: text(value) for name, value in (("array", self.array), ("job-name", self.name)) if value}

    def applied(self, document: jdl.Document, here: Path) -> jdl.Document:
        """`here` is the folder from which the options' paths start."""
        is_script, body, settings = document.language == "sbatch", document.body, self.settings(here)
        if not is_script and (self.array or self.arguments):
            what = "--array goes" if self.array else "arguments after -- go"
            raise InvalidJob(f"{self.path}: {what} with a command or an sbatch script, and this is neither")
        if is_script and self.mpi:
            raise InvalidJob(f"{self.path}: with --mpi each rank would run the whole script; put -- before it for that")

        def change(reading: jdl.Reading) -> jdl.Reading:
            job = with_settings(reading.description, settings)
            job = self._with_files(job, here, here / reading.folder if is_script else None)
            job = replace(job, name=self.name) if self.name and reading is body else job
            return dataclasses.replace(reading, description=job)

        if isinstance(body, jdl.Reading):
            if self.max_running:
                raise InvalidJob(f"{self.path}: --max-running goes with a sweep, a collection or a DAG, not one job")
            body = change(body)
        else:
            body = with_jobs(body, change)
            body = replace(body, name=self.name or body.name, max_running=self.max_running or body.max_running)
            if isinstance(body, Graph) and _has_deferred(body):
                body = replace(body, settings=self._for_deferred_nodes(settings))
        return dataclasses.replace(document, body=body, after=(*document.after, *self.dependencies))

    def _with_files(self, job: jdl.JobDescription, here: Path, own_folder: Path | None) -> jdl.JobDescription:
        """Inputs that lie in a script's `own_folder` keep their places. Others arrive under their last names."""
        entries, names = list(job.input_sandbox), dict(job.input_names)
        for entry in self.inputs:
            found = [] if jdl.is_url(entry) else inputs.expand(entry, here) or [here / entry]
            entries += [str(path) for path in found] or [entry]
            names |= {str(path): name for path in found if own_folder and (name := inside(path, own_folder))}
        outputs = (*job.output_sandbox, *(encode(inside(name, own_folder or here) or name) for name in self.outputs))
        variables = {name: encode(value).replace("$", "$$") for name, value in self.environment.items()}
        return replace(
            job,
            input_sandbox=tuple(dict.fromkeys(entries)),
            input_names=names,
            output_sandbox=tuple(dict.fromkeys(outputs)),
            environment=job.environment | variables,
        )

    def _for_deferred_nodes(self, settings: dict[str, str]) -> dict[str, str]:
        from muster.submission.settings import read_settings

        why = (
            f"{self.path}: the files of this DAG's nodes are read as they start, so only their needs can be overridden"
        )
        if self.inputs or self.outputs or self.environment or self.dir:
            raise InvalidJob(f"{why}; name files and variables in those")
        try:
            return settings and read_settings(settings)
        except InvalidJob as error:
            raise InvalidJob(f"{why}: {error}") from None


def delivered_to(body: Work | GroupSpec, folder: str) -> Work | GroupSpec:
    """Each node of a graph gets a folder of its own there, and a sweep's members share it."""
    if isinstance(body, Work):
        return replace(body, deliver_to=folder)
    if isinstance(body, Sweep):
        is_array = body.is_array
        return with_jobs(body, lambda work: replace(work, deliver_to=folder, member_folder=OWN_KEY, in_array=is_array))
    nodes = []
    for node in body.nodes:
        inner = (given := node.job or node.group) and delivered_to(given, f"{folder}/{encode(node.key)}")
        nodes.append(replace(node, **{"job" if node.job else "group": inner}))
    return replace(body, nodes=tuple(nodes))


def _has_deferred(graph: Graph[jdl.Reading]) -> bool:
    return any(node.deferred or (isinstance(node.group, Graph) and _has_deferred(node.group)) for node in graph.nodes)

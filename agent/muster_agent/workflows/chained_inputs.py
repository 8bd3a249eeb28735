"""The inputs that a job takes from the earlier submissions that it has waited for."""

import asyncio
import os
import posixpath
from collections import Counter
from collections.abc import Container, Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from jdl import templates
from jdl.groups import Graph, Run, stated_jobs
from muster.errors import InvalidJob
from muster.files import manifest
from muster.files.manifest import MOST_FILES, decode, shown
from muster.messages.agent import GroupSpec
from muster.messages.work import InputFile, Work
from muster.submission import inputs, upload
from muster.submission.inheritance import OutputIndex, ParentOutput
from muster.submission.members import merged, with_each_job, with_runs
from muster.submission.options import inside
from muster.submission.parent_outputs import is_glob
from muster_agent.model import Inherit
from muster_agent.workflows.node_inputs import NodeInputs

Files = tuple[InputFile, ...]


async def with_parent_outputs(task: Inherit, node_inputs: NodeInputs) -> Work | GroupSpec:
    outputs = [_Outputs(await node_inputs.available(each)) for each in (task.parents, *filter(None, task.earlier))]
    if task.values and isinstance(work := task.body, Work):
        task = replace(task, body=replace(work, inputs=merged(work.inputs, await node_inputs.values(task.values))))
    return await asyncio.to_thread(_Gathering(task, outputs, node_inputs).run)


class _Outputs:
    """Those of a job's parents, or of one submission before them."""

    def __init__(self, index: OutputIndex) -> None:
        self._index = index
        self._writers = Counter(each.name for each in index.outputs if not manifest.is_folder(each.file))
        self._folders = {each.producer.folder for each in index.outputs if each.producer.folder}
        self._keys = {each.producer.key for each in index.outputs if self._writers[each.name] > 1}

    def all_but(self, names: Container[str | None]) -> list[ParentOutput]:
        return [self._placed(each) for each in self._index.outputs if each.name not in names]

    def named(self, name: str, keeping_places: bool) -> list[ParentOutput]:
        if not keeping_places:
            return self._index.named(name)
        near = self._index.outputs if name == "." else self._index.near(name)
        return [
            placed for each in near if _covers(name, (placed := self._placed(each)).name) or _covers(name, each.name)
        ]

    def were_delivered_to(self, pattern: str) -> bool:
        """Whether that absolute path or glob may stand for some of them, as they lie in their user's folders."""
        steps = pattern.split("/")
        for folder in self._folders:
            depth = folder.count("/") + 1
            within = "/".join(steps[depth:])
            if _covers("/".join(steps[:depth]), folder) and (
                not within or within.partition("/")[0] in self._keys or self.named(within, keeping_places=True)
            ):
                return True
        return False

    def _placed(self, output: ParentOutput) -> ParentOutput:
        """A file whose name several have written is in its writer's folder, as it is in the user's."""
        return (
            output._replace(name=f"{output.producer.key}/{output.name}") if self._writers[output.name] > 1 else output
        )


class _Gathering:
    """All of this blocks, on the disk or on the JSS."""

    def __init__(self, task: Inherit, outputs: list[_Outputs], node_inputs: NodeInputs) -> None:
        self._task = task
        self._outputs = outputs
        """The parents' come first."""
        self._node_inputs = node_inputs
        self._loop = asyncio.get_running_loop()
        self._digests = inputs.Digests()
        self._is_named = False

    def run(self) -> Work | GroupSpec:
        body = with_each_job(self._task.body, lambda work: replace(work, ancestors=self._task.ancestors))
        body = self._with_named(Run(body)).template if isinstance(body, Work) else with_runs(body, self._with_named)
        upload.send_files(self._digests.sources, self._node_inputs.caller(self._loop))
        streams = {name for job in stated_jobs(body) for name in (job.description.stdout, job.description.stderr)}
        outputs = self._outputs[0].all_but(streams)
        # A job that only waits for a large sweep is not aborted for having too many inputs.
        if self._is_named or isinstance(body, Graph) or len(outputs) > MOST_FILES:
            return body
        # As a DAG's child that names none of them. If it runs in its user's folder, they are not put there.
        files = tuple(replace(each, fetched=False, source="") for each in self._share(outputs))

        def with_all(work: Work) -> Work:
            """They replace what it was given for an earlier run, but none of its own files."""
            own = tuple(each for each in work.inputs if each.source != "" or each.path)
            return replace(work, inputs=merged(work.inputs, files, own))

        return with_each_job(body, with_all)

    def _with_named(self, run: Run[Work]) -> Run[Work]:
        work = run.template
        varying = {name: path for name, path in work.awaited.items() if run.columns and templates.MARK.search(name)}
        fixed = {name: path for name, path in work.awaited.items() if name not in varying}
        own = tuple(
            self._completed(work, files, templates.filled(varying, templates.values_at(run.columns, index)))
            for index, files in enumerate((work.member_inputs or [()] * run.count) if varying else ())
        )
        work = replace(work, inputs=self._completed(work, work.inputs, fixed), member_inputs=own or work.member_inputs)
        return replace(run, template=work)

    def _completed(self, work: Work, files: Files, awaited: dict[str, str]) -> Files:
        """What lies in the user's folder is described from there, so that the job can still run in place."""
        base = _folder_of(work)
        for name, path in awaited.items():
            outputs, here = self._newest(work, name), {}
            had = any(_covers(name, each.name) for each in files)
            if path and base and (outputs or not had or self._was_written(path)):
                here = {each.name: each for each in self._read(work, name, path)}
            self._is_named |= bool(here or outputs)
            files = merged(files, tuple(here.values()))
            known = {(each.name, manifest.identity(each)) for each in files}
            others = (each for each in outputs if (each.name, manifest.identity(each.file)) not in known)
            files = merged(files, self._share(o for o in others if not _is_delivered_as(o, here.get(o.name), base)))
            if not (is_glob(name) or outputs or any(_covers(name, each.name) for each in files)):
                raise InvalidJob(f'it needs the input "{shown(decode(name))}", which no job before it wrote')
        return files

    def _newest(self, work: Work, name: str) -> list[ParentOutput]:
        """Of the submissions that wrote a file of one name, the latest counts."""
        found: list[ParentOutput] = []
        taken: set[str] = set()
        for outputs in self._outputs:
            new = [each for each in outputs.named(name, _keeps_places(work)) if each.name not in taken]
            found += new
            taken.update(each.name for each in new)
        return found

    def _share(self, outputs: Iterable[ParentOutput]) -> Files:
        if not (wanted := list(outputs)):
            return ()
        return tuple(asyncio.run_coroutine_threadsafe(self._node_inputs.share(wanted), self._loop).result())

    def _was_written(self, pattern: str) -> bool:
        """Whether the chain delivered it, or it changed while a job ran whose writes are not known."""
        if any(each.were_delivered_to(pattern) for each in self._outputs):
            return True
        spans = self._task.unseen_writes
        for top in inputs.expand(decode(pattern), Path("/")) if spans else ():
            for path in (top, *top.rglob("*")):
                changed = path.lstat().st_ctime
                if any(start <= changed <= end for start, end in spans):
                    return True
        return False

    def _read(self, work: Work, name: str, pattern: str) -> Files:
        base = Path(decode(_folder_of(work)))
        found, keeps_places = inputs.Sandbox(base=base), _keeps_places(work)
        try:
            for path in inputs.expand(decode(pattern), base):
                arrival = (keeps_places and inside(path, base)) or (path.name if is_glob(name) else decode(name))
                found.add(arrival, path, lambda: "its input", os.path.relpath(path, base))
            found.close()
            return self._digests.describe(found)
        except OSError as error:
            raise InvalidJob(f"cannot read its input {error.filename}: {error.strerror}") from None


def _covers(entry: str, name: str) -> bool:
    """Whether an input's name or glob stands for that file, or for a folder above it."""
    wanted, steps = posixpath.normpath(entry).split("/"), name.rstrip("/").split("/")
    matches = (step == part or fnmatchcase(step, part) for step, part in zip(steps, wanted, strict=False))
    return wanted == ["."] or (len(steps) >= len(wanted) and all(matches))


def _folder_of(work: Work) -> str:
    return work.origin.folder if work.origin else work.deliver_to


def _keeps_places(work: Work) -> bool:
    """In JDL, an input arrives under its own name, wherever it lay."""
    return bool(work.is_command or work.description.slurm)


def _is_delivered_as(output: ParentOutput, file: InputFile | None, base: str) -> bool:
    """Whether the user's file is that output, or what they have made of it since."""
    if file is None or not (output.producer.folder and output.producer.is_flawless):
        return False
    path = posixpath.normpath(posixpath.join(base, file.source or file.name))
    return path in (posixpath.join(output.producer.folder, name) for name in (output.name, output.file.name))

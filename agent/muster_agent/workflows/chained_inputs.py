"""The inputs that a job takes from the earlier submissions that it has waited for."""

import asyncio
import os
import posixpath
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from jdl import templates
from jdl.groups import Graph, Run, stated_jobs
from muster.errors import InvalidJob
from muster.files import manifest
from muster.files.manifest import MOST_FILES, decode, shown
from muster.messages.agent import GroupSpec
from muster.messages.jss import InputFile, Work
from muster.submission import inputs, upload
from muster.submission.members import merged, with_runs
from muster.submission.options import inside
from muster.submission.parent_outputs import is_glob
from muster_agent.model import Inherit
from muster_agent.workflows.node_inputs import NodeInputs, OutputIndex, ParentOutput

_FILE_TIME_LAG = 0.05

Files = tuple[InputFile, ...]


async def with_parent_outputs(task: Inherit, node_inputs: NodeInputs) -> Work | GroupSpec:
    return await asyncio.to_thread(_Gathering(task, await node_inputs.available(task.parents), node_inputs).run)


class _Gathering:
    """All of this blocks, on the disk or on the JSS."""

    def __init__(self, task: Inherit, available: OutputIndex, node_inputs: NodeInputs) -> None:
        self._task = task
        self._available = available
        self._node_inputs = node_inputs
        self._loop = asyncio.get_running_loop()
        self._digests = inputs.Digests()
        self._writers = Counter(each.name for each in available.outputs if not manifest.is_folder(each.file))
        self._is_named = False

    def run(self) -> Work | GroupSpec:
        body = self._task.body
        body = self._with_named(Run(body)).template if isinstance(body, Work) else with_runs(body, self._with_named)
        upload.send_files(self._digests.sources, self._node_inputs.caller(self._loop))
        if self._is_named or isinstance(body, Graph):
            return body
        # As a DAG's child that names none of them. If it runs in its user's folder, they are not put there.
        streams = {name for job in stated_jobs(body) for name in (job.description.stdout, job.description.stderr)}
        outputs = [self._placed(each) for each in self._available.outputs if each.name not in streams]
        files = tuple(replace(each, fetched=False, source="") for each in self._share(outputs[: _all_or_none(outputs)]))

        def with_all(run: Run[Work]) -> Run[Work]:
            return replace(run, template=replace(run.template, inputs=merged(files, run.template.inputs)))

        return with_all(Run(body)).template if isinstance(body, Work) else with_runs(body, with_all)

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
        for name, path in awaited.items():
            outputs = self._outputs_for(work, name)
            had = [each for each in files if _covers(name, each.name)]
            is_reachable = path and (work.origin or work.deliver_to)
            if is_reachable and (outputs or not had or self._has_changed(path)):
                here = self._read(work, name, path)
                self._is_named |= bool(here)
                files = merged(files, here)
            known = {(each.name, manifest.identity(each)) for each in files}
            self._is_named |= bool(outputs)
            files = merged(files, self._share(o for o in outputs if (o.name, manifest.identity(o.file)) not in known))
            if not (is_glob(name) or outputs or any(_covers(name, each.name) for each in files)):
                raise InvalidJob(f'it needs the input "{shown(decode(name))}", which no job before it wrote')
        return files

    def _outputs_for(self, work: Work, name: str) -> list[ParentOutput]:
        if not (work.is_command or work.description.slurm):  # Those keep their files' places, and JDL does not.
            return self._available.named(name)
        near = self._available.outputs if name == "." else self._available.near(name)
        return [
            placed for each in near if _covers(name, (placed := self._placed(each)).name) or _covers(name, each.name)
        ]

    def _placed(self, output: ParentOutput) -> ParentOutput:
        """A file whose name several have written is in its writer's folder, as it is in the user's."""
        return (
            output._replace(name=f"{output.producer.key}/{output.name}") if self._writers[output.name] > 1 else output
        )

    def _share(self, outputs: Iterable[ParentOutput]) -> Files:
        if not (wanted := list(outputs)):
            return ()
        return tuple(asyncio.run_coroutine_threadsafe(self._node_inputs.share(wanted), self._loop).result())

    def _has_changed(self, pattern: str) -> bool:
        """Whether it, or anything in it, changed while a parent ran whose writes are not known."""
        for top in inputs.expand(decode(pattern), Path("/")) if self._task.unseen_writes else ():
            for path in (top, *top.rglob("*")):
                changed = path.lstat().st_ctime
                if any(start - _FILE_TIME_LAG <= changed <= end for start, end in self._task.unseen_writes):
                    return True
        return False

    def _read(self, work: Work, name: str, pattern: str) -> Files:
        base = Path(decode(work.origin.folder if work.origin else work.deliver_to))
        found, keeps_places = inputs.Sandbox(base=base), work.is_command or work.description.slurm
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


def _all_or_none(outputs: list[ParentOutput]) -> int:
    """A job that only waits for a large sweep is not aborted for having too many inputs."""
    return len(outputs) if len(outputs) <= MOST_FILES else 0

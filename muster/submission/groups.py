"""Turning a sweep, a collection or a DAG, as it was read, into what the agent runs."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import cast

from msgspec.structs import replace

import jdl
from jdl import disk, templates
from jdl.groups import MAX_MEMBERS, Graph, Import, Node, Run, Sweep, stated_jobs
from muster.errors import InvalidJob
from muster.messages.agent import GroupSpec
from muster.messages.work import Work
from muster.submission import parent_outputs
from muster.submission.common_inputs import with_common_inputs
from muster.submission.submitter import Submitter, Variables

IsInherited = Callable[[str], bool]
"""Whether an entry of an input sandbox may be the output of an earlier node."""


class GroupBuilder:
    """Replaces each job of a group with its `Work`, and links each node's inputs to its parents' outputs."""

    def __init__(
        self,
        base: Path,
        submitter: Submitter,
        variables: Variables,
        work: Callable[[jdl.Reading, IsInherited], Work],
        warn: Callable[[str], None],
    ) -> None:
        self.uses_local_files = False
        """Whether some node has a script, or a file that is read only when the node is ready to run."""
        self._base = base
        self._submitter = submitter
        self._variables = variables
        self._work = work
        self._warn = warn

    def build(self, group: Sweep[jdl.Reading] | Graph[jdl.Reading], is_inherited: IsInherited) -> GroupSpec:
        if isinstance(group, Sweep):
            runs = tuple(each for run in group.runs for each in self._runs(run, is_inherited))
            return cast(Sweep[Work], replace(group, runs=runs))
        jobs = [[job.description for job in _jobs(node)] for node in group.nodes]
        outputs = parent_outputs.DeclaredOutputs(jobs, group.edges)
        nodes = tuple(
            self._node(node, partial(outputs.imports, index), is_inherited) for index, node in enumerate(group.nodes)
        )
        environment = self._variables.inherited() if self.uses_local_files else {}
        group = replace(
            group, umask=self._submitter.umask, soft_limits=self._submitter.limits, submitted=self._submitter.time
        )
        return cast(Graph[Work], replace(group, nodes=nodes, environment=environment | group.environment))

    def _runs(self, run: Run[jdl.Reading], is_inherited: IsInherited) -> Iterator[Run[Work]]:
        job = run.template.description
        names = [
            *job.input_sandbox,
            job.stdin,
            job.prologue,
            job.epilogue,
            job.proxy,
            job.token_file,
            job.container_image,
            job.python_requirements,
        ]
        if not any(
            name and templates.as_glob(name) != name for name in (*names, job.ships_executable and job.executable)
        ):
            yield Run(self._work(run.template, is_inherited), run.count, run.columns, run.names, run.values)
        elif run.count <= MAX_MEMBERS and (shared := self._with_common_inputs(run, is_inherited)):
            yield shared
        elif run.count <= MAX_MEMBERS and job.slurm:  # An array stays one run, as its members' keys are in that.
            works = (self._work(templates.member(run, index), is_inherited) for index in range(run.count))
            template = replace(first := next(works), description=job, inputs=())
            own = (first.inputs, *(work.inputs for work in works))
            yield Run(replace(template, member_inputs=own), run.count, run.columns, run.names)
        elif run.count <= MAX_MEMBERS:
            for index in range(run.count):
                yield Run(self._work(templates.member(run, index), is_inherited), values=run.parameters(index))
        else:
            raise InvalidJob(
                f"{run.template.locate('input_sandbox')}: a sweep whose jobs each have input files of their own may "
                f"have {MAX_MEMBERS:,} jobs, not {run.count:,}; split it"
            )

    def _with_common_inputs(self, run: Run[jdl.Reading], is_inherited: IsInherited) -> Run[Work] | None:
        if any(is_inherited(templates.as_glob(entry)) for entry in run.template.description.input_sandbox):
            return None
        return with_common_inputs(run, lambda reading: self._work(reading, is_inherited))

    def _node(
        self, node: Node[jdl.Reading], imports_for: Callable[[str], list[Import]], outer: IsInherited
    ) -> Node[Work]:
        entries = {templates.as_glob(entry) for job in _jobs(node) for entry in parent_outputs.entries(job.description)}
        imports = dict.fromkeys((*node.imports, *(each for entry in sorted(entries) for each in imports_for(entry))))

        def is_inherited(entry: str) -> bool:
            named = any(parent_outputs.arrival_for(Path(entry).name, each.pattern) for each in node.imports)
            return named or bool(imports_for(entry)) or outer(entry)

        folder = ""
        if node.pre or node.post or node.deferred:
            self.uses_local_files = True
            folder = self._agents_folder(node) if disk.is_confined() else self._own_folder(node)
        job = node.job and self._work(node.job, is_inherited)
        group = node.group and self.build(node.group, is_inherited)
        return cast(Node[Work], replace(node, job=job, group=group, imports=tuple(imports), folder=folder))

    def _agents_folder(self, node: Node[jdl.Reading]) -> str:
        """The node's folder as it was written. Files uploaded with the description are gone when the node runs."""
        names = [script.argv[0] for script in (node.pre, node.post) if script]
        names += [node.deferred.file] if node.deferred and node.deferred.text is None else []
        if sent := [name for name in names if disk.is_file(self._base / node.folder / name)]:
            raise InvalidJob(
                f'the node {node.key} uses "{sent[0]}" on your agent\'s machine while the DAG runs, and uploads are '
                "not kept there; write the DAG in JDL without scripts, or submit it on that machine"
            )
        return node.folder or "."

    def _own_folder(self, node: Node[jdl.Reading]) -> str:
        folder = Path(os.path.abspath(self._base / node.folder))
        for program in (script.argv[0] for script in (node.pre, node.post) if script):
            if disk.is_file(folder / program):
                if not os.access(folder / program, os.X_OK):
                    self._warn(f"the script {folder / program} cannot be run; make it executable, with chmod +x")
            elif not disk.is_command(program, self._submitter.path):
                self._warn(f"the script {program} is neither in {folder} nor on your PATH")
        return str(folder)


def _jobs(node: Node[jdl.Reading]) -> list[jdl.Reading]:
    return list(stated_jobs(node.job or node.group))

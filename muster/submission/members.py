"""The jobs of a group: writing out one member's `Work` from its template, and changing them all."""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from jdl import templates
from jdl.groups import Run, Sweep, with_jobs
from jdl.templates import OWN_ROW
from muster.messages.agent import GroupSpec
from muster.messages.jss import Template
from muster.messages.work import InputFile, Values, Work
from muster.submission.ranges import suits_ranges


class Expander:
    """Writes out the members of one template. They share all that has no mark, and so its inputs."""

    def __init__(self, template: Template) -> None:
        self.template, work = template, template.work
        self._marks = [templates.mark(number) for number in range(len(template.names))]
        marks = [*self._marks, templates.OWN_KEY] if work.member_folder else self._marks
        self._literal = {mark: mark.upper() for mark in (*marks, OWN_ROW)} if work.is_command else {}
        if self._literal:  # The site expands `$NAME` in these, but not in a value.
            job = work.description
            environment = templates.filled(job.environment, self._literal)
            folder = job.working_directory and templates.filled(job.working_directory, self._literal)
            work = replace(work, description=replace(job, environment=environment, working_directory=folder))
            if not any(OWN_ROW.upper() in text for text in environment.values()):
                del self._literal[OWN_ROW]
        self._filler = templates.Filler(replace(work, inputs=()), [*marks, *self._literal.values()])

    @cached_property
    def suits_ranges(self) -> bool:
        return suits_ranges(self.template.work)

    def filled(self, values: Values) -> "Filled":
        return Filled(self, values, self.work(values))

    def work(self, values: Values) -> Work:
        """Raises `msgspec.ValidationError`."""
        texts = {**dict(zip(self._marks, values.columns, strict=False)), templates.OWN_KEY: values.key}
        if OWN_ROW in self._literal:
            row = {name: text for name, text in zip(self.template.names, values.columns, strict=False) if name}
            texts[OWN_ROW] = json.dumps(self.template.parameters or row, ensure_ascii=False)
        for mark, literal in self._literal.items():
            texts[literal] = texts[mark].replace("$", "$$")
        work, common = self._filler.fill(texts), self.template.work.inputs
        inputs = merged(common, values.inputs) if values.inputs else common
        return replace(work, inputs=inputs, description=values.description or work.description)


class Filled(NamedTuple):
    """A member's `Work`, and what it can be written out from again."""

    expander: Expander
    values: Values
    work: Work

    def changed(self, work: Work) -> "Filled | None":
        """None if more than its description has changed."""
        if replace(work, description=self.work.description) != self.work:
            return None
        return Filled(self.expander, replace(self.values, description=work.description), work)


def template_of(run: Run[Work], group: str) -> Template:
    """`group` is the uri of its sweep."""
    names = (*run.names, *[""] * len(run.columns))[: len(run.columns)]
    template = Template("", group, replace(run.template, member_inputs=()), names, run.values)
    return replace(template, key=hashlib.blake2b(msgspec.json.encode(template), digest_size=10).hexdigest())


def values_of(run: Run[Work], index: int, key: str) -> Values:
    own = run.template.member_inputs
    return Values(key, tuple([column.at(index) for column in run.columns]), own[index] if own else ())


def with_each_job(body: Work | GroupSpec, change: Callable[[Work], Work]) -> Work | GroupSpec:
    return change(body) if isinstance(body, Work) else with_jobs(body, change)


def with_runs(body: GroupSpec, change: Callable[[Run[Work]], Run[Work]]) -> GroupSpec:
    """As `with_jobs`, for a change that needs the values of a sweep. A node's job is given as a run of one."""
    if isinstance(body, Sweep):
        return replace(body, runs=tuple(map(change, body.runs)))
    nodes = (
        replace(
            each, job=each.job and change(Run(each.job)).template, group=each.group and with_runs(each.group, change)
        )
        for each in body.nodes
    )
    return replace(body, nodes=tuple(nodes))


def merged(*manifests: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
    """Of two entries of one name, the later counts."""
    return tuple({file.name: file for files in manifests for file in files}.values())


def for_a_client(work: Work) -> Work:
    """Without the submitter's variables, or the digest by which a job could ask for a recipe. Both may hold secrets."""
    work = replace(work, python=replace(work.python, files=())) if work.python else work
    return replace(work, origin=replace(work.origin, environment={})) if work.origin else work


def every_input(work: Work) -> tuple[InputFile, ...]:
    """Those of a job, or of all the members of a template."""
    return (*work.inputs, *work.software_files, *(file for files in work.member_inputs for file in files))

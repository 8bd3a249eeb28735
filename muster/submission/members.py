"""The jobs of a group: writing out one member's `Work` from its template, and changing them all."""

import json
from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from jdl import templates
from jdl.groups import Run, Sweep, with_jobs
from muster.messages.agent import GroupSpec
from muster.messages.jss import InputFile, Work

OWN_ROW: Final = "mstr0own0row"
"""In a command's variables, stands for the member's parameters as a JSON object."""


def member_work(run: Run[Work], index: int, key: str) -> Work:
    template, values = run.template, templates.values_at(run.columns, index)
    if template.member_folder:
        values[templates.OWN_KEY] = key
    if not (template.is_command or template.member_inputs):
        return templates.filled(template, values)
    work = templates.filled(replace(template, inputs=(), member_inputs=()), values)
    inputs = merged(template.inputs, template.member_inputs[index]) if template.member_inputs else template.inputs
    if not template.is_command:
        return replace(work, inputs=inputs)
    # The site expands `$NAME` in these, but not in a value.
    values[OWN_ROW] = json.dumps(run.parameters(index), ensure_ascii=False)
    literal, job = {mark: value.replace("$", "$$") for mark, value in values.items()}, template.description
    environment = templates.filled(job.environment, literal)
    folder = job.working_directory and templates.filled(job.working_directory, literal)
    return replace(
        work, inputs=inputs, description=replace(work.description, environment=environment, working_directory=folder)
    )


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


def without_environment(work: Work) -> Work:
    """For an answer to a client. The submitter's variables may hold secrets, and only the JSS needs them."""
    return replace(work, origin=replace(work.origin, environment={})) if work.origin else work


def every_input(work: Work) -> tuple[InputFile, ...]:
    """Those of a job, or of all the members of a template."""
    return (*work.inputs, *(file for files in work.member_inputs for file in files))

"""A sweep from a file whose members have many inputs in common and some of their own. The former are read once."""

import dataclasses
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

import jdl
from jdl import templates
from jdl.groups import Run
from jdl.templates import MARK
from muster.errors import InvalidJob
from muster.messages.work import InputFile, Work

_FEW = 8


def with_common_inputs(run: Run[jdl.Reading], work: Callable[[jdl.Reading], Work]) -> Run[Work] | None:
    """None if there is little to gain, or if the members differ in more. Each must then be read by itself."""
    job = run.template.description
    own = tuple(filter(MARK.search, job.input_sandbox))
    others = (job.executable, job.prologue, job.epilogue, job.proxy, job.token_file, *job.input_data, *job.input_names)
    others += (job.container_image, job.python_requirements)
    if run.values or any(map(jdl.is_url, own)) or any(MARK.search(each) for each in others if each):
        return None
    first = work(templates.member(run, 0))
    if len(first.inputs) <= _FEW or first.awaited:
        return None
    fixed = tuple(entry for entry in job.input_sandbox if entry not in own)
    alone = _changed(run.template, input_sandbox=own, stdin=None, ships_executable=False, prologue="", epilogue="")
    try:
        common = work(_changed(run.template, input_sandbox=fixed, stdin=None))
        members = [work(templates.member(replace(run, template=alone), index)) for index in range(run.count)]
    except InvalidJob:
        return None
    if any(each.python and each.python != common.python for each in members):  # Its own script has a block.
        return None
    taken = _tops(common.inputs) | {jdl.file_name(url) for url in fixed if jdl.is_url(url)}
    taken.update(job.input_names.values())
    for index, member in enumerate(members):
        tops, stdin = _tops(member.inputs), templates.filled(job.stdin, templates.values_at(run.columns, index))
        has_stdin = not stdin or stdin.startswith("/") or stdin in taken or jdl.file_name(stdin) in tops
        if not (has_stdin and taken.isdisjoint(tops) and member.linked.items() <= common.linked.items()):
            return None
    if {*first.inputs} != {
        *common.inputs,
        *members[0].inputs,
    } or first.description.flavour != common.description.flavour:
        return None
    template = replace(
        first,
        description=replace(common.description, input_sandbox=job.input_sandbox, stdin=job.stdin),
        inputs=common.inputs,
        member_inputs=tuple(each.inputs for each in members),
    )
    return Run(template, run.count, run.columns, run.names)


def _changed(reading: jdl.Reading, **fields: Any) -> jdl.Reading:
    return dataclasses.replace(reading, description=replace(reading.description, **fields))


def _tops(files: tuple[InputFile, ...]) -> set[str]:
    return {file.name.partition("/")[0] for file in files}

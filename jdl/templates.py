"""Sweep templates: jobs that differ only in some words are read once, and filled in one at a time."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, Generic, TypeVar

import msgspec

from jdl.errors import JDLError, Source
from jdl.groups import MAX_MEMBERS, MAX_SWEEP, Column, D, Graph, Run, Sweep
from jdl.reading import Reading

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)

OWN_ID: Final = "mstr0own0id"
"""Stands for the number of the submission, which only the agent knows, in a description that is `numbered`."""

OWN_KEY: Final = "mstr0own0key"
"""Stands for the end of a member's id."""
OWN_ROW: Final = "mstr0own0row"
"""In a command's variables, stands for the member's parameters as a JSON object."""
MARK: Final = re.compile(r"mstr[0-9]+prm")
_PLAIN = re.compile(r"(?:-(?=[0-9]))?[A-Za-z0-9_][A-Za-z0-9_.+/-]*")


def mark(column: int) -> str:
    """What stands for a column in a template: a word that every reader passes through unchanged."""
    return f"mstr{column}prm"


def as_glob(text: str) -> str:
    """A template's file name as the glob that fits it in every job."""
    return MARK.sub("*", text)


def filled(template: T, values: Mapping[str, str]) -> T:
    """A copy of a struct, with each of these marks replaced wherever it stands in its text."""
    if not values:
        return template
    escaped = {name.encode(): msgspec.json.encode(value)[1:-1] for name, value in values.items()}
    content = re.sub(b"|".join(escaped), lambda found: escaped[found[0]], msgspec.json.encode(template))
    return msgspec.json.decode(content, type=type(template))


class Filler(Generic[S]):
    """As `filled`, for many copies of one struct. The fields that have no mark are shared, and cost nothing."""

    def __init__(self, template: S, marks: Sequence[str]) -> None:
        self._template = template
        self._parts: dict[str, Filler[msgspec.Struct]] = {}
        self._texts: dict[str, tuple[str, Callable[[str], object]]] = {}
        pattern = re.compile("|".join(marks))
        for name, decode in _decoders(type(template)).items() if marks else ():
            if not (value := getattr(template, name)):
                continue
            text, count = pattern.subn(r"%(\g<0>)s", msgspec.json.encode(value).decode().replace("%", "%%"))
            if count and isinstance(value, msgspec.Struct):
                self._parts[name] = Filler(value, marks)
            elif count:
                self._texts[name] = text, decode

    def fill(self, values: Mapping[str, str]) -> S:
        return self._fill({name: msgspec.json.encode(value)[1:-1].decode() for name, value in values.items()})

    def _fill(self, escaped: dict[str, str]) -> S:
        fields: dict[str, object] = {name: part._fill(escaped) for name, part in self._parts.items()}
        for name, (text, decode) in self._texts.items():
            try:
                fields[name] = decode(text % escaped)
            except msgspec.ValidationError as error:
                raise msgspec.ValidationError(f"{name}: {error}") from None
        return msgspec.structs.replace(self._template, **fields)


@functools.cache
def _decoders(kind: type[msgspec.Struct]) -> dict[str, Callable[[str], Any]]:
    return {field.name: msgspec.json.Decoder(field.type).decode for field in msgspec.structs.fields(kind)}


def values_at(columns: Sequence[Column], index: int) -> dict[str, str]:
    return {mark(number): column.at(index) for number, column in enumerate(columns)}


def member(run: Run[Reading], index: int) -> Reading:
    return replace(run.template, description=filled(run.template.description, values_at(run.columns, index)))


def first_jobs(body: Sweep[D] | Graph[D] | D | None) -> Iterator[D]:
    """As `stated_jobs`, but for each template the first job that it makes."""
    if isinstance(body, Sweep):
        for run in body.runs:
            template, values = run.template, values_at(run.columns, 0)
            if isinstance(template, Reading):
                yield replace(template, description=filled(template.description, values))
            else:
                yield filled(template, values)
    elif isinstance(body, Graph):
        yield from (job for node in body.nodes for job in first_jobs(node.job or node.group))
    elif body:
        yield body


def read_runs(
    count: int,
    columns: Sequence[Column],
    read: Callable[[Sequence[str]], Reading],
    source: Source,
    offset: int,
    names: Sequence[str] = (),
) -> list[Run[Reading]]:
    """The runs of a sweep, given how to `read` one job from a value for each column.

    That is one template if reading the marks and then filling them in gives what reading the values gives.
    Where it does not, as when a parameter is a number of CPUs, each job is read by itself.
    """
    if not 0 < count <= MAX_SWEEP:
        raise source.error(offset, f"this makes {count:,} jobs; a sweep may have from 1 to {MAX_SWEEP:,}")

    def read_at(index: int) -> Reading:
        return read([column.at(index) for column in columns])

    def alone(index: int) -> Run[Reading]:
        values = Run(first, count, tuple(columns), tuple(names)).parameters(index)
        return Run(read_at(index) if index else first, values=values)

    first = read_at(0)
    if count == 1:
        return [alone(0)]
    try:
        template = read([mark(number) for number in range(len(columns))])
        run = Run(replace(template, warnings=first.warnings), count, tuple(columns), tuple(names))
        if all(
            member(run, index) == replace(read_at(index), warnings=first.warnings) for index in _indexes_to_check(run)
        ):
            return [run]
    except (JDLError, msgspec.ValidationError):
        pass
    if count > MAX_MEMBERS:
        message = f"a sweep whose parameters change more than words may have {MAX_MEMBERS:,} jobs, not {count:,}"
        raise source.error(offset, f"{message}; split it, or use its parameters only in arguments and file names")
    return list(map(alone, range(count)))


def _indexes_to_check(run: Run[Reading]) -> Iterator[int]:
    """The jobs that a template could get wrong: those at the ends, and any with a value that is no plain word."""
    yield from (0, 1, run.count - 1)
    for column in run.columns:
        odd = {value: place for place, value in enumerate(column.values) if not _PLAIN.fullmatch(value)}
        yield from (index for place in odd.values() if (index := place * column.stride) < run.count)

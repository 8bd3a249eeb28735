"""Reads parameter sweeps. The Assignments of one go in step, a nested one multiplies, and siblings add."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Final, NamedTuple

from msgspec.structs import replace

from jdl.errors import JDLError
from jdl.groups import MAX_NESTING, MAX_SWEEP, Column, Run
from jdl.jsdl.draft import Note
from jdl.jsdl.job import read_description
from jdl.jsdl.loops import Piece, column_of, read_function
from jdl.jsdl.tree import Node
from jdl.jsdl.xpath import Finder, Span
from jdl.reading import Reading
from jdl.templates import mark, read_runs

MAX_BLOCKS: Final = 2000
MAX_WORK: Final = 1_000_000
"""The most elements read in all, a hundred characters of text counting as one."""

_LOOKED_UP = {"operatingsystemname", "cpuarchitecturename", "spmdvariation", "filesystemname"}
"""The text of these elements is looked up in a table. A mark is in none, and would pass for some unknown name."""


class Parameter(NamedTuple):
    spans: list[Span]
    column: Column


class Block(NamedTuple):
    """Jobs over which each parameter has one `Column`."""

    jobs: int
    parameters: list[Parameter]
    sweep: Node


class SweepReader:
    def __init__(self, definition: Node, description: Node, notes: list[Note]) -> None:
        self._notes = notes
        self._description = description
        self._finder = Finder(definition, description)
        self._size = sum(1 + len(node.raw) // 100 for node in description.descendants())
        self._work = 0

    def runs(self, sweeps: list[Node]) -> list[Run[Reading]]:
        blocks = self._siblings(sweeps, depth=1)
        if (count := sum(block.jobs for block in blocks)) > MAX_SWEEP:
            raise sweeps[0].error(f"this makes {count:,} jobs; a sweep may have from 1 to {MAX_SWEEP:,}")
        return [run for block in blocks for run in self._runs_of(block)]

    def _siblings(self, sweeps: list[Node], depth: int) -> list[Block]:
        blocks = []
        for sweep in sweeps:
            for block in self._blocks(sweep, depth):
                blocks.append(block)
                if len(blocks) > MAX_BLOCKS:
                    raise sweep.error(f"Sweeps and Exceptions may cut a job into {MAX_BLOCKS:,} parts; split the file")
        return blocks

    def _blocks(self, sweep: Node, depth: int) -> Iterator[Block]:
        if depth > MAX_NESTING:
            raise sweep.error(f"Sweeps may be nested {MAX_NESTING} deep")
        if not (assignments := sweep.all("Assignment")):
            raise sweep.error("this Sweep has no Assignment; add one, or remove it")
        targets = [self._spans(assignment) for assignment in assignments]
        functions = [self._function(assignment) for assignment in assignments]
        ends = [list(accumulate(map(len, pieces))) for pieces in functions]
        for assignment, (*_, length) in zip(assignments, ends, strict=True):
            if length != ends[0][-1]:
                message = f"this Assignment has {length:,} values and the first has {ends[0][-1]:,}"
                raise assignment.error(f"{message}; make them equal, or nest a Sweep to get every combination")
        inner = self._siblings(sweep.all("Sweep"), depth + 1) or [Block(1, [], sweep)]
        for start, stop in pairwise(sorted({0}.union(*ends))):
            columns = [column_of(pieces, each, start, stop) for pieces, each in zip(functions, ends, strict=True)]
            for block in inner:
                if (count := (stop - start) * block.jobs) > MAX_SWEEP:
                    raise sweep.error(f"this makes {count:,} jobs; a sweep may have from 1 to {MAX_SWEEP:,}")
                own = [Parameter(s, replace(c, stride=block.jobs)) for s, c in zip(targets, columns, strict=True)]
                self._spend(len(own) + len(block.parameters), sweep)
                yield Block(count, own + block.parameters, sweep)

    def _function(self, assignment: Node) -> list[Piece]:
        pieces = read_function(assignment)
        self._spend(sum(len(piece) for piece in pieces if not isinstance(piece, range)), assignment)
        return pieces

    def _spans(self, assignment: Node) -> list[Span]:
        for files in assignment.all("FileSweep"):
            raise files.refusal("FileSweep", "sweep an Argument, and let the job put it into its files")
        if not (parameters := assignment.all("DocumentNode", "Parameter")):
            raise assignment.error("this Assignment has no DocumentNode; say what its values replace")
        spans = []
        for parameter in parameters:
            bound = parameter.all("NamespaceBinding")
            bindings = {each.needed_attribute("prefix").text: each.needed_attribute("ns").text for each in bound}
            match = parameter.stated("Match") or parameter  # Drafts of the standard had the XPath in a Parameter.
            if not match.text.strip():
                raise parameter.error(f"this {parameter.name} has no Match; give the XPath of what is swept")
            span = self._finder.find(match, bindings)
            if span.start > (length := len(span.node.raw)):
                message = f"this Match has no effect: it starts at {span.start + 1}, in a text of {length} characters"
                self._notes.append((match.offset, message))
            else:
                spans.append(span._replace(end=length if span.end is None else min(span.end, length)))
        return spans

    def _runs_of(self, block: Block) -> list[Run[Reading]]:
        cuts: dict[Node, list[tuple[int, int, int]]] = {}
        for number, parameter in enumerate(block.parameters):
            for node, start, end in parameter.spans:
                cuts.setdefault(node, []).append((start, end or 0, number))
        for node, places in cuts.items():
            places.sort()
            if any(after[0] < before[1] or after[:2] == before[:2] for before, after in pairwise(places)):
                raise node.error(f"two Matches replace the same text of this {node.name}; keep them apart")

        sweep, columns = block.sweep, [parameter.column for parameter in block.parameters]
        marks = [mark(number) for number in range(len(columns))]
        titles = [f"parameter{number}" for number, _ in enumerate(columns, 1)]

        def read(values: Sequence[str]) -> Reading:
            if values == marks and any(node.name.lower() in _LOOKED_UP for node in cuts):
                raise sweep.error("no template can stand for these jobs")
            self._spend(self._size + sum(len(values[cut[2]]) for each in cuts.values() for cut in each) // 100, sweep)
            originals = {node: node.raw for node in cuts}
            for node, places in cuts.items():
                kept = zip([0, *(end for _, end, _ in places)], places, strict=False)
                changed = "".join(node.raw[done:start] + values[number] for done, (start, _, number) in kept)
                node.raw = changed + node.raw[places[-1][1] :]
            try:
                return read_description(self._description)
            finally:
                for node, raw in originals.items():
                    node.raw = raw

        if block.jobs * self._size > MAX_WORK:  # Then only a template will do, and it is better to know at once.
            read([column.at(0) for column in columns])
            try:
                read(marks)
            except JDLError:
                raise _too_much(sweep) from None
        return read_runs(block.jobs, columns, read, sweep.source, sweep.offset, titles)

    def _spend(self, work: int, node: Node) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise _too_much(node)


def _too_much(node: Node) -> JDLError:
    advice = "split it, or sweep only arguments and file names, with LoopInteger or plain words"
    return node.error(f"to read this sweep takes more than {MAX_WORK:,} elements and values; {advice}")

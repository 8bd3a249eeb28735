"""Reads the attributes of a collection or a gLite DAG itself, and joins its jobs into a graph."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from msgspec import structs

from jdl import disk
from jdl.classad.evaluator import evaluate
from jdl.classad.syntax import Binding, Record, by_name
from jdl.errors import JDLError, Source, quoted, suggestion
from jdl.glite import converters as to
from jdl.glite.attributes import canonical
from jdl.glite.groups.dependencies import Link, Order
from jdl.glite.groups.inheritance import MOST_CHARACTERS, TOO_MUCH, OutputReference, Root, inherit, only_quoted
from jdl.glite.groups.nodes import Attributes, Entry, entries, retry_count
from jdl.glite.lint import check_expressions
from jdl.groups import Graph, Import, Node, Sweep
from jdl.member_ids import Siblings
from jdl.reading import Reading

Body = Reading | Sweep[Reading] | Graph[Reading]

_NODE_DEFAULTS = {"defaultnoderetrycount": "RetryCount", "defaultnodeshallowretrycount": "ShallowRetryCount"}
_OWN = frozenset({"type", "nodes", "dependencies", "max_running_nodes", "node_retry_count", "node_type", "jobname"})


class Member(NamedTuple):
    body: Body
    wanted: Sequence[OutputReference]


class Outline:
    """All that can be known of a group before its jobs are read."""

    def __init__(self, written: Sequence[Binding], source: Source, folder: Path) -> None:
        nodes = by_name(written)["nodes"]
        self.entries = entries(nodes, source)
        self.base = _base(self.entries, folder)
        """The folder that the group's paths start from, relative to the folder of its file."""
        # gLite takes the dependencies and the retry counts among the nodes too.
        inner = nodes.expression.bindings.values() if isinstance(nodes.expression, Record) else ()
        bindings = [*written, *(each for each in inner if not isinstance(each.expression, Record))]
        self._source = source
        self._stated = Attributes(bindings, source)
        self._order = Order([entry.key for entry in self.entries], source)
        for binding in bindings:
            if binding.name.lower() == "dependencies":
                self._order.declare(binding)
        defaults = [
            b._replace(name=_NODE_DEFAULTS[b.name.lower()]) for b in bindings if b.name.lower() in _NODE_DEFAULTS
        ]
        kept = _OWN.union(_NODE_DEFAULTS, () if any(entry.file for entry in self.entries) else only_quoted(bindings))
        others = [binding for binding in bindings if canonical(binding.name) not in kept]
        self.root = Root(bindings, inherit(others, defaults), source)
        check_expressions(by_name(self.root.inheritance), source)
        self._outputs: dict[int, Sequence[str]] = {}
        self._imported = 0

    def graph(self, members: Sequence[Member]) -> Graph[Reading]:
        retries = self._stated.get("node_retry_count", retry_count, 0)
        nodes, links, siblings = [], [], Siblings(entry.key for entry in self.entries)
        for place, (entry, (body, wanted)) in enumerate(zip(self.entries, members, strict=True)):
            if not isinstance(body, Reading) and (clash := siblings.clash(entry.key, body)):
                raise self._source.error(entry.offset, clash)
            imports = tuple(dict.fromkeys(each for want in wanted for each in self._imports(want, entry, members)))
            links += [Link(parent, place, entry.offset) for parent in dict.fromkeys(each.node for each in imports)]
            node = Node[Reading](
                entry.key,
                job=body if isinstance(body, Reading) else None,
                group=None if isinstance(body, Reading) else body,
                imports=imports,
                pre=entry.script("pre"),
                post=entry.script("post"),
                retries=entry.own.get("node_retry_count", retry_count, retries),
            )
            nodes.append(_moved(node, self.base) if self.base else node)
        self._order.imply(links)
        edges = self._order.edges()
        name = self._stated.get("jobname", to.text, "")
        most = self._stated.get("max_running_nodes", retry_count, 0)
        return Graph(self._kind(ordered=bool(edges)), tuple(nodes), edges, name, most)

    def _kind(self, ordered: bool) -> Literal["collection", "dag"]:
        kind = self._stated.get("type", to.text, "").strip().lower()
        if kind == "dag" or (not kind and (ordered or isinstance(self._stated.names["nodes"].expression, Record))):
            return "dag"
        if kind in ("collection", "") and not ordered:
            return "collection"
        if kind == "collection":
            message = 'the nodes of a collection cannot depend on one another; write Type = "dag"'
        else:
            advice = suggestion(kind, ("dag", "collection")) or '; write "collection" or "dag"'
            message = f"with Nodes, Type cannot be {quoted(kind)}{advice}"
        raise self._source.error(self._stated.names["type"].offset, message)

    def _imports(self, want: OutputReference, entry: Entry, members: Sequence[Member]) -> Iterator[Import]:
        parent = self._order.place_of(want.node, entry.offset)
        body, taker = members[parent].body, f"the node {quoted(entry.key)} takes"
        if not isinstance(body, Reading):
            raise self._source.error(entry.offset, f"{taker} the outputs of {quoted(want.node)}, which is not one job")
        if parent not in self._outputs:
            self._outputs[parent] = _outputs_as_listed(body)
        outputs = self._outputs[parent]
        chosen = outputs if want.entry is None else outputs[want.entry : want.entry + 1]
        if not any(chosen):
            what = "the outputs" if want.entry is None else f"output {want.entry}, counted from 0,"
            message = f"{taker} {what} of {quoted(want.node)}, whose OutputSandbox lists {len(outputs)}"
            raise self._source.error(entry.offset, message)
        self._imported += sum(len(pattern) + 16 for pattern in chosen)
        if self._imported > MOST_CHARACTERS:
            raise self._source.error(entry.offset, TOO_MUCH)
        return (Import(parent, pattern) for pattern in chosen if pattern.strip())


def _outputs_as_listed(reading: Reading) -> Sequence[str]:
    """Repeats and empty names count as places in the list."""
    job = reading.description
    try:
        listed = to.texts(evaluate(job.attributes.get("outputsandbox", "{}")))
    except (to.InvalidValue, JDLError):
        return job.output_sandbox
    return [*listed, *sorted(set(job.output_sandbox) - set(listed))]


def _base(nodes: Sequence[Entry], folder: Path) -> str:
    """gLite starts every path from where it is run. A `jobs/all.jdl` that names `jobs/a.jdl` was run from above."""
    file = next((entry.file for entry in nodes if entry.file), "")
    if not file or disk.exists(folder / file):
        return ""
    here, parts = Path(os.path.abspath(folder)).parts, PurePosixPath(file).parts
    for shared in range(1, len(parts)):
        if here[-shared:] == parts[:shared] and disk.exists(folder.joinpath(*parts[shared:])):
            return "/".join([".."] * shared)
    return ""


def _moved(node: Node[Reading], base: str) -> Node[Reading]:
    """A node whose paths start from `base`."""

    def moved(reading: Reading) -> Reading:
        return replace(reading, folder=posixpath.join(base, reading.folder).rstrip("/"))

    match node.group:
        case Graph() as graph:
            return structs.replace(
                node, group=structs.replace(graph, nodes=tuple(_moved(n, base) for n in graph.nodes))
            )
        case Sweep() as sweep:
            runs = tuple(structs.replace(run, template=moved(run.template)) for run in sweep.runs)
            node = structs.replace(node, group=structs.replace(sweep, runs=runs))
    if node.pre or node.post or node.deferred:
        node = structs.replace(node, folder=posixpath.join(base, node.folder).rstrip("/"))
    return structs.replace(node, job=moved(node.job)) if node.job else node

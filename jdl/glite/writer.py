"""Writes any document as JDL."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from jdl import urls
from jdl.classad.syntax import Binding, Expression, List, Literal, Record, Reference, Select, Subscript
from jdl.document import Document
from jdl.errors import JDLError, quoted
from jdl.glite.groups.graphs import Body
from jdl.glite.groups.nodes import NODE_ATTRIBUTES
from jdl.glite.job_writer import job_record, record_of, sweep_record
from jdl.groups import Graph, Import, Node, Script, with_jobs
from jdl.reading import Reading
from jdl.slurm.conversion import losses
from jdl.templates import member

_WIDTH = 100
_PLAIN_NODE = Node[Reading]("-")
_REFUSED_IN_NODES = {
    "pre_skip": "PRE_SKIP",
    "unless_exit": "UNLESS-EXIT",
    "abort_on": "ABORT-DAG-ON",
    "done": "DONE",
    "final": "FINAL",
    "folder": "DIR",
}
_CLUSTER = re.compile(r"\$\((?:Cluster|ClusterId|JobId)\b", re.IGNORECASE)
_RUN_TIME_MACRO = re.compile(
    r"\$\((RETRY|MAX_RETRIES|DAG_STATUS|FAILED_COUNT|DAGManJobId|DAG_PARENT_NAMES)\b|(DAGNodeRetry|DAGParentNodeNames)",
    re.IGNORECASE,
)
_DEFERRED = (
    "JDL reads the file and the inputs of every node when the DAG is submitted, not when the node's turn comes; "
    "keep the result beside the original, and name any input that comes from a parent in the node's InputSandbox"
)


def write_jdl(document: Document) -> tuple[str, list[str]]:
    """The text, and warnings on what JDL cannot say. What it cannot do without is a `JDLError`."""
    body, lost = document.body, losses(document, "JDL")
    writer = _Writer(document.file or "the DAG")
    texts = {reading.source.text for reading in document.previews} if document.language == "dagman" else set()
    writer.check_fixed(texts)
    writer.reads_cluster = any(map(_CLUSTER.search, texts))
    body = writer.deliverable(body) if isinstance(body, Reading) else with_jobs(body, writer.deliverable)
    text = _laid_out(writer.body(body)).replace("\u00a0", "\\240")  # Unescaped, it would be read as a plain space.
    return text + "\n", [*writer.warnings, *lost]


class _Writer:
    def __init__(self, file: str) -> None:
        self.warnings: dict[str, None] = {}
        self.reads_cluster = False
        """Whether the description of any node of a DAGMan file reads `$(Cluster)`."""
        self._file = file

    def check_fixed(self, texts: Iterable[str]) -> None:
        """Refuse macros that are known only at run time: in JDL a node's file is read once, at submission."""
        for found in filter(None, map(_RUN_TIME_MACRO.search, texts)):
            raise self._refusal(f"give a node {found[1] or found[2]}, which is known only when its turn comes")

    def deliverable(self, reading: Reading) -> Reading:
        """The job without the destinations to which nothing can be sent."""
        wanted = reading.description.output_destinations
        kept = {entry: url for entry, url in wanted.items() if not urls.fault(url)}
        for entry in sorted(wanted.keys() - kept.keys()):
            self._warn(f"{quoted(entry)} is kept for `muster output`, and not sent on: {urls.fault(wanted[entry])}")
        return replace(reading, description=structs.replace(reading.description, output_destinations=kept))

    def body(self, body: Body) -> Record:
        if isinstance(body, Reading):
            return job_record(body)
        if isinstance(body, Graph):
            return self._graph(body)
        if len(body.runs) == 1:
            return sweep_record(body.runs[0])
        self._warn("the jobs of this sweep differ in more than words, so it is written as a collection")
        parts = [sweep_record(run) if run.count > 1 else job_record(member(run, 0)) for run in body.runs]
        return record_of(
            Type="collection", JobName=body.name or None, Nodes=List([_as_node(part, []) for part in parts])
        )

    def _graph(self, graph: Graph[Reading]) -> Record:
        if graph.environment:
            raise self._refusal("set variables for the scripts of a DAG (ENV)")
        sizes = Counter(node.category for node in graph.nodes)
        limits = [limit for category, limit in graph.limits.items() if limit < sizes[category]]
        if limits:
            self._warn("JDL has no limits by category (MAXJOBS), so the lowest is written as one for all nodes")
        if len({node.key.lower() for node in graph.nodes}) < graph.size:
            raise self._refusal("tell apart nodes whose names differ only in case")
        outputs = [{name: place for place, name in enumerate(_outputs(node))} for node in graph.nodes]
        nodes: Expression
        records = (self._node(node, place, graph, outputs) for place, node in enumerate(graph.nodes))
        if graph.kind == "dag":
            nodes = Record.of(Binding(node.key, record) for node, record in zip(graph.nodes, records, strict=True))
        else:
            nodes = List(list(records))

        def side(places: Sequence[int]) -> Expression:
            names = [Reference(graph.nodes[place].key) for place in places]
            return names[0] if len(names) == 1 else List(names)

        return record_of(
            Type=graph.kind,
            JobName=graph.name or None,
            max_running_nodes=min(filter(None, (graph.max_running, *limits)), default=None),
            Nodes=nodes,
            Dependencies=[[side(each.parents), side(each.children)] for each in graph.edges] or None,
        )

    def _node(
        self, node: Node[Reading], place: int, graph: Graph[Reading], outputs: Sequence[dict[str, int]]
    ) -> Record:
        for field, name in _REFUSED_IN_NODES.items():
            if getattr(node, field) != getattr(_PLAIN_NODE, field):
                raise self._refusal(f"say {name}, which the node {quoted(node.key)} has")
        if node.priority:
            self._warn("JDL has no PRIORITY for nodes, so they start in another order; give their jobs a Priority")
        named = graph.kind == "collection" and node.key != str(place)
        own = [
            *record_of(NodeName=node.key if named else None, node_retry_count=node.retries or None).bindings.values(),
            *self._script("pre", node.pre),
            *self._script("post", node.post),
        ]
        if deferred := node.deferred:
            if deferred.text is not None:
                raise self._refusal(f"hold the submit description that is written within the node {quoted(node.key)}")
            self._warn(_DEFERRED)
            self.check_fixed([*deferred.macros.values(), *deferred.defaults.values()])
            defaults = {"JOB": node.key, "DAG_NODE_NAME": node.key}
            if self.reads_cluster or any(map(_CLUSTER.search, (deferred.macros | deferred.defaults).values())):
                defaults["Cluster"] = f"$(Cluster){place:0{len(str(graph.size))}}"  # Each node has its own.
            defaults |= deferred.defaults
            file = record_of(file=deferred.file, Macros=deferred.macros or None, DefaultMacros=defaults)
            return Record.of([*file.bindings.values(), *own])
        if (body := node.job or node.group) is None:
            raise self._refusal(f"say NOOP, which the node {quoted(node.key)} has")
        record = self.body(body)
        if node.imports:
            listed = record.bindings["inputsandbox"].expression.children() if "inputsandbox" in record.bindings else []
            inputs = [*listed, *(self._import(each, graph, outputs[each.node]) for each in node.imports)]
            record = Record({**record.bindings, "inputsandbox": Binding("InputSandbox", List(inputs))})
        return _as_node(record, own, wrapped=graph.kind == "dag")

    def _script(self, when: str, script: Script | None) -> Iterator[Binding]:
        if script is None:
            return
        if script.defer_code is not None:
            raise self._refusal("say DEFER of a script")
        if script.log:
            self._warn("JDL has no DEBUG file for scripts, so their output is not kept there")
        yield from record_of(**{when: script.argv[0], f"{when}_arguments": script.argv[1:] or None}).bindings.values()

    def _import(self, wanted: Import, graph: Graph[Reading], outputs: dict[str, int]) -> Expression:
        parent = graph.nodes[wanted.node].key
        if wanted.pattern not in outputs:
            raise self._refusal(f"take {quoted(wanted.pattern)} from {quoted(parent)}, whose OutputSandbox lacks it")
        sandbox: Expression = Reference("root")
        for name in ("nodes", parent, "description", "OutputSandbox"):
            sandbox = Select(sandbox, name)
        return Subscript(sandbox, Literal(outputs[wanted.pattern]))

    def _warn(self, message: str) -> None:
        self.warnings[message] = None

    def _refusal(self, what: str) -> JDLError:
        return JDLError(f"JDL cannot {what}; remove that, or submit the original", self._file)


def _as_node(description: Record, own: Sequence[Binding], wrapped: bool = False) -> Record:
    if wrapped or any(name.lower() in description.bindings for name in NODE_ATTRIBUTES):
        return Record.of([*own, Binding("description", description)])
    return Record.of([*own, *description.bindings.values()])


def _outputs(node: Node[Reading]) -> Sequence[str]:
    return node.job.description.output_sandbox if node.job else ()


def _laid_out(expression: Expression) -> str:
    """A record has an attribute on each line, and a list that is long or holds records an item."""
    if isinstance(expression, Record):
        lines = map(_statement, expression.bindings.values())
        return "[\n" + _indented("\n".join(lines)) + "\n]"
    if isinstance(expression, List) and (
        any(isinstance(item, Record) for item in expression.items) or len(str(expression)) > _WIDTH
    ):
        return "{\n" + _indented(",\n".join(map(_laid_out, expression.items))) + "\n}"
    return str(expression)


def _statement(binding: Binding) -> str:
    if binding.name in ("Macros", "DefaultMacros") and len(str(binding)) <= _WIDTH:
        return f"{binding};"
    return f"{Reference(binding.name)} = {_laid_out(binding.expression)};"


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")

"""Reads a DAGMan file into a graph. A node's description is read when the node is ready; here it is previewed."""

import posixpath
import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from jdl import disk
from jdl.condor.dagman.files import DagFiles
from jdl.condor.dagman.nodes import NodeDraft
from jdl.condor.dagman.outline import Outline
from jdl.condor.lines import Absent, Block, Lines, descend, load
from jdl.condor.recognition import recognise
from jdl.condor.submit import read_block
from jdl.cycles import describe_cycle, find_cycle
from jdl.document import Document, Reader, Setting
from jdl.errors import JDLError, quoted
from jdl.groups import MAX_SWEEP, Deferred, Graph, Node, Sweep, stated_jobs
from jdl.member_ids import Siblings
from jdl.reading import Reading

_PREVIEW_MACROS = dict.fromkeys(("RETRY", "MAX_RETRIES", "DAG_STATUS", "FAILED_COUNT"), "0")
_PREVIEW_MACROS |= dict.fromkeys(("Cluster", "ClusterId", "DAGManJobId"), "1") | {"DAG_PARENT_NAMES": ""}
_VARYING_COUNT = re.compile(r"^[^\S\n]*+(?:(?:queue|if|elif)\b.*\$|include\b)", re.IGNORECASE | re.MULTILINE)
_SETS_JOB = re.compile(r"^[^\S\n]*+(?:job\s*@?=|queue\b.*[\s,]job[\s,]|include\b)", re.IGNORECASE | re.MULTILINE)
_PREVIEW_STEPS = 10
_MOST_MISSING = 20
_TOO_SOON = "the node fails unless an earlier node or a script writes what it lacks"

_Group = Sweep[Reading] | Graph[Reading] | None


def read_dagman(text: str, file: str, setting: Setting, read_node: Reader) -> Document:
    reader = _Reader(DagFiles(setting.environment), read_node)
    graph = reader.graph(Block.whole(text, file), setting.folder, setting.within, "")
    return Document("dagman", graph, tuple(reader.files.warnings), tuple(reader.previews))


class _Reader:
    """Reads a DAG, and previews the descriptions and sub-DAGs that it names."""

    def __init__(self, files: DagFiles, read_node: Reader) -> None:
        self.files = files
        self._read_node = read_node
        self.previews: list[Reading] = []
        self._blocks: dict[tuple[Path, str, str], Block | None] = {}
        self._traits: dict[Hashable, tuple[bool, bool]] = {}
        """For each description: whether its count may vary, and whether it may set `JOB`."""
        self._bodies: dict[Hashable, tuple[int, _Group]] = {}
        self._missing = 0
        self._reported: set[str] = set()

    def graph(self, block: Block, folder: Path, within: tuple[Path, ...], seen_as: str) -> Graph[Reading]:
        """`seen_as` is `folder` as seen from that of the outermost DAG."""
        outline = Outline(block, folder, within, self.files)
        if not outline.nodes:
            raise block.source.error(0, 'the DAG has no nodes; declare one: "JOB name file"')
        if cycle := find_cycle(len(outline.nodes), outline.edges):
            raise outline.edge_lines[cycle[1]].error(describe_cycle([outline.nodes[node].key for node in cycle[0]]))
        nodes: list[Node[Reading]] = []
        jobs, siblings = 0, Siblings(draft.key for draft in outline.nodes)
        for draft in outline.nodes:
            deferred, group = (None, None) if draft.noop else self._deferred(draft, folder, within, seen_as)
            if group and (clash := siblings.clash(draft.key, group)):
                raise draft.line.error(clash)
            nodes.append(Node(draft.key, deferred=deferred, folder=draft.folder, **draft.fields))
            if (jobs := jobs + (deferred.jobs if deferred else 1)) > MAX_SWEEP:
                raise draft.line.error(f"a DAG may hold {MAX_SWEEP:,} jobs in all; split it")
        return Graph(
            "dag",
            tuple(nodes),
            tuple(outline.edges),
            max_running=outline.max_running,
            limits=outline.limits,
            environment=outline.environment,
        )

    def _deferred(
        self, node: NodeDraft, folder: Path, within: tuple[Path, ...], seen_as: str
    ) -> tuple[Deferred, _Group]:
        block = None if node.fields.get("done") else node.inline or self._file(node, folder)
        identity = block, node.folder
        is_first = identity not in self._traits
        if is_first:
            text = block.text if block else ""
            self._traits[identity] = bool(_VARYING_COUNT.search(text)), bool(_SETS_JOB.search(text))
        varies, sets_job = self._traits[identity]
        macros, defaults = (node.macros(overriding, sets_job) for overriding in (True, False))
        jobs, group = 1, None
        if block:
            known = _PREVIEW_MACROS | {"JOB": node.key, "DAG_NODE_NAME": node.key} | defaults
            # Nodes that share a description are previewed once, unless their variables may change its count.
            key = identity, (*known.items(), *macros.items()) if varies else ()
            if key not in self._bodies:
                setting = Setting(folder / node.folder, macros, known, within, self.files.environment)
                try:
                    document = self._preview(node, block, setting, posixpath.join(seen_as, node.folder), is_first)
                    self._bodies[key] = document.jobs, None if isinstance(document.body, Reading) else document.body
                except Absent as absent:
                    self._bodies[key] = 1, None
                    self._report([f"{absent}; {_TOO_SOON}"])
            jobs, group = self._bodies[key]
        if node.inline:
            source, start = node.inline.source, node.inline.start
            return Deferred(source.file, macros, defaults, node.inline.text, source.position(start)[0], jobs), group
        return Deferred(node.file, macros, defaults, jobs=jobs), group

    def _file(self, node: NodeDraft, folder: Path) -> Block | None:
        """A node's description, unless it is still to be written."""
        key = folder, node.folder, node.file
        if key not in self._blocks:
            path = folder / node.folder / node.file
            block = load(path, node.line) if disk.exists(path) else None
            is_blank = not block or all(line.text.lower() == "queue" for line in Lines(block))
            self._blocks[key] = None if is_blank else block
            if is_blank:
                self._note_missing(node, "describes no job" if block else "does not exist")
        return self._blocks[key]

    def _note_missing(self, node: NodeDraft, fault: str) -> None:
        self._missing += 1
        if self._missing <= _MOST_MISSING:
            self.files.warn(node.line, f"{quoted(node.file)} {fault} yet; {_TOO_SOON}")
        elif self._missing == _MOST_MISSING + 1:
            self.files.warn(node.line, "more files are still to be written, and are not listed")

    def _preview(self, node: NodeDraft, block: Block, setting: Setting, seen_as: str, is_first: bool) -> Document:
        self.files.spend(_PREVIEW_STEPS + (block.end - block.start) // 1000, node.line)
        if not node.inline:
            setting = replace(setting, within=descend(setting.within, Path(block.source.file), node.line))
            if recognise(block.text) == "dagman":
                graph = self.graph(block, setting.folder, setting.within, seen_as)
                return Document("dagman", graph)
        try:
            if node.inline:
                document = read_block(block, setting)
            else:
                document = self._read_node(block.text, block.source.file, setting)
        except JDLError as error:
            raise type(error)(
                f"{error.message} (in the node {node.key})", error.file, error.line, error.column
            ) from None
        self._report(document.warnings)
        body = document.body
        readings = [*stated_jobs(body), *document.previews]
        self.files.spend(_PREVIEW_STEPS * (len(readings) - 1), node.line)
        if is_first:
            self.previews += (
                replace(each, folder=posixpath.join(seen_as, each.folder).removesuffix("/")) for each in readings
            )
        return document

    def _report(self, warnings: Iterable[str]) -> None:
        """A thousand descriptions tend to share their faults, so each is reported at its first place only."""
        for warning in warnings:
            if (message := warning.partition(": ")[2]) not in self._reported:
                self._reported.add(message)
                self.files.warnings[warning] = None

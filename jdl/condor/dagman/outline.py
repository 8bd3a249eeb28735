"""The outline of a DAG: the nodes, dependencies and limits of a DAGMan file, with its splices flattened."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from jdl import disk
from jdl.condor import words as syntax
from jdl.condor.dagman.files import FILE_STEPS, DagFiles
from jdl.condor.dagman.nodes import CHANGES, Change, NodeDraft
from jdl.condor.dagman.syntax import USAGE, Command, Words, commands, keyword
from jdl.condor.lines import Block, Line, Lines, load, refusal
from jdl.errors import quoted, suggestion
from jdl.glite.converters import InvalidValue
from jdl.groups import MAX_MEMBERS, Edges
from jdl.member_ids import MAX_WORDS

_NODE_COMMANDS = ("JOB", "NODE", "FINAL", "SUBDAG", "SPLICE")
_IGNORED = {
    "DOT": "no drawing is written",
    "NODE_STATUS_FILE": "see `muster status`",
    "JOBSTATE_LOG": "see `muster events`",
    "SAVE_POINT_FILE": "`muster resubmit` reruns only what did not succeed",
    "SET_JOB_ATTR": "a DAG has no ad of its own",
}
_REFUSED = {
    "SERVICE": "submit the service as a job of its own",
    "PROVISIONER": "Muster starts pilots by itself; make any other preparation the first JOB",
    **dict.fromkeys(("CONNECT", "PIN_IN", "PIN_OUT"), "join the splices with PARENT and CHILD"),
    "DATA": "move the data in a JOB or a SCRIPT",
}


class _Ends(NamedTuple):
    """The nodes that a name stands for in a dependency. `first` and `last` differ only for a splice."""

    first: tuple[int, ...]
    last: tuple[int, ...]
    line: Line
    is_splice: bool = False


@dataclass(slots=True)
class _Scope:
    """The DAG itself, or one splice of it."""

    prefix: str
    folder: str
    names: dict[str, _Ends] = field(default_factory=dict)
    own: list[NodeDraft] = field(default_factory=list)
    """What `ALL_NODES` stands for."""
    descriptions: dict[str, Block] = field(default_factory=dict)

    def category(self, name: str) -> str:
        return name if name.startswith("+") else self.prefix + name


class Outline:
    def __init__(self, block: Block, folder: Path, within: tuple[Path, ...], files: DagFiles) -> None:
        self.nodes: list[NodeDraft] = []
        self.edges: list[Edges] = []
        self.edge_lines: list[Line] = []
        self.limits: dict[str, int] = {}
        self.environment: dict[str, str] = {}
        self.max_running = 0
        self._folder = folder
        self._files = files
        self._keys: set[str] = set()
        self._final: NodeDraft | None = None
        written = list(commands(block))
        self._read(written + self._rescued(block.source.file, written, within), _Scope("", ""), within)

    def _rescued(self, file: str, written: list[Command], within: tuple[Path, ...]) -> list[Command]:
        """The commands of the last rescue file that DAGMan left beside this one. They mark nodes as done."""
        rescues = list(takewhile(disk.is_file, (f"{file}.rescue{number:03}" for number in range(1, 1000))))
        if not (rescues and written):
            return []
        line = written[0].line
        self._files.warn(
            line, f"the nodes that {quoted(Path(rescues[-1]).name)} marks as done are not run; remove it to run all"
        )
        return self._files.open(Path(), "", rescues[-1], within, line)[0]

    def _read(self, written: list[Command], scope: _Scope, within: tuple[Path, ...]) -> None:
        """Commands come in any order, so what can be named is read before what names it."""
        stated = sorted(self._with_includes(written, scope, within), key=lambda each: _reading_order(each[0]))
        for command, chain in stated:
            words = Words(command)
            if command.keyword in _NODE_COMMANDS:
                self._declare(words, scope, chain)
            elif command.keyword in CHANGES:
                self._change(CHANGES[command.keyword](words), words, scope)
            elif command.keyword == "PARENT":
                self._depend(words, scope)
            else:
                self._configure(words, scope)
            words.end()

    def _with_includes(
        self, written: list[Command], scope: _Scope, within: tuple[Path, ...]
    ) -> Iterator[tuple[Command, tuple[Path, ...]]]:
        for command in written:
            self._files.spend(1 + len(command.text) // 100, command.line)
            if command.keyword != "INCLUDE":
                yield command, within
                continue
            words = Words(command)
            included, chain = self._files.open(self._folder, scope.folder, words.take("the file"), within, command.line)
            words.end()
            yield from self._with_includes(included, scope, chain)

    def _declare(self, words: Words, scope: _Scope, within: tuple[Path, ...]) -> None:
        kind, line, inline = words.command.keyword, words.line, words.command.inline
        if kind == "SUBDAG" and not words.accept("EXTERNAL"):
            raise words.misuse("EXTERNAL is missing")
        name = words.take("the name")
        self._check_name(name, scope, line)
        file = "" if inline else words.take("the file")
        node = NodeDraft(scope.prefix + name, line, scope.folder, file, inline or scope.descriptions.get(file))
        while option := words.accept(*{"SPLICE": ["DIR"], "FINAL": ["DIR", "NOOP"]}.get(kind, ["DIR", "NOOP", "DONE"])):
            if option == "DIR":
                folder = posixpath.normpath(posixpath.join(scope.folder, words.take("the folder")))
                node.folder = "" if folder == "." else folder
            elif option == "NOOP":
                node.noop = True
            else:
                node.fields["done"] = True
        if kind == "SPLICE":
            scope.names[name] = self._splice(node, within)
            return
        if len(self.nodes) == MAX_MEMBERS:
            raise line.error(f"a DAG may have {MAX_MEMBERS:,} nodes; move some into a SUBDAG, or queue many in one")
        if kind != "FINAL":
            scope.own.append(node)
        elif self._final or scope.prefix:
            raise line.error("a DAG may have one FINAL node, and a splice none; make this one a JOB")
        else:
            self._final, node.fields["final"] = node, True
        scope.names[name] = _Ends((len(self.nodes),), (len(self.nodes),), line)
        self.nodes.append(node)

    def _check_name(self, name: str, scope: _Scope, line: Line) -> None:
        key = scope.prefix + name
        if key in self._keys:
            earlier = f" on line {scope.names[name].line.number}" if name in scope.names else ""
            raise line.error(f"the name {quoted(key)} is already used{earlier}; choose another")
        if keyword(name) in ("PARENT", "CHILD", "ALL_NODES"):
            raise line.error(f"{quoted(name)} is a keyword, and cannot name a node; choose another name")
        if re.search(r"[\s/]", name) or len(key) > 1000 or name in (".", ".."):
            raise line.error(f'{quoted(key)} cannot name a node; use up to 1,000 characters, with no space or "/"')
        if key.count(".") >= MAX_WORDS:
            raise line.error(f"{quoted(key)} cannot name a node; use fewer than {MAX_WORDS} dots")
        self._keys.add(key)

    def _splice(self, splice: NodeDraft, within: tuple[Path, ...]) -> _Ends:
        nodes, edges = len(self.nodes), len(self.edges)
        written, chain = self._files.open(self._folder, splice.folder, splice.file, within, splice.line)
        self._read(written, _Scope(f"{splice.key}+", splice.folder), chain)
        inner = range(nodes, len(self.nodes))
        if not inner:
            raise splice.line.error(f"{quoted(splice.file)} has no nodes; remove this splice")
        children = {child for each in self.edges[edges:] for child in each.children}
        parents = {parent for each in self.edges[edges:] for parent in each.parents}
        first, last = (tuple(node for node in inner if node not in bound) for bound in (children, parents))
        return _Ends(first, last, splice.line, is_splice=True)

    def _find(self, name: str, scope: _Scope, line: Line) -> _Ends:
        if name not in scope.names:
            advice = suggestion(name, [*scope.names][:2000]) or "; declare it with JOB"
            raise line.error(f"there is no node {quoted(name)}{advice}")
        return scope.names[name]

    def _change(self, change: Change, words: Words, scope: _Scope) -> None:
        kind, line = words.command.keyword, words.line
        if keyword(change.node) == "ALL_NODES":
            nodes = scope.own
        elif (ends := self._find(change.node, scope, line)).is_splice:
            raise line.error(f"{quoted(change.node)} is a splice, and this needs a node; make it a SUBDAG EXTERNAL")
        else:
            nodes = [self.nodes[ends.first[0]]]
            if nodes[0] is self._final and kind in ("ABORT_DAG_ON", "DONE"):
                raise line.error("the FINAL node always runs, and runs last; remove this line")
        if change.warning:
            self._files.warn(line, change.warning)
        if kind == "CATEGORY":
            change.fields["category"] = scope.category(change.fields["category"])
        self._files.spend(len(nodes) * max(len(change.variables), 1), line)
        for node in nodes:
            node.fields |= change.fields
            node.variables |= change.variables

    def _depend(self, words: Words, scope: _Scope) -> None:
        names, line = list(words), words.line
        split = next((place for place, name in enumerate(names) if name.upper() == "CHILD"), 0)
        if not 0 < split < len(names) - 1:
            raise words.misuse("a dependency needs a parent and a child")
        parents = [node for name in dict.fromkeys(names[:split]) for node in self._find(name, scope, line).last]
        children = [node for name in dict.fromkeys(names[split + 1 :]) for node in self._find(name, scope, line).first]
        self._files.spend(len(parents) + len(children), line)
        if self._final and any(self.nodes[node] is self._final for node in parents + children):
            raise line.error("the FINAL node runs after all others, and can have no parent or child; leave it out")
        self.edges.append(Edges(tuple(parents), tuple(children)))
        self.edge_lines.append(line)

    def _configure(self, words: Words, scope: _Scope) -> None:
        kind, line = words.command.keyword, words.line
        if kind == "SUBMIT_DESCRIPTION":
            name = words.take("the name")
            if not words.command.inline or name in scope.descriptions:
                raise words.misuse("a description needs a name of its own, and a body")
            scope.descriptions[name] = words.command.inline
        elif kind == "MAXJOBS":
            category = scope.category(words.take("the category"))
            self.limits[category] = words.integer("the count", 1, 2**31 - 1)
        elif kind == "ENV":
            self._set_environment(words)
        elif kind == "CONFIG":
            self._read_configuration(self._folder / scope.folder / words.take("the file"), line)
        elif kind in _IGNORED:
            words.rest()
            self._files.warn(line, f"{kind} is not honoured by this version of Muster; {_IGNORED[kind]}")
        elif kind in _REFUSED:
            raise line.error(refusal(kind, _REFUSED[kind]))
        elif kind == "REJECT":
            raise line.error("REJECT marks this DAG as one not to run; to run it, remove the line")
        else:
            word = line.text.split()[0]
            known = (name.replace("ABORT_DAG_", "ABORT-DAG-") for name in (*USAGE, *_IGNORED))
            raise line.error(f"unknown command {quoted(word)}{suggestion(word, known) or '; begin a comment with #'}")

    def _set_environment(self, words: Words) -> None:
        action, text = words.accept("GET", "SET"), words.rest()
        if not (action and text):
            raise words.misuse("this sets nothing")
        self._files.spend(FILE_STEPS, words.line)
        try:
            self.environment |= (
                syntax.environment(text)
                if action == "SET"
                else syntax.inherited(text.replace(",", " ").split(), self._files.environment)
            )
        except InvalidValue as unfit:
            raise words.line.error(f"ENV {unfit}") from None

    def _read_configuration(self, path: Path, line: Line) -> None:
        if not disk.is_file(path):
            self._files.warn(line, f"the configuration {quoted(path.name)} does not exist, and has no effect")
            return
        block = load(path, line)
        self._files.spend(FILE_STEPS + block.end // 10, line)
        for setting in Lines(block):
            if found := re.fullmatch(r"DAGMAN_MAX_JOBS_SUBMITTED\s*=\s*([0-9]{1,9})", setting.text, re.IGNORECASE):
                self.max_running = int(found[1])
            elif re.fullmatch(r"DAGMAN_DEFAULT_APPEND_VARS\s*=\s*(true|t|yes|1)", setting.text, re.IGNORECASE):
                raise setting.error(refusal("DAGMAN_DEFAULT_APPEND_VARS", "write APPEND in each VARS"))
            else:
                self._files.warn(setting, f"{quoted(setting.text)} is not honoured by this version of Muster")


def _reading_order(command: Command) -> int:
    if command.keyword in _NODE_COMMANDS:
        return 1
    # What is unknown or refused comes first too: the nodes that it would have declared are then not missed.
    return 2 if command.keyword in (*CHANGES, "PARENT", "MAXJOBS") else 0

"""The nodes of a collection or a DAG as they are written: their names, and what they say beside their jobs."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, TypeVar

from jdl.classad.evaluator import ClassAd
from jdl.classad.syntax import Binding, Expression, List, Literal, Record, by_name
from jdl.classad.values import Value
from jdl.errors import Source, quoted
from jdl.glite import converters as to
from jdl.glite.attributes import canonical
from jdl.glite.bare_words import is_null
from jdl.glite.reader import convert, value_of
from jdl.groups import MAX_MEMBERS, Script
from jdl.member_ids import MAX_WORDS

T = TypeVar("T")

NODE_ATTRIBUTES: Final = (
    *("NodeName", "file", "description", "node_type", "node_retry_count"),
    *("pre", "pre_arguments", "post", "post_arguments", "Macros", "DefaultMacros"),
)

_OWN = frozenset(name.lower() for name in NODE_ATTRIBUTES)
_LONGEST_NAME = 1000
_PIECE = re.compile(
    r"""(?:\#|(?<!:)(?<!:/)//).*|/\*\s(?s:.*?)(?:\*/|\Z)|"(?>(?:[^"\\\n]++|\\.)*)"?"""
    r"""|(?P<name>[\w.]++|'[^'\n]*+')(?P<bound>\s*+=(?![=?!]))?|[\[\]]"""
)


class Attributes:
    """Some attributes of a group or a node, for reading one at a time."""

    def __init__(self, bindings: Sequence[Binding], source: Source) -> None:
        self.names = {canonical(binding.name): binding for binding in bindings if not is_null(binding.expression)}
        self._ad = ClassAd(Record.of(bindings))
        self._source = source

    def get(self, key: str, conversion: Callable[[Value], T], default: T) -> T:
        binding = self.names.get(key)
        return (
            convert(conversion, binding, value_of(binding.expression, self._ad), self._source) if binding else default
        )


@dataclass(frozen=True, slots=True)
class Entry:
    """One node, before its job is read."""

    key: str
    name: str
    """The name of the node's attribute, if `Nodes` is a record."""
    offset: int
    job: Sequence[Binding]
    """The node's description, or the attributes that override those in its `file`."""
    own: Attributes

    @property
    def file(self) -> str:
        return self.own.get("file", lambda value: to.local_path(to.nonempty_text(value)), "")

    def script(self, when: str) -> Script | None:
        program = self.own.get(when, to.program, "")
        return Script((program, *self.own.get(f"{when}_arguments", _words, tuple[str, ...]()))) if program else None

    def macros(self, key: str) -> dict[str, str]:
        return self.own.get(key, _macros, {})


def entries(nodes: Binding, source: Source) -> list[Entry]:
    """The nodes of a list, or of a record whose other attributes are the group's."""
    match nodes.expression:
        case Record(bindings):
            written = [each for each in bindings.values() if isinstance(each.expression, Record)]
        case List(items):
            written = [Binding("", item, nodes.offset) for item in items]
        case _:
            advice = "for a number of CPUs write CPUNumber, and for one of hosts HostNumber"
            raise source.error(nodes.offset, f"{nodes.name} must be a list or a record of jobs; {advice}")
    if not 0 < len(written) <= MAX_MEMBERS:
        raise source.error(nodes.offset, f"{nodes.name} has {len(written):,} nodes; give from 1 to {MAX_MEMBERS:,}")
    found: dict[str, Entry] = {}
    for place, each in enumerate(written):
        entry = _entry(each, place, source)
        if (earlier := found.setdefault(entry.key.lower(), entry)) is not entry:
            raise source.error(entry.offset, named_twice(entry.key, earlier.offset, source))
    return list(found.values())


def named_twice(name: str, earlier: int, source: Source) -> str:
    return f"the node on line {source.position(earlier)[0]} is named {quoted(name)} too; rename one of the two"


def _entry(node: Binding, place: int, source: Source) -> Entry:
    if isinstance(node.expression, Literal) and isinstance(node.expression.value, str):
        bindings = [node._replace(name="file")]
    else:
        bindings = _bindings_of(node, f"node {place}", source)
    job = [binding for binding in bindings if binding.name.lower() not in _OWN]
    own = [binding for binding in bindings if binding.name.lower() in _OWN]
    names = by_name(own)
    if description := names.get("description"):
        if "file" in names:
            raise source.error(description.offset, "a node has a file or a description, not both; keep one of the two")
        if isinstance(description.expression, Literal) and job:
            job.append(description)  # A remark of the author's.
        else:
            inner = _bindings_of(description, description.name, source)
            own = [*(binding for binding in inner if binding.name.lower() == "nodename"), *own]
            job = [*(binding for binding in inner if binding.name.lower() != "nodename"), *job]
    for needless, needed in (
        ("pre_arguments", "pre"),
        ("post_arguments", "post"),
        ("macros", "file"),
        ("defaultmacros", "file"),
    ):
        if needless in names and needed not in names:
            raise source.error(names[needless].offset, f"{names[needless].name} needs {needed}; add it, or remove this")
    attributes = Attributes([*job, *own], source)
    named = attributes.names.get("nodename")
    offset = node.offset if node.name or not bindings else (named or bindings[0]).offset
    key = re.sub(r"[\s/\0]", "_", node.name or attributes.get("nodename", to.word, "").strip()) or str(place)
    if key in (".", "..") or len(key) > _LONGEST_NAME:
        raise source.error(
            offset, f"a node cannot be named {quoted(key)}; use up to {_LONGEST_NAME:,} letters and digits"
        )
    if key.count(".") >= MAX_WORDS:
        raise source.error(offset, f"a node cannot be named {quoted(key)}; use fewer than {MAX_WORDS} dots")
    return Entry(key, node.name, offset, job, attributes)


def _bindings_of(binding: Binding, what: str, source: Source) -> list[Binding]:
    expression: Expression = binding.expression
    if not isinstance(expression, Record):
        raise source.error(
            binding.offset, f'{what} must be a record, such as [Executable = "a.out"] or [file = "a.jdl"]'
        )
    return list(expression.bindings.values())


def repeats(source: Source) -> Iterator[tuple[str, int, int]]:
    """Each name that an inner record binds twice, with the two offsets. The parser keeps only the later."""
    records: list[dict[str, int]] = [{}]
    outermost = None
    for piece in _PIECE.finditer(source.text):
        if piece[0] == "[":
            records.append({})
        elif piece[0] == "]" and len(records) > 1:
            records.pop()
        elif piece["bound"]:
            outermost = outermost or len(records)
            name = piece["name"].strip("'")
            if len(records) > outermost and name.lower() in records[-1]:
                yield name, records[-1][name.lower()], piece.start()
            records[-1][name.lower()] = piece.start()


def retry_count(value: Value) -> int:
    return int(to.retries(value))


def _words(value: Value) -> tuple[str, ...]:
    try:
        return to.argument_vector(value) or tuple(shlex.split(to.shell_text(value)))
    except ValueError:
        raise to.InvalidValue("has a quote that is never closed, or ends in a backslash") from None


def _macros(value: Value) -> dict[str, str]:
    if not isinstance(value, ClassAd):
        raise to.InvalidValue('must be a record: [name = "value"]')
    return {name: to.word(value.evaluate(name)) for name in value}

"""What the nodes of a collection or a DAG take from it: attributes that they lack, and what `root.X` names."""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from jdl.classad.parser import MAX_AD_CHARACTERS, MAX_CHARACTERS, MAX_NESTING
from jdl.classad.syntax import (
    IDENTIFIER,
    Binary,
    Binding,
    Conditional,
    Expression,
    Group,
    List,
    Literal,
    Record,
    Reference,
    Select,
    Subscript,
    Word,
    by_name,
    rewrite,
    walk,
)
from jdl.errors import Source, quoted, suggestion
from jdl.glite.attributes import BY_NAME, canonical

MOST_CHARACTERS: Final = 4 * MAX_CHARACTERS
TOO_MUCH: Final = f"written out in full, its jobs would exceed {MOST_CHARACTERS:,} characters; submit them in parts"

_DESTINATIONS = frozenset({"outputsandboxdesturi", "outputsandboxbasedesturi"})
_MOST_STEPS = 20

Path = list[str | int]


class OutputReference(NamedTuple):
    """An entry of another node's `OutputSandbox`, or all of them, that an `InputSandbox` refers to."""

    node: str
    entry: int | None


class Root:
    """The attributes of a collection or a DAG, as its nodes see them."""

    def __init__(self, bindings: Sequence[Binding], passed_on: Sequence[Binding], source: Source) -> None:
        self.source = source
        self._record = Record(by_name(bindings))
        self._meanings: dict[int, tuple[Expression, int]] = {}
        """For each part of the root that has been referred to: what it stands for, and how long that is."""
        self._quoted = 0
        """The characters that all references to the root have stood for so far."""
        # A DAG's own OutputSandbox may gather those of its nodes, which come back in any case.
        kept = [b for b in passed_on if not (canonical(b.name) == "outputsandbox" and refers_to_root(b.expression))]
        self.inheritance = [self._resolved(binding, source) for binding in kept]
        self.inherited_text = "; ".join(map(str, self.inheritance))
        self._sizes = {canonical(each.name): len(str(each.expression)) for each in self.inheritance}
        self._size = sum(self._sizes.values())

    def resolve(self, bindings: Sequence[Binding], source: Source) -> tuple[list[Binding], list[OutputReference]]:
        """A node's attributes with no reference to the root left, and the outputs of other nodes that they named."""
        resolved, wanted = [], list[OutputReference]()
        for binding in bindings:
            if canonical(binding.name) == "inputsandbox":
                binding = binding._replace(expression=_without_outputs(binding.expression, wanted))
            resolved.append(self._resolved(binding, source))
        return resolved, wanted

    def size_for(self, own: Sequence[Binding]) -> int:
        """The characters that a node with these attributes inherits."""
        return self._size - sum(self._sizes.get(name, 0) for name in {canonical(each.name) for each in own})

    def _resolved(self, binding: Binding, source: Source) -> Binding:
        if canonical(binding.name) == "nodes" or not refers_to_root(binding.expression):
            return binding  # The nodes of an inner group have that group for their root.
        expression, added = self._expanded(binding.expression, binding, source, ())
        self._quoted += added
        if self._quoted > MOST_CHARACTERS:
            raise source.error(binding.offset, TOO_MUCH)
        return binding._replace(expression=expression)

    def _expanded(
        self, expression: Expression, binding: Binding, source: Source, trail: tuple[int, ...]
    ) -> tuple[Expression, int]:
        """The expression with no reference to the root, and the characters that this has added to it."""
        references: list[Expression] = []

        def note(part: Expression) -> Expression | None:
            if not _path(part):
                return None
            references.append(part)
            return part

        rewrite(expression, note)
        meanings = {id(part): self._meaning(_path(part) or [], binding, source, trail) for part in references}
        added = sum(meanings[id(part)][1] for part in references)
        if added > (MAX_AD_CHARACTERS if trail else MAX_CHARACTERS):
            raise source.error(binding.offset, f"with what root stands for, {binding.name} is too long; shorten it")
        expanded = rewrite(expression, lambda part: meanings[id(part)][0] if id(part) in meanings else None)
        if _depth(expanded) > MAX_NESTING:
            message = f"with what root stands for, {binding.name} is nested more than {MAX_NESTING} deep"
            raise source.error(binding.offset, message)
        return expanded, added

    def _meaning(self, path: Path, binding: Binding, source: Source, trail: tuple[int, ...]) -> tuple[Expression, int]:
        found = self._find(path, binding, source)
        if id(found) in trail or len(trail) == _MOST_STEPS:
            raise source.error(binding.offset, f"{binding.name} refers to itself through root; give it a value")
        if id(found) not in self._meanings:
            meaning, added = self._expanded(found, binding, source, (*trail, id(found)))
            grouped = Group(meaning) if isinstance(meaning, Binary | Conditional) else meaning
            self._meanings[id(found)] = grouped, len(str(found)) + added
        return self._meanings[id(found)]

    def _find(self, path: Path, binding: Binding, source: Source) -> Expression:
        found: Expression = self._record
        shown = "root"
        for step in path:
            items = found.items if isinstance(found, List) else [found]
            if isinstance(step, int) and step < len(items):
                found, shown = items[step], f"{shown}[{step}]"
            elif isinstance(step, str) and isinstance(found, Record) and step.lower() in found.bindings:
                found, shown = found.bindings[step.lower()].expression, f"{shown}.{step}"
            elif isinstance(step, int):
                lack = f"{shown} has only {len(items)}, counted from 0"
                raise source.error(binding.offset, f"{binding.name} refers to item {step} of {shown}, but {lack}")
            else:
                advice = suggestion(
                    step, (each.name for each in found.bindings.values()) if isinstance(found, Record) else ()
                )
                raise source.error(
                    binding.offset, f"{binding.name} refers to {quoted(step)}, which {shown} lacks{advice}"
                )
        return found


def inherit(inheritance: Sequence[Binding], own: Sequence[Binding]) -> list[Binding]:
    """A node's attributes, after those of its group for which it has none of its own."""
    stated = {canonical(binding.name) for binding in own}
    if stated & _DESTINATIONS:
        stated |= _DESTINATIONS
    return [*(binding for binding in inheritance if canonical(binding.name) not in stated), *own]


def only_quoted(bindings: Sequence[Binding]) -> set[str]:
    """The author's own attributes that are read only as `root.X`, and so need not be copied to every node."""
    parts = [part for binding in bindings for part in walk(binding.expression)]
    as_root = {part.name.lower() for part in parts if isinstance(part, Select) and _is_root(part.record)}
    by_name_alone = {part.name.lower() for part in parts if isinstance(part, Reference)}
    as_words = {name.lower() for part in parts if isinstance(part, Word) for name in IDENTIFIER.findall(part.value)}
    return as_root - BY_NAME.keys() - by_name_alone - as_words


def refers_to_root(expression: Expression) -> bool:
    return any(_path(part) for part in walk(expression))


def _is_root(part: Expression) -> bool:
    return isinstance(part, Reference) and part.name.lower() == "root" and not part.scope


def _path(part: Expression) -> Path | None:
    """The names and numbers that follow `root` in an expression such as `root.InputSandbox[0]`."""
    steps: Path = []
    while True:
        match part:
            case Select(inner, step) | Subscript(inner, Literal(str(step))):
                steps.append(step)
            case Subscript(inner, Literal(int(number))):
                steps.append(number)
            case Word(word) if (words := _word_path(word)) and not steps:
                return words
            case _:
                return steps[::-1] if _is_root(part) else None
        part = inner


def _word_path(word: str) -> Path | None:
    """The bare word `root.InputSandbox` is a reference, but `root.log` is the name of a file."""
    first, *rest = word.split(".")
    return list(rest) if first.lower() == "root" and rest and rest[0].lower() in BY_NAME else None


def _without_outputs(sandbox: Expression, wanted: list[OutputReference]) -> Expression:
    def others(part: Expression) -> Iterator[Expression]:
        path = _path(part) or []
        match [step.lower() if isinstance(step, str) else step for step in path]:
            case ["nodes", str(), "description", "outputsandbox", *rest] | ["nodes", str(), "outputsandbox", *rest] if (
                not rest or (len(rest) == 1 and isinstance(rest[0], int))
            ):
                wanted.append(OutputReference(str(path[1]), int(rest[0]) if rest else None))
            case _ if isinstance(part, List):
                yield List([kept for item in part.items for kept in others(item)])
            case _:
                yield part

    return next(others(sandbox), List([]))


def _depth(expression: Expression) -> int:
    level, depth = [expression], 0
    while level := [child for node in level for child in node.children()]:
        depth += 1
    return depth

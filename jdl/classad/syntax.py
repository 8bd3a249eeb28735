"""The tree of a ClassAd expression: its nodes, how they print, and what can be told without evaluating.

Parentheses are kept as nodes, so printing needs no knowledge of precedence.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Final, NamedTuple

from jdl.classad.values import INTEGERS, KEYWORDS, Scalar, quote, write

OWN_SCOPES: Final = frozenset({"my", "self"})
OTHER_SCOPES: Final = frozenset({"other", "target"})
ABSOLUTE: Final = "."
AD_NAMES: Final = OWN_SCOPES | OTHER_SCOPES | {"parent", "root", "toplevel"}
"""The names that stand for a whole ad, unless an attribute has them."""
EVERY_ATTRIBUTE: Final = "*"
IDENTIFIER: Final = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_RESERVED = frozenset({*KEYWORDS, "is", "isnt"})


class Expression:
    """A ClassAd expression. Two are equal when they print alike."""

    __slots__ = ()

    def children(self) -> Sequence["Expression"]:
        return ()

    def __str__(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


@dataclass(slots=True, eq=False, repr=False)
class Literal(Expression):
    value: Scalar

    def __str__(self) -> str:
        return write(self.value)


@dataclass(slots=True, eq=False, repr=False)
class Word(Literal):
    """Text that a job description gives without quotes."""

    value: str


@dataclass(slots=True, eq=False, repr=False)
class Reference(Expression):
    """An attribute by name. `scope` is empty, `ABSOLUTE`, or one of the own or other scopes."""

    name: str
    scope: str = ""

    def __str__(self) -> str:
        return f"{self.scope.removesuffix(ABSOLUTE)}.{_name(self.name)}" if self.scope else _name(self.name)


@dataclass(slots=True, eq=False, repr=False)
class Group(Expression):
    inner: Expression

    def children(self) -> Sequence[Expression]:
        return (self.inner,)

    def __str__(self) -> str:
        return f"({self.inner})"


@dataclass(slots=True, eq=False, repr=False)
class Unary(Expression):
    operator: str
    operand: Expression

    def children(self) -> Sequence[Expression]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"{self.operator}{self.operand}"


@dataclass(slots=True, eq=False, repr=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression
    _text: str = field(default="", init=False)

    def unchain(self) -> tuple[Expression, list["Binary"]]:
        """The leftmost operand, and the operations applied to it in order.

        A list of a thousand sites joined by `||` is a tree a thousand deep; this walks it without recursion.
        """
        steps = []
        first: Expression = self
        while isinstance(first, Binary):
            steps.append(first)
            first = first.left
        return first, steps[::-1]

    def children(self) -> Sequence[Expression]:
        first, steps = self.unchain()
        return [first, *(step.right for step in steps)]

    def __str__(self) -> str:
        if not self._text:  # Many descriptions may share one tree.
            first, steps = self.unchain()
            self._text = str(first) + "".join([f" {step.operator} {step.right}" for step in steps])
        return self._text


@dataclass(slots=True, eq=False, repr=False)
class Conditional(Expression):
    condition: Expression
    if_true: Expression
    if_false: Expression

    def children(self) -> Sequence[Expression]:
        return self.condition, self.if_true, self.if_false

    def __str__(self) -> str:
        return f"{self.condition} ? {self.if_true} : {self.if_false}"


@dataclass(slots=True, eq=False, repr=False)
class Select(Expression):
    record: Expression
    name: str

    def children(self) -> Sequence[Expression]:
        return (self.record,)

    def __str__(self) -> str:
        gap = " " if isinstance(self.record, Literal) else ""  # "1.e5" would be a number.
        return f"{self.record}{gap}.{_name(self.name)}"


@dataclass(slots=True, eq=False, repr=False)
class Subscript(Expression):
    container: Expression
    index: Expression

    def children(self) -> Sequence[Expression]:
        return self.container, self.index

    def __str__(self) -> str:
        return f"{self.container}[{self.index}]"


@dataclass(slots=True, eq=False, repr=False)
class Call(Expression):
    name: str
    arguments: Sequence[Expression]
    offset: int = 0

    def children(self) -> Sequence[Expression]:
        return self.arguments

    def __str__(self) -> str:
        return f"{_name(self.name)}({', '.join(map(str, self.arguments))})"


@dataclass(slots=True, eq=False, repr=False)
class List(Expression):
    items: Sequence[Expression]

    def children(self) -> Sequence[Expression]:
        return self.items

    def __str__(self) -> str:
        return f"{{{', '.join(map(str, self.items))}}}"


class Binding(NamedTuple):
    """One `name = expression`, and where its name stands in the text."""

    name: str
    expression: Expression
    offset: int = 0

    def __str__(self) -> str:
        return f"{_name(self.name)} = {self.expression}"


@dataclass(slots=True, eq=False, repr=False)
class Record(Expression):
    """Bindings by lower-case name."""

    bindings: Mapping[str, Binding]

    @staticmethod
    def of(bindings: Iterable[Binding]) -> "Record":
        """If two bindings have one name, the later counts."""
        return Record(by_name(bindings))

    def children(self) -> Sequence[Expression]:
        return [binding.expression for binding in self.bindings.values()]

    def __str__(self) -> str:
        return f"[{'; '.join(map(str, self.bindings.values()))}]"


def by_name(bindings: Iterable[Binding]) -> dict[str, Binding]:
    return {binding.name.lower(): binding for binding in bindings}


def _name(name: str) -> str:
    plain = IDENTIFIER.fullmatch(name) and name.lower() not in _RESERVED
    return name if plain else quote(name, "'")


def from_value(value: object) -> Expression:
    """The expression for a Python value. An integer too large for 64 bits becomes a real."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, int) and not INTEGERS.start <= value < INTEGERS.stop:
        return Literal(float(value))
    if isinstance(value, Scalar):
        return Literal(value)
    if isinstance(value, list | tuple):
        return List([from_value(item) for item in value])
    if isinstance(value, Mapping):
        return record_from_values(value)
    raise TypeError(f"a ClassAd cannot hold a value of type {type(value).__name__}")


def record_from_values(values: Mapping[str, object]) -> Record:
    return Record.of(Binding(name, from_value(value)) for name, value in values.items())


def literal(value: object) -> str:
    """The ClassAd text of a Python value."""
    return str(from_value(value))


def walk(expression: Expression) -> Iterator[Expression]:
    """An expression and those within it, in reading order."""
    pending = [expression]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(node.children()))


def rewrite(expression: Expression, change: Callable[[Expression], Expression | None]) -> Expression:
    """A copy of a tree, with what `change` gives in place of each outermost part for which it gives anything."""

    def copy(part: Any) -> Any:
        match part:
            case Expression() if (changed := change(part)) is not None:
                return changed
            case Binary():
                first, steps = part.unchain()
                chain = copy(first)
                for step in steps:
                    chain = replace(step, left=chain, right=copy(step.right))
                return chain
            case Record():
                return Record.of(each._replace(expression=copy(each.expression)) for each in part.bindings.values())
            case Expression() if part.children():
                node: Any = part
                return replace(node, **{each.name: copy(getattr(node, each.name)) for each in fields(node)})
            case list() | tuple():
                return [copy(item) for item in part]
        return part

    rewritten: Expression = copy(expression)
    return rewritten


def references(expression: Expression) -> frozenset[str]:
    """The lower-case names of the top-level attributes that an expression may read, in either ad.

    `EVERY_ATTRIBUTE` is among them if it computes a name or takes a whole ad, so that it may read any.
    """
    names = set()
    for node in walk(expression):
        if isinstance(node, Reference):
            names.add(node.name.lower())
        if reads_any_attribute(node):
            names.add(EVERY_ATTRIBUTE)
    return frozenset(names)


def reads_any_attribute(node: Expression) -> bool:
    if isinstance(node, Reference):
        return not node.scope and node.name.lower() in AD_NAMES
    return isinstance(node, Call) and node.name.lower() == "eval"


def clauses(expression: Expression) -> list[Expression]:
    """The conditions that `&&` joins at the top of an expression, without their outer parentheses."""
    found = []
    pending = [expression]
    while pending:
        match pending.pop():
            case Group(inner):
                pending.append(inner)
            case Binary("&&", left, right):
                pending += right, left
            case clause:
                found.append(clause)
    return found

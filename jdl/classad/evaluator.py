"""ClassAds, and the evaluation of expressions within one ad or between two."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Final, NamedTuple

from jdl.classad import syntax
from jdl.classad.budget import CHARACTERS_PER_STEP, Budget, Exhausted
from jdl.classad.functions import FUNCTIONS
from jdl.classad.operators import BINARY, SHORT_CIRCUITS, UNARY
from jdl.classad.parser import parse_expression, parse_record
from jdl.classad.syntax import Expression, Record
from jdl.classad.values import ERROR, UNDEFINED, Special, Value, truth

MAX_DEPTH: Final = 150


class ClassAd(Mapping[str, Expression]):
    """An immutable mapping from names, in any case, to expressions."""

    __slots__ = ("_parent", "_record")

    def __init__(self, record: Record, parent: "ClassAd | None" = None) -> None:
        self._record = record
        self._parent = parent

    @classmethod
    def from_values(cls, values: Mapping[str, object]) -> "ClassAd":
        """An ad of Python values (bool, int, float, str, list, dict) and of expressions as they are."""
        return cls(syntax.record_from_values(values))

    def with_values(self, values: Mapping[str, object]) -> "ClassAd":
        """A copy with these attributes added or replaced."""
        changes = syntax.record_from_values(values)
        return ClassAd(Record({**self._record.bindings, **changes.bindings}), self._parent)

    def evaluate(self, name: str, other: "ClassAd | None" = None) -> Value:
        """The value of one of this ad's attributes, when it is matched against `other`."""
        return self.evaluate_expression(syntax.Reference(name, "self"), other)

    def evaluate_expression(self, expression: Expression, other: "ClassAd | None" = None) -> Value:
        """The value that the expression would have in this ad: `ERROR` if it takes too much work."""
        try:
            return _Evaluation(self, other).value(expression, self)
        except (Exhausted, RecursionError):
            return ERROR

    def accepts(self, other: "ClassAd") -> bool:
        """Whether this ad's `Requirements`, if it has any, are true of `other`."""
        return "Requirements" not in self or truth(self.evaluate("Requirements", other)) is True

    def __getitem__(self, name: str) -> Expression:
        return self._record.bindings[name.lower()].expression

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self._record.bindings

    def __iter__(self) -> Iterator[str]:
        return (binding.name for binding in self._record.bindings.values())

    def __len__(self) -> int:
        return len(self._record.bindings)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ClassAd)
            and len(self) == len(other)
            and all(other.get(name) == expression for name, expression in self.items())
        )

    def __str__(self) -> str:
        return str(self._record)

    def __repr__(self) -> str:
        return f"<ClassAd {self}>"


def parse(text: str, file: str = "<string>") -> ClassAd:
    """The ad that a text holds. Its outer brackets are optional."""
    return ClassAd(parse_record(text, file))


def evaluate(text: str) -> Value:
    """The value of an expression that stands alone."""
    return ClassAd(Record({})).evaluate_expression(parse_expression(text))


def _outermost(ad: ClassAd) -> ClassAd:
    while ad._parent is not None:
        ad = ad._parent
    return ad


class _Evaluation:
    """One evaluation: the two ads being matched, the attributes under way, and the work left."""

    __slots__ = ("_budget", "_depth", "_my", "_other", "_under_way")

    def __init__(self, my: ClassAd, other: ClassAd | None) -> None:
        self._my = my
        self._other = other
        self._budget = Budget()
        self._depth = 0
        self._under_way: set[tuple[int, str]] = set()

    def value(self, expression: Expression, ad: ClassAd) -> Value:
        if self._depth == MAX_DEPTH:
            raise Exhausted
        self._depth += 1
        value = self._RULES[type(expression)](self, expression, ad)
        self._depth -= 1
        self._budget.spend(1 + len(value) // CHARACTERS_PER_STEP if isinstance(value, str) else 1)
        return value

    def _attribute(self, ad: ClassAd, name: str) -> Value:
        self._budget.spend(len(name) // CHARACTERS_PER_STEP)
        name = name.lower()
        binding = ad._record.bindings.get(name)
        key = id(ad._record), name  # Not the ad, which is made anew each time that a record is evaluated.
        if binding is None or key in self._under_way:
            return UNDEFINED
        self._under_way.add(key)
        value = self.value(binding.expression, ad)
        self._under_way.remove(key)
        return value

    def _sides(self, ad: ClassAd) -> tuple[ClassAd, ClassAd | None]:
        """The two matched ads as seen from within `ad`: its own, then the other."""
        while ad is not self._my:
            if ad is self._other or ad._parent is None:
                return ad, self._my
            ad = ad._parent
        return ad, self._other

    def _holder(self, name: str, ad: ClassAd | None) -> ClassAd | None:
        """The innermost record, from `ad` outward, that has the name."""
        key = name.lower()
        while ad is not None:
            self._budget.spend(1 + len(key) // CHARACTERS_PER_STEP)
            if key in ad._record.bindings:
                break
            ad = ad._parent
        return ad

    def owner(self, node: syntax.Reference, ad: ClassAd) -> ClassAd | None:
        """The ad in which a reference is to be looked up."""
        if node.scope == "self":
            return ad
        if node.scope == syntax.ABSOLUTE:
            return _outermost(ad)
        if not node.scope and (holder := self._holder(node.name, ad)) is not None:
            return holder
        return self._sides(ad)[node.scope != "my"]

    def _reference(self, node: syntax.Reference, ad: ClassAd) -> Value:
        owner = self.owner(node, ad)
        value = UNDEFINED if owner is None else self._attribute(owner, node.name)
        if value is UNDEFINED and not node.scope and (owner is None or node.name not in owner):
            return self._implied(node.name.lower(), ad)
        return value

    def _implied(self, name: str, ad: ClassAd) -> Value:
        """What a name means when no attribute has it."""
        if name == "currenttime":
            return int(time.time())
        if name not in syntax.AD_NAMES:
            return UNDEFINED
        my, other = self._sides(ad)
        meanings = {"self": ad, "parent": ad._parent, "my": my, "other": other, "target": other}
        meant = meanings.get(name, _outermost(ad))
        return UNDEFINED if meant is None else meant

    def value_against(self, other: ClassAd, expression: Expression, ad: ClassAd) -> Value:
        sides = self._my, self._other
        self._my, self._other = self._sides(ad)[0], other
        try:
            return self.value(expression, ad)
        finally:
            self._my, self._other = sides

    def _binary(self, node: syntax.Binary, ad: ClassAd) -> Value:
        first, steps = node.unchain()
        self._budget.spend(len(steps))
        value = self.value(first, ad)
        for step in steps:
            settles = SHORT_CIRCUITS.get(step.operator)
            right = UNDEFINED if settles and settles(value) else self.value(step.right, ad)
            value = BINARY[step.operator](value, right)
        return value

    def _conditional(self, node: syntax.Conditional, ad: ClassAd) -> Value:
        holds = truth(self.value(node.condition, ad))
        if isinstance(holds, Special):
            return holds
        return self.value(node.if_true if holds else node.if_false, ad)

    def _select(self, record: Value, name: str) -> Value:
        if isinstance(record, ClassAd):
            return self._attribute(record, name)
        if isinstance(record, list):
            self._budget.spend(len(record))
            return [self._select(item, name) for item in record]
        return UNDEFINED if record is UNDEFINED else ERROR

    def _subscript(self, node: syntax.Subscript, ad: ClassAd) -> Value:
        operands = container, index = self.value(node.container, ad), self.value(node.index, ad)
        if isinstance(container, list) and type(index) is int and 0 <= index < len(container):
            return container[index]
        if isinstance(index, str) and isinstance(container, ClassAd):
            return self._attribute(container, index)
        return UNDEFINED if UNDEFINED in operands and ERROR not in operands else ERROR

    def _call(self, node: syntax.Call, ad: ClassAd) -> Value:
        self._budget.spend(len(node.name) // CHARACTERS_PER_STEP)
        function = FUNCTIONS.get(node.name.lower())
        if function is None or not function.takes(len(node.arguments)):
            return ERROR
        if not function.lazy:
            return function.call(self._budget, [self.value(argument, ad) for argument in node.arguments])
        try:
            return function.apply(_Scope(self, ad, self._budget), *node.arguments)
        except ValueError:
            return ERROR

    _RULES: ClassVar[dict[type[Expression], Callable[["_Evaluation", Any, ClassAd], Value]]] = {
        syntax.Literal: lambda self, node, ad: node.value,
        syntax.Word: lambda self, node, ad: node.value,
        syntax.List: lambda self, node, ad: [self.value(item, ad) for item in node.items],
        syntax.Record: lambda self, node, ad: ClassAd(node, parent=ad),
        syntax.Group: lambda self, node, ad: self.value(node.inner, ad),
        syntax.Unary: lambda self, node, ad: UNARY[node.operator](self.value(node.operand, ad)),
        syntax.Select: lambda self, node, ad: self._select(self.value(node.record, ad), node.name),
        syntax.Reference: _reference,
        syntax.Binary: _binary,
        syntax.Conditional: _conditional,
        syntax.Subscript: _subscript,
        syntax.Call: _call,
    }


class _Scope(NamedTuple):
    """An evaluation at one of its ads, as a lazy function sees it."""

    evaluation: _Evaluation
    ad: ClassAd
    budget: Budget

    def value(self, expression: Expression) -> Value:
        return self.evaluation.value(expression, self.ad)

    def value_within(self, record: ClassAd, expression: Expression) -> Value:
        return self.evaluation.value(expression, record)

    def value_against(self, record: ClassAd, expression: Expression) -> Value:
        return self.evaluation.value_against(record, expression, self.ad)

    def definition(self, reference: syntax.Reference) -> Expression | None:
        self.budget.spend(len(reference.name) // CHARACTERS_PER_STEP)
        owner = self.evaluation.owner(reference, self.ad)
        return None if owner is None else owner.get(reference.name)

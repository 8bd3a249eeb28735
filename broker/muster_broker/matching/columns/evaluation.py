"""Evaluating an expression against many ads at once, with exactly the plain evaluator's results.

Rows that meet what it cannot follow (records, subscripts, most lazy functions, a rare expression) are deferred: the
plain evaluator does those from the start. So are all rows, if any might run out of that evaluator's budget.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final

import numpy as np

from jdl import ClassAd
from jdl.classad import syntax
from jdl.classad.budget import CHARACTERS_PER_STEP, STEPS, Budget, Exhausted
from jdl.classad.evaluator import MAX_DEPTH
from jdl.classad.functions import FUNCTIONS, Function
from jdl.classad.syntax import Expression
from jdl.classad.values import ERROR, UNDEFINED, Value
from muster_broker.matching.columns import operators
from muster_broker.matching.columns.column import MISSING, weight
from muster_broker.matching.columns.table import Table
from muster_broker.matching.columns.text_index import TextIndex
from muster_broker.matching.columns.values import Rows, Values, each, merged, of_list, same

_UNDEFINED: Final = same(UNDEFINED)
_DEEPEST = MAX_DEPTH // 3
_FEWEST_ROWS = 12
"""An expression that fewer ads share is quicker to evaluate for each."""
_MOST_NODES = 5000
"""Beyond that, the expressions are too many or too long for arrays to pay."""

_Part = Callable[[Rows], Values]


def evaluate(
    table: Table,
    rows: Rows,
    job: ClassAd,
    expression: Expression,
    of_job: bool,
    plain: Callable[[ClassAd], Value],
    pace: Callable[[], None],
) -> Values:
    """Within the job if `of_job`, and otherwise within each ad. `plain` does the same for one. `rows` ascend."""
    if not len(rows):
        return _UNDEFINED
    evaluation = _Evaluation(table, job, pace)
    try:
        values = evaluation.value(expression, of_job, rows)
    except Exhausted:
        return of_list(list(map(plain, table.ads.take(rows))))
    if not evaluation.deferred:
        return values
    deferred = np.unique(np.concatenate(evaluation.deferred))
    done = of_list(list(map(plain, table.ads.take(deferred))))
    everywhere = np.arange(len(rows))
    return merged(everywhere * 0, [UNDEFINED], [(everywhere, values), (rows.searchsorted(deferred), done)])


class _Meter(Budget):
    __slots__ = ("spent",)

    def __init__(self) -> None:
        super().__init__()
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        super().spend(steps)


class _Evaluation:
    def __init__(self, table: Table, job: ClassAd, pace: Callable[[], None]) -> None:
        self._table, self._job, self._pace = table, job, pace
        self.deferred: list[Rows] = []
        self._under_way: set[tuple[bool, str]] = set()
        self._depth = self._nodes = 0
        self._spent = 0
        """No less than the steps that the plain evaluator would have spent by now, on any row."""
        self._heaviest = 2
        """No less than the steps that it spends on passing up a value."""

    def value(self, node: Expression, of_job: bool, rows: Rows) -> Values:
        if self._depth == _DEEPEST:
            return self._defer(rows)
        self._nodes, self._depth = self._nodes + 1, self._depth + 1
        values = self._by_kind(node, of_job, rows)
        self._depth, self._spent = self._depth - 1, self._spent + self._heaviest + 1
        if self._spent > STEPS or self._nodes > _MOST_NODES:
            raise Exhausted
        return values

    def _defer(self, rows: Rows) -> Values:
        self.deferred.append(rows)
        return _UNDEFINED

    def _by_kind(self, node: Expression, of_job: bool, rows: Rows) -> Values:
        match node:
            case syntax.Literal(value):
                self._heaviest = max(self._heaviest, weight(value))
                return same(value)
            case syntax.Reference():
                return self._reference(node, of_job, rows)
            case syntax.Group(inner):
                return self.value(inner, of_job, rows)
            case syntax.Unary(operator, operand):
                return operators.unary(operator, self.value(operand, of_job, rows))
            case syntax.Binary():
                first, steps = node.unchain()
                values = self.value(first, of_job, rows)
                for step in steps:
                    self._pace()
                    values = operators.binary(step.operator, values, self.value(step.right, of_job, rows))
                return values
            case syntax.Conditional():
                return self._conditional(node.children(), of_job, rows)
            case syntax.List(items):
                return each(lambda *values: list(values), *(self.value(item, of_job, rows) for item in items))
            case syntax.Call():
                return self._call(node, of_job, rows)
        return self._defer(rows)

    def _conditional(self, nodes: Sequence[Expression], of_job: bool, rows: Rows) -> Values:
        holds = operators.truths(self.value(nodes[0], of_job, rows))
        branches = {
            code: partial(self.value, nodes[1 if entry else 2], of_job)
            for code, entry in enumerate(holds.known)
            if isinstance(entry, bool)
        }
        return self._split(holds, branches, rows)

    def _split(self, values: Values, parts: Mapping[int, _Part], rows: Rows) -> Values:
        """The values, but for the rows with the codes in `parts`."""
        if not parts:
            return values
        if values.codes is None:
            return parts[0](rows)
        found, before, most = [], self._spent, self._spent
        for code, part in parts.items():
            if len(places := np.flatnonzero(values.codes == code)):
                self._spent = before  # No row takes two of these ways.
                found.append((places, part(rows.take(places))))
                most = max(most, self._spent)
        self._spent = most
        if values.numbers:
            return merged(values.codes * 0, [UNDEFINED], [(np.arange(len(rows)), values), *found])
        return merged(values.codes, values.known, found)

    def _reference(self, node: syntax.Reference, of_job: bool, rows: Rows) -> Values:
        name = node.name.lower()
        self._spent += 2 + 3 * (len(name) // CHARACTERS_PER_STEP)
        if node.scope:
            in_job = of_job != (node.scope in syntax.OTHER_SCOPES)
            return self._of_job(name, rows) if in_job else self._of_ads(name, rows, None)
        if name in self._job:
            return self._of_job(name, rows) if of_job else self._of_ads(name, rows, partial(self._of_job, name))
        if name == "currenttime":
            return self._of_ads(name, rows, lambda _: same(int(time.time())))
        return self._of_ads(name, rows, self._defer if name in syntax.AD_NAMES else None)

    def _of_job(self, name: str, rows: Rows) -> Values:
        return self._attribute(name, self._job[name], True, rows) if name in self._job else _UNDEFINED

    def _of_ads(self, name: str, rows: Rows, otherwise: _Part | None) -> Values:
        """`otherwise` is for the ads that lack it."""
        self._pace()
        column = self._table.column(name)
        self._heaviest = max(self._heaviest, column.weight)
        values = column.values.at(rows)
        parts = {MISSING: otherwise} if otherwise else {}
        if column.computed and values.codes is not None:
            sizes = np.bincount(values.codes, minlength=len(values.known))
            rare = np.zeros(len(sizes), bool)
            rare[list(column.computed)] = True
            for code in np.flatnonzero(rare & (sizes >= _FEWEST_ROWS)).tolist():
                parts[code], rare[code] = partial(self._attribute, name, column.computed[code], False), False
            if sizes[rare].any():
                self._defer(rows[rare.take(values.codes)])
        return self._split(values, parts, rows)

    def _attribute(self, name: str, expression: Expression, of_job: bool, rows: Rows) -> Values:
        if (key := (of_job, name)) in self._under_way:
            return _UNDEFINED
        self._under_way.add(key)
        values = self.value(expression, of_job, rows)
        self._under_way.remove(key)
        return values

    def _call(self, node: syntax.Call, of_job: bool, rows: Rows) -> Values:
        self._spent += len(node.name) // CHARACTERS_PER_STEP
        function = FUNCTIONS.get(node.name.lower())
        if function is None or not function.takes(len(node.arguments)):
            return same(ERROR)
        if function.name == "ifThenElse":
            return self._conditional(node.arguments, of_job, rows)
        if function.lazy or function.name == "random":
            return self._defer(rows)
        arguments = [self.value(argument, of_job, rows) for argument in node.arguments]
        if function.name in ("Member", "IsMember"):
            for item, lists in (arguments, arguments[::-1]):
                if isinstance(lists.known, TextIndex) and (text := operators.text_of(item)) is not None:
                    self._spent += self._heaviest * (len(text) // CHARACTERS_PER_STEP)
                    return lists.known.search(lists, list, text, True, partial(self._apply, function, item))
        return self._apply(function, *arguments)

    def _apply(self, function: Function, *arguments: Values) -> Values:
        most_steps = 0

        def call(*values: Value) -> Value:
            nonlocal most_steps
            self._pace()
            result = function.call(meter := _Meter(), list(values))
            most_steps = max(most_steps, meter.spent)
            if isinstance(result, str):
                self._heaviest = max(self._heaviest, weight(result))
            return result

        results = each(call, *arguments)
        self._spent += most_steps
        return results

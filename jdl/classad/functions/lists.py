"""Functions that look for a value in a list."""

from collections.abc import Iterator
from functools import partial
from typing import Final

from jdl.classad.budget import CHARACTERS_PER_STEP, Budget
from jdl.classad.functions.definition import ANY, RECORD, UNDEFINED_FIRST, Function
from jdl.classad.operators import BINARY
from jdl.classad.values import ERROR, UNDEFINED, Value

_COMPARISONS = {sign: sign for sign in ("<", "<=", "==", "!=", ">=", ">")} | {"is": "=?=", "isnt": "=!="}


def _compare_each(budget: Budget, items: list[Value], operator: str, wanted: Value) -> Iterator[Value]:
    if isinstance(wanted, str):
        budget.spend(len(items) * (len(wanted) // CHARACTERS_PER_STEP))
    compare = BINARY[operator]
    return (compare(item, wanted) for item in items)


def _member(operator: str, budget: Budget, wanted: Value, items: Value) -> Value:
    if items is UNDEFINED:
        return UNDEFINED
    if isinstance(wanted, list):
        wanted, items = items, wanted
    if not isinstance(items, list) or isinstance(wanted, list | RECORD):
        return ERROR
    return True in _compare_each(budget, items, operator, wanted)


def _quantified(decisive: bool, budget: Budget, sign: Value, items: Value, wanted: Value) -> Value:
    """Whether any item compares true, if truth is `decisive`, or else whether all do."""
    if not (isinstance(sign, str) and sign in _COMPARISONS):
        return UNDEFINED if sign is UNDEFINED else ERROR
    if not isinstance(items, list):
        return UNDEFINED if items is UNDEFINED else ERROR
    for outcome in _compare_each(budget, items, _COMPARISONS[sign], wanted):
        if outcome is UNDEFINED:
            return False
        if outcome is decisive or outcome is ERROR:
            return outcome
    return not decisive


FUNCTIONS: Final = (
    Function("size", len, (str | list | RECORD,)),
    Function("Member", partial(_member, "=="), (ANY, ANY), propagates=UNDEFINED_FIRST, metered=True),
    Function("IsMember", partial(_member, "=="), (ANY, ANY), propagates=UNDEFINED_FIRST, metered=True),
    Function("identicalMember", partial(_member, "=?="), (ANY, ANY), propagates=(), metered=True),
    Function("anyCompare", partial(_quantified, True), (ANY, ANY, ANY), propagates=(), metered=True),
    Function("allCompare", partial(_quantified, False), (ANY, ANY, ANY), propagates=(), metered=True),
)

"""Functions of string lists: strings such as "a, b, c" that hold several items."""

import re
import string
from collections.abc import Callable
from functools import partial
from typing import Final

from jdl.classad.budget import Budget
from jdl.classad.functions.conversions import to_integer, to_real
from jdl.classad.functions.definition import ANY, Function
from jdl.classad.operators import fold_case
from jdl.classad.values import ERROR, UNDEFINED, Value

DELIMITERS: Final = ", "

_INTEGER = re.compile(r"[-+0-9]*")


def _cut(budget: Budget, text: str, delimiters: str) -> list[str]:
    budget.spend((len(text) + len(delimiters)) // 8)
    pieces = text.translate(dict.fromkeys(map(ord, delimiters), "\0")).split("\0")
    budget.spend(len(pieces) // 4)
    return pieces


def items_of(budget: Budget, text: str, delimiters: str = DELIMITERS) -> list[str]:
    """The items without the blanks around them. None is empty."""
    return [item for piece in _cut(budget, text, delimiters) if (item := piece.strip(string.whitespace))]


def _split(budget: Budget, text: str, delimiters: str = ", \t") -> Value:
    """The items, not stripped. As in HTCondor, repeating a non-blank delimiter with no item makes an empty one."""
    items: list[Value] = []
    position, previous = 0, ""
    for piece in _cut(budget, text, delimiters):
        budget.spend(1)
        position += len(piece) + 1
        if piece:
            items.append(piece)
        if mark := text[position - 1 : position].strip(string.whitespace):
            if mark == previous and not piece:
                items.append("")
            previous = mark
    return items


def _split_at(bare_is_first: bool, text: str) -> Value:
    before, at, after = text.partition("@")
    return [before, after] if at or bare_is_first else ["", text]


def _summary(
    summarise: Callable[[list[float]], float], empty: Value, budget: Budget, text: str, delimiters: str = DELIMITERS
) -> Value:
    """An integer if every item is written as one."""
    items = items_of(budget, text, delimiters)
    budget.spend(2 * len(items))
    if not items:
        return empty
    result = summarise(list(map(to_real, items)))
    return to_integer(result) if all(map(_INTEGER.fullmatch, items)) else result


def _contains(
    fold: Callable[[str], str], several: bool, budget: Budget, wanted: Value, text: Value, delimiters: Value = UNDEFINED
) -> Value:
    """Whether a string list holds an item, or all the items of another. One that is undefined counts as empty."""
    arguments = wanted, text, delimiters
    if not all(isinstance(each, str) or each is UNDEFINED for each in arguments):
        return ERROR
    if wanted is text is UNDEFINED:
        return UNDEFINED
    wanted, text = (each if isinstance(each, str) else "" for each in (wanted, text))
    if not isinstance(delimiters, str):
        delimiters = "," + string.whitespace
    sought = items_of(budget, wanted, delimiters) if several else [wanted]
    if not sought:
        return wanted == ""
    return set(map(fold, items_of(budget, text, delimiters))).issuperset(map(fold, sought))


def _intersect(budget: Budget, first: str, second: str, delimiters: str = "") -> Value:
    first_items, second_items = (_cut(budget, text, delimiters or DELIMITERS) for text in (first, second))
    return any(set(first_items).intersection(second_items))


_of_one = partial(Function, parameters=(str, str), optional=1, propagates=(), metered=True)
_of_two = partial(Function, parameters=(ANY, ANY, ANY), optional=1, propagates=(), metered=True)

FUNCTIONS: Final = (
    _of_one("split", _split),
    Function("splitUserName", partial(_split_at, True), (str,), propagates=()),
    Function("splitSlotName", partial(_split_at, False), (str,), propagates=()),
    _of_one("stringListSize", lambda *arguments: len(items_of(*arguments))),
    _of_one("stringListSum", partial(_summary, sum, 0.0)),
    _of_one("stringListAvg", partial(_summary, lambda numbers: sum(numbers) / len(numbers), 0.0)),
    _of_one("stringListMin", partial(_summary, min, UNDEFINED)),
    _of_one("stringListMax", partial(_summary, max, UNDEFINED)),
    _of_two("stringListMember", partial(_contains, str, False)),
    _of_two("stringListIMember", partial(_contains, fold_case, False)),
    _of_two("stringListSubsetMatch", partial(_contains, str, True)),
    _of_two("stringListISubsetMatch", partial(_contains, fold_case, True)),
    Function("stringListsIntersect", _intersect, (str, str, str), optional=1, metered=True),
)

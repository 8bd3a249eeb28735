"""Functions that match and replace with regular expressions. Each takes the pattern first and options last."""

from functools import partial
from typing import Final

from jdl.classad import regex
from jdl.classad.budget import Budget
from jdl.classad.functions.definition import Function
from jdl.classad.functions.string_lists import DELIMITERS, items_of
from jdl.classad.values import ERROR, UNDEFINED, Value


def _regexp(budget: Budget, pattern: str, text: str, options: str = "") -> Value:
    return regex.Pattern(pattern, options, budget).search(text)


def _member(budget: Budget, pattern: str, items: list[Value], options: str = "") -> Value:
    compiled = regex.Pattern(pattern, options, budget)
    for item in items:
        if isinstance(item, str):
            if compiled.search(item):
                return True
        elif item is not UNDEFINED:
            return ERROR
    return UNDEFINED if UNDEFINED in items else False


def _string_list_member(
    budget: Budget, pattern: str, text: str, delimiters: str = DELIMITERS, options: str = ""
) -> Value:
    items = items_of(budget, text, delimiters)
    return _member(budget, pattern, [*items], options) if items else UNDEFINED


def _substitute(implied: str, budget: Budget, pattern: str, text: str, template: str, options: str = "") -> Value:
    options = implied + options.lower()
    compiled = regex.Pattern(pattern, options, budget)
    return compiled.substitute(text, template, every="g" in options, in_place="f" in options)


FUNCTIONS: Final = (
    Function("RegExp", _regexp, (str,) * 3, optional=1, metered=True),
    Function("regexpMember", _member, (str, list, str), optional=1, metered=True),
    Function("stringList_regexpMember", _string_list_member, (str,) * 4, optional=2, propagates=(), metered=True),
    Function("regexps", partial(_substitute, ""), (str,) * 4, optional=1, metered=True),
    Function("replace", partial(_substitute, "f"), (str,) * 4, optional=1, metered=True),
    Function("replaceAll", partial(_substitute, "fg"), (str,) * 4, optional=1, metered=True),
)

PATTERN_OPTIONS: Final = {function.name: len(function.parameters) - 1 for function in FUNCTIONS}
"""Which argument of each function holds the options."""

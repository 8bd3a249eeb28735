"""The functions that gLite's broker adds: matching against a list of records, and VOMS access rules."""

import re
from collections.abc import Callable
from functools import partial
from typing import Final

from jdl.classad import regex
from jdl.classad.budget import Budget
from jdl.classad.functions.definition import ANY, RECORD, Function, Scope
from jdl.classad.syntax import Expression
from jdl.classad.values import ERROR, UNDEFINED, Value, truth

_FQAN = re.compile(
    r"(?P<kind>VOMS|DENY):(?:/VO=[^/=]*/GROUP=)?(?P<group>[^=]*?)(?:/Role=(?P<role>[^/=]*))?(?:/Capability=[^/=]*)?",
    re.IGNORECASE,
)


def _gang_match(
    conclude: Callable[[list[Value], int], Value], scope: Scope, ads: Expression, test: Expression
) -> Value:
    """`conclude` gets the records of which the test is true, and how many records there were."""
    records = scope.value(ads)
    if not isinstance(records, list):
        return UNDEFINED if records is UNDEFINED else ERROR
    matching: list[Value] = []
    for record in records:
        if not isinstance(record, RECORD) or (holds := truth(scope.value_against(record, test))) is ERROR:
            return ERROR
        if holds is True:
            matching.append(record)
    return conclude(matching, len(records))


def _fqan_member(budget: Budget, fqan: Value, rules: Value) -> Value:
    """Whether a rule of the same kind covers the group and the role. In a rule, `*` stands for any text."""
    if isinstance(fqan, list):
        fqan, rules = rules, fqan
    if not (isinstance(fqan, str) and isinstance(rules, list)):
        return ERROR
    if not (held := _read_fqan(budget, fqan)):
        return False
    for rule in rules:
        if isinstance(rule, str) and (allowed := _read_fqan(budget, rule)):
            pattern = "[^=]*".join(map(re.escape, allowed.split("*")))
            if regex.Pattern(rf"^{pattern}\z", "", budget).search(held):
                return True
    return False


def _read_fqan(budget: Budget, text: str) -> str | None:
    """One spelling for each name: no capability, and no role in place of the role `NULL`."""
    budget.spend(2 + len(text) // 4)
    if not (parts := _FQAN.fullmatch(text)):
        return None
    role = parts["role"] or "NULL"
    return f"{parts['kind'].upper()}:{parts['group']}" + ("" if role.upper() == "NULL" else f"={role}")


FUNCTIONS: Final = (
    Function("anyMatch", partial(_gang_match, lambda found, count: bool(found)), (ANY, ANY), lazy=True),
    Function("allMatch", partial(_gang_match, lambda found, count: len(found) == count), (ANY, ANY), lazy=True),
    Function("whichMatch", partial(_gang_match, lambda found, count: found or UNDEFINED), (ANY, ANY), lazy=True),
    Function("fqanMember", _fqan_member, (ANY, ANY), metered=True),
)

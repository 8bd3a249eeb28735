"""What to say of a condition that nothing satisfies: the nearest attribute name, or the nearest value."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import jdl
from jdl import errors
from jdl.classad.syntax import AD_NAMES, OTHER_SCOPES, Binary, Call, Expression, Group, Reference, walk

MEMBERSHIP = frozenset({"member", "ismember", "identicalmember"})
GANG_MATCHES = frozenset({"anymatch", "allmatch", "whichmatch"})
_COMPARISONS = frozenset({"<", "<=", "==", "=?=", "is", ">=", ">"})
_MOST_ALTERNATIVES = 8

Values = Callable[[Expression], Iterable[jdl.Value]]
"""What an expression comes to for each resource, or each set."""


def nearest_name(clause: Expression, job: jdl.ClassAd, ads: Sequence[jdl.ClassAd]) -> str:
    """Advice on the first attribute that the clause reads and no ad has."""
    nodes = list(walk(clause))
    # Within a gang match, names are those of the records in the list.
    for call in (node for node in nodes.copy() if isinstance(node, Call) and node.name.lower() in GANG_MATCHES):
        inner = {id(node) for argument in call.arguments[1:] for node in walk(argument)}
        nodes = [node for node in nodes if id(node) not in inner]
    for node in nodes:
        if isinstance(node, Reference) and _is_the_others(node, job) and not any(node.name in ad for ad in ads):
            return f"no resource has {node.name}{errors.suggestion(node.name, {name for ad in ads for name in ad})}"
    return ""


def _is_the_others(node: Reference, job: jdl.ClassAd) -> bool:
    if node.scope:
        return node.scope in OTHER_SCOPES
    return node.name not in job and node.name.lower() not in {*AD_NAMES, "currenttime"}


def nearest_value(clause: Expression, job: jdl.ClassAd, values: Values) -> str:
    """Advice on a clause that compares something which varies with a value that the job fixes."""
    for alternative in _alternatives(clause)[:_MOST_ALTERNATIVES]:
        match alternative:
            case Binary(operator, left, right) if operator.lower() in _COMPARISONS:
                listed = False
            case Call(name, [left, right]) if name.lower() in MEMBERSHIP:
                listed = True
            case _:
                continue
        for varying, fixed in ((left, right), (right, left)):
            wanted = job.evaluate_expression(fixed)
            if _plain(wanted) and job.evaluate_expression(varying) is jdl.UNDEFINED:
                found = list(values(varying))
                if not listed and any(isinstance(each, list) for each in found):
                    return f"{varying} is a list; use Member({jdl.literal(_plain(wanted)[0])}, {varying}) or size()"
                return _nearest(str(varying), _plain(wanted)[0], [item for each in found for item in _plain(each)])
    return ""


def _alternatives(clause: Expression) -> list[Expression]:
    found, pending = [], [clause]
    while pending:
        match pending.pop():
            case Group(inner):
                pending.append(inner)
            case Binary("||", left, right):
                pending += right, left
            case alternative:
                found.append(alternative)
    return found


def _plain(value: jdl.Value) -> list[str | float]:
    """The numbers and strings that a value is, or lists."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str | int | float)]


def _nearest(what: str, wanted: str | float, found: list[str | float]) -> str:
    from difflib import get_close_matches  # Only a job that matches nothing pays for this import.

    nearest: Sequence[str | float]
    if isinstance(wanted, str):
        spellings = {each[:200].lower(): each for each in found if isinstance(each, str)}
        nearest = [spellings[each] for each in get_close_matches(wanted[:200].lower(), spellings, n=1, cutoff=0.5)]
    else:
        nearest = sorted((each for each in found if not isinstance(each, str)), key=lambda each: abs(each - wanted))
    if nearest:
        return f"the nearest value of {what} is {_shown(nearest[0])}"
    commonest = [_shown(each) for each, _ in Counter(found).most_common(4)]
    more = " and others" if len(commonest) > 3 else ""
    return f"{what} has only {', '.join(commonest[:3])}{more}" if found else f"{what} is empty or undefined everywhere"


def _shown(value: str | float) -> str:
    return errors.quoted(value) if isinstance(value, str) else jdl.literal(value).removesuffix(".0")

"""Why conditions that can each be met are not met together."""

from collections.abc import Sequence
from typing import NamedTuple

from muster_broker.matching.conditions import AtLeast, Condition, Variant


class _DeadEnd(NamedTuple):
    narrowing: list[Condition]
    """The earlier conditions that ruled out some variants."""
    left: Sequence[Variant]
    unmet: Condition
    """The first condition that none of those left meets."""


def _dead_end(left: Sequence[Variant], conditions: Sequence[Condition]) -> _DeadEnd | None:
    narrowing: list[Condition] = []
    for condition in conditions:
        if not (passing := list(filter(condition.holds, left))):
            return _DeadEnd(narrowing, left, condition)
        if len(passing) < len(left):
            narrowing.append(condition)
        left = passing
    return None


def among_sites(variants: Sequence[Variant], conditions: Sequence[Condition]) -> str:
    if not variants or not (end := _dead_end(variants, conditions)):  # A condition may be random.
        return "no site satisfies all of its conditions at once"
    resource = end.left[0].resource
    if all(each.resource is resource for each in end.left):
        own = [each for each in variants if each.resource is resource]
        if conflict := among_nodes(own, conditions):
            return f"at site {resource.name}, {conflict}"
    met, advice = " and ".join(each.text for each in end.narrowing), end.unmet.suggest(end.left)
    return f"no site that satisfies {met} also satisfies {end.unmet.text}" + (f" ({advice})" if advice else "")


def among_nodes(variants: Sequence[Variant], conditions: Sequence[Condition]) -> str:
    """Empty unless one resource has all the sizes that the job needs, but on different nodes."""
    end = _dead_end(variants, conditions)
    if not end or not any(map(end.unmet.holds, variants)):
        return ""
    sizes = [*end.narrowing, end.unmet]
    if not all(each.worded for each in sizes):
        return ""
    wanted = [_wanted(each) for each in sizes]
    if len(sizes) > 2:
        return f"none of its nodes has {', '.join(wanted[:-1])} and {wanted[-1]} together"
    first, second = sizes
    one, other = _most(second, end.left), _most(first, list(filter(second.holds, variants)))
    return f"its nodes with {wanted[0]} have {one}, and those with {wanted[1]} have {other}"


def _wanted(size: Condition) -> str:
    assert size.worded and isinstance(size.form, AtLeast)
    return size.worded(size.form.wanted)


def _most(size: Condition, variants: Sequence[Variant]) -> str:
    assert size.worded and isinstance(size.form, AtLeast)
    most = max(map(size.form.of, variants))
    return f"at most {size.worded(most)}" if most else size.worded(most)

"""Reading values from many ads, which may hold anything under any name."""

import math
from collections.abc import Callable, Hashable

import jdl
from jdl.classad.syntax import Call, List, Literal, Reference, reads_any_attribute, walk
from jdl.classad.values import Scalar

LARGEST_RANK = 1e200
"""Leaves room to weigh ranks by CPUs and add them up."""
RANK_DIGITS = 12


def value(ad: jdl.ClassAd, name: str) -> jdl.Value:
    # Nearly all attributes are absent or literal, and starting an evaluation costs ten times as much as seeing that.
    if (expression := ad.get(name)) is None:
        return jdl.UNDEFINED
    if isinstance(expression, Literal):
        return expression.value
    if isinstance(expression, List) and (items := _literals(expression)) is not None:
        return list(items)
    return ad.evaluate_expression(expression)


def _literals(expression: List) -> list[Scalar] | None:
    items = [item.value for item in expression.items if isinstance(item, Literal)]
    return items if len(items) == len(expression.items) else None


def count(ad: jdl.ClassAd, name: str, default: int = 0) -> int:
    found = value(ad, name)
    return max(found, 0) if type(found) is int else default


def strings(ad: jdl.ClassAd, name: str) -> list[str]:
    return strings_in(value(ad, name))


def strings_in(found: jdl.Value) -> list[str]:
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, str)]


def as_rank(rank: jdl.Value) -> float:
    if not (isinstance(rank, int | float) and math.isfinite(rank)):
        return 0.0
    return max(-LARGEST_RANK, min(float(rank), LARGEST_RANK))


def rounded(mean: float) -> float:
    """Round a mean rank, so that sets are equal if their ranks differ only by the error of adding them up."""
    return float(f"{mean:.{RANK_DIGITS}g}")


def within(job: jdl.ClassAd, expression: jdl.Expression) -> list[jdl.Expression]:
    """The nodes of an expression, and of the job's attributes that it may read."""
    nodes, followed = list(walk(expression)), set()
    for node in nodes:
        if isinstance(node, Reference) and node.name in job and node.name.lower() not in followed:
            followed.add(node.name.lower())
            nodes += walk(job[node.name])
    return nodes


class CachedExpression:
    """One of a job's expressions, put to many ads. Ads that agree on all that it reads share an evaluation."""

    def __init__(self, job: jdl.ClassAd, expression: jdl.Expression, pace: Callable[[], None]) -> None:
        self._job, self._expression, self._pace = job, expression, pace
        nodes = within(job, expression)
        self._names = {node.name.lower() for node in nodes if isinstance(node, Reference)}
        self._shared = not any(
            reads_any_attribute(node) or (isinstance(node, Call) and node.name.lower() == "random") for node in nodes
        )
        self._answers: dict[Hashable, jdl.Value] = {}

    def __call__(self, ad: jdl.ClassAd) -> jdl.Value:
        self._pace()
        key = self._key(ad) if self._shared else None
        if key is None or key not in self._answers:
            self._answers[key] = self._job.evaluate_expression(self._expression, ad)
        return self._answers[key]

    def _key(self, ad: jdl.ClassAd) -> Hashable:
        """The ad's values that the expression reads; None if one is computed, since it may read others."""
        key: list[object] = []
        for name in self._names:
            expression = ad.get(name)
            if isinstance(expression, Literal):
                key.append(repr(expression.value))  # Python takes 1, 1.0 and true for one key, and 0.0 and -0.0.
            elif isinstance(expression, List) and (items := _literals(expression)) is not None:
                key.append(repr(items))
            elif expression is None:
                key.append(None)
            else:
                return None
        return tuple(key)

"""What a job asks of a set as a whole: `SameSite`, `MinBandwidth`, `SetRequirements` and `SetRank`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jdl
from jdl.classad.syntax import OTHER_SCOPES, Call, Expression, Reference, Select, Subscript, rewrite
from jdl.classad.values import truth
from jdl.errors import suggestion
from muster.errors import InvalidJob
from muster.messages.broker import Demand
from muster_broker.matching.ad_values import as_rank, within
from muster_broker.matching.diagnosis.suggestions import GANG_MATCHES, MEMBERSHIP

_ATTRIBUTES = ("Sites", "CPUs", "MinBandwidth", "Members", "Names")
_ALL = frozenset(name.lower() for name in _ATTRIBUTES)


class SetExpression(NamedTuple):
    text: str
    expression: Expression
    reads: frozenset[str]
    """The set's attributes, in lower case."""


@dataclass(frozen=True)
class SetConstraints:
    job: jdl.ClassAd
    pace: Callable[[], None]
    same_site: bool = False
    min_bandwidth: float = 0
    clauses: tuple[SetExpression, ...] = ()
    rank: SetExpression | None = None

    @classmethod
    def of(cls, job: jdl.ClassAd, demand: Demand, pace: Callable[[], None]) -> "SetConstraints":
        required = jdl.clauses(job["SetRequirements"]) if "SetRequirements" in job else []
        clauses = tuple(_read(job, "SetRequirements", clause) for clause in required)
        rank = _read(job, "SetRank", job["SetRank"]) if "SetRank" in job else None
        return cls(job, pace, demand.same_site, demand.min_bandwidth or 0, clauses, rank)

    def without_conditions(self) -> "SetConstraints":
        return SetConstraints(self.job, self.pace)

    def one_by_one(self) -> Iterator[tuple[str, "SetConstraints"]]:
        """Each condition's text, and constraints that have no other."""
        free = self.without_conditions()
        if self.same_site:
            yield "SameSite", replace(free, same_site=True)
        if self.min_bandwidth:
            yield f"a MinBandwidth of {self.min_bandwidth:g} Mbit/s", replace(free, min_bandwidth=self.min_bandwidth)
        for clause in self.clauses:
            yield clause.text, replace(free, clauses=(clause,))

    @property
    def expressions(self) -> tuple[SetExpression, ...]:
        return (*self.clauses, self.rank) if self.rank else self.clauses

    @property
    def needs_bandwidth(self) -> bool:
        """Whether a link that nobody has measured may turn out too narrow."""
        return bool(self.min_bandwidth) or any("minbandwidth" in clause.reads for clause in self.clauses)

    def value(self, expression: Expression, facts: Mapping[str, object]) -> jdl.Value:
        self.pace()
        return self.job.with_values({"set": facts}).evaluate_expression(expression)

    def satisfied(self, clauses: Iterable[SetExpression], facts: Mapping[str, object]) -> Iterator[bool]:
        return (truth(self.value(clause.expression, facts)) is True for clause in clauses)

    def rank_of(self, facts: Mapping[str, object]) -> float:
        return as_rank(self.value(self.rank.expression, facts)) if self.rank else 0.0

    def sizes(self, possible: range, cpus: int) -> Iterable[int]:
        """The numbers of sites that the clauses do not rule out, the most promising first."""
        by_size = [clause for clause in self.clauses if clause.reads <= {"sites", "cpus"}]
        sizes = (size for size in possible if all(self.satisfied(by_size, {"Sites": size, "CPUs": cpus})))
        return sorted(sizes, key=lambda size: -self.rank_of({"Sites": size, "CPUs": cpus})) if self.rank else sizes


def _read(job: jdl.ClassAd, attribute: str, expression: Expression) -> SetExpression:
    rewritten = rewrite(expression, _with_names)
    nodes = within(job, rewritten)
    named = [node.name for node in nodes if isinstance(node, Select) and _is_set(node.record)]
    for name in named:
        if name.lower() not in _ALL:
            advice = suggestion(name, _ATTRIBUTES) or f"; it has {', '.join(_ATTRIBUTES)}"
            raise InvalidJob(f"{attribute}: a set has no {name}{advice}")
    if not any(isinstance(node, Call) and node.name.lower() in GANG_MATCHES for node in nodes):
        for node in nodes:
            if isinstance(node, Reference) and node.scope in OTHER_SCOPES:
                raise InvalidJob(
                    f"{attribute}: {node} means nothing for a set; set.Members.{node.name} lists the values"
                )
    taken_whole = sum(map(_is_set, nodes)) > len(named)
    return SetExpression(str(expression), rewritten, _ALL if taken_whole else frozenset(map(str.lower, named)))


def _is_set(node: Expression) -> bool:
    return isinstance(node, Reference) and not node.scope and node.name.lower() == "set"


def _with_names(node: Expression) -> Expression | None:
    """Read `set.Sites` or `set.Members` as `set.Names` where only a list of names makes sense."""

    def names(part: Expression, *meant: str) -> Expression:
        if isinstance(part, Select) and _is_set(part.record) and part.name.lower() in meant:
            return Select(part.record, "Names")
        return rewrite(part, _with_names)

    match node:
        case Call(name, arguments) if name.lower() in {*MEMBERSHIP, "size"}:
            return replace(node, arguments=[names(each, "sites", "members") for each in arguments])
        case Subscript(container, index):
            return Subscript(names(container, "sites"), names(index))
    return None

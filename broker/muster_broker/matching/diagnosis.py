"""Why resources are too few or too small for a job, whatever else it asks of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import jdl
from jdl import errors
from jdl.classad.syntax import AD_NAMES, OTHER_SCOPES, Binary, Call, Expression, Group, Reference, walk
from muster.messages.broker import Clause, Demand
from muster_broker.matching.conditions import Variant, spread_of
from muster_broker.matching.sets import packing
from muster_broker.matching.sets.candidates import Network
from muster_broker.matching.sets.constraints import Terms
from muster_broker.matching.sets.packing import Candidate, Packing
from muster_broker.matching.sets.search import Found, Search

MEMBERSHIP = frozenset({"member", "ismember", "identicalmember"})
GANG_MATCHES = frozenset({"anymatch", "allmatch", "whichmatch"})
_COMPARISONS = frozenset({"<", "<=", "==", "=?=", "is", ">=", ">"})
_MOST_ALTERNATIVES = 8

Values = Callable[[Expression], Iterable[jdl.Value]]
"""What an expression comes to for each resource, or each set."""


class Census:
    def __init__(self, candidates: list[Candidate], packing: Packing, terms: Terms, network: Network) -> None:
        self._candidates, self._packing, self._terms, self._network = candidates, packing, terms, network
        self.possible, self._knows_all = self._search(terms.without_conditions())
        """The sets that there are without those conditions."""

    def clauses(self) -> Iterator[tuple[Clause, set[str]]]:
        if not self.possible:
            yield Clause(f"the need for {self._packing.cpus} CPUs", 0), set()
            return
        for text, alone in self._terms.one_by_one():
            found, complete = self._search(alone)
            admitted = {name for each in found for name in each.chosen.resources}
            at_least = not complete and admitted != {each.name for each in self._candidates}
            if (suggestion := "" if found else self._suggest(alone)) and not self._knows_all:
                suggestion += ", among the sets that were tried"
            yield Clause(text, len(admitted), suggestion, at_least), admitted

    def _search(self, terms: Terms) -> tuple[list[Found], bool]:
        searches = [
            Search(
                [each for each in self._candidates if each.usable == usable], self._packing, terms, self._network, True
            )
            for usable in (True, False)
        ]
        return [each for search in searches for each in search.run()], all(each.complete for each in searches)

    def _suggest(self, alone: Terms) -> str:
        if alone.same_site:
            return f"the smallest set has {min(each.standing.size for each in self.possible)} sites"
        if alone.min_bandwidth:
            widest = max(self._network.narrowest_known(each.chosen.resources) for each in self.possible)
            return f"the most that any has is {widest:g}"
        describer = Search((), self._packing, alone, self._network)
        facts = [describer.facts(each.candidates, each.chosen.members) for each in self.possible]
        return nearest_value(
            alone.clauses[0].expression, alone.job, lambda expression: (alone.value(expression, each) for each in facts)
        )


def nearest_name(clause: Expression, job: jdl.ClassAd, ads: Sequence[jdl.ClassAd]) -> str:
    """For the first attribute that the clause reads and no ad has."""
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
    """For a clause that compares something which varies with a value that the job fixes."""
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
    more = " and others" * (len(commonest) > 3)
    return f"{what} has only {', '.join(commonest[:3])}{more}" if found else f"{what} is empty or undefined everywhere"


def _shown(value: str | float) -> str:
    return errors.quoted(value) if isinstance(value, str) else jdl.literal(value).removesuffix(".0")


def size_obstacle(variants: Iterable[Variant], demand: Demand, which: str) -> str:
    """Empty if there is none. `which` is the word for these resources."""
    every = list(variants)
    obstacle = _obstacle(every, demand, which)
    if obstacle and any(each.nodes.cpus < each.width for each in every):
        gpus = f"{demand.gpus_each} GPU{'s' * (demand.gpus_each > 1)}"
        return f"{obstacle}, counting only CPUs that have {gpus} for each rank to go with them"
    return obstacle


def _obstacle(every: list[Variant], demand: Demand, which: str) -> str:
    size = demand.cpus_each
    if not every:
        return "no site is left to try"
    rooms = {each.resource.name: each.room(size) for each in sorted(every, key=lambda each: each.room(size))}.values()
    if not any(rooms):
        advice = "" if demand.mpi else " (only an MPI job can span nodes)"
        widest = max(each.nodes.cpus for each in every)
        return f"it needs {size} CPUs on one node, and the largest {which} node has {widest}{advice}"
    needs = f"it needs {demand.ranks * size} CPUs"
    if demand.same_site and max(rooms) < demand.ranks:
        return f"{needs} at one site, and the largest {which} site has {max(rooms) * size}"
    if sum(rooms) < demand.ranks:
        return f"{needs}, and the {which} sites have {sum(rooms) * size} in all"
    if not demand.layout:
        return ""
    return packing.obstacle([each.nodes for each in every], demand, spread_of(demand), which)

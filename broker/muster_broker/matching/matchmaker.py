"""Matching one job against resources: which suit it, the best sets of those, and why there are none."""

import heapq
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import jdl
from muster.errors import InvalidJob
from muster.messages.broker import LONGEST_AD, Analysis, Clause, Demand, Matches, ResourceSet
from muster.messages.data import DataPlan
from muster_broker.information.announcements import Resource
from muster_broker.matching import conditions
from muster_broker.matching.data_distance import Nearness
from muster_broker.matching.diagnosis.set_conditions import Census
from muster_broker.matching.diagnosis.sizes import size_obstacle
from muster_broker.matching.filter import Sieve
from muster_broker.matching.sets import packing
from muster_broker.matching.sets.candidates import Network
from muster_broker.matching.sets.constraints import Terms
from muster_broker.matching.sets.packing import Anywhere, Candidate, Packing
from muster_broker.matching.sets.search import MOST_SETS, Found, Search
from muster_broker.matching.surroundings import Surroundings

if TYPE_CHECKING:
    from muster_broker.matching.columns.table import Table

_MOST_NAMED = 6


class Matchmaker:
    def __init__(
        self,
        demand: Demand,
        pace: Callable[[], None] = lambda: None,
        around: Surroundings | None = None,
        tabulate: "Callable[[list[Resource]], Table | None]" = lambda _: None,
    ) -> None:
        """`tabulate` gives the columns of a pool that is large enough to gain by them."""
        if len(demand.ad) > LONGEST_AD:
            raise InvalidJob(f"the job's ad has over {LONGEST_AD} characters")
        try:
            job = jdl.parse(demand.ad, "the job's ad")
        except jdl.JDLError as error:
            raise InvalidJob(str(error)) from None
        self._demand, self._around, self._terms = demand, around or Surroundings(), Terms.of(job, demand, pace)
        self._tabulate = tabulate
        self._last: Trial | None = None

    def match(self, resources: list[Resource], silent: Collection[str] = ()) -> Matches:
        trial = self._trial(resources, silent)
        if trial.sets:
            return Matches(trial.sets, data=trial.plan())
        if too_large := size_obstacle(trial.sieve.variants, self._demand, "known"):
            return Matches([], too_large, hopeless=True, oversized=True)
        idle = Trial(self._demand, self._terms, self._around, [each.idle() for each in resources], silent)
        return Matches([], (trial if idle.sets else idle).obstacle(), hopeless=not idle.sets, data=trial.plan())

    def analyse(self, resources: list[Resource]) -> Analysis:
        """How many resources each condition admits, and the first condition that each resource fails."""
        return self._trial(resources, ()).analysis()

    def _trial(self, resources: list[Resource], silent: Collection[str]) -> "Trial":
        """A survey asks for the sets and the analysis of the same resources, which share their work."""
        last = self._last
        if not last or silent or last.silent or last.resources is not resources:
            table = self._tabulate(resources)
            last = self._last = Trial(self._demand, self._terms, self._around, resources, silent, table)
        return last


class Trial:
    """One job against one list of resources."""

    def __init__(
        self,
        demand: Demand,
        terms: Terms,
        around: Surroundings,
        resources: list[Resource],
        silent: Collection[str],
        table: "Table | None" = None,
    ) -> None:
        self._demand, self._terms, self._around = demand, terms, around
        self.resources, self.silent = resources, silent
        self._nearness = Nearness(demand.data, around, resources, terms.pace) if demand.data else None
        self._network = Network(around.links, resources) if demand.ranks > 1 and around.links else Network((), ())
        self._packing: Packing = Anywhere(demand.ranks, demand.cpus_each)
        if demand.layout:
            self._packing = packing.OnHosts(conditions.spread_of(demand), demand.ranks)
        if table:
            from muster_broker.matching.columns.filter import ColumnSieve

            self.sieve: Sieve = ColumnSieve(demand, terms, self._nearness, table, silent)
        else:
            self.sieve = Sieve(demand, terms, self._nearness, resources, silent)

    @cached_property
    def _candidates(self) -> list[Candidate]:
        return self.sieve.candidates(suitable=True)

    @cached_property
    def sets(self) -> list[ResourceSet]:
        if (places := self.sieve.places()) is not None:
            return places
        found: list[Found] = []
        for usable in {each.usable for each in self._candidates}:
            alike = (each for each in self._candidates if each.usable == usable)
            every = Search(alike, self._packing, self._terms, self._network).run()
            # A sequential job runs wherever a slot comes free, so it needs to know every resource.
            found += every if self._demand.ranks == 1 else heapq.nsmallest(MOST_SETS, every, lambda each: each.standing)
        return [each.chosen for each in sorted(found, key=lambda each: each.standing)]

    def plan(self) -> DataPlan | None:
        stores = dict(self._around.stores) if self._demand.stores_data else {}
        if self._nearness:
            return self._nearness.plan((each.name for each in self.resources if each.usable), stores)
        return DataPlan(stores=stores) if self._demand.stores_data else None

    # Explaining.

    def _clauses(self) -> Iterator[Clause]:
        sieve = self.sieve
        for place, condition in enumerate(sieve.conditions):
            admitted = sieve.admitted(place)
            suggestion = condition.suggest(sieve.variants) if not admitted and sieve.variants else ""
            yield Clause(condition.text, admitted, suggestion)

    def _census(self, candidates: list[Candidate]) -> Census:
        return Census(candidates, self._packing, self._terms, self._network)

    def analysis(self) -> Analysis:
        clauses, verdicts = list(self._clauses()), self.sieve.verdicts()
        if any(self._terms.one_by_one()):
            for clause, admitted in self._census(self.sieve.candidates(suitable=False)).clauses():
                clauses.append(clause)
                for verdict in () if clause.at_least else verdicts:
                    if not (verdict.objection or verdict.resource in admitted):
                        verdict.objection = f"no set with it satisfies {clause.text}"
        return Analysis(clauses, verdicts)

    def obstacle(self) -> str:
        if not self.sieve.suitable:
            unmet = next((clause for clause in self._clauses() if not clause.admits), None)
            return (
                f"no site satisfies {_advised(unmet)}" if unmet else "no site satisfies all of its conditions at once"
            )
        if too_large := size_obstacle(self.sieve.suitable, self._demand, "matching"):
            return too_large
        census = self._census(self._candidates)
        if not census.possible:
            return self._discord()
        if unmet := next((clause for clause, _ in census.clauses() if not clause.admits), None):
            return f"no set of matching sites {'that was tried ' * unmet.at_least}satisfies {_advised(unmet)}"
        return "no set of matching sites was found that satisfies all of its conditions at once"

    def _discord(self) -> str:
        """Why sites that are large enough together make no set."""
        if Census(self._candidates, self._packing, self._terms, Network((), ())).possible:
            return "too few of the matching sites can reach each other: links between them have bandwidth 0"
        families = {each.family: each.name for each in reversed(self._candidates)}
        if len(families) == 1:
            return "the matching sites are enough only with resources that you have no site for, or several subclusters"
        named = [f"{name} has {' and '.join(filter(None, family))}" for family, name in reversed(families.items())]
        some = ", ".join(named[:_MOST_NAMED])
        return f"too few sites have the same architecture and MPI (SubJobType chooses one): {some}"


def _advised(clause: Clause) -> str:
    return f"{clause.text} ({clause.suggestion})" if clause.suggestion else clause.text

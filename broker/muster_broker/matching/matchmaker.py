"""Matching one job against resources: which suit it, the best sets of those, and why there are none."""

import heapq
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import jdl
from muster.errors import InvalidJob
from muster.messages.broker import LONGEST_AD, Analysis, Clause, Demand, Matches, ResourceSet, Verdict
from muster.messages.data import DataPlan
from muster_broker.information.announcements import Resource
from muster_broker.matching import conditions
from muster_broker.matching.data_distance import DataDistance, Topology
from muster_broker.matching.diagnosis import conflicts
from muster_broker.matching.diagnosis.set_conditions import SetAnalysis
from muster_broker.matching.diagnosis.sizes import size_obstacle
from muster_broker.matching.filter import Filter
from muster_broker.matching.sets import packing
from muster_broker.matching.sets.candidates import Network
from muster_broker.matching.sets.constraints import SetConstraints
from muster_broker.matching.sets.packing import Anywhere, Candidate, Packing
from muster_broker.matching.sets.search import MOST_SETS, Found, Search

if TYPE_CHECKING:
    from muster_broker.matching.columns.table import Table

_MOST_NAMED = 6


class Matchmaker:
    def __init__(
        self,
        demand: Demand,
        pace: Callable[[], None] = lambda: None,
        topology: Topology | None = None,
        tabulate: "Callable[[list[Resource]], Table | None]" = lambda _: None,
    ) -> None:
        """`tabulate` gives the columns of a pool that is large enough to gain by them."""
        if len(demand.ad) > LONGEST_AD:
            raise InvalidJob(f"the job's ad has over {LONGEST_AD} characters")
        try:
            job = jdl.parse(demand.ad, "the job's ad")
        except jdl.JDLError as error:
            raise InvalidJob(str(error)) from None
        self._demand, self._topology, self._tabulate = demand, topology or Topology(), tabulate
        self._constraints = SetConstraints.of(job, demand, pace)
        self._last: MatchRun | None = None

    def match(self, resources: list[Resource], silent: Collection[str] = ()) -> Matches:
        run = self._run(resources, silent)
        if run.sets:
            return Matches(run.sets, data=run.plan())
        if too_large := size_obstacle(run.filter.variants, self._demand, "known"):
            return Matches([], too_large, hopeless=True, oversized=True)
        idle = MatchRun(self._demand, self._constraints, self._topology, [each.idle() for each in resources], silent)
        return Matches([], (run if idle.sets else idle).obstacle(), hopeless=not idle.sets, data=run.plan())

    def analyse(self, resources: list[Resource]) -> Analysis:
        """How many resources each condition admits, and the first condition that each resource fails."""
        return self._run(resources, ()).analysis()

    def _run(self, resources: list[Resource], silent: Collection[str]) -> "MatchRun":
        """A survey asks for the sets and the analysis of the same resources, which share their work."""
        last = self._last
        if not last or silent or last.silent or last.resources is not resources:
            table = self._tabulate(resources)
            last = self._last = MatchRun(self._demand, self._constraints, self._topology, resources, silent, table)
        return last


class MatchRun:
    """One job against one list of resources."""

    def __init__(
        self,
        demand: Demand,
        constraints: SetConstraints,
        topology: Topology,
        resources: list[Resource],
        silent: Collection[str],
        table: "Table | None" = None,
    ) -> None:
        self._demand, self._constraints, self._topology = demand, constraints, topology
        self.resources, self.silent = resources, silent
        self._distance = DataDistance(demand.data, topology, resources, constraints.pace) if demand.data else None
        self._network = Network(topology.links, resources) if demand.ranks > 1 and topology.links else Network((), ())
        self._packing: Packing = Anywhere(demand.ranks, demand.cpus_each)
        if demand.layout:
            self._packing = packing.OnHosts(conditions.spread_of(demand), demand.ranks)
        if table:
            from muster_broker.matching.columns.filter import ColumnFilter

            self.filter: Filter = ColumnFilter(demand, constraints, self._distance, table, silent)
        else:
            self.filter = Filter(demand, constraints, self._distance, resources, silent)

    @cached_property
    def _candidates(self) -> list[Candidate]:
        return self.filter.candidates(suitable=True)

    @cached_property
    def sets(self) -> list[ResourceSet]:
        if (places := self.filter.places()) is not None:
            return places
        found: list[Found] = []
        for usable in {each.usable for each in self._candidates}:
            alike = (each for each in self._candidates if each.usable == usable)
            every = Search(alike, self._packing, self._constraints, self._network).run()
            # A sequential job runs wherever a slot comes free, so it needs to know every resource.
            found += every if self._demand.ranks == 1 else heapq.nsmallest(MOST_SETS, every, lambda each: each.sort_key)
        return [each.chosen for each in sorted(found, key=lambda each: each.sort_key)]

    def plan(self) -> DataPlan | None:
        stores = dict(self._topology.stores) if self._demand.stores_data else {}
        if self._distance:
            return self._distance.plan((each.name for each in self.resources if each.usable), stores)
        return DataPlan(stores=stores) if self._demand.stores_data else None

    # Explaining.

    def _clauses(self) -> Iterator[Clause]:
        for place, condition in enumerate(self.filter.conditions):
            admitted = self.filter.admitted(place)
            suggestion = condition.suggest(self.filter.variants) if not admitted and self.filter.variants else ""
            yield Clause(condition.text, admitted, suggestion)

    def _set_analysis(self, candidates: list[Candidate]) -> SetAnalysis:
        return SetAnalysis(candidates, self._packing, self._constraints, self._network)

    def _verdicts(self) -> list[Verdict]:
        """A resource is not said to lack a size that some of its nodes have."""
        verdicts, every = self.filter.verdicts(), self.filter.conditions
        if len(lacks := [each.objection for each in every if each.worded]) > 1:
            for resource, verdict in zip(self.resources, verdicts, strict=True):
                if resource.variants and verdict.objection in lacks:
                    own = [conditions.variant(resource, ad, self._demand) for ad in resource.variants]
                    verdict.objection = conflicts.among_nodes(own, every) or verdict.objection
        return verdicts

    def analysis(self) -> Analysis:
        clauses, verdicts = list(self._clauses()), self._verdicts()
        if any(self._constraints.one_by_one()):
            for clause, admitted in self._set_analysis(self.filter.candidates(suitable=False)).clauses():
                clauses.append(clause)
                for verdict in () if clause.at_least else verdicts:
                    if not (verdict.objection or verdict.resource in admitted):
                        verdict.objection = f"no set with it satisfies {clause.text}"
        return Analysis(clauses, verdicts)

    def obstacle(self) -> str:
        if not self.filter.suitable:
            if unmet := next((clause for clause in self._clauses() if not clause.admits), None):
                return f"no site satisfies {_advised(unmet)}"
            return conflicts.among_sites(self.filter.variants, self.filter.conditions)
        if too_large := size_obstacle(self.filter.suitable, self._demand, "matching"):
            return too_large
        analysis = self._set_analysis(self._candidates)
        if not analysis.possible:
            return self._why_no_set()
        if unmet := next((clause for clause, _ in analysis.clauses() if not clause.admits), None):
            tried = "that was tried " if unmet.at_least else ""
            return f"no set of matching sites {tried}satisfies {_advised(unmet)}"
        return "no set of matching sites was found that satisfies all of its conditions at once"

    def _why_no_set(self) -> str:
        """Why sites that are large enough together make no set."""
        if SetAnalysis(self._candidates, self._packing, self._constraints, Network((), ())).possible:
            return "too few of the matching sites can reach each other: links between them have bandwidth 0"
        families = {each.family: each.name for each in reversed(self._candidates)}
        if len(families) == 1:
            return "the matching sites are enough only with resources that you have no site for, or several subclusters"
        named = [f"{name} has {' and '.join(filter(None, family))}" for family, name in reversed(families.items())]
        some = ", ".join(named[:_MOST_NAMED])
        return f"too few sites have the same architecture and MPI (SubJobType chooses one): {some}"


def _advised(clause: Clause) -> str:
    return f"{clause.text} ({clause.suggestion})" if clause.suggestion else clause.text

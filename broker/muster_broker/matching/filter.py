"""Testing a job's conditions on each resource of a pool. No condition is tested twice on an ad."""

from collections.abc import Collection, Iterator
from functools import cached_property

from jdl.classad.syntax import Literal
from muster.messages.broker import Demand, ResourceSet, Verdict
from muster.mpi import can_span_sites
from muster_broker.information.announcements import Resource
from muster_broker.matching import conditions
from muster_broker.matching.ad_values import CachedExpression, as_rank, count, value
from muster_broker.matching.conditions import Condition, Variant
from muster_broker.matching.data_distance import DataDistance
from muster_broker.matching.sets.constraints import SetConstraints
from muster_broker.matching.sets.packing import Candidate


class Filter:
    def __init__(
        self,
        demand: Demand,
        constraints: SetConstraints,
        distance: DataDistance | None,
        resources: list[Resource],
        silent: Collection[str],
    ) -> None:
        self._demand, self._constraints, self._distance = demand, constraints, distance
        self._resources, self._silent = resources, silent
        self._rank_expression = constraints.job.get("Rank", Literal(0))

    @cached_property
    def conditions(self) -> list[Condition]:
        return list(self._list_conditions())

    def _list_conditions(self) -> Iterator[Condition]:
        if self._any_barred():
            yield conditions.of_access()
        yield from conditions.of_requirements(self._constraints.job, self._constraints.pace)
        if (of_endpoints := list(conditions.of_endpoints(self._demand))) and self._any_endpoint():
            yield from of_endpoints
        if self._demand.container:
            yield conditions.of_container()
        yield from conditions.of_size(self._demand)
        if self._demand.mpi and self._demand.flavour != "plain":
            yield conditions.of_mpi(self._demand.flavour)
        if self._distance:
            yield from conditions.of_data(self._distance)

    def _any_barred(self) -> bool:
        return any(each.barred for each in self._resources)

    def _any_endpoint(self) -> bool:
        return any(conditions.is_endpoint(value(each.ad, "Kind")) for each in self.variants)

    @cached_property
    def variants(self) -> list[Variant]:
        """The variants of the resources that are not silent."""
        answering = (each for each in self._resources if each.name not in self._silent)
        return [conditions.variant(each, ad, self._demand) for each in answering for ad in each.variants or (each.ad,)]

    @cached_property
    def _passed(self) -> list[int]:
        """For each variant, how many conditions it meets before the first that it fails."""
        return list(map(self._count_passed, self.variants))

    def _count_passed(self, variant: Variant) -> int:
        for passed, condition in enumerate(self.conditions):
            if not condition.holds(variant):
                return passed
        return len(self.conditions)

    @cached_property
    def suitable(self) -> list[Variant]:
        every = zip(self.variants, self._passed, strict=True)
        return [each for each, passed in every if passed == len(self.conditions)]

    def candidates(self, suitable: bool) -> list[Candidate]:
        """Candidates for the suitable variants, or else for all."""
        rank = CachedExpression(self._constraints.job, self._rank_expression, self._constraints.pace)
        variants = self.suitable if suitable else self.variants
        return [self._candidate(each, count(each.ad, "FreeCPUs"), as_rank(rank(each.ad))) for each in variants]

    def _candidate(self, variant: Variant, free_cpus: int, rank: float) -> Candidate:
        (resource, ad, nodes, _), demand = variant, self._demand
        transfer = self._distance.transfer(resource.name) if self._distance else 0.0
        family = (str(value(ad, "Arch")).lower(), variant.build(demand.flavour)) if demand.mpi else ("", "")
        if not can_span_sites(family[1]):
            family = (f"{family[0]} on the fabric of {resource.name}", family[1])
        return Candidate(resource.name, ad, nodes, free_cpus, rank, transfer, resource.usable, family)

    def places(self) -> list[ResourceSet] | None:
        """The job's sets, if this filter can give them without a search."""
        return None

    def admitted(self, place: int) -> int:
        """How many resources meet one of the conditions."""
        every, holds = zip(self.variants, self._passed, strict=True), self.conditions[place].holds
        return len({each.resource.name for each, passed in every if passed > place or (passed < place and holds(each))})

    def verdicts(self) -> list[Verdict]:
        """For each resource, the condition that stops the variant of it that gets furthest. None may be silent."""
        furthest: dict[str, int] = {}
        for variant, passed in zip(self.variants, self._passed, strict=True):
            furthest[variant.resource.name] = max(passed, furthest.get(variant.resource.name, 0))
        objections = [*(each.objection for each in self.conditions), ""]
        found = ((each, objections[furthest[each.name]]) for each in self._resources)
        return [Verdict(each.name, why if isinstance(why, str) else why(each), each.usable) for each, why in found]

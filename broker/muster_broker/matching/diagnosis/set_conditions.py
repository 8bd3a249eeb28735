"""Counting the resources that a condition on sets admits: those in some set that satisfies it."""

from collections.abc import Iterator

from muster.messages.broker import Clause
from muster_broker.matching.diagnosis import suggestions
from muster_broker.matching.sets.candidates import Network
from muster_broker.matching.sets.constraints import SetConstraints
from muster_broker.matching.sets.packing import Candidate, Packing
from muster_broker.matching.sets.search import Found, Search


class SetAnalysis:
    def __init__(
        self, candidates: list[Candidate], packing: Packing, constraints: SetConstraints, network: Network
    ) -> None:
        self._candidates, self._packing, self._constraints, self._network = candidates, packing, constraints, network
        self.possible, self._knows_all = self._search(constraints.without_conditions())
        """The sets that there are without those conditions."""

    def clauses(self) -> Iterator[tuple[Clause, set[str]]]:
        if not self.possible:
            yield Clause(f"the need for {self._packing.cpus} CPUs", 0), set()
            return
        for text, alone in self._constraints.one_by_one():
            found, complete = self._search(alone)
            admitted = {name for each in found for name in each.chosen.resources}
            at_least = not complete and admitted != {each.name for each in self._candidates}
            if (suggestion := "" if found else self._suggest(alone)) and not self._knows_all:
                suggestion += ", among the sets that were tried"
            yield Clause(text, len(admitted), suggestion, at_least), admitted

    def _search(self, constraints: SetConstraints) -> tuple[list[Found], bool]:
        pools = ([each for each in self._candidates if each.usable == usable] for usable in (True, False))
        searches = [Search(pool, self._packing, constraints, self._network, every=True) for pool in pools]
        return [each for search in searches for each in search.run()], all(each.complete for each in searches)

    def _suggest(self, alone: SetConstraints) -> str:
        if alone.same_site:
            return f"the smallest set has {min(each.sort_key.size for each in self.possible)} sites"
        if alone.min_bandwidth:
            widest = max(self._network.narrowest_known(each.chosen.resources) for each in self.possible)
            return f"the most that any has is {widest:g} Mbit/s"
        describer = Search((), self._packing, alone, self._network)
        facts = [describer.facts(each.candidates, each.chosen.members) for each in self.possible]
        return suggestions.nearest_value(
            alone.clauses[0].expression, alone.job, lambda expression: (alone.value(expression, each) for each in facts)
        )

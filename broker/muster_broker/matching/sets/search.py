"""Multiple resource selection: the best ways to spread a job's ranks over sites.

The search goes through the tiers of the order, and within each through the sizes of set, until it has enough sets
that nothing later can beat. Where it runs out of steps first, it makes a few short searches in other orders.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jdl.classad.syntax import Binding, Literal, Record, record_from_values
from muster.messages.broker import Member, ResourceSet
from muster.rank_layout import Nodes
from muster_broker.matching.ad_values import rounded
from muster_broker.matching.sets.candidates import Network, Pool
from muster_broker.matching.sets.constraints import SetConstraints
from muster_broker.matching.sets.covers import StepBudget
from muster_broker.matching.sets.packing import Candidate, Packing

MOST_SETS = 32
_STEPS = 60_000
"""Divided by the number of candidates, these are the steps for one size of set: enough for all choices among ten."""
_FEWEST_STEPS = 300
_SIZES = 4
"""A tier has the steps for this many sizes."""


class SortKey(NamedTuple):
    """A set's place in the order: the least is the best."""

    doubtful: bool
    """The job needs a bandwidth, and the set has a link that nobody has measured."""
    by_set_rank: tuple[float, ...]
    """What goes before the default order, for a job with a `SetRank`."""
    later: bool
    size: int
    transfer: float
    rank: float
    bandwidth: float
    unusable: bool
    places: tuple[int, ...]


class Found(NamedTuple):
    sort_key: SortKey
    chosen: ResourceSet
    candidates: Sequence[Candidate]


class Search:
    """A search among candidates that are all usable, or all not. With `every`, it finds all sets, not just the best."""

    def __init__(
        self,
        candidates: Iterable[Candidate],
        packing: Packing,
        constraints: SetConstraints,
        network: Network,
        every: bool = False,
    ) -> None:
        self._ranked = sorted(candidates, key=lambda candidate: -candidate.rank)
        self._place = {id(candidate): place for place, candidate in enumerate(self._ranked)}
        self._packing, self._constraints, self._network = packing, constraints, network
        self._minimal = not (every or constraints.expressions)
        # A job that needs one slot takes whichever comes free, so no number of free sites rules out the busy ones.
        self._best_only = not (every or constraints.rank or packing.need == 1)
        self._reads = frozenset().union(*(each.reads for each in constraints.expressions))
        self._records: dict[int, Record] = {}
        self._found: dict[tuple[Member, ...], Found] = {}
        self.complete = True
        """The search never ran out of steps."""

    def run(self) -> list[Found]:
        """The sets found, in no order."""
        pools: dict[bool, list[Pool]] = {}
        for known in (True, False) if self._constraints.needs_bandwidth else (False,):
            for now in (True, False):
                if self._beaten((self._constraints.needs_bandwidth and not known, (), not now)):
                    break
                if now not in pools:
                    pools[now] = list(self._pools(now))
                steps = max(_STEPS // max(len(self._ranked), 1), _FEWEST_STEPS) // max(len(pools[now]), 1)
                for pool in pools[now]:
                    self._explore(pool, known, now, steps)
        return list(self._found.values())

    def _pools(self, now: bool) -> Iterator[Pool]:
        """The sites to choose several from, family by family. On the way, each site is tried alone."""
        families: dict[tuple[str, str], dict[int, Nodes]] = defaultdict(dict)
        for place, candidate in enumerate(self._ranked):
            offer = self._packing.offer(candidate, now)
            room = self._packing.room(offer)
            alone = room >= self._packing.need and self._consider([candidate], [offer], now)
            if room and not (alone and self._minimal):
                families[candidate.family][place] = offer
        if self._packing.need > 1 and not self._constraints.same_site:
            for offers in families.values():
                if sum(map(self._packing.room, offers.values())) >= self._packing.need:
                    family = [self._ranked[place] for place in offers]
                    yield Pool(family, list(offers.values()), self._packing, self._network, self._minimal)

    def _explore(self, pool: Pool, known: bool, now: bool, steps: int) -> None:
        tier = (self._constraints.needs_bandwidth and not known, (), not now)
        fewest = pool.covers.fewest(pool.everyone)
        if self._beaten((*tier, fewest)):
            return
        peers = pool.peers(self._constraints.min_bandwidth, known)
        possible = range(max(fewest, 2), min(max(map(int.bit_count, peers)) + 1, self._packing.need) + 1)
        order = pool.ordered(lambda site: (*self._try_order(pool.candidates[site]), pool.places[site]))
        left, cut_short = _SIZES * steps, []
        for size in self._constraints.sizes(possible, self._packing.cpus):
            if self._beaten((*tier, size)):
                break
            group = pool.with_peers(peers, size - 1)
            budget = self._search_size(pool, now, size, group, peers, order, steps)
            left -= steps + 2 * size - budget.steps
            if budget.spent or left <= 0:
                cut_short.append(size)
            if left <= 0:
                break
        if cut_short:
            self.complete = False
            for choice in itertools.islice(pool.greedy_choices(peers, StepBudget(steps * _SIZES)), MOST_SETS // 4):
                self._try(pool, choice, now)
            best = min((each.sort_key for each in self._found.values()), default=None)
            size = best.size if best and best[0] == tier[0] and best.later == tier[2] else cut_short[0]
            for group, others, other_order in self._other_orders(pool, size, peers, order):
                self._search_size(pool, now, size, group, others, other_order, steps // 2)

    def _other_orders(
        self, pool: Pool, size: int, peers: list[int], order: list[int]
    ) -> Iterator[tuple[int, list[int], list[int]]]:
        """Other groups, links and orders with which a good set of this size may be among the first that are met."""
        candidates, group = pool.candidates, pool.everyone
        costs = sorted({each.transfer for each in candidates})
        if len(costs) > 1:
            at = bisect.bisect_left(costs, True, key=lambda cost: 0 < pool.covers.fewest(pool.within(cost)) <= size)
            group = pool.within(costs[min(at, len(costs) - 1)])
        # Taking the best-ranked first can use up all the slack on a small site, so weigh rank against room.
        high, low = max(each.rank for each in candidates), min(each.rank for each in candidates)
        for depth in (0.25, 1, 4) if high > low else (1,):
            floor = high - depth * (high - low or 1)
            yield group, peers, pool.by_worth(floor)
        widths = sorted(width for width in pool.widths() if width >= self._constraints.min_bandwidth)
        for least in {widths[-1], widths[len(widths) // 2]} if widths else ():
            wide = pool.peers(least, known=True)
            yield group & pool.with_peers(wide, size - 1), wide, order

    def _try_order(self, candidate: Candidate) -> tuple[float, ...]:
        """The least is tried first. Expressions about a set's members are put to each site as if it were alone."""
        if not self._reads & {"members", "names"}:
            return (candidate.transfer,)
        facts = self.facts([candidate], (Member(candidate.name, self._packing.cpus),))
        satisfied = sum(self._constraints.satisfied(self._constraints.clauses, facts))
        return -satisfied, candidate.transfer, -self._constraints.rank_of(facts)

    def _search_size(
        self, pool: Pool, now: bool, size: int, group: int, peers: list[int], order: list[int], steps: int
    ) -> StepBudget:
        self._constraints.pace()
        budget = StepBudget(steps + 2 * size)  # However large the set, there are steps for one.
        for choice in pool.covers.of_size(size, group, peers, order, budget):
            self._try(pool, choice, now)
        return budget

    def _beaten(self, start: tuple[object, ...]) -> bool:
        """Whether there are enough sets that go before any whose sort key starts so."""
        return self._best_only and sum(each.sort_key < start for each in self._found.values()) >= MOST_SETS

    def _try(self, pool: Pool, choice: Sequence[int], now: bool) -> None:
        if not (self._minimal and next(pool.spare(choice), None) is not None):
            sites = sorted(choice, key=pool.places.__getitem__)
            self._consider([pool.candidates[site] for site in sites], [pool.offers[site] for site in sites], now)

    def _consider(self, candidates: Sequence[Candidate], offers: Sequence[Nodes], now: bool) -> bool:
        """Keep the set, if it is one."""
        if not (members := self._packing.share(offers)):
            return False
        constraints, narrowest = self._constraints, self._network.narrowest([each.name for each in candidates])
        weighted = math.fsum(each.rank * member.cpus for each, member in zip(candidates, members, strict=True))
        rank = mean = rounded(weighted / self._packing.cpus)
        transfer = max(each.transfer for each in candidates)
        if constraints.expressions:
            facts = self.facts(candidates, members)
            if not all(constraints.satisfied(constraints.clauses, facts)):
                return False
            if constraints.rank:  # A link that is not known gets the benefit of the doubt, but earns no rank.
                rank = constraints.rank_of(facts | {"MinBandwidth": narrowest or 0.0})
        sort_key = SortKey(
            narrowest is None and constraints.needs_bandwidth,
            (transfer, -rank) if constraints.rank else (),
            not now,
            len(members),
            transfer,
            -mean,
            -(narrowest or 0),
            not candidates[0].usable,
            tuple(self._place[id(each)] for each in candidates),
        )
        if members not in self._found or sort_key < self._found[members].sort_key:
            bandwidth = narrowest if len(members) > 1 else None
            chosen = ResourceSet(rank, members, candidates[0].family[1], transfer, bandwidth)
            self._found[members] = Found(sort_key, chosen, candidates)
        return True

    def facts(self, candidates: Sequence[Candidate], members: Sequence[Member]) -> dict[str, object]:
        """What `set` stands for, as far as the job's expressions read it."""
        names = [member.resource for member in members]
        facts: dict[str, object] = {"Sites": len(members), "CPUs": self._packing.cpus}
        if "names" in self._reads:
            facts["Names"] = names
        if "minbandwidth" in self._reads:
            facts["MinBandwidth"] = self._network.narrowest_known(names)
        if "members" in self._reads:
            facts["Members"] = list(map(self._record, candidates, members))
        return facts

    def _record(self, candidate: Candidate, member: Member) -> Record:
        if id(candidate) not in self._records:
            self._records[id(candidate)] = record_from_values({"Name": candidate.name, **candidate.ad})
        return Record({**self._records[id(candidate)].bindings, "cpus": Binding("CPUs", Literal(member.cpus))})

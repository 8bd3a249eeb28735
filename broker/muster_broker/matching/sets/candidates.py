"""Sites that could run one MPI job together, now or when they are idle, and the links between them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from muster.config.broker import Link
from muster.rank_layout import Nodes
from muster_broker.information.announcements import Resource
from muster_broker.matching.sets.covers import Covers, StepBudget, group_of
from muster_broker.matching.sets.packing import Candidate, Packing

UNLIMITED = 1e12
"""The bandwidth within one site: the most that a link can be given, so that it is still a number in JSON."""


class Network:
    def __init__(self, links: Iterable[Link], resources: Iterable[Resource]) -> None:
        sites = defaultdict(list)
        for resource in resources:
            for name in {resource.name, resource.ce or resource.name}:
                sites[name].append(resource.name)
        self.widths: dict[str, dict[str, float]] = defaultdict(dict)
        """For each site, the bandwidth to those to which it is known."""
        for link in links:
            for one in sites.get(link.between[0], ()):
                for other in sites.get(link.between[1], ()):
                    if one != other:
                        self.widths[one][other] = self.widths[other][one] = link.bandwidth

    def narrowest(self, names: Sequence[str]) -> float | None:
        """The least bandwidth between two of these sites; None unless every one is known."""
        least = UNLIMITED
        for one, other in itertools.combinations(names, 2):
            if (width := self.widths[one].get(other)) is None:
                return None
            least = min(least, width)
        return least

    def narrowest_known(self, names: Sequence[str]) -> float:
        among = set(names)
        known = (self.widths[one][other] for one in names for other in self.widths[one].keys() & among)
        return min(known, default=UNLIMITED)


class Pool:
    """Its sites are numbered as `Covers` wants them. `candidates` come best-ranked first."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        offers: Sequence[Nodes],
        packing: Packing,
        network: Network,
        minimal: bool,
    ) -> None:
        self._packing, self._network = packing, network
        rooms = list(map(packing.room, offers))
        self.places = sorted(range(len(rooms)), key=lambda place: -rooms[place])
        """Where each site stands by rank."""
        self.candidates = [candidates[place] for place in self.places]
        self.offers = [offers[place] for place in self.places]
        self.rooms = [rooms[place] for place in self.places]
        self.covers = Covers(self.rooms, packing.need, minimal and packing.room_is_all)
        self.everyone = (1 << len(rooms)) - 1

    def ordered(self, key: Callable[[int], tuple[float, ...]]) -> list[int]:
        return sorted(range(len(self.rooms)), key=key)

    def by_worth(self, floor: float) -> list[int]:
        """The sites, the most room first, weighed by how far their rank is above `floor`."""
        return self.ordered(lambda site: (self.rooms[site] * (floor - self.candidates[site].rank),))

    def within(self, transfer: float) -> int:
        return group_of(site for site, each in enumerate(self.candidates) if each.transfer <= transfer)

    @staticmethod
    def with_peers(peers: Sequence[int], least: int) -> int:
        return group_of(site for site, each in enumerate(peers) if each.bit_count() >= least)

    @cached_property
    def _named(self) -> dict[str, int]:
        named: dict[str, int] = defaultdict(int)
        for site, candidate in enumerate(self.candidates):
            named[candidate.name] |= 1 << site
        return dict(named)

    def widths(self) -> set[float]:
        return {width for name in self._named for width in self._network.widths[name].values()}

    def peers(self, least: float, known: bool) -> list[int]:
        """For each site, those to which it has `least` bandwidth: for certain if `known`, or else for all we know."""
        named, peers = self._named, []
        for candidate in self.candidates:
            listed = 0
            for other, width in self._network.widths[candidate.name].items():
                if (width >= least and width > 0) == known:
                    listed |= named.get(other, 0)
            peers.append(listed if known else self.everyone & ~(listed | named[candidate.name]))
        return peers

    def greedy_choices(self, peers: Sequence[int], budget: StepBudget) -> Iterator[list[int]]:
        """From each site in turn, add the largest that may join. It is quick, and takes as many as it must."""
        for first in range(len(self.rooms)):
            chosen, group, held = [first], peers[first], self.rooms[first]
            while group and (held < self._packing.need or not self._packing.room_is_all):
                chosen.append(site := (group & -group).bit_length() - 1)
                group, held = group & peers[site], held + self.rooms[site]
            budget.steps -= 1 + len(chosen) // 4
            if held >= self._packing.need and (picked := self._pick(chosen)):
                yield picked
            if budget.spent:
                return

    def _pick(self, sites: list[int]) -> list[int]:
        picked = set(self._packing.pick([self.offers[site] for site in sites]))
        sites = [site for site in sites if self.offers[site].site in picked]
        while (spare := next(self.spare(sites), None)) is not None:
            sites.remove(spare)
        return sites

    def spare(self, sites: Iterable[int]) -> Iterator[int]:
        """The sites without which the others would do."""
        sites = list(sites)
        slack = sum(self.rooms[site] for site in sites) - self._packing.need
        for site in sites:
            if self.rooms[site] <= slack and self._packing.pick([self.offers[each] for each in sites if each != site]):
                yield site

"""How far each site is from a job's input data, and in which order it should try the replicas."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from muster.config.broker import Link
from muster.messages.data import DataPlan, Replica
from muster_broker.information.announcements import Resource
from muster_broker.matching.ad_values import strings

ASSUMED_SIZE = 10**9
ASSUMED_BANDWIDTH = 100.0
MOST_REPLICAS = 8
"""The most replicas of one file that a site is to try."""

_BYTES_A_MEGABIT = 125_000


@dataclass(frozen=True)
class Topology:
    """The links between sites, and where data lies or may be stored."""

    links: Sequence[Link] = ()
    """Where several join the same two ends, the last counts."""
    replicas: Mapping[str, Sequence[Replica]] = field(default_factory=dict)
    stores: Mapping[str, str] = field(default_factory=dict)


class DataDistance:
    def __init__(
        self, files: Iterable[str], topology: Topology, resources: Sequence[Resource], pace: Callable[[], None]
    ) -> None:
        self._pace = pace
        self._replicas = {name: topology.replicas.get(name, ()) for name in files}
        self.missing = [name for name, replicas in self._replicas.items() if not replicas]
        # Files that lie in the same places are priced together, since a data set's thousands mostly do.
        self._bytes: Counter[frozenset[str]] = Counter()
        for replicas in filter(None, self._replicas.values()):
            self._bytes[frozenset(each.storage for each in replicas)] += _size(replicas)
        self._links: dict[str, dict[str, float]] = defaultdict(dict)
        for link in topology.links:
            one, other = link.between
            self._links[one][other] = self._links[other][one] = link.bandwidth
        self._close = {each.name: {each.name, each.ce, *strings(each.ad, "CloseStorage")} - {""} for each in resources}
        self._storage = frozenset().union(*self._bytes)
        self._behind: dict[str, set[str]] = defaultdict(set, {name: {name} for name in self._storage})
        """For each name that a link may have at its end, the storage elements to which that leads."""
        for resource in resources:
            for name in {resource.name, resource.ce} - {""}:
                self._behind[name] |= self._close[resource.name] & self._storage
        self._bandwidths: dict[str, dict[str, float]] = {}

    def transfer(self, site: str) -> float:
        """The seconds that it takes to fetch the files that have replicas; infinite if one is out of reach."""
        self._pace()
        bandwidths, seconds = self._bandwidths_of(site), 0.0
        for places, size in self._bytes.items():
            widest = max(map(bandwidths.__getitem__, places))
            seconds += size / _BYTES_A_MEGABIT / widest if widest else math.inf
        return seconds

    def out_of_reach(self, site: str) -> list[str]:
        return [name for name, replicas in self._replicas.items() if replicas and not self._best(site, replicas)]

    def plan(self, sites: Iterable[str], stores: dict[str, str]) -> DataPlan:
        places: dict[Replica, int] = {}
        order = {}
        for site in sites:
            self._pace()
            tried = (each for replicas in self._replicas.values() for each in self._best(site, replicas))
            order[site] = tuple(places.setdefault(each, len(places)) for each in tried)
        return DataPlan(tuple(places), order, stores)

    def _best(self, site: str, replicas: Sequence[Replica]) -> list[Replica]:
        bandwidths = self._bandwidths_of(site)
        reachable = (each for each in replicas if bandwidths[each.storage])
        return sorted(reachable, key=lambda each: -bandwidths[each.storage])[:MOST_REPLICAS]

    def _bandwidths_of(self, site: str) -> dict[str, float]:
        if site not in self._bandwidths:
            known = dict.fromkeys(self._close[site] & self._storage, math.inf)
            for name in self._close[site]:
                for end, width in self._links[name].items():
                    for storage in self._behind[end]:
                        known[storage] = max(known.get(storage, 0), width)
            self._bandwidths[site] = defaultdict(lambda: ASSUMED_BANDWIDTH, known)
        return self._bandwidths[site]


def _size(replicas: Sequence[Replica]) -> int:
    """At least a byte, so that only a close file costs nothing."""
    return max(next((each.size for each in replicas if each.size is not None), ASSUMED_SIZE), 1)

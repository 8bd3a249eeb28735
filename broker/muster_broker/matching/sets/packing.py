"""How a job's ranks are shared among the sites of a set."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

import jdl
from muster.messages.broker import Member
from muster.rank_layout import Nodes, Spread


class Candidate(NamedTuple):
    """A resource that suits the job. One with several subclusters may be several candidates, of one name."""

    name: str
    ad: jdl.ClassAd
    nodes: Nodes
    free_cpus: int
    rank: float
    transfer: float
    usable: bool
    family: tuple[str, str]
    """Its architecture and its MPI. Only sites that agree on both can run one MPI job together."""


class Packing(Protocol):
    """A way to share a job among sites. Offers are given to it best-ranked first."""

    @property
    def cpus(self) -> int: ...

    @property
    def need(self) -> int:
        """What the rooms of a set must add up to. It is also the most sites that a set can have."""

    @property
    def room_is_all(self) -> bool:
        """Whether rooms that add up to `need` are always enough."""

    def offer(self, candidate: Candidate, now: bool) -> Nodes: ...

    def room(self, offer: Nodes) -> int: ...

    def pick(self, offers: Sequence[Nodes]) -> list[str]:
        """Some of the sites that hold the job between them; none if all of them do not."""

    def share(self, offers: Sequence[Nodes]) -> tuple[Member, ...]:
        """A share for every one of the sites, or nothing."""


class Anywhere(NamedTuple):
    """For a job that does not mind how its ranks lie on hosts: a site offers a node for each rank that fits."""

    need: int
    cpus_each: int
    room_is_all: bool = True

    @property
    def cpus(self) -> int:
        return self.need * self.cpus_each

    def offer(self, candidate: Candidate, now: bool) -> Nodes:
        room = min(candidate.nodes.number * (candidate.nodes.cpus // self.cpus_each), self.need)
        return Nodes(candidate.name, min(room, candidate.free_cpus // self.cpus_each) if now else room, self.cpus_each)

    def room(self, offer: Nodes) -> int:
        return offer.number

    def pick(self, offers: Sequence[Nodes]) -> list[str]:
        picked, held = [], 0
        for offer in sorted(offers, key=self.room, reverse=True):
            picked.append(offer.site)
            if (held := held + offer.number) >= self.need:
                return picked
        return []

    def share(self, offers: Sequence[Nodes]) -> tuple[Member, ...]:
        """Each takes one rank, and then the better-ranked take as many as they can."""
        members, left = [], self.need - len(offers)
        for offer in offers:
            more = min(offer.number - 1, left)
            members.append(Member(offer.site, (1 + more) * self.cpus_each))
            left -= more
        return () if left or len(offers) > self.need else tuple(members)


class OnHosts(NamedTuple):
    """A `Packing`. Room is counted in hosts if the layout gives their number, and otherwise in ranks."""

    spread: Spread
    ranks: int
    room_is_all: bool = False

    @property
    def cpus(self) -> int:
        return self.ranks * self.spread.cpus_each

    @property
    def need(self) -> int:
        return self.spread.layout.hosts or self.ranks

    def offer(self, candidate: Candidate, now: bool) -> Nodes:
        nodes = candidate.nodes
        if nodes.cpus < self.spread.narrowest:
            return nodes._replace(number=0)
        return nodes._replace(number=min(nodes.number, candidate.free_cpus // nodes.cpus)) if now else nodes

    def room(self, offer: Nodes) -> int:
        return min(offer.number * (1 if self.spread.layout.hosts else self._ranks_on(offer)), self.need)

    def pick(self, offers: Sequence[Nodes]) -> list[str]:
        return [member.resource for member in self.spread.over(offers, self.ranks)]

    def share(self, offers: Sequence[Nodes]) -> tuple[Member, ...]:
        """Each gives one node, and the widest give the rest."""
        layout, numbers = self.spread.layout, {offer.site: 1 for offer in offers}
        hosts, held = len(offers), sum(map(self._ranks_on, offers))
        for offer in sorted(offers, key=self._ranks_on, reverse=True):
            wanted = layout.hosts - hosts if layout.hosts else -((held - self.ranks) // self._ranks_on(offer))
            more = max(min(offer.number - 1, wanted), 0)
            numbers[offer.site] += more
            hosts, held = hosts + more, held + more * self._ranks_on(offer)
        if hosts != (layout.hosts or hosts):
            return ()
        exactly = self.spread._replace(layout=replace(layout, hosts=hosts))
        return exactly.over([offer._replace(number=numbers[offer.site]) for offer in offers], self.ranks)

    def _ranks_on(self, offer: Nodes) -> int:
        return offer.cpus // self.spread.cpus_each

"""How a job's ranks are shared among the sites of a set."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

import jdl
from muster.messages.broker import Demand, Member
from muster.rank_layout import Nodes, Spread


def obstacle(offers: list[Nodes], demand: Demand, spread: Spread, which: str) -> str:
    """Why the layout cannot be had on these nodes, even when they are idle; empty if it can."""
    hosts, cpus, ranks = spread.layout.hosts, demand.ranks * demand.cpus_each, demand.ranks
    if hosts and hosts > spread.most_hosts(ranks):
        each = spread.least * demand.cpus_each
        return f"its {cpus} CPUs are too few for {hosts} hosts with at least {each} on each; raise CPUNumber"
    if not (wide := [nodes for nodes in offers if nodes.cpus >= spread.narrowest]):
        widest = max(nodes.cpus for nodes in offers)
        return f"it needs nodes of {spread.narrowest} CPUs, and the largest {which} node has {widest}"
    groups = [[nodes] for nodes in wide] if demand.same_site else [wide]
    if any(spread.over(group, ranks) for group in groups):
        return ""
    size = f" of {spread.narrowest} CPUs or more" if spread.narrowest > 1 else ""
    where, have = (" at one site", f"no {which} site has") if demand.same_site else ("", f"the {which} sites have no")
    if not hosts:
        return f"it needs {cpus} CPUs on nodes{size}{where}, and {have} more than {_most_cpus(groups, demand)} on those"
    if (most := max(sum(nodes.number for nodes in group) for group in groups)) < hosts:
        return f"it needs {hosts} hosts{size}{where}, and {have} more than {most}"
    return (
        f"it needs {cpus} CPUs on {hosts} host{'s' * (hosts > 1)}{where}, and the {which} nodes are too small for that"
    )


def _most_cpus(groups: list[list[Nodes]], demand: Demand) -> int:
    return max(sum(nodes.number * (nodes.cpus - nodes.cpus % demand.cpus_each) for nodes in group) for group in groups)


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
    """Its architecture and its MPI. Only sites that agree on both can share a world."""


class Packing(Protocol):
    """Offers are given to it best-ranked first."""

    @property
    def cpus(self) -> int: ...

    @property
    def need(self) -> int:
        """What the rooms of a set must add up to. It is also the most sites that a set can have."""

    @property
    def room_is_all(self) -> bool:
        """Whether that is enough."""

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

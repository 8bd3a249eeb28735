"""Laying a job's ranks out on hosts. The broker and the JSS must agree on how, so both ask here."""

from collections.abc import Sequence
from typing import NamedTuple

from muster.messages.broker import Layout, Member


class Nodes(NamedTuple):
    """What a site has to offer."""

    site: str
    number: int
    cpus: int
    """The CPUs of each node."""


class Spread(NamedTuple):
    """A layout, for ranks of `cpus_each` CPUs."""

    layout: Layout
    cpus_each: int

    @property
    def least(self) -> int:
        """The fewest ranks for any host but the last. A whole node gives all its CPUs, whatever ranks it runs."""
        return 1 if self.layout.whole_nodes else -(-(self.layout.cpus_per_host or 1) // self.cpus_each)

    @property
    def narrowest(self) -> int:
        """The CPUs of the smallest node that will do."""
        return max(self.least * self.cpus_each, self.layout.cpus_per_host or 1)

    def most_hosts(self, ranks: int) -> int:
        return -(-ranks // self.least)

    def over(self, offers: Sequence[Nodes], ranks: int) -> tuple[Member, ...]:
        """Each site's share, or nothing if the ranks do not fit. Unless the layout says, they take the fewest hosts.

        The widest nodes are used first, and among equals those of the site that is listed first.
        """
        wanted, hosts, held = self.layout.hosts, 0, 0
        taken: list[Nodes] = []
        for nodes in sorted(offers, key=self._room, reverse=True):
            if nodes.cpus >= self.narrowest:
                needed = wanted - hosts if wanted else -((held - ranks) // self._room(nodes))
                if (number := min(nodes.number, needed)) > 0:
                    taken.append(nodes._replace(number=number))
                    hosts, held = hosts + number, held + number * self._room(nodes)
        if held < ranks or not (wanted or 1) <= hosts <= self.most_hosts(ranks):
            return ()
        members = {}
        for nodes in reversed(taken):  # What the narrow ones cannot hold falls to the wider.
            share = min(self._share(ranks, hosts, nodes.number), nodes.number * self._room(nodes))
            members[nodes.site] = Member(nodes.site, share * self.cpus_each, nodes.number)
            ranks, hosts = ranks - share, hosts - nodes.number
        return tuple(members[nodes.site] for nodes in offers if nodes.site in members)

    def within(self, member: Member) -> list[int]:
        """The CPUs for the ranks on each of a site's hosts, most first."""
        ranks, shares = member.cpus // self.cpus_each, []
        for hosts in range(member.hosts, 0, -1):
            shares.append(self._share(ranks, hosts, 1))
            ranks -= shares[-1]
        return [share * self.cpus_each for share in reversed(shares)]

    def _room(self, nodes: Nodes) -> int:
        return nodes.cpus // self.cpus_each

    def _share(self, ranks: int, hosts: int, last: int) -> int:
        """The ranks on the `last` of these hosts, when they lie as evenly as the layout allows."""
        each, odd = divmod(ranks, hosts)
        others = hosts - last
        return ranks - (others * self.least if each < self.least else others * each + min(odd, others))

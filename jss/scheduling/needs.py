"""What a claim needs of each site in a round of placement: so many slots anywhere, or a share of so many hosts."""

from abc import ABC, abstractmethod
from collections import defaultdict
from itertools import zip_longest
from typing import NamedTuple

from jss.model import Pilot
from jss.resources import Resources
from jss.scheduling.calls import Call
from jss.scheduling.pilots import PilotPool
from jss.scheduling.slots import Slots
from jss.sizing import Offer
from muster.messages import jss as m
from muster.messages.broker import Member
from muster.mpi import needs_distinct_hosts
from muster.rank_layout import Spread


class Hold(NamedTuple):
    taken: list[tuple[Pilot, int]]
    call: Call | None
    """The pilots that the rest calls for."""


class Needs(ABC):
    def __init__(self, order: m.Claim, slots: Slots, pool: PilotPool) -> None:
        self.each = Resources.of_claim(order)
        self._slots = slots
        self._pool = pool
        self._wants_one_allocation = order.one_allocation or any(needs_distinct_hosts(s.mpi) for s in order.sets)

    @abstractmethod
    def is_free(self, member: Member) -> bool: ...

    @abstractmethod
    def take(self, member: Member) -> list[tuple[Pilot, int]]:
        """Each pilot, with the CPUs of its ranks. Of a whole node the rest is taken too."""

    @abstractmethod
    def hold(self, site: str, members: list[Member]) -> Hold:
        """Take what there is towards any of these members."""

    def _offers(self, whole: Call) -> list[Offer]:
        site = self._pool.sites.get(whole.sites[0])
        return site.offers_for(whole.need, whole.world, whole.apart) if site else []

    def _candidates(self, whole: Call) -> tuple[list[Pilot], bool]:
        """The pilots that may serve a site's whole share, the freest first; and whether they must be one allocation."""
        pilots, room = self._slots.usable(whole.sites[0], self.each), self._slots.room
        # Pilots that are too few would be held idle, and given up, while the rest waited in a queue.
        is_better = self._wants_one_allocation or sum(map(whole.units_on, pilots)) < whole.units
        together = is_better and any(map(whole.fits_one_allocation, self._offers(whole)))
        if together:
            allocations = defaultdict(list)
            for pilot in pilots:
                allocations[pilot.record.allocation].append(pilot)
            large = (group for group in allocations.values() if sum(map(whole.units_on, group)) >= whole.units)
            pilots = max(large, key=lambda group: sum(room(pilot, self.each) for pilot in group), default=[])
        return sorted(pilots, key=lambda pilot: room(pilot, self.each), reverse=True), together


class AnySlots(Needs):
    def is_free(self, member: Member) -> bool:
        whole = self._whole(member.resource, [member])
        return sum(self._slots.room(pilot, self.each) for pilot in self._candidates(whole)[0]) >= whole.units

    def take(self, member: Member) -> list[tuple[Pilot, int]]:
        whole = self._whole(member.resource, [member])
        return self._take(self._candidates(whole)[0], whole.units)

    def hold(self, site: str, members: list[Member]) -> Hold:
        whole = self._whole(site, members)
        pilots, together = self._candidates(whole)
        taken = self._take(pilots, whole.units)
        if not (missing := whole.units - sum(cpus for _, cpus in taken) // self.each.cpus):
            return Hold(taken, None)
        self._slots.contest(site)
        self._slots.drain_for(pilots, self.each)
        return Hold(taken, whole.less(missing, whole.units - sum(map(whole.units_on, pilots)), together))

    def _whole(self, site: str, members: list[Member]) -> Call:
        ranks = max(member.cpus for member in members) // self.each.cpus
        return Call((site,), self.each, ranks, ranks, world=ranks)

    def _take(self, pilots: list[Pilot], ranks: int) -> list[tuple[Pilot, int]]:
        taken = []
        for pilot in pilots:
            if count := min(ranks, self._slots.room(pilot, self.each)):
                taken.append((pilot, self._slots.spend(pilot, self.each, count)))
                ranks -= count
        return taken


class OnHosts(Needs):
    def __init__(self, order: m.Claim, slots: Slots, pool: PilotPool) -> None:
        super().__init__(order, slots, pool)
        assert order.layout
        self._spread = Spread(order.layout, order.cpus_each)

    def is_free(self, member: Member) -> bool:
        shares = self._shares([member])
        hosts = self._hosts(self._candidates(self._whole(member.resource, shares))[0], shares)
        return sum(self._slots.can_start(pilot, self.each, ranks) for pilot, ranks in hosts) == len(shares)

    def take(self, member: Member) -> list[tuple[Pilot, int]]:
        shares = self._shares([member])
        hosts = self._hosts(self._candidates(self._whole(member.resource, shares))[0], shares)
        for pilot, ranks in hosts:
            self._slots.spend(pilot, self.each, ranks)
        return [(pilot, ranks * self.each.cpus) for pilot, ranks in hosts]

    def hold(self, site: str, members: list[Member]) -> Hold:
        whole = self._whole(site, shares := self._shares(members))
        if not any(map(whole.fits, self._offers(whole))):  # Their layouts are for different types of node.
            whole = self._whole(site, shares := self._shares(members[:1]))
        pilots, together = self._candidates(whole)
        hosts = self._hosts(pilots, shares)
        missing = len(shares) - sum(self._slots.can_start(pilot, self.each, ranks) for pilot, ranks in hosts)
        taken = [(pilot, cpus) for pilot, ranks in hosts if (cpus := self._slots.spend(pilot, self.each, ranks))]
        if not missing:
            return Hold(taken, None)
        self._slots.contest(site)
        return Hold(taken, whole.less(missing, len(shares) - len(hosts), together))

    def _shares(self, members: list[Member]) -> list[int]:
        """The ranks on each host, most first."""
        return [max(each) // self.each.cpus for each in zip_longest(*map(self._spread.within, members), fillvalue=0)]

    def _whole(self, site: str, shares: list[int]) -> Call:
        hosts = len(shares)
        return Call((site,), self.each.together(shares[0]), hosts, hosts, world=hosts, apart=True)

    def _hosts(self, pilots: list[Pilot], shares: list[int]) -> list[tuple[Pilot, int]]:
        """A pilot for each share that one is large enough for. The freest are taken, so the same ones keep draining."""
        left, hosts = list(pilots), []
        for ranks in shares:
            large = (pilot for pilot in left if pilot.capacity.holds(self.each.share_of(pilot.capacity)) >= ranks)
            ready = (pilot for pilot in left if self._slots.can_start(pilot, self.each, ranks))
            if pilot := next(ready, None) or next(large, None):
                left.remove(pilot)
                hosts.append((pilot, ranks))
        return hosts


def needs_of(order: m.Claim, slots: Slots, pool: PilotPool) -> Needs:
    return (OnHosts if order.layout else AnySlots)(order, slots, pool)

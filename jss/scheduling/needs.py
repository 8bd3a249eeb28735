"""What a claim needs of each site in a round of placement: so many slots anywhere, or a share of so many hosts."""

from itertools import zip_longest
from typing import NamedTuple

from jss.model import Pilot, Shape
from jss.scheduling.slots import Slots
from muster.messages import jss as m
from muster.messages.broker import Member
from muster.rank_layout import Spread


class Hold(NamedTuple):
    taken: list[tuple[Pilot, int]]
    short: bool
    """More is needed, and has been requested."""
    silent: bool
    """The site's pilots would be too few even if they had nothing else to do."""


class AnySlots(NamedTuple):
    slots: Slots
    shape: Shape

    def is_free(self, member: Member) -> bool:
        return self.slots.free_units(member.resource, self.shape) >= member.cpus // self.shape.cpus

    def take(self, member: Member) -> list[tuple[Pilot, int]]:
        return self.slots.take(member.resource, member.cpus // self.shape.cpus, self.shape)

    def hold(self, site: str, members: list[Member]) -> Hold:
        """Take what there is towards any of these members, and request pilots for the rest."""
        slots, shape = self
        units = max(member.cpus for member in members) // shape.cpus
        taken = slots.take(site, units, shape)
        if missing := units - sum(cpus for _, cpus in taken) // shape.cpus:
            slots.wait_at([site], shape)
            slots.call_for(site, missing, shape)
        return Hold(taken, bool(missing), slots.live_units(site, shape) < units)


class OnHosts(NamedTuple):
    slots: Slots
    shape: Shape
    spread: Spread

    def is_free(self, member: Member) -> bool:
        return not self.slots.lacking_hosts(member.resource, self.spread.within(member), self.shape)

    def take(self, member: Member) -> list[tuple[Pilot, int]]:
        """Each pilot, with the CPUs of its ranks. Of a whole node the rest is taken too."""
        shares = self.spread.within(member)
        taken = self.slots.take_hosts(member.resource, shares, self.shape)
        return [(pilot, share) for (pilot, _), share in zip(taken, shares, strict=True)]

    def hold(self, site: str, members: list[Member]) -> Hold:
        slots, shape, spread = self
        shares = [max(each) for each in zip_longest(*map(spread.within, members), fillvalue=0)]
        missing = slots.lacking_hosts(site, shares, shape)
        taken = slots.take_hosts(site, shares, shape)
        if missing:
            slots.wait_for_hosts(site, missing, shape)
        return Hold(taken, bool(missing), slots.live_hosts(site, shape) < len(shares))


Needs = AnySlots | OnHosts


def needs_of(order: m.Claim, slots: Slots) -> Needs:
    if not order.layout:
        return AnySlots(slots, Shape(order.cpus_each, order.wall_time, False, order.gpus_each, order.checkpoints))
    shape = Shape(order.cpus_each, order.wall_time, order.layout.whole_nodes, order.gpus_each, order.checkpoints)
    return OnHosts(slots, shape, Spread(order.layout, order.cpus_each))

"""The pilots that the waiting work calls for, in one round of placement.

First each kind of work that no pilot suits gets one, if need be in the place of another. Then backlogs get more.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

from jss.model import Pilot, Site
from jss.resources import Capacity, Resources
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from jss.scheduling.quota import Quota
from jss.sizing import Offer

_FIRST_CPUS = 8
"""A backlog's first pilots have this many CPUs, which come sooner than a large node. Later ones double what it has."""
_WORTH_REPLACING = 4
"""At a full site a pilot makes way for one that is so many times as large."""


@dataclass(eq=False, slots=True)
class Call:
    """Processes that wait for any of these sites."""

    sites: tuple[str, ...]
    need: Resources
    units: int
    lacking: int
    """How many of them must have new pilots before any job can start."""
    world: int = 0
    """For a parallel job, all its units at the site."""
    apart: bool = False
    """Each unit has a pilot of its own."""
    together: bool = False
    """All must be in one allocation."""
    only: Offer | None = None
    covered: Counter[str] = field(default_factory=Counter)
    """The units that can count on queued pilots, by site."""

    def less(self, missing: int, lacking: int, together: bool) -> "Call":
        """The call for a part of a parallel job."""
        units = self.units if together else missing
        return replace(self, units=units, lacking=max(lacking, 0), together=together)

    def units_in(self, capacity: Capacity) -> int:
        fit = self.need.fit_in(capacity)
        return min(fit, 1) if self.apart or self.need.whole else fit

    def units_on(self, pilot: Pilot) -> int:
        return self.units_in(pilot.capacity)

    def fits(self, offer: Offer) -> bool:
        return offer.most_units(self.need, self.apart) >= self.world

    def fits_one_allocation(self, offer: Offer) -> bool:
        return not offer.is_fixed and offer.most_nodes * self.units_in(offer.most) >= self.world


@dataclass(slots=True)
class _Draft:
    """A pilot that was asked for in this round, and can still grow."""

    offer: Offer
    load: Capacity
    most_cpus: int


class Demand:
    def __init__(self, calls: list[Call], pool: PilotPool, tick: Tick) -> None:
        self.quota = Quota(pool, tick)
        self.wanted: set[Pilot] = set()
        """The queued pilots that some work counts on."""
        self._calls = calls
        self._is_mixed = len({call.need.memory for call in calls}) > 1
        self._pool = pool
        self._tick = tick
        self._room: dict[Pilot, Capacity] = {}
        self._drafts: dict[Pilot, _Draft] = {}
        self._needed: set[Pilot] = set()
        """The pilots without which earlier work could not start. They make way for no later work."""

    def serve_unserved(self) -> None:
        for call in self._calls:
            sites = self._sites(call)
            if call.lacking:
                self._serve(call, sites)
            if len(self._calls) > 1:
                self._protect(call, sites)

    def serve_backlogs(self) -> None:
        for call in self._calls:
            left = call.units
            for site in self._sites(call):
                self._try_other_queues(call, site, left)
                if (uncovered := self._cover(call, site, left)) > 0 and not call.world:
                    self._enlarge(call, site, uncovered)
                if not self.quota.is_doubtful(site):
                    left -= call.covered[site.name]

    def _sites(self, call: Call) -> list[Site]:
        return [site for name in call.sites if (site := self._pool.sites.get(name))]

    def _suiting(self, call: Call, site: Site) -> list[Pilot]:
        return [pilot for pilot in self.quota.present(site) if self._pool.suits(pilot, call.need)]

    def _queued(self, call: Call, site: Site) -> list[Pilot]:
        """The pilots on their way that the call could use, the oldest first."""
        pilots = self.quota.queued(site, call.only)
        pilots = [pilot for pilot in pilots if self._pool.suits(pilot, call.need)]
        sizes: Counter[str] = Counter()
        for pilot in self._suiting(call, site) if call.together else ():
            sizes[pilot.record.allocation] += call.units_on(pilot)
        return [pilot for pilot in pilots if not call.together or sizes[pilot.record.allocation] >= call.world]

    # Work that no pilot suits.

    def _serve(self, call: Call, sites: list[Site]) -> None:
        coming = sum(call.units_on(pilot) for site in sites for pilot in self._queued(call, site))
        lacking = 0 if call.together and coming else call.lacking - coming
        if lacking <= 0 or any(self._has_disappointed(call, site) for site in sites):
            return
        for site in sites:
            while call.covered[site.name] < lacking and self._add(call, site, call.units - call.covered[site.name]):
                pass
            if call.covered[site.name] >= lacking:
                return
        # A pilot that is out of touch may be back, and the work can wait for it as long as its jobs do.
        for site in (each for each in sites if call.world or not self._suiting(call, each)):
            if offer := next(filter(call.fits, self._offers(call, site, call.units)), None):
                self._make_way(call, site, offer, lacking - call.covered[site.name])
                return

    def _make_way(self, call: Call, site: Site, offer: Offer, units: int) -> None:
        """The site's pilots leave no room for those that the call needs, so some of them leave."""
        per_node = call.units_in(offer.most)
        useful = {pilot for pilot in self._suiting(call, site) if call.units_on(pilot) >= per_node}
        useful = set(self._queued(call, site)) if call.together else useful
        nodes = -(-units // per_node)
        load = self._share(offer, call.need).times(-(-units // nodes))
        size = offer.size(load, offer.walltime(call.need), call.need.whole)
        if self.quota.make_way(site, offer, size, nodes, self._needed | useful):
            self._request(call, site, offer, nodes, -(-units // nodes))

    def _has_disappointed(self, call: Call, site: Site) -> bool:
        """Whether a pilot has just come with less than it asked for. Another would be no better."""
        for pilot in self.quota.present(site):
            size, is_new = pilot.record.size, pilot.fresh and self._tick.now.steady - pilot.since < 1
            if is_new and not pilot.dispatches and self._pool.was_sized_for(pilot, call.need):
                if not call.need.fit_in(pilot.capacity):
                    problem = f"a pilot asked for {size.capacity}, and was given {pilot.capacity}"
                    self._pool.set_aside(pilot, f"{problem}; check the site's settings and `directives`")
                    return True
                if not self._pool.suits(pilot, call.need):
                    problem = "a new pilot had too little time left for the waiting job; raise its `walltime`"
                    self._pool.set_aside(pilot, problem)
                    return True
        return False

    def _protect(self, call: Call, sites: list[Site]) -> None:
        units = call.world or 1
        pilots = (pilot for site in sites for pilot in self._suiting(call, site))
        for pilot in sorted(pilots, key=lambda pilot: (pilot.connected, call.units_on(pilot)), reverse=True):
            if units > 0:
                self._needed.add(pilot)
                units -= call.units_on(pilot)

    # Backlogs.

    def _cover(self, call: Call, site: Site, units: int) -> int:
        """Count on queued pilots for so many units, and ask for more. Returns how many are left."""
        for pilot in self._queued(call, site) if call.covered[site.name] < units else ():
            self._count_on(call, pilot, units - call.covered[site.name])
            if call.together and call.covered[site.name]:  # The rest of its allocation is queued too, or has come.
                call.covered[site.name] = units
        while (left := units - call.covered[site.name]) > 0 and self._add(call, site, left):
            pass
        return left

    def _try_other_queues(self, call: Call, site: Site, units: int) -> None:
        """Where pilots have waited long, the work asks in the next queue too, and takes whichever comes first."""
        offers = site.offers_for(call.need, call.world, call.apart) if self.quota.slow else []
        for slow, offer in pairwise(each for each in offers if not each.nodes.exclusive):
            if (site.name, slow.nodes.name) not in self.quota.slow:
                continue
            left = self._cover(replace(call, only=offer, covered=Counter()), site, units)
            has_room = offer.room_for(call.need, self.quota.room(site, offer, call.need))
            if left > 0 and has_room and not (self.quota.places(site) or self.quota.queued(site, offer)):
                waiting = self.quota.queued(site, slow)
                if waiting and waiting[-1].record.allocation != waiting[0].record.allocation:
                    self.quota.retire_one(site, waiting[-1])

    def _count_on(self, call: Call, pilot: Pilot, units: int) -> None:
        room, share = self._room.get(pilot, pilot.capacity), call.need.share_of(pilot.capacity)
        is_shared = not (call.apart or call.need.whole)
        if count := min(units, room.holds(share), units if is_shared else room == pilot.capacity):
            self._room[pilot] = room.less(share, count) if is_shared else Capacity()
            call.covered[pilot.record.site] += count
            self.wanted.add(pilot)

    def _enlarge(self, call: Call, site: Site, units: int) -> None:
        """Jobs that came one by one may have filled the site with small pilots."""
        offers = [] if self.quota.places(site) else self._offers(call, site, units)
        pilots = (pilot for pilot in self._suiting(call, site) if not (pilot.record.size.exclusive or pilot.held))
        if offers and (smallest := min(pilots, key=call.units_on, default=None)):
            roomy = (each for each in offers if not (each.is_fixed or each.settings.cpus))
            larger = next(filter(None, (min(units, self._per_node(call, site, each)) for each in roomy)), 0)
            if larger >= _WORTH_REPLACING * call.units_on(smallest):
                self.quota.retire_one(site, smallest)

    # New pilots.

    def _offers(self, call: Call, site: Site, units: int) -> list[Offer]:
        """Whole nodes are charged in full. They come last unless the work would fill one, and need half as much."""
        offers = site.offers_for(call.need, call.world, call.apart)
        offers = [each for each in offers if not call.together or call.fits_one_allocation(each)]
        if not all(each.nodes.exclusive for each in offers):
            filled = {each: units / call.units_in(each.most) if each.nodes.exclusive else 1 for each in offers}
            offers = sorted((each for each in offers if filled[each] >= 0.5), key=lambda each: filled[each] < 0.9)
        return [o for o in offers if o is (call.only or o) and self._pool.may_request(site, o.key(call.need))]

    def _share(self, offer: Offer, need: Resources) -> Capacity:
        """A pilot will run whatever is next in line, so among mixed work it asks for no less memory than usual."""
        share = offer.share(need)
        return max(share, offer.share(need._replace(memory=None))) if self._is_mixed else share

    def _per_node(self, call: Call, site: Site, offer: Offer) -> int:
        """How many units one more pilot could hold there."""
        return min(call.units_in(offer.most), offer.room_for(call.need, self.quota.room(site, offer, call.need)))

    def _add(self, call: Call, site: Site, units: int) -> bool:
        """Find room for some of so many units, in a larger pilot or a new one. Returns whether there was any."""
        if not (self._drafts or self.quota.places(site)):
            return False
        before = call.covered[site.name]
        for offer in self._offers(call, site, units):
            self._grow(call, site, offer, units)
            if call.covered[site.name] == before:
                self._open(call, site, offer, units)
            if call.covered[site.name] > before:
                return True
        return False

    def _grow(self, call: Call, site: Site, offer: Offer, units: int) -> None:
        need = call.need
        for pilot, draft in () if call.apart or call.together or need.whole else self._drafts.items():
            if draft.offer is not offer or bool(draft.load.gpus) != bool(need.gpus):
                continue
            size, spare = pilot.record.size, self.quota.room(site, offer, need).plus(pilot.capacity)
            left = _least(offer.most._replace(cpus=draft.most_cpus), spare).less(draft.load)
            if (count := min(units, left.holds(need.stated))) and (count == units or not call.world):
                used = pilot.capacity.less(self._room.get(pilot, pilot.capacity))
                draft.load = draft.load.plus(self._share(offer, need), count)
                walltime = size.walltime and max(size.walltime, offer.walltime(need) or 0)
                self._pool.resize(pilot, offer.size(draft.load, walltime))
                self._room[pilot] = pilot.capacity.less(used)
                self._count_on(call, pilot, count)
                return

    def _open(self, call: Call, site: Site, offer: Offer, units: int) -> None:
        if not (per_node := self._per_node(call, site, offer)):
            return
        if call.world:
            room, nodes = self.quota.room(site, offer, call.need), -(-units // call.units_in(offer.most))
            if offer.room_for(call.need, room) >= units and (nodes <= self.quota.places(site) or not call.together):
                self._request(call, site, offer, nodes, -(-units // nodes), units)
            return
        others = self._suiting(call, site)
        had, is_bounded = sum(map(call.units_on, others)), not offer.has_fixed_cpus and self.quota.places(site) > 1
        most = min(per_node, max(_FIRST_CPUS // call.need.cpus, had, 1)) if is_bounded else per_node
        # Jobs that come one by one would each get a pilot, and fill the site. So ever more room is left for the next.
        is_trickle = not (call.covered[site.name] or self._drafts or call.need.gpus)
        count = min(max(units, min(had // 2, 2 ** (len(others) // 2)) if is_trickle else 0), most)
        for pilot in self._request(call, site, offer, 1, count, units):
            if not (offer.is_fixed or call.need.whole or offer.settings.nodes_per_job > 1):
                most_cpus = offer.most.cpus if offer.has_fixed_cpus else max(most * call.need.cpus, _FIRST_CPUS)
                load = self._share(offer, call.need).times(count)
                self._drafts[pilot] = _Draft(offer, load, min(most_cpus, offer.most.cpus))

    def _request(self, call: Call, site: Site, offer: Offer, nodes: int, each: int, units: int = 0) -> list[Pilot]:
        """Ask for one allocation, with room for `each` units on each node."""
        size = offer.size(self._share(offer, call.need).times(each), offer.walltime(call.need), call.need.whole)
        pilots = self.quota.ask_for(site, size, min(nodes, offer.most_nodes, self.quota.places(site)))
        wanted = call.covered[site.name] + (units or nodes * each)
        for pilot in pilots:
            self._count_on(call, pilot, wanted - call.covered[site.name])
        return pilots


def _least(one: Iterable[int], other: Iterable[int]) -> Capacity:
    return Capacity(*map(min, one, other))

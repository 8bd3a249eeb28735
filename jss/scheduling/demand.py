"""The pilots that the waiting work calls for, in one round of placement.

First each kind of work that no pilot suits gets one, if need be in the place of another. Then backlogs get more.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from jss.model import Pilot, Site
from jss.resources import NOTHING, Capacity, Resources, Size
from jss.scheduling.calls import Call
from jss.scheduling.changes import Tick
from jss.scheduling.making_way import MakingWay
from jss.scheduling.pilots import PilotPool
from jss.scheduling.quota import Quota
from jss.sizing import Offer

_FIRST_CPUS = 8
"""A backlog's first pilots have this many CPUs, which come sooner than a large node. Later ones double what it has."""
_WORTH_REPLACING = 4
"""At a full site a pilot makes way for one that is so many times as large."""
_MOST_TRIES = 8
"""How many calls may look for pilots to make way, at each site in a round."""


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
        self._way = MakingWay(pool, self.quota, tick)
        self._tries: Counter[str] = Counter()
        self._room: dict[Pilot, Capacity] = {}
        self._drafts: dict[Pilot, _Draft] = {}

    def serve_unserved(self) -> None:
        for call in self._calls:
            if call.lacking:
                self._serve(call, self._sites(call))

    def serve_backlogs(self) -> None:
        for call in self._calls:
            left = call.units
            for site in self._sites(call):
                self._try_other_queues(call, site, left)
                if (uncovered := self._cover(call, site, left)) > 0 and not self.quota.places(site):
                    self._enlarge(call, site, uncovered)
                if not self.quota.is_doubtful(site):
                    left -= call.covered[site.name]
        self._way.finish()

    def _sites(self, call: Call) -> list[Site]:
        return [site for name in call.sites if (site := self._pool.sites.get(name))]

    def _suiting(self, call: Call, site: Site) -> list[Pilot]:
        pilots = [pilot for pilot in self.quota.present(site) if self._pool.suits(pilot, call.need)]
        sizes: Counter[str] = Counter()
        for pilot in pilots if call.together else ():
            sizes[pilot.record.allocation] += call.units_on(pilot)
        return [pilot for pilot in pilots if not call.together or sizes[pilot.record.allocation] >= call.world]

    def _queued(self, call: Call, site: Site) -> list[Pilot]:
        """The pilots on their way that still have room for the call, the oldest first."""
        pilots = (each for each in self.quota.queued(site, call.queue) if self._room.get(each, each.capacity).cpus)
        if call.together:
            able = self._suiting(call, site)
            return [pilot for pilot in pilots if pilot in able]
        return [pilot for pilot in pilots if self._pool.suits(pilot, call.need)]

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
        for site in sites:
            if self._may_try(site) and self._make_way(call, site):
                return

    def _may_try(self, site: Site) -> bool:
        self._tries[site.name] += 1
        return self._tries[site.name] <= _MOST_TRIES and not self._way.is_under_way(site)

    def _make_way(self, call: Call, site: Site) -> bool:
        """The site's pilots leave no room for those that the call needs. Returns whether it waits for some to leave."""
        units = call.world or 1
        for offer in filter(call.fits, self._offers(call, site, call.units)):
            nodes = -(-units // call.units_in(offer.most))
            size = self._size(call, offer, each := -(-units // nodes))
            # A pilot that is out of touch may be back, and the work can wait for it as long as its jobs do.
            useful = [] if call.together else [p for p in self._suiting(call, site) if call.units_on(p) >= each]
            if (nodes := nodes - len(useful)) <= 0:
                return False
            if self._pool.may_request(site, size):
                if self._way.make(site, offer, size, nodes, self._needed_before(call).union(useful)):
                    while nodes > 0 and (asked := self._request(call, site, offer, size, nodes, nodes * each)):
                        nodes -= len(asked)
                    return True
                if self._way.is_under_way(site):
                    return True
        return False

    def _needed_before(self, later: Call) -> set[Pilot]:
        """The pilots without which earlier work could not start."""
        needed = set(self.wanted)
        for call in self._calls[: self._calls.index(later)]:
            units = call.world or 1
            if call.together:
                needed.update(pilot for site in self._sites(call) for pilot in self._suiting(call, site))
            elif call.world or not any(p.record.site in call.sites and self._pool.suits(p, call.need) for p in needed):
                pilots = (pilot for site in self._sites(call) for pilot in self._suiting(call, site))
                for pilot in sorted(pilots, key=lambda pilot: (pilot.connected, call.units_on(pilot)), reverse=True):
                    if units > 0:
                        needed.add(pilot)
                        units -= call.units_on(pilot)
        return needed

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
        for queue, following in pairwise(self._shared_queues(call, site) if self.quota.slow else ()):
            if (site.name, queue) in self.quota.slow:
                self._cover(replace(call, queue=following, covered=Counter()), site, units)

    @staticmethod
    def _shared_queues(call: Call, site: Site) -> list[str]:
        offers = site.offers_for(call.need, call.world, call.apart)
        return list(dict.fromkeys(each.nodes.queue for each in offers if not each.nodes.exclusive))

    def _count_on(self, call: Call, pilot: Pilot, units: int) -> None:
        room, share = self._room.get(pilot, pilot.capacity), call.need.share_of(pilot.capacity)
        is_shared = not (call.apart or call.need.whole)
        if count := min(units, room.holds(share), units if is_shared else room == pilot.capacity):
            self._room[pilot] = room.less(share, count) if is_shared else NOTHING
            call.covered[pilot.record.site] += count
            self.wanted.add(pilot)

    def _enlarge(self, call: Call, site: Site, units: int) -> None:
        """Jobs that came one by one may have filled the site with small pilots."""
        if units < _WORTH_REPLACING or site.offers[0].is_fixed or site.config.cpus or not self._may_try(site):
            return
        if any(each.world and site.name in each.sites for each in self._calls):  # It may count on them.
            return
        needed = self._needed_before(call)
        for pilot in sorted(self._suiting(call, site), key=call.units_on):
            larger = min(units, self._in_place_of(pilot, call, site, units))
            if larger < _WORTH_REPLACING * call.units_on(pilot):
                return
            if pilot not in needed and self._way.make_if_soon(site, pilot, call.units_on(pilot) == 1):
                units -= larger

    def _in_place_of(self, pilot: Pilot, call: Call, site: Site, units: int) -> int:
        """How many units the pilot would hold that the call asked for, once this one had left."""
        for offer in self._offers(call, site, units):
            own = call.units_on(pilot) if pilot.record.size.node_type == offer.nodes.name else 0
            most = min(self._per_node(call, site, offer) + own, call.units_in(offer.most))
            if count := self._allowed(call, site, offer, most):
                return count
        return 0

    # New pilots.

    def _offers(self, call: Call, site: Site, units: int) -> list[Offer]:
        """Whole nodes are charged in full. They come last unless the work would fill one, and need half as much."""
        offers = site.offers_for(call.need, call.world, call.apart)
        offers = [each for each in offers if not call.together or call.fits_one_allocation(each)]
        filled = {each: units / call.units_in(each.most) if each.nodes.exclusive else 1 for each in offers}
        if all(each.nodes.exclusive for each in offers):
            offers.sort(key=lambda each: 0 if filled[each] >= 0.5 else each.most.cpus)
            offers = [each for each in offers if filled[each] >= 0.5 or each.most.cpus == offers[0].most.cpus]
        elif call.may_be_brief and not offers[0].nodes.exclusive:
            offers = [each for each in offers if not each.nodes.exclusive]
        else:
            offers = sorted((each for each in offers if filled[each] >= 0.5), key=lambda each: filled[each] < 0.9)
        return [each for each in offers if each.nodes.queue == call.queue] if call.queue else offers

    def _share(self, offer: Offer, need: Resources) -> Capacity:
        """A pilot will run whatever is next in line, so among mixed work it asks for no less memory than usual."""
        share = offer.share(need)
        return max(share, offer.share(need._replace(memory=None))) if self._is_mixed else share

    def _per_node(self, call: Call, site: Site, offer: Offer) -> int:
        """How many units one more pilot could hold there."""
        return min(call.units_in(offer.most), offer.room_for(call.need, self.quota.room(site, offer, call.need)))

    def _size(self, call: Call, offer: Offer, units: int) -> Size:
        return offer.size(self._share(offer, call.need).times(units), offer.walltime(call.need), call.need.whole)

    def _allowed(self, call: Call, site: Site, offer: Offer, units: int) -> int:
        """So many units for one pilot, or fewer if the site has refused such a pilot."""
        while units and not self._pool.may_request(site, self._size(call, offer, units)):
            units //= 2
        return units

    def _add(self, call: Call, site: Site, units: int) -> bool:
        """Find room for some of so many units, in a larger pilot or a new one. Returns whether there was any."""
        if not (self._drafts or self.quota.places(site)):
            return False
        before, has_choice = call.covered[site.name], len(self._shared_queues(call, site)) > 1
        for offer in self._offers(call, site, units):
            self._grow(call, site, offer, units)
            if call.covered[site.name] > before or not self.quota.places(site):
                break
            # Half of the site's places are left for the next queue, in case this one is slow.
            is_crowded = has_choice and 2 * len(self.quota.queued(site, offer.nodes.queue)) >= site.nodes
            if is_crowded and not call.world and (before or not call.lacking) and self._per_node(call, site, offer):
                break
            (self._open_for_world if call.world else self._open)(call, site, offer, units)
            if call.covered[site.name] > before:
                break
        return call.covered[site.name] > before

    def _grow(self, call: Call, site: Site, offer: Offer, units: int) -> None:
        need = call.need
        for pilot, draft in () if call.apart or call.together or need.whole else self._drafts.items():
            if draft.offer is not offer or bool(draft.load.gpus) != bool(need.gpus):
                continue
            spare = self.quota.room(site, offer, need).plus(pilot.capacity)
            left = Capacity(*map(min, offer.most._replace(cpus=draft.most_cpus), spare)).less(draft.load)
            count = min(units, left.holds(need.stated))
            if not count or (call.world and count < units):
                continue
            load, walltime = draft.load.plus(self._share(offer, need), count), pilot.record.size.walltime
            size = offer.size(load, walltime and max(walltime, offer.walltime(need) or 0))
            if not self._pool.is_refused(site, size):
                used, draft.load = pilot.capacity.less(self._room.get(pilot, pilot.capacity)), load
                self._pool.resize(pilot, size)
                self._room[pilot] = pilot.capacity.less(used)
                self._count_on(call, pilot, count)
                return

    def _open_for_world(self, call: Call, site: Site, offer: Offer, units: int) -> None:
        """Sized pilots that leave a world short would only have to make way for larger ones."""
        nodes = -(-units // call.units_in(offer.most))
        has_places = nodes <= self.quota.places(site) or offer.is_fixed
        if has_places and offer.room_for(call.need, self.quota.room(site, offer, call.need)) >= units:
            self._request(call, site, offer, self._size(call, offer, -(-units // nodes)), nodes, units)

    def _open(self, call: Call, site: Site, offer: Offer, units: int) -> None:
        per_node, others = self._per_node(call, site, offer), self._suiting(call, site)
        had, is_bounded = sum(map(call.units_on, others)), not offer.has_fixed_cpus and self.quota.places(site) > 1
        most = min(per_node, max(_FIRST_CPUS // call.need.cpus, had, 1)) if is_bounded else per_node
        # Jobs that come one by one would each get a pilot, and fill the site. So ever more room is left for the next.
        is_trickle = not (call.covered[site.name] or self._drafts or call.need.gpus)
        spare = min(had // 2, 2 ** (len(others) // 2)) if is_trickle else 0
        if not (count := self._allowed(call, site, offer, min(max(units, spare), most))):
            return
        for pilot in self._request(call, site, offer, self._size(call, offer, count), 1, units):
            if not (offer.is_fixed or call.need.whole or offer.settings.nodes_per_job > 1):
                most_cpus = offer.most.cpus if offer.has_fixed_cpus else max(most * call.need.cpus, _FIRST_CPUS)
                load = self._share(offer, call.need).times(count)
                self._drafts[pilot] = _Draft(offer, load, min(most_cpus, offer.most.cpus))

    def _request(self, call: Call, site: Site, offer: Offer, size: Size, nodes: int, units: int) -> list[Pilot]:
        """Ask for one allocation of up to so many nodes, and count on it for up to so many units."""
        pilots = self.quota.ask_for(site, size, min(nodes, offer.most_nodes, self.quota.places(site)))
        wanted = call.covered[site.name] + units
        for pilot in pilots:
            self._count_on(call, pilot, wanted - call.covered[site.name])
        return pilots

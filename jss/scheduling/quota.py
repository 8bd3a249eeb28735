"""How many more pilots each site can take in one round of placement."""

from collections import Counter, defaultdict
from collections.abc import Collection

from jss.model import Pilot, PilotState, Site
from jss.resources import UNLIMITED, Capacity, Resources, Size
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from jss.sizing import Offer

_LEAVING_TAKES = 120.0
_LONG_WAIT = 60.0


class Quota:
    def __init__(self, pool: PilotPool, tick: Tick) -> None:
        self._pool = pool
        self._tick = tick
        self._present: defaultdict[str, list[Pilot]] = defaultdict(list)
        self._queued: defaultdict[str, list[Pilot]] = defaultdict(list)
        self._leaving: Counter[str] = Counter()
        self._promised: Counter[str] = Counter()
        self._overdue: set[str] = set()
        self.slow: set[tuple[str, str]] = set()
        """The sites and queues where a pilot has waited long."""
        for pilot in pool.pilots.values():
            self._count(pilot)

    def _count(self, pilot: Pilot) -> None:
        name, state = pilot.record.site, pilot.record.state
        if state in (PilotState.QUEUED, PilotState.RUNNING) and self._pool.current(pilot):
            self._present[name].append(pilot)
            if state is PilotState.QUEUED:
                self._queued[name].append(pilot)
                if self._tick.reached(pilot.since + self._pool.sites[name].patience):
                    self._overdue.add(name)
                    if pilot.record.size.node_type and self._tick.reached(pilot.since + _LONG_WAIT):
                        self.slow.add((name, pilot.record.size.queue))
        # A pilot that was told to leave long ago has left by itself, even if its site cannot say so.
        elif state is not PilotState.GONE:
            self._leaving[name] += not (
                state is PilotState.LEAVING and self._tick.reached(pilot.since + _LEAVING_TAKES)
            )

    def present(self, site: Site) -> list[Pilot]:
        """The pilots that can be given work, now or once they have connected."""
        return self._present[site.name]

    def queued(self, site: Site, queue: str = "") -> list[Pilot]:
        pilots = self._queued[site.name]
        return [pilot for pilot in pilots if pilot.record.size.queue == queue] if queue else pilots

    def is_doubtful(self, site: Site) -> bool:
        return bool(site.name in self._overdue or site.record.failures or site.record.problem or site.trouble)

    def places(self, site: Site) -> int:
        """How many more pilots the site's `nodes` allows."""
        places = site.nodes - len(self._present[site.name]) - self._leaving[site.name] - self._promised[site.name]
        return max(places - places % site.config.nodes_per_job, 0)

    def room(self, site: Site, offer: Offer, need: Resources) -> Capacity:
        """What our pilots leave of such nodes. A pilot that asked for more would wait behind them.

        CPU work leaves a CPU for each GPU, with its part of the memory.
        """
        room = room_left(offer, self._present[site.name])
        if need.gpus or offer.has_fixed_cpus or not offer.nodes.count:
            return room
        return room.less(offer.share(Resources()), room.gpus)

    def ask_for(self, site: Site, size: Size, nodes: int = 1, reservation: str = "") -> list[Pilot]:
        """The pilots of one more allocation, if the site's limits allow it."""
        nodes = max(nodes, site.config.nodes_per_job)
        # A site that has been failing gets one pilot at a time, until one connects.
        on_trial = site.record.failures and site.record.problem and self._queued[site.name]
        if nodes > self.places(site) or on_trial or not self._pool.may_request(site, size):
            return []
        self._tick.reached(self._tick.now.steady + site.patience)
        pilots = self._pool.request(site, size, nodes, reservation)
        self._present[site.name] += pilots
        self._queued[site.name] += pilots
        return pilots

    def promise(self, site: Site, places: int) -> None:
        """Keep the places of pilots that are leaving from later work."""
        self._promised[site.name] += places

    def retire(self, site: Site, pilots: list[Pilot]) -> None:
        for pilot in pilots:
            self._pool.drain(pilot)
            self._present[site.name].remove(pilot)
            self._leaving[site.name] += 1
        self._queued[site.name] = [pilot for pilot in self._queued[site.name] if pilot not in pilots]


def room_left(offer: Offer, pilots: Collection[Pilot]) -> Capacity:
    nodes = offer.nodes
    if not nodes.count:
        return Capacity(UNLIMITED, UNLIMITED, UNLIMITED)
    room = Capacity(nodes.cpus, nodes.memory or UNLIMITED, nodes.gpus).times(nodes.count)
    for size in (pilot.record.size for pilot in pilots if pilot.record.size.node_type == nodes.name):
        room = room.less(Capacity(size.cpus, size.memory or 0, size.gpus))
    return room

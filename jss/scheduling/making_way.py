"""Pilots that leave a full site, so that work which they do not suit can have others.

A pilot with jobs is only marked, and starts no more. The mark lapses unless each round renews it.
"""

from collections import defaultdict
from collections.abc import Collection

from jss.model import Pilot, PilotState, Site
from jss.resources import Capacity, Size
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from jss.scheduling.quota import Quota, room_left
from jss.sizing import Offer

_PATIENCE = 300.0
"""A long job may pin a marked pilot, so after each such time one more is marked. The first to empty leaves."""
_YOUNG = 60.0

Allocation = list[Pilot]


class MakingWay:
    def __init__(self, pool: PilotPool, quota: Quota, tick: Tick) -> None:
        self._pool = pool
        self._quota = quota
        self._tick = tick
        self._marked: set[Pilot] = set()
        self._sites: set[str] = set()

    def is_under_way(self, site: Site) -> bool:
        """Whether some work waits for pilots to leave there. Other work has to wait for its turn."""
        return site.name in self._sites

    def make(self, site: Site, offer: Offer, size: Size, nodes: int, keep: Collection[Pilot]) -> bool:
        """Have as few pilots leave as makes room for so many of this size. Returns whether there is room now."""
        nodes = max(nodes, site.config.nodes_per_job)
        movable = [each for each in self._allocations(site) if not any(p in keep or p.kept for p in each)]
        movable.sort(key=_cost)
        if (chosen := self._choose(site, offer, size, nodes, movable)) is None:
            return False
        if any(map(_is_busy, chosen)):
            self._mark(site, chosen + self._spares(chosen, movable))
            return False
        for allocation in chosen:
            self._quota.retire(site, allocation)
        if self._quota.places(site) >= nodes:
            return True
        self._quota.promise(site, nodes)
        self._sites.add(site.name)
        return False

    def make_if_soon(self, site: Site, pilot: Pilot, wastes_nothing: bool) -> bool:
        """Have a pilot that has worked make way, unless an old job would leave its other CPUs idle for long."""
        is_young = not self._tick.reached(next(iter(pilot.given_at.values()), self._tick.now.steady) + _YOUNG)
        is_alone = sum(each.record.allocation == pilot.record.allocation for each in self._quota.present(site)) == 1
        if not (pilot.connected and is_alone and (wastes_nothing or is_young)) or pilot.fresh or pilot.kept:
            return False
        if _is_busy([pilot]):
            self._mark(site, [[pilot]])
        else:
            self._quota.retire(site, [pilot])
        return True

    def finish(self) -> None:
        now = self._tick.now.steady
        for pilot in self._pool.pilots.values():
            if (pilot in self._marked) != (pilot.making_way_since is not None):
                pilot.making_way_since = now if pilot in self._marked else None
                self._tick.changes.wake_at = now

    def _allocations(self, site: Site) -> list[Allocation]:
        """The youngest first."""
        found = defaultdict(list)
        for pilot in reversed(self._quota.present(site)):
            found[pilot.record.allocation].append(pilot)
        return list(found.values())

    def _choose(
        self, site: Site, offer: Offer, size: Size, nodes: int, movable: list[Allocation]
    ) -> list[Allocation] | None:
        staying, share = set(self._quota.present(site)), Capacity(size.cpus, size.memory or 0, size.gpus)

        def lacks() -> tuple[bool, bool]:
            return site.nodes - len(staying) < nodes, room_left(offer, staying).holds(share) < nodes

        chosen = []
        for allocation in movable:
            lacks_places, lacks_nodes = lacks()
            if lacks_places or (lacks_nodes and allocation[0].record.size.node_type == size.node_type):
                chosen.append(allocation)
                staying.difference_update(allocation)
        return None if any(lacks()) else chosen

    def _spares(self, chosen: list[Allocation], movable: list[Allocation]) -> list[Allocation]:
        now = self._tick.now.steady
        since = min(pilot.making_way_since or now for each in movable for pilot in each)
        count = int((now - since) // _PATIENCE)
        self._tick.reached(since + (count + 1) * _PATIENCE)
        return [each for each in movable if each not in chosen][:count]

    def _mark(self, site: Site, allocations: list[Allocation]) -> None:
        self._sites.add(site.name)
        for pilot in (pilot for each in allocations for pilot in each):
            self._marked.add(pilot)
            pilot.kept = True


def _is_busy(allocation: Allocation) -> bool:
    return any(pilot.dispatches or pilot.held for pilot in allocation)


def _cost(allocation: Allocation) -> tuple[bool, bool, bool, int]:
    """Idle pilots go first, then queued ones, marked ones, and those whose CPUs would idle least while they drain."""
    first = allocation[0]
    is_queued, is_unmarked = first.record.state is PilotState.QUEUED, first.making_way_since is None
    return _is_busy(allocation), is_queued, is_unmarked, sum(pilot.cpus for pilot in allocation)

"""What the running pilots have free in one round of placement.

Nothing here outlives the round. Work takes from it in order of precedence, so what a claim holds
can be taken by one that ranks before it, and two claims can never wait for each other.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from jss.model import Dispatch, Part, Pilot, PilotState
from jss.resources import Capacity, Resources
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool


class Slots:
    def __init__(self, pool: PilotPool, tick: Tick) -> None:
        self._pool = pool
        self._tick = tick
        self._live: defaultdict[str, list[Pilot]] = defaultdict(list)
        self._free: dict[Pilot, Capacity] = {}  # Negative where work was sent ahead.
        self._contested: set[str] = set()
        self._usable: dict[tuple[str, Resources], list[Pilot]] = {}
        # So that a run of equal jobs looks through a site's pilots only once. The next to be chosen is last.
        self._with_room: dict[str, tuple[Resources, list[Pilot]]] = {}
        self._quick: dict[tuple[str, Resources], list[Pilot]] = {}
        for pilot in pool.pilots.values():
            if pilot.held or pilot.kept:
                pilot.held, pilot.kept, pilot.since = 0, False, tick.now.steady
            if pilot.record.state is PilotState.RUNNING and pilot.connected and pool.current(pilot):
                self._live[pilot.record.site].append(pilot)
                self._free[pilot] = pilot.capacity.plus(pilot.used, -1)
                if pilot.making_way_since is not None:
                    self._free[pilot] = self._free[pilot]._replace(cpus=min(self._free[pilot].cpus, 0))
                    self._contested.add(pilot.record.site)

    def usable(self, site: str, need: Resources) -> list[Pilot]:
        """The pilots that could run such a process, if they had nothing else to do."""
        if (pilots := self._usable.get((site, need))) is None:
            pilots = self._usable[site, need] = [each for each in self._live[site] if self._pool.suits(each, need)]
        return pilots

    def room(self, pilot: Pilot, need: Resources) -> int:
        """How many such processes the pilot's free resources hold."""
        return max(self._free[pilot].holds(need.share_of(pilot.capacity)), 0)

    def can_start(self, pilot: Pilot, need: Resources, count: int = 1) -> bool:
        return self.room(pilot, need) >= count and (not need.whole or self._free[pilot].cpus == pilot.cpus)

    def spend(self, pilot: Pilot, need: Resources, count: int = 1) -> int:
        """Take what there is of what so many processes need. Returns the CPUs taken."""
        self._with_room.pop(pilot.record.site, None)
        return self._spend(pilot, need, count)

    def _spend(self, pilot: Pilot, need: Resources, count: int = 1) -> int:
        free, share = self._free[pilot], need.share_of(pilot.capacity).times(count)
        share = share._replace(cpus=pilot.cpus) if need.whole else share
        taken = Capacity(*[max(min(has, wants), 0) for has, wants in zip(free, share, strict=True)])
        self._free[pilot] = free.plus(taken, -1)
        return taken.cpus

    # Pre-emption.

    def lend(self, victims: Iterable[Dispatch]) -> None:
        """Count the victims' CPUs as free, and all else of those that will be ended."""
        self._with_room.clear()
        for victim in victims:
            for part in victim.open_parts:
                if (pilot := self._pool.pilots[part.pilot]) in self._free:
                    self._free[pilot] = self._free[pilot].plus(
                        part.share if victim.is_requeued else Capacity(part.cpus)
                    )

    def would(self, victims: Sequence[Dispatch], test: Callable[[], bool]) -> bool:
        """Whether `test` would hold if the victims' slots were free."""
        pilots = {self._pool.pilots[part.pilot] for each in victims for part in each.open_parts} & self._free.keys()
        before = {pilot: self._free[pilot] for pilot in pilots}
        self.lend(victims)
        answer = test()
        self._free |= before
        return answer

    def withhold(self, parts: Iterable[Part]) -> bool:
        """Keep what there is of these parts' CPUs from later work. Returns whether that is all of them."""
        whole = True
        for part in parts:
            pilot = self._pool.pilots[part.pilot]
            if pilot in self._free:
                whole &= self.spend(pilot, Resources(part.cpus, 0)) == part.cpus
                self._contested.add(part.site)
            else:
                whole &= pilot.cpus - pilot.used.cpus >= part.cpus
        return whole

    # Sequential jobs.

    def has_pilot(self, sites: Iterable[str]) -> bool:
        return any(self._live[site] for site in sites)

    def has_suiting(self, sites: Iterable[str], need: Resources) -> bool:
        return any(self._pool.suits(pilot, need) for site in sites for pilot in self._live[site])

    def has_idle_gpus(self, sites: Iterable[str], need: Resources) -> bool:
        return any(self._free[pilot].gpus >= need.gpus for site in sites for pilot in self.usable(site, need))

    def take_one(self, sites: Iterable[str], need: Resources) -> Pilot | None:
        """The fullest pilot that has room, at the first site that has one: the others can then go idle."""
        for site in sites:
            if site not in self._with_room or self._with_room[site][0] != need:
                free = (each for each in self._live[site] if self._free[each].cpus > 0 and self._pool.suits(each, need))
                self._with_room[site] = need, sorted(free, key=lambda pilot: self._free[pilot].cpus)[::-1]
            pilots = self._with_room[site][1]
            while pilots and not self.can_start(pilots[-1], need):
                pilots.pop()
            if pilots:
                self._spend(pilots[-1], need)
                return pilots[-1]
        return None

    def take_ahead(self, sites: Iterable[str], need: Resources) -> Pilot | None:
        """A full pilot whose jobs have been so quick that it would otherwise wait for the next."""
        for site in sites:
            if site in self._contested:
                continue
            if (pilots := self._quick.get((site, need))) is None:
                pilots = self._quick[site, need] = self.usable(site, need)[::-1]
            while pilots and not _has_room_ahead(pilots[-1]):
                pilots.pop()
            if pilots:
                return pilots[-1]
        return None

    def is_contested(self, site: str) -> bool:
        return site in self._contested

    def take_more(self, pilot: Pilot, need: Resources, count: int) -> None:
        """For work that was sent to the pilot that has just been taken."""
        self._spend(pilot, need, count)

    def with_work_ahead(self, sites: Iterable[str]) -> list[Pilot]:
        """The pilots that began the round with work that was sent ahead."""
        return [pilot for site in sites for pilot in self._live[site] if self._free[pilot].cpus < 0]

    # Waiting.

    def contest(self, site: str) -> None:
        """Work waits for the site, so later work is not sent ahead there."""
        self._contested.add(site)

    def wait_at(self, sites: Iterable[str], need: Resources) -> None:
        """Work waits for these sites, and one pilot drains for it."""
        self._contested.update(sites)
        free = (each for site in sites for each in self._live[site] if self._free[each].cpus > 0 or need.gpus > 1)
        self.drain_for([pilot for pilot in free if self._pool.suits(pilot, need)], need)

    def drain_for(self, pilots: list[Pilot], need: Resources) -> None:
        # CPUs are not left idle for work that has no GPU to go with them.
        wide = [pilot for pilot in pilots if self._free[pilot].cpus > 0 and self._free[pilot].gpus >= need.gpus]
        for pilot in pilots if need.gpus > 1 else ():
            if self._free[pilot].gpus < need.gpus:
                self._free[pilot] = self._free[pilot]._replace(gpus=0)
        if wide:
            freest, youngest = max(wide, key=lambda pilot: self._nearness(pilot, need)), min(wide, key=self._age)
            # The freest may be pinned by one long job, so another drains too while its jobs are much younger.
            for pilot in (freest, youngest) if self._age(freest) > 2 * self._age(youngest) + 1 else (freest,):
                self.spend(pilot, need)

    def _nearness(self, pilot: Pilot, need: Resources) -> float:
        """How much the pilot has free of what such a process lacks most."""
        share = Capacity(pilot.cpus) if need.whole else need.share_of(pilot.capacity)
        return min(has / wants for has, wants in zip(self._free[pilot], share, strict=True) if wants)

    def _age(self, pilot: Pilot) -> float:
        """The age of the pilot's oldest job."""
        now = self._tick.now.steady
        return now - next(iter(pilot.given_at.values()), now)


def _has_room_ahead(pilot: Pilot) -> bool:
    return 0 <= pilot.used.cpus - pilot.cpus < pilot.pace.most_ahead(pilot.cpus)

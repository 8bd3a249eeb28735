"""The slots as they stand in one round of placement, and the pilots that the waiting work calls for.

Nothing here outlives the round. Work takes from it in order of precedence, so what a claim holds
can be taken by one that ranks before it, and two claims can never wait for each other.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from jss.model import LONGEST_WARNING, Dispatch, Part, Pilot, PilotState, Shape, Site
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool

_AHEAD_PER_CPU, _AHEAD_SECONDS = 64, 0.25
"""A slot is sent no more than so many jobs ahead, nor more than it would get through in that time."""
_LEAVING_TAKES = 120.0
_LAST_STRETCH = 0.1
"""In this last share of its wall time, a pilot takes only jobs that say how long they need."""


class Slots:
    def __init__(self, pool: PilotPool, tick: Tick) -> None:
        self._pool = pool
        self._tick = tick
        self._live: defaultdict[str, list[Pilot]] = defaultdict(list)
        self._free: dict[Pilot, int] = {}
        self._ahead: dict[Pilot, int] = {}  # CPUs of work that was sent ahead.
        self._gpus: dict[Pilot, int] = {}
        self._contested: set[str] = set()
        self._existing: Counter[str] = Counter()
        self._queued: set[str] = set()
        self._coming: Counter[str] = Counter()  # CPUs of queued pilots that no work counts on yet.
        self._overdue: set[str] = set()
        # So that a run of equal jobs looks through a site's pilots only once. The next to be chosen is last.
        self._with_room: dict[str, tuple[Shape, list[Pilot]]] = {}
        self._quick: dict[tuple[str, Shape], list[Pilot]] = {}
        for pilot in pool.pilots.values():
            self._count(pilot)

    def _count(self, pilot: Pilot) -> None:
        site, state = pilot.record.site, pilot.record.state
        if pilot.held or pilot.kept:
            pilot.held, pilot.kept, pilot.since = 0, False, self._tick.now.steady
        # A pilot that was told to leave long ago has left by itself, even if its site cannot say so.
        written_off = state is PilotState.LEAVING and self._tick.reached(pilot.since + _LEAVING_TAKES)
        if state is not PilotState.GONE and not written_off:
            self._existing[site] += 1
        if not self._pool.current(pilot):
            return
        if state is PilotState.RUNNING and pilot.connected:
            self._live[site].append(pilot)
            self._free[pilot], self._ahead[pilot] = max(pilot.cpus - pilot.used, 0), max(pilot.used - pilot.cpus, 0)
            self._gpus[pilot] = max(pilot.gpus - pilot.gpus_used, 0)
        elif state is PilotState.QUEUED:
            self._queued.add(site)
            self._coming[site] += pilot.cpus
            if self._tick.reached(pilot.since + self._pool.sites[site].patience):
                self._overdue.add(site)

    def _lasts(self, pilot: Pilot, shape: Shape) -> bool:
        if pilot.record.expires is None:
            return True
        needed = shape.seconds or _LAST_STRETCH * (pilot.record.config.walltime or 0)
        if shape.checkpoints:  # Time to do some work before the warning.
            needed = max(needed, min((pilot.record.config.walltime or 0) / 2, 2 * LONGEST_WARNING))
        return pilot.record.expires - self._tick.now.wall >= needed

    def _usable(self, site: str, shape: Shape) -> list[Pilot]:
        return [pilot for pilot in self._live[site] if self._lasts(pilot, shape)]

    def _freest(self, site: str, shape: Shape) -> list[Pilot]:
        self._with_room.pop(site, None)  # What is taken from them changes their order.
        return sorted(self._usable(site, shape), key=lambda pilot: self._room(pilot, shape), reverse=True)

    def _width(self, name: str, shape: Shape) -> int:
        """The CPUs that one such process takes at a site. All the pilots in use there are of one size."""
        site = self._pool.sites.get(name) if shape.whole else None
        return max(site.cpus, shape.cpus) if site else shape.cpus

    def _room(self, pilot: Pilot, shape: Shape) -> int:
        """The free CPUs that such processes could use, given its free GPUs."""
        if not shape.gpus:
            return self._free[pilot]
        units = self._gpus[pilot] // shape.gpus
        return self._free[pilot] if shape.whole and units else min(self._free[pilot], units * shape.cpus)

    def _spend(self, pilot: Pilot, cpus: int, shape: Shape) -> None:
        self._free[pilot] -= cpus
        self._gpus[pilot] = max(self._gpus[pilot] - cpus // shape.cpus * shape.gpus, 0)

    # Pre-emption.

    def lend(self, victims: Iterable[Dispatch]) -> None:
        """Count the victims' CPUs as free, and the GPUs of those that will be ended."""
        self._with_room.clear()
        for victim in victims:
            for part in victim.open_parts:
                if (pilot := self._pool.pilots[part.pilot]) in self._free:
                    absorbed = min(self._ahead[pilot], part.cpus)
                    self._ahead[pilot] -= absorbed
                    self._free[pilot] += part.cpus - absorbed
                    self._gpus[pilot] += part.gpus if part.gpus and victim.is_requeued else 0

    def would(self, victims: Sequence[Dispatch], test: Callable[[], bool]) -> bool:
        """Whether `test` would hold if the victims' slots were free."""
        pilots = {self._pool.pilots[part.pilot] for each in victims for part in each.open_parts} & self._free.keys()
        before = [(pilot, self._free[pilot], self._ahead[pilot], self._gpus[pilot]) for pilot in pilots]
        self.lend(victims)
        answer = test()
        for pilot, free, debt, gpus in before:
            self._free[pilot], self._ahead[pilot], self._gpus[pilot] = free, debt, gpus
        return answer

    def withhold(self, parts: Iterable[Part]) -> bool:
        """Keep what there is of these parts' CPUs from later work. Returns whether that is all of them."""
        whole = True
        for part in parts:
            pilot = self._pool.pilots[part.pilot]
            free = self._free.get(pilot, pilot.cpus - pilot.used)
            whole &= free >= part.cpus
            if pilot in self._free:
                self._free[pilot] = max(free - part.cpus, 0)
                self._contested.add(part.site)
        return whole

    # Taking.

    def has_pilot(self, sites: Iterable[str]) -> bool:
        return any(self._live[site] for site in sites)

    def free_units(self, site: str, shape: Shape) -> int:
        """How many such processes could start at the site now."""
        return sum(self._room(pilot, shape) // self._width(site, shape) for pilot in self._usable(site, shape))

    def live_units(self, site: str, shape: Shape) -> int:
        """How many such processes could start if the site's pilots had nothing else to do."""
        return sum(_units(pilot.cpus, pilot.gpus, shape) for pilot in self._usable(site, shape))

    def take_one(self, sites: Iterable[str], shape: Shape) -> Pilot | None:
        """The fullest pilot that has room, at the first site that has one: the others can then go idle."""
        for site in sites:
            cpus = self._width(site, shape) if shape.whole else shape.cpus
            if site not in self._with_room or self._with_room[site][0] != shape:
                free = (pilot for pilot in self._live[site] if self._free[pilot] and self._lasts(pilot, shape))
                self._with_room[site] = shape, sorted(free, key=self._free.__getitem__)[::-1]
            pilots = self._with_room[site][1]
            while pilots and self._room(pilots[-1], shape) < cpus:
                pilots.pop()
            if pilots:
                self._spend(pilots[-1], cpus, shape)
                return pilots[-1]
        return None

    def take_ahead(self, sites: Iterable[str], shape: Shape) -> Pilot | None:
        """A full pilot whose jobs have been so quick that it would otherwise wait for the next."""
        for site in sites:
            if site in self._contested:
                continue
            if (pilots := self._quick.get((site, shape))) is None:
                pilots = self._quick[site, shape] = self._usable(site, shape)[::-1]
            while pilots and not 0 <= pilots[-1].used - pilots[-1].cpus < _ahead_limit(pilots[-1]):
                pilots.pop()
            if pilots:
                return pilots[-1]
        return None

    def with_work_ahead(self, sites: Iterable[str]) -> list[Pilot]:
        """The pilots that began the round with work that was sent ahead."""
        return [pilot for site in sites for pilot in self._live[site] if self._ahead[pilot]]

    def take(self, site: str, units: int, shape: Shape) -> list[tuple[Pilot, int]]:
        """Up to `units` processes' worth of CPUs, on as few pilots as will do."""
        taken = []
        for pilot in self._freest(site, shape):
            if count := min(units, self._room(pilot, shape) // shape.cpus):
                taken.append((pilot, count * shape.cpus))
                self._spend(pilot, count * shape.cpus, shape)
                units -= count
        return taken

    def live_hosts(self, site: str, shape: Shape) -> int:
        return len(self._usable(site, shape))

    def lacking_hosts(self, site: str, shares: list[int], shape: Shape) -> int:
        """How many of these shares of CPUs, most first, could not start now, each on a pilot of its own."""
        pairs = zip(self._freest(site, shape), shares, strict=False)
        return len(shares) - sum(
            self._room(pilot, shape) >= max(share, self._width(site, shape)) for pilot, share in pairs
        )

    def take_hosts(self, site: str, shares: list[int], shape: Shape) -> list[tuple[Pilot, int]]:
        """As much as there is of each share. The freest pilots are taken, so the same ones keep draining."""
        taken = []
        for pilot, share in zip(self._freest(site, shape), shares, strict=False):
            if cpus := min(self._room(pilot, shape), max(share, self._width(site, shape))):
                taken.append((pilot, cpus))
                self._spend(pilot, cpus, shape)
        return taken

    def wait_for_hosts(self, site: str, count: int, shape: Shape) -> None:
        """Later work is not sent ahead at the site, and a pilot is on its way for each host, if it can be."""
        self._contested.add(site)
        self.call_for(site, count, shape._replace(whole=True))

    def wait_at(self, sites: Iterable[str], shape: Shape) -> None:
        """Work waits for these sites: one pilot drains for it, and later work is not sent ahead there."""
        self._contested.update(sites)
        usable = (pilot for site in sites for pilot in self._usable(site, shape) if pilot.cpus >= shape.cpus)
        # CPUs are not left idle for work that has no GPU to go with them.
        wide = [pilot for pilot in usable if self._free[pilot] and self._gpus[pilot] >= shape.gpus]
        for pilot in (pilot for site in sites for pilot in self._live[site]) if shape.gpus > 1 else ():
            self._gpus[pilot] = 0 if self._gpus[pilot] < shape.gpus else self._gpus[pilot]
        if wide:
            freest, youngest = max(wide, key=self._free.__getitem__), min(wide, key=self._age)
            # The freest may be pinned by one long job, so another drains too while its jobs are much younger.
            for pilot in (freest, youngest) if self._age(freest) > 2 * self._age(youngest) + 1 else (freest,):
                self._free[pilot] = 0

    def _age(self, pilot: Pilot) -> float:
        """The age of the pilot's oldest job."""
        now = self._tick.now.steady
        return now - next(iter(pilot.given_at.values()), now)

    def call_for(self, name: str, units: int, shape: Shape) -> int:
        """Make sure that pilots are on their way for `units` processes. Returns how many can count on them."""
        site = self._pool.sites.get(name)
        if site is None or not (fitting := _units(site.cpus, site.config.gpus, shape)):
            return 0
        covered, cpus = 0, max(self._width(name, shape), site.cpus // fitting if shape.gpus else 0)
        while covered < units and (self._coming[name] >= cpus or self._request(site, shape)):
            room = self._coming[name] % site.cpus or site.cpus
            count = min(units - covered, room // cpus)
            self._coming[name] -= count * cpus if count else room
            covered += count
        doubtful = name in self._overdue or site.record.failures or site.record.problem or site.trouble
        return 0 if doubtful else covered

    def _request(self, site: Site, shape: Shape) -> bool:
        if self._is_full(site):
            for pilot in self._live[site.name]:
                if not (pilot.dispatches or pilot.held or self._lasts(pilot, shape)):
                    self._pool.replace(pilot)
        return bool(self.ask_for(site))

    def _is_full(self, site: Site) -> bool:
        return self._existing[site.name] + site.config.nodes_per_job > site.nodes

    def ask_for(self, site: Site, reservation: str = "") -> list[Pilot]:
        """The pilots of one more allocation, if the site's limits allow it."""
        # A site that has been failing gets one pilot at a time, until one connects.
        on_trial = site.record.failures and site.record.problem and site.name in self._queued
        if self._is_full(site) or on_trial or not self._pool.may_request(site):
            return []
        self._queued.add(site.name)
        self._existing[site.name] += site.config.nodes_per_job
        self._coming[site.name] += site.config.nodes_per_job * site.cpus
        self._tick.reached(self._tick.now.steady + site.patience)
        return self._pool.request(site, reservation)

    def surplus(self) -> dict[str, int]:
        """Queued pilots that no waiting work needs."""
        return {name: cpus // self._pool.sites[name].cpus for name, cpus in self._coming.items()}


def _ahead_limit(pilot: Pilot) -> float:
    return min(pilot.quick_streak, pilot.cpus * _AHEAD_SECONDS / max(pilot.pace, _AHEAD_SECONDS / _AHEAD_PER_CPU))


def _units(cpus: int, gpus: int, shape: Shape) -> int:
    return min(cpus // shape.cpus, gpus // shape.gpus) if shape.gpus else cpus // shape.cpus

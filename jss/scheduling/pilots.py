"""The pilots at each site: asking for them, keeping them warm, and letting them go."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from jss import sizing
from jss.model import LONGEST_WARNING, Pilot, PilotRecord, PilotState, Refusal, Site, SitePlan, SiteRecord, digest
from jss.pilot.messages import REVISION, SILENCE, Cause, Exit, Finished, Hello
from jss.resources import Resources, Size, lifetime, nearly_all
from jss.scheduling.changes import Tick

_SURPLUS_GRACE = 1.0
_FAULTS_IN_A_ROW = 3
_RATE_PERIOD = 60.0
_NODE_BAN = 3600.0
_PLACE_KEPT = 2400.0
"""Longer than any pause between two trials by default."""
_PAUSES = (1, 2, 30, 60, 120, 300, 600, 1800)
"""A site's pause, in seconds, after the first, the second and each later pilot in a row that fails."""
_MOST_REFUSALS = 32
_NEARLY = 0.95
"""A batch system may hold back a little of the memory that it grants."""
_LAST_STRETCH = 0.1
"""In this last share of its wall time, a pilot takes only jobs that say how long they need."""
_IDLE, _SHORTEST_IDLE, _SMALL_CPUS, _CPUS_PER_GPU = 60.0, 10.0, 8, 16
"""Idle pilots beyond so many CPUs at a site leave that much sooner."""


class PilotPool:
    def __init__(
        self, tick: Tick, pilots: Iterable[PilotRecord], sites: Mapping[str, SiteRecord], new_tag: Callable[[], str]
    ) -> None:
        self.sites: dict[str, Site] = {}
        now = tick.now.steady
        self.pilots = {record.id: Pilot(record, now, lost_at=now, heard_at=now) for record in pilots}
        self._records = dict(sites)
        self._tick = tick
        self._new_tag = new_tag

    # Sites.

    def configure(self, plans: Mapping[str, SitePlan]) -> None:
        """A site's failures are cleared when its pilots' settings change: its user may have fixed the cause."""
        old, self.sites = self.sites, {}
        for name, plan in plans.items():
            launch = plan.config.for_pilots()
            settings = digest(launch.as_table())
            record = self._records.setdefault(name, SiteRecord(settings))
            offers = sizing.offers(plan.config, plan.node_types, plan.memory, plan.traits.walltime)
            site = self.sites[name] = Site(name, plan, launch, record, offers)
            if record.settings != settings:
                record.settings = settings
                self.clear_failures(site)
            elif name in old:
                site.trouble = old[name].trouble

    def clear_failures(self, site: Site) -> None:
        record = site.record
        record.failures, record.paused_until, record.problem, record.bad_nodes = 0, 0, "", {}
        record.links, record.refused = {}, []
        self._save_site(site)

    def bring_forward(self, seconds: float) -> None:
        """Shift the stored times, after the wall clock was set back by `seconds`."""
        for site in self.sites.values():
            record = site.record
            record.paused_until = max(record.paused_until - seconds, 0)
            record.requests = [time - seconds for time in record.requests]
            record.bad_nodes = {node: until - seconds for node, until in record.bad_nodes.items()}
            for refusal in record.refused:
                refusal.until -= seconds
            self._save_site(site)
        for pilot in self.pilots.values():
            pilot.skew -= seconds
            pilot.record.expires = pilot.record.expires and pilot.record.expires - seconds
            pilot.record.requested_at = pilot.record.requested_at and pilot.record.requested_at - seconds
            pilot.record.started_at = pilot.record.started_at and pilot.record.started_at - seconds
            pilot.record.alive_at = pilot.record.alive_at and pilot.record.alive_at - seconds
            self._save(pilot.record)

    def may_request(self, site: Site, size: Size) -> bool:
        """Whether the site's rate and pauses allow such a pilot now. Where pilots are sized, a pause is for a size."""
        record, rate = site.record, site.config.rate or site.traits.rate
        soonest = record.requests[-rate] + _RATE_PERIOD if rate and len(record.requests) >= rate else 0
        if site.plan.veto or not self._tick.passed(soonest):
            return False
        return not self.is_refused(site, size) if size.node_type else self._tick.passed(record.paused_until)

    def is_refused(self, site: Site, size: Size) -> bool:
        return any(size.is_like(each.size) and not self._tick.passed(each.until) for each in site.record.refused)

    def nodes_to_avoid(self, name: str, size: Size | None = None, nodes: int = 1) -> list[str]:
        """None, if that might leave too few for so many pilots of this size."""
        if not (site := self.sites.get(name)):
            return []
        banned = [node for node, until in site.record.bad_nodes.items() if until > self._tick.now.wall]
        counts = (each.nodes.count for each in site.offers if size and each.nodes.name == size.node_type)
        return [] if any(0 < count < len(banned) + nodes for count in counts) else banned

    def set_problem(self, pilot: Pilot, problem: str) -> None:
        if self.current(pilot):
            site = self.sites[pilot.record.site]
            site.record.problem = problem
            self._save_site(site)

    def penalise(self, pilot: Pilot) -> None:
        """Pause the site of a pilot that has failed. Many that fail together count as three."""
        if self.current(pilot):
            site, now = self.sites[pilot.record.site], self._tick.now.wall
            if site.record.failures < 3 or site.record.paused_until <= now:
                site.record.failures += 1
                site.record.paused_until = now + _PAUSES[min(site.record.failures, len(_PAUSES)) - 1]
            if (size := pilot.record.size).node_type:
                self._note_refusal(site, size)
            self._save_site(site)

    def _note_refusal(self, site: Site, size: Size) -> None:
        now, refused = self._tick.now.wall, site.record.refused
        if not (refusal := next((each for each in refused if size.is_like(each.size)), None)):
            refused[:] = [*refused[1 - _MOST_REFUSALS :], refusal := Refusal(size)]
        if refusal.count < 3 or refusal.until <= now:
            refusal.count += 1
            refusal.until = now + _PAUSES[min(refusal.count, len(_PAUSES)) - 1]

    # Pilots.

    def current(self, pilot: Pilot) -> bool:
        """Whether the pilot is sound, understands today's orders, and was started under its site's present settings."""
        site, record = self.sites.get(pilot.record.site), pilot.record
        if site is None or record.faulty or record.revision != REVISION:
            return False
        return site.launch is record.config or site.launch == record.config

    def was_sized_for(self, pilot: Pilot, need: Resources) -> bool:
        """Whether a current pilot should do for such work, going by what it asked for."""
        size, offers = pilot.record.size, self.sites[pilot.record.site].offers_for(need)
        return bool(need.fit_in(size.capacity)) and sizing.is_meant_for(size, need, offers)

    def suits(self, pilot: Pilot, need: Resources) -> bool:
        """Whether a current pilot could run such a process, if it had nothing else to do."""
        record, size = pilot.record, pilot.record.size
        if pilot.is_oversized:
            return False
        if record.state is PilotState.QUEUED:
            return self.was_sized_for(pilot, need)
        if not need.fit_in(pilot.capacity):
            return False
        offers = self.sites[record.site].offers_for(need) if size.node_type else []
        if size.node_type and not sizing.is_meant_for(size, need, offers, True):
            return False
        if record.expires is None:
            return True
        walltime = min(size.walltime or math.inf, record.expires - record.started_at + 60)
        needed = need.seconds or _LAST_STRETCH * walltime
        is_at_limit = size.node_type and not record.config.walltime and needed <= (size.walltime or 0)
        if is_at_limit and need.seconds and sizing.is_the_longest(size, need, offers):
            needed = min(needed, nearly_all(size.walltime or 0))
        if need.checkpoints:  # Time to do some work before the warning.
            needed = max(needed, min(walltime / 2, 2 * LONGEST_WARNING))
        return record.expires - self._tick.now.wall >= needed

    def idle_time(self, name: str, idle_cpus: int = 0) -> float:
        """How long a pilot may have no work, when it and the site's smaller idle ones weigh so many CPUs."""
        site = self.sites.get(name)
        if site and site.config.idle is not None:
            return site.config.idle
        is_charged = site and site.traits.queues
        return max(_IDLE * _SMALL_CPUS / max(idle_cpus, _SMALL_CPUS), _SHORTEST_IDLE) if is_charged else _IDLE

    def resize(self, pilot: Pilot, size: Size) -> None:
        """Only in the tick in which it was asked for."""
        pilot.record.size = size
        pilot.capacity = pilot.record.capacity

    def request(self, site: Site, size: Size, nodes: int, reservation: str = "") -> list[Pilot]:
        """Ask for one allocation. It is on disk before the site hears of it, so a crash cannot orphan it."""
        tag, now = self._new_tag(), self._tick.now
        tags = [f"{tag}.{node}" if node else tag for node in range(nodes)]
        for each in tags:
            record = PilotRecord(each, site.name, site.launch, reservation=reservation, revision=REVISION, size=size)
            record.requested_at, record.delegates = now.wall, site.traits.delegates
            self.pilots[record.id] = Pilot(record, now.steady)
            self._save(record)
        site.record.requests = [*(time for time in site.record.requests if time > now.wall - _RATE_PERIOD), now.wall]
        self._save_site(site)
        return [self.pilots[each] for each in tags]

    def keep_places(self, uri: str, sites: Collection[str]) -> None:
        """Pilots that wait in these sites' batch queues stay there for this job's next trial."""
        for pilot in self.pilots.values():
            site = self.sites.get(pilot.record.site)
            if site and site.name in sites and site.traits.queues and pilot.record.state is PilotState.QUEUED:
                pilot.kept_for[uri] = self._tick.now.steady + _PLACE_KEPT

    def mark_sent(self, pilots: list[Pilot], sent: bool) -> None:
        for pilot in pilots:
            pilot.record.sent = sent
            self._save(pilot.record)

    def submitted(self, pilot: Pilot, native_id: str | None, complaint: str) -> None:
        pilot.record.native_id, pilot.complaint = native_id, complaint
        self._save(pilot.record)
        if complaint:
            self.set_problem(pilot, complaint)

    def connected(self, pilot: Pilot, hello: Hello) -> None:
        record, now = pilot.record, self._tick.now
        pilot.connected, pilot.since, pilot.skew = True, now.steady, now.wall - hello.clock
        pilot.note, pilot.unlisted = "", 0
        if not record.started_at:
            self._note_start(record, hello)
        record.note_alive(now.wall)
        if record.state is PilotState.LEAVING:
            self._tick.send(pilot.id, Exit())
        elif record.state is PilotState.QUEUED:
            record.state, record.host, record.pid = PilotState.RUNNING, hello.host, hello.pid
            record.node, record.incarnation = hello.node or hello.host, hello.incarnation
            record.expires = None if hello.remaining is None else now.wall + hello.remaining
            record.cpus, record.memory, record.gpus = hello.cpus or None, hello.memory or None, hello.gpus
            if _NEARLY * (asked := record.size.memory or 0) <= (record.memory or 0) < asked:
                record.memory = asked
            pilot.fresh, pilot.capacity = True, record.capacity
            self._save(record)
            self.set_problem(pilot, "")

    def _note_start(self, record: PilotRecord, hello: Hello) -> None:
        """The site's `setup` may have taken a while, which shows in how much of its time the pilot has left."""
        whole = lifetime(record.size.walltime)
        age = max(whole - hello.remaining, 0) if whole and hello.remaining is not None else 0
        record.started_at = max(self._tick.now.wall - age, record.requested_at)

    def disconnected(self, pilot: Pilot) -> None:
        now, record = self._tick.now, pilot.record
        pilot.connected, pilot.lost_at = False, now.steady
        if now.wall - record.alive_at < SILENCE:  # Else the link timed out, or this machine slept.
            record.note_alive(now.wall)

    def save_signs_of_life(self) -> None:
        """So that after a crash it is known for about how long each pilot ran."""
        for pilot in self.pilots.values():
            if pilot.record.started_at and pilot.record.state is not PilotState.GONE:
                self._save(pilot.record)

    def record_outcome(self, pilot: Pilot, job: str, report: Finished) -> None:
        """Set aside a pilot that would fail every job it is given. One bad job is not enough to show that."""
        if not self.current(pilot):
            return
        site = self.sites[pilot.record.site]
        if report.cause == Cause.FAULT and not (report.started or report.job_at_fault):
            pilot.faulted.add(job)
            if report.node_at_fault or len(pilot.faulted) >= _FAULTS_IN_A_ROW:
                site.record.bad_nodes[pilot.record.node] = self._tick.now.wall + _NODE_BAN
                self.set_aside(pilot, f"the pilot on {pilot.record.host} could start no job: {report.detail}")
        elif report.started:
            pilot.faulted.clear()
            refused = [each for each in site.record.refused if not pilot.record.size.is_like(each.size)]
            if site.record.failures or refused != site.record.refused:
                site.record.failures, site.record.paused_until, site.record.refused = 0, 0, refused
                self._save_site(site)

    def set_aside(self, pilot: Pilot, problem: str) -> None:
        self.set_problem(pilot, problem)
        self.penalise(pilot)
        self.drain(pilot)

    def drain(self, pilot: Pilot) -> None:
        """Give the pilot no more work, and let it go when it has none."""
        pilot.record.faulty = True
        self._save(pilot.record)

    def gone(self, pilot: Pilot) -> None:
        pilot.record.never_connected = pilot.record.state is PilotState.QUEUED
        pilot.record.state = PilotState.GONE
        pilot.connected, pilot.held = False, 0
        self._save(pilot.record)
        if pilot.record.never_connected:
            self.penalise(pilot)

    def forget(self, pilot: Pilot) -> None:
        del self.pilots[pilot.id]
        self._tick.changes.pilots[pilot.id] = None
        if pilot.record.sent or pilot.record.started_at:
            self._tick.changes.ended_pilots[pilot.id] = pilot.record

    def dismiss(self, pilot: Pilot) -> None:
        pilot.record.state, pilot.since = PilotState.LEAVING, self._tick.now.steady
        if pilot.connected:
            pilot.record.note_alive(self._tick.now.wall)
        self._save(pilot.record)
        self._tick.send(pilot.id, Exit())

    def allocations(self) -> list[list[Pilot]]:
        """The pilots that have not been dismissed, grouped by batch job. Each group leaves together."""
        groups = defaultdict(list)
        for pilot in self.pilots.values():
            if pilot.record.state in (PilotState.QUEUED, PilotState.RUNNING):
                groups[pilot.record.allocation].append(pilot)
        return list(groups.values())

    def trim(self, wanted: Collection[Pilot]) -> None:
        """Dismiss pilots that have idled long enough, and the queued ones that are not `wanted`."""
        idle_cpus: Counter[str] = Counter()
        for group in sorted(self.allocations(), key=_weight):
            name, running = group[0].record.site, [each for each in group if each.record.state is PilotState.RUNNING]
            if running and not any(pilot.dispatches or pilot.held or pilot.kept for pilot in running):
                idle_cpus[name] += _weight(group)
            limit = self.idle_time(name, idle_cpus[name])
            idled = [self._idled(pilot, limit) for pilot in running]  # Asked of each, as it also sets their timers.
            if all(idled) if running else self._unwanted(group, wanted):
                for pilot in group:
                    self.dismiss(pilot)

    def _idled(self, pilot: Pilot, limit: float) -> bool:
        if pilot.dispatches or pilot.held or pilot.kept:
            pilot.since, pilot.fresh = self._tick.now.steady, False
            return False
        return not self.current(pilot) or self._tick.reached(pilot.since + limit)

    def _unwanted(self, group: list[Pilot], wanted: Collection[Pilot]) -> bool:
        first = group[0]
        if not self.current(first):
            return True
        if any(pilot.kept or pilot in wanted for pilot in group):
            first.surplus_since = None
            return False
        first.surplus_since = first.surplus_since or self._tick.now.steady
        return self._tick.reached(max(first.surplus_since + _SURPLUS_GRACE, *first.kept_for.values(), 0))

    def _save(self, record: PilotRecord) -> None:
        self._tick.changes.pilots[record.id] = record

    def _save_site(self, site: Site) -> None:
        self._tick.changes.sites[site.name] = site.record


def _weight(group: list[Pilot]) -> int:
    return sum([pilot.cpus + _CPUS_PER_GPU * pilot.gpus for pilot in group])

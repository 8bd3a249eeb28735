"""Sending a sweep's members to the JSS as ranges, in which they need no record.

Such a member is scheduled, and its history has begun. If it simply succeeds, its record is written once, as it ends.
Any other notice, and any command, first has it *adopted*: it becomes the scheduled job that it would have been.

While a sweep has ranges, one like member is an ordinary scheduled job. It keeps their class matched, shows when their
sites change, and stands for them in the sweep's state and in `why`.
"""

import math
from itertools import takewhile

from msgspec.structs import replace

from jdl import JDLError
from muster.events import Detail, Kind, MemberEvents
from muster.messages import jss as m
from muster.messages.broker import Demand
from muster.messages.work import Work
from muster.states import Code, State
from muster.submission.members import Expander
from muster.submission.ranges import has_marks, is_plain
from muster_agent.job_commander import JobCommander
from muster_agent.model import Interval, Job, Range, Stage, Status
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import next_prefetch
from muster_agent.workflows.dag_nodes import DagNodes
from muster_agent.workflows.failing_sites import FailingSites
from muster_agent.workflows.group import Group
from muster_agent.workflows.registry import GroupRegistry

_FEWEST, _MOST = 8, 1000
_MOST_IN_A_TICK = 4000
_PREFETCH, _PREFETCH_PER_CPU, _MOST_PREFETCH = 1024, 16, 16_384
"""How many more members go ahead if they are short. A command on the sweep must adopt them all."""


class Ranges:
    def __init__(
        self,
        queue: QueueHandler,
        groups: GroupRegistry,
        nodes: DagNodes,
        commander: JobCommander,
        failing_sites: FailingSites,
    ) -> None:
        self._queue = queue
        self._selection = queue.selection
        self._groups = groups
        self._nodes = nodes
        self._commander = commander
        self._failing_sites = failing_sites
        self._unmatched: dict[Demand, set[int]] = {}
        """The sweeps that lack only the broker's answer."""
        self._allowance = 0
        self._successes: dict[int, tuple[MemberEvents, MemberEvents]] = {}
        """By sweep, the `Running` and the `Done` among this tick's orders, to which members are still added."""

    # Sending.

    def begin_tick(self) -> None:
        self._allowance = _MOST_IN_A_TICK
        self._successes.clear()
        for demand in list(self._unmatched):
            if demand in self._selection.answers or not self._selection.has_backlog(demand):
                self._queue.dirty_groups.update(dict.fromkeys(sorted(self._unmatched.pop(demand))))

    @property
    def is_spent(self) -> bool:
        """Whether no more are sent in this tick."""
        return self._allowance <= 0

    def send(self, group: Group, window: int, now: float) -> int:
        """Send what fits the window. Returns how many of the members that come next may start one by one."""
        window += min(group.prefetch, _PREFETCH + _PREFETCH_PER_CPU * self._selection.cpus)
        while (alike := group.count_for_range()) >= _FEWEST:
            expander = group.range_expander(start := group.tally.cursor)
            if not (expander and (demand := self._demand(expander.template.work))):
                break
            if demand not in self._selection.answers:  # One member has the broker asked.
                self._unmatched.setdefault(demand, set()).add(group.job.id)
                return 0 if group.underway and self._selection.has_backlog(demand) else 1
            sites = self._commander.sites_for_range(demand, expander.template.work.description)
            if unfit := self._commander.unfit.of_template(group.job, expander.template.work):
                sites = tuple(name for name in sites if name not in unfit)
            if not sites or self._selection.is_waiting_behind(demand, group.job.id):
                break
            room = window - len(group.underway) - len(group.in_range)
            if self.is_spent or (group.in_range and room < min(alike, window // 4)):  # In bursts, for long ranges.
                return 0
            rows = list(takewhile(is_plain, group.rows(start, start + min(alike, room, _MOST))))
            if len(rows) < _FEWEST:
                break
            self._allowance -= len(rows)
            self._send(group, expander, rows[:-1], sites, now)
        return group.tally.size

    def _demand(self, template: Work) -> Demand | None:
        """The one that all its members have."""
        try:
            demand = self._selection.demand(template.description)
        except JDLError:
            return None
        return None if has_marks(demand) else demand

    def _send(
        self, group: Group, expander: Expander, rows: list[list[str]], sites: tuple[str, ...], now: float
    ) -> None:
        tally, queue, sweep = group.tally, self._queue, group.job
        sent = Range(tally.cursor, tally.cursor + len(rows), queue.reserve_positions(len(rows), now), now, sites)
        tally.ranges.append(sent)
        tally.cursor = sent.end + 1
        group.in_range.update(dict.fromkeys(range(sent.start, sent.end), sent))
        queue.save(sweep)
        uri, label = queue.uri(sweep), sweep.known_as
        places, match = list(range(sent.start, sent.end)), dict[str, Detail](sites=",".join(sites))
        registered: list[dict[str, Detail]] = [{"id": f"{label}.{row[0]}", "parent": label} for row in rows]
        queue.order(MemberEvents(uri, now, "agent", Kind.REGISTERED, places, registered))
        queue.order(MemberEvents(uri, now, "agent", Kind.MATCH, places, [match] * len(rows)))
        self._nodes.start(group, last := self._groups.create_record(group, sent.end, now), now)
        order = self._commander.dispatch_order(last, sites, now)
        precedence = self._commander.precedence(last, sent.position)
        shared = replace(order, uri=uri, label=label, precedence=precedence)
        queue.works.name_template(shared, expander, sweep.id)
        queue.order(m.SubmitRange(shared, sent.start, rows))
        queue.submit(last, order)

    # Adopting.

    def adopt(self, group: Group, place: int, now: float) -> Job:
        sent = group.in_range.pop(place)
        self._nodes.start(group, member := self._groups.create_record(group, place, now, is_registered=True), now)
        _as_sent(member, sent)
        member.dispatch.offered = sent.sites
        self._queue.move(member, State.SCHEDULED)
        self._selection.class_of(member).review = True
        return member

    def adopt_all(self, group: Group, now: float) -> None:
        for place in list(group.in_range):
            self.adopt(group, place, now)
        if group.tally.ranges:
            group.tally.ranges = []
            self._queue.save(group.job)

    def adopt_member(self, job: Job, now: float) -> None:
        """If that is a member of a range."""
        if not job.id and job.membership.place in (group := self._groups.above(job)).in_range:
            self.adopt(group, job.membership.place, now)

    def before_command(self, job: Job, now: float) -> None:
        """Adopt that member, or those of that group at any depth."""
        if job.is_group and not job.state.ended:
            self.adopt_all(group := self._groups.of(job), now)
            for inner in [each for each in group.underway.values() if each.tally]:
                self.before_command(inner, now)
        elif job.membership.parent and self._groups.above(job).in_range:
            self.adopt_member(job, now)
            self._queue.dirty_groups[job.membership.parent] = None  # It may be the one that stands for the others.

    def review(self, group: Group, now: float) -> None:
        """Before the sweep is advanced."""
        if group.tally.held and group.job.status.reason_code != Code.SOFTWARE:  # Only after a restore has it ranges.
            for member in [self.adopt(group, place, now) for place in list(group.in_range)]:
                member.dispatch.offered = ()
                self._queue.hold(member, now, group.job.status.reason, Code.RESTORED)
        elif group.stopping or group.tally.held or group.job.id in self._queue.rerouted:
            self._queue.rerouted.discard(group.job.id)
            self.adopt_all(group, now)
        elif group.in_range and not any(_stands_for(group, each) for each in reversed(group.underway.values())):
            self.adopt(group, next(reversed(group.in_range)), now)
        first, ranges = next(iter(group.in_range), math.inf), group.tally.ranges
        while ranges and ranges[0].end <= first:
            del ranges[0]
            self._queue.save(group.job)

    # Notices.

    def uris(self) -> list[str]:
        """Of all the members that are in ranges."""
        uri = self._queue.uri
        return [f"{uri(group.job)}.{place}" for group in self._groups.under_way() for place in group.in_range]

    def take(self, notice: m.AnyNotice, now: float) -> bool:
        """For a notice about no active record. Returns whether it ended a member; if not, it may have adopted one."""
        uri, _, end = notice.uri.rpartition(".")
        sweep = self._queue.by_uri(uri) if end.isdecimal() and notice.dispatch_number == 1 else None
        if not (sweep and sweep.tally and sweep.tally.ranges):
            return False
        if (place := int(end)) not in (group := self._groups.of(sweep)).in_range:
            return False
        if type(notice) is m.Ended and _is_plain_success(notice):
            self._enter_done(group, place, notice, now)
            return True
        self.adopt(group, place, now)
        return False

    def _enter_done(self, group: Group, place: int, notice: m.Ended, now: float) -> None:
        """Leave what adopting it, its start and its end would leave. `test_ranges.py` compares the two ways."""
        queue, usage, expander = self._queue, notice.usage, group.range_expander(place)
        assert usage
        assert expander
        member = group.new_member(place)
        _as_sent(member, group.in_range.pop(place))
        started = max(notice.started_at, member.submitted_at)
        member.state, member.membership.stage, member.dispatch.last_started = State.DONE, Stage.BODY, 1
        member.status = Status("", "", 0, 1, notice.sites, notice.places, (usage,), None, started)
        member.status.ended_at, member.status.folder = max(notice.time, started), expander.template.work.deliver_to
        queue.add_done(member, expander, group.values(place))
        self._log_success(group, place, notice, usage, now)
        end = min(notice.time, now)
        queue.changes.intervals.append(Interval(notice.sites[0], notice.places[0].cpus, min(started, end), end))
        group.tally.ended[State.DONE] = group.tally.ended.get(State.DONE, 0) + 1
        group.prefetch = next_prefetch(group.prefetch, usage.wall_time, _MOST_PREFETCH)
        self._failing_sites.note(member, notice, now)

    def _log_success(self, group: Group, place: int, notice: m.Ended, usage: m.Usage, now: float) -> None:
        if not (events := self._successes.get(group.job.id)) or events[0].time != now:
            uri = self._queue.uri(group.job)
            running, done = (MemberEvents(uri, now, "agent", kind, [], []) for kind in (Kind.RUNNING, Kind.DONE))
            self._queue.changes.orders += (events := (running, done))
            self._successes[group.job.id] = events
        running, done = events
        running.places.append(place)
        running.details.append({"sites": notice.sites[0], "attempt": 1})
        done.places.append(place)
        used = {"wall_time": usage.wall_time, "cpu_time": usage.cpu_time, "peak_memory": usage.peak_memory}
        done.details.append({"state": "done", "exit_code": 0, "reason": None, **used})


def _stands_for(group: Group, member: Job) -> bool:
    """Whether it is rerouted when the members in ranges should be."""
    is_alike = member.control.modifications == group.job.control.modifications and not member.control.pending_settings
    return member.state is State.SCHEDULED and not member.control.intent and is_alike


def _as_sent(member: Job, sent: Range) -> None:
    member.queue_position = sent.position + (member.membership.place - sent.start) * m.POSITION_STEP
    member.waiting_since, member.dispatch.number = sent.time, 1


def _is_plain_success(notice: m.Ended) -> bool:
    is_whole = notice.usage and len(notice.places) == len(notice.sites) == 1
    return bool(notice.outcome is m.Outcome.DONE and is_whole and not (notice.code or notice.reason))

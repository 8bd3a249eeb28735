"""Running groups: starting the members that are ready, and ending a group when nothing is left to do."""

from muster.events import Kind
from muster.messages.jss import DropTemplates
from muster.states import Code, State
from muster_agent.job_commander import JobCommander
from muster_agent.model import Job, Result, Stage
from muster_agent.queue_handler import QueueHandler
from muster_agent.workflows.chains import Chains
from muster_agent.workflows.dag_nodes import DagNodes
from muster_agent.workflows.failing_sites import FailingSites
from muster_agent.workflows.group import Group, final_counts
from muster_agent.workflows.ranges import Ranges
from muster_agent.workflows.registry import GroupRegistry
from muster_agent.workflows.sending_ahead import SendingAhead

_STEPS = 500
"""The most members that are started in one commit, so that the agent keeps answering."""


class WorkflowRunner:
    def __init__(self, queue: QueueHandler, commander: JobCommander) -> None:
        self.groups = GroupRegistry(queue)
        self.nodes = DagNodes(queue, self.groups)
        self.ahead = SendingAhead(queue, self.groups, self.nodes, commander)
        self.chains = Chains(queue, self.groups, commander)
        self.failing_sites = FailingSites(queue, self.groups)
        self.ranges = Ranges(queue, self.groups, self.nodes, commander, self.failing_sites)
        self._queue = queue
        self._selection = queue.selection
        self._commander = commander
        self._steps = 0

    def plan(self, now: float) -> None:
        """Advance the dirty groups. One with more to do than fits this tick stays dirty."""
        dirty_groups, unfinished, self._steps = self._queue.dirty_groups, [], _STEPS
        self.chains.plan(now)
        self.ranges.begin_tick()
        while dirty_groups:
            number, _ = dirty_groups.popitem()
            if (job := self._queue.active.get(number)) and job.is_group and not self._advance(self.groups.of(job), now):
                unfinished.append(number)
        dirty_groups.update(dict.fromkeys(unfinished))

    def _window(self) -> int:
        """How many members of a sweep exist at once: enough that no slot is idle while more are written out.

        For short jobs it is no more than the JSS is given, so that a member is dispatched in the commit that makes it.
        """
        cpus = self._selection.cpus
        return min(32 * cpus, 2 * cpus + 4096) + max(256, 64 + self._selection.prefetch)

    def _advance(self, group: Group, now: float) -> bool:
        if group.outdated:
            group.rebuild()
        window, has_moved_all = self._window(), self.failing_sites.move_failed(group, now)
        self.ranges.review(group, now)
        self._start_members(group, window, group.tally.cursor, now)  # Those that run again go before new ones.
        if one_by_one := self.ranges.send(group, window, now):
            self._start_members(group, window - len(group.in_range), group.tally.cursor + one_by_one, now)
        if group.stopping:
            self._stop_members(group, now)
        if not (self._steps and has_moved_all) or (self.ranges.is_spent and not one_by_one):
            return False
        tally = group.tally
        only_final_is_left = tally.stop_result or (group.final is not None and group.left == 1 and not tally.held)
        if group.final is not None and only_final_is_left and not (group.underway or group.job.is_chained):
            self._start(group, group.final, now)
        if group.live or (group.left and not tally.stop_result):
            self._update_state(group, now)
        else:
            result = self._result(group)
            self.groups.unload(group.job)
            if tally.kind == "parametric":
                self._queue.works.templates_sent.pop(group.job.id, None)
                self._queue.order(DropTemplates(self._queue.uri(group.job)))
            self._queue.end(group.job, result, now, now)
        return True

    def _start_members(self, group: Group, window: int, end: int, now: float) -> None:
        while self._steps and (place := group.next_place(window, end)) is not None:
            self._steps -= 1
            self._queue.save(group.job)
            if not self._start(group, place, now):
                group.unpark_next(place)

    def _start(self, group: Group, place: int, now: float) -> bool:
        if group.node(place).done:
            return False
        member = group.record(place) or self.groups.create_record(group, place, now)
        self.ahead.adopt(member, now)
        if due := member.membership.stage is Stage.EARLY and member.state is State.WAITING:
            self.nodes.start(group, member, now)
        return due

    def _stop_members(self, group: Group, now: float) -> None:
        group.stopping, stop_result = False, group.tally.stop_result
        assert stop_result
        for member in list(group.live.values()):
            self.ahead.adopt(member, now)
            if member.is_program:
                self._commander.cancel(member, now)
            elif member.is_group:
                self.groups.of(member).stop(stop_result, stop_result)
            elif member.membership.stage is not Stage.EARLY or member.membership.place != group.final or member.settled:
                self.nodes.interrupt(member, stop_result, now)

    def _update_state(self, group: Group, now: float) -> None:
        """Derive the state of an unfinished group from those of its members."""
        job = group.job
        if job.control.intent:
            return
        if group.tally.held and not group.tally.stop_result:
            shown = Result(State.HELD, "held by its user", Code.HELD_BY_USER)
            if job.status.reason_code in (Code.RESTORED, Code.SOFTWARE):
                return
        elif (suspended := self._queue.suspended.get(job.id)) and not any(
            member.state is State.RUNNING for member in group.underway.values()
        ):
            first = next(iter(suspended.values()))
            shown = Result(State.SUSPENDED, f"{first.known_as}: {first.status.reason}", first.status.reason_code)
        elif any(not member.settled for member in group.underway.values()):
            shown = Result(State.RUNNING if job.status.started_at else State.WAITING)
        elif held := next((member for member in group.live.values() if member.settled), None):
            shown = Result(State.HELD, f"{held.membership.label} is held: {held.status.reason}", Code.MEMBERS_HELD)
        else:
            return
        if job.state is not shown.state:
            kinds = {State.HELD: Kind.HOLD, State.RUNNING: Kind.RUNNING, State.SUSPENDED: Kind.SUSPEND}
            kind = kinds.get(shown.state, Kind.RELEASE)
            self._queue.log(job, kind, now, reason=shown.reason or None, code=shown.code or None)
        if (job.state, job.status.reason) != (shown.state, shown.reason):
            self._queue.move(job, shown.state, shown.reason, shown.code)

    def _result(self, group: Group) -> Result:
        tally = group.tally
        if tally.group_result and tally.group_result.state in (State.CANCELLED, State.ABORTED):
            return tally.group_result
        if group.final is not None and (final := group.record(group.final)):
            if final.state is State.DONE:
                forgiven = f"its FINAL node succeeded, though {tally.first_failure}" if tally.first_failure else ""
                return Result(State.DONE, forgiven, exit_code=0)
            return Result(State.FAILED, final.summary, Code.MEMBERS_FAILED, 1)
        if tally.group_result:
            return tally.group_result
        if not (short := tally.size - final_counts(tally)[State.DONE]):
            reason = tally.first_output_beside
            return Result(State.DONE, reason, Code.OUTPUT_BESIDE if reason else "", 0)
        first = f"; {tally.first_failure}" if tally.first_failure else ""
        return Result(State.FAILED, f"{short:,} of {tally.size:,} did not succeed{first}", Code.MEMBERS_FAILED, 1)

    def representative(self, job: Job) -> Job:
        """The member that tells most about an unfinished group; for any other job, itself."""
        while job.is_group and not job.state.ended:
            group = self.groups.of(job)
            if group.tally.held or not (members := group.underway or group.live):
                break
            suspended = self._queue.suspended.get(job.id) if job.state is State.SUSPENDED else None
            job = next(iter((suspended or members).values()))
        return job

"""Sending a DAG's nodes to the JSS before their parents are done, so that an edge need not climb to the agent.

Such a node has a record, a class and a dispatch, but stays `Stage.EARLY`, and so is shown and counted as any node that
waits for its parents. It is *adopted*, and becomes an ordinary scheduled job, when its parents are done, or as soon as
a notice or a command concerns it. If that dispatch does not end the node, the node starts again from its DAG's text.
"""

from collections import deque
from itertools import islice

from msgspec.structs import replace

from jdl import JDLError
from muster.errors import InvalidJob
from muster.messages import jss as m
from muster.messages.broker import Demand
from muster.messages.work import Work
from muster.policy.lease_needs import LeaseNeeds
from muster.states import State
from muster_agent.job_commander import JobCommander
from muster_agent.model import Job, Stage
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import acceptable_sites
from muster_agent.workflows.dag_nodes import DagNodes, as_modified
from muster_agent.workflows.group import Group
from muster_agent.workflows.registry import GroupRegistry

_MOST_AHEAD = 100
"""Of one DAG. All of them come back if an early node fails."""
_MOST_PARENTS = _MOST_CHILDREN = 32
_MOST_AWAITED = 32


class SendingAhead:
    def __init__(self, queue: QueueHandler, groups: GroupRegistry, nodes: DagNodes, commander: JobCommander) -> None:
        self._queue = queue
        self._selection = queue.selection
        self._groups = groups
        self._nodes = nodes
        self._commander = commander
        self._unmatched: dict[Demand, deque[tuple[Group, int]]] = {}
        """The nodes that lack only the broker's answer."""
        self._best_sites: dict[Demand, tuple[str, ...]] = {}
        """For this tick. It is empty where a lease is needed."""

    def plan(self, now: float) -> None:
        """Look at the children of the nodes that have gone to the JSS since the last tick."""
        groups: dict[Group, None] = {}
        for job in self._queue.scheduled_nodes:
            if not job.state.ended and (group := self._groups.above(job)).may_send_ahead:
                groups[group] = None
                _add_children(group, job.membership.place)
        self._queue.scheduled_nodes.clear()
        for demand in [each for each in self._unmatched if each in self._selection.answers]:
            for group, place in self._unmatched.pop(demand):
                groups[group] = None
                group.candidates[place] = None
        for group in groups:
            if self._queue.active.get(group.job.id) is group.job and self._groups.of(group.job) is group:
                self._send_candidates(group, now)
        self._best_sites.clear()
        self._selection.awaited = self._unmatched.keys()
        self._queue.changes.questions += filter(None, map(self._selection.question, self._unmatched))

    def _send_candidates(self, group: Group, now: float) -> None:
        if group.tally.held or group.tally.stop_result or group.outdated:
            return
        while group.candidates and len(group.live) - len(group.underway) < _MOST_AHEAD:
            place, _ = group.candidates.popitem(last=False)
            if (parents := self._parents(group, place)) and self._send(group, place, parents, now):
                _add_children(group, place)

    def _parents(self, group: Group, place: int) -> list[Job]:
        """A node's unfinished parents, if the JSS has them all and can tell when each has succeeded."""
        ready, node, record = group.ready_nodes, group.node(place), group.live.get(place)
        if not node.job or node.pre or node.category or place in ready.results or place in ready.blocked:
            return []
        if record and (record.membership.stage is not Stage.EARLY or record.is_ahead or record.settled):
            return []
        edges = [ready.edges[number].parents for number in ready.incoming[place][: _MOST_PARENTS + 1]]
        if sum(map(len, edges)) > _MOST_PARENTS:
            return []
        found: dict[int, Job] = {}
        for parent in (each for parents in edges for each in reversed(parents)):
            if group.node(parent).job is None or not (ready.results.get(parent) or _is_awaitable(group, parent)):
                return []
            if parent in group.live:
                found[parent] = group.live[parent]
        for each in node.imports:
            if group.node(each.node).job is None or not ready.ancestors(place) >> each.node & 1:
                return []
        return list(found.values())

    def _send(self, group: Group, place: int, parents: list[Job], now: float) -> bool:
        work = group.node(place).job
        assert work
        try:
            work = as_modified(work, group.member(place))
            demand = self._selection.demand(work.description)
        except (InvalidJob, JDLError):  # It is refused when its turn comes.
            return False
        if not _can_wait_in_jss(work):
            return False
        if demand not in self._selection.answers:
            if demand in self._unmatched or len(self._unmatched) < _MOST_AWAITED:
                self._unmatched.setdefault(demand, deque(maxlen=_MOST_AHEAD)).append((group, place))
            return False
        if not (sites := self._sites(demand)) or self._selection.has_backlog(demand):
            return False
        job = group.live.get(place) or self._groups.create_record(group, place, now)
        job.dispatch.sent_ahead = True
        self._queue.activate(job, now)
        self._queue.enter(job, work, Stage.EARLY)
        self._commander.send_ahead(job, sites, parents, self._nodes.inheritance(group, place), now)
        return True

    def _sites(self, demand: Demand) -> tuple[str, ...]:
        if (sites := self._best_sites.get(demand)) is None:
            answer = self._selection.answers[demand]
            needs_lease = LeaseNeeds(demand, answer, {}).apply
            sites = self._best_sites[demand] = () if needs_lease or answer.void else acceptable_sites(answer.sets)[0]
        return sites

    # Notices and commands.

    def adopt(self, job: Job, now: float) -> None:
        if job.is_ahead and not job.state.ended:
            self._groups.above(job).member_started(job)
            job.membership.stage, job.waiting_since = Stage.BODY, now
            self._queue.activate(job, now)
            self._queue.move(job, State.SCHEDULED)
            answer = self._selection.answer_for(job)
            if not answer or len(answer.sets) != len(job.dispatch.offered):  # Its `RankPatience` begins.
                self._selection.class_of(job).review = True

    def recall(self, job: Job, now: float) -> None:
        """Take back the nodes that a group has sent ahead."""
        for member in self._groups.of(job).live.values() if job.is_group else ():
            if member.is_ahead:
                self._commander.recall(member, now)

    def has_parents_left(self, job: Job) -> bool:
        return job.dispatch.sent_ahead and not self._groups.above(job).ready_nodes.free(job.membership.place)

    def as_it_counts(self, job: Job, notice: m.Ended) -> m.Ended:
        """Nothing that befalls a node before its parents are done costs it anything, unless it may run only once."""
        if not self.has_parents_left(job) or notice.outcome in (m.Outcome.CANCELLED, m.Outcome.WITHDRAWN):
            return notice
        if notice.started and not self._queue.work(job).description.retry_count:
            return notice
        return replace(notice, outcome=m.Outcome.WITHDRAWN, started=False, sites=())

    def came_back(self, job: Job, now: float) -> None:
        """Its dispatch has ended, but not the node. Its stored work lacks the inputs that the JSS gathered."""
        group, place = self._groups.above(job), job.membership.place
        is_waiting, has_run = job.state is State.WAITING, job.dispatch.last_started == job.dispatch.number
        self._selection.leave(job)
        if group.ready_nodes.free(place) and (has_run or not (group.tally.held and is_waiting)):
            self._nodes.prepare_again(group, job, now)
            return
        job.membership.stage, job.job_class, job.notifies = Stage.EARLY, "", False
        group.member_stopped(job)
        group.enqueue(place)
        self._queue.mark_dirty(group.job)
        if is_waiting and not (job.control.modified_at or job.dispatch.checkpoint or has_run):
            self._groups.drop_record(group, job)


def _add_children(group: Group, place: int) -> None:
    group.candidates.update(dict.fromkeys(islice(group.ready_nodes.children(place), _MOST_CHILDREN)))


def _is_awaitable(group: Group, place: int) -> bool:
    """Whether the JSS has the node, and a `done` there is its success.

    One that may run in its user's folder is not, as what its children may replace there is known only after its end.
    """
    node, job = group.node(place), group.live.get(place)
    if not (job and node.job) or node.post or node.job.origin or job.control.intent or job.control.pending_settings:
        return False
    return job.is_ahead or (job.is_program and (job.state is State.SCHEDULED or job.state.started))


def _can_wait_in_jss(work: Work) -> bool:
    """Whether nothing about it has to be decided, or looked up, at the time when it becomes ready."""
    job = work.description
    return not (job.mpi or job.interactive or job.start_time or job.starts_held or job.input_data or work.origin)

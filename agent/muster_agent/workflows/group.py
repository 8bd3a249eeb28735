"""A sweep, a collection or a DAG in memory: who its members are, and whose turn it is."""

import bisect
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from jdl import templates
from jdl.groups import Graph, Node, Run, Sweep
from jdl.member_ids import Siblings
from muster.messages.jss import Work
from muster.states import Code, State
from muster_agent.model import Giver, Job, Membership, Result, Stage, Tally
from muster_agent.queue_handler import QueueHandler, name_of
from muster_agent.workflows.ready_nodes import Frontier

DISOWNED = -1
"""The round of a record that no longer counts."""


class Group:
    """All of this follows from the stored records, and is worked out again after a restart."""

    def __init__(self, queue: QueueHandler, job: Job, tally: Tally, live: list[Job]) -> None:
        self.job, self.tally, self.plan = job, tally, queue.plan(job)
        self.live = {member.membership.place: member for member in live}
        """The members that have a record and have not ended."""
        self.underway = {
            member.membership.place: member for member in live if member.membership.stage is not Stage.EARLY
        }
        self.stopping = False
        """Its members have yet to be told that it was stopped."""
        self._queue = queue
        self._nodes = self.plan.nodes if isinstance(self.plan, Graph) else ()
        self.final = next((place for place, node in enumerate(self._nodes) if node.final), None)
        self.survey()

    def survey(self) -> None:
        self.outdated = False
        """Records have changed in a way that calls for a new survey."""
        self.givers: dict[int, tuple[Giver, ...]] = {}
        """For each of the frontier's edges, once known."""
        self.frontier = Frontier(len(self._nodes), self.plan.edges if isinstance(self.plan, Graph) else ())
        self._ready: list[tuple[int, int]] = []
        self._parked: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._busy = Counter(self.node(place).category for place in self.underway)
        if self._nodes:
            records = map(self.record, range(len(self._nodes)))
            states = [
                record.state if record else State.DONE if node.done else State.WAITING
                for record, node in zip(records, self._nodes, strict=True)
            ]
            self.tally.ended = dict(Counter(state for state in states if state.ended))
            for place in (place for place, state in enumerate(states) if state is State.DONE):
                self.frontier.succeeded(place)
            for place in (place for place, state in enumerate(states) if state.ended and state is not State.DONE):
                self.frontier.failed(place)
        for place in range(len(self._nodes)) or self.live:
            self.offer(place)

    # Members.

    def node(self, place: int) -> Node[Work]:
        """For a member of a sweep this lacks the job, which costs more to write out: `work` gives it."""
        return self._nodes[place] if self._nodes else Node(str(place))

    def work(self, place: int) -> Work:
        run, index = self._run(place)
        return templates.filled(run.template, templates.values_at(run.columns, index))

    def _run(self, place: int) -> tuple[Run[Work], int]:
        assert isinstance(self.plan, Sweep)
        number = bisect.bisect(self._starts, place) - 1
        return self.plan.runs[number], place - self._starts[number]

    @cached_property
    def has_scripts(self) -> bool:
        return any(node.pre or node.post for node in self._nodes)

    @cached_property
    def _starts(self) -> list[int]:
        runs = self.plan.runs if isinstance(self.plan, Sweep) else ()
        return list(itertools.accumulate((run.count for run in runs), initial=0))

    @cached_property
    def siblings(self) -> Siblings:
        return Siblings(self.places)

    @cached_property
    def places(self) -> dict[str, int]:
        return {node.key: place for place, node in enumerate(self._nodes)}

    def record(self, place: int) -> Job | None:
        record = self.live.get(place) or self._queue.member(self.job, place)
        return record if record and self.tally.counts(record) else None

    def member(self, place: int) -> Job:
        """Its record, or else what stands for one; that has the id 0."""
        if record := self.record(place):
            return record
        member, fate = self.blank(place), self._fate(place)
        member.state, member.status.reason, member.status.reason_code = fate.state, fate.reason, fate.code
        member.status.ended_at = self.job.status.ended_at if fate.state.ended else None
        return member

    def blank(self, place: int) -> Job:
        node, group = self.node(place), self.job
        membership = Membership(
            group.id,
            place,
            label=f"{group.known_as}.{node.key}",
            tail=f"{group.uri_tail}.{place}",
            round=self.tally.round,
            node_priority=group.membership.node_priority + node.priority,
            gives_up=group.membership.gives_up or self.tally.kind == "dag",
            stage=Stage.EARLY,
        )
        name = self._name(place)
        member = Job(0, name, State.WAITING, group.submitted_at, group.waiting_since, membership=membership)
        member.control.modifications = group.control.modifications
        return member

    def samples(self, place: int) -> Iterator[Work]:
        """The jobs of a member, as far as the plan has them."""
        node = self.node(place)
        if isinstance(self.plan, Sweep):
            yield from templates.first_jobs(Sweep((self._run(place)[0],)))
        elif node.job:
            yield node.job
        elif node.group:
            yield from templates.first_jobs(node.group)

    def _name(self, place: int) -> str:
        if not self._nodes:
            run, index = self._run(place)
            return templates.filled(name_of(run.template.description), templates.values_at(run.columns, index))
        node = self._nodes[place]
        return name_of(node.job.description) if node.job and node.key == str(place) else node.key

    def _fate(self, place: int) -> Result:
        if self.node(place).done:
            return Result(State.DONE, "its DAG marks it as done")
        if self.tally.stop_result and (place != self.final or self.job.state.ended):
            return self.tally.stop_result
        if place in self.frontier.doomed:
            return self.doom(place)
        if self.tally.held:
            return Result(State.HELD, f"its group, {self.job.known_as}, is held", Code.HELD_BY_USER)
        return self.delay(place)

    def blocker(self, place: int) -> int | None:
        if self._nodes and self.outdated and self.frontier.blocker(place) is not None:
            self.survey()
        return self.frontier.blocker(place) if self._nodes else None

    def doom(self, place: int) -> Result:
        culprit = self.node(self.frontier.doomed[place]).key
        return Result(State.ABORTED, f"it depends on {culprit}, which did not succeed", Code.PARENT_FAILED)

    def delay(self, place: int) -> Result:
        """Why a member has not been started."""
        if place == self.final:
            return Result(State.WAITING, "it runs when all other nodes have ended", Code.PARENTS)
        if not self._nodes or self.frontier.free(place):
            return Result(State.WAITING, "waiting for its turn", Code.TURN)
        keys = [self.node(parent).key for parent in dict.fromkeys(self.frontier.awaited(place))]
        names = ", ".join(keys[:3]) + " and others" * (len(keys) > 3)
        return Result(State.WAITING, f"waiting for {names or 'its parents'}", Code.PARENTS)

    def counts(self) -> Counter[State]:
        counts = Counter(member.state for member in self.live.values()) + Counter(self.tally.ended)
        if not self.tally.stop_result:
            counts[State.ABORTED] += len(self.frontier.doomed)
        elif self.final is not None and not self.record(self.final):
            counts[State.WAITING] += 1
        untouched = (
            self.tally.stop_result.state if self.tally.stop_result else State.HELD if self.tally.held else State.WAITING
        )
        counts[untouched] += self.tally.size - counts.total()
        return counts

    @property
    def left(self) -> int:
        """How many members may yet run, or are running."""
        return self.tally.size - sum(self.tally.ended.values()) - len(self.frontier.doomed)

    # Turns.

    def offer(self, place: int) -> None:
        """Put a member in line, if nothing but its turn is lacking."""
        if self._nodes:
            due = self.frontier.free(place) and place not in self.frontier.results and place != self.final
        else:
            due = place < self.tally.cursor
        if due and place not in self.underway:
            heapq.heappush(self._ready, (-self.node(place).priority, place))

    def next_place(self, window: int) -> int | None:
        """A member whose turn it is; but it may have ended or been held meanwhile. `window` bounds a sweep."""
        plan, tally = self.plan, self.tally
        limit = window if isinstance(plan, Sweep) else plan.max_running or tally.size
        if tally.held or tally.stop_result or len(self.underway) >= limit:
            return None
        while self._ready:
            entry = heapq.heappop(self._ready)
            category = self.node(entry[1]).category
            if isinstance(plan, Sweep) or not 0 < plan.limits.get(category, 0) <= self._busy[category]:
                return entry[1]
            heapq.heappush(self._parked[category], entry)
        if isinstance(plan, Sweep) and tally.cursor < tally.size:
            tally.cursor += 1
            return tally.cursor - 1
        return None

    def passed(self, place: int) -> None:
        """A member does not use its room in its category, or no longer: the next may."""
        if parked := self._parked.get(self.node(place).category):
            heapq.heappush(self._ready, heapq.heappop(parked))

    def began(self, member: Job) -> None:
        self.underway[member.membership.place] = member
        self._busy[self.node(member.membership.place).category] += 1

    def stepped_back(self, member: Job) -> None:
        if self.underway.pop(member.membership.place, None):
            self._busy[self.node(member.membership.place).category] -= 1
            self.passed(member.membership.place)

    def ended(self, member: Job) -> list[Job]:
        """Count a member's end. Returns the records of those that can now never run."""
        self.stepped_back(member)
        del self.live[member.membership.place]
        if member.membership.round == DISOWNED:
            return []
        self.tally.ended[member.state] = self.tally.ended.get(member.state, 0) + 1
        if member.state is not State.DONE:
            self.tally.first_failure = (
                self.tally.first_failure or f"{member.membership.label} {member.state}: {member.status.reason}"
            )
            doomed = self.frontier.failed(member.membership.place) if self._nodes and not self.tally.stop_result else ()
            return [self.live[place] for place in doomed if place in self.live]
        if member.status.reason_code == Code.OUTPUT_BESIDE:
            self.tally.first_output_beside = (
                self.tally.first_output_beside or f"{member.membership.label}: {member.status.reason}"
            )
        for place in self.frontier.succeeded(member.membership.place) if self._nodes else ():
            self.offer(place)
        return []

    def stop(self, rest: Result, verdict: Result) -> None:
        self.tally.stop_result, self.tally.group_result, self.stopping = self.tally.stop_result or rest, verdict, True
        self._queue.stirred[self.job.id] = None
        self._queue.save(self.job)


def final_counts(tally: Tally) -> Counter[State]:
    """Of a group that is not under way, without loading it."""
    counts = Counter(tally.ended)
    counts[tally.stop_result.state if tally.stop_result else State.ABORTED] += tally.size - counts.total()
    return counts

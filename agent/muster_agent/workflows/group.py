"""A sweep, a collection or a DAG in memory: who its members are, and which of them may start."""

import bisect
import heapq
import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from jdl import templates
from jdl.groups import Graph, Node, Run, Sweep
from jdl.member_ids import Siblings
from jdl.templates import MARK
from muster.errors import InvalidJob
from muster.messages.agent import GroupSpec
from muster.messages.work import Producer, Values, Work
from muster.states import Code, State
from muster.submission.members import Expander, Filled, template_of, values_of
from muster.submission.settings import amended
from muster_agent.model import Job, Membership, Range, Result, Stage, Status, Tally
from muster_agent.queue_handler import QueueHandler, name_of
from muster_agent.workflows.ready_nodes import ReadyNodes

VOID_ROUND = -1
"""The round of a record that no longer counts."""
_PLAIN_NODE: Node[Work] = Node("-")


class Group:
    """All of this follows from the stored records, and is worked out again after a restart."""

    def __init__(self, queue: QueueHandler, job: Job, tally: Tally, live: list[Job]) -> None:
        self.job, self.tally, self.spec = job, tally, queue.group_spec(job)
        self.live = {member.membership.place: member for member in live}
        """The members that have a record and have not ended."""
        self.underway = {place: job for place, job in self.live.items() if job.membership.stage is not Stage.EARLY}
        self.in_range: dict[int, Range] = {}
        """The members that are with the JSS and have no record, in order."""
        for each in tally.ranges:
            recorded = queue.recorded_places(job, each.start, each.end)
            self.in_range |= {place: each for place in range(each.start, each.end) if place not in recorded}
        self.returned: set[int] = set()
        """The nodes that were sent ahead and have come back, which have a history but no record."""
        self.prefetch = 0
        """How many more of those there may be, because they are so short."""
        self.stopping = False
        """The group has been stopped, and its members have yet to be."""
        self.candidates: OrderedDict[int, None] = OrderedDict()
        """The nodes that it may have become possible to send ahead."""
        self._queue = queue
        self._expander: tuple[Run[Work], Expander] | None = None
        self._modified: tuple[Expander | None, dict[str, str], Expander | None] = None, {}, None
        self._nodes = self.spec.nodes if isinstance(self.spec, Graph) else ()
        self.final = next((place for place, node in enumerate(self._nodes) if node.final), None)
        self.rebuild()

    def rebuild(self) -> None:
        self.outdated = False
        """Records have changed in a way that calls for another `rebuild`."""
        self.producers: dict[int, tuple[Producer, ...]] = {}
        """For each edge of `ready_nodes`, once known."""
        self.ready_nodes = ReadyNodes(len(self._nodes), self.spec.edges if isinstance(self.spec, Graph) else ())
        self._enqueued: list[tuple[int, int]] = []
        self._parked: dict[str, list[tuple[int, int]]] = defaultdict(list)
        """By category, the ready members that its limit holds back."""
        self._busy = Counter(self.node(place).category for place in self.underway)
        if self._nodes:
            records = map(self.record, range(len(self._nodes)))
            states = [
                record.state if record else State.DONE if node.done else State.WAITING
                for record, node in zip(records, self._nodes, strict=True)
            ]
            self.tally.ended = dict(Counter(state for state in states if state.ended))
            for place in (place for place, state in enumerate(states) if state is State.DONE):
                self.ready_nodes.succeeded(place)
            for place in (place for place, state in enumerate(states) if state.ended and state is not State.DONE):
                self.ready_nodes.failed(place)
        for place in range(len(self._nodes)) or self.live:
            self.enqueue(place)

    def replace_spec(self, spec: GroupSpec) -> None:
        """The same members, with other inputs."""
        self.spec, self._nodes = spec, spec.nodes if isinstance(spec, Graph) else ()

    # Members.

    def node(self, place: int) -> Node[Work]:
        """For a member of a sweep this lacks the job and the key: `work` and `key` give those."""
        return self._nodes[place] if self._nodes else _PLAIN_NODE

    def key(self, place: int) -> str:
        """The end of a member's id."""
        return self.spec.key(place) if isinstance(self.spec, Sweep) else self._nodes[place].key

    def work(self, place: int) -> Work:
        return self.filled(place).work

    def filled(self, place: int) -> Filled:
        """Raises `msgspec.ValidationError`."""
        return self.expander(place).filled(self.values(place))

    def expander(self, place: int) -> Expander:
        run, _ = self._run(place)
        if not self._expander or self._expander[0] is not run:
            self._expander = run, Expander(template_of(run, self._queue.uri(self.job)))
        return self._expander[1]

    def values(self, place: int) -> Values:
        return values_of(*self._run(place), self.key(place))

    def rows(self, start: int, end: int) -> Iterator[list[str]]:
        """For a range."""
        run, first = self._run(start)
        for index, place in enumerate(range(start, end), first):
            yield [self.key(place), *[column.at(index) for column in run.columns]]

    def count_for_range(self) -> int:
        """How many members from the cursor on are new, may start, and differ only in their values."""
        spec, tally = self.spec, self.tally
        if not isinstance(spec, Sweep) or spec.max_running or tally.cursor >= tally.size or not self.may_start:
            return 0
        run, index = self._run(tally.cursor)
        if run.count == 1 or run.template.member_inputs or tally.avoided:
            return 0
        return min(run.count - index, self._queue.next_recorded(self.job, tally.cursor) - tally.cursor)

    def range_expander(self, place: int) -> Expander | None:
        """With the sweep's modifications. None if such members cannot travel in ranges."""
        expander, settings = self.expander(place), self.job.control.modifications
        if settings and self._modified[:2] != (expander, settings):
            run, _ = self._run(place)
            try:
                work = replace(run.template, description=amended(run.template.description, settings))
                modified = Expander(template_of(replace(run, template=work), self._queue.uri(self.job)))
            except InvalidJob:
                modified = None
            self._modified = expander, settings, modified
        chosen = self._modified[2] if settings else expander
        return chosen if chosen and chosen.suits_ranges else None

    def has_template(self, place: int) -> bool:
        """A member that was read by itself shares nothing."""
        return self._run(place)[0].count > 1

    def parameters(self, place: int) -> dict[str, str]:
        if self._nodes:
            return {}
        run, index = self._run(place)
        return run.parameters(index)

    def _run(self, place: int) -> tuple[Run[Work], int]:
        assert isinstance(self.spec, Sweep)
        number = bisect.bisect(self._starts, place) - 1
        return self.spec.runs[number], place - self._starts[number]

    @cached_property
    def has_scripts(self) -> bool:
        return any(node.pre or node.post for node in self._nodes)

    @cached_property
    def may_send_ahead(self) -> bool:
        """Whether a node's start depends on nothing but its parents."""
        has_edges = isinstance(self.spec, Graph) and bool(self.spec.edges)
        return has_edges and not self.spec.max_running and all(node.abort_on is None for node in self._nodes)

    @cached_property
    def _starts(self) -> list[int]:
        runs = self.spec.runs if isinstance(self.spec, Sweep) else ()
        return list(itertools.accumulate((run.count for run in runs), initial=0))

    @cached_property
    def siblings(self) -> Siblings:
        return Siblings(self.places)

    @cached_property
    def places(self) -> dict[str, int]:
        return {node.key: place for place, node in enumerate(self._nodes)}

    def place_of(self, key: str, by_key: bool) -> int | None:
        """An id names a member by its key; a uri by its place, as an id may too unless that is another's key."""
        if by_key and isinstance(self.spec, Sweep):
            return self.spec.place_of(key)
        if by_key and key in self.places:
            return self.places[key]
        is_place = key.isascii() and key.isdecimal() and len(key) < 11 and int(key) < self.tally.size
        return int(key) if is_place else None

    def record(self, place: int) -> Job | None:
        record = self.live.get(place) or self._queue.member(self.job, place)
        return record if record and self.tally.counts(record) else None

    def member(self, place: int) -> Job:
        """A member's record. One that has none gets a stand-in, with the id 0."""
        if record := self.record(place):
            return record
        member, result = self.new_member(place), self._implied_result(place)
        member.state, member.status = result.state, Status(result.reason, result.code)
        member.status.ended_at = self.job.status.ended_at if result.state.ended else None
        return member

    def new_member(self, place: int) -> Job:
        node, group = self.node(place), self.job
        membership = Membership(
            group.id,
            place,
            label=f"{group.known_as}.{self.key(place)}",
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
        """The jobs of a member, as far as the group's specification has them."""
        node = self.node(place)
        if isinstance(self.spec, Sweep):
            yield self.work(place)
        else:
            yield from templates.first_jobs(node.job or node.group)

    def _name(self, place: int) -> str:
        if not self._nodes:
            run, index = self._run(place)
            values = templates.values_at(run.columns, index)
            return MARK.sub(lambda found: values.get(found[0], found[0]), name_of(run.template.description))
        node = self._nodes[place]
        return name_of(node.job.description) if node.job and node.key == str(place) else node.key

    def _implied_result(self, place: int) -> Result:
        if self.node(place).done:
            return Result(State.DONE, "its DAG marks it as done")
        if place in self.in_range:
            return self.delay(place)
        if self.tally.stop_result and (place != self.final or self.job.state.ended):
            return self.tally.stop_result
        if place in self.ready_nodes.blocked:
            return self.blocked_result(place)
        if self.tally.held:
            return Result(State.HELD, f"its group, {self.job.known_as}, is held", Code.HELD_BY_USER)
        return self.delay(place)

    def blocker(self, place: int) -> int | None:
        if self._nodes and self.outdated and self.ready_nodes.blocker(place) is not None:
            self.rebuild()
        return self.ready_nodes.blocker(place) if self._nodes else None

    def blocked_result(self, place: int) -> Result:
        ancestor = self.node(self.ready_nodes.blocked[place]).key
        return Result(State.ABORTED, f"it depends on {ancestor}, which did not succeed", Code.PARENT_FAILED)

    def delay(self, place: int) -> Result:
        """Why a member has not been started."""
        if place in self.in_range:
            return Result(State.SCHEDULED)
        if self.job.is_chained:
            return Result(State.WAITING, "its group waits for other jobs", Code.DEPENDENCY)
        if place == self.final:
            return Result(State.WAITING, "it runs when all other nodes have ended", Code.PARENTS)
        if not self._nodes or self.ready_nodes.free(place):
            return Result(State.WAITING, "waiting for its turn", Code.TURN)
        keys = [self.node(parent).key for parent in dict.fromkeys(self.ready_nodes.awaited(place))]
        names = ", ".join(keys[:3]) + (" and others" if len(keys) > 3 else "")
        return Result(State.WAITING, f"waiting for {names or 'its parents'}", Code.PARENTS)

    def counts(self) -> Counter[State]:
        counts = Counter(member.state for member in self.live.values()) + Counter(self.tally.ended)
        counts[State.SCHEDULED] += len(self.in_range)
        if not self.tally.stop_result:
            counts[State.ABORTED] += len(self.ready_nodes.blocked)
        elif self.final is not None and not self.record(self.final):
            counts[State.WAITING] += 1
        untouched = State.HELD if self.tally.held else State.WAITING
        counts[self.tally.stop_result.state if self.tally.stop_result else untouched] += (
            self.tally.size - counts.total()
        )
        return counts

    @property
    def left(self) -> int:
        """How many members may yet run, or are running."""
        return self.tally.size - sum(self.tally.ended.values()) - len(self.ready_nodes.blocked)

    # Starting and ending members.

    def enqueue(self, place: int) -> None:
        """Put a member in line to start, if it is ready."""
        if self._nodes:
            due = self.ready_nodes.free(place) and place not in self.ready_nodes.results and place != self.final
        else:
            due = place < self.tally.cursor
        if due and place not in self.underway:
            heapq.heappush(self._enqueued, (-self.node(place).priority, place))

    @property
    def may_start(self) -> bool:
        return not (self.tally.held or self.tally.stop_result or self.job.is_chained)

    def next_place(self, window: int, end: int) -> int | None:
        """The next member to start, though it may have ended or been held meanwhile.

        A sweep has no more than `window` under way, and its cursor goes no further than `end`.
        """
        spec, tally = self.spec, self.tally
        limit = min(spec.max_running or tally.size, window if isinstance(spec, Sweep) else tally.size)
        if not self.may_start or len(self.underway) >= limit:
            return None
        while self._enqueued:
            entry = heapq.heappop(self._enqueued)
            category = self.node(entry[1]).category
            if isinstance(spec, Sweep) or not 0 < spec.limits.get(category, 0) <= self._busy[category]:
                return entry[1]
            heapq.heappush(self._parked[category], entry)
        if isinstance(spec, Sweep) and tally.cursor < min(tally.size, end):
            tally.cursor += 1
            return tally.cursor - 1
        return None

    def unpark_next(self, place: int) -> None:
        """A member leaves its room in its category unused, so the next that waits for that is put in line."""
        if parked := self._parked.get(self.node(place).category):
            heapq.heappush(self._enqueued, heapq.heappop(parked))

    def member_started(self, member: Job) -> None:
        self.underway[member.membership.place] = member
        self._busy[self.node(member.membership.place).category] += 1

    def member_stopped(self, member: Job) -> None:
        if self.underway.pop(member.membership.place, None):
            self._busy[self.node(member.membership.place).category] -= 1
            self.unpark_next(member.membership.place)

    def ended(self, member: Job) -> list[Job]:
        """Count a member's end. Returns the records of the members that can now never run."""
        tally, place = self.tally, member.membership.place
        self.member_stopped(member)
        del self.live[place]
        if member.membership.round == VOID_ROUND:
            return []
        tally.ended[member.state] = tally.ended.get(member.state, 0) + 1
        if member.state is not State.DONE:
            tally.first_failure = tally.first_failure or member.summary
            blocked = self.ready_nodes.failed(place) if self._nodes and not tally.stop_result else ()
            return [self.live[each] for each in blocked if each in self.live]
        if member.status.reason_code == Code.OUTPUT_BESIDE:
            tally.first_output_beside = tally.first_output_beside or f"{member.known_as}: {member.status.reason}"
        for child in self.ready_nodes.succeeded(place) if self._nodes else ():
            self.enqueue(child)
        return []

    def stop(self, stop_result: Result, group_result: Result) -> None:
        self.tally.stop_result = self.tally.stop_result or stop_result
        self.tally.group_result, self.stopping = group_result, True
        self._queue.mark_dirty(self.job)


def final_counts(tally: Tally) -> Counter[State]:
    """The members by state of a group that is not under way. It need not be loaded."""
    counts = Counter(tally.ended)
    counts[tally.stop_result.state if tally.stop_result else State.ABORTED] += tally.size - counts.total()
    return counts

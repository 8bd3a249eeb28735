"""The groups that are in memory, and finding a member by its id."""

import re
from collections import defaultdict
from collections.abc import Iterator

from jdl.groups import Graph, kind_of
from muster.errors import UnknownJob
from muster.events import Kind
from muster.files import lineage
from muster.messages.agent import GroupSpec
from muster.messages.work import Work
from muster.states import State
from muster_agent.model import Job, Stage, Tally
from muster_agent.queue_handler import QueueHandler
from muster_agent.workflows.group import VOID_ROUND, Group

_MOST_ENDED = 32


class GroupRegistry:
    def __init__(self, queue: QueueHandler) -> None:
        self._queue = queue
        queue.lineage = self.lineage
        self._open: dict[int, Group] = {}
        self._ended: dict[int, Group] = {}
        """The last few groups that were asked about, and are not under way."""
        live = defaultdict(list)
        for job in queue.active.values():
            live[job.membership.parent].append(job)
        for job in queue.active.values():
            if job.is_group and job.tally:
                self._open[job.id] = Group(queue, job, job.tally, live[job.id])

    def of(self, job: Job) -> Group:
        assert job.tally
        loaded = self._open if job.is_group and not job.state.ended else self._ended
        group = loaded[job.id] = loaded.pop(job.id) if job.id in loaded else Group(self._queue, job, job.tally, [])
        if len(self._ended) > _MOST_ENDED:
            del self._ended[next(iter(self._ended))]
        return group

    def under_way(self) -> list[Group]:
        return list(self._open.values())

    def above(self, member: Job) -> Group:
        parent = self._queue.job(member.membership.parent)
        assert parent
        return self.of(parent)

    def lineage(self, job: Job) -> lineage.Lineage:
        found = {}
        while job.membership.parent:
            group = self.above(job)
            places = group.ready_nodes.ancestors(job.membership.place) if group.ready_nodes.edges else 0
            if job.membership.place == group.final:  # It comes after all the others.
                places = (1 << group.tally.size) - 1
            found[self._queue.uri(job := group.job)] = lineage.pack(places)
        return found

    def unload(self, job: Job) -> None:
        self._open.pop(job.id, None)
        self._ended.pop(job.id, None)

    def find(self, name: str) -> Job | None:
        """By id or uri. A member of an array may be written as for Slurm, as `42_7`."""
        name = re.sub(r"\A([0-9]+)_(?=[0-9]+\Z)", r"\1.", name) if "_" in name else name
        local = self._queue.local(name)
        number, dot, path = local.partition(".")
        job = self._queue.find(number)
        return self._within(job, path, by_key=local == name) if job and dot else job

    def require(self, name: str) -> Job:
        if job := self.find(name):
            return job
        raise UnknownJob(f"there is no job {name}; `muster status` lists yours")

    def _within(self, job: Job, path: str, by_key: bool) -> Job | None:
        if not job.tally:
            return None
        group, words = self.of(job), path.split(".")
        for length in range(min(len(words), 50), 0, -1):  # A key may hold dots.
            if (place := group.place_of(".".join(words[:length]), by_key)) is not None:
                member = group.member(place)
                return self._within(member, ".".join(words[length:]), by_key) if words[length:] else member
        return None

    def programs(self, job: Job) -> Iterator[Job]:
        """A job that has run, or all of a group's members that have."""
        if job.tally:
            group = self.of(job)
            for record in filter(None, map(group.record, range(job.tally.size))):
                yield from self.programs(record)
        elif job.dispatch.last_started:
            yield job

    def underway(self, job: Job) -> Iterator[Job]:
        """The job, or those of its members at any depth, that the broker and the JSS now deal with."""
        if job.is_group and not job.state.ended:
            for member in list(self.of(job).underway.values()):
                yield from self.underway(member)
        elif job.is_program:
            yield job

    # Changing.

    def recorded(self, job: Job, now: float) -> Job:
        return job if job.id else self.create_record(self.above(job), job.membership.place, now)

    def create_record(self, group: Group, place: int, now: float, is_registered: bool = False) -> Job:
        """Give a member a record in this round. Its id, counts and modifications carry over from an earlier one."""
        member = group.new_member(place)
        member.waiting_since = now
        if old := self._queue.member(group.job, place):
            member.id, member.dispatch.number = old.id, old.dispatch.number
            member.membership.step, member.status.attempts = old.membership.step, old.status.attempts
            member.tally = old.tally if old.membership.round >= group.tally.first_round else None
            member.dispatch.checkpoint = (
                0 if old.membership.round < group.tally.first_checkpoint else old.dispatch.checkpoint
            )
            member.status.usage, member.control.modified_at = old.status.usage, old.control.modified_at
            newer = old.control.modified_at > group.job.control.modified_at
            own, inherited = old.control.modifications, member.control.modifications
            member.control.modifications = inherited | own if newer else own | inherited
        group.live[place] = member
        group.returned.discard(place)
        self._queue.activate(member, now)
        if not (old or is_registered):
            self._queue.log(member, Kind.REGISTERED, now, id=member.membership.label, parent=group.job.known_as)
        return member

    def drop_record(self, group: Group, member: Job) -> None:
        """Make a member that has not started as one with no record. Only an ended record can be void."""
        del group.live[member.membership.place], self._queue.active[member.id]
        group.returned.add(member.membership.place)
        member.state, member.membership.round = State.ABORTED, VOID_ROUND
        self._queue.save(member)

    def run_again(self, group: Group, old: Job, now: float) -> Job:
        """A new record for a member that has ended."""
        group.tally.ended[old.state] -= 1
        if group.tally.first_failure.startswith(f"{old.membership.label} "):
            group.tally.first_failure = ""
        return self.create_record(group, old.membership.place, now)

    def replace_body(self, job: Job, body: Work | GroupSpec) -> None:
        """Give an active job or group other inputs."""
        if isinstance(body, Work):
            self._queue.rewrite(job, body)
        else:
            self.of(job).replace_spec(body)
            self._queue.changes.group_specs[job.id] = body
            self._queue.save(job)

    def open(self, job: Job, spec: GroupSpec, afresh: bool) -> Tally:
        """Make a group the body of a node. If the node had the same members before, those that were done stay so."""
        old, job.membership.stage = job.tally, Stage.BODY
        alike = old and old.ended.get(State.DONE) != old.size and _keys(self._queue.group_spec(job)) == _keys(spec)
        self._queue.changes.group_specs[job.id] = spec
        if not old or not alike or afresh:
            job.tally = Tally(kind_of(spec), spec.size, first_round=job.membership.step + 1)
        self.unload(job)
        return self.next_round(job).tally

    def next_round(self, job: Job) -> Group:
        """Forget how a group's members ended, unless they are done."""
        group = self.of(job)
        tally = group.tally
        tally.round = job.membership.step = job.membership.step + 1
        tally.cursor, tally.first_failure, tally.stop_result, tally.group_result = 0, "", None, None
        tally.site_results, tally.avoided, tally.moving_from = {}, (), None
        tally.ended = {State.DONE: tally.ended.get(State.DONE, 0)}
        for member in group.live.values():
            member.membership.round = tally.round
            self._queue.save(member)
        self.renew(group)
        return group

    def renew(self, group: Group) -> None:
        """Note that some members will run again, and so the group's FINAL node will."""
        if group.final is not None and (final := group.record(group.final)) and final.state.ended:
            final.membership.round = VOID_ROUND
            self._queue.save(final)
        group.outdated = True
        self._queue.mark_dirty(group.job)


def _keys(spec: GroupSpec) -> int | list[str]:
    return [node.key for node in spec.nodes] if isinstance(spec, Graph) else spec.size

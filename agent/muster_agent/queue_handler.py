"""The Queue Handler: the user's permanent queue. Every change to a job passes through here."""

import copy
import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from msgspec.structs import replace

from jdl import JobDescription, templates
from jdl.groups import MAX_SWEEP, Node, Sweep, kind_of, with_jobs
from muster.clock import iso
from muster.events import Detail, Event, Kind
from muster.files.lineage import Lineage
from muster.messages.agent import GroupSpec
from muster.messages.jss import POSITION_STEP, Log, Order, Submit
from muster.messages.work import Producer, Values, Work
from muster.priority_queue import PriorityQueue
from muster.runtime import log_handler
from muster.states import TRANSITIONS, Code, State
from muster.submission.members import Expander, Filled
from muster_agent.dependents import Dependents
from muster_agent.model import Changes, Job, Notification, PendingMessage, Receipt, Result, Stage, Tally
from muster_agent.notifications import recipients
from muster_agent.resource_selection import ResourceSelection
from muster_agent.works import Works


class Archive(Protocol):
    """What has been committed."""

    uri_prefix: str

    def last_ids(self) -> tuple[int, int]: ...
    def active_jobs(self) -> Iterable[Job]: ...
    def job(self, number: int) -> Job | None: ...
    def member(self, parent: int, place: int) -> Job | None: ...
    def last_place(self, parent: int) -> int: ...
    def places(self, parent: int, start: int, end: int) -> set[int]: ...
    def members(self, parent: int, start: int, size: int, troubled_only: bool = False) -> list[Job]: ...
    def work(self, number: int) -> Work: ...
    def stored_work(self, number: int) -> Work | Filled: ...
    def group_spec(self, number: int) -> GroupSpec: ...
    def receipt(self, key: str) -> Receipt | None: ...
    def answer(self, key: str) -> list[str] | None: ...
    def messages(self) -> dict[str, PendingMessage]: ...


def starts_held(body: Work | GroupSpec) -> bool:
    """A sweep is held as a whole if any of its jobs asks for that. A graph's nodes are held as they start."""
    if isinstance(body, Sweep):
        return any(run.template.description.starts_held for run in body.runs)
    return isinstance(body, Work) and body.description.starts_held


def name_of(description: JobDescription) -> str:
    return description.name or posixpath.basename(description.executable)


def folder_of(node: Node[Work]) -> str:
    """A node's folder is relative only in a DAG that came over the web."""
    return posixpath.normpath(posixpath.join(posixpath.expanduser("~"), node.folder)) if node.folder else ""


def usage_details(job: Job) -> dict[str, Detail]:
    """For an event: what the job's last dispatch used, if its program started."""
    status, started = job.status, job.dispatch.last_started == job.dispatch.number
    if not (started and status.usage) or (usage := status.usage[-1]).attempt != status.attempts:
        return {}
    return {"wall_time": usage.wall_time, "cpu_time": usage.cpu_time, "peak_memory": usage.peak_memory}


class QueueHandler:
    def __init__(self, archive: Archive) -> None:
        self.selection = ResourceSelection()
        self.changes = Changes()
        self.active = {job.id: job for job in archive.active_jobs()}
        self.messages: dict[str, PendingMessage] = {}
        self.for_brokers: dict[str, PendingMessage] = {}
        """The few pending messages that are no notifications. They are looked at in every tick."""
        for key, message in archive.messages().items():
            self._keep_message(key, message)
        self.dirty_groups = {job.id: None for job in self.active.values() if job.is_group}
        """The groups that should be looked at."""
        self.scheduled_nodes = [job for job in self.active.values() if job.membership.gives_up and job.dispatch.offered]
        """The members of DAGs that have gone to the JSS, and whose children have yet to be looked at."""
        self.dependents = Dependents()
        for job in self.active.values():
            if job.is_chained:
                self.dependents.add(job)
        self.member_ended: Callable[[Job, Result, float], None] = self.close
        """Takes a member whose body has ended, which need not be the end of its node."""
        self.lineage: Callable[[Job], Lineage] = lambda job: {}
        self.suspended: dict[int, dict[int, Job]] = {}
        """The suspended members of each group."""
        self.rerouted: set[int] = set()
        """The sweeps that have ranges, and a member whose sites have just changed."""
        self.works = Works(archive.stored_work, lambda: self.changes)
        self._archive = archive
        self._last_id, self._last_member = archive.last_ids()
        self._last_position = max((job.queue_position for job in self.active.values()), default=0)
        self._members = {job.membership.tail: job for job in self.active.values() if job.membership.parent}
        """The members that are active, or whose end is not yet committed."""
        self._last_places: dict[int, int] = {}
        """The `last_place` of the groups that this tick has dealt with."""
        self._to_notify: list[Job] = []
        self._timers: PriorityQueue[Job] = PriorityQueue()
        """The jobs that wait for a `retry_at` or a `not_before`."""
        self.reclassify()
        for job in self.active.values():
            if (job.status.retry_at or job.not_before) and job.is_program:
                self._refile(job)
        for job in self._members.values():
            self._note_suspension(job)

    def reclassify(self) -> None:
        programs = (job for job in self.active.values() if job.is_program or job.is_ahead)
        self.selection.classify_all(programs, lambda job: self.work(job).description)

    def take_changes(self, now: float) -> Changes:
        for job in self._to_notify:
            body = self.group_spec(job) if job.recipients else self.work(job)
            if notification := recipients.notification(job, body, now):
                self.set_message(f"notify {self._next_position(now):.5f} {job.id}", notification)
        self._to_notify.clear()
        self._last_places.clear()
        changes, self.changes = self.changes, Changes()
        for job in changes.jobs.values():
            if job.membership.parent and job.state.ended:
                del self._members[job.membership.tail]
                self.works.forget(job)
        return changes

    # Adding.

    def add(self, key: str, digest: str, jobs: Sequence[Work | GroupSpec], hold: bool, now: float) -> Receipt:
        receipt = self.changes.receipts[key] = Receipt(digest, self._last_id + 1, len(jobs))
        for body in jobs:
            self._last_id += 1
            job = Job(self._last_id, "", State.WAITING, now, now)
            self.activate(job, now)
            held = hold or starts_held(body)
            if isinstance(body, Work):
                work = self._numbered(body)
                job.name = name_of(work.description)
                self.enter(job, work)
                self.log(job, Kind.REGISTERED, now, id=str(job.id), executable=work.description.executable)
            else:
                self._add_group(job, with_jobs(body, self._numbered), held)
                self.log(job, Kind.REGISTERED, now, id=str(job.id), type=kind_of(body), members=body.size)
            if body.after:
                job.after = body.after
                self.chain(job)
            if held:
                self.hold_for_user(job, now)
        return receipt

    def _numbered(self, work: Work) -> Work:
        return templates.filled(work, {templates.OWN_ID: str(self._last_id)}) if work.description.numbered else work

    def _add_group(self, job: Job, spec: GroupSpec, hold: bool) -> None:
        job.name, job.tally = spec.name or kind_of(spec), Tally(kind_of(spec), spec.size, held=hold)
        job.recipients = recipients.of_group(spec)
        if isinstance(spec, Sweep):
            job.status.folder = spec.runs[0].template.deliver_to
        else:
            folders = [folder_of(node) for node in spec.nodes if node.deferred]
            job.status.folder = posixpath.commonpath(folders) if folders else ""
            job.control.modifications = spec.settings
        self.changes.group_specs[job.id] = spec
        self.mark_dirty(job)

    def _next_position(self, now: float) -> float:
        self._last_position = max(now, self._last_position + POSITION_STEP)
        return self._last_position

    def reserve_positions(self, count: int, now: float) -> float:
        """Returns the first."""
        first = self._next_position(now)
        self._last_position += count * POSITION_STEP
        return first

    def add_done(self, member: Job, expander: Expander, values: Values) -> None:
        """Store a member that has had no record, and is done."""
        member.id = self._last_member = self._last_member + 1
        self.works.set_values(member, expander, values)
        self.save(member)
        self._tell_group(member)
        self.dependents.note_change(member)

    def activate(self, job: Job, now: float) -> None:
        """Put a job at the end of the queue. A member that had no record is given its id."""
        if not job.id:
            job.id = self._last_member = self._last_member + 1
            parent = job.membership.parent
            self._last_places[parent] = max(self.last_place(parent), job.membership.place)
        job.queue_position = self._next_position(now)
        self.active[job.id] = job
        self.save(job)

    def enter(self, job: Job, work: Work, stage: Stage = Stage.BODY) -> None:
        """Give a job its program, and so its class."""
        job.membership.stage, job.tally, job.status.folder = stage, None, work.deliver_to
        job.not_before, job.notifies = work.description.start_time, bool(work.description.notify)
        if job.notifies and job.membership.parent and (top := self.find(job.top_id)):
            top.recipients = recipients.joined(top.recipients, work)
            self.save(top)
        self._set_work(job, work)

    def rewrite(self, job: Job, work: Work) -> None:
        """Give a job other needs, and so another class. It keeps its queue position."""
        self.selection.withdraw_asks(job)
        self.selection.leave(job)
        self._set_work(job, work)

    def _set_work(self, job: Job, work: Work) -> None:
        self.works.store(job, work)
        job.job_class = self.selection.classify(job, work.description).digest
        self.save(job)
        self._refile(job)

    # Jobs that wait for earlier ones.

    def chain(self, job: Job) -> None:
        job.is_chained = True
        self.dependents.add(job)
        self.selection.refile(job)

    def unchain(self, job: Job, now: float) -> None:
        """Let it start. It joins the queue only now."""
        self.dependents.remove(job)
        job.is_chained, job.waiting_since, job.queue_position = False, now, self._next_position(now)
        self.save(job)
        self._refile(job)
        if job.tally:
            self.mark_dirty(job)

    # Looking up.

    def uri(self, job: Job) -> str:
        return self._archive.uri_prefix + job.uri_tail

    def local(self, name: str) -> str:
        """An id as it is, and a uri without its prefix."""
        return name.removeprefix(self._archive.uri_prefix)

    def find(self, name: str) -> Job | None:
        """The job with this id or uri, if it is no member of a group."""
        digits = self.local(name)
        number = int(digits) if digits.isascii() and digits.isdecimal() and len(digits) < 13 else 0
        return self.job(number) if number else None

    def job(self, number: int) -> Job | None:
        if number in self.changes.purged:
            return None
        return self.active.get(number) or self.changes.jobs.get(number) or self._archive.job(number)

    def id_in(self, uri: str) -> str | None:
        """For the log: the id of the job with this uri, unless it is gone, or a member that has ended."""
        job = self.by_uri(uri)
        return job.known_as if job else None

    def by_uri(self, uri: str) -> Job | None:
        return self._members.get(self.local(uri)) or self.find(uri)

    def member(self, parent: Job, place: int) -> Job | None:
        """A member's record, of whichever round."""
        if record := self._members.get(f"{parent.uri_tail}.{place}"):
            return record
        return self._archive.member(parent.id, place) if place <= self.last_place(parent.id) else None

    def last_place(self, group: int) -> int:
        """Of its members that have a record; -1 if none has."""
        if group not in self._last_places:
            self._last_places[group] = self._archive.last_place(group)
        return self._last_places[group]

    def next_recorded(self, group: Job, start: int) -> int:
        """The first place from `start` on that has a record, or else one that is past all."""
        if start > self.last_place(group.id):
            return MAX_SWEEP
        stored = [each.membership.place for each in self._archive.members(group.id, start, 1)]
        recent = (job.membership.place for job in self.changes.jobs.values() if job.membership.parent == group.id)
        return (
            start if start in stored else min([*stored, *(each for each in recent if each >= start)], default=MAX_SWEEP)
        )

    def recorded_places(self, group: Job, start: int, end: int) -> set[int]:
        """As committed."""
        return self._archive.places(group.id, start, end)

    def work(self, job: Job) -> Work:
        return self.works.of(job)

    def group_spec(self, job: Job) -> GroupSpec:
        return self.changes.group_specs.get(job.id) or self._archive.group_spec(job.id)

    def body(self, job: Job) -> Work | GroupSpec:
        return self.group_spec(job) if job.tally else self.work(job)

    def producer(self, job: Job, key: str) -> Producer | None:
        """The last attempt of a program, or the one that is under way, if it may have outputs."""
        work = self.work(job)
        what = work.description
        if not work.may_have_outputs:
            return None
        streams = tuple(what.output_names.get(name, name) for name in (what.stdout, what.stderr) if name)
        is_flawless = job.state is State.DONE and job.status.reason_code != Code.OUTPUT_BESIDE
        number = job.dispatch.last_started if job.state.ended else job.dispatch.number
        return Producer(key, self.uri(job), number, streams, job.status.folder, is_flawless)

    def failed_places(self, group: Job, start: int, most: int) -> tuple[list[int], int | None]:
        """The places of some members that may have failed, and where to go on."""
        stored = [each.membership.place for each in self._archive.members(group.id, start, most, troubled_only=True)]
        recent = (each for each in self.changes.jobs.values() if each.membership.parent == group.id)
        places = {*stored, *(each.membership.place for each in recent if each.state is State.FAILED)}
        return sorted(places), stored[-1] + 1 if len(stored) == most else None

    def tally_above(self, job: Job) -> Tally | None:
        return self.active[job.membership.parent].tally if job.membership.parent else None

    def receipt(self, key: str) -> Receipt | None:
        return self.changes.receipts.get(key) or self._archive.receipt(key)

    def answer(self, key: str) -> list[str] | None:
        """The objections to the command with this key, if it has been carried out."""
        return self.changes.answers[key][1] if key in self.changes.answers else self._archive.answer(key)

    # Changing.

    def remember(self, key: str, objections: list[str], now: float) -> None:
        if key:
            self.changes.answers[key] = now, objections

    def purge(self, job: Job) -> None:
        self.changes.purged[job.id] = self.uri(job)

    def save(self, job: Job) -> None:
        self.changes.jobs[job.id] = job
        if job.membership.parent:
            self._members[job.membership.tail] = job

    def mark_dirty(self, group: Job) -> None:
        self.dirty_groups[group.id] = None
        self.save(group)

    def set_message(self, key: str, message: PendingMessage | None) -> None:
        self.changes.messages[key] = message
        if message:
            self._keep_message(key, message)
        else:
            self.messages.pop(key, None)
            self.for_brokers.pop(key, None)

    def _keep_message(self, key: str, message: PendingMessage) -> None:
        self.messages[key] = message
        if not isinstance(message, Notification):
            self.for_brokers[key] = message

    def order(self, order: Order) -> None:
        self.changes.orders.append(order)

    def submit(self, job: Job, order: Submit) -> None:
        self.works.abridge(job, order)
        self.order(order)

    def log(self, job: Job, kind: Kind, now: float, **details: Detail) -> None:
        """The event goes to the L&B in the stream of orders, so it keeps its place among the JSS's own."""
        self.order(Log(Event(uri := self.uri(job), now, "agent", kind, details)))
        log_handler.log_problem(job.known_as, uri, kind, details)

    def move(self, job: Job, state: State, reason: str = "", code: str = "", retry_at: float | None = None) -> None:
        if state is not job.state and state not in TRANSITIONS[job.state] and self.selection.has(job):
            raise AssertionError(f"job {job.known_as} cannot go from {job.state} to {state}")
        is_member, is_reported = job.membership.parent, state.started or state.ended or state is State.HELD
        if is_member and (is_reported or job.state.started or job.state is State.HELD):
            self._tell_group(job)
        before, status = (job.state, job.settled), job.status
        job.state, status.reason, status.reason_code, status.retry_at = state, reason, code, retry_at
        if is_member and State.SUSPENDED in (state, before[0]):
            self._note_suspension(job)
        if (job.notifies or job.recipients) and (state, job.settled) != before and is_reported:
            self._to_notify.append(copy.deepcopy(job))
        if not state.started:
            job.control.intent = None
        if state is State.SCHEDULED and job.membership.gives_up:
            self.scheduled_nodes.append(job)
        if is_reported:
            self.dependents.note_change(job)
        self.save(job)
        self._refile(job)

    def _note_suspension(self, member: Job) -> None:
        members = self.suspended.setdefault(member.membership.parent, {})
        members.pop(member.id, None)
        if member.state is State.SUSPENDED:
            members[member.id] = member
        elif not members:
            del self.suspended[member.membership.parent]

    def _tell_group(self, member: Job) -> None:
        group = self.active[member.membership.parent]
        group.status.started_at = group.status.started_at or member.status.started_at
        group.status.sites += tuple(site for site in member.status.sites if site not in group.status.sites)
        self.mark_dirty(group)

    def requeue(self, job: Job, now: float, reason: str = "", code: str = "") -> None:
        if job.state is State.HELD:
            job.waiting_since = now
        self.move(job, State.WAITING, reason, code)

    def hold(self, job: Job, now: float, reason: str, code: str, retry_at: float | None = None) -> None:
        self.move(job, State.HELD, reason, code, retry_at)
        self.log(job, Kind.HOLD, now, reason=reason, code=code, retry_at=iso(retry_at) if retry_at else None)

    def hold_for_user(self, job: Job, now: float) -> None:
        self.hold(job, now, "held by its user", Code.HELD_BY_USER)

    def end(self, job: Job, result: Result, now: float, ended_at: float) -> None:
        """A job's body, a program or a group, has ended. A member's node may go on with a script or a retry."""
        if job.control.pending_result and result.state is State.CANCELLED:
            result = job.control.pending_result
        job.control.pending_result = None
        job.status.ended_at = max(ended_at, job.status.started_at or job.submitted_at)
        job.dispatch.offered, job.dispatch.sets, job.dispatch.settings = (), (), ""
        job.job_class = ""
        if job.membership.parent:
            self.selection.leave(job)
            self.member_ended(job, result, now)
        else:
            self.close(job, result, now)

    def close(self, job: Job, result: Result, now: float) -> None:
        job.status.exit_code, job.status.ended_at = result.exit_code, job.status.ended_at or now
        self.move(job, result.state, result.reason, result.code)
        details = {"exit_code": job.status.exit_code, "reason": job.status.reason or None, **usage_details(job)}
        if job.status.reason_code:
            details["code"] = job.status.reason_code
        self.log(job, Kind.DONE, now, state=job.state.value, **details)
        del self.active[job.id]
        if job.is_chained:
            self.dependents.remove(job)

    def requeue_due(self, now: float) -> float | None:
        """Requeue the jobs whose time has come, and return the time of the next."""
        while self._timers:
            job = self._timers.first()
            if (due := job.status.retry_at or job.not_before or 0) > now:
                return due
            if job.status.retry_at:
                self.log(job, Kind.RESUBMISSION, now, reason=f"allocation trial {job.retries.trials + 1}")
            else:
                job.not_before, job.waiting_since, job.queue_position = None, now, self._next_position(now)
            self.requeue(job, now)
        return None

    def bring_forward(self, seconds: float) -> None:
        for job in self.active.values():
            if not job.state.started:
                job.waiting_since -= seconds
            if job.status.retry_at or job.dispatch.leases:
                job.status.retry_at = job.status.retry_at and job.status.retry_at - seconds
                for owning_broker, lease in job.dispatch.leases.items():
                    job.dispatch.leases[owning_broker] = replace(lease, start_by=lease.start_by - seconds)
                self.save(job)
                self._refile(job)

    def _refile(self, job: Job) -> None:
        self._timers.discard(job.id)
        if due := job.status.retry_at or (job.state is State.WAITING and job.is_program and job.not_before):
            self._timers.add(job.id, due, job)
        self.selection.refile(job)

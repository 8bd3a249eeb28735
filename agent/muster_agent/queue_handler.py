"""The Queue Handler: the user's permanent queue. Every change to a job passes through here."""

import copy
import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from msgspec.structs import replace

from jdl import JobDescription, templates
from jdl.groups import Sweep, kind_of, with_jobs
from muster.clock import iso
from muster.events import Detail, Event, Kind
from muster.files.lineage import Lineage
from muster.messages.agent import GroupSpec
from muster.messages.jss import Log, Order, Work
from muster.priority_queue import PriorityQueue
from muster.runtime import log_handler
from muster.states import TRANSITIONS, Code, State
from muster_agent.model import Changes, Errand, Job, Notification, Receipt, Result, Stage, Tally, folder_of
from muster_agent.notifications import recipients
from muster_agent.resource_selection import ResourceSelection


class Archive(Protocol):
    """What has been committed."""

    uri_prefix: str

    def last_ids(self) -> tuple[int, int]: ...
    def active_jobs(self) -> Iterable[Job]: ...
    def job(self, number: int) -> Job | None: ...
    def member(self, parent: int, place: int) -> Job | None: ...
    def work(self, number: int) -> Work: ...
    def plan(self, number: int) -> GroupSpec: ...
    def receipt(self, key: str) -> Receipt | None: ...
    def answer(self, key: str) -> list[str] | None: ...
    def errands(self) -> dict[str, Errand]: ...


def starts_held(body: Work | GroupSpec) -> bool:
    """A sweep is held as a whole if any of its jobs asks for that. A graph's nodes are held as their turns come."""
    if isinstance(body, Sweep):
        return any(run.template.description.starts_held for run in body.runs)
    return isinstance(body, Work) and body.description.starts_held


def name_of(description: JobDescription) -> str:
    return description.name or posixpath.basename(description.executable)


def usage_details(job: Job) -> dict[str, Detail]:
    """For an event: what its last visit to the JSS took, if it ran then."""
    if (
        not job.status.usage
        or job.dispatch.last_started != job.dispatch.number
        or (usage := job.status.usage[-1]).attempt != job.status.attempts
    ):
        return {}
    return {"wall_time": usage.wall_time, "cpu_time": usage.cpu_time, "peak_memory": usage.peak_memory}


class QueueHandler:
    def __init__(self, archive: Archive, selection: ResourceSelection) -> None:
        self.changes = Changes()
        self.active = {job.id: job for job in archive.active_jobs()}
        self.errands: dict[str, Errand] = {}
        self.for_brokers: dict[str, Errand] = {}
        """Those few of them that are looked at in every turn."""
        for key, errand in archive.errands().items():
            self._keep_errand(key, errand)
        self.stirred = {job.id: None for job in self.active.values() if job.is_group}
        """The groups that should be looked at."""
        self.member_ended: Callable[[Job, Result, float], None] = self.close
        """Takes a member whose body has ended, which need not be the end of its node."""
        self.lineage: Callable[[Job], Lineage] = lambda job: {}
        self.suspended: dict[int, dict[int, Job]] = {}
        """The members that are, by their groups."""
        self._archive = archive
        self._selection = selection
        self._last_id, self._last_member = archive.last_ids()
        self._last_turn = max((job.queue_position for job in self.active.values()), default=0)
        self._members = {job.membership.tail: job for job in self.active.values() if job.membership.parent}
        """Those that are active, or whose end is not yet committed."""
        self._notable: list[Job] = []
        self._retries: PriorityQueue[Job] = PriorityQueue()
        self.reclassify()
        for job in self.active.values():
            if (job.status.retry_at or job.not_before) and job.is_program:
                self._file(job)
        for job in self._members.values():
            self._note_suspension(job)

    def reclassify(self) -> None:
        programs = (job for job in self.active.values() if job.is_program)
        self._selection.enrol_all(programs, lambda job: self.work(job).description)

    def take_changes(self, now: float) -> Changes:
        for job in self._notable:
            if notification := recipients.notification(job, self.plan(job) if job.recipients else self.work(job), now):
                self.set_errand(f"notify {self._next_turn(now):.5f} {job.id}", notification)
        self._notable.clear()
        changes, self.changes = self.changes, Changes()
        for job in changes.jobs.values():
            if job.membership.parent and job.state.ended:
                del self._members[job.membership.tail]
        return changes

    # Adding.

    def add(self, key: str, digest: str, jobs: Sequence[Work | GroupSpec], hold: bool, now: float) -> Receipt:
        receipt = self.changes.receipts[key] = Receipt(digest, self._last_id + 1, len(jobs))
        for body in jobs:
            self._last_id += 1
            job = self.active[self._last_id] = Job(
                self._last_id, "", State.WAITING, now, now, queue_position=self._next_turn(now)
            )
            held = hold or starts_held(body)
            if isinstance(body, Work):
                work = self._numbered(body)
                job.name = name_of(work.description)
                self.enter(job, work)
                self.log(job, Kind.REGISTERED, now, id=str(job.id), executable=work.description.executable)
            else:
                self._add_group(job, with_jobs(body, self._numbered), held)
                self.log(job, Kind.REGISTERED, now, id=str(job.id), type=kind_of(body), members=body.size)
            if held:
                self.hold_for_user(job, now)
        return receipt

    def _numbered(self, work: Work) -> Work:
        return templates.filled(work, {templates.OWN_ID: str(self._last_id)}) if work.description.numbered else work

    def _add_group(self, job: Job, plan: GroupSpec, hold: bool) -> None:
        job.name, job.tally = plan.name or kind_of(plan), Tally(kind_of(plan), plan.size, held=hold)
        job.recipients = recipients.of_group(plan)
        if isinstance(plan, Sweep):
            job.status.folder = plan.runs[0].template.deliver_to
        elif folders := [folder_of(node) for node in plan.nodes if node.deferred]:
            job.status.folder = posixpath.commonpath(folders)
        self.changes.plans[job.id], self.stirred[job.id] = plan, None
        self.save(job)

    def _next_turn(self, now: float) -> float:
        self._last_turn = max(now, self._last_turn + 1e-5)
        return self._last_turn

    def activate(self, job: Job, now: float) -> None:
        """Take in a member that had no record, or take back a job that had ended."""
        if not job.id:
            job.id = self._last_member = self._last_member + 1
        job.queue_position = self._next_turn(now)
        self.active[job.id] = job
        self.save(job)

    def enter(self, job: Job, work: Work) -> None:
        """Give a job its program, and so its place in a line."""
        job.membership.stage, job.tally, job.status.folder = Stage.BODY, None, work.deliver_to
        job.not_before, job.notifies = work.description.start_time, bool(work.description.notify)
        if job.notifies and job.membership.parent and (top := self.find(job.top_id)):
            top.recipients = recipients.joined(top.recipients, work)
            self.save(top)
        self.changes.work[job.id] = work
        job.job_class = self._selection.enrol(job, work.description).mark
        self.save(job)
        self._file(job)

    def rewrite(self, job: Job, work: Work) -> None:
        """Give a job other needs, and so another line. It keeps its turn."""
        before = self._selection.class_of(job)
        before.asks = [ask for ask in before.asks if ask.job is not job]
        self._selection.leave(job)
        self.changes.work[job.id] = work
        job.job_class = self._selection.enrol(job, work.description).mark
        self.save(job)
        self._file(job)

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
        job = self.addressee(uri)
        return job.known_as if job else None

    def addressee(self, uri: str) -> Job | None:
        return self._members.get(self.local(uri)) or self.find(uri)

    def member(self, parent: Job, place: int) -> Job | None:
        """A member's record, of whichever round."""
        return self._members.get(f"{parent.uri_tail}.{place}") or self._archive.member(parent.id, place)

    def work(self, job: Job) -> Work:
        return self.changes.work.get(job.id) or self._archive.work(job.id)

    def plan(self, job: Job) -> GroupSpec:
        return self.changes.plans.get(job.id) or self._archive.plan(job.id)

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

    def set_errand(self, key: str, errand: Errand | None) -> None:
        self.changes.errands[key] = errand
        if errand:
            self._keep_errand(key, errand)
        else:
            self.errands.pop(key, None)
            self.for_brokers.pop(key, None)

    def _keep_errand(self, key: str, errand: Errand) -> None:
        self.errands[key] = errand
        if not isinstance(errand, Notification):
            self.for_brokers[key] = errand

    def order(self, order: Order) -> None:
        self.changes.orders.append(order)

    def log(self, job: Job, kind: Kind, now: float, **details: Detail) -> None:
        """The event goes to the L&B in the stream of orders, so it keeps its place among the JSS's own."""
        uri = self.uri(job)
        self.order(Log(Event(uri, now, "agent", kind.value, details)))
        log_handler.note(job.known_as, uri, kind, details)

    def move(self, job: Job, state: State, reason: str = "", code: str = "", retry_at: float | None = None) -> None:
        if state is not job.state and state not in TRANSITIONS[job.state] and self._selection.has(job):
            raise AssertionError(f"job {job.known_as} cannot go from {job.state} to {state}")
        if job.membership.parent and (
            state.started or state.ended or job.state.started or State.HELD in (state, job.state)
        ):
            self._tell_group(job)
        before, status = (job.state, job.settled), job.status
        job.state, status.reason, status.reason_code, status.retry_at = state, reason, code, retry_at
        if job.membership.parent and State.SUSPENDED in (state, before[0]):
            self._note_suspension(job)
        if (job.notifies or job.recipients) and (state, job.settled) != before and recipients.is_news(state):
            self._notable.append(copy.deepcopy(job))
        if not state.started:
            job.control.intent = None
        self.save(job)
        self._file(job)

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
        self.stirred[group.id] = None
        self.save(group)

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
        """Its body, a program or a group, has ended."""
        if job.control.pending_result and result.state is State.CANCELLED:
            result = job.control.pending_result
        job.control.pending_result = None
        job.status.ended_at = max(ended_at, job.status.started_at or job.submitted_at)
        job.dispatch.offered, job.dispatch.sets, job.dispatch.settings = (), (), ""
        job.job_class = ""
        if job.membership.parent:
            self._selection.leave(job)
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

    def retry_due(self, now: float) -> float | None:
        """Put in line the jobs whose time has come, and return the time of the next."""
        while self._retries:
            job = self._retries.first()
            if (due := job.status.retry_at or job.not_before or 0) > now:
                return due
            if job.status.retry_at:
                self.log(job, Kind.RESUBMISSION, now, reason=f"allocation trial {job.retries.trials + 1}")
            else:
                job.not_before, job.waiting_since, job.queue_position = None, now, self._next_turn(now)
            self.requeue(job, now)
        return None

    def bring_forward(self, seconds: float) -> None:
        for job in self.active.values():
            job.waiting_since -= seconds * (not job.state.started)
            if job.status.retry_at or job.dispatch.leases:
                job.status.retry_at = job.status.retry_at and job.status.retry_at - seconds
                job.dispatch.leases = {
                    home: replace(each, start_by=each.start_by - seconds) for home, each in job.dispatch.leases.items()
                }
                self.save(job)
                self._file(job)

    def _file(self, job: Job) -> None:
        self._retries.discard(job.id)
        if due := job.status.retry_at or (job.state is State.WAITING and job.is_program and job.not_before):
            self._retries.add(job.id, due, job)
        self._selection.file(job)

"""The Job Monitor: it follows the JSS's notices, and resubmits what the grid, not the job, broke."""

import logging
from random import Random

from msgspec.structs import replace

from muster.events import Kind
from muster.messages import jss as m
from muster.messages.agent import Action
from muster.policy import retries
from muster.states import Code, State
from muster_agent.control.growth import grown
from muster_agent.control.modify import Modifier
from muster_agent.job_commander import CANCELLED, JobCommander
from muster_agent.leases import Leases
from muster_agent.model import Interval, Job, NewReplicas, Result, Retries
from muster_agent.queue_handler import QueueHandler, usage_details
from muster_agent.resource_selection import WITH_THE_JSS
from muster_agent.workflows.failing_sites import blame
from muster_agent.workflows.runner import WorkflowRunner

log = logging.getLogger("monitor")

_LONGEST_PAUSE = 1800.0
_MOST_USAGES = 100


class JobMonitor:
    def __init__(
        self,
        queue: QueueHandler,
        commander: JobCommander,
        leases: Leases,
        modifier: Modifier,
        workflows: WorkflowRunner,
        chance: Random,
    ) -> None:
        self._queue = queue
        self._selection = queue.selection
        self._commander = commander
        self._leases = leases
        self._modifier = modifier
        self._failing_sites, self._ahead, self._ranges = workflows.failing_sites, workflows.ahead, workflows.ranges
        self._chance = chance

    def probe(self) -> None:
        """Ask the JSS about every job that it has, in case a notice was lost."""
        jobs = (job for each in self._selection.classes() for job in (*each.placed.values(), *each.ahead.values()))
        numbers = {self._queue.uri(job): job.dispatch.number for job in jobs}
        if numbers := numbers | dict.fromkeys(self._ranges.uris(), 1):
            self._queue.order(m.Probe(numbers))
        self._leases.expect(again=True)

    def on_notice(self, notice: m.AnyNotice, now: float) -> None:
        if not (job := self._queue.by_uri(notice.uri)):
            if self._ranges.take(notice, now):
                return
            job = self._queue.by_uri(notice.uri)
        is_current = job and job.dispatch.number == notice.dispatch_number
        if job and is_current and job.dispatch.sent_ahead:
            self._ahead.adopt(job, now)
        if not (job and is_current and job.state in WITH_THE_JSS and job.is_program):
            about = {"job": self._queue.id_in(notice.uri), "uri": notice.uri}
            log.info("dropped a stale %s", type(notice).__name__, extra=about)
        elif isinstance(notice, m.Ended) and job.dispatch.sent_ahead:
            notice = self._ahead.as_it_counts(job, retries.as_it_counts(notice))
            job.dispatch.sent_ahead = False
            self._ended(job, notice, now)
            if job.is_program and not job.state.ended:
                self._ahead.came_back(job, now)
        elif isinstance(notice, m.Ended):
            self._ended(job, retries.as_it_counts(notice), now)
        elif isinstance(notice, m.Preparing):
            if job.state is State.SCHEDULED and not job.control.intent:
                job.set_reason(notice.reason, Code.PREPARING)
                self._queue.save(job)
        elif isinstance(notice, m.Running):
            if job.state is State.SCHEDULED:
                self._running(job, notice, now)
        elif isinstance(notice, m.Suspended | m.Resumed):
            if job.state.started:
                self._suspension(job, notice, now)
        elif job.state is State.ALLOCATING:
            if isinstance(notice, m.Granted):
                self._commander.granted(job, notice, now)
            else:
                self._commander.stalled(job, notice, now)

    def _running(self, job: Job, notice: m.Running, now: float) -> None:
        self._count_attempt(job, notice.sites)
        job.status.started_at, job.retries.trials, job.dispatch.silent = max(notice.time, job.submitted_at), 0, ()
        job.status.places = notice.places
        if job.control.pending_settings:
            job.control.pending_settings, job.control.too_late = {}, True
        if job.control.intent is Action.HOLD:  # Too late.
            job.control.intent = None
        self._move(job, State.RUNNING)
        self._queue.log(job, Kind.RUNNING, now, sites=",".join(job.status.sites), attempt=job.status.attempts)

    def _suspension(self, job: Job, notice: m.Suspended | m.Resumed, now: float) -> None:
        if isinstance(notice, m.Resumed):
            state, reason, code = State.RUNNING, "", ""
        elif notice.by:
            winner = self._queue.find(notice.by)
            kind = "GPU" if winner and not self._queue.work(winner).description.interactive else "interactive"
            state, reason, code = State.SUSPENDED, f"the {kind} job {notice.by} has its slots", Code.PREEMPTED
        else:
            state, reason, code = State.SUSPENDED, "suspended by its user", Code.SUSPENDED_BY_USER
        kind = Kind.RESUME if state is State.RUNNING else Kind.SUSPEND
        self._queue.log(job, kind, now, reason=reason or None, code=code or None)
        self._move(job, state, reason, code)

    def _move(self, job: Job, state: State, reason: str = "", code: str = "") -> None:
        if job.control.intent:  # The reason tells of a command that is under way, and stays.
            reason, code = job.status.reason, job.status.reason_code
        self._queue.move(job, state, reason, code)

    def _count_attempt(self, job: Job, sites: tuple[str, ...]) -> None:
        if job.dispatch.last_started != job.dispatch.number:
            job.dispatch.last_started, job.status.sites = job.dispatch.number, sites
            job.status.attempts += 1

    def _ended(self, job: Job, notice: m.Ended, now: float) -> None:
        if notice.places and job.state is State.SCHEDULED:
            start = notice.uri, notice.dispatch_number, notice.started_at
            self._running(job, m.Running(*start, notice.sites, notice.places), now)
        if notice.sites:
            self._count_attempt(job, notice.sites)
        self._queue.changes.intervals += self._intervals(job, notice, min(notice.time, now))
        if job.control.paused and notice.outcome is m.Outcome.LOST and not job.control.intent:
            job.control.intent = Action.HOLD  # Its user did not want it to run.
        job.dispatch.offered, job.dispatch.sets, job.control.paused = (), (), False
        forced = job.control.intent is Action.RESUBMIT
        is_final = notice.outcome in retries.FINAL_STATES
        if (job.control.pending_settings and is_final) or (forced and notice.outcome is m.Outcome.DONE):
            job.control.pending_settings, job.control.too_late = {}, True
        elif job.control.pending_settings:
            self._modifier.apply_pending(job, now)
        self._note_results(job, notice)
        if forced and notice.outcome is not m.Outcome.DONE:
            if notice.outcome is m.Outcome.CANCELLED and notice.reason:
                self._leases.given_up(job)
            job.retries, job.dispatch.time_used = Retries(), 0
            self._run_again(job, "its user ended the attempt", Code.RESUBMITTED, now)
        elif is_final and (reason := self._another_try(job, notice, now)):
            self._run_again(job, reason, Code.RESUBMITTED, now)
        elif is_final:
            result = Result(retries.FINAL_STATES[notice.outcome], notice.reason, notice.code, notice.exit_code)
            self._queue.end(job, result, now, notice.time)
        elif job.control.intent is Action.CANCEL or notice.outcome is m.Outcome.CANCELLED:
            caveat = f"; {notice.reason}" if notice.outcome is m.Outcome.CANCELLED and notice.reason else ""
            if caveat:
                self._leases.given_up(job)
            self._queue.end(job, replace(CANCELLED, reason=CANCELLED.reason + caveat), now, notice.time)
        elif job.control.intent is Action.HOLD and not notice.started:
            self._queue.hold_for_user(job, now)
        elif notice.outcome is m.Outcome.UNALLOCATED:
            self._unallocated(job, notice, now)
        elif notice.outcome is m.Outcome.APART:
            job.dispatch.apart = (*job.dispatch.apart, notice.silent)
            self._queue.log(job, Kind.ALLOCATION, now, result="failed", reason=notice.reason)
            self._queue.requeue(job, now, notice.reason, Code.SITES_APART)
        elif notice.code == Code.SOFTWARE and notice.silent:
            self._commander.unfit.note(job, notice, now)
            self._queue.requeue(job, now)
        elif notice.outcome is m.Outcome.HELD:
            self._queue.hold(job, now, notice.reason, notice.code)
        elif notice.outcome is m.Outcome.PREEMPTED:
            self._run_again(job, notice.reason, Code.PREEMPTED, now)
        elif notice.has_checkpoint and not job.control.intent:  # An attempt that made progress costs no retry.
            job.retries = Retries(failures=job.retries.failures)
            self._run_again(job, notice.reason, Code.CHECKPOINT, now)
        elif notice.outcome is m.Outcome.LOST:
            self._lost(job, notice, now)
        else:
            if notice.code == m.NO_TEMPLATE:
                self._queue.works.templates_sent.clear()
            self._queue.requeue(job, now)

    def _note_results(self, job: Job, notice: m.Ended) -> None:
        job.status.last_line = notice.last_line
        if notice.usage:
            self._selection.note_runtime(job, notice.usage.wall_time)
            job.status.usage = (*job.status.usage, notice.usage)[-_MOST_USAGES:]
        if notice.has_checkpoint:
            job.dispatch.checkpoint = notice.dispatch_number
            job.dispatch.time_used += notice.usage.wall_time if notice.usage else 0
        if notice.replicas:
            stored = NewReplicas(notice.replicas, self._queue.work(job).description.vo)
            self._queue.set_message(f"{notice.uri} {notice.dispatch_number}", stored)

    def _another_try(self, job: Job, notice: m.Ended, now: float) -> str:
        """Why a job that has ended by itself is run again, if it is."""
        if self._failing_sites.note(job, notice, now):
            return blame(job.dispatch.left_site)
        if notice.outcome is m.Outcome.DONE or job.control.intent:
            return ""
        description = self._queue.work(job).description
        if retries.charge_failure(job.retries, description, notice):
            return notice.reason or "it failed"
        if not (description.grows_limits and job.retries.failures < description.failure_retries):
            return ""
        answer, known = self._selection.answer_for(job), self._selection.sites
        names = {name for each in answer.sets for name in each.resources} if answer else known.keys()
        if not (settings := grown(description, notice, (known[name] for name in names if name in known))):
            return ""
        job.retries.failures += 1
        self._modifier.rewrite(job, settings, now)
        return "".join(f"{notice.reason}; its {name} is now {value}" for name, value in settings.items())

    def _intervals(self, job: Job, notice: m.Ended, end: float) -> list[Interval]:
        if job.state.started:
            return job.intervals(end)
        if not (notice.usage and notice.sites):
            return []
        # The job ended before the notice of its start arrived.
        start = end - notice.usage.wall_time
        if job.dispatch.sets:
            return [Interval(member.resource, member.cpus, start, end) for member in job.dispatch.sets[0].members]
        return [Interval(notice.sites[0], self._selection.class_of(job).demand.cpus_each, start, end)]

    def _run_again(self, job: Job, reason: str, code: str, now: float) -> None:
        self._queue.log(job, Kind.RESUBMISSION, now, result="WILLRESUB", reason=reason, code=code, **usage_details(job))
        self._queue.requeue(job, now, f"to be run again: {reason}", code)

    def _unallocated(self, job: Job, notice: m.Ended, now: float) -> None:
        description = self._queue.work(job).description
        trial = job.retries.trials = job.retries.trials + 1
        job.dispatch.silent = notice.silent
        self._queue.log(job, Kind.ALLOCATION, now, result="failed", silent=",".join(notice.silent), trial=trial)
        reason = f"allocation trial {trial} of {description.allocation_trials} failed: {notice.reason}"
        if trial >= description.allocation_trials:
            self._queue.order(m.Withdraw(self._queue.uri(job), job.dispatch.number))  # Give up its queued pilots.
            if self._queue.work(job).call:  # Its future would wait for ever.
                self._queue.end(job, Result(State.ABORTED, reason, Code.TRIALS_EXHAUSTED), now, notice.time)
            else:
                self._queue.hold(job, now, reason, Code.TRIALS_EXHAUSTED)
            return
        first = description.hold_retry_interval
        pause = min(first * 2 ** min(trial - 1, 32), max(first, _LONGEST_PAUSE))
        # The jitter keeps two agents that blocked each other from meeting again.
        self._queue.hold(job, now, reason, Code.ALLOCATION_FAILED, now + pause * self._chance.uniform(0.8, 1.2))

    def _lost(self, job: Job, notice: m.Ended, now: float) -> None:
        description = self._queue.work(job).description
        result, used_up = retries.charge(job.retries, description, notice.started, notice.code)
        self._queue.log(job, Kind.RESUBMISSION, now, result=result, reason=notice.reason, **usage_details(job))
        spent = f"{notice.reason}, and {used_up}"
        if used_up and (job.membership.gives_up or description.gives_up):
            self._queue.end(job, Result(State.ABORTED, spent, Code.RETRIES_EXHAUSTED), now, notice.time)
        elif used_up:
            self._queue.hold(job, now, spent, Code.RETRIES_EXHAUSTED)
        elif job.control.intent is Action.HOLD:
            self._queue.hold_for_user(job, now)
        else:
            self._queue.requeue(job, now, f"to be run again: {notice.reason}", Code.RESUBMITTED)

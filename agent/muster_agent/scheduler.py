"""The agent's logic as a whole. Events come in with the time; `plan` gives what to store and to ask.

It knows no socket, disk or clock: `muster_agent.daemon` is the shell around it.
"""

import random

from muster.clock import iso, local_iso
from muster.messages.agent import JobStatus
from muster.messages.broker import Matches, News
from muster.messages.jss import AnyNotice, Cursor, Ended, Sites
from muster.states import Code, State
from muster_agent.control.commands import Commands
from muster_agent.control.modify import Modifier
from muster_agent.job_commander import JobCommander
from muster_agent.job_monitor import JobMonitor
from muster_agent.leases import Leases
from muster_agent.model import Changes, Job, Question, Stage
from muster_agent.queue_handler import Archive, QueueHandler
from muster_agent.workflows.group import final_counts
from muster_agent.workflows.runner import WorkflowRunner

_OBSTACLES = {Code.NO_MATCH, Code.BROKER_AWAY, Code.SITE_PROBLEM, Code.SITE_SILENT, Code.ALLOCATION_FAILED, Code.LEASE}
_OBSTACLES |= {Code.PREPARING}


class Scheduler:
    def __init__(self, archive: Archive, chance: random.Random) -> None:
        self.queue = QueueHandler(archive)
        self.selection = self.queue.selection
        self.commander = JobCommander(self.queue)
        self.leases = Leases(self.queue, self.commander)
        self.workflows = WorkflowRunner(self.queue, self.commander)
        self.modifier = Modifier(self.queue, self.commander, self.workflows.groups, self.workflows.ahead)
        self.monitor = JobMonitor(self.queue, self.commander, self.leases, self.modifier, self.workflows, chance)
        self.commands = Commands(self.queue, self.commander, self.workflows, self.modifier)
        self.find, self.require = self.workflows.groups.find, self.workflows.groups.require

    def plan(self, now: float) -> Changes:
        next_retry = self.queue.requeue_due(now)
        self.workflows.plan(now)
        self.leases.plan(now)  # First, so that no job takes an old lease to the JSS.
        times = [next_retry, self.commander.plan(now), self.leases.plan(now)]
        self.workflows.ahead.plan(now)
        if self.queue.dirty_groups or self.queue.dependents.dirty or self.selection.dirty:
            times.append(now)
        changes = self.queue.take_changes(now)
        changes.wake_at = min((time for time in times if time is not None), default=None)
        return changes

    def clock_set_back(self, seconds: float) -> None:
        """Waits keep their length. A step forward only ends them early, which harms nothing."""
        self.queue.bring_forward(seconds)
        self.selection.patience_ends = dict.fromkeys(self.selection.patience_ends, 0)

    def sites_changed(self, sites: Sites) -> None:
        if self.selection.observe(sites):
            self.queue.reclassify()

    def broker_changed(self, news: News) -> None:
        self.selection.on_news(news.revision)
        self.leases.owning_brokers = set(news.owning_brokers)

    def broker_answered(self, question: Question, matches: Matches, now: float) -> None:
        if not question.job:
            self.selection.answered(question, matches)
        elif (job := self.queue.active.get(question.job)) and job.state is State.ALLOCATING:
            is_current = (job.dispatch.number, job.dispatch.settings) == (question.dispatch_number, question.settings)
            if is_current:
                self.commander.widen(job, matches.sets, now)

    def on_notices(self, notices: list[AnyNotice], cursor: Cursor, now: float) -> None:
        self.queue.changes.cursor = cursor
        for notice in notices:
            self.monitor.on_notice(notice, now)
            if type(notice) is Ended and notice.value:
                self.queue.changes.call_values[notice.uri, notice.dispatch_number] = notice.value

    def status(self, job: Job) -> JobStatus:
        status = job.status
        return JobStatus(
            job.known_as,
            self.queue.uri(job),
            job.name,
            job.state,
            *self._reason(job),
            status.exit_code,
            status.attempts,
            list(status.sites),
            iso(status.retry_at) if status.retry_at else None,
            iso(job.submitted_at),
            iso(status.started_at) if status.started_at else None,
            iso(status.ended_at) if status.ended_at else None,
            job.tally.kind if job.tally else "job",
            self._counts(job),
            status.folder or None,
            status.places,
            status.usage,
            self._parameters(job),
        )

    def _parameters(self, job: Job) -> dict[str, str] | None:
        sweep = self.queue.job(job.membership.parent) if job.membership.parent else None
        if not (sweep and sweep.tally and sweep.tally.kind == "parametric" and job.membership.place < sweep.tally.size):
            return None
        return self.workflows.groups.of(sweep).parameters(job.membership.place) or None

    def _counts(self, job: Job) -> dict[State, int] | None:
        if not job.tally:
            return None
        under_way = job.is_group and not job.state.ended
        counts = self.workflows.groups.of(job).counts() if under_way else final_counts(job.tally)
        return {state: counts[state] for state in State if counts[state]}

    def _reason(self, job: Job) -> tuple[str, str]:
        """A job that waits does so for reasons outside it, which are looked up and not stored."""
        selection = self.selection
        if job.is_chained and job.state is State.WAITING and not job.control.intent:
            return self.workflows.chains.reason(job), Code.DEPENDENCY
        if not job.is_program:
            return self._group_reason(job)
        if job.state is State.WAITING and job.not_before:
            return f"its StartTime is {local_iso(job.not_before)}", Code.START_TIME
        if job.state is State.WAITING:
            if (answer := selection.answer_for(job)) is None:
                problem = selection.broker_problem
                return (problem, Code.BROKER_AWAY) if problem else ("being matched", "")
            if not answer.sets:
                return answer.obstacle + selection.site_problems(), Code.NO_MATCH
            if selection.class_of(job).asks:
                return selection.delay(job) or "asking for a lease", Code.LEASE
            return job.status.reason or "waiting for a slot", job.status.reason_code or Code.SLOTS_BUSY
        if job.state in (State.ALLOCATING, State.SCHEDULED, State.RUNNING) and not job.control.intent:
            wanted = job.dispatch.offered or [name for each in job.dispatch.sets for name in each.resources]
            for name in job.status.sites if job.state is State.RUNNING else wanted:
                if (site := selection.sites.get(name)) and site.problem:
                    return f"at site {name}, {site.problem}", Code.SITE_PROBLEM
        return job.status.reason, job.status.reason_code

    def _group_reason(self, job: Job) -> tuple[str, str]:
        """The reason of a group, or of a member that is not at its body."""
        if job.status.reason or job.settled:
            return job.status.reason, job.status.reason_code
        if job.membership.stage is Stage.EARLY:
            delay = self.workflows.groups.above(job).delay(job.membership.place)
            return delay.reason, delay.code
        member = self.workflows.representative(job)
        reason, code = self._reason(member) if member is not job else ("", "")
        return (f"{member.membership.label}: {reason}", code) if code in _OBSTACLES else ("", "")

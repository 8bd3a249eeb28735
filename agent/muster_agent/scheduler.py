"""The agent's logic as a whole. Events come in with the time; `plan` gives what to store and to ask.

It knows no socket, disk or clock: `muster_agent.daemon` is the shell around it.
"""

import random

from muster.clock import iso, spoken_time
from muster.messages.agent import JobStatus
from muster.messages.broker import Matches, News
from muster.messages.jss import AnyNotice, Cursor, Sites
from muster.states import Code, State
from muster_agent.control.commands import Controls
from muster_agent.control.modify import Amendments
from muster_agent.job_commander import JobCommander
from muster_agent.job_monitor import JobMonitor
from muster_agent.leases import Leases
from muster_agent.model import Changes, Job, Question, Stage
from muster_agent.queue_handler import Archive, QueueHandler
from muster_agent.resource_selection import ResourceSelection
from muster_agent.workflows.group import final_counts
from muster_agent.workflows.runner import Workflows

_OBSTACLES = {Code.NO_MATCH, Code.BROKER_AWAY, Code.SITE_PROBLEM, Code.SITE_SILENT, Code.ALLOCATION_FAILED, Code.LEASE}


class Scheduler:
    def __init__(self, archive: Archive, chance: random.Random) -> None:
        self.selection = ResourceSelection()
        self.queue = QueueHandler(archive, self.selection)
        self.commander = JobCommander(self.queue, self.selection)
        self.leases = Leases(self.queue, self.selection, self.commander)
        self.workflows = Workflows(self.queue, self.selection, self.commander)
        self.amendments = Amendments(self.queue, self.selection, self.commander, self.workflows.groups)
        self.monitor = JobMonitor(self.queue, self.selection, self.commander, self.leases, self.amendments, chance)
        self.controls = Controls(self.queue, self.selection, self.commander, self.workflows, self.amendments)
        self.find, self.require = self.workflows.groups.find, self.workflows.groups.require

    def plan(self, now: float) -> Changes:
        next_retry = self.queue.retry_due(now)
        self.workflows.plan(now)
        self.leases.plan(now)  # First, so that no job takes an old lease to the JSS.
        times = [next_retry, self.commander.plan(now), self.leases.plan(now)]
        times += [now] * bool(self.queue.stirred or self.selection.touched)
        changes = self.queue.take_changes(now)
        changes.wake_at = min((time for time in times if time is not None), default=None)
        return changes

    def clock_set_back(self, seconds: float) -> None:
        """Waits keep their length. A step forward only ends them early, which harms nothing."""
        self.queue.bring_forward(seconds)
        self.selection.impatient = dict.fromkeys(self.selection.impatient, 0)

    def sites_changed(self, sites: Sites) -> None:
        if self.selection.observe(sites):
            self.queue.reclassify()

    def broker_changed(self, news: News) -> None:
        self.selection.hear(news.edition)
        self.leases.owning_brokers = set(news.homes)

    def broker_answered(self, question: Question, matches: Matches, now: float) -> None:
        if not question.job:
            self.selection.answered(question, matches)
        elif (job := self.queue.active.get(question.job)) and (
            job.state,
            job.dispatch.number,
            job.dispatch.settings,
        ) == (
            State.ALLOCATING,
            question.dispatch_number,
            question.settings,
        ):
            self.commander.widen(job, matches.sets, now)

    def jss_said(self, notices: list[AnyNotice], cursor: Cursor, now: float) -> None:
        self.queue.changes.cursor = cursor
        for notice in notices:
            self.monitor.hear(notice, now)

    def status(self, job: Job) -> JobStatus:
        retry_at, started_at, ended_at = (
            time and iso(time) for time in (job.status.retry_at, job.status.started_at, job.status.ended_at)
        )
        return JobStatus(
            job.known_as,
            self.queue.uri(job),
            job.name,
            job.state,
            *self._reason(job),
            job.status.exit_code,
            job.status.attempts,
            list(job.status.sites),
            retry_at or None,
            iso(job.submitted_at),
            started_at or None,
            ended_at or None,
            job.tally.kind if job.tally else "job",
            self._counts(job),
            job.status.folder or None,
            job.status.places,
            job.status.usage,
        )

    def _counts(self, job: Job) -> dict[State, int] | None:
        if not job.tally:
            return None
        under_way = job.is_group and not job.state.ended
        counts = self.workflows.groups.of(job).counts() if under_way else final_counts(job.tally)
        return {state: counts[state] for state in State if counts[state]}

    def _reason(self, job: Job) -> tuple[str, str]:
        """A job that waits does so for reasons outside it, which are looked up and not stored."""
        selection = self.selection
        if not job.is_program:
            return self._wider_reason(job)
        if job.state is State.WAITING and job.not_before:
            return f"its StartTime is {spoken_time(job.not_before)}", Code.START_TIME
        if job.state is State.WAITING:
            answer = selection.answers.get(selection.class_of(job).demand)
            if answer is None:
                return (
                    (selection.broker_problem, Code.BROKER_AWAY) if selection.broker_problem else ("being matched", "")
                )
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

    def _wider_reason(self, job: Job) -> tuple[str, str]:
        """That of a group, or of a member that is not at its body."""
        if job.status.reason or job.state.settled(job.status.retry_at):
            return job.status.reason, job.status.reason_code
        if job.membership.stage is Stage.EARLY:
            delay = self.workflows.groups.above(job).delay(job.membership.place)
            return delay.reason, delay.code
        member = self.workflows.subject(job)
        reason, code = self._reason(member) if member is not job else ("", "")
        return (f"{member.membership.label}: {reason}", code) if code in _OBSTACLES else ("", "")

"""Modifying jobs that are in the queue: all of a request's changes to a job are made, or none."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from jdl import JobDescription
from jdl.templates import first_jobs
from muster.errors import InvalidJob
from muster.events import Kind
from muster.messages import jss as m
from muster.messages.agent import Action
from muster.messages.work import Work
from muster.states import State
from muster.submission.settings import AT_ANY_TIME, Settings, amended
from muster_agent.job_commander import JobCommander
from muster_agent.model import Job, Stage
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import WITH_THE_JSS
from muster_agent.workflows.registry import GroupRegistry
from muster_agent.workflows.sending_ahead import SendingAhead

_MOST_SAMPLES = 200
"""How many of a group's jobs are checked at once. The others are checked as they start."""


class Modifier:
    def __init__(
        self, queue: QueueHandler, commander: JobCommander, groups: GroupRegistry, ahead: SendingAhead
    ) -> None:
        self._queue = queue
        self._selection = queue.selection
        self._commander = commander
        self._groups = groups
        self._ahead = ahead

    def preview(self, job: Job, settings: Settings) -> list[JobDescription]:
        """What the job, or a sample of its members, would be. Raises `InvalidJob`."""
        wanted = job.control.pending_settings | settings if job.is_program else job.control.modifications | settings
        return [amended(work.description, wanted) for work in islice(self._samples(job), _MOST_SAMPLES)]

    def _samples(self, job: Job) -> Iterator[Work]:
        if job.is_program and (job.has_work or not job.membership.parent):
            yield self._queue.work(job)
        elif job.is_group:
            yield from first_jobs(self._queue.group_spec(job))
        else:
            yield from self._groups.above(job).samples(job.membership.place)

    def modify(self, job: Job, settings: Settings, now: float) -> str:
        """Returns its objection, or an empty string."""
        if job.state.ended and job.state is not State.DONE and job.id:
            return self._for_another_run(job, settings, now)
        if objection := self._objection(job, settings):
            return objection
        self._change(self._groups.recorded(job, now), settings, now, logged=True)
        return ""

    def modify_resubmitted(self, job: Job, settings: Settings, now: float) -> str:
        """An attempt that is being ended takes the changes when it has."""
        objection = "" if job.control.intent is Action.RESUBMIT else self.modify(job, settings, now)
        for each in self._groups.underway(job):
            if each.control.intent is Action.RESUBMIT:
                each.control.pending_settings, each.control.too_late = each.control.pending_settings | settings, False
        return objection and f"it runs again, but with the needs that it had: {objection}"

    def _for_another_run(self, job: Job, settings: Settings, now: float) -> str:
        """Modify a job that has ended, so that one which met a limit can be resubmitted with a higher one."""
        try:
            after = self.preview(job, settings)
        except InvalidJob as error:
            return str(error)
        self._groups.unload(job)  # What is kept of an ended group has an older copy of its record.
        if job.is_program and not job.membership.parent:
            self._queue.changes.work[job.id] = replace(self._queue.work(job), description=after[0])
        job.control.too_late = False
        self._queue.save(job)
        self._note(job, settings, now, logged=True)
        return ""

    def _objection(self, job: Job, settings: Settings) -> str:
        if job.state.ended:
            return f"it has already ended, as {job.state}"
        if job.control.intent is Action.CANCEL:
            return f"it is {job.status.reason}"
        try:
            after = self.preview(job, settings)
        except InvalidJob as error:
            return str(error)
        if job.state.started and not job.is_group:
            if needs := sorted(settings.keys() - AT_ANY_TIME):
                return f"it has started, so its {needs[0]} stays; only Priority and WallTime can still be changed"
            if "WallTime" in settings and (name := self._selection.endpoint_of(job)):
                return f"it is at the BES site {name}, where its WallTime stays"
            if job.is_program and _outlasts_lease(job, after[0]):
                return "others count on its lease ending with its present WallTime; that can only be shortened"
        return ""

    def _change(self, job: Job, settings: Settings, now: float, logged: bool = False) -> None:
        self._ahead.adopt(job, now)
        job.control.too_late = False
        self._queue.save(job)
        if not job.is_program:
            self._note(job, settings, now, logged)
            for member in list(self._groups.of(job).live.values()) if job.is_group else ():
                if member.membership.stage is Stage.EARLY or member.is_group or not self._objection(member, settings):
                    self._change(member, settings, now)
                else:
                    member.control.too_late = True
                    self._queue.save(member)
        elif job.state is State.SCHEDULED and self._must_come_back(job, settings):
            # It may be starting at this moment, so nothing changes until the JSS has given it up.
            job.control.pending_settings = job.control.pending_settings | settings
            self._commander.recall(job, now)
        else:
            for name in settings:
                job.control.pending_settings.pop(name, None)
            if job.state is State.ALLOCATING and settings.keys() != {"Priority"}:
                self._commander.recall(job, now)
            self.rewrite(job, settings, now)
            if job.state in WITH_THE_JSS:
                precedence, wall_time = self._commander.precedence(job), self._queue.work(job).description.wall_time
                self._queue.order(m.Amend(self._queue.uri(job), job.dispatch.number, precedence, wall_time))

    def _must_come_back(self, job: Job, settings: Settings) -> bool:
        after = amended(self._queue.work(job).description, settings)
        return bool(settings.keys() - AT_ANY_TIME) or _outlasts_lease(job, after) or self._ahead.has_parents_left(job)

    def apply_pending(self, job: Job, now: float) -> None:
        """Make the changes that waited for the JSS to give the job back."""
        settings, job.control.pending_settings = job.control.pending_settings, {}
        try:
            self.rewrite(job, settings, now)
        except InvalidJob:  # A later change has made them unfit.
            job.control.too_late = True

    def rewrite(self, job: Job, settings: Settings, now: float) -> None:
        """Change a program at once. Raises `InvalidJob`."""
        work = self._queue.work(job)
        after = amended(work.description, settings)
        if settings.keys() != {"Priority"}:
            job.dispatch.lease_round += 1  # Give up the leases that it has asked for,
            if job.dispatch.leases and job.state is State.WAITING:
                job.dispatch.number += 1  # and those that it holds, which are for its next dispatch.
        if "StartTime" in settings:
            job.not_before = after.start_time
        self._queue.rewrite(job, replace(work, description=after))
        self._selection.class_of(job).review = True
        self._note(job, settings, now, logged=True)

    def _note(self, job: Job, settings: Settings, now: float, logged: bool) -> None:
        if job.membership.parent or job.tally:  # A member is written out from its group, again at each retry.
            job.control.modifications, job.control.modified_at = job.control.modifications | settings, now
        if logged:
            self._queue.log(job, Kind.MODIFY, now, **settings)


def _outlasts_lease(job: Job, after: JobDescription) -> bool:
    limits = [each.wall_time for each in job.dispatch.leases.values() if each.wall_time]
    return bool(limits) and (after.wall_time is None or after.wall_time > min(limits))

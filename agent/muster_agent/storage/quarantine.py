"""Ending a job at which the agent met a fault in its own code. It works on records, as the logic may meet it again."""

from collections.abc import Mapping

from muster.events import Detail, Event, Kind
from muster.messages.jss import Cancel, Log, Notice
from muster.rpc.wire import Request
from muster.states import Code, State
from muster_agent.model import Changes, Job, Notification, Prepare, Result, RunScript, StopScript
from muster_agent.notifications import recipients
from muster_agent.queue_handler import Archive
from muster_agent.resource_selection import JobClass
from muster_agent.scheduler import Scheduler
from muster_agent.workflows.group import Group


def blame(arguments: list[object]) -> str | None:
    """A job's id, or a member's number. A request that met the fault is not repeated, so it costs no job."""
    if any(isinstance(each, Request) for each in arguments):
        return None
    queue = next((each.queue for each in arguments if isinstance(each, Scheduler) and hasattr(each, "queue")), None)
    for each in arguments:
        match each:
            case Job():
                return each.top_id
            case Group() if hasattr(each, "job"):
                return each.job.top_id
            case JobClass() if jobs := [*each.waiting.head(1), *each.placed.values()]:
                return jobs[0].top_id
            case Notice() if queue and (job := queue.addressee(each.uri)):
                return job.top_id
            case Notification():
                return each.job.top_id
            case RunScript() | StopScript() | Prepare():
                return str(each.job)
    return None


def abort(blamed: Mapping[str, str], archive: Archive, now: float) -> Changes:
    """A member takes its whole group with it. What was done stays so, and `muster resubmit` runs the rest."""
    changes, jobs = Changes(), list(archive.active_jobs())
    reasons = {**blamed} | {job.top_id: blamed[str(job.id)] for job in jobs if str(job.id) in blamed}
    for key, errand in archive.errands().items():
        if isinstance(errand, Notification) and errand.job.top_id in reasons:
            changes.errands[key] = None
    for job in (job for job in jobs if job.top_id in reasons):
        result = Result(State.ABORTED, reasons[job.top_id], Code.REFUSED)
        uri = archive.uri_prefix + job.uri_tail
        if job.tally:
            job.tally.stop_result = job.tally.group_result = result
        job.state, job.status.ended_at, job.status.retry_at = result.state, now, None
        job.set_reason(result.reason, result.code)
        job.control.intent = job.control.pending_result = job.membership.body_result = None
        job.control.pending_settings, job.control.paused = {}, False
        job.dispatch.offered, job.dispatch.sets, job.dispatch.leases = (), (), {}
        changes.jobs[job.id] = job
        if job.dispatch.number:
            changes.orders.append(Cancel(uri))
        details: dict[str, Detail] = {"state": job.state.value, "reason": job.status.reason, "code": Code.REFUSED.value}
        changes.orders.append(Log(Event(uri, now, "agent", Kind.DONE.value, details)))
        if not job.membership.parent and (job.recipients or job.notifies):
            body = archive.plan(job.id) if job.recipients else archive.work(job.id)
            changes.errands[f"notify {now:.5f} {job.id}"] = recipients.notification(job, body, now)
    return changes

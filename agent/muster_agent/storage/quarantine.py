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
                return _top(each)
            case Group() if hasattr(each, "job"):
                return _top(each.job)
            case JobClass() if jobs := [*each.waiting.head(1), *each.placed.values()]:
                return _top(jobs[0])
            case Notice() if queue and (job := queue.addressee(each.uri)):
                return _top(job)
            case Notification():
                return _top(each.job)
            case RunScript() | StopScript() | Prepare():
                return str(each.job)
    return None


def abort(blamed: Mapping[str, str], archive: Archive, now: float) -> Changes:
    """A member takes its whole group with it. What was done stays so, and `muster resubmit` runs the rest."""
    changes, jobs = Changes(), list(archive.active_jobs())
    reasons = {**blamed} | {_top(job): blamed[str(job.id)] for job in jobs if str(job.id) in blamed}
    for key, errand in archive.errands().items():
        if isinstance(errand, Notification) and _top(errand.job) in reasons:
            changes.errands[key] = None
    for job in (job for job in jobs if _top(job) in reasons):
        result = Result(State.ABORTED, reasons[_top(job)], Code.REFUSED)
        uri = archive.uri_prefix + (job.tail or f"{job.id:010}")
        if job.tally:
            job.tally.rest = job.tally.verdict = result
        job.state, job.reason, job.reason_code, job.ended_at = result.state, result.reason, result.code, now
        job.intent = job.doom = job.retry_at = job.result = None
        job.offered, job.sets, job.leases, job.settings_due, job.paused = (), (), {}, {}, False
        changes.jobs[job.id] = job
        if job.dispatch_number:
            changes.orders.append(Cancel(uri))
        details: dict[str, Detail] = {"state": job.state.value, "reason": job.reason, "code": Code.REFUSED.value}
        changes.orders.append(Log(Event(uri, now, "agent", Kind.DONE.value, details)))
        if not job.parent and (job.audience or job.notifies):
            body = archive.plan(job.id) if job.audience else archive.work(job.id)
            changes.errands[f"notify {now:.5f} {job.id}"] = recipients.notification(job, body, now)
    return changes


def _top(job: Job) -> str:
    return job.known_as.partition(".")[0]

"""Changes to stored jobs before the agent's logic sees them: after a restore, or a fault in the agent's own code.

They are made on the records alone, as the logic might meet the fault again.
"""

from collections.abc import Iterable, Mapping

from muster.events import Detail, Event, Kind
from muster.messages.agent import Action
from muster.messages.jss import Cancel, Log, Notice
from muster.rpc.wire import Request
from muster.states import Code, State
from muster_agent.model import Changes, Job, NodeTask, Notification, Result, Stage
from muster_agent.notifications import recipients
from muster_agent.queue_handler import Archive
from muster_agent.resource_selection import JobClass
from muster_agent.scheduler import Scheduler
from muster_agent.workflows.group import Group

_RESTORED = Result(State.HELD, "restored from a backup, since which it may have run", Code.RESTORED.value)


def blame(arguments: list[object]) -> str | None:
    """Name the job at fault by its id, or a member by its number. A request is not repeated, so it costs no job."""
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
            case Notice() if queue and (job := queue.by_uri(each.uri)):
                return job.top_id
            case Notification():
                return each.job.top_id
            case NodeTask():
                return str(each.job)
    return None


def abort(blamed: Mapping[str, str], archive: Archive, now: float) -> Changes:
    """Abort the blamed jobs, each with its whole group. What was done stays so; `muster resubmit` runs the rest."""
    changes, jobs = Changes(), list(archive.active_jobs())
    reasons = {**blamed} | {job.top_id: blamed[str(job.id)] for job in jobs if str(job.id) in blamed}
    for key, message in archive.messages().items():
        if isinstance(message, Notification) and message.job.top_id in reasons:
            changes.messages[key] = None
    for job in (job for job in jobs if job.top_id in reasons):
        result = Result(State.ABORTED, reasons[job.top_id], Code.REFUSED)
        uri = archive.uri_prefix + job.uri_tail
        if job.tally:
            job.tally.stop_result = job.tally.group_result = result
            changes.orders += [Cancel(f"{uri}.{n}") for each in job.tally.ranges for n in range(each.start, each.end)]
            job.tally.ranges = []
        _stop(job, result)
        job.status.ended_at, job.membership.body_result, job.control.pending_settings = now, None, {}
        changes.jobs[job.id] = job
        if job.dispatch.number:
            changes.orders.append(Cancel(uri))
        details: dict[str, Detail] = {"state": job.state.value, "reason": job.status.reason, "code": Code.REFUSED.value}
        changes.orders.append(Log(Event(uri, now, "agent", Kind.DONE.value, details)))
        if not job.membership.parent and (job.recipients or job.notifies):
            body = archive.group_spec(job.id) if job.recipients else archive.work(job.id)
            changes.messages[f"notify {now:.5f} {job.id}"] = recipients.notification(job, body, now)
    return changes


def hold_all(jobs: Iterable[Job], uri_prefix: str, now: float) -> Changes:
    changes = Changes()
    details: dict[str, Detail] = {"reason": _RESTORED.reason, "code": _RESTORED.code}
    for job in jobs:
        # A job that was being cancelled is ended by the next probe, and a POST script has only a result to judge.
        if job.control.intent is Action.CANCEL or job.membership.stage is Stage.POST:
            continue
        if job.is_group and job.tally:
            job.tally.held = True
        if job.membership.stage is Stage.PRE or job.dispatch.sent_ahead:
            job.membership.stage = Stage.EARLY
        _stop(job, _RESTORED)
        changes.jobs[job.id] = job
        changes.orders.append(Log(Event(uri_prefix + job.uri_tail, now, "agent", Kind.HOLD.value, details)))
    return changes


def _stop(job: Job, result: Result) -> None:
    job.state, job.status.retry_at = result.state, None
    job.set_reason(result.reason, result.code)
    job.control.intent, job.control.pending_result, job.control.paused = None, None, False
    job.dispatch.offered, job.dispatch.sets, job.dispatch.leases = (), (), {}
    job.dispatch.sent_ahead = False

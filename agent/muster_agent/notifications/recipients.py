"""Who is told of which change in a job. A group speaks for its members, so that a sweep sends one mail."""

from collections.abc import Iterator

from jdl import templates
from jdl.groups import Sweep, stated_jobs
from jdl.notify_targets import MOST_TARGETS, ON_FAILURE, Channel, channel
from muster.messages.agent import GroupSpec
from muster.messages.work import Work
from muster.states import Code, State
from muster_agent.model import Job, Notification


def notification(job: Job, body: Work | GroupSpec, now: float) -> Notification | None:
    """The notification of the state which the job has come into, if it has any target."""
    targets = body.description.notify if isinstance(body, Work) else job.recipients
    targets = tuple(target for target in targets if channel(target) is not Channel.MAIL or _is_worth_mail(target, job))
    if not targets:
        return None
    if work := next(stated_jobs(body), None):
        return Notification(targets, job, now, work.umask, work.origin.path if work.origin else "")
    return Notification(targets, job, now)  # A DAG whose nodes are read as they start has only mail targets.


def _is_worth_mail(target: str, job: Job) -> bool:
    if job.membership.parent or not job.settled or job.status.reason_code == Code.HELD_BY_USER:
        return False
    return not (job.state is State.DONE and target.endswith(ON_FAILURE))


def of_group(spec: GroupSpec) -> tuple[str, ...]:
    """The targets that all of a group's members have."""
    members = _members(spec)
    targets = next(members, ())
    while targets and (others := next(members, None)) is not None:
        targets = tuple(target for target in targets if target in others)
    return targets


def _members(spec: GroupSpec) -> Iterator[tuple[str, ...]]:
    if isinstance(spec, Sweep):
        for run in spec.runs:
            marks = [templates.mark(number) for number in range(len(run.columns))]
            targets = run.template.description.notify
            yield tuple(target for target in targets if not any(mark in target for mark in marks))
        return
    for node in spec.nodes:
        if node.job:
            yield node.job.description.notify
        elif node.group:
            yield from _members(node.group)


def joined(recipients: tuple[str, ...], member: Work) -> tuple[str, ...]:
    """Add a member's mail addresses, which may be known only when it starts, to its group's recipients."""
    mail = [each for each in member.description.notify if channel(each) is Channel.MAIL and each not in recipients]
    return (*recipients, *mail)[: 2 * MOST_TARGETS]

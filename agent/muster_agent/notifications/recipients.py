"""Who is told of which change in a job. A group speaks for its members, so that a sweep sends one mail."""

from collections.abc import Iterator

from jdl import templates
from jdl.groups import Sweep, stated_jobs
from jdl.notify_targets import MOST_TARGETS, ON_FAILURE, Channel, channel
from muster.messages.agent import GroupSpec
from muster.messages.jss import Work
from muster.states import Code, State
from muster_agent.model import Job, Notification


def is_news(state: State) -> bool:
    return state.started or state.ended or state is State.HELD


def notification(job: Job, body: Work | GroupSpec, now: float) -> Notification | None:
    """Of the state which the job has come into, if anyone is to hear of it."""
    if not (targets := concerned(body.description.notify if isinstance(body, Work) else job.recipients, job)):
        return None
    work = body if isinstance(body, Work) else next(stated_jobs(body), None)
    if work:
        return Notification(targets, job, now, work.umask, work.origin.path if work.origin else "")
    return Notification(targets, job, now)  # Its nodes are read only as their turns come, so it has only addresses.


def concerned(targets: tuple[str, ...], job: Job) -> tuple[str, ...]:
    """Those that hear of the state which the job has come into."""
    return tuple(target for target in targets if channel(target) is not Channel.MAIL or _is_worth_mail(target, job))


def _is_worth_mail(target: str, job: Job) -> bool:
    if job.membership.parent or not job.settled or job.status.reason_code == Code.HELD_BY_USER:
        return False
    return not (job.state is State.DONE and target.endswith(ON_FAILURE))


def of_group(plan: GroupSpec) -> tuple[str, ...]:
    """The targets that all its members have."""
    members = _members(plan)
    targets = next(members, ())
    while targets and (others := next(members, None)) is not None:
        targets = tuple(target for target in targets if target in others)
    return targets


def _members(plan: GroupSpec) -> Iterator[tuple[str, ...]]:
    if isinstance(plan, Sweep):
        for run in plan.runs:
            marks = [templates.mark(number) for number in range(len(run.columns))]
            targets = run.template.description.notify
            yield tuple(target for target in targets if not any(mark in target for mark in marks))
        return
    for node in plan.nodes:
        if node.job:
            yield node.job.description.notify
        elif node.group:
            yield from _members(node.group)


def joined(audience: tuple[str, ...], member: Work) -> tuple[str, ...]:
    """A group's audience with a member's addresses, which may be known only when its turn comes."""
    mail = [each for each in member.description.notify if channel(each) is Channel.MAIL and each not in audience]
    return (*audience, *mail)[: 2 * MOST_TARGETS]

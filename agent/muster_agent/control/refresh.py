"""Giving jobs today's files, for `resubmit --refresh`."""

from collections.abc import Sequence

from msgspec.structs import replace

from jdl.groups import Sweep, stated_jobs
from muster.messages.agent import FreshFiles
from muster.messages.work import Work
from muster.states import State
from muster.submission.members import with_each_job
from muster.submission.python_environment import with_environment
from muster_agent.job_commander import JobCommander
from muster_agent.model import Job
from muster_agent.queue_handler import QueueHandler
from muster_agent.workflows.registry import GroupRegistry


def fits(top: Job, fresh: Sequence[FreshFiles], queue: QueueHandler) -> bool:
    sizes = [len(work.member_inputs) for work in stated_jobs(queue.body(top))]
    return sizes == [len(each.member_inputs) for each in fresh]


def refresh(
    top: Job,
    fresh: Sequence[FreshFiles],
    queue: QueueHandler,
    groups: GroupRegistry,
    commander: JobCommander,
    now: float,
) -> None:
    """`fresh` has an entry for each job that is written out in `top`. Whatever starts from now on has those files."""
    entries = iter(fresh)
    groups.replace_body(top, with_each_job(queue.body(top), lambda work: _with_files(work, next(entries))))
    if not top.tally or not isinstance((group := groups.of(top)).spec, Sweep):
        return
    for member in list(groups.underway(top)):
        old, filled = queue.work(member), group.filled(member.membership.place)
        new = queue.works.note_template(member, filled)
        files = FreshFiles(
            new.inputs, (), new.submitted, new.description.script, new.description.environment, new.python, new.image
        )
        queue.rewrite(member, _with_files(old, files))
        if member.state is State.SCHEDULED and not member.control.intent:
            commander.recall(member, now)


def _with_files(work: Work, files: FreshFiles) -> Work:
    job = work.description
    if files.script and files.script != job.script:
        work = replace(work, unsent=())
    job = replace(job, script=files.script or job.script, environment=job.environment | files.environment)
    work = replace(work, description=job, image=files.image or work.image)
    work = with_environment(work, files.python) if files.python else work
    return replace(work, inputs=files.inputs, member_inputs=files.member_inputs, submitted=files.read_at)

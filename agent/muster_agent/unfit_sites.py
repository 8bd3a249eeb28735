"""The sites at which a job's software, its Python environment or its image, cannot be had.

The members of a group share what any of them has found, so each site is tried once for all.
"""

import hashlib

import msgspec

from jdl.groups import Sweep
from muster.events import Kind
from muster.messages.jss import Ended
from muster.messages.work import Work
from muster.states import Code, State
from muster_agent.model import Job, Result
from muster_agent.queue_handler import QueueHandler

_NONE: dict[str, str] = {}


class UnfitSites:
    def __init__(self, queue: QueueHandler) -> None:
        self._queue = queue

    def _keeper(self, job: Job) -> Job:
        return self._queue.active[job.membership.parent] if job.membership.parent else job

    def of(self, job: Job) -> dict[str, str]:
        """Each with the reason."""
        known = self._keeper(job).dispatch.unfit
        return known.get(_key(self._queue.work(job)), _NONE) if known else _NONE

    def of_template(self, sweep: Job, template: Work) -> dict[str, str]:
        return sweep.dispatch.unfit.get(_key(template), _NONE) if sweep.dispatch.unfit else _NONE

    def note(self, job: Job, notice: Ended, now: float) -> None:
        keeper, (site,) = self._keeper(job), notice.silent
        cause = notice.reason.removeprefix(f"at site {site}, ")
        if site not in (known := self.of(job)):
            keeper.dispatch.unfit[_key(self._queue.work(job))] = known | {site: cause}
            self._queue.log(keeper, Kind.MATCH, now, avoids=site, reason=notice.reason)
            self._queue.save(keeper)
            for job_class in self._queue.selection.classes():
                job_class.review, self._queue.selection.dirty[job_class] = True, None

    def forget(self, job: Job) -> None:
        """Its user may have mended the cause."""
        for each in (job, self._keeper(job)):
            if each.dispatch.unfit:
                each.dispatch.unfit = {}
                self._queue.save(each)

    def give_up(self, job: Job, now: float) -> None:
        """For a waiting job that has no other site. It is held, and with it its sweep.

        A graph's node is aborted, and so is a job that nobody could release.
        """
        reason, keeper = _together(self.of(job)), self._keeper(job)
        if self._queue.work(job).description.gives_up or (keeper is not job and not self._stands_for(job, keeper)):
            self._queue.end(job, Result(State.ABORTED, reason, Code.SOFTWARE), now, now)
            return
        if keeper.tally and not keeper.tally.held:
            keeper.tally.held = True
            self._queue.hold(keeper, now, reason, Code.SOFTWARE)
            self._queue.mark_dirty(keeper)
        if keeper is job:
            self._queue.hold(job, now, reason, Code.SOFTWARE)
        else:
            self._queue.move(job, State.HELD, reason, Code.SOFTWARE)

    def _stands_for(self, member: Job, group: Job) -> bool:
        """Whether the group is a sweep by itself, all of whose members have that one's software."""
        if group.membership.parent or not isinstance(sweep := self._queue.body(group), Sweep):
            return False
        software = self._queue.work(member).software
        return all(run.template.software == software for run in sweep.runs)


def _together(reasons: dict[str, str]) -> str:
    """Each cause once, with its sites."""
    by_cause: dict[str, list[str]] = {}
    for site, cause in reasons.items():
        by_cause.setdefault(cause, []).append(site)
    return "\n".join(f"at site{'s' * (len(sites) > 1)} {', '.join(sites)}, {why}" for why, sites in by_cause.items())


def _key(work: Work) -> str:
    return hashlib.blake2b(msgspec.json.encode(work.software), digest_size=8).hexdigest()

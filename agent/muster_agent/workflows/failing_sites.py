"""A site that fails every member of a sweep, while others run them, gets no more; its members run elsewhere."""

from collections.abc import Iterable

from muster.events import Kind
from muster.messages.jss import Ended, Outcome
from muster.states import Code, State
from muster_agent.model import Job, SiteResults, Tally
from muster_agent.queue_handler import QueueHandler
from muster_agent.workflows.group import Group
from muster_agent.workflows.registry import GroupRegistry

_LEAST_FAILURES = 3
_CHANCE = 0.05
"""A site is blamed if so many failures in a row would be less likely than this, at the rate of the other sites."""
_STEP = 500


class FailingSites:
    def __init__(self, queue: QueueHandler, groups: GroupRegistry) -> None:
        self._queue = queue
        self._groups = groups

    def note(self, job: Job, notice: Ended, now: float) -> bool:
        """Count an attempt's result. Returns whether the member is to run again, at another site."""
        if not job.membership.parent or len(notice.sites) != 1 or notice.outcome not in (Outcome.DONE, Outcome.FAILED):
            return False
        sweep, site = self._queue.active[job.membership.parent], notice.sites[0]
        tally, is_done = sweep.tally, notice.outcome is Outcome.DONE
        if not tally or tally.kind != "parametric" or tally.fails_fast or not (is_done or self._has_choice(job, site)):
            return False
        _count(tally, site, done=is_done, failed=not is_done)
        if not is_done and (left := job.dispatch.left_site) and left in tally.site_results:
            _count(tally, left, failed=-1)  # It fails here too, so that was not the site's doing.
        if len(tally.site_results) > 1:
            self._judge(sweep, tally, now)
        if not is_done and site in tally.avoided and self._may_move(job):
            job.dispatch.left_site = site
            return True
        return False

    def _has_choice(self, job: Job, site: str) -> bool:
        answer = self._queue.selection.answer_for(job)
        return answer is None or any(site not in each.resources for each in answer.sets)

    def _may_move(self, job: Job) -> bool:
        """A job with no `RetryCount` is never started twice unasked."""
        return not (job.dispatch.left_site or job.control.intent) and self._queue.work(job).description.retry_count > 0

    def _judge(self, sweep: Job, tally: Tally, now: float) -> None:
        avoided = failing(tally.site_results)
        if avoided == tally.avoided:
            return
        for site in (each for each in avoided if each not in tally.avoided):
            self._queue.log(sweep, Kind.MATCH, now, avoids=site, reason=blame(site))
            tally.moving_from = 0
        tally.avoided = avoided
        self._queue.mark_dirty(sweep)
        for member in self._groups.underway(sweep):
            job_class = self._queue.selection.class_of(member)
            job_class.review, self._queue.selection.dirty[job_class] = True, None

    def move_failed(self, group: Group, now: float) -> bool:
        """Run again some of the members that had failed before their site was blamed. Returns whether none is left."""
        tally = group.tally
        if tally.moving_from is None or tally.stop_result:
            return True
        places, tally.moving_from = self._queue.failed_places(group.job, tally.moving_from, _STEP)
        self._queue.save(group.job)
        for old in self._movable(group, places):
            member = self._groups.run_again(group, old, now)
            member.dispatch.left_site = site = old.status.sites[0]
            self._queue.log(member, Kind.RESUBMISSION, now, result="WILLRESUB", reason=blame(site))
            member.set_reason(f"to be run again: {blame(site)}", Code.RESUBMITTED)
            group.enqueue(member.membership.place)
        return tally.moving_from is None

    def _movable(self, group: Group, places: Iterable[int]) -> list[Job]:
        failed = (job for job in map(group.record, places) if job and job.state is State.FAILED and job.has_work)
        blamed = (job for job in failed if len(job.status.sites) == 1 and job.status.sites[0] in group.tally.avoided)
        return list(filter(self._may_move, blamed))


def failing(results: dict[str, SiteResults]) -> tuple[str, ...]:
    working = [each for each in results.values() if each.done]
    done, failed = sum(each.done for each in working), sum(each.failed for each in working)
    rate = (failed + 1) / (done + failed + 2)
    suspects = (site for site, each in results.items() if working and not each.done and each.failed >= _LEAST_FAILURES)
    return tuple(site for site in suspects if rate ** results[site].failed < _CHANCE)


def blame(site: str) -> str:
    return f"every member failed at site {site}, while others succeeded elsewhere"


def _count(tally: Tally, site: str, done: int = 0, failed: int = 0) -> None:
    before = tally.site_results.get(site, SiteResults())
    tally.site_results[site] = SiteResults(before.done + done, before.failed + failed)

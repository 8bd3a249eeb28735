"""Taking slots from batch work for interactive jobs and idle GPUs, inside the pilots, and giving them back.

Only `Dispatch.yields_to` is stored. Each round resumes what has room again, so a restart forgets no victim.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Collection, Sequence

from jss.model import Dispatch
from jss.scheduling.changes import Tick
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.pilots import PilotPool
from jss.scheduling.slots import Slots

_MOST_TRIES = 2000


class Preemption:
    """Chooses and pre-empts victims during one round of placement."""

    def __init__(self, tick: Tick, pool: PilotPool, queue: JobQueue, slots: Slots) -> None:
        self._tick = tick
        self._pool = pool
        self._queue = queue
        self._slots = slots
        self._earmarked: dict[int, Dispatch] = {}

    def victims(
        self, sites: Collection[str], fits: Callable[[], bool], may_take: Callable[[Dispatch], bool] = bool
    ) -> list[Dispatch] | None:
        """The fewest, and then the cheapest, jobs whose slots make `fits` true; None if even all would not do."""
        pilots = (pilot for pilot in self._pool.pilots.values() if pilot.record.site in sites)
        found = map(self._queue.dispatch, {number for pilot in pilots for number in pilot.dispatches})
        able = (each for each in found if self._can_yield(each) and may_take(each))
        candidates = sorted(able, key=lambda each: (self._cost([each]), -each.id))

        def enough(chosen: Sequence[Dispatch]) -> bool:
            return self._slots.would(chosen, fits)

        if not candidates or not enough(candidates):
            return None
        good = self._greedy(candidates, sites, enough)
        tries = _MOST_TRIES
        for size in range(1, len(good) + 1):
            if (tries := tries - math.comb(len(candidates), size)) < 0:
                break
            choices = sorted(itertools.combinations(candidates, size), key=self._cost)
            if best := next(filter(enough, choices), None):
                return list(best)
        return good

    @staticmethod
    def _greedy(
        candidates: list[Dispatch], sites: Collection[str], enough: Callable[[Sequence[Dispatch]], bool]
    ) -> list[Dispatch]:
        """Take the widest jobs until there are enough, and then drop those that prove unnecessary."""
        widest = sorted(candidates, key=lambda each: -sum(part.cpus for part in each.open_parts if part.site in sites))
        chosen = widest[: bisect.bisect_left(range(len(widest) + 1), True, key=lambda count: enough(widest[:count]))]
        for victim in reversed(chosen.copy()):
            if enough(others := [each for each in chosen if each is not victim]):
                chosen = others
        return chosen

    def _can_yield(self, dispatch: Dispatch) -> bool:
        """A parallel job yields as a whole, so all its pilots must be listening, and its ranks started."""
        if dispatch.yields_to or dispatch.intent or dispatch.id in self._earmarked:
            return False
        if dispatch.order.after or self._queue.dependencies.follower_of(dispatch):  # The slot may be changing hands.
            return False
        heard = all(self._pool.pilots[part.pilot].connected for part in dispatch.open_parts)
        return heard and dispatch.order.work.description.preemptible and (dispatch.started or not dispatch.parallel)

    def yields_to_gpu_job(self, winner: Dispatch, victim: Dispatch) -> bool:
        """Only a small CPU job does, and only by a suspension, which ends as soon as its pilot has a CPU free."""
        job, gpu_job = victim.order.work.description, winner.order.work.description
        if job.gpus or job.mpi or job.interactive or victim.is_requeued or job.priority > gpu_job.priority:
            return False
        return victim.cpus <= max(gpu_job.cpus, self._pool.pilots[victim.parts[0].pilot].cpus // 2)

    def _cost(self, victims: Sequence[Dispatch]) -> tuple[int, int, float, int]:
        """Jobs that stand still anyway cost nothing. Then priority counts, then work thrown away, then CPUs."""
        busy = [each for each in victims if each.started and not each.paused]
        lost = (each.cpus * (self._tick.now.wall - each.started_at + 1) for each in busy if each.is_requeued)
        priority = sum(each.order.work.description.priority for each in busy)
        return len(busy), priority, sum(lost), sum(each.cpus for each in busy)

    def evict(self, victims: list[Dispatch], winner: Dispatch) -> None:
        self._slots.lend(victims)
        for victim in victims:
            self._queue.preempt(victim, winner)

    def earmark(self, victims: list[Dispatch]) -> None:
        """Reserve the victims' slots for a claim whose job has yet to come. They keep running."""
        self._slots.lend(victims)
        self._earmarked |= {victim.id: victim for victim in victims}

    def restore(self) -> None:
        """Resume victims that have room again. Called after interactive jobs are placed, and before batch jobs are."""
        self._slots.withhold(part for each in self._earmarked.values() for part in each.open_parts)
        for victim in sorted(self._queue.yielding.values(), key=lambda each: each.order.precedence):
            if not victim.intent and self._slots.withhold(victim.open_parts):
                self._queue.resume_victim(victim)

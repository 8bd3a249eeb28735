"""Taking slots from batch work for interactive jobs, inside the pilots, and giving them back.

Only `Attempt.yields_to` is stored. Each round resumes what has room again, so a restart forgets no victim.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Collection, Sequence

from jss.model import Attempt
from jss.scheduling.changes import Ledger
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.pilots import Pool
from jss.scheduling.slots import Slots

_MOST_TRIES = 2000


class Preemption:
    """For one round of placement."""

    def __init__(self, ledger: Ledger, pool: Pool, queue: JobQueue, slots: Slots) -> None:
        self._ledger = ledger
        self._pool = pool
        self._queue = queue
        self._slots = slots
        self._earmarked: dict[int, Attempt] = {}

    def victims(self, sites: Collection[str], fits: Callable[[], bool]) -> list[Attempt] | None:
        """The fewest, and of those the cheapest, without whom `fits` holds; None if even all would not do."""
        pilots = (pilot for pilot in self._pool.pilots.values() if pilot.record.site in sites)
        found = (self._queue.attempts[number] for number in {number for pilot in pilots for number in pilot.attempts})
        candidates = sorted(filter(self._can_yield, found), key=lambda each: (self._cost([each]), -each.id))

        def enough(chosen: Sequence[Attempt]) -> bool:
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
        candidates: list[Attempt], sites: Collection[str], enough: Callable[[Sequence[Attempt]], bool]
    ) -> list[Attempt]:
        """The widest until there are enough, less those that then prove to be spare."""
        widest = sorted(candidates, key=lambda each: -sum(part.cpus for part in each.open_parts if part.site in sites))
        chosen = widest[: bisect.bisect_left(range(len(widest) + 1), True, key=lambda count: enough(widest[:count]))]
        for victim in reversed(chosen.copy()):
            if enough(others := [each for each in chosen if each is not victim]):
                chosen = others
        return chosen

    def _can_yield(self, attempt: Attempt) -> bool:
        """A parallel job yields as a whole, so all its pilots must be listening, and its ranks started."""
        if attempt.yields_to or attempt.intent or attempt.id in self._earmarked:
            return False
        heard = all(self._pool.pilots[part.pilot].connected for part in attempt.open_parts)
        return heard and attempt.order.work.description.preemptible and (attempt.started or not attempt.parallel)

    def _cost(self, victims: Sequence[Attempt]) -> tuple[int, int, float, int]:
        """Jobs that stand still anyway cost nothing. Then priority counts, then work thrown away, then CPUs."""
        busy = [each for each in victims if each.started and not each.paused]
        lost = (each.cpus * (self._ledger.now.wall - each.started_at + 1) for each in busy if each.is_requeued)
        priority = sum(each.order.work.description.priority for each in busy)
        return len(busy), priority, sum(lost), sum(each.cpus for each in busy)

    def evict(self, victims: list[Attempt], interactive: Attempt) -> None:
        self._slots.lend(victims)
        for victim in victims:
            self._queue.make_way(victim, interactive)

    def earmark(self, victims: list[Attempt]) -> None:
        """Count on their slots for a claim whose job has yet to come. They are not touched."""
        self._slots.lend(victims)
        self._earmarked |= {victim.id: victim for victim in victims}

    def restore(self) -> None:
        """After the interactive jobs have had their turn: no batch job gets a victim's slots before the victim."""
        self._slots.withhold(part for each in self._earmarked.values() for part in each.open_parts)
        for victim in sorted(self._queue.yielding.values(), key=lambda each: each.order.precedence):
            if not victim.intent and self._slots.withhold(victim.open_parts):
                self._queue.take_back(victim)

"""Waiting sequential attempts, in lanes of equal needs.

A round of placement looks only at the heads of the lanes, however long the queue.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from jss.model import Attempt, Shape
from muster.priority_queue import PriorityQueue


@dataclass(slots=True)
class Lane:
    sites: tuple[str, ...]
    shape: Shape
    line: PriorityQueue[Attempt] = field(default_factory=PriorityQueue)
    deserted_since: float | None = None
    """Since when none of its sites has had a pilot."""


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[tuple[tuple[str, ...], Shape], Lane] = {}

    def __iter__(self) -> Iterator[Lane]:
        return iter(self._lanes.values())

    def add(self, attempt: Attempt) -> None:
        if not attempt.parallel:  # That waits in its claim.
            key = _key(attempt)
            lane = self._lanes.get(key) or self._lanes.setdefault(key, Lane(*key))
            lane.line.add(attempt.id, attempt.order.precedence, attempt)

    def discard(self, attempt: Attempt) -> None:
        if lane := self._lanes.get(key := _key(attempt)):
            lane.line.discard(attempt.id)
            if not lane.line:
                del self._lanes[key]


def _key(attempt: Attempt) -> tuple[tuple[str, ...], Shape]:
    job = attempt.order.work.description
    return attempt.order.sites, Shape(job.cpus, job.wall_time, job.whole_nodes, job.gpus)

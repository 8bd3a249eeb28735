"""Waiting sequential dispatches, in lanes of equal needs.

A round of placement looks only at the heads of the lanes, however long the queue.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from jss.model import Dispatch
from jss.resources import Resources
from muster.priority_queue import PriorityQueue


@dataclass(slots=True)
class Lane:
    sites: tuple[str, ...]
    need: Resources
    line: PriorityQueue[Dispatch] = field(default_factory=PriorityQueue)
    behind: int = 0
    """How many members of ranges wait behind those in the line."""
    waiting_since: float | None = None
    no_pilot_since: float | None = None
    """Since when none of its sites has had a pilot."""

    @property
    def size(self) -> int:
        return len(self.line) + self.behind


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[tuple[tuple[str, ...], Resources], Lane] = {}
        self._lane_of: dict[int, tuple[Lane, int]] = {}

    def __iter__(self) -> Iterator[Lane]:
        return iter(self._lanes.values())

    def add(self, dispatch: Dispatch) -> None:
        if not dispatch.parallel:  # A parallel job waits in its claim.
            key = _key(dispatch)
            lane = self._lanes.get(key) or self._lanes.setdefault(key, Lane(*key))
            lane.line.add(dispatch.id, dispatch.order.precedence, dispatch)
            self._lane_of[dispatch.id] = lane, 0

    def set_behind(self, head: int, count: int) -> None:
        if found := self._lane_of.get(head):
            lane, before = found
            lane.behind += count - before
            self._lane_of[head] = lane, count

    def discard(self, dispatch: Dispatch) -> None:
        if found := self._lane_of.pop(dispatch.id, None):
            lane, behind = found
            lane.behind -= behind
            lane.line.discard(dispatch.id)
            if not lane.line:
                del self._lanes[lane.sites, lane.need]


def _key(dispatch: Dispatch) -> tuple[tuple[str, ...], Resources]:
    order, job = dispatch.order, dispatch.order.work.description
    need = Resources.of_job(job)
    is_first_try = order.attempt == 1 and (order.repeatable or job.interactive)
    return order.sites, need if is_first_try or need.seconds else need._replace(may_be_cut_off=False)

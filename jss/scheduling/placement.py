"""One round of placement: waiting work meets free slots, in order of precedence."""

import heapq
from collections.abc import Iterable

from jss.model import Claim
from jss.scheduling import warm_pilots
from jss.scheduling.changes import Tick
from jss.scheduling.claims import LAPSED, Claims
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.lanes import Lane
from jss.scheduling.pilots import PilotPool
from jss.scheduling.preemption import Preemption
from jss.scheduling.slots import Slots
from muster.messages.jss import INTERACTIVE, Outcome, ReservedSlots

_LONG_LANE = 16
"""Work is sent ahead only from a lane this long, so a few jobs keep their order and spread evenly."""


def place(
    tick: Tick, pool: PilotPool, queue: JobQueue, claims: Claims, reservations: tuple[ReservedSlots, ...] | None
) -> None:
    for pilot in pool.pilots.values():
        if pilot.dispatches and not pilot.connected:
            queue.review_silence(pilot)
        if pilot.dispatches and pilot.record.config.lease:
            queue.review_lease(pilot, pilot.record.config.lease)
    for lane in list(queue.lanes):
        _drop_lapsed(lane, pool, queue, tick)
    slots = Slots(pool, tick)
    warm_pilots.prepare(reservations, pool, slots, tick)
    preemption = Preemption(tick, pool, queue, slots)
    entries: list[Lane | Claim] = [*claims.open.values(), *queue.lanes]
    heap = [(_precedence(entry), number) for number, entry in enumerate(entries)]
    heapq.heapify(heap)

    # Interactive work that can start now does. The rest holds no slot of a victim, whose GPUs it may need.
    blocked = []
    while heap and heap[0][0][0] == INTERACTIVE:
        item = heapq.heappop(heap)
        entry = entries[item[1]]
        if isinstance(entry, Claim):
            if not claims.fill(entry, slots, preemption):
                blocked.append(item)
        elif not _place_head(entry, slots, queue, preemption):
            blocked.append(item)
        elif _drop_lapsed(entry, pool, queue, tick):
            heapq.heappush(heap, (_precedence(entry), item[1]))
    preemption.restore()
    for item in blocked:
        heapq.heappush(heap, item)

    while heap:
        _, number = heapq.heappop(heap)
        entry = entries[number]
        if isinstance(entry, Claim):
            if not claims.fill(entry, slots):
                claims.wait(entry, slots)
                _recall_for(entry, (name for each in entry.order.sets for name in each.resources), slots, queue)
        elif not _place_head(entry, slots, queue):
            _recall_for(entry, entry.sites, slots, queue)
            _wait(entry, slots, queue, tick)
        elif _drop_lapsed(entry, pool, queue, tick):
            heapq.heappush(heap, (_precedence(entry), number))
    pool.trim(slots.surplus())


def _precedence(entry: Lane | Claim) -> tuple[int, float]:
    return (entry if isinstance(entry, Claim) else entry.line.first()).order.precedence


def _drop_lapsed(lane: Lane, pool: PilotPool, queue: JobQueue, tick: Tick) -> bool:
    """Withdraw jobs at the head of a lane whose leases have lapsed. Returns whether any job is left."""
    while lane.line and (limit := (dispatch := lane.line.first()).order.start_by) and tick.passed(limit):
        pool.keep_places(dispatch.order.uri, lane.sites)
        queue.abandon(dispatch, Outcome.WITHDRAWN, reason=LAPSED)
    return bool(lane.line)


def _place_head(lane: Lane, slots: Slots, queue: JobQueue, preemption: Preemption | None = None) -> bool:
    dispatch = lane.line.first()
    pilot = slots.take_one(lane.sites, lane.shape)

    def fits() -> bool:
        return any(slots.free_units(site, lane.shape) for site in lane.sites)

    if preemption and not pilot and (victims := preemption.victims(lane.sites, fits)):
        preemption.evict(victims, dispatch)
        pilot = slots.take_one(lane.sites, lane.shape)
    # If a node dies it cannot be known whether work sent ahead had started, so it must be safe to repeat.
    ahead = (
        not pilot
        and lane.shape.cpus == 1
        and not (lane.shape.whole or lane.shape.gpus or dispatch.order.precedence[0] == INTERACTIVE)
        and dispatch.order.repeatable
        and not dispatch.order.start_by
        and len(lane.line) >= _LONG_LANE
    )
    if ahead and (pilot := slots.take_ahead(lane.sites, lane.shape)):
        last = queue.dispatches[next(reversed(pilot.given_at))]
        if dispatch.order.precedence < last.order.precedence:  # A pilot starts its jobs in the order that they came.
            queue.recall_behind(pilot, dispatch.order.precedence)
    if pilot:
        queue.assign(dispatch, [(pilot, lane.shape.cpus)], ahead=ahead)
    return pilot is not None


def _recall_for(entry: Lane | Claim, sites: Iterable[str], slots: Slots, queue: JobQueue) -> None:
    for pilot in slots.with_work_ahead(dict.fromkeys(sites)):
        queue.recall_behind(pilot, _precedence(entry))


def _wait(lane: Lane, slots: Slots, queue: JobQueue, tick: Tick) -> None:
    slots.wait_at(lane.sites, lane.shape)
    uncovered = len(lane.line)
    for site in lane.sites:
        uncovered -= slots.call_for(site, uncovered, lane.shape)
    if slots.has_pilot(lane.sites):
        lane.no_pilot_since = None
        return
    lane.no_pilot_since = lane.no_pilot_since or tick.now.steady
    while lane.line and (timeout := lane.line.first().order.timeout) and tick.reached(lane.no_pilot_since + timeout):
        reason = f"no pilot came from {', '.join(lane.sites)} within {timeout:g} s"
        queue.abandon(lane.line.first(), Outcome.UNALLOCATED, reason=reason, silent=lane.sites)

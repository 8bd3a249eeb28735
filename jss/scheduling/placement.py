"""One round of placement: waiting work meets free slots, in order of precedence."""

import heapq
from collections.abc import Callable, Iterable
from functools import partial

from jss.model import Claim
from jss.scheduling import oversize, warm_pilots
from jss.scheduling.calls import Call
from jss.scheduling.changes import Tick
from jss.scheduling.claims import LAPSED, Claims
from jss.scheduling.demand import Demand
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.lanes import Lane
from jss.scheduling.pilots import PilotPool
from jss.scheduling.preemption import Preemption
from jss.scheduling.slots import Slots
from muster.messages.jss import INTERACTIVE, Outcome, Precedence, ReservedSlots

_LONG_LANE = 16
"""Work is sent ahead only from a lane this long, so a few jobs keep their order and spread evenly."""
_BRIEF = 30.0
_HEAD_START = 1e9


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
    oversize.mark(pool, list(queue.lanes), claims.open.values())
    slots = Slots(pool, tick)
    preemption = Preemption(tick, pool, queue, slots)
    entries: list[Lane | Claim] = [*claims.open.values(), *queue.lanes]
    precedence = _gpu_work_first(entries, pool)
    heap = [(precedence(entry), number) for number, entry in enumerate(entries)]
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

    calls: list[Call] = []
    while heap:
        _, number = heapq.heappop(heap)
        entry = entries[number]
        if isinstance(entry, Claim):
            if not claims.fill(entry, slots):
                calls += claims.wait(entry, slots)
                _recall_for(entry, (name for each in entry.order.sets for name in each.resources), slots, queue)
        elif not (_place_head(entry, slots, queue) or _place_on_idle_gpus(entry, slots, queue, preemption)):
            _recall_for(entry, entry.sites, slots, queue)
            calls.append(_wait(entry, slots, queue, tick))
        elif _drop_lapsed(entry, pool, queue, tick):
            heapq.heappush(heap, (precedence(entry), number))
    queue.dependencies.send_followers({site for call in calls for site in call.sites})
    _provision(calls, reservations, pool, tick)


def _provision(calls: list[Call], reservations: tuple[ReservedSlots, ...] | None, pool: PilotPool, tick: Tick) -> None:
    """A batch system's reservation comes before the waiting work, and warm pilots before its backlog."""
    kept, demand = warm_pilots.wanted(reservations, pool, tick), Demand(calls, pool, tick)
    for (name, reservation), cpus in kept.items():
        if reservation:
            warm_pilots.keep(pool.sites[name], reservation, cpus, demand.quota)
    demand.serve_unserved()
    for (name, reservation), cpus in kept.items():
        if not reservation:
            warm_pilots.keep(pool.sites[name], "", cpus, demand.quota)
    demand.serve_backlogs()
    pool.trim(demand.wanted)


def _gpu_work_first(entries: list[Lane | Claim], pool: PilotPool) -> Callable[[Lane | Claim], Precedence]:
    """GPU work overtakes CPU work, but for that which needs most of a pilot or several, and might never start."""
    if not any(map(_wants_gpus, entries)):
        return _precedence

    def is_wide(lane: Lane) -> bool:
        widest = max((pool.sites[name].cpus for name in lane.sites if name in pool.sites), default=0)
        return lane.need.whole or lane.need.cpus > max(widest // 2, 1)

    wide = [
        _precedence(each) for each in entries if not _wants_gpus(each) and (isinstance(each, Claim) or is_wide(each))
    ]

    def precedence(entry: Lane | Claim) -> Precedence:
        own = _precedence(entry)
        may_overtake = _wants_gpus(entry) and not any(other < own for other in wide)
        return (own[0], own[1] - _HEAD_START) if may_overtake else own

    return precedence


def _wants_gpus(entry: Lane | Claim) -> bool:
    return bool(entry.order.gpus_each if isinstance(entry, Claim) else entry.need.gpus)


def _precedence(entry: Lane | Claim) -> Precedence:
    return (entry if isinstance(entry, Claim) else entry.line.first()).order.precedence


def _drop_lapsed(lane: Lane, pool: PilotPool, queue: JobQueue, tick: Tick) -> bool:
    """Withdraw jobs at the head of a lane whose leases have lapsed. Returns whether any job is left."""
    while lane.line and (limit := (dispatch := lane.line.first()).order.start_by) and tick.passed(limit):
        pool.keep_places(dispatch.order.uri, lane.sites)
        queue.abandon(dispatch, Outcome.WITHDRAWN, reason=LAPSED)
    return bool(lane.line)


def _place_head(lane: Lane, slots: Slots, queue: JobQueue, preemption: Preemption | None = None) -> bool:
    dispatch = lane.line.first()
    pilot = slots.take_one(lane.sites, lane.need)
    if preemption and not pilot and (victims := preemption.victims(lane.sites, partial(_fits, lane, slots))):
        preemption.evict(victims, dispatch)
        pilot = slots.take_one(lane.sites, lane.need)
    # If a node dies it cannot be known whether work sent ahead had started, so it must be safe to repeat.
    may_go_ahead = (
        lane.need.cpus == 1
        and not (lane.need.whole or lane.need.gpus or dispatch.order.precedence[0] == INTERACTIVE)
        and dispatch.order.repeatable
        and not dispatch.order.start_by
        and lane.size >= _LONG_LANE
    )
    ahead = may_go_ahead and not pilot
    pilot = slots.take_ahead(lane.sites, lane.need) if ahead else pilot
    if pilot and ahead and dispatch.order.precedence < queue.precedence(next(reversed(pilot.given_at))):
        queue.recall_behind(pilot, dispatch.order.precedence)  # A pilot starts its jobs in the order that they came.
    if pilot:
        most = lane.size - _LONG_LANE if may_go_ahead and not slots.is_contested(pilot.record.site) else 0
        if more := queue.assign(dispatch, [(pilot, lane.need.cpus)], ahead=ahead, most_behind=most):
            slots.take_more(pilot, lane.need, more)
    return pilot is not None


def _fits(lane: Lane, slots: Slots) -> bool:
    return any(slots.can_start(pilot, lane.need) for site in lane.sites for pilot in slots.usable(site, lane.need))


def _place_on_idle_gpus(lane: Lane, slots: Slots, queue: JobQueue, preemption: Preemption) -> bool:
    """On a machine whose CPUs are all taken by CPU work."""
    if not (lane.need.gpus and slots.has_idle_gpus(lane.sites, lane.need)):
        return False
    may_take = partial(preemption.yields_to_gpu_job, lane.line.first())
    if not (victims := preemption.victims(lane.sites, partial(_fits, lane, slots), may_take)):
        return False
    preemption.evict(victims, lane.line.first())
    return _place_head(lane, slots, queue)


def _recall_for(entry: Lane | Claim, sites: Iterable[str], slots: Slots, queue: JobQueue) -> None:
    for pilot in slots.with_work_ahead(dict.fromkeys(sites)):
        queue.recall_behind(pilot, _precedence(entry))


def _wait(lane: Lane, slots: Slots, queue: JobQueue, tick: Tick) -> Call:
    slots.wait_at(lane.sites, lane.need)
    is_served = slots.has_suiting(lane.sites, lane.need)
    call = Call(lane.sites, lane.need, lane.size, lacking=0 if is_served else 1)
    lane.waiting_since = lane.waiting_since or tick.now.steady
    call.may_be_brief = (lane.need.seconds or 0) < _BRIEF and not tick.reached(lane.waiting_since + _BRIEF)
    if slots.has_pilot(lane.sites):
        lane.no_pilot_since = None
        return call
    lane.no_pilot_since = lane.no_pilot_since or tick.now.steady
    while lane.line and (timeout := lane.line.first().order.timeout) and tick.reached(lane.no_pilot_since + timeout):
        reason = f"no pilot came from {', '.join(lane.sites)} within {timeout:g} s"
        queue.abandon(lane.line.first(), Outcome.UNALLOCATED, reason=reason, silent=lane.sites)
    return call

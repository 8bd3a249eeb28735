"""Large allocations that have emptied take no small work, which would keep them for as long as it runs."""

from collections.abc import Collection

from jss.model import Claim, Pilot, PilotState
from jss.resources import NOTHING, Capacity
from jss.scheduling.lanes import Lane
from jss.scheduling.pilots import PilotPool
from muster.messages.jss import INTERACTIVE

_MANY_CPUS, _MUCH_MEMORY_PER_CPU = 8, 16_384
_ENOUGH = 0.25
"""The share of a large allocation that the waiting work must fill."""


def mark(pool: PilotPool, lanes: Collection[Lane], claims: Collection[Claim]) -> None:
    claimed = {name for claim in claims for each in claim.order.sets for name in each.resources}
    for pilot in pool.pilots.values():
        pilot.is_oversized = False
    if not lanes or all(site.offers[0].is_fixed for site in pool.sites.values()):
        return
    for group in pool.allocations():
        is_free = not any(each.dispatches or each.kept or each.record.reservation for each in group)
        if (
            is_free
            and pool.current(group[0])
            and group[0].record.site not in claimed
            and _is_wasted(pool, group, lanes)
        ):
            for pilot in group:
                pilot.is_oversized = True


def _is_wasted(pool: PilotPool, group: list[Pilot], lanes: Collection[Lane]) -> bool:
    first, site = group[0], pool.sites[group[0].record.site]
    size, has_nodes_to_spare = first.record.size, len(group) > site.config.nodes_per_job
    cpus, memory = len(group) * first.cpus, size.memory or 0
    has_much_memory = memory > _MUCH_MEMORY_PER_CPU * first.cpus and not (site.config.memory or size.exclusive)
    # A new pilot may have been given room for work to come. Were it turned down, the same would be asked for again.
    is_new = first.fresh or first.record.state is PilotState.QUEUED
    if not size.node_type or site.record.refused or (is_new and not (has_nodes_to_spare or size.exclusive)):
        return False
    if cpus <= _MANY_CPUS and not has_much_memory:
        return False
    load = NOTHING
    for lane in (each for each in lanes if site.name in each.sites and pool.suits(first, each.need)):
        has_smaller = has_nodes_to_spare or has_much_memory
        has_smaller |= not all(each.has_fixed_cpus for each in site.offers_for(lane.need))
        if not has_smaller or lane.line.first().order.precedence[0] == INTERACTIVE:
            return False
        share = first.capacity if lane.need.whole else lane.need.stated
        load = load.plus(share, min(lane.size, len(group) * lane.need.fit_in(first.capacity)))
    whole = Capacity(0 if has_much_memory else cpus, len(group) * memory, len(group) * size.gpus)
    return not any(has and used >= _ENOUGH * has for used, has in zip(load, whole, strict=True))

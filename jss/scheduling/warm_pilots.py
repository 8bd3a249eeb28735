"""Pilots that are kept with no work in sight: those of a site's `warm` setting, and those for reservations."""

from collections import Counter

from jss.model import Pilot, PilotState, Site
from jss.resources import Resources, Size
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from jss.scheduling.quota import Quota
from muster.messages.jss import ReservedSlots

_LEAD, _LEAD_IN_A_QUEUE = 60.0, 900.0
_WARM_CPUS = 8


def wanted(reservations: tuple[ReservedSlots, ...] | None, pool: PilotPool, tick: Tick) -> Counter[tuple[str, str]]:
    """The CPUs to keep, by site and the batch system's reservation. `reservations` is None until a client has said."""
    cpus: Counter[tuple[str, str]] = Counter()
    for each in reservations or ():
        site = pool.sites.get(each.site)
        if site and not tick.passed(each.end) and tick.passed(each.start - _lead(site)):
            cpus[site.name, each.site_reservation] += each.cpus
    for site in pool.sites.values():
        if site.config.warm:
            cpus[site.name, ""] = max(cpus[site.name, ""], site.config.warm * _size(site, _WARM_CPUS).cpus)
    for pilot in pool.pilots.values() if reservations is not None else ():
        record = pilot.record
        if record.reservation and (record.site, record.reservation) not in cpus and pool.current(pilot):
            pool.drain(pilot)  # Its batch system will end it with the reservation.
    return cpus


def keep(site: Site, reservation: str, cpus: int, quota: Quota) -> None:
    for pilot in sorted(quota.present(site), key=lambda pilot: pilot.record.reservation != reservation):
        if cpus > 0 and not pilot.kept and _counts(pilot, reservation):
            pilot.kept, cpus = True, cpus - pilot.cpus
    most = _WARM_CPUS if site.config.warm and not reservation else cpus
    while cpus > 0 and (asked := quota.ask_for(site, _size(site, min(cpus, most)), reservation=reservation)):
        for pilot in asked:
            pilot.kept, cpus = True, cpus - pilot.cpus


def _size(site: Site, cpus: int) -> Size:
    need = Resources()
    offer = min(site.offers_for(need), key=lambda each: each.nodes.exclusive)
    return offer.size(offer.share(need).times(min(cpus, offer.most.cpus)), offer.walltime(need))


def _lead(site: Site) -> float:
    default = _LEAD_IN_A_QUEUE if site.traits.queues else _LEAD
    return default if site.config.reservation_lead is None else site.config.reservation_lead


def _counts(pilot: Pilot, reservation: str) -> bool:
    """A pilot that waits in the ordinary queue is no substitute for one in the site's reservation."""
    record = pilot.record
    return not record.size.is_for_gpu_jobs and (record.state is PilotState.RUNNING or record.reservation == reservation)

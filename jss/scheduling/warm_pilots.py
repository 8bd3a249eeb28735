"""Pilots that are kept with no work in sight: those of a site's `warm` setting, and those for reservations."""

from collections import Counter

from jss.model import Pilot, PilotState, Site
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from jss.scheduling.slots import Slots
from muster.messages.jss import ReservedSlots

_LEAD, _LEAD_IN_A_QUEUE = 60.0, 900.0


def prepare(reservations: tuple[ReservedSlots, ...] | None, pool: PilotPool, slots: Slots, tick: Tick) -> None:
    """`reservations` is None until a client has said what it expects."""
    wanted: Counter[tuple[str, str]] = Counter()
    for each in reservations or ():
        site = pool.sites.get(each.site)
        if site and not tick.passed(each.end) and tick.passed(each.start - _lead(site)):
            wanted[site.name, each.site_reservation] += each.cpus
    for site in pool.sites.values():
        if site.config.warm:
            wanted[site.name, ""] = max(wanted[site.name, ""], site.config.warm * site.cpus)
    for pilot in pool.pilots.values() if reservations is not None else ():
        record = pilot.record
        if record.reservation and (record.site, record.reservation) not in wanted and pool.current(pilot):
            pool.drain(pilot)  # Its batch system will end it with the reservation.
    for (name, reservation), cpus in sorted(wanted.items(), key=lambda item: not item[0][1]):
        candidates = (pilot for pilot in pool.pilots.values() if pilot.record.site == name and pool.current(pilot))
        for pilot in sorted(candidates, key=lambda pilot: pilot.record.reservation != reservation):
            if cpus > 0 and not pilot.kept and _counts(pilot, reservation):
                pilot.kept, cpus = True, cpus - pilot.cpus
        while cpus > 0 and (asked := slots.ask_for(pool.sites[name], reservation)):
            for pilot in asked:
                pilot.kept, cpus = True, cpus - pilot.cpus


def _lead(site: Site) -> float:
    default = _LEAD_IN_A_QUEUE if site.traits.queues else _LEAD
    return default if site.config.reservation_lead is None else site.config.reservation_lead


def _counts(pilot: Pilot, reservation: str) -> bool:
    """A pilot that waits in the ordinary queue is no substitute for one in the site's reservation."""
    queued = pilot.record.state is PilotState.QUEUED and pilot.record.reservation == reservation
    return queued or pilot.record.state is PilotState.RUNNING

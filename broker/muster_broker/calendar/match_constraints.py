"""What the calendar adds to a match: where the job may run, and what it must lease first."""

import time
from dataclasses import replace

from muster.errors import BrokerAway
from muster.messages.broker import Demand, Matches
from muster.messages.calendar import ListReservations, Place, Reservation, private_site
from muster.messages.federation import Identity
from muster_broker.calendar.handlers import CalendarHandlers, owning_broker_of
from muster_broker.calendar.model import no_reservation
from muster_broker.information.announcements import FREE_CPUS, Announcement, Resource


class MatchConstraints:
    """Made on the event loop. `narrow` and `complete` change nothing shared, so a thread may call them."""

    def __init__(self, calendar: CalendarHandlers, member: Identity, own: Announcement, demand: Demand) -> None:
        self.refusal: Matches | None = None
        self._calendar, self._member, self._demand = calendar, member, demand
        directory, now = calendar.directory, time.time()
        reserved = {name for each in calendar.state.open_reservations(now) for name in each.needs}
        # A site that is its member's alone needs a lease only while it is reserved.
        sites = own.resources if demand.reservation or any(map(private_site, reserved)) else own.logins
        self._places = {site.name: directory.place_of_site(member, site) for site in sites}
        self._leased = {
            site: place
            for site, place in self._places.items()
            if place.resource in reserved or not private_site(place.resource)
        }
        self._sizes = {site: directory.capacity(place.resource) for site, place in self._leased.items()}
        self._used = calendar.state.in_use() if self._leased else None
        self._owning_broker = demand.reservation and (owning_broker_of(demand.reservation) or directory.here)
        self._unique: dict[str, Place] = {}
        self._reserved: dict[str, int] = {}
        """The CPUs of the job's reservation, by site."""
        for name, count in demand.unique:
            self._find_unique(name, count)

    def _find_unique(self, name: str, count: int) -> None:
        directory = self._calendar.directory
        place = directory.unique_place(name)
        if isinstance(place, str):
            self.refusal = Matches([], place, hopeless=True, oversized=True)
        elif (size := directory.capacity(name)) and count > size:
            self.refusal = Matches([], f"it needs {count} of {name}, which has {size}", hopeless=True, oversized=True)
        elif directory.is_here(place.owning_broker) and (denial := directory.denial(self._member, name)):
            self.refusal = Matches([], denial, hopeless=True)
        else:
            self._unique[name] = place

    async def find_reservation(self) -> None:
        if not (name := self._demand.reservation):
            return
        try:
            found = (await self._calendar.reservations(self._member, ListReservations(name))).reservations
        except BrokerAway as error:
            self.refusal = Matches([], f"its reservation cannot be looked up: {error}")
            return
        if found and found[0].state in ("pending", "active"):
            self._confine(found[0])
            return
        why = no_reservation(name)
        if found:
            why = f"its reservation, {name}, {'was' if found[0].state == 'cancelled' else 'has'} {found[0].state}"
        self.refusal = Matches([], why, hopeless=True, oversized=True, void=True)

    def _confine(self, reservation: Reservation) -> None:
        amounts = reservation.resources
        self._reserved = {
            site: amounts[each.resource] for site, each in self._places.items() if each.resource in amounts
        }
        for name, count in self._demand.unique:
            if count > amounts.get(name, count):
                why = f"it needs {count} of {name}, and its reservation has {amounts[name]}"
                self.refusal = Matches([], why, hopeless=True, oversized=True)

    def narrow(self, resources: list[Resource]) -> list[Resource]:
        """Each site with no more CPUs than could be leased there."""
        return list(map(self._narrowed, resources)) if self._leased else resources

    def narrow_others(self, published: list[Resource]) -> list[Resource]:
        """As `narrow`, for resources that the member has no site for."""
        return self.narrow(published) if self._reserved else published

    def _narrowed(self, site: Resource) -> Resource:
        if self._reserved and not (site.usable and site.name in self._reserved):
            return replace(site, barred=site.barred or f"it is not in the reservation {self._demand.reservation}")
        if not site.usable or not (size := self._reserved.get(site.name) or self._sizes.get(site.name)):
            return site
        taken = self._used[self._leased[site.name].resource] if self._used and not self._reserved else 0
        free = min(site.count("FreeCPUs"), max(size - taken, 0))
        return site.with_values({"TotalCPUs": min(site.count("TotalCPUs"), size), **dict.fromkeys(FREE_CPUS, free)})

    def complete(self, matches: Matches) -> Matches:
        matches.leased, matches.unique, matches.owning_broker = self._leased, self._unique, self._owning_broker
        return matches

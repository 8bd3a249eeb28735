"""What there is to lease: each resource's home and size, and who may have it."""

import difflib
import time
from collections.abc import Iterable

from muster.errors import Refused
from muster.messages.calendar import Place, private_resource, private_site
from muster.messages.federation import Identity
from muster_broker.context import Office
from muster_broker.federation import Federation
from muster_broker.information import member_view
from muster_broker.information.announcements import Information, Resource
from muster_broker.information.sources import Harvest


class Directory:
    def __init__(self, office: Office, federation: Federation, information: Information, harvest: Harvest) -> None:
        self._office = office
        self._federation = federation
        self._information = information
        self._harvest = harvest
        self._sizes: dict[str, int] = {}
        """Of private sites, as their members last announced them."""

    @property
    def here(self) -> str:
        """The name of this home. A private broker has none."""
        return self._federation.name if self._office.shared else ""

    def is_here(self, owning_broker: str) -> bool:
        return owning_broker in ("", self._federation.name)

    def is_unique(self, name: str) -> bool:
        return name in self._office.settings.broker.unique

    def place(self, name: str) -> Place | None:
        """Of a resource that a broker's settings declare."""
        offer = self._federation.offers().get(name)
        return Place(name, self.here if self.is_here(offer.owning_broker) else offer.owning_broker) if offer else None

    def place_of_site(self, member: Identity, site: Resource) -> Place:
        """A broker with no peers is the home of every computing element, declared or not."""
        if site.ce and (place := self.place(site.ce)):
            return place
        if site.ce and self._office.shared and not self._federation.has_peers:
            return Place(site.ce, self.here)
        name = private_resource(member.name, site.name)
        self._sizes[name] = site.count("TotalCPUs")
        return Place(name, self.here)

    def resolve(self, member: Identity, name: str) -> Place:
        """A name as a user gives it."""
        sites = self._information.latest(member.key, time.monotonic())
        if site := next((each for each in sites if name == each.name), None) or next(
            (each for each in sites if name == each.ce), None
        ):
            return self.place_of_site(member, site)
        if place := self.place(name):
            return place
        raise Refused(
            self.unknown(name, "site or resource", [*(each.name for each in sites), *self._federation.offers()])
        )

    def busy_sites(self, member: Identity, needs: dict[str, int]) -> list[str]:
        """Those of a member's own, whose jobs have no leases for the calendar to count."""
        wanted = {private_site(name): amount for name, amount in needs.items()}
        sites = self._information.latest(member.key, time.monotonic())
        return [site.name for site in sites if site.count("FreeCPUs") < wanted.get(site.name, 0)]

    def undeclared(self, in_use: Iterable[str]) -> list[str]:
        names = {*in_use, *self._information.computing_elements()} - self._federation.offers().keys()
        return [] if self._federation.has_peers else sorted(name for name in names if not private_site(name))

    def unique_place(self, name: str) -> Place | str:
        """Or why there is none."""
        names = [offer.name for offer in self._federation.offers().values() if offer.unique]
        return (name in names and self.place(name)) or self.unknown(name, "unique resource", names)

    @staticmethod
    def unknown(name: str, noun: str, known: list[str]) -> str:
        if close := difflib.get_close_matches(name, known, n=1):
            return f'there is no {noun} "{name}"; did you mean "{close[0]}"?'
        advice = f"there are {', '.join(known[:20])}" if known else "a broker's [broker.unique.NAME] declares one"
        return f'there is no {noun} "{name}"; {advice}'

    def capacity(self, name: str) -> int | None:
        settings = self._office.settings.broker
        if (offer := self._federation.offers().get(name)) and (offer.rivals or not self.is_here(offer.owning_broker)):
            return None
        if name in settings.unique:
            return settings.unique[name].count
        if name in settings.shared and settings.shared[name].cpus:
            return settings.shared[name].cpus
        if (published := self._harvest.resources().get(name)) and published.count("TotalCPUs"):
            return published.count("TotalCPUs")
        return self._sizes.get(name) if (size := self._information.size_of(name)) is None else size

    def denial(self, member: Identity, name: str) -> str:
        """Why this home will not lease a resource to a member; empty if it will."""
        settings = self._office.settings.broker
        if site := private_site(name):
            return "" if name == private_resource(member.name, site) else f"the site {site} is another member's"
        declared = settings.shared.get(name) or settings.unique.get(name)
        if not declared and (self._federation.has_peers or not self._office.shared):
            return f"this broker is not the home of {name}"
        welcome = {settings.vo, *(declared.vos if declared else ())}
        if member.key and settings.vo and not welcome & set(member.vos):
            return f"{name} is not shared with your VO"
        published = self._harvest.resources().get(name)
        return member_view.denial(published, member) if published else ""

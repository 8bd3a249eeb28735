"""What there is to lease: each resource's owning broker and size, and who may have it."""

import difflib
import time
from collections.abc import Iterable

from muster.errors import Refused
from muster.messages.calendar import Place, private_resource, private_site
from muster.messages.federation import Identity
from muster_broker.context import Context
from muster_broker.federation.handlers import Federation
from muster_broker.information import member_view
from muster_broker.information.announcements import Announcements, Resource
from muster_broker.information.sources import SourceReader


class ResourceDirectory:
    def __init__(
        self, context: Context, federation: Federation, announcements: Announcements, sources: SourceReader
    ) -> None:
        self._context = context
        self._federation = federation
        self._announcements = announcements
        self._sources = sources
        self._sizes: dict[str, int] = {}
        """The sizes of private sites, as their members last announced them."""

    @property
    def here(self) -> str:
        """This broker's name. A private broker has none."""
        return self._federation.name if self._context.shared else ""

    def is_here(self, owning_broker: str) -> bool:
        return owning_broker in ("", self._federation.name)

    def is_unique(self, name: str) -> bool:
        return name in self._context.settings.broker.unique

    def place(self, name: str) -> Place | None:
        """The place of a resource that some broker's settings declare."""
        offer = self._federation.offers().get(name)
        return Place(name, self.here if self.is_here(offer.owning_broker) else offer.owning_broker) if offer else None

    def place_of_site(self, member: Identity, site: Resource) -> Place:
        """A broker with no peers owns every computing element, declared or not."""
        if site.ce and (place := self.place(site.ce)):
            return place
        if site.ce and self._context.shared and not self._federation.has_peers:
            return Place(site.ce, self.here)
        name = private_resource(member.name, site.name)
        self._sizes[name] = site.count("TotalCPUs")
        return Place(name, self.here)

    def resolve(self, member: Identity, name: str) -> Place:
        """The place of a site or resource, by the name that a user gives it."""
        sites = self._announcements.latest(member.key, time.monotonic())
        by_name, by_ce = (each for each in sites if each.name == name), (each for each in sites if each.ce == name)
        if site := next(by_name, None) or next(by_ce, None):
            return self.place_of_site(member, site)
        if place := self.place(name):
            return place
        known = [*(each.name for each in sites), *self._federation.offers()]
        raise Refused(self.unknown(name, "site or resource", known))

    def busy_sites(self, member: Identity, needs: dict[str, int]) -> list[str]:
        """The member's own sites with too few CPUs free. Jobs there have no leases for the calendar to count."""
        wanted = {private_site(name): amount for name, amount in needs.items()}
        sites = self._announcements.latest(member.key, time.monotonic())
        return [site.name for site in sites if site.count("FreeCPUs") < wanted.get(site.name, 0)]

    def undeclared(self, in_use: Iterable[str]) -> list[str]:
        names = {*in_use, *self._announcements.computing_elements()} - self._federation.offers().keys()
        return [] if self._federation.has_peers else sorted(name for name in names if not private_site(name))

    def unique_place(self, name: str) -> Place | str:
        """The place of a unique resource, or why there is none."""
        names = [offer.name for offer in self._federation.offers().values() if offer.unique]
        return (name in names and self.place(name)) or self.unknown(name, "unique resource", names)

    @staticmethod
    def unknown(name: str, noun: str, known: list[str]) -> str:
        if close := difflib.get_close_matches(name, known, n=1):
            return f'there is no {noun} "{name}"; did you mean "{close[0]}"?'
        advice = f"there are {', '.join(known[:20])}" if known else "a broker's [broker.unique.NAME] declares one"
        return f'there is no {noun} "{name}"; {advice}'

    def capacity(self, name: str) -> int | None:
        settings = self._context.settings.broker
        if (offer := self._federation.offers().get(name)) and (offer.rivals or not self.is_here(offer.owning_broker)):
            return None
        if name in settings.unique:
            return settings.unique[name].count
        if name in settings.shared and settings.shared[name].cpus:
            return settings.shared[name].cpus
        if (published := self._sources.resources().get(name)) and published.count("TotalCPUs"):
            return published.count("TotalCPUs")
        return self._sizes.get(name) if (size := self._announcements.size_of(name)) is None else size

    def denial(self, member: Identity, name: str) -> str:
        """Why this broker will not lease a resource to a member; empty if it will."""
        settings = self._context.settings.broker
        if site := private_site(name):
            return "" if name == private_resource(member.name, site) else f"the site {site} is another member's"
        declared = settings.shared.get(name) or settings.unique.get(name)
        if not declared and (self._federation.has_peers or not self._context.shared):
            return f"this broker does not own {name}"
        welcome = {settings.vo, *(declared.vos if declared else ())}
        if member.key and settings.vo and not welcome & set(member.vos):
            return f"{name} is not shared with your VO"
        published = self._sources.resources().get(name)
        return member_view.denial(published, member) if published else ""

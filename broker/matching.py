"""Answering questions about resources: gathering all that bears on one, and handing it to the matchmaker."""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from broker.calendar import CalendarDesk, Terms
from broker.catalogue import Catalogue
from broker.federation import Federation
from broker.harvest import Harvest
from broker.information import Announcement, Information, Resource
from broker.matchmaking import Matchmaker
from broker.membership import Membership
from broker.office import Office
from broker.surroundings import Surroundings
from broker.tables import Tables
from broker.turns import Pace, Turns
from broker.views import Outlook
from muster.messages import broker as m
from muster.messages.federation import Identity
from muster.rpc.server import Handlers

T = TypeVar("T")


class Matching:
    def __init__(
        self,
        office: Office,
        membership: Membership,
        information: Information,
        harvest: Harvest,
        federation: Federation,
        catalogue: Catalogue,
        calendar: CalendarDesk,
    ) -> None:
        self._office = office
        self._membership = membership
        self._information = information
        self._harvest = harvest
        self._federation = federation
        self._catalogue = catalogue
        self._calendar = calendar
        self._turns = Turns()
        self._tables = Tables()
        self._edition = ""
        self._outlooks: dict[tuple[str, ...], Outlook] = {}
        """Of that edition, for the members of each combination of VOs."""

    def handlers(self) -> Handlers:
        return {m.Announce: self._announce, m.Match: self._match, m.Analyse: self._analyse, m.ListAds: self._list_ads}

    async def match(
        self, member: Identity, own: Announcement, demand: m.Demand, silent: Collection[str] = (), survey: bool = False
    ) -> m.Matches:
        def work(matchmaker: Matchmaker, resources: list[Resource], terms: Terms) -> m.Matches:
            matches = terms.refusal or terms.complete(matchmaker.match(resources, set(silent)))
            if survey:  # It is for showing, and the URLs of replicas may hold secrets.
                matches.analysis, matches.data = matchmaker.analyse(resources), None
            return matches

        return await self._consider(member, own, demand, work, survey)

    async def _consider(
        self,
        member: Identity,
        own: Announcement,
        demand: m.Demand,
        work: Callable[[Matchmaker, list[Resource], Terms], T],
        survey: bool = False,
    ) -> T:
        outlook, settings = await self._outlook(member), self._office.settings
        terms = Terms(self._calendar, member, own, demand)
        await terms.find_reservation()
        links = (*own.measured, *settings.links, *own.links)
        around = Surroundings(links, self._catalogue.locate(member, demand), settings.broker.storage)

        def in_turn(pace: Pace) -> T:
            resources = terms.narrow(outlook.sites(own, member, demand.vo))
            if demand.interactive:
                resources = _with_warm_pilots_first(resources, demand)
            if survey and (others := outlook.others(own, member, demand.vo)):
                resources = resources + terms.narrow_others(others)
            tabulate = partial(self._tables.of, (member.key, survey))
            return work(Matchmaker(demand, pace, around, tabulate), resources, terms)

        return await self._turns.take(member.key, in_turn, len(own.resources) + outlook.size * survey)

    async def _outlook(self, member: Identity) -> Outlook:
        await self._harvest.ready()
        if self._edition != self._office.edition:
            self._edition, self._outlooks = self._office.edition, {}
        if member.vos not in self._outlooks:
            self._outlooks[member.vos] = Outlook({**self._federation.resources(member), **self._harvest.resources()})
        return self._outlooks[member.vos]

    def _asker(self, edition: str) -> tuple[Identity, Announcement]:
        member = self._membership.current()
        return member, self._information.of(member.key, edition, time.monotonic())

    async def _announce(self, request: m.Announce) -> None:
        owner = self._membership.current().key
        resources = await self._turns.take(owner, lambda _: self._information.read(owner, request))
        self._information.announce(owner, request, resources, time.monotonic())

    async def _match(self, request: m.Match) -> m.Matches:
        return await self.match(*self._asker(request.edition), request.demand, request.silent, request.survey)

    async def _analyse(self, request: m.Analyse) -> m.Analysis:
        def work(matchmaker: Matchmaker, resources: list[Resource], terms: Terms) -> m.Analysis:
            return matchmaker.analyse(resources)

        return await self._consider(*self._asker(request.edition), request.demand, work)

    async def _list_ads(self, request: m.ListAds) -> dict[str, str]:
        member, own = self._asker(request.edition)
        outlook = await self._outlook(member)
        resources = await self._turns.take(
            member.key, lambda _: outlook.sites(own, member, "") + outlook.others(own, member, "")
        )
        return {resource.name: resource.text for resource in resources}


def _with_warm_pilots_first(resources: list[Resource], demand: m.Demand) -> list[Resource]:
    """What an interactive job can start on now is the user's pilots, busy or not, if they are enough for it."""
    if sum(each.count("ReadyCPUs") for each in resources) < demand.ranks * demand.cpus_each:
        return resources
    return [each.with_values({"FreeCPUs": each.count("ReadyCPUs")}) for each in resources]

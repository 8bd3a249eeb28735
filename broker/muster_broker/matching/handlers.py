"""Answering requests about resources: gathering all that bears on one, and handing it to the matchmaker."""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from muster.messages import broker as m
from muster.messages.federation import Identity
from muster.rpc.server import Handlers
from muster_broker.calendar.handlers import CalendarHandlers
from muster_broker.calendar.match_constraints import MatchConstraints
from muster_broker.context import Context
from muster_broker.federation.handlers import Federation
from muster_broker.information.announcements import Announcement, Announcements, Resource
from muster_broker.information.member_view import PublishedView
from muster_broker.information.sources import SourceReader
from muster_broker.matching.column_cache import ColumnCache
from muster_broker.matching.data_distance import Topology
from muster_broker.matching.executor import MemberExecutor, Pace
from muster_broker.matching.matchmaker import Matchmaker
from muster_broker.membership import Membership
from muster_broker.replicas.catalogue import Catalogue

T = TypeVar("T")


class Matching:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        announcements: Announcements,
        sources: SourceReader,
        federation: Federation,
        catalogue: Catalogue,
        calendar: CalendarHandlers,
    ) -> None:
        self._context = context
        self._membership = membership
        self._announcements = announcements
        self._sources = sources
        self._federation = federation
        self._catalogue = catalogue
        self._calendar = calendar
        self._executor = MemberExecutor()
        self._column_cache = ColumnCache()
        self._revision = ""
        self._views: dict[tuple[str, ...], PublishedView] = {}
        """The views of that revision, for the members of each combination of VOs."""

    def handlers(self) -> Handlers:
        return {m.Announce: self._announce, m.Match: self._match, m.Analyse: self._analyse, m.ListAds: self._list_ads}

    async def match(
        self, member: Identity, own: Announcement, demand: m.Demand, silent: Collection[str] = (), survey: bool = False
    ) -> m.Matches:
        def work(matchmaker: Matchmaker, resources: list[Resource], constraints: MatchConstraints) -> m.Matches:
            matches = constraints.refusal or constraints.complete(matchmaker.match(resources, set(silent)))
            if survey:  # The answer is shown to a person, and the URLs of replicas may hold secrets.
                matches.analysis, matches.data = matchmaker.analyse(resources), None
            return matches

        return await self._consider(member, own, demand, work, survey)

    async def _consider(
        self,
        member: Identity,
        own: Announcement,
        demand: m.Demand,
        work: Callable[[Matchmaker, list[Resource], MatchConstraints], T],
        survey: bool = False,
    ) -> T:
        view, settings = await self._view(member), self._context.settings
        constraints = MatchConstraints(self._calendar, member, own, demand)
        await constraints.find_reservation()
        links = (*own.measured, *settings.links, *own.links)
        topology = Topology(links, self._catalogue.locate(member, demand), settings.broker.storage)

        def in_thread(pace: Pace) -> T:
            resources = constraints.narrow(view.sites(own, member, demand.vo))
            if demand.interactive:
                resources = _with_warm_pilots_first(resources, demand)
            if survey and (others := view.others(own, member, demand.vo)):
                resources = resources + constraints.narrow_others(others)
            tabulate = partial(self._column_cache.of, (member.key, survey))
            return work(Matchmaker(demand, pace, topology, tabulate), resources, constraints)

        return await self._executor.run(member.key, in_thread, len(own.resources) + view.size * survey)

    async def _view(self, member: Identity) -> PublishedView:
        await self._sources.ready()
        if self._revision != self._context.revision:
            self._revision, self._views = self._context.revision, {}
        if member.vos not in self._views:
            self._views[member.vos] = PublishedView({**self._federation.resources(member), **self._sources.resources()})
        return self._views[member.vos]

    def _caller(self, revision: str) -> tuple[Identity, Announcement]:
        member = self._membership.current()
        return member, self._announcements.of(member.key, revision, time.monotonic())

    async def _announce(self, request: m.Announce) -> None:
        owner = self._membership.current().key
        resources = await self._executor.run(owner, lambda _: self._announcements.read(owner, request))
        self._announcements.announce(owner, request, resources, time.monotonic())

    async def _match(self, request: m.Match) -> m.Matches:
        return await self.match(*self._caller(request.revision), request.demand, request.silent, request.survey)

    async def _analyse(self, request: m.Analyse) -> m.Analysis:
        def work(matchmaker: Matchmaker, resources: list[Resource], constraints: MatchConstraints) -> m.Analysis:
            return matchmaker.analyse(resources)

        return await self._consider(*self._caller(request.revision), request.demand, work)

    async def _list_ads(self, request: m.ListAds) -> dict[str, str]:
        member, own = self._caller(request.revision)
        view = await self._view(member)
        resources = await self._executor.run(
            member.key, lambda _: view.sites(own, member, "") + view.others(own, member, "")
        )
        return {resource.name: resource.text for resource in resources}


def _with_warm_pilots_first(resources: list[Resource], demand: m.Demand) -> list[Resource]:
    """Count only the user's pilots as free, busy or not, if they are enough: an interactive job can start there now."""
    if sum(each.count("ReadyCPUs") for each in resources) < demand.ranks * demand.cpus_each:
        return resources
    return [each.with_values({"FreeCPUs": each.count("ReadyCPUs")}) for each in resources]

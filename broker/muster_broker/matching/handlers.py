"""Answering questions about resources: gathering all that bears on one, and handing it to the matchmaker."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from muster.errors import InvalidJob, Refused
from muster.messages import broker as m
from muster.messages.federation import Identity
from muster.rpc.server import Handlers
from muster_broker.calendar import CalendarDesk, Terms
from muster_broker.context import Office
from muster_broker.federation import Federation
from muster_broker.information.announcements import Announcement, Information, Resource
from muster_broker.information.member_view import Outlook
from muster_broker.information.sources import Harvest
from muster_broker.matching.column_cache import Tables
from muster_broker.matching.matchmaker import Matchmaker
from muster_broker.matching.surroundings import Surroundings
from muster_broker.membership import Membership
from muster_broker.replicas.catalogue import Catalogue

T = TypeVar("T")
Pace = Callable[[], None]
"""Called between steps of the work. It raises once the request has had its share."""

_CPU_SECONDS = 3.0
_SECONDS_AN_AD = 0.0002
"""It is not the fault of a job that the pool is large, or that it is the first to read the ads."""
_MOST_WAITING = 32


class Turns:
    """Each member has one request worked on at a time, off the event loop, for a bounded time."""

    def __init__(self, cpu_seconds: float = _CPU_SECONDS) -> None:
        self._cpu_seconds = cpu_seconds
        self._threads = ThreadPoolExecutor(max_workers=16)
        self._waiting: Counter[str] = Counter()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def take(self, member: str, work: Callable[[Pace], T], ads: int = 0) -> T:
        if self._waiting[member] >= _MOST_WAITING:
            raise Refused(f"the broker already has {_MOST_WAITING} requests of yours; try again")
        self._waiting[member] += 1
        try:
            async with self._locks[member]:
                return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, work, ads)
        finally:
            self._waiting[member] -= 1

    def _run(self, work: Callable[[Pace], T], ads: int) -> T:
        share = self._cpu_seconds + ads * _SECONDS_AN_AD
        deadline, earliest = time.thread_time() + share, time.monotonic() + share

        def pace() -> None:
            # Reading the CPU's clock is a system call, at which a busy machine takes the core away.
            if time.monotonic() > earliest and time.thread_time() > deadline:
                raise InvalidJob(f"matching it takes over {share:.2g} s; simplify Requirements and Rank")

        return work(pace)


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

"""Keeping the broker told of the user's sites, and putting questions to it."""

import asyncio
import time
from collections.abc import Callable

from jss.client import JSS
from muster.backoff import Backoff
from muster.config.broker import Link
from muster.config.settings import ConfigWatch, load_config
from muster.errors import AdsUnknown, InvalidJob, MusterError
from muster.home import Home
from muster.messages import broker as m
from muster.messages.jss import FetchSites, Sites
from muster.rpc.wire import R, Request
from muster.runtime.group_commit import Committer
from muster.security.keys import scheduler_id
from muster_agent.links.failover import Brokers
from muster_agent.links.retry import keep_trying
from muster_agent.model import Question
from muster_agent.scheduler import Scheduler

_TIMEOUT = 10.0
_AD_LIFETIME = 90.0
_RENEWAL = _AD_LIFETIME / 3
_DISCOVERY = 120.0
_LOAD_INTERVAL = 0.5
"""The least time between two announcements that differ only in free CPUs."""


class BrokerLink:
    def __init__(self, home: Home, jss: JSS, scheduler: Scheduler, committer: Committer) -> None:
        self._home = home
        self._jss = jss
        self._scheduler = scheduler
        self._committer = committer
        self._watch = ConfigWatch(home.config_file)
        self._unread_change = False
        self._refreshing = asyncio.Lock()
        self._sites = Sites("", "", ())
        self._announced = ""
        self._links: tuple[Link, ...] = ()
        self._brokers = Brokers(home, load_config(home.config_file).broker)
        self._concurrency = asyncio.Semaphore(8)

    @property
    def scheduler_id(self) -> str:
        return scheduler_id(self._home.key_file)

    async def refresh(self, load_too: bool = False, discover: bool = False) -> None:
        """Take up a changed configuration now, so that a command sees the edit made just before it."""
        async with self._refreshing:
            self._unread_change |= self._watch.changed()
            if self._unread_change:
                settings = load_config(self._home.config_file)
                self._brokers.configure(settings.broker)
                # A private broker reads the same file, so any edit may change its answers.
                self._links, self._announced = settings.links, ""
                with self._committer.changing():
                    self._scheduler.selection.invalidate(forget=True)
            if self._unread_change or load_too:
                self._observe(await self._jss.request(FetchSites(discover=discover)))
            self._unread_change = False

    async def follow_sites(self) -> None:
        backoff, asked_at = Backoff(), time.monotonic()
        while True:
            try:
                # The JSS asks its sites only while it has work, and a job that matches none does not reach it.
                if ask := time.monotonic() > asked_at + _DISCOVERY and self._scheduler.selection.has_unmatched():
                    asked_at = time.monotonic()
                await self.refresh(load_too=ask, discover=ask)
                await self._announce()
            except MusterError as error:
                self._scheduler.selection.broker_problem = str(error)
            try:
                self._observe(await self._jss.request(FetchSites(self._sites.revision, _RENEWAL), _RENEWAL))
            except MusterError as error:
                await backoff.wait(error)
                continue
            backoff.reset()
            # Every class is matched again after a change, so many classes mean fewer changes.
            await asyncio.sleep(_LOAD_INTERVAL + 0.01 * len(self._scheduler.selection.answers))

    async def follow_news(self) -> None:
        """Learn of what changes answers on the broker's side: its sources, its members, replicas, reservations."""
        selection = self._scheduler.selection
        while True:
            self._on_news(await keep_trying(lambda: self.forward(m.AwaitNews(selection.news, _RENEWAL), _RENEWAL)))
            await asyncio.sleep(0.01 * len(selection.answers))

    async def forward(self, request: Request[R], patience: float = 0) -> R:
        """Send a request that does not depend on the user's ads."""
        return await self._brokers.call(request, patience + _TIMEOUT)

    async def tell(self, request: Request[R]) -> R:
        """As `forward`, for a request that may change the broker's answers: the next job must see that."""
        await self.refresh()
        if self._announced != self._sites.revision:
            await self._announce()
        answer = await self.forward(request, _TIMEOUT)
        self._on_news(await self.forward(m.AwaitNews("", 0)))
        return answer

    def _on_news(self, news: m.News) -> None:
        self._brokers.learn(news.brokers)
        if news.revision != self._scheduler.selection.news:
            with self._committer.changing():
                self._scheduler.broker_changed(news)

    def _observe(self, sites: Sites) -> None:
        if sites.revision != self._sites.revision:
            self._sites = sites
            with self._committer.changing():
                self._scheduler.sites_changed(sites)

    async def _announce(self) -> None:
        sites = self._sites
        ads = {report.name: report.ad for report in sites.reports}
        await self._brokers.call(m.Announce(sites.revision, ads, _AD_LIFETIME, self._links, sites.measured), _TIMEOUT)
        self._announced, self._scheduler.selection.broker_problem = sites.revision, ""

    async def call(self, request: Callable[[str], Request[R]]) -> R:
        """Ask about the current ads, announcing them first if the broker has lost them or never had them."""
        for _ in range(3):
            if self._announced != self._sites.revision:
                await self._announce()
            try:
                return await self._brokers.call(request(self._announced), _TIMEOUT)
            except AdsUnknown:
                self._announced = ""
        raise MusterError("the broker keeps losing this agent's ads; does another agent use the same key?")

    async def match(self, question: Question) -> m.Matches:
        try:
            matches = await self.call(lambda revision: m.Match(revision, question.demand, question.silent))
        except InvalidJob as error:
            matches = m.Matches([], str(error), hopeless=True, oversized=True)
        with self._committer.changing():
            self._scheduler.broker_answered(question, matches, time.time())
        return matches

    async def ask(self, question: Question) -> None:
        """Keep asking until there is an answer. Work that was matched before goes on meanwhile."""
        backoff, selection = Backoff(), self._scheduler.selection
        while selection.still_asks(question.demand):
            try:
                async with self._concurrency:
                    await self.match(question)
                return
            except MusterError as error:
                selection.broker_problem = str(error)
                if question.job:  # Its claim has a deadline, and the next trial will ask anew.
                    return
                await backoff.wait(error)

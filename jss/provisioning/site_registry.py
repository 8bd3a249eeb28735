"""The configured sites, and what has been found out about each."""

import asyncio
import logging
import math
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

import jdl
from jss.model import SitePlan, digest
from jss.provisioning import ads
from jss.scheduling.scheduler import Scheduler
from jss.sites import adaptor_for
from jss.sites.adaptor import Adaptor, Facts, NotSent, SiteError
from jss.sites.batch_commands import NoCommands
from jss.store import Store
from muster import ssh
from muster.clock import now
from muster.config.broker import Link
from muster.config.settings import ConfigWatch, SiteConfig, load_config, parse_config
from muster.errors import ConfigError
from muster.home import Home
from muster.messages.jss import SiteReport, Sites
from muster.runtime.group_commit import Committer

log = logging.getLogger("sites")

_RETRY_AGE = 10.0


@dataclass
class SiteEntry:
    config: SiteConfig
    adaptor: Adaptor
    given: dict[str, Any]
    facts: Facts | None = None
    """None until the site has answered once under these settings."""
    asked_at: float = -math.inf
    problem: str = ""
    reached: bool = False
    """The problem came after logging in."""
    discovery: asyncio.Task[None] | None = None

    @property
    def settings_digest(self) -> str:
        """Stored facts count only under the settings with which they were found."""
        site = replace(self.config, kind_settings=self.adaptor.config.kind_settings)
        return digest(site.for_pilots().as_table())


class SiteRegistry:
    def __init__(self, home: Home, scheduler: Scheduler, store: Store, committer: Committer) -> None:
        self.entries: dict[str, SiteEntry] = {}
        self.settings = parse_config({}, home.config_file)
        self._home = home
        self._scheduler = scheduler
        self._store = store
        self._committer = committer
        self._watch = ConfigWatch(home.config_file)
        self._error: ConfigError | None = None
        self._digest = ""

    def refresh(self) -> None:
        """Take up a changed configuration. While it is wrong, the last good one stays in force."""
        if self._watch.changed():
            try:
                self._load()
                self._error = None
            except ConfigError as error:
                self._error = error
        if self._error:
            raise ConfigError(str(self._error))

    def _load(self) -> None:
        settings, entries = load_config(self._home.config_file), {}
        for name, site in settings.sites.items():
            given = ads.given_attributes(site, f"{self._home.config_file}: [sites.{name}] attributes")
            entry = self.entries.get(name)
            if not entry or entry.config != site:
                entry = SiteEntry(site, adaptor_for(name, site, self._home), given)
                entry.facts = self._stored_facts(name, entry)
            if not (site.relay or settings.jss.addresses):
                raise ConfigError(f"{self._home.config_file}: [sites.{name}] has no relay, so [jss] needs `addresses`")
            entries[name] = entry
        self.settings, self.entries = settings, entries
        self._apply()

    def _stored_facts(self, name: str, entry: SiteEntry) -> Facts | None:
        stored = self._store.sql.facts.get(f"site:{name}", None)
        settings, facts = msgspec.json.decode(stored, type=tuple[str, Facts]) if stored else ("", None)
        return facts if settings == entry.settings_digest else None

    def _apply(self) -> None:
        plans = {}
        for name, entry in self.entries.items():
            facts = entry.facts or Facts()
            site = entry.adaptor.complete(facts)
            veto = ads.mismatch(site, facts, entry.adaptor.traits) if entry.facts else "it has not answered yet"
            memory = ads.pilot_memory(site, facts, entry.adaptor.traits)
            plans[name] = SitePlan(site, entry.adaptor.traits, facts.builds, veto, tuple(facts.node_types), memory)
        lasting = [replace(e.facts, free_cpus=None, waiting_jobs=0) for e in self.entries.values() if e.facts]
        self._digest = digest([self.settings.sites, lasting])
        with self._committer.changing():
            self._scheduler.configure(plans, now())
            for name, ad in self.ads().items():
                self._scheduler.pool.sites[name].ad = ad

    def ssh_options(self, login: str) -> list[str]:
        """For sftp to a host: the options of a site on it, and its shared connection if one is open."""
        for site in self.settings.sites.values():
            if site.login and site.login.rpartition("@")[2] == login.rpartition("@")[2]:
                return [*self._control_path(site, login), *ssh.user_options(site)]
        return []

    def _control_path(self, site: SiteConfig, login: str) -> list[str]:
        if login in (site.login, site.login.rpartition("@")[2]):
            for interactive in (True, False):
                path = ssh.socket_folder(self._home) / ssh.socket_name(site, interactive)
                if path.exists() and len(bytes(path)) < 100:
                    return ["-o", f'ControlPath="{path}"']
        return []

    # Discovery.

    def discover(self, older_than: float) -> list[asyncio.Task[None]]:
        """Ask the sites whose facts are that old. Returns the discoveries that are under way."""
        for name, entry in self.entries.items():
            # A login has pauses of its own, which a new ssh agent or `muster site login` ends at once.
            retry_age = 1 if entry.config.login and not entry.reached else _RETRY_AGE
            limit = min(older_than, retry_age) if entry.problem and older_than < math.inf else older_than
            if not entry.discovery and time.monotonic() - entry.asked_at >= limit:
                entry.discovery = asyncio.create_task(self._discover(name, entry))
        return [entry.discovery for entry in self.entries.values() if entry.discovery]

    async def first_answers(self, patience: float) -> None:
        """Wait for the sites that have never been asked, and for the local ones, which answer at once."""
        self.discover(older_than=math.inf)
        entries = [entry for entry in self.entries.values() if entry.asked_at == -math.inf]
        pending = [e.discovery for e in entries if e.discovery and (not e.facts or e.adaptor.traits.runs_in_place)]
        if pending:
            await asyncio.wait(pending, timeout=patience)

    async def _discover(self, name: str, entry: SiteEntry) -> None:
        try:
            facts = await entry.adaptor.discover()
            if facts.partial and entry.facts and not entry.facts.partial:
                kept = ("builds", "python", "runtime", "runtime_problem")
                facts = replace(facts, partial=False, **{name: getattr(entry.facts, name) for name in kept})
            if facts != entry.facts and self.entries.get(name) is entry:
                remembered = msgspec.json.encode([entry.settings_digest, facts]).decode()
                with suppress(sqlite3.Error):  # The facts can be discovered again.
                    self._store.sql.facts[f"site:{name}"] = remembered
            entry.facts, entry.problem = facts, ""
        except SiteError as error:
            if str(error) != entry.problem:
                log.warning("%s: %s", name, error)
            entry.problem, entry.reached = str(error), isinstance(error, NoCommands) or not isinstance(error, NotSent)
        finally:
            entry.asked_at, entry.discovery = time.monotonic(), None
        self._apply()

    # Reports.

    def _conditions(self) -> dict[str, ads.Condition]:
        pool, moment = self._scheduler.pool, now()
        return {
            name: ads.condition(pool, pool.sites[name], e.facts or Facts(), e.problem, moment)
            for name, e in self.entries.items()
        }

    def _measured(self) -> tuple[Link, ...]:
        return self._scheduler.queue.bandwidths.links(now().wall)

    def revision(self) -> str:
        """Changes whenever an ad, a site's problem or a measurement does."""
        return digest([self._digest, self._conditions(), self._measured()])

    def ads(self) -> dict[str, jdl.ClassAd]:
        sites, conditions = self._scheduler.pool.sites, self._conditions()
        return {
            name: ads.ad(sites[name], e.facts or Facts(), conditions[name], e.given) for name, e in self.entries.items()
        }

    def report(self) -> Sites:
        sites, conditions = self._scheduler.pool.sites, self._conditions()
        reports = (
            SiteReport(
                name,
                str(ad),
                conditions[name].total,
                sites[name].traits.submission_timeout,
                conditions[name].problem,
                sites[name].coallocation_timeout,
                sites[name].config.ce,
                sites[name].cpus,
                sites[name].traits.delegates,
            )
            for name, ad in self.ads().items()
        )
        return Sites(self.revision(), self._digest, tuple(reports), self._measured())

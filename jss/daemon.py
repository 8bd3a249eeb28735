"""The shell around the JSS's logic: it wires the parts, commits, and then acts."""

import asyncio
import resource
import secrets
from contextlib import suppress

from jss.api.accounting import AccountingHandlers
from jss.api.event_feed import EventFeed
from jss.api.handlers import RequestHandlers
from jss.api.purge import Purge
from jss.client import port_from_environment
from jss.credentials.watch import CredentialWatch
from jss.environments.archives import Archives
from jss.gateway.identity import PilotIdentity
from jss.gateway.server import Gateway
from jss.model import PilotState
from jss.provisioning.site_driver import SiteDriver
from jss.provisioning.site_registry import SiteRegistry
from jss.scheduling.scheduler import Scheduler
from jss.sites.login import close_logins
from jss.staging.deliveries import Deliveries
from jss.staging.replica_transfer import ReplicaTransfer
from jss.staging.sandboxes import Sandboxes
from jss.store import Store
from muster.clock import now
from muster.config.settings import load_config
from muster.errors import ConfigError
from muster.home import JSS
from muster.rpc.server import Server
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Committer
from muster.security.keys import key_pair
from muster.storage import inventory

_CONFIG_INTERVAL = 2.0
_AD_AGE = 120.0
_SHUTDOWN_PATIENCE = 10.0
_SIGNS_OF_LIFE = 60.0
"""The most of a pilot's time that the ledger misses if the pilot and the JSS die together."""


class Daemon:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._life = lifecycle
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # A pilot behind a relay takes four descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
        inventory.refuse_if_lost(path := lifecycle.folder / "jss.db")
        self._store = Store(path)
        inventory.mark_existing(path)
        # A tag starts with a letter and has ten characters, which every batch system takes and lists whole.
        self._scheduler = Scheduler(self._store.load(), lambda: f"m{secrets.token_hex(5)[:9]}", now())
        self._committer = Committer(self._run_tick, lifecycle.fail)
        self._sites = SiteRegistry(lifecycle.home, self._scheduler, self._store, self._committer)
        sandboxes = Sandboxes(lifecycle.folder)
        self._credentials = CredentialWatch(lambda: self._sites.settings.credentials, self._scheduler, self._committer)
        identity = PilotIdentity(lifecycle.folder)
        replicas = ReplicaTransfer(lifecycle.folder / "data", sandboxes, self._sites, self._scheduler.queue.dispatches)
        queue = self._scheduler.queue
        self._archives = Archives(lifecycle.folder / "environments", sandboxes, lambda: queue.last_id, lifecycle.spawn)
        self._gateway = Gateway(
            self._scheduler, self._committer, identity, sandboxes, self._credentials, replicas, self._archives
        )
        self._deliveries = Deliveries(
            self._scheduler,
            self._committer,
            self._store.copies,
            sandboxes,
            replicas,
            self._sites.ssh_options,
            lifecycle.spawn,
        )
        self._driver = SiteDriver(self._scheduler, self._committer, self._gateway, lifecycle)
        api = RequestHandlers(self._scheduler, self._store, self._committer, self._sites, sandboxes, self._gateway)
        feed = EventFeed(self._store, self._committer)
        purge = Purge(self._scheduler, self._store, self._committer, sandboxes)
        accounting = AccountingHandlers(self._scheduler, self._store, self._committer)
        self._server = Server({**api.handlers(), **feed.handlers(), **purge.handlers(), **accounting.handlers()})

    async def run(self) -> None:
        direct = load_config(self._life.home.config_file).jss.addresses
        await self._gateway.listen(int(self._store.sql.facts.get("pilot_port", 0)), direct)
        self._store.sql.facts["pilot_port"] = str(self._gateway.port)
        try:
            self._sites.refresh()
            self._listen_for_clients()
            await self._committer.commit()
            self._life.spawn(self._gateway.close_silent_connections())
            self._life.spawn(self._credentials.run())
            self._life.spawn(self._archives.remove_old())
            self._life.spawn(self._watch_sites())
            self._life.spawn(self._watch_disconnections())
            self._life.spawn(self._save_signs_of_life())
            await self._life.serve()
        finally:
            self._server.close()
        await self._shut_down()

    async def _shut_down(self) -> None:
        self._driver.closing = True
        self._scheduler.close(now())
        await self._committer.commit()

        def dismissed_are_gone() -> bool:
            pilots = self._scheduler.pool.pilots.values()
            return all(each.record.state in (PilotState.QUEUED, PilotState.RUNNING) for each in pilots)

        await self._committer.committed.until(dismissed_are_gone, _SHUTDOWN_PATIENCE)
        await self._driver.close()
        await close_logins()
        self._gateway.close()

    def _listen_for_clients(self) -> None:
        home = self._life.home
        self._server.listen_locally(home.socket(JSS))
        if port := load_config(home.config_file).jss.port or port_from_environment():
            identity = key_pair(home.key_file)
            self._server.listen(f"tcp://127.0.0.1:{port}", identity, lambda key: key == identity.public)

    def _run_tick(self) -> float | None:
        changes = self._scheduler.plan(now())
        if changes.durable:
            self._store.commit(changes)
        for pilot, batch in changes.to_pilots.items():
            self._gateway.send(pilot, batch)
        for dispatch in changes.exports:
            self._life.spawn(self._deliveries.deliver(dispatch))
        if changes.pilots:
            self._driver.wake()
        return changes.wake_at

    async def _watch_disconnections(self) -> None:
        while True:
            self._driver.wake()
            await self._gateway.disconnections.wait(60)

    async def _save_signs_of_life(self) -> None:
        while True:
            await asyncio.sleep(_SIGNS_OF_LIFE)
            if self._scheduler.pool.pilots:
                with self._committer.changing():
                    self._scheduler.pool.save_signs_of_life()

    async def _watch_sites(self) -> None:
        """Notice changed settings, and keep the ads fresh while there is work. An idle JSS asks no site anything."""
        while True:
            with suppress(ConfigError):  # Clients are told when they next ask.
                self._sites.refresh()
            busy = self._scheduler.queue.dispatches or self._scheduler.claims.open
            if busy and not self._driver.closing:
                self._sites.discover(older_than=_AD_AGE)
                self._committer.touch()  # A pilot's silence becomes worth reporting as time passes.
            await asyncio.sleep(_CONFIG_INTERVAL)

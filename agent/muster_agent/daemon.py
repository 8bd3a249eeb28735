"""The shell around the agent's logic: it wires the parts, commits, and then acts."""

import random

from jss.client import JSS
from muster.clock import Steps, now
from muster.home import AGENT
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Committer
from muster.storage import inventory
from muster_agent.api.accounting import Accounting
from muster_agent.api.calls import Calls
from muster_agent.api.consoles import Consoles
from muster_agent.api.queries import Queries
from muster_agent.api.remote_access import RemoteAccess
from muster_agent.links.broker import BrokerLink
from muster_agent.links.calendar import CalendarLink
from muster_agent.links.jss import JSSLink
from muster_agent.notifications.delivery import Notifier
from muster_agent.scheduler import Scheduler
from muster_agent.storage.retention import Retention
from muster_agent.storage.store import Store
from muster_agent.user_access import UserAccess
from muster_agent.workflows.node_tasks import NodeTaskRunner


class Daemon:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._life = lifecycle
        inventory.refuse_if_lost(path := lifecycle.folder / "agent.db")
        self._store = store = Store(path)
        inventory.mark_existing(path)
        store.abort_faulty(lifecycle.folder)
        self._scheduler = scheduler = Scheduler(store, random.Random())
        self._steps = Steps(now())
        committer = Committer(self._tick, lifecycle.fail)
        jss = JSS.of(lifecycle.home, name=store.uri_prefix)
        self._calls = Calls(scheduler, store, committer, jss)
        self._jss = JSSLink(jss, scheduler, store, committer, self._calls)
        self._broker = BrokerLink(lifecycle.home, jss, scheduler, committer)
        self._calendar = CalendarLink(lifecycle, store, scheduler, committer, self._broker, jss)
        self._retention = Retention(lifecycle.home.config_file, scheduler, store, committer, jss, self._jss.purger)
        links = self._jss, self._broker, self._calendar
        self._access = UserAccess(scheduler, store, committer, jss, *links, self._calls, self._retention.note_read)
        self._notifier = Notifier(lifecycle, scheduler, committer)
        self._consoles = Consoles(scheduler, committer, jss)
        self._queries = Queries(scheduler, store, committer)
        self._accounting = Accounting(jss, self._jss)
        self._node_tasks = NodeTaskRunner(lifecycle, scheduler, committer, jss, self._broker)
        committer.touch()

    async def run(self) -> None:
        parts = self._access, self._calls, self._consoles, self._queries, self._accounting, self._retention
        remote = RemoteAccess(self._life.home, {kind: each for part in parts for kind, each in part.handlers().items()})
        server = remote.server
        try:
            server.listen_locally(self._life.home.socket(AGENT))
            await remote.refresh()
            for work in (
                self._jss.send_orders,
                self._jss.receive_notices,
                self._jss.probe,
                self._jss.purger.run,
                self._retention.run,
                self._broker.follow_sites,
                self._broker.follow_news,
                self._calendar.register_replicas,
                self._calendar.confirm_ends,
                self._notifier.run,
                remote.follow_config,
            ):
                self._life.spawn(work())
            await self._life.serve()
            await self._retention.store_notes()
        finally:
            server.close()

    def _tick(self) -> float | None:
        moment = now()
        if (step := self._steps.take(moment)) < 0:
            self._scheduler.clock_set_back(-step)
        changes = self._scheduler.plan(moment.wall)
        if changes.durable:
            self._store.commit(changes)
            self._calls.committed(changes)
        if changes.orders:
            self._jss.new_orders()
        for question in changes.questions:
            self._life.spawn(self._broker.ask(question))
        self._calendar.committed()
        for task in changes.node_tasks:
            self._node_tasks.take(task)
        return changes.wake_at and changes.wake_at - moment.wall + moment.steady

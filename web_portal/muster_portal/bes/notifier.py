"""Tells subscribers of their activities' changes: at least once, and in order for each subscription.

A notice is stored in the commit of its change, and deleted only when its sink has taken it.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Final

from muster import Client
from muster.backoff import Backoff
from muster.bes.soap import NAMESPACES, Element, add, child, parse, serialised, tag, text_of
from muster.errors import MusterError
from muster.messages.watch import WatchJobs
from muster_portal.access.accounts import Account
from muster_portal.bes import messages
from muster_portal.bes.activities import Activities
from muster_portal.bes.sinks import Sinks
from muster_portal.bes.store import ActivityStore, Notice, Subscription

log = logging.getLogger("bes")

CHANGED: Final = f"{NAMESPACES['m']}/ActivityStatusChanged"

_POLL = 0.5
"""A long poll would keep one of the few threads that the account has."""
_TRIES, _LONGEST_PAUSE, _AT_ONCE = 20, 300.0, 4


class Notifier:
    def __init__(self, activities: Activities) -> None:
        self.sinks = Sinks(activities.portal.folder / "bes.toml")
        self._activities = activities
        self._store = activities.store
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._changed_accounts: set[str] = set()
        """The accounts with an activity or a subscription that their `_follow` task may not know of yet."""
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONCE))

    async def start(self) -> None:
        await self._store(lambda store: store.expire(time.time()))
        subscribers = await self._store(ActivityStore.subscribers)
        for account in self._activities.portal.accounts if subscribers else ():
            if account.id in subscribers:
                self.follow(account)
        self._spawn("dispatch", "", self._dispatch())
        self._spawn("forget", "old activities", self._activities.run_retention())

    async def stop(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def follow(self, account: Account) -> None:
        """Call this when an account has a new activity or a new subscription."""
        self._changed_accounts.add(account.id)
        self._activities.notices_due.set()
        self._spawn("follow", account.id, self._follow(account.name, account.id))

    def _spawn(self, kind: str, name: str, work: Coroutine[None, None, None]) -> None:
        async def run() -> None:
            try:
                await work
            except Exception:  # The next change starts another, and the other subscribers are served meanwhile.
                log.exception("the task to %s %s failed", kind, name)
            finally:
                del self._tasks[kind, name]

        if (kind, name) in self._tasks:
            work.close()
        else:
            self._tasks[kind, name] = asyncio.create_task(run())

    async def _follow(self, name: str, owner: str) -> None:
        """Poll the account's agent for as long as any of its activities has a subscriber."""
        followed: dict[str, str] = {}
        cursor, backoff = None, Backoff(2 * _POLL, 30, 2)
        while (account := self._activities.portal.accounts.find(name)) and account.id == owner:
            known = followed
            self._changed_accounts.discard(owner)
            followed = await self._store(lambda store: store.followed(owner, time.time()))
            if not followed and owner not in self._changed_accounts:
                return
            try:
                changed, cursor = await self._activities.portal.call(account, partial(_changed, after=cursor))
                due = [uri for job, uri in followed.items() if job in changed or job not in known]
                await self._activities.states(account, due)
                backoff.reset()
                pause = _POLL
            except MusterError as error:
                log.info("cannot follow the activities of %s for now: %s", name, error)
                followed, cursor, pause = {}, None, backoff.next_pause()
            await asyncio.sleep(pause)

    async def _dispatch(self) -> None:
        while True:
            self._activities.notices_due.clear()
            for name in await self._store(ActivityStore.with_notices):
                self._spawn("deliver", name, self._deliver(name))
            await self._activities.notices_due.wait()

    async def _deliver(self, name: str) -> None:
        def next_due(store: ActivityStore) -> tuple[Subscription, Notice] | None:
            if not (subscription := store.subscription(name, time.time())):
                store.unsubscribe(name)
            return (subscription, notice) if subscription and (notice := store.next_notice(name)) else None

        failures, backoff = 0, Backoff(1, _LONGEST_PAUSE, 2)
        while due := await self._store(next_due):
            subscription, notice = due
            try:
                await self._send_notice(subscription, notice)
            except MusterError as error:
                if (failures := failures + 1) == _TRIES:
                    await self._give_up(subscription, str(error))
                else:
                    await backoff.wait()
            else:
                failures = 0
                backoff.reset()
                await self._store(partial(ActivityStore.delivered, notice=notice))
        self._activities.notices_due.set()  # A notice may have come since the last query.

    async def _send_notice(self, subscription: Subscription, notice: Notice) -> None:
        root, _, body = messages.envelope()
        change = add(body, "m:ActivityStatusChanged")
        messages.add_activity(change, self._activities.endpoint, notice.uri)
        messages.add_status(change, notice.reported)
        await self._post(subscription.account, subscription.sink, CHANGED, root)

    async def _give_up(self, subscription: Subscription, problem: str) -> None:
        log.warning("ended the subscription %s: %s", subscription.id, problem)
        await self._store(lambda store: store.unsubscribe(subscription.id))
        if subscription.end_to:
            root, _, body = messages.envelope()
            end = add(body, "wse:SubscriptionEnd")
            add_manager(end, self._activities.endpoint, subscription)
            add(end, "wse:Status", f"{NAMESPACES['wse']}/DeliveryFailure")
            add(end, "wse:Reason", messages.printable(problem))
            with suppress(MusterError):
                await self._post(
                    subscription.account, subscription.end_to, f"{NAMESPACES['wse']}/SubscriptionEnd", root
                )

    async def _post(self, account: str, recipient: bytes, action: str, message: Element) -> None:
        reference, header = parse(recipient), message[0]
        url = text_of(child(reference, "Address"))
        add(header, "wsa:To", url)
        messages.address(header, action)
        for holder in ("ReferenceProperties", "ReferenceParameters"):
            for parameter in () if (found := child(reference, holder)) is None else found:
                messages.add_copy(header, parameter).set(tag("wsa:IsReferenceParameter"), "true")
        async with self._slots[account]:
            await self.sinks.post(url, action, serialised(message))


def add_manager(parent: Element, endpoint: str, subscription: Subscription) -> None:
    messages.add_reference(parent, "wse:SubscriptionManager", endpoint, "wse:Identifier", subscription.id)


def _changed(client: Client, after: int | None) -> tuple[set[str], int]:
    """The jobs that have changed, a group for its members, and the cursor to go on from."""
    changed: set[str] = set()
    while True:
        page = client.ask(WatchJobs(None, after, 0), continued=True)
        changed.update(change.id.partition(".")[0] for change in page.changes)
        if not page.more:
            return changed, page.cursor
        after = page.cursor

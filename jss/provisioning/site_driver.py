"""Making the sites agree with the pool: submitting, probing, cancelling and collecting pilots.

The driver acts on the committed state of the pilots, and not on a list of things to do, so after a
restart it simply carries on.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from jss.gateway.server import Gateway
from jss.model import Pilot, PilotState
from jss.pilot.deadline import within
from jss.scheduling.scheduler import Scheduler
from jss.sites import adaptor_for
from jss.sites.adaptor import NotSent, Presence, Sighting, SiteError
from muster.backoff import Backoff
from muster.clock import now
from muster.errors import ConfigError
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Committer

log = logging.getLogger("sites")

_FIRST_PROBE = 0.02
_LEFT_BY_NOW = 600.0
_UNLISTED_POLLS = 6
"""A pilot that its site merely does not mention is taken for gone after this many polls in a row."""


class SiteDriver:
    def __init__(self, scheduler: Scheduler, committer: Committer, gateway: Gateway, lifecycle: Lifecycle) -> None:
        self.scheduler = scheduler
        self.committer = committer
        self.gateway = gateway
        self.lifecycle = lifecycle
        self.closing = False
        self.provisioners: dict[bytes, Provisioner] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self.lifecycle.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def wake(self) -> None:
        """Call this when a pilot has changed, or lost its connection."""
        for pilot in self.scheduler.pool.pilots.values():
            if pilot.origin not in self.provisioners:
                try:
                    self.provisioners[pilot.origin] = Provisioner(self, pilot)
                except ConfigError as error:  # The site's kind was a plug-in that is no longer installed.
                    pilot.note = str(error)
                    continue
                self.spawn(self.provisioners[pilot.origin].run())
            if not pilot.connected:
                self.provisioners[pilot.origin].woken.set()

    async def close(self) -> None:
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)  # Each ends the command that it was running.
        await asyncio.gather(*(provisioner.adaptor.close_way_home() for provisioner in self.provisioners.values()))


class Provisioner:
    """Looks after the pilots that were started at one site under one set of settings, while there are any."""

    def __init__(self, driver: SiteDriver, first: Pilot) -> None:
        self.adaptor = adaptor_for(first.record.site, first.record.config, driver.lifecycle.home)
        self.woken = asyncio.Event()
        self._driver = driver
        self._pool = driver.scheduler.pool
        self._origin = first.origin
        self._addresses: list[str] | None = None
        self._polled_at = -math.inf
        self._problems: dict[str, str] = {}
        self._collecting: set[str] = set()

    def _pilots(self) -> list[Pilot]:
        return [pilot for pilot in self._pool.pilots.values() if pilot.origin == self._origin]

    @property
    def _interval(self) -> float:
        site = self._pool.sites.get(self.adaptor.name)
        return (site and site.config.poll_interval) or self.adaptor.traits.poll_interval

    @property
    def _least_gap(self) -> float:
        """A batch system is asked once in an interval, however much happens. A connected pilot costs it nothing."""
        if not self.adaptor.traits.queues:
            return 0
        return min(self._interval, 0.5) if self._driver.closing else self._interval

    async def run(self) -> None:
        backoff = Backoff(_FIRST_PROBE, math.inf, factor=2)
        while True:
            await self._driver.committer.settled()
            if not self._pilots():
                await self.adaptor.close_way_home()
                if not self._pilots():
                    break
            if self.woken.is_set():
                backoff.reset()
            pause = min(backoff.next_pause(), self._interval)
            self.woken.clear()
            await self._reconcile()
            idle = "way home" not in self._problems and all(pilot.connected for pilot in self._pilots())
            with suppress(TimeoutError):
                await within(None if idle and self._pilots() else pause, self.woken.wait())
        del self._driver.provisioners[self._origin]
        self._problems.clear()
        self._publish_problem()

    async def _reconcile(self) -> None:
        self._forget_unsent()
        addresses: list[str] | None = [] if self._driver.gateway.is_reachable(self.adaptor.traits) else None
        with self._reporting("way home"):
            addresses = await self.adaptor.open_way_home(self._driver.gateway.port, self.woken.set)
        self._addresses = addresses
        with self._reporting("submit"):
            await self._submit()
        with self._reporting("cancel"):
            await self._cancel([pilot for pilot in self._pilots() if pilot.record.host is None and not pilot.cancelled])
        if time.monotonic() - self._polled_at >= self._least_gap:
            with self._reporting("poll"):
                await self._poll()
        for pilot in self._pilots():
            if pilot.record.state is PilotState.GONE and pilot.id not in self._collecting:
                self._collecting.add(pilot.id)
                self._driver.spawn(self._collect(pilot))

    @contextmanager
    def _reporting(self, task: str) -> Iterator[None]:
        """A failure stands as the site's problem until that task next succeeds."""
        try:
            yield
            self._problems.pop(task, None)
        except SiteError as error:
            if self._problems.get(task) != str(error):
                log.warning("%s: %s: %s", self.adaptor.name, task, error)
            self._problems[task] = str(error)
        self._publish_problem()

    def _publish_problem(self) -> None:
        site, trouble = self._pool.sites.get(self.adaptor.name), next(iter(self._problems.values()), "")
        if site and site.trouble != trouble:
            with self._driver.committer.changing():
                site.trouble = trouble

    def _forget_unsent(self) -> None:
        for pilot in self._pilots():
            if not pilot.record.sent and pilot.record.state is PilotState.LEAVING:
                with self._driver.committer.changing():
                    self._pool.forget(pilot)

    async def _submit(self) -> None:
        allocations = defaultdict(list)
        for pilot in self._pilots():
            if not pilot.record.sent:
                allocations[pilot.record.allocation].append(pilot)
        for pilots in allocations.values():
            if self._addresses is None or pilots[0].record.state is not PilotState.QUEUED:
                continue
            tickets = [self._driver.gateway.ticket(pilot, self._addresses) for pilot in pilots]
            native_id, error_text = None, ""
            await self._mark_sent(pilots, True)
            try:
                avoid = self._pool.nodes_to_avoid(self.adaptor.name, pilots[0].record.size, len(pilots))
                native_id = await self.adaptor.submit_into(pilots[0].record.reservation, tickets, avoid)
            except NotSent:
                await self._mark_sent(pilots, False)
                await asyncio.sleep(1)  # That change wakes this very loop.
                raise
            except SiteError as error:  # The site may have made a pilot all the same. Polls look for its tag.
                error_text = f"a pilot could not be submitted: {error}"
            with self._driver.committer.changing():
                self._driver.scheduler.pilots_submitted(pilots, native_id, error_text, now())

    async def _mark_sent(self, pilots: list[Pilot], sent: bool) -> None:
        with self._driver.committer.changing():
            self._pool.mark_sent(pilots, sent)
        await self._driver.committer.settled()

    async def _cancel(self, pilots: list[Pilot]) -> None:
        pilots = [p for p in pilots if p.record.state is PilotState.LEAVING and p.record.sent and not p.connected]
        if pilots:
            await self.adaptor.cancel_proven([pilot.record for pilot in pilots])
            for pilot in pilots:
                pilot.cancelled = True

    async def _poll(self) -> None:
        unconnected = (pilot for pilot in self._pilots() if pilot.record.sent and not pilot.connected)
        pilots = [pilot for pilot in unconnected if pilot.record.state is not PilotState.GONE]
        if not pilots:
            return
        try:
            sightings = await self.adaptor.poll([pilot.record for pilot in pilots])
        finally:
            self._polled_at = time.monotonic()
        for pilot, sighting in zip(pilots, sightings, strict=True):
            pilot.unlisted = pilot.unlisted + 1 if sighting.presence is Presence.UNLISTED else 0
        # If the site was wrong to leave them out, they must not run on, or start later, beside their successors.
        if written_off := [p.record for p in pilots if _is_written_off(p) and not p.connected]:
            await self.adaptor.cancel_proven(written_off)
        with self._driver.committer.changing():
            for pilot, sighting in zip(pilots, sightings, strict=True):
                if not pilot.connected:
                    self._apply_sighting(pilot, sighting)
        # A pilot that was told to leave has had its chance to do so gracefully by now.
        await self._cancel([pilot for pilot in pilots if now().steady - pilot.since > 1 or pilot.record.host is None])

    def _apply_sighting(self, pilot: Pilot, sighting: Sighting) -> None:
        scheduler, leaving = self._driver.scheduler, pilot.record.state is PilotState.LEAVING
        pilot.note = sighting.note
        if sighting.presence is Presence.PRESENT:
            pilot.record.note_alive(now().wall)
        if sighting.native_id and sighting.native_id != pilot.record.native_id:
            scheduler.pilots_submitted([pilot], sighting.native_id, "", now())
        beyond_reach = leaving and sighting.presence is Presence.UNKNOWN and now().steady - pilot.since > _LEFT_BY_NOW
        if sighting.presence is Presence.GONE or _is_written_off(pilot) or (beyond_reach and not pilot.dispatches):
            scheduler.pilot_gone(pilot, now())
        elif sighting.presence is Presence.STUCK and not leaving:
            scheduler.pilot_stuck(pilot, sighting.note, now())

    async def _collect(self, pilot: Pilot) -> None:
        backoff, last_output = Backoff(0.5, 30, factor=2), None
        while last_output is None:
            await self._driver.committer.settled()
            with self._reporting(f"collect {pilot.id}"):
                if pilot.dispatches and self._addresses is not None:
                    await self.adaptor.collect(self._driver.gateway.ticket(pilot, self._addresses))
                    await self._driver.committer.settled()
                if not pilot.dispatches or self._addresses is not None:
                    others = (p for p in self._pilots() if p is not pilot and p.record.state is not PilotState.GONE)
                    last = all(other.record.allocation != pilot.record.allocation for other in others)
                    last_output = await self.adaptor.discard(pilot.record, last)
            if last_output is None:
                await backoff.wait()
        with self._driver.committer.changing():
            self._driver.scheduler.pilot_collected(pilot, last_output, now())
        self._collecting.remove(pilot.id)
        self.woken.set()


def _is_written_off(pilot: Pilot) -> bool:
    """A submission that seemed to fail may yet appear, so one poll is enough only for a pilot with an id."""
    expected = pilot.record.state is PilotState.LEAVING and pilot.record.native_id
    return pilot.unlisted >= (1 if expected else _UNLISTED_POLLS)

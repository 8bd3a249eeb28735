"""Delivering what jobs' `Notify` asks for: at least once, and in order for each job and target.

A notification is a pending message, committed with its change of state. A target is removed from it only after it
has been told or given up, so a new agent goes on where the last one died.
"""

import asyncio
import hashlib
import logging
import time
from collections import Counter, deque
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from jdl.notify_targets import shown
from muster.backoff import Backoff
from muster.clock import iso
from muster.config.settings import ConfigWatch, NotifyConfig, load_config
from muster.errors import ConfigError
from muster.events import Kind
from muster.messages.agent import JobStatus
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Committer
from muster.runtime.threads import in_background
from muster_agent.model import Job, Notification, Stage
from muster_agent.scheduler import Scheduler
from muster_agent.workflows.group import final_counts

log = logging.getLogger("notifier")

_AT_ONCE, _AT_ONCE_FOR_EACH = 64, 4
_LONGEST_PAUSE = 3600.0
_GRACE = 5.0
"""A transport keeps its own time limit, but not while it looks up a name or is fed a byte at a time."""


class Notifier:
    def __init__(self, lifecycle: Lifecycle, scheduler: Scheduler, committer: Committer) -> None:
        self._life = lifecycle
        self._scheduler, self._queue = scheduler, scheduler.queue
        self._committer = committer
        self._pending: dict[str, Notification] = {}
        self._lanes: dict[tuple[int, str], deque[str]] = {}
        """For a job and a target, the keys of the notifications that are still to be delivered."""
        self._backlogs: Counter[str] = Counter()
        """For each top-level group, how many notifications of its members are pending."""
        self._overflowing: set[str] = set()
        self._concurrency = asyncio.Semaphore(_AT_ONCE)
        self._shares: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()
        self._config = ConfigWatch(lifecycle.home.config_file)
        self._last_settings = NotifyConfig()

    async def run(self) -> None:
        while True:
            await self._committer.settled()
            if news := self._news():
                backlog = self._settings().backlog
                for key in sorted(news):
                    self._take(key, news[key], backlog)
            await self._committer.committed.wait(_LONGEST_PAUSE, self._news)

    def _news(self) -> dict[str, Notification]:
        """The notifications that are not yet in hand. New messages come last, so a backlog is not read again."""
        news = {}
        for key, message in reversed(self._queue.messages.items()):
            if key in self._pending:
                break
            if isinstance(message, Notification):
                news[key] = message
        return news

    def _take(self, key: str, notification: Notification, backlog: int) -> None:
        if group := _group_of(notification.job):
            if self._backlogs[group] >= backlog:
                self._drop(key, group, backlog)
                return
            self._backlogs[group] += 1
        self._pending[key] = notification
        for place, target in enumerate(notification.targets):
            if (lane := (notification.job.id, target)) not in self._lanes:
                self._lanes[lane] = deque()
                # A sweep may have a URL for each member, and all on one dead host.
                sharers = (group, place) if group else target
                share = self._shares.setdefault(sharers, asyncio.Semaphore(_AT_ONCE_FOR_EACH))
                self._life.spawn(self._serve(lane, share))
            self._lanes[lane].append(key)

    def _drop(self, key: str, group: str, backlog: int) -> None:
        with self._committer.changing():
            self._queue.set_message(key, None)
        if group not in self._overflowing:
            self._overflowing.add(group)
            reason = f"{backlog:,} notifications of its members are waiting, so further ones are left out"
            self._record(self._queue.find(group), result="skipped", reason=reason)

    async def _serve(self, lane: tuple[int, str], share: asyncio.Semaphore) -> None:
        keys, (number, target) = self._lanes[lane], lane
        while keys:
            key = keys.popleft()
            if problem := await self._deliver(key, target, share):
                state = self._pending[key].job.state.value
                self._record(self._queue.job(number), result="gave up", target=shown(target), of=state, reason=problem)
            self._remove_target(key, target)
        del self._lanes[lane]

    async def _deliver(self, key: str, target: str, share: asyncio.Semaphore) -> str:
        """Returns why the last try failed, if all did."""
        # Mail and HTTP take long to import, and most agents need neither.
        from muster_agent.notifications import transports

        notification, tries, backoff = self._pending[key], 0, Backoff(1, _LONGEST_PAUSE, 2)
        status = self._status(notification.job)
        name = hashlib.sha256(f"{status.uri} {key}".encode()).hexdigest()[:32]
        report = transports.Report(name, iso(notification.time), status, self._life.home.path)
        while True:
            async with share, self._concurrency:
                settings = self._settings()
                try:
                    async with asyncio.timeout(settings.timeout + _GRACE):
                        await in_background(transports.send, target, report, settings)
                    return ""
                except Exception as error:  # Whatever a target does, the agent goes on.
                    problem = str(error) or f"no answer came within {settings.timeout:g} s"
            tries += 1
            if tries >= settings.tries:
                return problem
            if tries == 1:
                log.warning("cannot tell %s, and will try again: %s", shown(target), problem, extra={"job": status.id})
            await backoff.wait()

    def _remove_target(self, key: str, target: str) -> None:
        notification = self._pending.pop(key)
        if left := tuple(each for each in notification.targets if each != target):
            self._pending[key] = replace(notification, targets=left)
        elif group := _group_of(notification.job):
            self._backlogs[group] -= 1
            if not self._backlogs[group]:
                del self._backlogs[group]
                self._overflowing.discard(group)
        with self._committer.changing():
            self._queue.set_message(key, self._pending.get(key))

    def _record(self, job: Job | None, **details: str) -> None:
        if job:  # Else it has been purged, and has no history to add to.
            log.warning("notifying: %s", details, extra={"job": job.known_as})
            with self._committer.changing():
                self._queue.log(job, Kind.NOTIFICATION, time.time(), **details)

    def _status(self, job: Job) -> JobStatus:
        """The status of a job as it was. Its group in memory has moved on, and must not be asked."""
        at_body = replace(job.membership, stage=Stage.BODY)
        status = self._scheduler.status(replace(job, tally=None, membership=at_body))
        if not job.tally:
            return status
        counts = dict(+final_counts(job.tally)) if job.state.ended else None
        return replace(status, type=job.tally.kind, counts=counts)

    def _settings(self) -> NotifyConfig:
        with suppress(ConfigError):  # While the file is wrong, the last good settings hold.
            if self._config.changed():
                self._last_settings = load_config(self._life.home.config_file).notify
        return self._last_settings


def _group_of(job: Job) -> str:
    return job.top_id if job.membership.parent else ""

"""What the attempts on one pilot share."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from jss.pilot import eviction
from jss.pilot.connection.file_transfer import FileTransfer
from jss.pilot.connection.link import ControlLink
from jss.pilot.deadline import Timeouts
from jss.pilot.files import tail
from jss.pilot.files.job_inputs import PilotInputs
from jss.pilot.files.looks import Looks
from jss.pilot.job.scratch import ScratchPool
from jss.pilot.process.keeper_pool import KeeperPool
from jss.pilot.spool import Spool
from jss.pilot.steps.tools import Tools

if TYPE_CHECKING:
    from jss.pilot.cache.site_cache import SiteCache
    from jss.pilot.container.images import Images
    from jss.pilot.python.environments import Environments

_FIRST_PAUSE, _LONGEST_PAUSE, _FORGET_AFTER = 0.5, 30.0, 600.0


def _call_all(calls: list[Callable[[], None]]) -> None:
    for call in calls:
        call()


class StartFailures:
    """Spaces the tries of a job that this node could not start, so that a brief shortage leaves it some retries."""

    def __init__(self) -> None:
        self._pauses: dict[str, tuple[float, float]] = {}
        """For each job, when it last failed to start, and the pause that follows."""

    def note(self, job: str) -> None:
        now = time.monotonic()
        self._pauses = {each: last for each, last in self._pauses.items() if now - last[0] < _FORGET_AFTER}
        pause = min(2 * self._pauses[job][1], _LONGEST_PAUSE) if job in self._pauses else _FIRST_PAUSE
        self._pauses[job] = now, pause

    def pause_left(self, job: str) -> float:
        return max(sum(self._pauses[job]) - time.monotonic(), 0) if job in self._pauses else 0


@dataclass
class PilotContext:
    link: ControlLink
    transfer: FileTransfer
    inputs: PilotInputs
    keepers: KeeperPool
    spool: Spool
    scratches: ScratchPool
    eviction_warning: eviction.EvictionWarning
    site: dict[str, str]
    """The variables that the pilot was started with."""
    looks: Looks = field(default_factory=Looks)
    start_failures: StartFailures = field(default_factory=StartFailures)
    stream_watcher: tail.Watcher = field(default_factory=tail.Watcher)
    later: Timeouts[Callable[[], None]] = field(default_factory=lambda: Timeouts(tail.INTERVAL, _call_all))
    """Starts the watches that a short job never needs."""

    @cached_property
    def step_tools(self) -> Tools:
        return Tools(self.spool, self.site)

    @cached_property
    def site_cache(self) -> SiteCache:
        from jss.pilot.cache import location, site_cache  # Most pilots never need it.

        ticket = self.spool.ticket
        root = location.choose_root(self.spool.folder, self.site)
        return site_cache.SiteCache(root, ticket.cache_limit << 20, ticket.pilot)

    @cached_property
    def images(self) -> Images:
        from jss.pilot.container import images

        return images.Images(self)

    @cached_property
    def pythons(self) -> Environments:
        from jss.pilot.python import environments

        return environments.Environments(self)

    def leave_site_cache(self) -> None:
        if "site_cache" in vars(self):
            self.site_cache.close()

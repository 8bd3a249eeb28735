"""One attempt's inputs from first to last, wherever it runs, with no work for those that an earlier job has seen to."""

from __future__ import annotations

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING

from jss.pilot.files import in_place, shared_inputs
from jss.pilot.files.find_outputs import OutputFinder
from jss.pilot.files.kept_inputs import KeptInputs
from jss.pilot.files.looks import Budget
from jss.pilot.files.stage_in import InputCache, check_room, is_light, on_disk
from jss.pilot.files.watch import Inotify
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Finished, Input, Run
from jss.pilot.spool import Result
from muster.files.landing import Lander

if TYPE_CHECKING:  # Many pilots never need them.
    from jss.pilot.files.kept_folder import KeptFolder
    from jss.pilot.files.known_inputs import KnownInputs

_MOST_KNOWN = 4
_OBSTACLE_LIFE = 1.0


class PilotInputs:
    """What the attempts on one pilot share. `parent` is where their scratch folders lie."""

    def __init__(self, cache: InputCache, parent: str, slots: int) -> None:
        self.cache = cache
        self.inotify = Inotify()
        self.kept = KeptInputs(parent, cache, self.inotify, slots)
        self.locks = shared_inputs.InputLocks()
        self.known: list[KnownInputs] = []  # The latest first.
        self.last_obstacle: tuple[list[Input], str, str, float] = [], "", "", 0
        """Inputs that could not be used in place, the folder, why not, and until when that is taken to hold."""

    def review(self) -> None:
        """Give up what has not been used lately."""
        self.kept.review()
        self._keep_known([each for each in self.known if not each.has_expired])

    def remember(self, known: KnownInputs) -> None:
        self._keep_known([known, *(each for each in self.known if not each.has_expired)][:_MOST_KNOWN])

    def _keep_known(self, kept: list[KnownInputs]) -> None:
        for each in set(self.known).difference(kept):
            asyncio.get_running_loop().run_in_executor(None, each.close)
        self.known = kept


class JobInputs:
    def __init__(self, order: Run, workspace: Workspace, pilot: PilotInputs) -> None:
        self._order, self._workspace, self._pilot = order, workspace, pilot
        self._kept: KeptFolder | None = None
        self._known: KnownInputs | None = None
        self._unconfirmed: KnownInputs | None = None
        self._unshared: set[str] = set()
        """The names of the `_known` inputs that are not this job's."""
        self._own = order.inputs
        """Those that it must check, stage and stamp by itself."""
        self._stamps: dict[str, in_place.Stamp] = {}

    @property
    def may_change(self) -> bool:
        """Whether they lie where others may change them."""
        return bool(self._order.folder and self._order.inputs)

    # Before the program.

    async def find_obstacle(self) -> str | None:
        """Why the job cannot run in place; empty if the folder is not the submitter's. None if it can."""
        order, folder, pilot = self._order, self._workspace.folder, self._pilot
        inputs, place, reason, until = pilot.last_obstacle
        if inputs is order.inputs and place == folder and time.monotonic() < until:
            return reason
        if (is_known := self._find_known()) and is_light(self._own) and not order.data:
            obstacle = in_place.find_obstacle(order, self._own, folder)
        else:
            if not is_known:
                await self._begin_to_know()
            obstacle = await on_disk(partial(in_place.find_obstacle, order, self._own, folder))
        if obstacle is not None:
            self._known, self._own = None, order.inputs
            await self._drop_unconfirmed()
            if not is_light(order.inputs):
                pilot.last_obstacle = order.inputs, folder, obstacle, time.monotonic() + _OBSTACLE_LIFE
        return obstacle

    def _find_known(self) -> bool:
        for known in self._pilot.known:
            if found := known.compare(self._order, self._workspace.folder):
                self._known, (self._unshared, self._own) = known, found
                return True
        return False

    async def _begin_to_know(self) -> None:
        order, inotify = self._order, self._pilot.inotify
        if order.group and not is_light(order.inputs) and inotify.has_room(len(order.inputs)):
            from jss.pilot.files.known_inputs import KnownInputs

            self._unconfirmed = KnownInputs(order, self._workspace.folder, inotify)
            await on_disk(self._unconfirmed.begin)

    async def _drop_unconfirmed(self) -> None:
        known, self._unconfirmed = self._unconfirmed, None
        if known:
            await on_disk(known.close)

    async def stage(self, lander: Lander) -> None:
        order, folder, pilot = self._order, self._workspace.folder, self._pilot
        if pilot.kept.suits(order):
            self._kept = await pilot.kept.lend(order, folder)
            if self._kept:
                return
        elif order.folder and order.inputs and not order.in_place:
            await pilot.locks.acquire(order, folder)
            if not self._find_known():
                await self._begin_to_know()
        if wanted := [each for each in self._own if each.fetched] if order.in_place else self._own:
            check_room(wanted, folder)
            await pilot.cache.place(order.attempt, wanted, lander)

    def brief(self, finder: OutputFinder) -> bool:
        """Tell a finder what is in the folder, if that is known without a look."""
        if self._kept and not self._order.data:
            finder.before = self._kept.stamps
            return True
        return False

    def snapshot(self, budget: Budget) -> None:
        if self.may_change:
            budget.spend(len(self._own))
            self._stamps = in_place.stamps(self._order, self._own, self._workspace.folder)

    def confirm(self) -> None:
        """They are all in place, and the program is about to start."""
        known, self._unconfirmed = self._unconfirmed, None
        if known:
            known.confirm(self._stamps)
            self._pilot.remember(known)

    # After it.

    async def inspect(self) -> list[str] | None:
        """What the job has touched in its folder, if that is known. Call this once no process of it is left."""
        if self._known and not self._known.holds(self._unshared):
            shared = {name: stamp for name, stamp in self._known.stamps.items() if name not in self._unshared}
            self._known, self._own, self._stamps = None, self._order.inputs, shared | self._stamps
        return await self._pilot.kept.inspect(self._kept) if self._kept else None

    @property
    def files_to_check(self) -> int:
        """How many `report_changes` looks at."""
        return len(self._own) if self._stamps else 0

    def report_changes(self, report: Finished) -> None:
        if self._stamps:
            after = in_place.stamps(self._order, self._own, self._workspace.folder)
            shared_inputs.report_changes(self._order, self._workspace.folder, self._stamps, after, report)

    async def release(self, result: Result) -> None:
        """Call this after `inspect`. The files of the result stay at their paths."""
        self._pilot.locks.release(self._order.attempt)
        await self._drop_unconfirmed()
        if self._kept:
            await self._pilot.kept.take_back(self._kept, result)

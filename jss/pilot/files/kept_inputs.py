"""Which jobs get a folder with their inputs already in it, and how long such folders are kept."""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jss.pilot.files import watch
from jss.pilot.files.stage_in import LIGHT, InputCache, check_room, difference, is_light, on_disk, weight
from jss.pilot.messages import Input, Run
from jss.pilot.spool import Result

if TYPE_CHECKING:  # Many pilots never need it.
    from jss.pilot.files.kept_folder import KeptFolder

_FEW = 16
"""So many files are moved or removed without a thread."""


class _Spare(NamedTuple):
    folder: KeptFolder
    umask: int | None
    weight: int
    review: int
    """How many reviews there had been when it was given back."""


class KeptInputs:
    """Holds one spare folder more than there are slots, each until the second review after its last job."""

    def __init__(self, parent: str, cache: InputCache, inotify: watch.Inotify, slots: int) -> None:
        self._paths = (os.path.join(parent, f"kept-{number}") for number in itertools.count(1))
        self._filesystem = watch.filesystem(parent)
        self._cache = cache
        self._inotify = inotify
        self._most = slots + 1
        self._spares: list[_Spare] = []  # Least recently used first.
        self._lent: dict[KeptFolder, _Spare] = {}
        self._reviews = 0

    def suits(self, order: Run) -> bool:
        """The other parts of a parallel job may write in this one's folder, and go on when it has ended."""
        is_apart = not (order.folder or order.world[1:] or order.checkpoint)
        if not (is_apart and any(self._filesystem)):
            return False
        # Making and removing a folder costs more than a small file does.
        return not is_light(order.inputs) or bool(order.group and any("/" in each.name for each in order.inputs))

    async def lend(self, order: Run, scratch: str) -> KeptFolder | None:
        """Put a job's inputs in its scratch folder. None means that they must be staged in the usual way."""
        spare, gone, added = self._choose(order)
        folder = spare.folder
        try:
            began, is_quick = time.monotonic(), is_light(gone) and len(added) <= _FEW
            lacking = await on_disk(partial(folder.turn_to, order.inputs, gone, added, order.umask), is_quick)
            check_room(lacking, scratch)
            await self._cache.supply(order.attempt, lacking, folder.put)
            patience = time.monotonic() - began if lacking else 0
            await on_disk(partial(folder.finish, patience), folder.is_watched and len(lacking) <= _FEW)
            if order.collects and folder.pause > 0:
                await asyncio.sleep(folder.pause)
            folder.lend(scratch)
        except OSError:  # The spares may be what fills the disk. If not, the usual way tells what is wrong.
            unwanted, self._spares = [spare, *self._spares], []
            await asyncio.wait([_discard(each.folder) for each in unwanted])
            return None
        except BaseException:
            _discard(folder)
            raise
        self._lent[folder] = spare._replace(weight=spare.weight - weight(gone) + weight(added))
        return folder

    def _choose(self, order: Run) -> tuple[_Spare, list[Input], list[Input]]:
        """The latest spare that mostly has the job's inputs, or else the one that has most, or else a new one.

        One that holds much is not emptied for a job that can use little of it.
        """
        best, most = None, -1
        for spare in self._spares[::-1]:
            if spare.umask == order.umask:
                gone, added = difference(spare.folder.inputs, order.inputs)
                if (shared := spare.weight - weight(gone)) > most and (shared >= LIGHT or spare.weight < LIGHT):
                    best, most = (spare, gone, added), shared
                    if 2 * shared >= spare.weight:
                        break
        if not best:
            from jss.pilot.files.kept_folder import KeptFolder

            folder = KeptFolder(next(self._paths), self._filesystem, self._inotify)
            return _Spare(folder, order.umask, 0, 0), [], order.inputs
        self._spares.remove(best[0])
        if best[0].folder.has_changed:
            _discard(best[0].folder)
            return self._choose(order)
        return best

    async def inspect(self, folder: KeptFolder) -> list[str] | None:
        """What the job has touched, once no process of it is left."""
        if not folder.inspect_watch():
            await on_disk(folder.inspect_files)
        return folder.touched

    async def take_back(self, folder: KeptFolder, result: Result) -> None:
        """The files of the result stay at their paths."""
        paths = [*result.streams, *(path for name, path in result.files.items() if not name.endswith("/"))]
        is_quick = folder.is_watched and len(paths) + len(folder.touched or ()) <= _FEW
        spare, is_kept = self._lent.pop(folder), False
        try:
            is_kept = await on_disk(partial(folder.take_back, paths), is_quick)
        except OSError as error:
            result.report.unreadable.append(f"its scratch folder ({error.strerror})")
        if not is_kept:
            _discard(folder)
            return
        self._spares.append(spare._replace(review=self._reviews))
        if len(self._spares) > self._most:
            _discard(self._spares.pop(0).folder)

    def review(self) -> None:
        while self._spares and self._spares[0].review < self._reviews:
            _discard(self._spares.pop(0).folder)
        self._reviews += 1


def _discard(folder: KeptFolder) -> asyncio.Future[None]:
    return asyncio.get_running_loop().run_in_executor(None, folder.discard)

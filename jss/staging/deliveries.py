"""Delivering ended dispatches' outputs: the record of copies is read on the event loop, and files move in threads."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path

from jss.model import Delivery, Dispatch
from jss.scheduling.scheduler import Scheduler
from jss.staging import exports, member_folders
from jss.staging.copies import Copies, KnownCopy, is_rival
from jss.staging.logical_files import has_results
from jss.staging.member_folders import Diversion
from jss.staging.member_moves import Mover, destinations
from jss.staging.replica_transfer import ReplicaTransfer
from jss.staging.sandboxes import Sandboxes
from muster.backoff import Backoff
from muster.clock import now
from muster.errors import MusterError, NoRoom, describe
from muster.runtime.group_commit import Committer, Wakeup
from muster.runtime.threads import in_background

_AT_ONCE = 4
_LONGEST_WAIT = 1.0
_TRIES_WITH_ROOM = 5
"""What still finds no room is too large for the disk."""


class Deliveries:
    def __init__(
        self,
        scheduler: Scheduler,
        committer: Committer,
        copies: Copies,
        sandboxes: Sandboxes,
        replicas: ReplicaTransfer,
        ssh_options: exports.SshOptions,
    ) -> None:
        self._scheduler = scheduler
        self._committer = committer
        self._copies = copies
        self._sandboxes = sandboxes
        self._replicas = replicas
        self._ssh_options = ssh_options
        self._limit = asyncio.Semaphore(_AT_ONCE)
        self._under_way: dict[str, KnownCopy] = {}
        """The URLs that are being written, and are not in the record yet."""
        self._landing: dict[int, set[str]] = {}
        """Likewise, the paths that members of sweeps are writing."""
        self._cut_short: set[int] = set()
        """The members whose turn a crash has ended, until they have it back."""
        self._landed = Wakeup()

    async def deliver(self, dispatch: Dispatch) -> None:
        if dispatch.order.work.member_folder and self._sandboxes.journal(dispatch.id).exists():
            self._cut_short.add(dispatch.id)
        # Those that wait for it may be all that the limit allows.
        async with nullcontext() if dispatch.id in self._cut_short else self._limit:
            storing = await self._run(self._store, dispatch) if has_results(dispatch) else Delivery()
            delivery = await self._run(self._export, dispatch)
        self._cut_short.discard(dispatch.id)
        delivery.errors[:0] = storing.errors
        self._scheduler.exported(dispatch, delivery, now())
        await self._committer.commit()
        if self._landing.pop(dispatch.id, None):
            self._landed.notify()
        self._under_way = {key: each for key, each in self._under_way.items() if each.uri != dispatch.order.uri}

    async def _run(self, step: Callable[[Dispatch, Delivery], Awaitable[None]], dispatch: Dispatch) -> Delivery:
        """A step that finds the JSS's own disk full is repeated once there is room. Other errors are the job's."""
        backoff, tries = Backoff(longest=30), _TRIES_WITH_ROOM
        while True:
            delivery = Delivery()
            try:
                await step(dispatch, delivery)
            except OSError as failure:
                delivery.errors.append(describe(failure))
            except (MusterError, ValueError) as failure:
                if isinstance(failure, NoRoom) and (tries := tries - 1):
                    await backoff.wait(failure)
                    while await asyncio.to_thread(self._sandboxes.is_full):
                        await backoff.wait()
                    continue
                delivery.errors.append(str(failure))
            return delivery

    async def _store(self, dispatch: Dispatch, _: Delivery) -> None:
        self._scheduler.queue.stored(dispatch, *await in_background(self._replicas.store, dispatch))

    async def _export(self, dispatch: Dispatch, delivery: Delivery) -> None:
        routes = await in_background(exports.routes, dispatch)
        paths = member_folders.paths(dispatch, routes)
        diversion = await self._set_apart(dispatch, routes, paths) if paths else Diversion()
        delivery.copies += diversion.notes
        moves = diversion.moves
        known = list(self._copies.at([*routes.paths(dispatch.order.label), *destinations(dispatch, moves)]))
        terms = exports.Terms(
            self._copies.for_delivery(dispatch, known),
            {each.place: each.identity for each in known if each.held},
            diversion.borrowed,
            self._copies.users_own(dispatch.order.work.linked),
        )
        export = exports.Export(dispatch, self._sandboxes, self._ssh_options, delivery, terms)
        if moves:
            earlier = {uri: self._copies.dispatches_of(uri) for uri in {each.copy.uri for each in moves}}
            mover = Mover(dispatch, export, self._sandboxes, earlier)
            self._copies.note_moved(await in_background(mover.carry_out, moves))
        taken = {url for url, file in routes.remote if not self._reserve(dispatch, url, file.sha256)}
        await in_background(export.run, routes, taken)

    async def _set_apart(self, dispatch: Dispatch, routes: exports.Routes, paths: set[str]) -> Diversion:
        """Members that have a name in common take turns, so that the later finds the earlier in the record.

        One that a crash cut short goes first: its files and drafts are in no record, and only it can finish with them.
        """
        self._landing.pop(dispatch.id, None)
        while not self._has_turn(dispatch, paths):
            await self._landed.wait(_LONGEST_WAIT)
        diversion = member_folders.divert(dispatch, routes, self._copies)
        taken = member_folders.paths(dispatch, routes) | {each.copy.place for each in diversion.moves}
        self._landing[dispatch.id] = taken
        self._cut_short.discard(dispatch.id)
        if diversion.moves or not taken.isdisjoint(paths):
            await in_background(_begin, self._sandboxes.journal(dispatch.id))
        return diversion

    def _has_turn(self, dispatch: Dispatch, paths: set[str]) -> bool:
        is_next = not self._cut_short or dispatch.id in self._cut_short
        return is_next and all(map(paths.isdisjoint, self._landing.values()))

    def _reserve(self, dispatch: Dispatch, url: str, digest: str) -> bool:
        """Whether the job may write there: no other member of its group has put another result at that URL."""
        key, order = exports.url_key(url), dispatch.order
        holder = self._under_way.get(key) or next(self._copies.at([key]), None)
        if holder and holder.identity != digest and is_rival(order, holder.uri):
            return False
        self._under_way[key] = KnownCopy(key, digest, order.uri, False)
        return True


def _begin(journal: Path) -> None:
    """That its journal exists tells the next JSS that a delivery had begun."""
    try:
        journal.parent.mkdir(exist_ok=True)
        journal.touch()
    except OSError as error:
        raise NoRoom(describe(error)) from None

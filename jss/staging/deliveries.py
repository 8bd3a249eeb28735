"""Delivering ended dispatches' outputs: the record of copies is read on the event loop, and files move in threads.

Small outputs go in batches, so the dispatches that end together share a thread, their syncs and a commit.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

from jss.model import Delivery, Dispatch
from jss.scheduling.scheduler import Scheduler
from jss.staging import exports, member_folders, small_outputs
from jss.staging.batches import Batches, Spawn
from jss.staging.copies import Copies, KnownCopy, is_rival
from jss.staging.exports import Routes
from jss.staging.logical_files import has_results
from jss.staging.member_folders import Diversion
from jss.staging.member_moves import Mover, destinations
from jss.staging.replica_transfer import ReplicaTransfer
from jss.staging.sandboxes import Sandboxes
from jss.staging.turns import Turns
from muster.backoff import Backoff
from muster.clock import now
from muster.errors import MusterError, NoRoom, describe
from muster.files.landing import Landed
from muster.runtime.group_commit import Committer
from muster.runtime.threads import in_background

_AT_ONCE = 4
_IN_A_BATCH, _IN_A_ROW = 256, 16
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
        spawn: Spawn,
    ) -> None:
        self._scheduler = scheduler
        self._committer = committer
        self._copies = copies
        self._sandboxes = sandboxes
        self._replicas = replicas
        self._ssh_options = ssh_options
        self._limit = asyncio.Semaphore(_AT_ONCE)
        """For what may take long: large outputs, and those that go to URLs."""
        self._new_files = Batches[tuple[Dispatch, Routes], list[Landed] | None](
            self._land_together, spawn, _IN_A_BATCH, 1
        )
        self._small_exports = Batches[Callable[[], None], None](_run_in_a_row, spawn, _IN_A_ROW, _AT_ONCE)
        self._under_way: dict[str, KnownCopy] = {}
        """The URLs that are being written, and are not in the record yet."""
        ended = [each for each in scheduler.queue.dispatches.values() if each.ending]
        self._tried = {each.id for each in ended}
        """The dispatches whose delivery may have begun. Only a `Lander` can finish with what that has left."""
        members = {each.id for each in ended if each.order.work.member_folder}
        journaled = {each for each in members if os.path.exists(sandboxes.journal(each))}
        self._turns = Turns(copies, members & copies.turns() | journaled)

    async def deliver(self, dispatch: Dispatch) -> None:
        folder = small_outputs.folder_of(dispatch)
        # Those that wait for one that was cut short may be all that the limit allows.
        async with nullcontext() if folder or dispatch.id in self._turns.cut_short else self._limit:
            storing = await self._run(self._store, dispatch) if has_results(dispatch) else Delivery()
            delivery = await self._run(partial(self._export, folder), dispatch)
        delivery.errors[:0] = storing.errors
        self._scheduler.exported(dispatch, delivery, now())
        await self._committer.commit()
        self._tried.discard(dispatch.id)
        self._turns.end(dispatch.id)
        if self._under_way:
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

    async def _export(self, folder: str, dispatch: Dispatch, delivery: Delivery) -> None:
        """`folder` is given if the outputs are small."""
        routes = exports.routes(dispatch) if folder else await in_background(exports.routes, dispatch)
        paths = member_folders.paths(dispatch, routes)
        diversion = await self._set_apart(dispatch, routes, paths) if paths else Diversion()
        delivery.copies += diversion.notes
        may_share = folder and not diversion.moves and dispatch.id not in self._tried
        self._tried.add(dispatch.id)
        if may_share and (landed := await self._new_files.ask(folder, (dispatch, routes))) is not None:
            delivery.copies += exports.copies(landed)
        else:
            await self._export_singly(folder, dispatch, routes, diversion, delivery)

    async def _land_together(self, folder: str, due: list[tuple[Dispatch, Routes]]) -> list[list[Landed] | None]:
        self._turns.save()
        return await in_background(small_outputs.land, folder, due, self._sandboxes)

    async def _export_singly(
        self, folder: str, dispatch: Dispatch, routes: Routes, diversion: Diversion, delivery: Delivery
    ) -> None:
        self._turns.save(dispatch.id)
        moves = diversion.moves
        places = [*routes.paths(dispatch.order.label), *destinations(dispatch, moves)]
        known = list(self._copies.at(places))
        terms = exports.Terms(
            self._copies.for_delivery(dispatch, places, known),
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
        run = partial(export.run, routes, taken)
        await (self._small_exports.ask(folder, run) if folder else in_background(run))

    async def _set_apart(self, dispatch: Dispatch, routes: Routes, paths: set[str]) -> Diversion:
        await self._turns.wait(dispatch.id, paths)
        diversion = member_folders.divert(dispatch, routes, self._copies)
        moved = {each.copy.place for each in diversion.moves}
        self._turns.take(dispatch.id, member_folders.paths(dispatch, routes) | moved)
        return diversion

    def _reserve(self, dispatch: Dispatch, url: str, digest: str) -> bool:
        """Whether the job may write there: no other member of its group has put another result at that URL."""
        key, order = exports.url_key(url), dispatch.order
        holder = self._under_way.get(key) or next(self._copies.at([key]), None)
        if holder and holder.identity != digest and is_rival(order, holder.uri):
            return False
        self._under_way[key] = KnownCopy(key, digest, order.uri, False)
        return True


async def _run_in_a_row(_: str, works: list[Callable[[], None]]) -> list[Exception | None]:
    return await in_background(lambda: list(map(_error_of, works)))


def _error_of(work: Callable[[], None]) -> Exception | None:
    try:
        work()
    except Exception as error:
        return error
    return None

"""Delivering ended attempts' outputs: the record of copies is read on the event loop, and files move in threads."""

import asyncio
from collections.abc import Awaitable

from jss.model import Attempt, Delivery
from jss.scheduling.scheduler import Service
from jss.staging import exports
from jss.staging.copies import Copies, Known, is_rival
from jss.staging.logical_files import has_results
from jss.staging.replica_transfer import Depot
from jss.staging.sandboxes import Sandboxes
from jss.staging.threads import in_background
from muster.clock import now
from muster.errors import MusterError, describe
from muster.runtime.group_commit import Committer

_AT_ONCE = 4


class Deliveries:
    def __init__(
        self,
        service: Service,
        committer: Committer,
        copies: Copies,
        sandboxes: Sandboxes,
        depot: Depot,
        ssh_options: exports.SshOptions,
    ) -> None:
        self._service = service
        self._committer = committer
        self._copies = copies
        self._sandboxes = sandboxes
        self._depot = depot
        self._ssh_options = ssh_options
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._under_way: dict[str, Known] = {}
        """The URLs that are being written, and are not in the record yet."""

    async def deliver(self, attempt: Attempt) -> None:
        delivery = Delivery()
        async with self._room:
            if has_results(attempt):
                await _noting_errors(self._store(attempt), delivery)
            await _noting_errors(self._export(attempt, delivery), delivery)
        self._service.exported(attempt, delivery, now())
        await self._committer.commit()
        self._under_way = {key: each for key, each in self._under_way.items() if each.uri != attempt.order.uri}

    async def _store(self, attempt: Attempt) -> None:
        self._service.queue.stored(attempt, *await in_background(self._depot.store, attempt))

    async def _export(self, attempt: Attempt, delivery: Delivery) -> None:
        routes = await in_background(exports.routes, attempt)
        known = list(self._copies.at(routes.paths(attempt.order.label)))
        held = {each.place: each.identity for each in known if each.held}
        taken = {url for url, file in routes.remote if not self._reserve(attempt, url, file.sha256)}
        export = exports.Export(
            attempt, self._sandboxes, self._ssh_options, delivery, self._copies.users_own(attempt.order.work.linked)
        )
        await in_background(export.run, routes, self._copies.for_delivery(attempt, known), held, taken)

    def _reserve(self, attempt: Attempt, url: str, digest: str) -> bool:
        """Whether the job may write there: no other member of its group has put another result at that URL."""
        key, order = exports.url_key(url), attempt.order
        holder = self._under_way.get(key) or next(self._copies.at([key]), None)
        if holder and holder.identity != digest and is_rival(order, holder.uri):
            return False
        self._under_way[key] = Known(key, digest, order.uri, False)
        return True


async def _noting_errors(transfer: Awaitable[None], delivery: Delivery) -> None:
    try:
        await transfer
    except OSError as failure:
        delivery.errors.append(describe(failure))
    except (MusterError, ValueError) as failure:
        delivery.errors.append(str(failure))

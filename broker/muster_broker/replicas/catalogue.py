"""The replica catalogue: where the copies of each logical file are.

The brokers of a VO each hold all of it, and keep in step by pulling one another's changes.
"""

import asyncio
import logging
import re
import time
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace

from jdl.glite.data import bare
from jdl.urls import redacted
from muster.errors import MusterError, NotAuthorized, Refused
from muster.messages import data as m
from muster.messages.broker import Demand
from muster.messages.federation import Identity
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Wakeup
from muster_broker.context import Context
from muster_broker.federation.handlers import Federation
from muster_broker.membership import Membership
from muster_broker.replicas import rules

if TYPE_CHECKING:
    from muster_broker.replicas.store import Store

log = logging.getLogger("catalogue")

_PULL_PATIENCE = 10.0
_PAUSE = 1.0


class Catalogue:
    def __init__(self, context: Context, membership: Membership, federation: Federation) -> None:
        self._context = context
        self._membership = membership
        self._federation = federation
        self._written = Wakeup()

    @cached_property
    def _store(self) -> "Store":
        """The store is opened at its first use, which most private brokers never make."""
        from muster_broker.replicas.store import Store

        return Store(self._context.lifecycle.folder / "catalogue.db")

    def handlers(self) -> Handlers:
        return {
            m.AddReplicas: self._add,
            m.RemoveReplicas: self._remove,
            m.ListReplicas: self._list,
            m.PullReplicas: self._changes,
        }

    def locate(self, member: Identity, demand: Demand) -> dict[str, list[m.Replica]]:
        """For each of a job's logical files, the replicas that it could use, which may be none."""
        vo = self._vo(member, demand.vo)
        return {
            name: [] if vo is None else rules.usable(self._store.of_file(vo, name), member.key, demand.protocols)
            for name in demand.data
        }

    def _vo(self, member: Identity, named: str) -> str | None:
        """Whose catalogue is meant; None if it is closed to the member. Without VOs there is just one."""
        own = self._context.settings.broker.vo
        if not self._context.shared:
            return ""
        if not member.vos:
            return "" if member.key and not own else None
        wanted = (named or own).lower()
        return next((vo for vo in member.vos if vo.lower() == wanted), None if named else member.vos[0])

    def _caller(self, named: str) -> tuple[Identity, str]:
        member = self._membership.current()
        if (vo := self._vo(member, named)) is None:
            wanted = named or self._context.settings.broker.vo
            raise Refused(f"the replica catalogue of the VO {wanted} is for its members; ask its administrator")
        return member, vo

    def _write(self, vo: str, entries: list[m.CatalogueEntry], cursor: tuple[str, str, int] | None = None) -> None:
        if entries or cursor:
            self._store.write(vo, entries, cursor)
        if entries:
            self._written.notify()
            self._context.changed()

    # For members.

    async def _add(self, request: m.AddReplicas) -> None:
        member, vo = self._caller(request.vo)
        replicas, now = [rules.checked(each, bool(self._context.shared)) for each in request.replicas], time.time()
        owners = {lfn: rules.name_owner(self._store.of_file(vo, lfn)) for lfn in {each.lfn for each in replicas}}
        entries = (
            rules.added(each, self._store.entry(vo, each.lfn, each.url), owners[each.lfn], member, now)
            for each in replicas
        )
        self._write(vo, list(filter(None, entries)))

    async def _remove(self, request: m.RemoveReplicas) -> list[m.Replica]:
        member, vo = self._caller(request.vo)
        known = self._store.of_file(vo, bare(request.lfn))
        meant = [
            each
            for each in known
            if not each.removed
            and request.url in ("", each.replica.url, redacted(each.replica.url))
            and request.storage in ("", each.replica.storage)
        ]
        entries = rules.removed(meant, rules.name_owner(known), member, time.time())
        self._write(vo, entries)
        return [_shown(each.replica) for each in entries]

    async def _list(self, request: m.ListReplicas) -> m.ReplicaPage:
        _, vo = self._caller(request.vo)
        pattern = bare(request.pattern)
        stem, within = re.split(r"[*?[]", pattern)[0], pattern and pattern.rstrip("/") + "/"
        page = self._store.page(vo, max(self._store.place_of(vo, request.after), (stem, "")))
        shared = bool(self._context.shared)
        notes = cache(lambda lfn: rules.notes(self._store.of_file(vo, lfn)) if shared else {})
        listed = [
            m.ListedReplica(
                **asdict(_shown(each.replica)), owner=each.owner, note=notes(name).get(each.replica.url, "")
            )
            for each in page
            if (name := each.replica.lfn) == pattern or name.startswith(within) or fnmatchcase(name, pattern)
        ]
        last = page[-1].replica if len(page) == m.PAGE else None
        following = self._store.bookmark(vo, last) if last and last.lfn.startswith(stem) else None
        return m.ReplicaPage(listed, following, shared)

    # Between the brokers of a VO.

    async def _changes(self, request: m.PullReplicas) -> m.CatalogueChanges:
        if self._membership.peer() not in self._federation.vo_brokers():
            raise NotAuthorized("only the other brokers of this VO may copy its replica catalogue")

        def news() -> m.CatalogueChanges:
            return self._store.changes(self._context.settings.broker.vo, request.stream, request.after)

        await self._written.until(lambda: news().entries, request.patience)
        return news()

    async def run(self) -> None:
        followed: dict[str, asyncio.Task[None]] = {}
        while self._context.shared:
            brokers = self._federation.vo_brokers()
            for name in followed.keys() - brokers.keys():
                followed.pop(name).cancel()
            for name in brokers.keys() - followed.keys():
                followed[name] = self._context.lifecycle.spawn(self._follow(name))
            await self._context.news.wait(_PAUSE)

    async def _follow(self, broker: str) -> None:
        last_error = ""
        while True:
            try:
                more, last_error = await self.pull(broker, _PULL_PATIENCE), ""
            except MusterError as error:
                if str(error) != last_error:
                    log.warning("cannot copy the replica catalogue of %s: %s", broker, error)
                more, last_error = False, str(error)
            await asyncio.sleep(0 if more else _PAUSE)

    async def pull(self, broker: str, patience: float = 0) -> bool:
        """Take the next of another broker's changes, and say whether there were any."""
        vo, cursor = self._context.settings.broker.vo, self._store.cursor(broker)
        changes = await self._federation.call(broker, None, m.PullReplicas(*cursor, patience), patience)
        if changes.entries:
            known = (self._store.entry(vo, each.replica.lfn, each.replica.url) for each in changes.entries)
            newer = [each for each, old in zip(changes.entries, known, strict=True) if rules.outdates(each, old)]
            self._write(vo, newer, (broker, changes.stream, changes.last))
        return bool(changes.entries)


def _shown(replica: m.Replica) -> m.Replica:
    return replace(replica, url=redacted(replica.url))

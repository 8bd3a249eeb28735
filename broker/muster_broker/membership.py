"""Who may use this broker, and in which VOs and groups they are."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from msgspec.structs import replace

from muster.errors import NotAuthorized
from muster.messages.federation import Identity
from muster.rpc.server import caller
from muster.security.authorized_keys import AdmittedKeys
from muster_broker.context import Context

log = logging.getLogger("broker")


class _Principal(NamedTuple):
    member: Identity | None
    broker: str


_relayed: ContextVar[_Principal | None] = ContextVar("relayed", default=None)


class Membership:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._folder = AdmittedKeys(context.shared.member_keys) if context.shared else None
        self._own_key = context.shared.identity().public if context.shared else ""
        self._own: tuple[Identity, ...] = ()
        self._remote_members: Mapping[str, tuple[Identity, ...]] = {}
        self._by_key: dict[str, Identity] = {}
        self._basis: object = None
        if self._folder:
            self._folder.refresh()

    def admits(self, key: str) -> bool:
        """Whether this key may connect: the broker's own may, and so may a peer's or a member's."""
        if key == self._own_key or self._is_peer(key) or self.identify(key):
            return True
        self._context.refresh()
        if not (admitted := self._is_peer(key)):
            log.warning("refused the unknown key %s", key)
        return admitted

    def identify(self, key: str) -> Identity | None:
        """The member who has this key now, if any."""
        if self._folder:
            self._folder.name(key, search=key not in self._by_key)
            self._update()
        return self._by_key.get(key)

    def current(self) -> Identity:
        """In a handler: the member who asks, directly or through another broker."""
        if not self._folder:
            return Identity()
        relayed = _relayed.get()
        member = relayed.member if relayed else self.identify(caller.get())
        if member is None:
            raise NotAuthorized("only a member may ask that, and your key is not a member's")
        return member

    def peer(self) -> str:
        """In a handler: the broker of this VO that asks on its own behalf, if there is one."""
        if relayed := _relayed.get():
            return relayed.broker
        settings = self._context.settings.broker
        by_key = {each.key: name for name, each in settings.peers.items() if each.vo in ("", settings.vo)}
        return by_key.get(caller.get(), "")

    def is_admin(self) -> bool:
        """In a handler: whether the caller holds the broker's own key, or the broker is private."""
        return not self._folder or (caller.get() == self._own_key and not _relayed.get())

    @contextmanager
    def acting_for(self, member: Identity | None, broker: str) -> Iterator[None]:
        """Around the handler of a request that another broker has passed on."""
        token = _relayed.set(_Principal(member, broker))
        try:
            yield
        finally:
            _relayed.reset(token)

    def own(self) -> tuple[Identity, ...]:
        """The members that this broker's administrator has admitted."""
        self._update()
        return self._own

    def learn(self, remote_members: Mapping[str, tuple[Identity, ...]]) -> None:
        """Take the members of the VO's other brokers, by broker."""
        self._remote_members = remote_members
        self._update()

    async def refresh(self) -> None:
        """Notice changes to members who are making no requests."""
        if self._folder is not None and await asyncio.to_thread(self._folder.stale):
            self._folder.refresh()
        self._update()

    def _is_peer(self, key: str) -> bool:
        return any(each.key == key for each in self._context.settings.broker.peers.values())

    def _update(self) -> None:
        entries, vo = self._folder.entries if self._folder else {}, self._context.settings.broker.vo
        basis, before = (entries, vo, self._remote_members), self._basis
        self._basis = basis
        if basis != before:
            self._own = tuple(entry.identity(name, vo) for name, entry in entries.items())
            self._by_key = merge_members(self._own, self._remote_members)
            self._context.changed()


def merge_members(own: tuple[Identity, ...], remote_members: Mapping[str, tuple[Identity, ...]]) -> dict[str, Identity]:
    """All members, by key. Settings give logins by name, so a name that is taken becomes `name@broker`."""
    by_key, names = {member.key: member for member in own}, {member.name for member in own}
    for broker in sorted(remote_members):
        for member in remote_members[broker]:
            if member.key not in by_key:
                by_key[member.key] = replace(member, name=f"{member.name}@{broker}") if member.name in names else member
                names.add(member.name)
    return by_key

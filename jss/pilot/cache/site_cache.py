"""One pilot's use of its site's cache: it gets entries, makes those that are missing, and holds them."""

from __future__ import annotations

import asyncio
import errno
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from jss.pilot.cache import content, holders, upkeep
from jss.pilot.cache.layout import KINDS, Facts, Key, Version, names
from jss.pilot.errors import SoftwareError, lack_of_room

log = logging.getLogger("pilot")
Make = Callable[[str], Awaitable[None]]

_KEY_LENGTH = 32
"""Paths stay short enough for a `#!` line."""
_FIRST_PAUSE = 0.05


@dataclass(frozen=True)
class Pace:
    beat: float = 2.0
    """Seconds between a pilot's signs of life, and the longest between a waiter's looks."""
    silence: float = 60.0
    """A maker that gives no sign for this long, by the waiter's own clock, loses its claim."""


@dataclass
class _Hold:
    """The pilot's hold on a version, for all of its jobs. It outlasts them by a beat or two, for the next one."""

    version: Version
    path: str
    needs: dict[str, list[str]]
    """For each path that the pilot is making, those that it needs. All holds share this."""
    users: int = 0
    is_recent: bool = True


class Entry:
    """A folder in the cache, which is safe from eviction and clearing until `release`."""

    def __init__(self, hold: _Hold) -> None:
        hold.users += 1
        self._hold = hold
        self._is_released = False
        self.path = hold.path

    def release(self) -> None:
        if not self._is_released:
            self._is_released = self._hold.is_recent = True
            self._hold.users -= 1

    def keep_for(self, path: str) -> None:
        """Keep this entry for as long as the one at `path` exists. Call it in that one's `make`, before `release`."""
        if not self._hold.version.hold(Version.at(path).as_holder):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.path)
        self._hold.needs[path].append(os.path.relpath(self.path, self._hold.version.key.root))


class SiteCache:
    def __init__(self, root: str, limit: int, pilot: str = "", pace: Pace | None = None) -> None:
        """`limit` is in bytes."""
        self.root, self._limit, self._pace = root, limit, pace or Pace()
        self._name = holders.own_name(pilot or os.urandom(4).hex())
        self._holders = holders.Holders(root)
        self._holds: dict[tuple[str, str], _Hold] = {}
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._needs: dict[str, list[str]] = {}
        self._beating: asyncio.Future[None] | None = None

    async def get(self, kind: str, key: str, make: Make, label: str = "") -> Entry:
        """`key` is a digest in hex. If the site lacks the entry, `make` fills the folder that is to be its path.

        One pilot makes it while the others wait. If `make` raises or is cancelled, the next caller's is tried. It is
        called a second time if the disk was full and room could be made, or if the pilot was frozen meanwhile.
        What does not fit even then is a `SoftwareError`, as each job that tried again would fill the disk anew.
        """
        if hold := self._holds.get((kind, key)):
            return Entry(hold)
        if kind not in KINDS or not key.isalnum():
            raise ValueError(f"{kind}/{key} names no entry of the cache")
        async with self._turns.setdefault((kind, key), asyncio.Lock()):
            if not (hold := self._holds.get((kind, key))):
                version = await self._obtain_with_room(Key(self.root, kind, key[:_KEY_LENGTH]), make, label)
                hold = self._holds[kind, key] = _Hold(version, version.path, self._needs)
            return Entry(hold)

    def close(self) -> None:
        """For when the pilot's jobs have ended. What was over the limit only because they used it goes now."""
        if self._beating:
            self._beating.cancel()
            for hold in self._holds.values():
                hold.version.let_go(self._name)
            self._holds.clear()
            self._holders.remove(self._name)
            self._trim(self._limit)

    async def _obtain_with_room(self, key: Key, make: Make, label: str) -> Version:
        for may_trim in (True, False):
            try:
                return await self._obtain(key, make, label)
            except Exception as error:
                if not (lack := lack_of_room(error)):
                    raise
            if not (may_trim and await asyncio.to_thread(self._trim, 0)):
                break
        raise SoftwareError(f"there is no room in {self.root} for {label}: {lack}; make some, or set another `workdir`")

    async def _obtain(self, key: Key, make: Make, label: str) -> Version:
        """Returns a version that the pilot holds."""
        self._holders.beat(self._name)
        self._beating = self._beating or asyncio.ensure_future(self._keep_beating())
        unfit: set[Version] = set()
        while True:
            for version in sorted(set(key.whole()) - unfit):
                if await self._take(version):
                    return version
                unfit.add(version)
            if claimed := key.claimed():
                await self._wait_for(claimed[0])
            elif not (ours := key.claim(self._name)):
                await asyncio.sleep(_FIRST_PAUSE)
            elif set(key.whole()) - unfit:  # Published since we looked.
                ours.revoke_claim()
                await asyncio.sleep(_FIRST_PAUSE)
            elif await self._make(ours, make, label):
                return ours

    async def _take(self, version: Version) -> bool:
        """False if it has been evicted, or has lost files."""
        if not version.hold(self._name):
            return False
        is_taken = False
        try:
            is_taken = await asyncio.to_thread(content.is_intact, version)
        finally:
            if not is_taken:
                version.let_go(self._name)
        if not is_taken:
            version.evict()
        return is_taken

    async def _wait_for(self, version: Version) -> None:
        """Until its claim has ended, or has been taken from a maker that is dead or silent."""
        pause, heard, heard_at = _FIRST_PAUSE, None, time.monotonic()
        while makers := names(version.claim):
            beat, now = self._holders.last_beat(makers[0]), time.monotonic()
            if beat is None or makers[0] == self._name or (beat == heard and now - heard_at > self._pace.silence):
                break
            if beat != heard:
                heard, heard_at = beat, now
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, self._pace.beat)
        version.revoke_claim()
        await asyncio.sleep(_FIRST_PAUSE)

    async def _make(self, version: Version, make: Make, label: str) -> bool:
        """False if the claim was lost meanwhile."""
        is_published = False
        needs = self._needs[version.path] = []
        try:
            os.mkdir(version.path)
            await asyncio.to_thread(version.describe, Facts(label))
            await make(version.path)
            size, files = await asyncio.to_thread(content.seal, version.path)
            await asyncio.to_thread(version.describe, Facts(label, size, files, needs))
            await asyncio.to_thread(self._trim, self._limit - size)
            is_published = version.publish()
        except Exception:
            if self._name in names(version.claim):  # Else its folder may have been erased under it.
                raise
        finally:
            del self._needs[version.path]
            if not is_published:
                version.revoke_claim()
                await asyncio.to_thread(self._erase_unless_whole, version)
        return is_published

    @staticmethod
    def _erase_unless_whole(version: Version) -> None:
        with suppress(OSError):
            if not version.exists():
                version.erase()

    def _trim(self, limit: int) -> bool:
        try:
            return bool(upkeep.trim(self.root, limit))
        except OSError as error:
            log.warning("could not trim the site's cache: %s", error)
            return False

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._pace.beat)
            if self._holds or self._turns:
                with suppress(OSError):
                    self._holders.beat(self._name)
                    self._review()

    def _review(self) -> None:
        """Let go of what no job has used since the last beat. Forget what the user has removed by hand."""
        for name, hold in list(self._holds.items()):
            is_wanted, hold.is_recent = hold.users or hold.is_recent, False
            if not (is_wanted and hold.version.hold(self._name)):
                del self._holds[name]
                hold.version.let_go(self._name)

"""Bringing input files to a job's folder, through a cache keyed by content."""

from __future__ import annotations

import asyncio
import errno
import operator
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, islice
from typing import TypeVar

from jss.pilot.connection.file_transfer import FileTransfer, writing
from jss.pilot.messages import CHUNK, Input, Run
from muster.files import manifest
from muster.files.landing import Lander, in_order

T = TypeVar("T")

_CACHE_BYTES = 2 << 30
_JOBS_AHEAD, _FEW = 64, 8
_MOST_AHEAD, _LEAST_SIZE = CHUNK // 2, 2048
_FILE_COST = 1 << 16
"""Making a file takes about as long as copying this many bytes."""
LIGHT = 8 * _FILE_COST
"""Inputs of less `weight` are copied in less time than it takes to call on a thread, or to keep them."""


def weight(entries: Sequence[Input]) -> int:
    """What it costs to copy them, in bytes."""
    return sum(each.size + _FILE_COST for each in entries)


def is_light(entries: Sequence[Input]) -> bool:
    return len(entries) * _FILE_COST < LIGHT and weight(entries) < LIGHT


def difference(old: list[Input], new: list[Input]) -> tuple[list[Input], list[Input]]:
    """The entries that only `old` has, and those that only `new` has. It is quick for two members of a sweep."""
    if old is new:
        return [], []
    moved = list(compress(range(len(old)), map(operator.is_not, old, new)))
    gone = [old[index] for index in moved] + old[len(new) :]
    added = [new[index] for index in moved] + new[len(old) :]
    before, after = {each.name: each for each in gone}, {each.name: each for each in added}
    same = {name for name, each in after.items() if before.get(name) == each}
    if len(before) < len(gone) or len(after) < len(added):  # A name that occurs twice cannot be paired.
        same = set()
    return [each for each in gone if each.name not in same], [each for each in added if each.name not in same]


def check_room(entries: Sequence[Input], folder: str) -> None:
    """Inputs that cannot fit would fill the disk, for every job on the node, before that showed."""
    size = sum(each.size for each in entries)
    if size > CHUNK and (disk := shutil.disk_usage(folder)).total and size > disk.free:
        shortfall = f"its inputs come to {size >> 20:,} MB, and only {disk.free >> 20:,} MB are free"
        raise OSError(errno.ENOSPC, shortfall, folder)


async def on_disk(work: Callable[[], T], is_quick: bool = False) -> T:
    """Do work that blocks, in a thread unless it `is_quick`. Even if this is cancelled, the work has then ended."""
    if is_quick:
        return work()
    done = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(done)
    finally:
        while not done.done():
            await asyncio.wait([done])


class InputCache:
    """`waiting` gives the orders that wait for a slot, in turn."""

    def __init__(self, folder: str, transfer: FileTransfer, waiting: Callable[[], Iterable[Run]] = tuple) -> None:
        os.makedirs(folder, exist_ok=True)
        self._folder = folder
        self._transfer = transfer
        self._waiting = waiting
        self._sizes: dict[str, int] = {}  # Least recently used first.
        self._bytes = 0
        self._users: Counter[str] = Counter()
        self._fetching: dict[str, asyncio.Event] = {}

    async def place(self, attempt: int, entries: Sequence[Input], lander: Lander) -> None:
        """Give a job its own copies, which it may change."""
        await self.supply(attempt, entries, partial(_land, lander))

    async def supply(self, attempt: int, entries: Sequence[Input], put: Callable[[Input, str], None]) -> None:
        """Call `put`, perhaps in a thread, with each entry and the path of its content."""
        for batch in manifest.batches(in_order(entries), operator.attrgetter("size")):
            files = {each.sha256: each for each in batch if manifest.is_file(each)}
            self._users.update(files.keys())
            try:
                await self._fetch(attempt, files)
                await on_disk(partial(self._put_all, batch, put), is_light(batch))
            finally:
                self._users -= Counter(files.keys())
                if self._bytes > _CACHE_BYTES:
                    self._evict()

    def hold(self, entries: Sequence[Input]) -> bool:
        """Keep files at their `path` until `release`. Returns whether all are there; else they need a `fetch`."""
        for each in entries:
            self._users[each.sha256] += 1
        return all(each.sha256 in self._sizes for each in entries)

    async def fetch(self, attempt: int, entries: Sequence[Input]) -> None:
        for batch in manifest.batches(entries, operator.attrgetter("size")):
            await self._fetch(attempt, {each.sha256: each for each in batch})

    def release(self, entries: Sequence[Input]) -> None:
        for each in entries:
            if self._users[each.sha256] > 1:
                self._users[each.sha256] -= 1
            else:
                del self._users[each.sha256]
            if each.sha256 in self._sizes:
                self._sizes[each.sha256] = self._sizes.pop(each.sha256)
        if self._bytes > _CACHE_BYTES:
            self._evict()

    def path(self, digest: str) -> str:
        return f"{self._folder}/{digest}"

    def _put_all(self, batch: list[Input], put: Callable[[Input, str], None]) -> None:
        for each in batch:
            put(each, self.path(each.sha256))

    async def _fetch(self, attempt: int, files: dict[str, Input]) -> None:
        """What another job is fetching is waited for, and fetched here if that job is stopped."""
        while missing := [each for key, each in files.items() if key not in self._sizes]:
            if not (own := {each.sha256: (attempt, each) for each in missing if each.sha256 not in self._fetching}):
                await self._fetching[missing[0].sha256].wait()
                continue
            wanted = own | self._wanted_soon(own)
            self._fetching.update(dict.fromkeys(wanted, ended := asyncio.Event()))
            try:
                if sum(each.size for _, each in wanted.values()) <= CHUNK:
                    await self._download_all(attempt, list(wanted.values()))
                for key, (_, each) in own.items():
                    if key not in self._sizes:
                        await self._transfer.download(attempt, each, self.path(key))
                        self._add(each)
            finally:
                ended.set()
                for key in wanted:
                    del self._fetching[key]
        for key in files:
            self._sizes[key] = self._sizes.pop(key)

    def _wanted_soon(self, own: dict[str, tuple[int, Input]]) -> dict[str, tuple[int, Input]]:
        """Small inputs of the next jobs, as many as can come with these. Each would cost its slot a round trip."""
        found: dict[str, tuple[int, Input]] = {}
        room = _MOST_AHEAD - sum(each.size + _LEAST_SIZE for _, each in own.values())
        for attempt, each in self._upcoming() if room > 0 else ():
            key = each.sha256
            if manifest.is_file(each) and not any(key in held for held in (self._sizes, self._fetching, own, found)):
                if (room := room - each.size - _LEAST_SIZE) < 0:
                    break
                found[key] = attempt, each
        return found

    def _upcoming(self) -> Iterator[tuple[int, Input]]:
        """The last few inputs of each, which is where a member's own are."""
        for order in islice(self._waiting(), _JOBS_AHEAD):
            for each in (
                (order.inputs[-_FEW:] + order.call_files[-_FEW:]) if not (order.in_place or order.after) else ()
            ):
                yield order.attempt, each

    async def _download_all(self, attempt: int, files: list[tuple[int, Input]]) -> None:
        contents = await self._transfer.read_all(attempt, files)
        arrived = [each for _, each in files if each.sha256 in contents]

        def write() -> None:
            for each in arrived:
                with writing(self.path(each.sha256), each) as file:
                    file.write(contents[each.sha256])

        await on_disk(write, is_light(arrived))
        for each in arrived:
            self._add(each)

    def _add(self, file: Input) -> None:
        self._sizes[file.sha256] = file.size
        self._bytes += file.size

    def _evict(self) -> None:
        for key in list(self._sizes):
            if self._bytes > _CACHE_BYTES and key not in self._users:
                self._bytes -= self._sizes.pop(key)
                os.unlink(self.path(key))


def _land(lander: Lander, wanted: Input, content: str) -> None:
    try:
        lander.land(wanted, partial(shutil.copyfile, content))
    except OSError as error:
        raise OSError(error.errno, error.strerror, lander.path_of(wanted.name)) from None

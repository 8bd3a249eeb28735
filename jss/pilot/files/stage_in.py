"""Bringing input files to a job's folder, through a cache keyed by content."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections import Counter, defaultdict
from functools import partial

from jss.pilot.connection.file_transfer import FileTransfer
from jss.pilot.messages import Input
from muster.files import manifest
from muster.files.landing import Lander

_CACHE_BYTES = 2 << 30
_SMALL = 1 << 16


class InputCache:
    def __init__(self, folder: str, transfer: FileTransfer) -> None:
        os.makedirs(folder, exist_ok=True)
        self._folder = folder
        self._transfer = transfer
        self._sizes: dict[str, int] = {}  # Least recently used first.
        self._bytes = 0
        self._users: Counter[str] = Counter()
        self._fetching: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def place(self, attempt: int, wanted: Input, lander: Lander) -> None:
        """Give a job its own copy, which it may change."""
        if not manifest.is_file(wanted):
            await _land(lander, wanted, "")
            return
        key = wanted.sha256
        cached = os.path.join(self._folder, key)
        self._users[key] += 1
        try:
            async with self._fetching[key]:
                if key not in self._sizes:
                    await self._transfer.download(attempt, wanted, cached)
                    self._bytes += wanted.size
                self._sizes[key] = self._sizes.pop(key, wanted.size)
            await _land(lander, wanted, cached)
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._fetching[key]
            if self._bytes > _CACHE_BYTES:
                self._evict()

    def _evict(self) -> None:
        for key in list(self._sizes):
            if self._bytes > _CACHE_BYTES and key not in self._users:
                self._bytes -= self._sizes.pop(key)
                os.unlink(os.path.join(self._folder, key))


async def _land(lander: Lander, wanted: Input, content: str) -> None:
    """`content` is the path of a copy."""
    try:
        if wanted.size < _SMALL:
            lander.land(wanted, partial(shutil.copyfile, content))
        else:
            await asyncio.to_thread(lander.land, wanted, partial(shutil.copyfile, content))
    except OSError as error:
        raise OSError(error.errno, error.strerror, lander.path_of(wanted.name)) from None

"""What the protocols share: their interface, temporary names, and the limit on a transfer that stalls."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from jss.staging.urls.faults import TransientError
from muster.security import public_addresses

T = TypeVar("T")

TIMEOUT = 60.0
"""Seconds that a server may take to answer, or to move the next `_LEAST_BYTES` bytes."""

PROGRESS = 1 << 16
"""A try that gets this many bytes further than the earlier ones earns another."""

_LEAST_BYTES = 4096


class Remote(Protocol):
    """A file at a URL. Each call is one try, and the object remembers what the next one needs."""

    def fetch(self, draft: Path) -> None:
        """Complete `draft`, which holds whatever earlier tries left in it."""

    def store(self, source: Path) -> None: ...


def draft_name() -> str:
    return f".muster-{os.urandom(8).hex()}"


def connect_publicly(host: str, connect: Callable[[str], T]) -> T:
    """Try each of the host's public addresses."""
    *others, last = public_addresses.resolve(host)
    for address in others:
        with suppress(OSError):
            return connect(address)
    return connect(last)


class StallCheck:
    """Ends a transfer that only trickles, which a socket's time limit never would."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._mark = 0

    def check(self, moved: int) -> None:
        if moved >= self._mark + _LEAST_BYTES:
            self._since, self._mark = time.monotonic(), moved
        elif time.monotonic() - self._since > TIMEOUT:
            raise TransientError(f"the transfer stalled for {TIMEOUT:g} s")


def receive(chunks: Iterable[bytes], draft: Path, offset: int) -> None:
    stall, moved = StallCheck(), 0
    with draft.open("ab") as file:
        file.truncate(offset)
        for chunk in chunks:
            moved += len(chunk)
            stall.check(moved)
            file.write(chunk)


def check_size(moved: int, size: int | None) -> None:
    if size is not None and moved != size:
        raise TransientError(f"{moved:,} of {size:,} bytes arrived")

"""What the protocols share: their interface, temporary names, and the limit on a transfer that stalls."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from jss.staging.urls.faults import Passing
from muster.files.atomic import CHUNK
from muster.security import public_addresses

T = TypeVar("T")

PATIENCE = 60.0
"""Seconds that a server may take to answer, or to move the next `_LEAST` bytes."""

_LEAST = 4096


class Remote(Protocol):
    """A file at a URL. Each call is one attempt, and the object remembers what the next one needs."""

    def fetch(self, draft: Path) -> None:
        """Complete `draft`, which holds whatever earlier attempts left in it."""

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


class Pace:
    """Ends a transfer that only trickles, which a socket's time limit never would."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._mark = 0

    def check(self, moved: int) -> None:
        if moved >= self._mark + _LEAST:
            self._since, self._mark = time.monotonic(), moved
        elif time.monotonic() - self._since > PATIENCE:
            raise Passing(f"the transfer stalled for {PATIENCE:g} s")


def chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    pace, moved = Pace(), 0
    while chunk := read(CHUNK):
        moved += len(chunk)
        pace.check(moved)
        yield chunk


def receive(read: Callable[[int], bytes], draft: Path, offset: int) -> None:
    with draft.open("ab") as file:
        file.truncate(offset)
        file.writelines(chunks(read))


def check_size(moved: int, size: int | None) -> None:
    if size is not None and moved != size:
        raise Passing(f"{moved:,} of {size:,} bytes arrived")

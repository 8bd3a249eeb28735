"""Moving files between the pilot and the JSS, in checksummed chunks, on a connection of their own."""

from __future__ import annotations

import asyncio
import hashlib
import io
import itertools
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from jss.pilot.connection import link
from jss.pilot.deadline import within
from jss.pilot.errors import Fault, SoftwareError
from jss.pilot.messages import (
    CHUNK,
    SILENCE,
    Get,
    GetAll,
    GetCredential,
    Input,
    Procure,
    Provide,
    Put,
    Receipt,
    Seal,
    Ticket,
)
from muster.files import manifest

log = logging.getLogger("pilot")

_PROCURE_INTERVAL = 0.3
_SLOWEST_DISK = 2e6
"""In bytes a second. The JSS reads a whole file to seal it."""


class TransferError(Fault):
    """A file could not be moved."""


class CredentialError(Exception):
    """The JSS could not supply a job's credential."""


class DataError(Exception):
    """No replica of a logical file could be fetched."""


def _read(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(min(CHUNK, size - offset))


@contextmanager
def writing(path: str, wanted: Input) -> Iterator[BinaryIO]:
    """A partial file is not left behind: it may be what has filled the disk."""
    try:
        with open(path, "wb") as file:
            yield file
    except BaseException as error:
        with suppress(OSError):
            os.unlink(path)
        if isinstance(error, OSError):
            raise OSError(error.errno, f"{error.strerror}, with the input {wanted.name}", path) from None
        raise


class FileTransfer:
    """A transfer outlasts any outage: it goes on where it stopped once the JSS is back."""

    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._connection: link.Connection | None = None
        self._lock = asyncio.Lock()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    async def download(self, attempt: int, wanted: Input, path: str) -> None:
        digest = hashlib.sha256()
        with writing(path, wanted) as file:
            while (offset := file.tell()) < wanted.size:
                receipt, chunk = await self._exchange(Get(attempt, wanted.sha256, offset))
                if receipt.error or not chunk:
                    raise TransferError(f"cannot fetch {wanted.name}: {receipt.error or 'it is cut short'}")
                if zlib.crc32(chunk) == receipt.crc32:
                    digest.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
            if digest.hexdigest() != wanted.sha256:
                raise TransferError(f"the JSS's copy of {wanted.name} is damaged")

    async def read_all(self, attempt: int, files: list[tuple[int, Input]]) -> dict[str, bytes]:
        """The contents of small inputs of these attempts, by digest, in one exchange. Any may be left out."""
        request = GetAll(attempt, [each.sha256 for _, each in files], [number for number, _ in files])
        contents, stream = {}, io.BytesIO((await self._exchange(request))[1])
        for _, each in files:
            if hashlib.sha256(content := stream.read(each.size)).hexdigest() == each.sha256:
                contents[each.sha256] = content
        return contents

    async def procure(self, request: Procure | Provide, tell: Callable[[str], None] | None = None) -> tuple[int, str]:
        """Have the JSS fetch or make a file. Returns its size and digest. `tell` learns what holds it up."""
        told = ""
        while True:
            receipt, _ = await self._exchange(request)
            if receipt.error:
                raise (SoftwareError if receipt.is_final else TransferError)(receipt.error)
            if receipt.sha256:
                return receipt.size, receipt.sha256
            if tell and receipt.wait not in ("", told):
                tell(told := receipt.wait)
            await asyncio.sleep(_PROCURE_INTERVAL)

    async def credential(self, attempt: int, variable: str) -> bytes:
        receipt, content = await self._exchange(GetCredential(attempt, variable))
        if receipt.error:
            raise CredentialError(receipt.error)
        return content

    async def upload(self, attempt: int, index: int, path: str, offset: int, size: int) -> int:
        """Send a file from `offset` up to `size`, and return how much of it the JSS holds."""
        while offset < size:
            chunk = await asyncio.to_thread(_read, path, offset, size)
            if not chunk:
                break
            offset = await self._store(Put(attempt, index, offset, zlib.crc32(chunk)), chunk)
        return offset

    async def confirm(self, attempt: int, index: int, offset: int) -> int:
        """How much of a file the JSS holds, up to `offset`."""
        return await self._store(Put(attempt, index, offset, zlib.crc32(b"")))

    async def upload_whole(self, attempt: int, index: int, path: str) -> tuple[int, str]:
        """Have the JSS hold the whole of a file durably. Returns its size and digest."""
        for _ in range(4):
            size = os.path.getsize(path)
            digest = await asyncio.to_thread(manifest.sha256, path, size)
            held = await self._store(Seal(attempt, index, size, digest))
            if held != size:
                await self.upload(attempt, index, path, held, size)
                held = await self._store(Seal(attempt, index, size, digest))
            if held == size:
                return size, digest
        raise TransferError("it keeps changing")

    async def _store(self, request: object, payload: bytes = b"") -> int:
        # A result is safe in the spool, so it waits out a full disk at home. If the JSS no longer
        # wants it, the control link says so and this task is cancelled.
        for failures in itertools.count():
            receipt, _ = await self._exchange(request, payload)
            if not receipt.error:
                break
            if not failures:
                log.warning("the JSS cannot store an output: %s", receipt.error)
            await asyncio.sleep(link.pause(failures))
        return receipt.size

    async def _exchange(self, request: object, payload: bytes = b"") -> tuple[Receipt, bytes]:
        async with self._lock:
            failures = 0
            while True:
                connection, self._connection = self._connection, None
                try:
                    connection = connection or await link.connect(self._ticket, "files")
                    connection.send([request], payload)
                    timeout = 4 * SILENCE + (request.size / _SLOWEST_DISK if isinstance(request, Seal) else 0)
                    (receipt,), answer = await within(timeout, connection.receive())
                    self._connection = connection
                    return receipt, answer
                except (*link.BROKEN, link.PilotRejected):
                    await asyncio.sleep(link.pause(failures))
                    failures += 1
                finally:
                    # Cut off in mid-exchange, a connection is out of step and of no further use.
                    if connection and not self._connection:
                        connection.close()

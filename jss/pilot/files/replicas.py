"""Bringing a job's logical files to its folder, each from the first of its replicas that is sound."""

from __future__ import annotations

import asyncio
import ftplib
import hashlib
import http.client
import os
import stat
import string
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPCookieProcessor, build_opener

from jss.pilot.connection.file_transfer import DataError, FileTransfer, TransferError
from jss.pilot.files.stage_in import InputCache
from jss.pilot.messages import CHUNK, Input, LogicalFile, Procure, Source
from muster.files.landing import Lander

_TIMEOUT = 30.0

Chunks = Generator[bytes, None, None]


async def place(attempt: int, wanted: LogicalFile, lander: Lander, transfer: FileTransfer, cache: InputCache) -> None:
    """Raises `DataError` if no replica will do, and `OSError` if the fault is in the folder."""
    faults: dict[str, str] = {}
    for source in wanted.sources:
        try:
            if source.by_jss:
                size, digest = await transfer.procure(Procure(attempt, source.number))
                _check(source, size, digest)
                await cache.place(attempt, [Input(wanted.name, digest, size, wanted.executable)], lander)
            else:
                await _fetch(source, Input(wanted.name, source.sha256, source.size or 0, wanted.executable), lander)
            return
        except TransferError as error:
            faults.setdefault(source.url, "".join(c if c.isprintable() else " " for c in str(error)[:300]))
    tried = ", ".join(f"{url} ({fault})" for url, fault in faults.items())
    raise DataError(f"no replica of {wanted.lfn} could be fetched: {tried or 'the catalogue has none'}")


def _check(source: Source, size: int, digest: str) -> None:
    if source.size not in (None, size):
        raise TransferError(f"it is not of the {source.size:,} bytes that the catalogue says")
    if source.sha256 not in ("", digest):
        raise TransferError("its SHA-256 is not the catalogue's")


async def _fetch(source: Source, wanted: Input, lander: Lander) -> None:
    # A thread of its own, as transfers that take hours would fill the loop's pool.
    thread, unwanted = ThreadPoolExecutor(1), threading.Event()
    try:
        await asyncio.wrap_future(thread.submit(lander.land, wanted, partial(_copy, source, unwanted)))
    finally:
        unwanted.set()
        thread.shutdown(wait=False)


def _copy(source: Source, unwanted: threading.Event, path: str) -> None:
    digest = hashlib.sha256()
    with open(path, "wb") as file, closing(_read(source.url)) as chunks:
        for chunk in chunks:
            if unwanted.is_set():
                raise TransferError("it is no longer wanted")
            file.write(chunk)
            if source.sha256:
                digest.update(chunk)
            if source.size is not None and file.tell() > source.size:
                break
        _check(source, file.tell(), digest.hexdigest())


def _read(url: str) -> Chunks:
    """Whatever goes wrong at the far end is a `TransferError`."""
    try:
        yield from {"file": _read_file, "ftp": _read_ftp}.get(urlsplit(url).scheme, _read_web)(url)
    except (OSError, EOFError, ValueError, ftplib.Error, http.client.HTTPException) as error:
        cause = error.reason if isinstance(getattr(error, "reason", None), OSError) else error  # type: ignore[union-attr]
        raise TransferError(getattr(cause, "strerror", None) or str(cause) or "the connection was cut") from None


def _read_file(url: str) -> Chunks:
    path = unquote(urlsplit(url).path, errors="surrogateescape")
    if not stat.S_ISREG(os.stat(path).st_mode):  # A pipe or a device could be read for ever.
        raise TransferError("it is not a regular file")
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK):
            yield chunk


def _read_web(url: str) -> Chunks:
    with build_opener(HTTPCookieProcessor()).open(quote(url, safe=string.punctuation), timeout=_TIMEOUT) as answer:
        if answer.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise TransferError("it has a Content-Encoding, which only the JSS decodes")
        while chunk := answer.read(CHUNK):
            yield chunk
        if getattr(answer, "length", None):  # What is left of its Content-Length.
            raise EOFError


def _read_ftp(url: str) -> Chunks:
    parts = urlsplit(url)
    with closing(ftplib.FTP(timeout=_TIMEOUT)) as server:
        server.connect(parts.hostname or "", parts.port or ftplib.FTP_PORT)
        server.login(unquote(parts.username or ""))
        server.voidcmd("TYPE I")
        with server.transfercmd(f"RETR {unquote(parts.path[1:])}") as channel:
            while chunk := channel.recv(CHUNK):
                yield chunk
        server.voidresp()  # Only this tells a whole file from one that was cut short.

"""Moving whole files to and from URLs. The calls block, and retry after transient faults."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from jdl import pelican
from jdl.images import Reference
from jdl.urls import HIDDEN, file_name, redacted, source_fault
from jss.staging.urls import faults
from jss.staging.urls.ftp import FtpFile
from jss.staging.urls.local import LocalFile
from jss.staging.urls.remote import PROGRESS, Remote, draft_name
from jss.staging.urls.sftp import SftpFile, SshOptions
from muster.errors import MusterError, NotAllowed
from muster.files.atomic import sync
from muster.security.public_addresses import NotPublic

__all__ = ["digest_of", "download", "pull", "redacted", "upload"]

T = TypeVar("T")

PAUSES: tuple[float, ...] = (0.5, 2, 8)
"""Seconds before each retry."""

_SHORTEST_SECRET = 6
_WHY_NOT = ", which is closed to a URL from an untrusted portal or from another member"


def download(
    url: str,
    target: Path,
    ssh_options: SshOptions,
    persist: bool = True,
    public_only: bool = False,
    token_file: str = "",
) -> None:
    """`target` appears whole, or is left as it was.

    `public_only` is for a URL that somebody else chose: it gets no disk, key, proxy or private address of the user's.
    `token_file` is for a federation's protected data.
    """
    with _reporting("fetch", url):
        remote = _remote(url, ssh_options, public_only, token_file)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(draft_name())
        draft.touch(exist_ok=False)
        try:
            _retry(partial(remote.fetch, draft), lambda: draft.stat().st_size, PAUSES if persist else ())
            sync(draft)
            os.replace(draft, target)
            sync(target.parent)
        finally:
            draft.unlink(missing_ok=True)


def upload(source: Path, url: str, ssh_options: SshOptions, public_only: bool = False) -> None:
    with _reporting("send to", url):
        remote = _remote(url, ssh_options, public_only)
        if not source.is_file():
            raise faults.PermanentError(f"{source} is not a file")
        _retry(partial(remote.store, source), lambda: 0, PAUSES)


def digest_of(reference: Reference, public_only: bool) -> str:
    """What a registry's image is called today, once and for all."""
    from jss.staging.urls.registry import Registry

    with _reporting("find", str(reference)):
        try:
            return _retry(Registry(reference, public_only).digest, lambda: 0, PAUSES[:2])
        except NotPublic:
            raise
        except OSError as error:
            advice = "if only your sites can reach the registry, add --set TransferContainer=false"
            raise faults.PermanentError(f"{faults.cause(error)}; {advice}") from None


def pull(reference: Reference, machine: str, public_only: bool, target: Path) -> None:
    from jss.staging.urls.registry import Registry

    with _reporting("fetch", str(reference), if_transient=faults.Outage):
        _retry(partial(Registry(reference, public_only).save, machine, target), lambda: 0, PAUSES)


def _remote(url: str, ssh_options: SshOptions, public_only: bool, token_file: str = "") -> Remote:
    if reason := source_fault(url):
        raise faults.PermanentError(reason)
    parts = urlsplit(url)
    if not file_name(url):
        raise faults.PermanentError("it does not end in a file name")
    if public_only and parts.scheme in ("file", "sftp"):
        raise NotPublic("it needs your own access")
    match parts.scheme:
        case "file":
            return LocalFile(parts)
        case "ftp":
            return FtpFile(parts, public_only)
        case "sftp":
            return SftpFile(parts, ssh_options)
    from jss.staging.urls.federation import FederationFile  # httpx is slow to load, and many a JSS never needs it.
    from jss.staging.urls.web import WebFile

    if parts.scheme in pelican.SCHEMES:
        return FederationFile(parts, public_only, token_file)
    return WebFile(parts, public_only)


def _retry(transfer: Callable[[], T], progress: Callable[[], int], schedule: tuple[float, ...]) -> T:
    """A try that gets much further than the earlier ones resets the count, since a long transfer may be cut often."""
    pauses, furthest = iter(schedule), 0
    while True:
        try:
            return transfer()
        except faults.ALL as error:
            if (reached := progress()) >= furthest + PROGRESS:
                pauses, furthest = iter(schedule), reached
            if not faults.is_transient(error) or (pause := next(pauses, None)) is None:
                raise
        time.sleep(pause)


@contextmanager
def _reporting(verb: str, url: str, if_transient: type[MusterError] = MusterError) -> Iterator[None]:
    try:
        yield
    except faults.ALL as error:
        kind = if_transient if faults.is_transient(error) else MusterError
        kind = NotAllowed if isinstance(error, NotPublic) else kind
        cause = faults.cause(error) if source_fault(url) else _without_secrets(faults.cause(error), url)
        raise kind(f"cannot {verb} {redacted(url)}: {cause}{_WHY_NOT if kind is NotAllowed else ''}") from None


def _without_secrets(text: str, url: str) -> str:
    """A server may repeat the request in its complaint."""
    if (parts := urlsplit(url)).scheme in pelican.SCHEMES:
        return text  # It has no password, and only known words in its query.
    values = (pair.rpartition("=")[2] for pair in parts.query.split("&"))
    for secret in (parts.query, parts.password or "", *values):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN).replace(unquote(secret), HIDDEN)
    return text

"""Watching the credentials of queued jobs: renewing them in time, and passing new ones on.

A credential stays in its owner's file on this host. It is read when a pilot asks for it, and is
never stored with a job.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from jss.credentials import renewal
from jss.model import Credential
from jss.scheduling.scheduler import Scheduler
from muster.clock import iso, now
from muster.config.settings import CredentialsConfig
from muster.errors import MusterError, Refused
from muster.runtime.group_commit import Committer

log = logging.getLogger("credentials")

_INTERVAL = 1.0
_LARGEST = 1 << 20


@dataclass
class _Watched:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    content: bytes = b""
    validity: tuple[float, float] = (0, 0)
    failure: str = ""
    """Why the last renewal of this content failed."""
    retry_at: float = -math.inf


class CredentialWatch:
    def __init__(self, settings: Callable[[], CredentialsConfig], scheduler: Scheduler, committer: Committer) -> None:
        self._settings = settings
        self._scheduler = scheduler
        self._committer = committer
        self._watched: dict[Credential, _Watched] = {}

    async def run(self) -> None:
        users = self._scheduler.queue.credential_users
        while True:
            await self._committer.committed.until(lambda: users, 3600)
            await asyncio.gather(*(self._review(each) for each in list(users)))
            self._watched = {key: each for key, each in self._watched.items() if key in users or each.lock.locked()}
            await asyncio.sleep(_INTERVAL)

    async def _review(self, credential: Credential) -> None:
        try:
            await self.current(credential)
        except MusterError as error:
            with self._committer.changing():
                self._scheduler.credential_failed(credential, str(error), now())

    async def current(self, credential: Credential) -> bytes:
        """The credential's content, renewed if that is due. Raises if no job should start with it."""
        watched = self._watched.setdefault(credential, _Watched())
        async with watched.lock:
            settings = self._settings()
            renewable = credential.myproxy_server or settings.renew
            begins, ends = await self._read(credential, watched)
            if renewable and time.time() >= ends - min(settings.margin, (ends - begins) / 3):
                if time.monotonic() >= watched.retry_at:
                    await self._renew(credential, watched, settings, ends)
                    _, ends = await self._read(credential, watched)
                if watched.failure:
                    tense = "expired" if ends <= time.time() else "expires"
                    raise Refused(f"{credential} {tense} at {iso(ends)}, and cannot be renewed: {watched.failure}")
            if ends <= time.time():
                raise Refused(f"{credential} expired at {iso(ends)}, and no way to renew it is set")
            return watched.content

    async def _read(self, credential: Credential, watched: _Watched) -> tuple[float, float]:
        """From when until when the credential is valid. An unreadable file may be half written, so the last is kept."""
        try:
            content = await asyncio.to_thread(_read_file, Path(credential.path))
            begins, ends = renewal.expiry(credential.kind, content) or (0, math.inf)
        except (OSError, MusterError) as error:
            if time.time() < watched.validity[1]:
                return watched.validity
            cause = error.strerror if isinstance(error, OSError) else error
            raise Refused(f"cannot use {credential}: {cause}") from None
        # Half of a token with a date looks like a whole one without.
        if content != watched.content and not (ends == math.inf and time.time() < watched.validity[1] < math.inf):
            watched.content, watched.validity, watched.failure = content, (begins or time.time(), ends), ""
            with self._committer.changing():
                self._scheduler.credential_renewed(credential, now())
        return watched.validity

    async def _renew(self, credential: Credential, watched: _Watched, settings: CredentialsConfig, ends: float) -> None:
        path = Path(credential.path)
        try:
            if credential.myproxy_server:
                await renewal.renew_with_myproxy(credential.myproxy_server, settings.myproxy_user, path)
            else:
                await renewal.renew_with_command(settings.renew, path)
            watched.failure = "the renewal left it as it was"  # Cleared when new content is read.
        except MusterError as error:
            log.warning("cannot renew %s: %s", path, error)
            watched.failure = str(error)
        watched.retry_at = time.monotonic() + min(max(abs(ends - time.time()) / 4, 1), 60)


def _read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_LARGEST)

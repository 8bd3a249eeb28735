"""Admitting a direct job: the checks, the quotas, and the upload of its inputs."""

import asyncio
import hashlib
import time
from dataclasses import dataclass, field

import msgspec

from muster.config import logins
from muster.errors import InvalidJob, Refused
from muster.files import manifest
from muster.files.manifest import MOST_FILES
from muster.messages import direct as m
from muster.messages.federation import Identity
from muster_broker.direct import augment
from muster_broker.direct.dispatcher import Parts
from muster_broker.direct.model import Job
from muster_broker.direct.store import Store
from muster_broker.matching.executor import MemberExecutor

MOST_JOBS = 1000
MOST_BYTES = 4 << 30
"""Both limits count a member's jobs that have not ended, and their submissions under way."""
_ABANDONED = 600.0


@dataclass
class _Draft:
    content: str
    sizes: dict[str, int]
    total: int
    heard_at: float = field(default_factory=time.monotonic)


class Admission:
    def __init__(self, parts: Parts, store: Store) -> None:
        self._parts = parts
        self._store = store
        self._executor = MemberExecutor()
        self._drafts: dict[tuple[str, str], _Draft] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    def _lock(self, owner: str) -> asyncio.Lock:
        return self._locks.setdefault(owner, asyncio.Lock())

    async def submit(self, member: Identity, request: m.DirectSubmit) -> Job | list[str]:
        """Returns the job once it is on disk, and until then the digests of the missing inputs."""
        parts, key = self._parts, (member.key, request.request)
        content = hashlib.sha256(msgspec.json.encode(request, order="sorted")).hexdigest()
        async with self._lock(member.key):
            await parts.committer.settled()
            if job := self._store.submitted_as(*key):
                if job.content != content:
                    raise Refused(f"the request id {request.request} was used for job {job.number}, which is different")
                return job
            if key not in self._drafts or self._drafts[key].content != content:
                await self._drop(key)
                self._drafts[key] = await self._draft(member, request, content)
            draft = self._drafts[key]
            if missing := await asyncio.to_thread(parts.sandboxes.missing, *key, draft.sizes):
                return missing
            try:
                await asyncio.to_thread(parts.sandboxes.seal, *key, request.inputs)
            finally:
                await self._drop(key)
            with parts.committer.changing():
                job = parts.queue.submit(
                    member, request.request, content, request.description, draft.total, time.time()
                )
            await parts.committer.commit()
            return job

    async def _draft(self, member: Identity, request: m.DirectSubmit, content: str) -> _Draft:
        if not logins.sites_of(settings := self._parts.context.settings, member.name):
            raise Refused(logins.no_login_message(settings, member.name))
        if len(manifest.leaves(request.inputs)) > MOST_FILES:
            raise InvalidJob(f"a job may have {MOST_FILES} input files; pack them in an archive")
        sizes = {file.sha256: file.size for file in request.inputs}
        if any(not 0 <= file.size == sizes[file.sha256] for file in request.inputs):
            raise InvalidJob("the sizes of its input files make no sense")
        total = sum(file.size for file in request.inputs)
        taken = [job.input_bytes for job in self._parts.queue.by_owner.get(member.key, {}).values()]
        taken += [draft.total for (owner, _), draft in self._drafts.items() if owner == member.key]
        if len(taken) >= MOST_JOBS:
            raise Refused(f"you may have {MOST_JOBS:,} jobs at the broker that have not ended; wait, or cancel some")
        if total + sum(taken) > MOST_BYTES:
            raise Refused(
                f"the inputs of your jobs at the broker may have {MOST_BYTES >> 20:,} MB until those end, and with "
                f"this one they would have {(total + sum(taken)) >> 20:,}; wait, or let the job fetch its data"
            )
        await self._executor.run(member.key, lambda _: augment.validate(request.description))
        return _Draft(content, sizes, total)

    async def upload(self, member: Identity, chunk: m.DirectUpload) -> bool:
        key = member.key, chunk.request
        async with self._lock(member.key):
            if not (draft := self._drafts.get(key)):
                return False
            if chunk.offset + len(chunk.data) > draft.sizes.get(chunk.sha256, -1):
                raise Refused("that is no part of an input of this job")
            draft.heard_at = time.monotonic()
            await asyncio.to_thread(self._parts.sandboxes.receive, *key, chunk.sha256, chunk.offset, chunk.data)
            return True

    async def sweep(self) -> None:
        for key, draft in list(self._drafts.items()):
            if time.monotonic() > draft.heard_at + _ABANDONED and not self._lock(key[0]).locked():
                async with self._lock(key[0]):
                    await self._drop(key)

    async def _drop(self, key: tuple[str, str]) -> None:
        if self._drafts.pop(key, None):
            await asyncio.to_thread(self._parts.sandboxes.drop_uploads, *key)

"""Fetching a job's files, stored or live, into a folder of the caller's."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from muster.client.client import Client
from muster.client.connection import Requester
from muster.errors import MusterError
from muster.files import manifest
from muster.files.fetch import Fetch
from muster.files.landing import Landed, Lander, Replaceable, beside
from muster.messages import agent as m
from muster.messages.console import FileChunk
from muster.messages.jss import OutputFile, ReadFile
from muster.messages.retention import Fetched

_TRIES = 4


class _Replaced(Exception):
    """The job replaced or truncated a file while it was being copied."""


class Fetcher(Fetch):
    """Fetches through the agent, which says what may be replaced and records the copies. `force` replaces any file."""

    def __init__(self, client: Requester, job_id: str, force: bool = False) -> None:
        super().__init__(f"muster output {job_id}")
        self._client = client
        self._force = force

    def stored(self, job_id: str, outputs: list[OutputFile], folder: Path) -> None:
        def read(key: str, offset: int) -> bytes:
            return self._client.ask(ReadFile(key, offset), continued=True)

        if outputs:
            lander = self._lander(job_id, folder, (each.name for each in outputs))
            self._record(job_id, self.add(outputs, folder, lander, read), held=True)

    def live(self, job_id: str, name: str, folder: Path, read: Callable[[int], FileChunk]) -> None:
        """Copy a file that a job may be writing, up to the size that it has now. `read(offset)` gives a chunk of it."""
        encoded = manifest.encode(name)
        lander = self._lander(job_id, folder, [encoded])
        for _ in range(_TRIES):
            first, target = read(0), folder / name
            if target.exists() and (target.resolve().parent.stat().st_ino, target.stat().st_ino) == first.inodes:
                self.paths.append(target)  # The job runs in this very folder, and would lose the file that it has open.
                return
            # A live file has no digest or key yet.
            entry = OutputFile(encoded, "", first.size, first.executable, "", mode=first.mode, mtime=first.mtime)
            with suppress(_Replaced):
                landed = lander.land(entry, lambda draft: _copy(first, read, draft))  # noqa: B023
                lander.finish()
                self.note(folder, lander, [landed])
                self._record(job_id, [landed], held=False)
                return
        raise MusterError(f"the job keeps replacing {name}; suspend it, and fetch the file then")

    def _lander(self, job_id: str, folder: Path, names: Iterable[str]) -> Lander:
        top = os.path.realpath(folder)
        paths = (os.path.normpath(os.path.join(top, manifest.decode(name))) for name in names)
        taken = [each for path in paths if os.path.lexists(path) for each in (path, beside(path, job_id))]
        terms = m.Terms(Replaceable())
        if taken or os.path.isdir(top):
            terms = self._client.ask(
                m.FetchTerms(job_id, manifest.encode(top), list(map(manifest.encode, taken))), continued=True
            )
        terms.replaceable.everything = self._force
        return Lander(top, job_id, terms.replaceable, linked=terms.linked)

    def _record(self, job_id: str, landed: list[Landed], held: bool) -> None:
        if copies := {manifest.encode(each.path): each.identity for each in landed if each.is_copy}:
            self._client.ask(m.NoteFetch(job_id, copies, held), continued=True)


def _copy(first: FileChunk, read: Callable[[int], FileChunk], path: str) -> None:
    with open(path, "wb") as file:
        file.write(first.data)
        while file.tell() < first.size:
            chunk = read(file.tell())
            if chunk.inodes != first.inodes or chunk.size < first.size or not chunk.data:
                raise _Replaced
            file.write(chunk.data[: first.size - file.tell()])


def fetch_outputs(client: Client, job_id: str, top: Path, *, force: bool, flat: bool, all_files: bool) -> list[Path]:
    status = client.status(job_id)
    if status.counts is None:
        folders = {status.id: top}
    else:
        ended = (member.id for member in client.programs(status.id) if member.state.ended)
        folders = {name: top / name.removeprefix(f"{status.id}.") for name in ended}
    fetcher = Fetcher(client, status.id, force)
    for name, folder in folders.items():
        fetcher.stored(name, client.ask(m.JobOutputs(name)), folder)
    if fetcher.is_whole and status.state.ended:
        client.ask(Fetched(status.id))
    return fetcher.result()

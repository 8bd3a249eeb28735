"""Fetching a job's files, stored or live, into a folder of the caller's."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from muster.client.client import Client
from muster.client.connection import Requester
from muster.client.output_layout import Layout, Part
from muster.errors import MusterError
from muster.files import manifest
from muster.files.fetch import Fetch
from muster.files.landing import Landed, Lander, Replaceable, beside
from muster.messages import agent as m
from muster.messages.console import FileChunk
from muster.messages.jss import ReadFile
from muster.messages.outputs import NoteManyCopies
from muster.messages.retention import Fetched
from muster.messages.work import OutputFile

_TRIES = 4


class _Replaced(Exception):
    """The job replaced or truncated a file while it was being copied."""


class Fetcher(Fetch):
    """Fetches through the agent, which says what may be replaced and records the copies. `force` replaces any file."""

    def __init__(self, client: Requester, job_id: str, force: bool = False, options: str = "") -> None:
        super().__init__(f"muster output {job_id}{options}")
        self._client = client
        self._force = force

    def stored(self, parts: list[Part], top: Path) -> None:
        """The copies are recorded together at the end, once they are on the disk."""
        copies: list[tuple[str, dict[str, str]]] = []
        try:
            for part, landed in zip(parts, self._land_together(parts, top), strict=True):
                if landed is None:
                    landed = self._land(part, top / part.folder)
                else:
                    shown = part.files if len(part.files) == 1 else manifest.leaves(part.files)
                    self.paths += [top / part.path_of(each) for each in shown if each.name != "./"]
                if identities := _copies(landed):
                    copies.append((part.job.uri, identities))
        finally:
            if len(parts) == 1 and copies:  # An agent of an earlier release knows this request.
                self._client.ask(m.NoteFetch(parts[0].job.id, copies[0][1], True), continued=True)
            elif copies:
                self._client.ask(NoteManyCopies(copies), continued=True)

    def _land_together(self, parts: list[Part], top: Path) -> Sequence[list[Landed] | None]:
        declined = [None] * len(parts)
        if len(parts) < 2:
            return declined
        from muster.files.batch_landing import Batch

        try:
            Lander(str(top), "", Replaceable()).make_folder()
            batch = Batch(os.path.realpath(top))
        except OSError:  # Each job's `Lander` meets the same, or can do without reading the folder.
            return declined
        with batch:
            for part in parts:
                batch.add(part.folder, part.files)
            try:
                return batch.finish()
            except OSError as error:
                self._errors.append(error)
                return declined

    def _land(self, part: Part, folder: Path) -> list[Landed]:
        def read(key: str, offset: int) -> bytes:
            return self._client.ask(ReadFile(key, offset), continued=True)

        lander = self._lander(part.job.id, folder, (each.name for each in part.files), part.is_left_behind)
        return self.add(part.files, folder, lander, read)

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
                if landed.is_copy:
                    self._client.ask(m.NoteFetch(job_id, _copies([landed]), False), continued=True)
                return
        raise MusterError(f"the job keeps replacing {name}; suspend it, and fetch the file then")

    def _lander(self, job_id: str, folder: Path, names: Iterable[str], is_left_behind: bool = False) -> Lander:
        top = os.path.realpath(folder)
        names = list(names)
        paths = (os.path.normpath(os.path.join(top, manifest.decode(name))) for name in names)
        taken = [each for path in paths if os.path.lexists(path) for each in (path, beside(path, job_id))]
        terms = m.Terms(Replaceable())
        if taken or (os.path.isdir(top) and any("/" in name for name in names)):  # A folder may be a link.
            # What a failed job left may be half done. It replaces no input, and nothing merely for being old.
            inputs_in = "" if is_left_behind else manifest.encode(top)
            terms = self._client.ask(m.FetchTerms(job_id, inputs_in, list(map(manifest.encode, taken))), continued=True)
            if is_left_behind:
                terms.replaceable.before = 0
        terms.replaceable.everything = self._force
        return Lander(top, job_id, terms.replaceable, linked=terms.linked)


def _copies(landed: list[Landed]) -> dict[str, str]:
    return {manifest.encode(each.path): each.identity for each in landed if each.is_copy}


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
    return fetch_all(client, status, Layout(client, status, top, flat, all_files), force)


def fetch_all(client: Client, status: m.JobStatus, layout: Layout, force: bool) -> list[Path]:
    fetcher = Fetcher(client, status.id, force, layout.options)
    for parts in layout.pages():
        fetcher.stored(parts, layout.top)
    if fetcher.is_whole and status.state.ended:
        client.ask(Fetched(status.id))
    return fetcher.result()

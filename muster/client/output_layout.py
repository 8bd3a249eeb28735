"""Which stored files a job or a group has, and in which folder each belongs when it is fetched."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from muster.client.connection import Requester
from muster.files import manifest
from muster.files.manifest import decode
from muster.messages.agent import JobOutputs, JobStatus
from muster.messages.outputs import JobFiles, PageOfOutputs
from muster.messages.work import OutputFile


class Part(NamedTuple):
    """Files of one job that go to one folder. They are all outputs, or all left behind."""

    job: JobFiles
    folder: str
    """A member's key, or empty for the folder that is fetched into."""
    files: list[OutputFile]

    @property
    def is_left_behind(self) -> bool:
        return self.files[0].role == manifest.LEFT_BEHIND

    def path_of(self, file: OutputFile) -> str:
        return posixpath.join(self.folder, decode(file.name))


class Layout:
    """Each member gets a folder, unless the layout is `flat`: then only the files whose names others have go there.

    In the folder to which a sweep delivers its outputs side by side, they are wanted where they were delivered.
    """

    def __init__(self, client: Requester, status: JobStatus, top: Path, flat: bool, all_files: bool) -> None:
        self.left_nothing: list[str] = []
        """With `all_files`, the jobs that did not succeed and of which nothing more is kept."""
        self._client, self._status, self.top = client, status, top
        self._flat, self._all_files = flat, all_files
        self._is_delivered_here = False
        self._names: _Names | None = None

    @property
    def options(self) -> str:
        """Those with which `muster output` would lay the files out like this."""
        return (" --flat" if self._flat else "") + (" --all-files" if self._all_files else "")

    def pages(self, contents: bool = True) -> Iterator[list[Part]]:
        self.left_nothing = []
        if self._status.counts is None and not self._all_files:
            job = JobFiles(self._status.id, self._status.uri, self._client.ask(JobOutputs(self._status.id)))
            yield [Part(job, "", job.files)] if job.files else []
            return
        for jobs in self._jobs(self._status.id, contents):
            if self._all_files:
                failed = (job for job in jobs if not job.is_done)
                self.left_nothing += [job.id for job in failed if not any(each.role for each in job.files)]
            yield [part for job in jobs for part in self._parts(job)]

    def _jobs(self, job_id: str, contents: bool) -> Iterator[list[JobFiles]]:
        start: int | None = 0
        while start is not None:
            page = self._client.ask(PageOfOutputs(job_id, start, self._all_files, contents), continued=True)
            if job_id == self._status.id and page.delivered_to:
                with suppress(OSError):
                    self._is_delivered_here = self.top.samefile(decode(page.delivered_to))
            jobs: list[JobFiles] = []
            for job in page.jobs:
                if job.is_group:
                    yield jobs
                    yield from self._jobs(job.id, contents)
                    jobs = []
                else:
                    jobs.append(job)
            yield jobs
            start = page.next

    def _key(self, job: JobFiles) -> str:
        return job.id[len(self._status.id) + 1 :]

    def _parts(self, job: JobFiles) -> Iterator[Part]:
        key, outputs = self._key(job), job.files
        if self._all_files:
            outputs = [each for each in job.files if not each.role]
        if key and self._is_delivered_here:
            yield from _split(job, key, outputs, partial(self._was_set_apart, key))
        else:
            yield from self._placed(job, key, outputs)
        if self._all_files:
            yield from self._placed(job, key, _left_behind(job.files))

    def _placed(self, job: JobFiles, key: str, files: list[OutputFile]) -> Iterable[Part]:
        if key and self._flat:
            return _split(job, key, files, partial(self._is_shared, key))
        return [Part(job, key, files)] if files else []

    def _is_shared(self, key: str, file: OutputFile) -> bool:
        if self._names is None:
            jobs = (job for page in self._jobs(self._status.id, contents=False) for job in page)
            # Unless the layout is flat, what failed members left goes to their own folders.
            self._names = _Names((self._key(j), [f.name for f in j.files if self._flat or not f.role]) for j in jobs)
        return self._names.is_shared(key, file.name)

    def _was_set_apart(self, key: str, file: OutputFile) -> bool:
        """A sweep cannot always tell which names are shared until it ends, so its first member may have kept one."""
        name = decode(file.name)
        if os.path.lexists(f"{self.top}/{key}/{name}"):
            return True
        with suppress(OSError):
            status = os.lstat(path := f"{self.top}/{name}")
            if (file.link or status.st_size == file.size) and manifest.identity_at(path, status) == manifest.identity(
                file
            ):
                return False
        return self._is_shared(key, file)


class _Names:
    """The names of all the members' files."""

    def __init__(self, members: Iterable[tuple[str, list[str]]]) -> None:
        self._files = Counter[str]()
        self._folders: set[str] = set()
        self._keys: set[str] = set()
        for key, names in members:
            self._keys.add(key)
            self._files.update({name for name in names if not name.endswith("/")})
            self._folders.update(each for name in names if "/" in name for each in manifest.parents(f"{name}_"))

    def is_shared(self, key: str, name: str) -> bool:
        """Whether another member has that name, for a file or a folder, or may need it in its own folder."""
        if key not in self._keys:  # It ended after the names were counted.
            return True
        first, slash, rest = name.partition("/")
        is_in_the_way = first in self._keys and (self._is_repeated(rest) if slash else self._has_repeats)
        return is_in_the_way or self._is_repeated(name)

    def _is_repeated(self, name: str) -> bool:
        return self._files[name] > 1 or f"{name}/" in self._folders

    @cached_property
    def _has_repeats(self) -> bool:
        return any(map(self._is_repeated, self._files))


def _left_behind(files: list[OutputFile]) -> list[OutputFile]:
    outputs = {each.name for each in files if not each.role}
    return [each for each in files if each.role and each.name not in outputs]


def _split(job: JobFiles, key: str, files: list[OutputFile], is_apart: Callable[[OutputFile], bool]) -> Iterator[Part]:
    apart = {each.name for each in files if not manifest.is_folder(each) and is_apart(each)}
    if not apart or len(files) == 1:
        yield from [Part(job, key if apart else "", files)] if files else []
        return
    for folder, names in (("", {each.name for each in manifest.leaves(files)} - apart), (key, apart)):
        if names:
            yield Part(job, folder, _with_folders(files, names))


def _with_folders(files: Sequence[OutputFile], names: set[str]) -> list[OutputFile]:
    """These entries and the folders above them. A link that would lose its target becomes a copy."""
    names = names.union(*map(manifest.parents, names))
    chosen = manifest.Tree(files).moved([(each.name, each) for each in files if each.name in names])
    return [replace(each, name=name) for name, each in chosen]

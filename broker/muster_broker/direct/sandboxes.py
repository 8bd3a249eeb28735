"""The folders of directly submitted jobs. Every method blocks on the disk, so it is called in a thread."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from muster.errors import InvalidJob, Refused
from muster.files import atomic, manifest
from muster.files.landing import Lander, Replaceable, remove_tree
from muster.messages.work import InputFile, OutputFile
from muster.submission import inputs

_RESERVE = 64 << 20
"""Bytes left free for the databases: while they can commit, jobs can be cancelled."""


class Sandboxes:
    """A submission's folders are named after its member and its request id, so that neither can choose a path."""

    def __init__(self, folder: Path) -> None:
        self._jobs = folder / "jobs"
        self._uploads = folder / "uploads"
        shutil.rmtree(self._uploads, ignore_errors=True)
        for each in (self._jobs, self._uploads):
            each.mkdir(exist_ok=True)

    def inputs(self, owner: str, request: str) -> Path:
        return self._jobs / f"{_name(owner, request)}.in"

    def outputs(self, owner: str, request: str, dispatch_number: int) -> Path:
        return self._jobs / f"{_name(owner, request)}.out.{dispatch_number}"

    def receive(self, owner: str, request: str, digest: str, offset: int, data: bytes) -> None:
        folder = self._uploads / _name(owner, request)
        folder.mkdir(exist_ok=True)
        self._require_room(len(data))
        with open(os.open(folder / digest, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            if file.seek(0, os.SEEK_END) < offset:
                raise Refused("a part of an input file is missing; submit again")
            file.seek(offset)
            file.write(data)

    def missing(self, owner: str, request: str, sizes: dict[str, int]) -> list[str]:
        paths = (self._uploads / _name(owner, request) / digest for digest, size in sizes.items() if size)
        return [path.name for path in paths if not path.exists() or path.stat().st_size < sizes[path.name]]

    def seal(self, owner: str, request: str, listed: tuple[InputFile, ...]) -> None:
        """Turn what was uploaded into the job's input folder, on disk."""
        uploads, folder = self._uploads / _name(owner, request), self.inputs(owner, request)
        self._require_room(sum(file.size for file in listed))
        if any(atomic.sha256(path) != path.name for path in uploads.glob("*")):
            raise Refused("an input file changed while it was being sent; submit again")
        tree = manifest.Tree(listed)
        for file in listed:
            if file.link and tree.resolve(file.name) is None:  # The JSS would follow it, with the broker's access.
                raise InvalidJob(f'the input "{file.name}" is a link that leads out of the job\'s files')
        remove_tree(folder)
        folder.mkdir()
        _, errors = Lander(str(folder), "twice", Replaceable()).land_all(listed, partial(_place, uploads))
        if errors:
            remove_tree(folder)
            name = os.path.relpath(errors[0].filename, folder)
            raise InvalidJob(f'cannot store the input "{name}": {errors[0].strerror}')
        atomic.sync(self._jobs)

    def drop_uploads(self, owner: str, request: str) -> None:
        shutil.rmtree(self._uploads / _name(owner, request), ignore_errors=True)

    def drop_inputs(self, owner: str, request: str) -> None:
        remove_tree(self.inputs(owner, request))

    def drop_outputs(self, owner: str, request: str, last_dispatch: int) -> None:
        for dispatch_number in range(last_dispatch + 1):
            remove_tree(self.outputs(owner, request, dispatch_number))

    def keep_only_inputs_of(self, submissions: Iterable[tuple[str, str]]) -> None:
        """A crash may leave the inputs of a job that was never committed, or has ended."""
        for folder in set(self._jobs.glob("*.in")) - {self.inputs(*each) for each in submissions}:
            remove_tree(folder)

    def _require_room(self, size: int) -> None:
        if shutil.disk_usage(self._jobs).free - size < _RESERVE:
            raise Refused("the broker's disk is full; tell its administrator")


def list_outputs(folder: Path) -> list[OutputFile]:
    sandbox = inputs.Sandbox(follow=False)
    if folder.is_dir():
        sandbox.add(".", folder, lambda: "its outputs")
    found = (each for each in inputs.Digests().describe(sandbox) if each.name != "./")
    return [OutputFile(each.name, each.sha256, each.size, key=each.name, **manifest.attributes(each)) for each in found]


def read_output(folder: Path, name: str, offset: int) -> bytes:
    path = (folder / manifest.decode(name)).resolve() if "\0" not in name else folder
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise Refused(f'the job has no output "{name}"')
    with path.open("rb") as file:
        file.seek(min(offset, path.stat().st_size))
        return file.read(atomic.CHUNK)


def _place(uploads: Path, file: InputFile, path: str) -> None:
    if file.size:
        shutil.copyfile(uploads / file.sha256, path)


def _name(owner: str, request: str) -> str:
    return hashlib.sha256(f"{owner}/{request}".encode()).hexdigest()[:32]

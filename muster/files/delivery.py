"""Putting one output of a job at the path that a SAGA script or an HTCondor job ad gave for it."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from muster.errors import describe
from muster.files import manifest
from muster.files.fetch import Read, land_outputs, write_output
from muster.files.landing import Lander, Replaceable, beside_note
from muster.files.manifest import decode, encode, shown
from muster.messages.work import OutputFile


class Outputs(NamedTuple):
    entries: Sequence[OutputFile]
    read: Read


class Delivered(NamedTuple):
    path: str = ""
    """Empty if the job has no such output."""
    note: str = ""
    problem: str = ""


class Delivery(Struct, frozen=True):
    """A file or folder of the job's, and its place on this machine. Both are encoded."""

    name: str
    path: str
    append: bool = False
    overwrite: bool = False
    """The output takes the name even of a file that has changed, which is set aside."""
    submitted: float = 0

    def make(self, outputs: Outputs, tag: str) -> Delivered:
        """A delivery may be repeated, unless it appends."""
        path = os.path.realpath(decode(self.path))
        try:
            if not (entries := self._entries(outputs.entries, path)):
                return Delivered()
            if "/" in entries[0].name:
                if not os.path.isdir(path):
                    return self._land(entries, os.path.dirname(path), path, outputs.read, tag)
                # Land inside the folder, so that no link already in it can lead to its neighbours.
                inner = [replace(each, name=each.name.partition("/")[2] or "./") for each in entries]
                return self._land(inner, path, path, outputs.read, tag)
            if entries[0].link:  # A later delivery would be led wherever it points.
                return self._failed(path, "it is a link to no file of the job's")
            if os.path.isdir(path):
                path = os.path.join(path, os.path.basename(decode(self.name)))
                entries = self._entries(outputs.entries, path)
            is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))  # Such as a pipe.
            if not (self.append or is_special):
                return self._land(entries, os.path.dirname(path), path, outputs.read, tag)
            delivered = self._land(entries[1:], os.path.dirname(path), path, outputs.read, tag)
            if not delivered.problem:
                _append(entries[0], path, outputs.read)
            return delivered
        except OSError as error:
            return self._failed(path, describe(error))

    def _entries(self, outputs: Sequence[OutputFile], path: str) -> list[OutputFile]:
        """The entries, named from the folder above `path`. A file is followed by other ranks' versions of it."""
        last, start = encode(os.path.basename(path)), "" if self.name == "." else f"{self.name}/"
        if any(each.name == self.name for each in outputs):
            is_version = re.compile(re.escape(self.name) + r"(\.muster-[^/]*\.rank[0-9~]+)?").fullmatch
            versions = sorted((each for each in outputs if is_version(each.name)), key=lambda each: each.name)
            chosen = [(last + each.name.removeprefix(self.name), each) for each in versions]
        else:
            inside = (each for each in outputs if each.name.startswith(start))
            chosen = [(f"{last}/{each.name.removeprefix(start).removeprefix('./')}", each) for each in inside]
        return [replace(each, name=name) for name, each in manifest.Tree(outputs).moved(chosen)]

    def _land(self, entries: list[OutputFile], folder: str, path: str, read: Read, tag: str) -> Delivered:
        rule = Replaceable(self.submitted)
        careful, displacing = Lander(folder, tag, rule), Lander(folder, tag, rule, displace=True)
        changed = {each for each in entries if self.overwrite and _has_changed(each, careful, rule)}
        _, errors = land_outputs(changed, displacing, read)
        landed, more = land_outputs((each for each in entries if each not in changed), careful, read)
        if errors := errors + more:
            return self._failed(path, describe(errors[0]))
        notes = [
            f"{shown(each.wanted)} was written after the job was submitted, and is kept as {shown(each.path)}"
            for each in displacing.displaced
        ]
        if beside := [each for each in landed if each.is_beside]:
            notes.append(beside_note(beside))
        return Delivered(next((each.path for each in beside if each.wanted == path), path), "; ".join(notes))

    def _failed(self, path: str, why: str) -> Delivered:
        return Delivered(path, problem=f"cannot transfer {shown(decode(self.name))}: {why}")

    def lack(self) -> str:
        return f"its output {shown(decode(self.name))} did not come back"


def _has_changed(entry: OutputFile, lander: Lander, rule: Replaceable) -> bool:
    path = lander.path_of(entry.name)
    with suppress(OSError):
        return not (manifest.is_folder(entry) or os.path.isdir(path) or rule.is_unchanged(os.lstat(path)))
    return False


def _append(output: OutputFile, path: str, read: Read) -> None:
    """Append an output, once all of it has arrived."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.NamedTemporaryFile() as whole:
        write_output(output, whole.name, read)
        mode = 0o666 if output.mode is None else output.mode & 0o777
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            shutil.copyfileobj(whole, file)

"""What the wrapper needs of a job's inputs. It is worked out once for all the members that have the same."""

import posixpath
from functools import cached_property, lru_cache

from jss.pilot.messages import Input
from muster.files import manifest
from muster.messages.jss import InputFile

_MOST_MANIFESTS, _MOST_ENTRIES = 8, 10_000


class Inputs:
    def __init__(self, files: tuple[InputFile, ...]) -> None:
        self._files = files
        self._listed: tuple[set[str], list[Input]] | None = None
        self._arrivals: tuple[str, dict[str, str]] | None = None

    @cached_property
    def names(self) -> frozenset[str]:
        """Of all but the folders."""
        return frozenset([file.name for file in self._files if not manifest.is_folder(file)])

    @cached_property
    def fetched(self) -> frozenset[str]:
        return frozenset([file.name for file in self._files if file.fetched])

    @cached_property
    def sources(self) -> dict[str, str]:
        """Where a job that runs in place finds the others."""
        return {file.name: file.source or file.name for file in self._files if not file.fetched}

    def listed(self, programs: set[str]) -> list[Input]:
        """As a pilot is told them."""
        if not self._listed or self._listed[0] != programs:
            self._listed = programs, [_entry(file, file.name in programs) for file in self._files]
        return self._listed[1]

    def arrival(self, path: str, folder: str, outputs: tuple[str, ...]) -> str | None:
        """The name in a scratch folder of a file that a command, typed in `folder`, calls by another path."""
        if not self._arrivals or self._arrivals[0] != folder:
            names = [(file.name.rstrip("/"), file.source) for file in self._files]
            start = posixpath.join(posixpath.normpath(folder), "")
            paths = {start + name: name for name, _ in names} | {old.rstrip("/"): name for name, old in names if old}
            self._arrivals = folder, paths
        if found := self._arrivals[1].get(path):
            return found
        named = (name for name in outputs if posixpath.normpath(posixpath.join(folder, name)) == path)
        return next(named, None) if path.startswith("/") else None


_known: dict[int, Inputs] = {}
"""By the identity of their files, as comparing those would cost a step for each."""


def inputs_of(files: tuple[InputFile, ...]) -> Inputs:
    inputs = _known[id(files)] = _known.pop(id(files)) if id(files) in _known else Inputs(files)
    if len(_known) > _MOST_MANIFESTS:
        del _known[next(iter(_known))]
    return inputs


@lru_cache(maxsize=_MOST_ENTRIES)
def _entry(file: InputFile, is_program: bool) -> Input:
    wanted = Input(
        file.name, file.sha256, file.size, fetched=file.fetched, source=file.source, **manifest.attributes(file)
    )
    wanted.ignore = [list(rule) for rule in file.ignore]
    wanted.executable |= is_program and not file.link
    return wanted

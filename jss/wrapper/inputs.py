"""What the wrapper needs of a job's inputs. It is worked out once for all the members that have the same."""

import operator
import posixpath
from functools import cached_property, lru_cache
from itertools import compress

from jss.pilot.messages import Input
from muster.files import manifest
from muster.messages.work import InputFile

_MOST_MANIFESTS, _MOST_ENTRIES = 8, 10_000
_FEW = 8


class Inputs:
    """`common` stands for the first of the files, if other members have those too and differ in the rest."""

    def __init__(self, files: tuple[InputFile, ...], common: "Inputs | None" = None) -> None:
        self._all, self._common = files, common
        self._files = files[len(common._all) :] if common else files
        self._listed: tuple[set[str], list[Input]] | None = None
        self._arrivals: tuple[str, dict[str, str]] | None = None

    @cached_property
    def names(self) -> frozenset[str]:
        """Of all but the folders."""
        own = frozenset([file.name for file in self._files if not manifest.is_folder(file)])
        return self._common.names | own if self._common else own

    @cached_property
    def fetched(self) -> frozenset[str]:
        own = frozenset([file.name for file in self._files if file.fetched])
        return self._common.fetched | own if self._common else own

    @cached_property
    def sources(self) -> dict[str, str]:
        """Where a job that runs in place finds the others."""
        own = {file.name: file.source or file.name for file in self._files if not file.fetched}
        return self._common.sources | own if self._common else own

    @cached_property
    def of_call(self) -> tuple[tuple[InputFile, ...], list[Input]]:
        """For a call of an executor: the inputs for its folder, and its own files."""
        own = [file for file in self._all if file.name.startswith(manifest.CALL_FOLDER)]
        others = tuple(file for file in self._all if not file.name.startswith(manifest.CALL_FOLDER))
        return others, [Input(file.name, file.sha256, file.size, False) for file in own]

    def listed(self, programs: set[str]) -> list[Input]:
        """As a pilot is told them."""
        if not self._listed or self._listed[0] != programs:
            first = self._common.listed(programs) if self._common else []
            self._listed = programs, first + [_entry(file, file.name in programs) for file in self._files]
        return self._listed[1]

    def arrival(self, path: str, folder: str, outputs: tuple[str, ...]) -> str | None:
        """The name in a scratch folder of a file that a command, typed in `folder`, calls by another path."""
        if not self._arrivals or self._arrivals[0] != folder:
            names = [(file.name.rstrip("/"), file.source) for file in self._files]
            paths = {posixpath.normpath(posixpath.join(folder, name)): name for name, _ in names}
            self._arrivals = folder, paths | {old.rstrip("/"): name for name, old in names if old}
        if found := self._arrivals[1].get(path):
            return found
        if self._common:
            return self._common.arrival(path, folder, outputs)
        named = (name for name in outputs if posixpath.normpath(posixpath.join(folder, name)) == path)
        return next(named, None) if path.startswith("/") else None

    def common_with(self, files: tuple[InputFile, ...]) -> "Inputs | None":
        """The files with which both begin, if those are most of them."""
        if self._common and files[: len(self._common._all)] == self._common._all:
            return self._common
        count = next(compress(range(len(files)), map(operator.is_not, files, self._all)), 0)
        return Inputs(files[:count]) if 2 * count > len(files) else None


_known: dict[int, Inputs] = {}
"""By the identity of their files, as comparing those would cost a step for each."""


def inputs_of(files: tuple[InputFile, ...]) -> Inputs:
    if not (inputs := _known.pop(id(files), None)):
        shared = (each.common_with(files) for each in reversed(_known.values()) if len(files) > _FEW)
        inputs = Inputs(files, next(filter(None, shared), None))
    _known[id(files)] = inputs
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

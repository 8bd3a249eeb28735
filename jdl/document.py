"""What a job file holds, and what its reader is told about the place where it is read."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from jdl import disk, templates
from jdl.classad.evaluator import ClassAd
from jdl.classad.parser import Statements
from jdl.errors import JDLError
from jdl.groups import MAX_NESTING, Dependency, Graph, Sweep, count_jobs, kind_of, stated_jobs
from jdl.reading import Reading

Language = Literal["jdl", "jsdl", "submit", "dagman", "sbatch"]


@dataclass(frozen=True, slots=True)
class Setting:
    folder: Path = Path()
    """Where the other files that a description names are looked for."""
    macros: Mapping[str, str] = field(default_factory=dict)
    """Values for `$(name)`, from a DAG. They override the file's own."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Values for `$(name)` that the file's own override."""
    within: tuple[Path, ...] = ()
    """The files through which this one was reached."""
    environment: Mapping[str, str] = field(default_factory=disk.environment)
    """The submitter's variables, which `getenv` and `$ENV()` read."""
    options: Mapping[str, str] = field(default_factory=dict)
    """For a batch script: long options of `sbatch`, without their dashes, that override its own."""
    arguments: tuple[str, ...] = ()
    """For a batch script: its arguments."""
    sites: Callable[[], Mapping[str, ClassAd]] | None = None
    """Asks for the ads of the user's sites, by name. None if there is no agent to ask."""
    statements: Statements = field(default_factory=dict, repr=False, compare=False)
    """What the parser keeps from one text of JDL for the next."""

    def entering(self, path: str | os.PathLike[str]) -> "Setting":
        """The setting in which to read a file. Raises `JDLError` if the file was reached through itself."""
        file, real = os.fspath(path), Path(disk.real(path))
        if real in self.within:
            loop = " -> ".join(each.name for each in (*self.within[self.within.index(real) :], real))
            raise JDLError(f"this file includes itself: {loop}; remove one of these references", file)
        if len(self.within) > MAX_NESTING:
            raise JDLError(f"files may include one another {MAX_NESTING} deep; list their jobs higher up", file)
        return replace(self, within=(*self.within, real))


@dataclass(frozen=True, slots=True)
class Document:
    language: Language
    body: Reading | Sweep[Reading] | Graph[Reading]
    warnings: tuple[str, ...] = ()
    """Every warning, including those of its jobs, each once."""
    previews: tuple[Reading, ...] = ()
    """The jobs and templates of deferred nodes, as their files read now."""
    after: tuple[Dependency, ...] = ()

    @property
    def type(self) -> str:
        return "job" if isinstance(self.body, Reading) else kind_of(self.body)

    @property
    def jobs(self) -> int:
        return 1 if isinstance(self.body, Reading) else count_jobs(self.body)

    @property
    def file(self) -> str:
        """The file of the first job that is written out; empty if none is."""
        return next((reading.source.file for reading in stated_jobs(self.body)), "")

    def disclosures(self) -> list[str]:
        """Warnings that a converted text will hold the submitter's variables, which the original does not."""
        copied: dict[str, set[str]] = {}
        for reading in stated_jobs(self.body):
            copied.setdefault(reading.source.file, set()).update(reading.copied_variables)
        return [
            f"{file}: getenv is written as the present values of {len(names):,} of your variables, secrets included; "
            "read the result before you share it, or name only those that the job needs: getenv = PATH, LAB_*"
            for file, names in copied.items()
            if names
        ]

    def samples(self) -> Iterator[Reading]:
        """The document's jobs, with only the first job of each template."""
        yield from templates.first_jobs(self.body)
        yield from self.previews


Reader = Callable[[str, str, Setting], Document]
"""Reads a text, given the name of its file. A group's reader is handed one for nodes in other languages."""

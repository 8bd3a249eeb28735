"""One job as a reader found it: its description, and where in its file each part of it stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jdl.description import JobDescription
from jdl.errors import Source


@dataclass(frozen=True, slots=True)
class Reading:
    """A description, and what its author should be told about it."""

    description: JobDescription
    warnings: tuple[str, ...]
    source: Source = field(repr=False, compare=False)
    offsets: Mapping[str, int] = field(repr=False, compare=False)
    """Where in `source` each field of the description was stated."""
    folder: str = ""
    """Where its relative paths start, as seen from the folder of the submission."""
    copied_variables: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The variables whose values were copied from the submitter's environment, and are not in the file."""
    inherits_environment: bool = False
    """Where it runs in the folder of its submission with no login between, it gets all the submitter's variables."""

    def locate(self, field: str) -> str:
        """Where the attribute that filled a field stands, as `job.jdl:7:1`; just the file if none did."""
        return self.source.place(self.offsets[field]) if field in self.offsets else self.source.file

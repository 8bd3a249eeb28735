"""A job while it is being read: the fields filled so far, where each came from, and the warnings."""

from collections.abc import Iterable
from typing import Any, Final

import msgspec

from jdl.classad.syntax import literal
from jdl.description import JobDescription
from jdl.errors import Source
from jdl.jsdl.names import all_of
from jdl.jsdl.tree import Node
from jdl.reading import Reading

FIELD_TYPES: Final = {field.name: field.type for field in msgspec.structs.fields(JobDescription)}

IN_THE_AD: Final = {
    "executable": "executable",
    "jobname": "name",
    "cpunumber": "cpu_number",
    "walltime": "wall_time",
    "memory": "memory",
}

Note = tuple[int, str]


class Draft:
    def __init__(self, source: Source) -> None:
        self.fields: dict[str, Any] = {"retry_count": 0, "cpu_number": 1}
        self.attributes: dict[str, str] = {}
        self.conditions: list[str] = []
        """The clauses of the job's `Requirements`."""
        self.folder = ""
        self.notes: list[Note] = []
        self._source = source
        self._offsets: dict[str, int] = {}

    def fill(self, field: str, value: object, origin: Node) -> None:
        self.fields[field] = value
        self._offsets.setdefault(field, origin.offset)

    def fill_number(self, field: str, value: float, origin: Node) -> None:
        try:
            self.fill(field, msgspec.convert(value, FIELD_TYPES[field]), origin)
        except msgspec.ValidationError:
            amount = "little" if value < 1 else "much"
            raise origin.error(f"{origin.name} asks for too {amount}: {field} cannot be {value:,}") from None

    def warn(self, node: Node, message: str) -> None:
        self.notes.append((node.offset, message))

    def reading(self) -> Reading:
        attributes = {name: literal(self.fields[field]) for name, field in IN_THE_AD.items() if field in self.fields}
        attributes |= self.attributes
        if self.conditions:
            attributes["requirements"] = all_of(self.conditions)
        description = JobDescription(**self.fields, attributes=attributes)
        return Reading(description, located(self.notes, self._source), self._source, self._offsets, self.folder)


def located(notes: Iterable[Note], source: Source) -> tuple[str, ...]:
    return tuple(f"{source.place(offset)}: {message}" for offset, message in sorted(set(notes)))

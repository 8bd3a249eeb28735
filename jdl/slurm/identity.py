"""A script's ids, as its variables and the patterns of its file names give them."""

import re
from typing import Final

from msgspec.structs import replace

from jdl.arrays import Array
from jdl.groups import Column
from jdl.templates import OWN_ID, mark

LATE: Final = re.compile(r"mstr0(?:(node)|pad([0-9]{1,2})x([0-9]+)x)")
"""In a stream's name, what is filled in at dispatch: the host's name, or a number and the width to pad it to."""

_PATTERN = re.compile(r"%%|%([0-9]{0,9})([AaJjNnstux])")
_WIDEST = 10
_NO_INDEX = "4294967294"
"""What Slurm puts for `%a` in a job that is no array."""
_INDEX_DIGITS = 5


class Identity:
    """Slurm gives each task of an array a job id of its own. Here that is the array's, and then the padded index."""

    def __init__(self, array: Array | None, name: str, user: str) -> None:
        self.columns = [array.numbers] if array else []
        """The array's numbers, and then the same numbers in each width that is needed."""
        self._array = array
        self._texts = {"x": name, "u": user, "s": "batch", "N": "mstr0node"}
        self._last = array.numbers.at(array.size - 1) if array else ""
        self.job_id = OWN_ID + (self._index(max(_INDEX_DIGITS, len(self._last))) if array else "")

    def variables(self) -> dict[str, str]:
        if not (array := self._array):
            return {"SLURM_JOB_ID": self.job_id}
        task = {"ID": mark(0), "COUNT": array.size, "MIN": array.numbers.at(0), "MAX": self._last}
        task["STEP"] = array.numbers.step
        ids = {"SLURM_JOB_ID": self.job_id, "SLURM_ARRAY_JOB_ID": OWN_ID}
        return ids | {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in task.items()}

    def file_name(self, pattern: str) -> str:
        if "\\" in pattern:  # A backslash turns all patterns off.
            return re.sub(r"\\(.?)", r"\1", pattern)
        return _PATTERN.sub(self._filled, pattern)

    def _filled(self, found: re.Match[str]) -> str:
        width, letter = min(int(found[1] or 0), _WIDEST), found[2]
        match letter:
            case None:
                return "%"
            case "a":
                return self._index(width) if self._array else _NO_INDEX
            case "n" | "t":
                return "0".zfill(width)
            case "A" | "J" | "j":
                number = OWN_ID if letter == "A" else self.job_id
                return f"mstr0pad{width}x{number}x" if width > 1 else number
        return self._texts[letter]

    def _index(self, width: int) -> str:
        numbers = self.columns[0]
        if numbers.values:
            padded = Column(tuple(value.zfill(width) for value in numbers.values))
        else:
            padded = replace(numbers, width=width)
        if padded not in self.columns:
            self.columns.append(padded)
        return mark(self.columns.index(padded))


def finished(name: str, host: str) -> str:
    """A stream's name, once the job has its id and its host."""
    return LATE.sub(lambda found: host if found[1] else found[3].zfill(int(found[2])), name)

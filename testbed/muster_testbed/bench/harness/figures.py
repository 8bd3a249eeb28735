"""What every benchmark is given, and what it yields."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SWEEP = 'JobType = "Parametric"; Parameters = {size}; Executable = "/bin/true"; Arguments = "_PARAM_";'
STAMP = ["/bin/date", "+%s.%N"]
"""A program that says when it ran."""
REST = 0.02
"""Between two samples, so that each finds its system idle."""
PATIENCE = 900


@dataclass(frozen=True)
class Setting:
    slots: int = 2
    jobs: int = 10_000
    rounds: int = 3
    scale: float = 1.0
    """Shrinks every size that the other fields do not give, for a quick look."""
    parent: Path | None = None
    """Where homes are made; by default in the temporary folder."""
    taskvine: Path | None = None
    """A conda environment that has TaskVine; by default `taskvine` in Python's own."""

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return too_high or (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        text = f"{self.what}: {self.value:{',.0f' if self.value >= 100 else '.3g'}} {self.unit}".rstrip()
        for words, bound in (("at most", self.at_most), ("at least", self.at_least)):
            if bound is not None:
                text += f"; the target of {words} {bound:g} is {'MISSED' if self.missed else 'met'}"
        return text


class Absent(NamedTuple):
    """A peer that could not be measured."""

    what: str
    reason: str

    def __str__(self) -> str:
        return f"{self.what}: not measured, as {self.reason}"

"""The bound on one evaluation. A broker evaluates strangers' expressions, so all work is paid for."""

from typing import Final

STEPS: Final = 100_000
CHARACTERS_PER_STEP: Final = 32


class Exhausted(Exception):
    """An evaluation has used up its budget."""


class Budget:
    """The steps that an evaluation has left. A step is about the work of visiting one node."""

    __slots__ = ("_left",)

    def __init__(self) -> None:
        self._left = STEPS

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise Exhausted

"""The files of one DAG and of all that it names, and the bound on how far they may expand."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Final

from jdl.condor.dagman.syntax import Command, commands
from jdl.condor.lines import Line, descend, load

MAX_STEPS: Final = 3_000_000
"""Commands, the nodes that each applies to, and the ends of dependencies, in a DAG and all the files it names."""

FILE_STEPS: Final = 100


class DagFiles:
    """The files of a DAG and its sub-DAGs. Each is parsed once, and one budget bounds them all."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.warnings: dict[str, None] = {}
        self._opened: dict[Hashable, tuple[list[Command], tuple[Path, ...]]] = {}
        self._commands: dict[Path, list[Command]] = {}
        self._steps = 0

    def open(
        self, base: Path, folder: str, file: str, within: tuple[Path, ...], line: Line
    ) -> tuple[list[Command], tuple[Path, ...]]:
        """The commands of a file, and the chain of files that ends in it."""
        self.spend(FILE_STEPS, line)
        if (key := (base, folder, file, within)) not in self._opened:
            path = base / folder / file
            if path not in self._commands:
                self._commands[path] = list(commands(load(path, line)))
            self._opened[key] = self._commands[path], descend(within, path, line)
        return self._opened[key]

    def spend(self, steps: int, line: Line) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise line.error(f"the DAG expands too far: it may have {MAX_STEPS:,} commands and dependencies; split it")

    def warn(self, line: Line, message: str) -> None:
        self.warnings[line.warning(message)] = None

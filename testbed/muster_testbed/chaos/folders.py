"""The folder of one command, and its user's edits."""

import itertools
import os
import random
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from muster_testbed import trees
from muster_testbed.chaos.tree_job import INPUTS, RESULT

NOTES = "notes"
BACKUP = f"{RESULT}~"
"""Begins the names under which the user's editor keeps what it found in `RESULT`."""


@dataclass
class Folder:
    path: Path
    submitted: trees.Snapshot = field(default_factory=dict)
    """The tree of inputs."""
    own: trees.Snapshot = field(default_factory=dict)
    """The inputs and the notes, as the user last left them."""
    edits: list[bytes] = field(default_factory=list)
    """What the user has written to `RESULT`."""
    in_scratch: bool = False
    """It has an input too many, so its command cannot run in it."""
    meddled: str = ""
    """The first change to the user's own files that the user did not make."""

    @classmethod
    def make(cls, path: Path, dice: random.Random) -> Self:
        path.mkdir()
        trees.grow(path / INPUTS, dice)
        (path / NOTES).write_text("notes\n")
        if dice.random() < 0.5:
            (path / RESULT).write_text("of an earlier day\n")
        folder = cls(path, trees.snapshot(path / INPUTS))
        folder.own = folder._look()
        return folder

    def edit(self, dice: random.Random, is_held: bool) -> None:
        """A command that runs in the folder would see an edit of its inputs, and itself overwrite one of its result."""
        self.meddled = self.meddled or trees.difference(self.own, self._look())
        with (self.path / NOTES).open("a") as notes:
            notes.write("more\n")
        if is_held and dice.random() < 0.5:
            (self.path / INPUTS / "added").touch()
            self.in_scratch = True
        if (is_held or self.in_scratch) and dice.random() < 0.4:
            self._edit_input(dice)
        if self.in_scratch and dice.random() < 0.4:
            self._edit_result(is_held)
        self.own = self._look()

    def _look(self) -> trees.Snapshot:
        return {**trees.snapshot(self.path, only=INPUTS), **trees.snapshot(self.path, only=NOTES)}

    def _edit_input(self, dice: random.Random) -> None:
        names = sorted(name for name, (kind, *_) in self.submitted.items() if kind == "-")
        if not names:
            return
        victim = self.path / INPUTS / os.fsdecode(dice.choice(names))
        with suppress(FileNotFoundError, PermissionError):  # It was removed before, or its folder is read-only.
            status = victim.stat()
            match dice.choice(["rewrite", "touch", "chmod", "remove"]):
                case "rewrite":  # With its size and time as they were, as `cp -p` or an archive might leave them.
                    victim.chmod(0o600)
                    victim.write_bytes(dice.randbytes(status.st_size))
                    victim.chmod(status.st_mode)
                    os.utime(victim, ns=(0, status.st_mtime_ns))
                case "touch":
                    victim.touch()
                case "chmod":
                    victim.chmod(0o604)
                case "remove":
                    victim.unlink()

    def _edit_result(self, is_held: bool) -> None:
        """The job's own may be there, or come at any moment. So what is found is moved aside, not written over."""
        path, text = self.path / RESULT, f"edit {len(self.edits) + 1}\n".encode()
        self.edits.append(text)
        for number in itertools.count(1):
            with suppress(FileExistsError), path.open("wb" if is_held else "xb") as file:
                file.write(text)
                return
            path.rename(self.path / f"{BACKUP}{len(self.edits)}.{number}")

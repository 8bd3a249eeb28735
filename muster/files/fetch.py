"""Bringing a job's stored outputs to a folder, and saying where they went."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from muster.errors import MusterError, OutputConflict, describe
from muster.files import manifest
from muster.files.landing import Landed, Lander, beside_note
from muster.messages.work import OutputFile

Read = Callable[[str, int], bytes]
"""Gives a chunk of the output with that key, from that offset."""


def write_output(output: OutputFile, path: str, read: Read) -> None:
    digest = hashlib.sha256()
    with open(path, "wb") as file:
        while file.tell() < output.size:
            chunk = read(output.key, file.tell()) if output.content is None else output.content[file.tell() :]
            if not chunk:
                break
            digest.update(chunk)
            file.write(chunk)
    if digest.hexdigest() != output.sha256:
        name = manifest.shown(manifest.decode(output.name))
        raise MusterError(f"the stored copy of {name} is damaged; run the job again")


def land_outputs(outputs: Iterable[OutputFile], lander: Lander, read: Read) -> tuple[list[Landed], list[OSError]]:
    return lander.land_all(outputs, lambda output, draft: write_output(output, draft, read))


class Fetch:
    """What one command has fetched, of one job or of many."""

    def __init__(self, command: str) -> None:
        """`command` would fetch the same again."""
        self.paths: list[Path] = []
        self._command = command
        self._beside: list[Landed] = []
        self._kept: list[Landed] = []
        """Those beside a file that stays only because the job's was no output."""
        self._errors: list[OSError] = []

    def add(self, outputs: Sequence[OutputFile], folder: Path, lander: Lander, read: Read) -> list[Landed]:
        landed, errors = land_outputs(outputs, lander, read)
        self._errors += errors
        places = {each.wanted: each for each in landed}
        wanted = (lander.path_of(each.name) for each in manifest.leaves(outputs))
        self.note(
            folder, lander, [places[path] for path in wanted if path in places], not any(each.role for each in outputs)
        )
        return landed

    def note(self, folder: Path, lander: Lander, landed: list[Landed], are_outputs: bool = True) -> None:
        self.paths += [folder / Path(each.path).relative_to(lander.folder) for each in landed]
        (self._beside if are_outputs else self._kept).extend(each for each in landed if each.is_beside)

    @property
    def is_whole(self) -> bool:
        """Whether there was something to fetch, and all of it is here, if only beside another file."""
        return bool(self.paths) and not self._errors

    def result(self) -> list[Path]:
        """Raises if a file is not where it was wanted."""
        if self._errors:
            raise MusterError(f"cannot write {describe(self._errors[0])}; `{self._command} --dir DIR` fetches it again")
        advice = f"`{self._command} --force` replaces what is there"
        if self._beside:
            raise OutputConflict(f"{beside_note(self._beside)}; {advice}", self.paths)
        if self._kept:
            raise OutputConflict(f"{beside_note(self._kept, 'is no output of the job')}; {advice}", self.paths)
        return self.paths

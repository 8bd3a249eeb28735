"""The folder of a submission: what its user writes in it, and what must be there in the end."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from muster.files.landing import DRAFT
from muster.messages.agent import JobStatus
from muster_testbed import trees
from muster_testbed.simulation.disk import Disk
from muster_testbed.simulation.programs import HANDED, MADE, RESULT, Run

INPUT = "input"
_OLD = b"of an earlier day\n"


def _is_told(name: str, status: JobStatus) -> bool:
    """A reason names the first file that was put beside another, and counts the rest."""
    return name in status.reason or (f"{HANDED}.muster-" in status.reason and "likewise" in status.reason)


class Folder:
    """Its user's file and its jobs' results all have one name."""

    def __init__(self, path: Path, disk: Disk, note: Callable[[str], None], has_old_result: bool) -> None:
        self.path = path
        self.submitted = 0.0
        self.is_backdated = False
        """It has changed while the clock was set back to before its submission, so a new file may pass for old."""
        self._edits: list[bytes] = []
        self._overwritten: list[bytes | None] = []
        """What each edit found in the file."""
        self._had_old_result = has_old_result
        self._disk = disk
        self._note = note
        path.mkdir(parents=True)
        disk.write(path / INPUT, b"an input\n")
        if has_old_result:
            disk.write(path / RESULT, _OLD)

    def note_change(self) -> None:
        self.is_backdated |= time.time() < self.submitted

    def edit(self) -> None:
        self.note_change()
        self._note(f"the user edits {self.path / RESULT}")
        self._overwritten.append(self._content())
        self._edits.append(f"edit {len(self._edits) + 1}\n".encode())
        self._disk.write(self.path / RESULT, self._edits[-1])

    def _content(self) -> bytes | None:
        return (self.path / RESULT).read_bytes() if (self.path / RESULT).exists() else None

    def flaws(self) -> Iterator[str]:
        for edit, found in zip(self._edits, [*self._overwritten, self._content()][1:], strict=True):
            if found != edit and not self.is_backdated:
                yield f"has lost its user's {edit.decode().strip()}"
        if draft := min(self.path.rglob(f"{DRAFT}*"), default=None):
            yield f"is left with the draft {draft.relative_to(self.path)}"

    def flaw_in_keeping(self, statuses: list[JobStatus]) -> str:
        """Of jobs that did not declare their output: an old file that this replaced can be had back."""
        if not self._had_old_result or _OLD in (*self._overwritten, self._content()):
            return ""
        named = (each.reason.partition("old content is in ")[2].partition(";")[0] for each in statuses)
        places = (Path(each.partition(" (likewise")[0]).with_name(RESULT) for each in named if each)
        if any(kept.is_file() and kept.read_bytes() == _OLD for kept in places):
            return ""
        return f"the old {RESULT} is gone: {[each.reason for each in statuses]}"

    def flaw_in_member_folder(self, status: JobStatus, run: Run, must_be_apart: bool) -> str:
        """A member's result is in its own folder. If the name is its alone, or its user's, it is as any job's."""
        own = f"{status.id.rpartition('.')[2]}/{RESULT}"
        names = [name.decode() for name, each in trees.snapshot(self.path).items() if each[3] == run.result]
        if names == [own] and self._had_old_result and not self._edits and self._content() != _OLD:
            return f"its {RESULT} is in {own}, but its user's old one has not been put back"
        if names == [own] or (self.is_backdated and names):
            return ""
        if any("/" in name for name in names) or (must_be_apart and not self._edits):
            return f"its {RESULT} should be in {own} alone, and is in {names}"
        return self.flaw_in_delivery(status, run, is_only_attempt=False)

    def flaw_in_delivery(self, status: JobStatus, run: Run, is_only_attempt: bool) -> str:
        """`run` is the one whose result was accepted."""
        now = trees.snapshot(self.path)
        names = [
            name.decode() for name, each in now.items() if each[3] == run.result and name.startswith(RESULT.encode())
        ]
        if not names:
            return "" if run.result in self._overwritten or self.is_backdated else f"its folder lacks its {RESULT}"
        # The clock was set back between a delivery that crashed and its repeat, which took the user's file for old.
        landed_twice = self.is_backdated and (RESULT in names or run.result in self._overwritten)
        if names[1:] and not landed_twice:
            return f"its folder has its {RESULT} twice: {names}"
        if names != [RESULT] and not _is_told(names[0], status) and not landed_twice:
            return f"its reason does not say that its {RESULT} is in {names[0]}: {status.reason!r}"
        difference = trees.difference(run.lineage[0].made, trees.within(now, MADE))
        if difference and is_only_attempt and "tree" in run.options:
            return f"its folder does not have what it made: {difference}"
        return ""

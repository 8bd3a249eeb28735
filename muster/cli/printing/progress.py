"""Live progress on a terminal. Elsewhere a change is a plain line, and rich is never imported."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from muster.cli.printing import local_time, plain, tell
from muster.client.client import Client
from muster.messages.agent import JobStatus
from muster.states import Code, State, count_text

if TYPE_CHECKING:
    from rich.status import Status

_ROUTINE = ("", Code.SLOTS_BUSY)
_NOTABLE = (State.RUNNING, State.SUSPENDED, State.HELD, State.FAILED, State.ABORTED, State.CANCELLED)


def headline(status: JobStatus, named: bool = False) -> str:
    text = f"job {status.id} ({status.name}): {status.state}" if named else f"job {status.id}: {status.state}"
    if status.counts:
        text += f" ({count_text(status.counts)})"
    elif status.state.started and status.sites:
        text += f" at {', '.join(status.sites)}" + (f" (attempt {status.attempts})" if status.attempts > 1 else "")
    if status.reason:
        text += f": {status.reason}"
    return text + (f"; next try at {local_time(status.retry_at)}" if status.retry_at else "")


class JobProgress:
    """A spinner while a job waits, and a lasting line for whatever is worth reading afterwards."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._shown = ""
        self._spinner: Status | None = None

    def show(self, status: JobStatus) -> None:
        text = headline(status)
        if self._quiet or text == self._shown or status.settled:
            return
        self._shown = text
        lasting = status.state.started or status.reason_code not in _ROUTINE
        if lasting or not sys.stderr.isatty():
            self.clear()
            tell(text)
        if sys.stderr.isatty() and status.state is not State.RUNNING:
            self._spin(f"job {status.id}: {status.state}" if lasting else text)

    def _spin(self, text: str) -> None:
        from rich.console import Console
        from rich.text import Text

        if self._spinner is None:
            self._spinner = Console(stderr=True).status("")
            self._spinner.start()
        self._spinner.update(Text(plain(text)))

    def clear(self) -> None:
        if self._spinner:
            self._spinner.stop()
            self._spinner = None


@contextmanager
def progress_bar(client: Client, ids: list[str], quiet: bool = False) -> Iterator[Callable[[int], None] | None]:
    """Gives a function to call with the number of ids left, or None off a terminal. A group counts as its members."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    from muster.cli.printing.pace import Pace

    first, pace = client.statuses(ids), Pace()
    groups = [job.id for job in first if job.counts]

    def update(left: int) -> None:
        statuses = client.statuses(groups)
        counts = sum((Counter(job.counts) for job in statuses), Counter[State]())
        singles, singles_left = len(ids) - len(groups), left - sum(not job.settled for job in statuses)
        ended = singles - singles_left + sum(count for state, count in counts.items() if state.ended)
        notable = count_text({state: counts[state] for state in _NOTABLE if counts[state]})
        ended, total = max(ended, 0), singles + counts.total()
        under_way = singles_left > 0 or counts[State.RUNNING] > 0
        speed = pace.describe(time.monotonic(), ended, total - ended - counts[State.HELD], under_way)
        bar.update(task, completed=ended, total=total, description="; ".join(filter(None, (speed, notable))))

    columns = (progress.SpinnerColumn(), progress.BarColumn(20), progress.MofNCompleteColumn(), "jobs ended")
    notes = (progress.TimeElapsedColumn(), "{task.description}")
    with progress.Progress(*columns, *notes, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("")
        update(sum(not job.settled for job in first))
        yield update

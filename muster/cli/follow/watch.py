"""`muster status --watch`: a table that keeps itself up to date on a terminal, and a line for each change elsewhere."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from muster.cli.filters import Filter
from muster.cli.printing import local_time, plain, print_json, say, table_lines
from muster.cli.printing.job_table import HEADER, row_of, tree_table
from muster.cli.printing.overview import overview
from muster.cli.printing.pace import Pace
from muster.cli.printing.site_tree import place_lines
from muster.client.client import Client
from muster.client.watch import watch_pages
from muster.messages.agent import JobStatus, Status
from muster.messages.watch import Change
from muster.states import State, count_text

_FRAME_INTERVAL = 0.5
_PAUSE_FACTOR = 4
"""The pause is at least this many times what a frame took to gather, so that a long queue leaves the agent time."""


@dataclass(frozen=True)
class View:
    client: Client
    ids: Sequence[str]
    only: Filter
    active: bool
    tree: bool
    most: int
    is_bare: bool = False

    def frame(self, width: int, height: int) -> list[str]:
        if self.is_bare:
            return overview(self.client, width, height) or table_lines(HEADER, [])
        return self.lines(self.jobs(), height)

    def jobs(self) -> list[JobStatus]:
        if self.only:
            return [job for job in self.only.select(self.client, self.ids) if not (self.active and job.state.ended)]
        return self.client.statuses(self.ids) if self.ids else self.client.jobs(active_only=self.active)

    def lines(self, jobs: Sequence[JobStatus], height: int) -> list[str]:
        """What does not fit is left out: first the jobs that have ended, then those that have not started."""
        room = max(height - 2, 1)
        by_interest = sorted(jobs, key=lambda job: (not job.state.ended, job.state.started or job.settled))
        kept = {job.id for job in by_interest[-room:]}
        shown, most = [job for job in jobs if job.id in kept], min(self.most, max(room - len(kept), 1))
        if self.tree:
            lines = list(place_lines(self.client, shown, most))
        elif self.ids:
            lines = table_lines(*tree_table(self.client, shown, most))
        else:
            lines = table_lines(HEADER, map(row_of, shown))
        if len(shown) < len(jobs) or len(lines) > height:
            return [*lines[: height - 1], f"… in all: {count_text(Counter(job.state for job in jobs))}"]
        return lines


def watch_jobs(view: View, as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        from rich.console import Console

        if not Console().is_dumb_terminal:
            _draw(view)
            return
    for page in watch_pages(view.client, list(view.ids) or None):
        for change in _passing(view, page):
            if as_json:
                print_json(change, one_line=True)
            else:
                say(_line(change))


def _passing(view: View, changes: list[Change]) -> list[Change]:
    """The changes that pass the filter. It sees each job's present status, with the change's own fields put in."""
    changes = [change for change in changes if not (view.active and change.state.ended)]
    if not view.only:
        return changes
    told = ("state", "reason", "reason_code", "exit_code", "retry_at")
    return [
        change
        for change, job in zip(changes, view.client.find([change.id for change in changes]), strict=True)
        if job and view.only.admits(replace(job, **{name: getattr(change, name) for name in told}))
    ]


def _line(change: Change) -> str:
    retry = change.retry_at and f"next try at {local_time(change.retry_at)}"
    note = "; ".join(str(part) for part in (change.reason, retry, change.question) if part)
    return plain(f"{local_time(change.time)}  job {change.id}: {change.state}" + (f": {note}" if note else ""))


def _progress(pace: Pace, jobs: Sequence[JobStatus]) -> list[str]:
    """A line with the rate and the time left, once they are known. A group counts as its members."""
    counts = sum((Counter(job.counts or [job.state]) for job in jobs), Counter[State]())
    ended = sum(count for state, count in counts.items() if state.ended)
    left = counts.total() - ended - counts[State.HELD]
    speed = pace.describe(time.monotonic(), ended, left, counts[State.RUNNING] > 0)
    return [f"{ended:,} of {counts.total():,} jobs ended; {speed}"] if speed else []


def _draw(view: View) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    client, console, drawn, pace = view.client, Console(), None, Pace()
    client.statuses(view.ids)
    with Live(console=console, auto_refresh=False) as live:
        while True:
            began = time.monotonic()
            named = client.statuses(view.ids)
            settled = bool(named) and all(job.settled for job in named)
            footer = [] if settled else _progress(pace, named)
            frame = [*view.frame(console.width, max(console.height - 1 - len(footer), 3)), *footer], console.size
            if frame != drawn:
                text = Text("\n".join(frame[0]), no_wrap=True, overflow="ellipsis")
                text.stylize("bold", 0, 0 if view.tree else len(frame[0][0]))
                live.update(text, refresh=True)
                drawn = frame
            if settled:
                return
            time.sleep(max(_FRAME_INTERVAL, _PAUSE_FACTOR * (time.monotonic() - began)))
            client.ask(Status([]), continued=True)  # Raises after `muster down`, which the next frame would undo.

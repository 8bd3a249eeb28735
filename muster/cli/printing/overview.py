"""Bare `muster status` on a terminal: totals, active work and the latest failures, on one screen.

It asks for no more jobs than a screen holds, so it takes the same time however long the history is.
"""

import unicodedata
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from muster.cli.printing import plain
from muster.cli.printing.job_table import HEADER, row_of
from muster.client.connection import Requester
from muster.messages.agent import JobStatus
from muster.messages.queries import LONGEST_PAGE, SearchJobs
from muster.states import State, count_text

_AT_WORK = (State.RUNNING, State.SUSPENDED), (State.HELD,), (State.ALLOCATING, State.SCHEDULED, State.WAITING)
_FAILURES = State.FAILED, State.ABORTED
_OTHER_ENDS = State.DONE, State.CANCELLED
_MOST_TELLING = (*_FAILURES, State.HELD, State.RUNNING, State.DONE)
_MOST_OTHER_ENDS = 5
_ENDS_COMPARED = 200
"""Jobs are found in the order of their submission. Of so many, those that ended last are shown."""
_NAME_WIDTH, _SITES_WIDTH, _REASON_WIDTH = 14, 12, 24
"""On a narrow screen, what the first two are cut to so that the last may have its share."""
_REST = "`muster status --all` lists every job; `muster why ID` explains one"


class Section(NamedTuple):
    title: str
    total: int
    jobs: list[JobStatus]
    """The most wanted first."""
    option: str
    """Lists them all."""


def overview(agent: Requester, width: int, height: int) -> list[str]:
    """At most `height` lines of `width` columns. There are none if there is no job."""
    latest = agent.ask(SearchJobs(most=min(height, LONGEST_PAGE)))
    counts = {state: count for state, count in latest.counts.items() if count}
    if not (total := sum(counts.values())):
        return []
    lines = [f"{total:,} job{'s' * (total > 1)}: {count_text(counts)}"]
    if total + 2 <= height:
        lines = [*_table(latest.jobs[::-1], width), *lines]
    else:
        lines = [*lines, *_summary(_sections(agent, counts, height), width, height - 2), _REST]
    return [cropped(line, width) for line in lines[:height]]


def _sections(agent: Requester, counts: dict[State, int], most: int) -> list[Section]:
    def total(states: Sequence[State]) -> int:
        return sum(counts.get(state, 0) for state in states)

    def newest(states: tuple[State, ...], most: int) -> list[JobStatus]:
        return agent.ask(SearchJobs(states, most=min(most, LONGEST_PAGE))).jobs if total(states) else []

    def last_ended(states: tuple[State, ...]) -> list[JobStatus]:
        return sorted(newest(states, max(most, _ENDS_COMPARED)), key=lambda job: job.ended_at or "", reverse=True)

    running, held, queued = (newest(states, most) for states in _AT_WORK)
    # A few held jobs lead, as they wait for their user.
    active = [*held[:3], *running, *held[3:], *queued]
    others = last_ended(_OTHER_ENDS)[:_MOST_OTHER_ENDS]
    sections = [
        Section("Active", sum(map(total, _AT_WORK)), active, "--active"),
        Section("Recent failures", total(_FAILURES), last_ended(_FAILURES), "--state failed,aborted"),
        Section("Recently ended", total(_OTHER_ENDS), others, "--state done,cancelled"),
    ]
    return [section for section in sections if section.jobs]


def _summary(sections: list[Section], width: int, height: int) -> list[str]:
    """One table, with a title above each section."""
    while sections and 1 + 2 * len(sections) > height:
        sections = sections[:-1]
    if not sections:
        return []
    shares = _shares([len(section.jobs) for section in sections], height - 1 - len(sections))
    shown = [
        sorted(each.jobs[:share], key=lambda job: int(job.id)) for each, share in zip(sections, shares, strict=True)
    ]
    header, *rows = _table([job for jobs in shown for job in jobs], width)
    lines = [header]
    for section, share in zip(sections, shares, strict=True):
        rest = f" ({share} of {section.total:,}; all with {section.option})" if share < section.total else ""
        lines += [f"{section.title}{rest}:", *rows[:share]]
        del rows[:share]
    return lines


def _shares(wanted: list[int], room: int) -> list[int]:
    """Each section gets a few rows, and the earlier ones get the rest."""
    shares = [min(count, max(room // (2 * len(wanted)), 1)) for count in wanted]
    for index, count in enumerate(wanted):
        shares[index] = min(count, room - sum(shares) + shares[index])
    return shares


def _table(jobs: Sequence[JobStatus], width: int) -> list[str]:
    """The usual columns. Those that say least give way to the reason on a narrow screen."""
    rows = [list(map(plain, row)) for row in (HEADER, *(row_of(_telling_counts_first(job)) for job in jobs))]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    name, sites, submitted = map(HEADER.index, ("NAME", "SITES", "SUBMITTED"))

    def excess() -> int:
        return max(sum(widths[:-1]) + 2 * (len(widths) - 1) + min(widths[-1], _REASON_WIDTH) - width, 0)

    if excess():
        today = datetime.now().strftime("%Y-%m-%d")
        for row in rows[1:]:
            day, _, clock = row[submitted].partition(" ")
            row[submitted] = clock if day == today else day
        widths[submitted] = max(len(row[submitted]) for row in rows)
    for column, least in ((sites, _SITES_WIDTH), (name, _NAME_WIDTH)):
        widths[column] = max(widths[column] - excess(), min(widths[column], least))
    return ["  ".join(map(_padded, row, widths)).rstrip() for row in rows]


def _telling_counts_first(job: JobStatus) -> JobStatus:
    """The end of a group's line may be cut off."""
    if not (counts := job.counts):
        return job
    return replace(job, counts={state: counts[state] for state in (*_MOST_TELLING, *counts) if state in counts})


def _padded(text: str, width: int) -> str:
    text = cropped(text, width)
    return text + " " * (width - _width(text))


def cropped(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[:width]
    while text and _width(text) >= width:
        text = text[:-1]
    return f"{text}…"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else not unicodedata.combining(each) for each in text)

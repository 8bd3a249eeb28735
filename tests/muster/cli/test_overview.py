"""Bare `muster status` on a terminal, members' parameters, and the rate of progress."""

import unicodedata

import pytest
from msgspec.structs import replace

from muster.cli.printing.job_table import HEADER, tree_table
from muster.cli.printing.overview import overview
from muster.cli.printing.pace import Pace
from muster.clock import iso
from muster.messages.agent import JobStatus
from muster.messages.queries import Found
from muster.states import State


def status(number, state, name="job", ended=None):
    end = iso(ended or 1e9 + number) if State(state).ended else None
    return JobStatus(str(number), "", name, State(state), "why " * 40, "", None, 1, ["a"], None, iso(1e9), None, end)


class Agent:
    def __init__(self, jobs):
        self.jobs, self.sent = jobs, 0

    def ask(self, request):
        found = [job for job in self.jobs[::-1] if not request.states or job.state in request.states][: request.most]
        self.sent += len(found)
        return Found(found, None, {state: sum(job.state is state for job in self.jobs) for state in State})


def long_history():
    states = ["running"] * 2 + ["failed"] * 50 + ["done"] * 2000 + ["waiting"] * 900
    jobs = [status(number, state, "日本語" * 20) for number, state in enumerate(states, 1)]
    jobs[2] = status(3, "failed", ended=2e9)
    return Agent(jobs)


@pytest.mark.parametrize("width, height", [(80, 22), (200, 60), (40, 8), (20, 4), (5, 2), (1, 1)])
def test_it_fits_the_screen(width, height):
    lines = overview(agent := long_history(), width, height)
    assert 0 < len(lines) <= height and agent.sent < 500
    assert all(len(line) + sum(unicodedata.east_asian_width(each) == "W" for each in line) <= width for line in lines)


def test_it_shows_totals_what_runs_the_last_failure_and_the_way_to_the_rest():
    lines = overview(long_history(), 80, 22)
    assert lines[0] == "2,952 jobs: 900 waiting, 2 running, 2,000 done, 50 failed"
    assert {"1", "2", "3"} <= {line.split()[0] for line in lines} and len(lines) == 22
    assert "why why" in lines[3] and "of 902; all with --active" in lines[2] and "status --all" in lines[-1]


def test_a_narrow_screen_shows_how_many_members_failed():
    counts = {State.WAITING: 700_000, State.SCHEDULED: 150, State.RUNNING: 64, State.DONE: 9000, State.FAILED: 3}
    assert "3 failed, 64 running" in overview(Agent([replace(status(1, "running"), counts=counts)]), 80, 22)[1]


def test_a_short_history_is_listed_whole():
    lines = overview(Agent([status(1, "done"), status(2, "held")]), 80, 22)
    assert [line.split()[0] for line in lines[:3]] == ["ID", "1", "2"] and lines[3:] == ["2 jobs: 1 held, 1 done"]
    assert overview(Agent([]), 80, 22) == []


def test_parameters_have_a_column_only_where_there_are_some():
    job = status(1, "done")
    assert tree_table(None, [job], 10)[0] == HEADER
    header, rows = tree_table(None, [job, replace(job, parameters={"lr": "0.1", "in": f"{'d/' * 50}x.dat"})], 10)
    cells = [row[header.index("PARAMETERS")] for row in rows]
    assert cells[0] == "" and cells[1].startswith("lr=0.1 in=d/") and cells[1].endswith("x.dat") and len(cells[1]) < 60


def test_the_rate_leaves_out_what_had_ended_and_the_wait_for_a_slot():
    pace = Pace()
    assert [pace.describe(now, 500, 1000, under_way=False) for now in (0, 600)] == ["", ""]
    assert pace.describe(605, 500, 1000) == ""
    assert pace.describe(610, 620, 880) == "12/s, 1m13s left"
    assert pace.describe(4200, 620, 880) == "2.0/min, 7h20m left"
    assert pace.describe(4300, 100, 1400) == ""  # The group is run again.

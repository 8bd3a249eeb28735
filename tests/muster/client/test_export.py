"""The file that `muster export` writes, from an agent that is made to order."""

import csv
import errno
import os

import pytest

from muster import MusterError, Refused, Unreachable
from muster.client.export import export, inert
from muster.messages.agent import JobStatus, ListJobs
from muster.states import State


class Agent:
    """It has these jobs, and then stops answering."""

    def __init__(self, *parameters, meanwhile=lambda: None):
        self.parameters, self.meanwhile = parameters, meanwhile

    def ask(self, request, continued=False):
        if not isinstance(request, ListJobs):
            raise Unreachable("the agent has gone")
        self.meanwhile()
        return [
            JobStatus(str(n), f"u{n}", "@x", State.DONE, "", "", 0, 1, [], None, "", None, None, parameters=each)
            for n, each in enumerate(self.parameters)
        ]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "--lr", "-", "\uff1d1"])
def test_a_formula_stays_text(text):
    assert inert(text) == f"'{text}"


@pytest.mark.parametrize("cell", ["-1", "-0.5", "+3", "-1e-3", "-.5", "a=b", "", "é", -9, None])
def test_numbers_and_plain_text_are_unchanged(cell):
    assert inert(cell) == cell


def test_each_parameter_has_a_column(tmp_path):
    url = "https://me:hunter2@example.org/a b?key=sesame"
    agent = Agent({"x": "-1", "name": 'a,"b"\nc'}, None, {"=y": url, "parameter_name": "p"})
    assert export(agent, tmp_path / "jobs.CSV") == {"jobs": 3}
    with open(tmp_path / "jobs.CSV", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [list(row.values())[-4:] for row in rows] == [
        ["-1", 'a,"b"\nc', "", ""],
        [""] * 4,
        ["", "", "https://me:***@example.org/a b?***", "p"],
    ]
    assert list(rows[0])[-4:] == ["x", "parameter_parameter_name", "'=y", "parameter_name"] and rows[0]["name"] == "'@x"


def test_a_failure_leaves_no_file(tmp_path):
    with pytest.raises(Unreachable):
        export(Agent({}), tmp_path / "all.db")
    with pytest.raises(MusterError, match=r"missing/a\.csv: No such file"):
        export(Agent({}), tmp_path / "missing/a.csv")
    with pytest.raises(Refused, match=r"a \.csv file"):
        export(Agent({}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    path = tmp_path / "jobs.csv"
    with pytest.raises(Refused, match="exists"):
        export(Agent({}, meanwhile=lambda: path.write_text("mine")), path)
    assert path.read_text() == "mine" and list(tmp_path.iterdir()) == [path]
    assert export(Agent({}), tmp_path / "other.csv") == {"jobs": 1}

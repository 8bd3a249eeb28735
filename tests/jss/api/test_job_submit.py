"""What the JSS makes of a description that comes with no agent."""

import hashlib

import pytest

from jdl import JobDescription
from jss.api import job_submit
from jss.staging.sandboxes import Sandboxes
from muster.errors import InvalidJob
from muster.messages.work import InputFile

URL = "https://example.org/remote"


@pytest.fixture
def take_in(tmp_path):
    """Each file of the folder holds its own name."""
    names = {}
    for name in ("a", "b", "d/x", "e/x"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
        names[hashlib.sha256(name.encode()).hexdigest()] = name

    def take_in(input_names):
        job = JobDescription(executable="x", input_sandbox=tuple(input_names), input_names=input_names)
        files = job_submit.import_inputs(
            job, tmp_path / "in", Sandboxes(tmp_path), lambda _: InputFile("remote", URL, 0)
        )
        return {file.name: names.get(file.sha256, file.sha256) for file in files if file.name[-1] != "/"}

    return take_in


def test_inputs_arrive_under_the_names_that_they_are_given(take_in):
    arrived = take_in({"/far/away/a": "b", "d": "deep/er", "e/x": "y", URL: "data/got"})
    assert arrived == {"b": "a", "deep/er/x": "d/x", "y": "e/x", "data/got": URL}


def test_an_input_may_arrive_under_several_names(take_in):
    assert take_in({"/far/a": "p", "/far/./a": "q"}).items() >= {("p", "a"), ("q", "a")}


@pytest.mark.parametrize(("names", "cause"), [({"a": "../a"}, "outside"), ({"a": "c", "b": "c"}, 'both arrive as "c"')])
def test_names_that_cannot_be_are_refused(take_in, names, cause):
    with pytest.raises(InvalidJob, match=cause):
        take_in(names)


@pytest.mark.parametrize(
    "text",
    [
        'JobType = "Parametric"; Executable = "x"; Arguments = "_PARAM_"; Parameters = 3;',
        'Type = "Collection"; Nodes = {[Executable = "x"], [Executable = "y"]};',
        'Type = "DAG"; Nodes = [a = [Description = [Executable = "x"]]]; Dependencies = {};',
        "executable = /bin/true\nqueue 2\n",
    ],
)
def test_many_jobs_in_one_text_are_refused(tmp_path, text):
    with pytest.raises(InvalidJob, match=r"takes a single job.*muster submit"):
        job_submit.read_job(text, tmp_path, "https://here/1")


def test_a_job_that_uses_its_own_number_is_given_one(tmp_path):
    job = job_submit.read_job("executable = /bin/echo\narguments = $(Cluster)\nqueue\n", tmp_path, "https://here/1")
    assert job.argv[0].isdecimal()

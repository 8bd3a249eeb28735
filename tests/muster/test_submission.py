"""Which files go with a job, and under which names."""

import os
from datetime import timedelta
from pathlib import Path

import pytest

from muster import Command, InvalidJob
from muster import inputs as finding
from muster.submission import Preparation


@pytest.fixture
def inputs(tmp_path):
    for name in ("run.sh", "a/x.dat", "b/x.dat", "b/deep/y.dat"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    os.mkfifo(tmp_path / "pipe")
    return lambda job: [file.name for file in Preparation(tmp_path).work(job).inputs]


@pytest.mark.parametrize(
    ("job", "names"),
    [
        ('Executable = "run.sh"; InputSandbox = {"a/x.dat", "./a/x.dat"}', ["x.dat"]),
        ('Executable = "cat"; InputSandbox = {"b/", "*.sh"}', ["b/x.dat", "b/deep/y.dat", "run.sh"]),
        ("Executable = run.sh; stdin = a/x.dat", ["x.dat", "run.sh"]),
        ("Executable = hostname; stdout = out", []),
        (Command(["./run.sh"], inputs=["a/x.dat", "b/deep"]), ["a/x.dat", "b/deep/y.dat", "run.sh"]),
    ],
)
def test_names_in_the_sandbox(inputs, job, names):
    assert inputs(job) == names


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ('Executable = "x"; InputSandbox = {"*/x.dat"}', 'would both arrive as "x.dat"'),
        ('Executable = "x"; InputSandbox = {"*.none"}', "does not exist"),
        ('Executable = "x"; InputSandbox = {"pipe"}', "not a regular file"),
        (Command("ls -l"), "a list of words"),
        (Command(["ls"], outputs=["../up"]), "up"),
    ],
)
def test_what_cannot_be_sent(inputs, job, message):
    with pytest.raises(InvalidJob, match=message):
        inputs(job)


def test_a_command_takes_values_as_people_write_them():
    plain = Command(["x", "3"], sites=["hpc"], inputs=["a.py"], outputs=["out"], memory=4096, wall_time=7200)
    for hours in ("2h", timedelta(hours=2)):
        typed = Command([Path("x"), 3], sites="hpc", inputs="a.py", outputs=Path("out"), memory="4G", wall_time=hours)
        assert typed == plain
    assert (plain.inputs, plain.memory) == (["a.py"], 4096)
    with pytest.raises(InvalidJob, match="memory='lots': write a number of MB"):
        Command(["x"], memory="lots")


@pytest.mark.scenario("huge-input-folder")
def test_a_folder_that_has_no_end_is_refused(inputs, tmp_path, monkeypatch):
    (tmp_path / "a/again").symlink_to(".")
    with pytest.raises(InvalidJob, match="again"):
        inputs('Executable = "x"; InputSandbox = "a"')
    monkeypatch.setattr(finding, "MOST_INPUTS", 1)
    with pytest.raises(InvalidJob, match="pack them in an archive"):
        inputs('Executable = "x"; InputSandbox = "b"')

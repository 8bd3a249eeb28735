"""Which files go with a job, and under which names."""

import os
from datetime import timedelta
from pathlib import Path

import pytest

from muster import Command, InvalidJob
from muster.files import manifest
from muster.submission import inputs as finding
from muster.submission.prepare import Preparation
from muster.submission.upload import digest_of


@pytest.fixture
def inputs(tmp_path):
    for name in ("run.sh", "a/x.dat", "b/x.dat", "b/deep/y.dat"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    os.mkfifo(tmp_path / "pipe")
    return lambda job: [file.name for file in manifest.leaves(Preparation(tmp_path).work(job).inputs)]


@pytest.mark.parametrize(
    ("job", "names"),
    [
        ('Executable = "run.sh"; InputSandbox = {"a/x.dat", "./a/x.dat"}', ["x.dat"]),
        ('Executable = "cat"; InputSandbox = {"b/", "*.sh"}', ["b/deep/y.dat", "b/x.dat", "run.sh"]),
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
def test_a_folder_that_has_no_end_is_sent_once_and_a_huge_one_is_refused(inputs, tmp_path, monkeypatch):
    (tmp_path / "a/again").symlink_to(".")
    (tmp_path / "a/up").symlink_to("..")
    assert inputs('Executable = "x"; InputSandbox = "a"') == ["a/again", "a/up", "a/x.dat"]
    monkeypatch.setattr(finding, "MOST_FILES", 1)
    with pytest.raises(InvalidJob, match="pack them in an archive"):
        inputs('Executable = "x"; InputSandbox = "b"')


def test_a_link_is_sent_as_one_unless_it_would_lead_nowhere(tmp_path):
    (tmp_path / "d/sub").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    for name in ("d/sub/f", "other/g"):
        (tmp_path / name).write_text(name)
    links = {"near": "sub/f", "to-sub": "sub", "through": "to-sub/f", "dangling": "none", "far": "../other"}
    for name, target in (links | {"absolute": tmp_path / "other/g"}).items():
        (tmp_path / "d" / name).symlink_to(target)

    def sent(*names):
        files = Preparation(tmp_path).work(Command(["x"], inputs=names)).inputs
        return {file.name.removeprefix("d/"): file.link or file.size for file in manifest.leaves(files)}

    inner = {name: target for name, target in links.items() if name != "far"}
    assert sent("d") == inner | {"sub/f": 7, "far/g": 7, "absolute": 7}
    assert sent("d", "other") == links | {"sub/f": 7, "other/g": 7, "absolute": 7}
    assert sent("d/near") == {"near": 7}


def test_a_request_is_the_same_whatever_the_times_of_its_files(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_text("1")

    def digest():
        return digest_of([Preparation(tmp_path).work(Command(["x"], inputs="d"))])

    first = digest()
    os.utime(tmp_path / "d/f", (1, 1))
    assert digest() == first
    (tmp_path / "d/f").write_text("2")
    assert digest() != first

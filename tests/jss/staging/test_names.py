"""No name of a file in a sandbox leads out of its folder, on the way to a job or back."""

import hashlib
import os

import msgspec
import pytest

from jdl import JobDescription
from jss.model import Dispatch, Part
from jss.pilot.messages import Finished, Output
from jss.staging import exports
from muster.files.fetch import land_outputs
from muster.files.landing import Lander, Replaceable
from muster.messages.jss import Submit
from muster.messages.work import InputFile, OutputFile, Work

DIGEST = hashlib.sha256(b"x").hexdigest()
SPELLED_OUT = ["..", "../x", "a/../../x", "a/..", "{outside}/x", "/{outside}/x", "a\0b", "../new/"]
LINKED = ["link/x", "./link/new/x", "link/new/"]


@pytest.fixture
def folder(tmp_path):
    """A folder with links that lead out. Nothing may appear beyond it."""
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    inside.mkdir()
    outside.mkdir()
    (inside / "link").symlink_to(outside)
    (inside / "dangling").symlink_to(outside / "new")
    yield inside
    assert not list(outside.iterdir()) and sorted(tmp_path.iterdir()) == [inside, outside]


def spell(name, folder):
    return name.format(outside=folder.parent / "outside")


def land(folder, *entries, **how):
    """Returns the errors."""
    outputs = [OutputFile(name, DIGEST, 1, False, "1/0.2", b"x", link=link) for name, link in entries]
    return land_outputs(outputs, Lander(str(folder), "7", Replaceable(everything=True), **how), None)[1]


@pytest.mark.parametrize("displace", [False, True])
@pytest.mark.parametrize("name", [*SPELLED_OUT, *LINKED, "."])
def test_in_a_folder(folder, name, displace):
    [error] = land(folder, (spell(name, folder), ""), displace=displace)
    assert "outside" in error.strerror


def test_a_link_is_not_written_through(folder):
    (folder / "loop").symlink_to("loop")
    assert land(folder, ("dangling/x", ""), ("loop/x", ""), ("new", "../outside"), ("new/x", "")) == []
    assert all((folder / name / "x").is_file() for name in ("dangling.muster-7", "loop.muster-7", "new"))
    assert os.readlink(folder / "new.muster-7") == "../outside"
    assert land(folder, ("dangling", "")) == [] and not (folder / "dangling").is_symlink()


@pytest.mark.parametrize("name", SPELLED_OUT)
def test_on_the_way_to_a_job(folder, name):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"name": spell(name, folder), "sha256": DIGEST, "size": 1}, InputFile)


@pytest.mark.parametrize(
    ("name", "entry", "url"),
    [("../x", "*", "ftp://h/out/"), ("d/../../x", "d", "sftp://h/out"), ("d/../../x", "d", "https://me:pw@h/out/")],
)
def test_on_the_way_to_a_url(name, entry, url):
    job = JobDescription(executable="x", output_sandbox=(entry,), output_destinations={entry: url})
    part = Part("pilot", "site", 1, Finished(1, "exit", 0, outputs=[Output(name, 2, 1, DIGEST)]))
    routes = exports.routes(Dispatch(1, "agent", Submit("uri", 1, "7", 1, Work(job), (0, 0)), parts=[part]))
    [fault] = routes.faults
    assert routes.remote == [] and "outside" in fault and "pw" not in fault

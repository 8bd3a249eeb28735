"""Landing many jobs' small files together."""

import errno
import hashlib
import os

import pytest

from muster.files import batch_landing
from muster.files.batch_landing import Batch
from muster.messages.jss import OutputFile
from tests.support.trees import texts


def output(name, text, **more):
    data = text.encode()
    fields = {"content": data, "mode": 0o644, "mtime": 10**18} | more
    return OutputFile(name, hashlib.sha256(data).hexdigest(), len(data), False, "", **fields)


def land(top, jobs, meanwhile=lambda: None):
    """Whether each job's files arrived."""
    open_before = len(os.listdir("/proc/self/fd"))
    with Batch(str(top)) as batch:
        for folder, entries in jobs.items():
            batch.add(folder, entries)
        meanwhile()
        landed = batch.finish()
    assert len(os.listdir("/proc/self/fd")) <= open_before
    return [each is not None for each in landed]


@pytest.fixture(autouse=True)
def needs_files_without_names(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("the filesystem has no O_TMPFILE")


@pytest.mark.parametrize("jobs", [2, 50])
def test_a_file_is_synced_before_it_has_a_name_and_its_name_afterwards(tmp_path, monkeypatch, jobs):
    seen = []
    monkeypatch.setattr(batch_landing, "_sync_filesystem", lambda _: seen.append(len(texts(tmp_path))))
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(len(texts(tmp_path))))
    assert all(land(tmp_path, {str(n): [output("a", str(n))] for n in range(jobs)}))
    assert sorted(set(seen)) == [0, jobs]


def test_more_files_than_can_be_open_arrive(tmp_path, monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (20, 20))
    assert all(land(tmp_path, {str(n): [output("a", "x"), output("b", "y")] for n in range(9)}))
    assert len(texts(tmp_path)) == 18


def test_nothing_is_replaced_or_written_through_a_link(tmp_path):
    for name in ("top/taken", "far"):
        (tmp_path / name).mkdir(parents=True)
    top = tmp_path / "top"
    (top / "taken/a").write_text("mine")
    (top / "linked").symlink_to("../far")
    jobs = {name: [output("a", "new")] for name in ("taken", "linked", "raced", "free", "..")}
    jobs |= {"escapes": [output("../../far/a", "new")], "damaged": [output("a", "new", content=b"old")]}
    arrived = land(top, jobs, lambda: (top / "raced/a").write_text("mine"))
    assert [name for name, is_there in zip(jobs, arrived, strict=True) if is_there] == ["free"]
    assert texts(tmp_path) == {"top/taken/a": "mine", "top/raced/a": "mine", "top/free/a": "new"}


def test_a_file_that_could_not_be_synced_gets_no_name(tmp_path, monkeypatch):
    def fail_once(descriptor):
        monkeypatch.undo()
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fail_once)
    assert land(tmp_path, {"": [output("a", "x")]}) == [False]
    assert not os.listdir(tmp_path)


def test_no_site_can_plant_a_set_id_program(tmp_path):
    land(tmp_path, {"": [output("a", "x", mode=0o6755)]})
    assert (tmp_path / "a").stat().st_mode & 0o7777 == 0o755

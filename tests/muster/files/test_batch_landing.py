"""Landing many jobs' small files together."""

import errno
import hashlib
import math
import os

import pytest

from muster.files import batch_landing
from muster.files.batch_landing import Batch, Terms
from muster.files.fetch import land_outputs
from muster.files.landing import Lander, Replaceable
from muster.messages.work import OutputFile
from tests.support.trees import texts


def output(name, text, **more):
    data = text.encode()
    fields = {"content": data, "mode": 0o644, "mtime": 10**18} | more
    return OutputFile(name, hashlib.sha256(data).hexdigest(), len(data), False, "", **fields)


def land(top, jobs, meanwhile=lambda: None, **terms):
    """Whether each job's files arrived."""
    open_before = len(os.listdir("/proc/self/fd"))
    with Batch(str(top)) as batch:
        for folder, entries in jobs.items():
            batch.add(folder, entries, Terms(**terms))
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


@pytest.mark.parametrize(("unwritten", "syncs"), [(0, 1), (1 << 30, 0)])
def test_a_batch_does_not_wait_for_a_large_file_of_another_program(tmp_path, monkeypatch, unwritten, syncs):
    calls = []
    monkeypatch.setattr(batch_landing, "_can_sync_whole", lambda _: True)
    monkeypatch.setattr(batch_landing, "_unwritten", lambda: unwritten)
    monkeypatch.setattr(batch_landing, "_sync_filesystem", calls.append)
    assert land(tmp_path, {"": [output(str(n), "x") for n in range(20)]}) == [True]
    assert len(calls) == syncs


def test_of_two_jobs_that_want_a_name_the_first_gets_it(tmp_path):
    assert land(tmp_path, {"": [output("a", "first")], ".": [output("a", "second")]}) == [True, False]
    assert texts(tmp_path) == {"a": "first"}


def test_the_same_file_will_do_only_if_the_job_may_have_written_it(tmp_path):
    jobs = {"": [output("a", "x")]}
    assert [land(tmp_path, jobs, since=since) for since in (math.inf, 0, math.inf)] == [[True], [True], [False]]


@pytest.mark.parametrize("is_killed", [False, True])
def test_folders_get_their_modes_and_times_even_if_the_batch_is_killed(tmp_path, is_killed):
    (top := tmp_path / "top").mkdir()
    entries, journal = [output("d/", "", mode=0o550), output("d/a", "x"), output("e/b", "y")], f"{tmp_path}/7/journal"
    with Batch(str(top)) as batch:
        batch.add("", entries, Terms(0o002, journal))
        if not is_killed:
            batch.finish()
            assert os.listdir(tmp_path) == ["top"]
    if is_killed:
        assert not texts(top)
        land_outputs(entries, Lander(str(top), "7", Replaceable(), umask=0o002, journal=journal), None)
    assert texts(top) == {"d/a": "x", "e/b": "y"} and (top / "d").stat().st_mtime_ns == 10**18
    assert [(top / name).stat().st_mode & 0o777 for name in "de"] == [0o550, 0o775]


def test_where_files_must_have_names_no_folder_is_made_that_a_lander_could_not_fill(tmp_path, monkeypatch):
    def open_as_on_nfs(path, flags, *more, real=os.open):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "not supported")
        return real(path, flags, *more)

    monkeypatch.setattr(os, "open", open_as_on_nfs)
    assert land(tmp_path, {"": [output("d/", "", mode=0o555), output("d/a", "x")]}) == [False]
    assert not os.listdir(tmp_path)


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

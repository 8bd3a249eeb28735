"""Cleaning up jobs' `TMPDIR`s takes nothing else."""

import os
from pathlib import Path

import pytest

from jss.pilot.job import temporary


@pytest.fixture
def disk(tmp_path, monkeypatch):
    (tmp_path / "disk/mine").mkdir(parents=True)
    (tmp_path / "disk/mine/data").write_text("kept")
    monkeypatch.chdir(tmp_path / "disk")
    return tmp_path / "disk"


def test_links_are_not_followed_and_other_pilots_folders_stay(tmp_path, disk):
    other, prefix = (temporary.choose_prefix(str(tmp_path), {"TMPDIR": str(disk)}) for _ in range(2))
    for each in (other, prefix):
        os.mkdir(f"{each}1")
        os.symlink(disk / "mine", f"{each}1/link")
    os.symlink(disk / "mine", f"{prefix}2")
    temporary.remove_all(temporary.noted_prefix(str(tmp_path)))
    assert set(disk.iterdir()) == {disk / "mine", Path(f"{other}1")}
    assert (disk / "mine/data").read_text() == "kept"


@pytest.mark.parametrize("note", ["", "{}/", "{}/m", "{}/\0"])
def test_a_torn_note_removes_nothing(tmp_path, disk, note):
    (tmp_path / "temporary").write_text(note.format(disk))
    temporary.remove_all(temporary.noted_prefix(str(tmp_path)))
    assert (disk / "mine/data").read_text() == "kept"

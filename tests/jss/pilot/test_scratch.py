"""A scratch folder goes to the next job only if nothing of the last one is in it."""

import asyncio
import os
from pathlib import Path

import pytest

from jss.pilot.job.scratch import ScratchPool

TRACES = {
    "a file": lambda folder, out: (folder / ".hidden").touch(),
    "another mode": lambda folder, out: folder.chmod(0o500),
    "no folder": lambda folder, out: folder.rmdir(),
    "output": lambda folder, out: out.write_text("words"),
    "a stream that cannot be written": lambda folder, out: out.chmod(0o400),
    "a stream with another name": lambda folder, out: os.link(out, folder.parent.parent / "kept"),
    "a secret": lambda folder, out: out.with_suffix(".token").touch(),
}


def used(scratches):
    scratch = scratches.take()
    scratch.make()
    scratch.temporary()
    scratch.private("token")
    Path(scratch.private("out")).touch()
    return scratch, Path(scratch.path), Path(scratch.private("out"))


@pytest.mark.parametrize("trace", TRACES)
def test_the_next_job_finds_no_trace_of_the_last(tmp_path, trace):
    async def main():
        (parent := tmp_path / "jobs").mkdir()
        scratches = ScratchPool(str(parent), f"{tmp_path}/tmp-")
        scratch, folder, out = used(scratches)
        modes = folder.stat().st_mode, out.stat().st_mode
        TRACES[trace](folder, out)
        scratches.give_back(scratch)
        _, folder, out = used(scratches)
        assert (folder.stat().st_mode, out.stat().st_mode) == modes and not list(folder.iterdir())
        assert (out.stat().st_size, out.stat().st_nlink) == (0, 1) and not list(parent.glob("*.token"))

    asyncio.run(main())


@pytest.mark.parametrize("trace", ["a file", "another mode", "no folder"])
def test_the_next_job_has_an_empty_and_private_tmpdir(tmp_path, trace):
    async def main():
        scratches = ScratchPool(str(tmp_path), f"{tmp_path}/tmp-")
        scratch, _, out = used(scratches)
        TRACES[trace](Path(scratch.temporary()), out)
        scratches.give_back(scratch)
        return Path(used(scratches)[0].temporary())

    folder = asyncio.run(main())
    assert list(tmp_path.glob("tmp-*")) == [folder]
    assert folder.stat().st_mode & 0o777 == 0o700 and not list(folder.iterdir())


def test_a_tmpdir_that_cannot_be_made_on_the_nodes_disk_lies_in_the_spool(tmp_path):
    scratch, _, _ = used(ScratchPool(str(tmp_path), f"{tmp_path}/gone/tmp-"))
    assert Path(scratch.temporary()).parent == tmp_path and os.path.isdir(scratch.temporary())


def test_untouched_ones_are_used_again_until_no_more_jobs_come(tmp_path):
    scratches = ScratchPool(str(tmp_path), f"{tmp_path}/tmp-")
    (first, folder, _), (second, _, _) = used(scratches), used(scratches)
    scratches.give_back(first)
    assert used(scratches)[1] == folder
    scratches.give_back(first)
    scratches.give_back(second)
    scratches.review()
    assert folder.exists()
    scratches.review()
    assert not list(tmp_path.iterdir())

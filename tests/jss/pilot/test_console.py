"""A job's input and its folder, as the pilot keeps them, and copying a file that changes."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from jss.pilot.console import folder
from jss.pilot.console.terminal import InputClosed, open_console
from muster import MusterError
from muster.client.outputs import Fetcher
from muster.files.landing import Replaceable
from muster.messages.agent import Terms
from muster.messages.console import FileChunk


def with_console(scenario, terminal="", stdout=1):
    async def run():
        with open_console(terminal, {}, [0, stdout, 2]) as console:
            await scenario(console, console.streams[0])

    asyncio.run(run())


def test_repeated_and_late_input_adds_nothing():
    async def scenario(console, source):
        assert await console.write("a", 0, b"one ", False, 0) == 4
        assert await console.write("b", 0, b"other ", False, 0) == 6
        assert await console.write("a", 0, b"one two", False, 0) == 7
        assert await console.write("a", 0, b"one ", False, 0) == 7
        assert [await console.write("a", 7, b"", True, 0) for _ in range(2)] == [8, 8]
        with pytest.raises(InputClosed):
            await console.write("b", 6, b"late", False, 0)
        with open(console.path, "rb") as rank:
            assert rank.read() == b"one other two"

    with_console(scenario)


def test_a_full_input_holds_up_a_call_and_its_repeat_and_then_takes_the_bytes_once():
    data = bytes(range(251)) * 2000

    async def scenario(console, source):
        assert 0 < await console.write("a", 0, data, True, 0) < len(data)
        with open(source, "rb", closefd=False) as job:
            calls = (console.write("a", 0, data, True, 30) for _ in range(2))
            assert await asyncio.gather(*calls, asyncio.to_thread(job.read)) == [len(data) + 1, len(data) + 1, data]

    with_console(scenario)


def test_a_terminal_is_still_open_after_an_end_in_mid_line(tmp_path):
    async def scenario(console, source):
        await console.write("a", 0, b"half", True, 1)
        await console.write("b", 0, b"more\n", False, 1)
        assert [os.read(source, 99) for _ in range(3)] == [b"half", b"", b"more\n"]

    with (tmp_path / "out").open("wb") as out:
        with_console(scenario, "vt100", out.fileno())
    assert (tmp_path / "out").read_bytes() == b"halfmore\r\n"


@pytest.fixture
def top(tmp_path):
    (tmp_path / "job/d").mkdir(parents=True)
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "job/d" / os.fsdecode(b"\xff[1]")).write_text("data")
    for name, target in (("in", "d"), ("out", ".."), ("leak", "../secret"), ("loop", "loop")):
        (tmp_path / "job" / name).symlink_to(target)
    os.mkfifo(tmp_path / "job/pipe")
    return os.fsencode(tmp_path / "job")


@pytest.mark.parametrize("name", [b"../secret", b"/etc/passwd", b"leak", b"out/secret", b"pipe", b"d", b".", b"loop"])
def test_only_regular_files_within_the_folder_are_read(top, name):
    with pytest.raises(OSError) as refusal:
        folder.read(top, name, 0)
    assert refusal.value.filename == name


def test_names_folders_and_globs_stand_for_what_is_within(top):
    assert folder.read(top, b"in/\xff[1]", 1).data == b"ata"
    for pattern in (b".", b"d/", b"d/\xff[1]", b"d*/*"):
        assert folder.browse(top, [pattern]) == {b"d/\xff[1]": 4}
    assert folder.browse(top, [b"o*", b"*/secret", b"l*", b"absent"]) == {}


def test_a_file_that_is_replaced_during_a_copy_is_copied_afresh_up_to_its_first_size(tmp_path):
    chunks = iter([(b"ol", 4, 1), (b"w!", 4, 2), (b"ne", 4, 2), (b"w!grown", 9, 2)])

    def read(offset):
        data, size, inode = next(chunks)
        return FileChunk(data, size, False, (0, inode))

    fetcher = Fetcher(SimpleNamespace(ask=lambda request, continued: Terms(Replaceable())), "1")
    fetcher.live("1", "f", tmp_path, read)
    assert [path.read_bytes() for path in fetcher.result()] == [b"new!"]
    with pytest.raises(MusterError, match="keeps replacing"):
        fetcher.live("1", "g", tmp_path, lambda offset: FileChunk(b"x", 2, False, (0, offset)))
    assert os.listdir(tmp_path) == ["f"]

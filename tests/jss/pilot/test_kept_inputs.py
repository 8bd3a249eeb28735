"""Real programs do their worst to a folder of inputs, and the next job must find it as it was submitted."""

import asyncio
import dataclasses
import hashlib
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from jss.pilot import messages as m
from jss.pilot.files import watch
from jss.pilot.files.kept_inputs import KeptInputs
from jss.pilot.files.known_inputs import KnownInputs
from jss.pilot.files.stage_in import InputCache
from jss.pilot.spool import Result
from muster.files.landing import Lander, Replaceable, remove_tree
from muster_testbed.grid import until

CONTENTS, AFRESH = {}, {}
THEN = 1_500_000_000 * 10**9
PYTHON = f"{sys.executable} -ISc"
DISGUISE = "cp -p data/0 ../old; echo X > data/0; touch -r ../old data/0; rm ../old"
MAPPING = (
    f"""{PYTHON} 'import mmap; f = open("data/0", "r+b"); p = mmap.mmap(f.fileno(), 0); f.close(); p[0] = p[0] + 1'"""
)
DEEDS = [
    DISGUISE,
    MAPPING,
    ": > data/1; echo more >> data/sub/deep",
    "rm data/2 top link",
    "mv data/0 data/x; mv data/1 data/0; mv data/x data/1",
    "mv data/sub elsewhere; echo X > elsewhere/deep; mv elsewhere data/sub",
    'rm -rf "$OUTSIDE"; mv data/sub "$OUTSIDE"; ln -s "$OUTSIDE" data/sub',
    'ln -f data/3 "$OUTSIDE.3"; echo X > "$OUTSIDE.3"; touch -r data/4 "$OUTSIDE.3"; rm "$OUTSIDE.3"',
    'ln -f data/3 "$OUTSIDE.3"',
    "echo X > data/new; mkdir -p data/sub/more/still new; mkfifo data/pipe; echo X > empty/new",
    "touch data/gone; rm data/gone",
    "chmod 600 data/4; chmod 700 data/sub",
    "chmod 0 data",
    "touch -m data/5 data/sub; touch -h link",
    "ln -sfn data/1 link",
    "rm data/6; mkdir data/6; rmdir empty; touch empty",
    "chmod u+w locked; echo X > locked/new; chmod u-w locked",
    "echo X > locked/file",
    f"""{PYTHON} 'import os; [os.setxattr(each, "user.x", b"x") for each in ("data/7", "data/sub")]'""",
    "chmod 711 .",
    'chmod -R u+w .; rm -r "$PWD"; mkdir "$PWD"',
]


def file(name, text=None, mode=0o644):
    content = f"{text or name.rpartition('/')[2]}\n".encode()
    CONTENTS[digest := hashlib.sha256(content).hexdigest()] = content
    return m.Input(name, digest, len(content), bool(mode & 0o100), mode, THEN)


def folder(name, mode=0o755):
    return m.Input(f"{name}/", "", 0, False, mode, THEN)


COMMON = [
    *(folder("data"), folder("data/sub"), folder("empty"), folder("locked", 0o555)),
    *(file(f"data/{number}") for number in range(10)),
    *(file("data/sub/deep"), file("locked/file"), file("top", mode=0o755), file("unlisted/file")),
    m.Input("link", "", 0, False, None, THEN, "data/0"),
]


class Store:
    """Stands for the connection to the JSS."""

    async def read_all(self, attempt, files):
        return {each.sha256: CONTENTS[each.sha256] for _, each in files}

    async def download(self, attempt, wanted, path):
        Path(path).write_bytes(CONTENTS[wanted.sha256])


def seen(top):
    """All that a job could tell of its folder. A folder that is no input has the time at which it was made."""
    found = {"": top.stat().st_mode}
    for path in top.rglob("*"):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and (path.read_bytes(), status.st_nlink)
        dated = status.st_mtime_ns == THEN
        found[str(path.relative_to(top))] = status.st_mode, dated, content, os.listxattr(path, follow_symlinks=False)
    return found


class Slots:
    def __init__(self, top):
        self.top, self.count = top, 0
        (top / "jobs").mkdir()
        self.cache, self.inotify = InputCache(str(top / "cache"), Store()), watch.Inotify()
        self.kept = KeptInputs(str(top / "jobs"), self.cache, self.inotify, 1)

    async def begin(self, inputs=COMMON):
        """A job's folder, once it has been compared with one that was staged afresh."""
        self.count += 1
        (scratch := self.top / f"jobs/{self.count}").mkdir()
        lent = await self.kept.lend(m.Run(self.count, 1, [], inputs=inputs), str(scratch))
        if (key := (self.top.stat().st_dev, *sorted(map(repr, inputs)))) not in AFRESH:
            lander = Lander(str(fresh := self.top / f"fresh-{self.count}"), "", Replaceable(), durable=False)
            await self.cache.place(0, inputs, lander)
            lander.finish()
            AFRESH[key] = seen(fresh)
        assert seen(scratch) == AFRESH[key]
        return scratch, lent

    async def end(self, scratch, lent, outputs=()):
        await self.kept.inspect(lent)
        result = Result(m.Finished(0, m.Cause.EXIT), [], {name: f"{scratch}/{name}" for name in outputs})
        await self.kept.take_back(lent, result)
        assert not result.report.unreadable

    async def run(self, script, inputs=COMMON, outputs=()):
        """Returns its folder, and a mark that is the same for as long as the last of the data is not copied again."""
        scratch, lent = await self.begin(inputs)
        status = (scratch / "data/9").stat()
        environment = os.environ | {"OUTSIDE": str(self.top / "outside")}
        subprocess.run(["sh", "-ec", script], cwd=scratch, env=environment, check="setxattr" not in script)
        await self.end(scratch, lent, outputs)
        return scratch, (status.st_ino, status.st_ctime_ns)

    def spares(self):
        return list(self.top.glob("jobs/kept-*"))


@pytest.fixture(params=["watched", "no inotify", "network", "tmpfs"])
def slots(request, tmp_path, monkeypatch):
    if request.param == "network":
        monkeypatch.setattr(watch, "filesystem", lambda path: watch.Filesystem(dates_changes=True))
    elif request.param == "no inotify":
        monkeypatch.setattr(watch.Inotify, "has_room", lambda self, count: False)
    top = Path(tempfile.mkdtemp(dir="/dev/shm")) if request.param == "tmpfs" else tmp_path
    if request.param == "no inotify" and not watch.filesystem(str(top)).dates_changes:
        pytest.skip("the temporary folder's filesystem does not give every change a new ctime")
    yield Slots(top)
    remove_tree(top)


def test_whatever_a_job_does_to_its_inputs_the_next_finds_them_as_submitted(slots):
    async def story():
        for deed in DEEDS:
            await slots.run(deed)
        await slots.run("true")

    asyncio.run(story())
    assert (slots.top / "outside/deep").read_text() == "deep\n"


def test_only_what_a_job_touched_is_copied_again_and_the_job_keeps_that(slots):
    async def story():
        for _ in range(20):  # A file is trusted by its ctime once the filesystem's clock has moved on.
            if (await slots.run("cat data/? > /dev/null"))[1] == (mark := (await slots.run("true"))[1]):
                break
        scratch, after = await slots.run(
            "echo X > data/0; echo Y > data/out; echo Z > out", outputs=["data/0", "data/1", "data/out", "out"]
        )
        texts = [(scratch / name).read_text() for name in ("data/0", "data/1", "data/out", "out")]
        assert texts == ["X\n", "1\n", "Y\n", "Z\n"]
        assert not (scratch / "data/9").exists()
        assert mark == after == (await slots.run("true"))[1]

    asyncio.run(story())


def test_an_output_that_is_reached_through_a_link_stays_at_its_path(slots):
    scratch, _ = asyncio.run(slots.run("ln -s data way", outputs=["way/1"]))
    assert (scratch / "way/1").read_text() == "1\n"


def test_a_job_sees_no_input_of_another(slots):
    dice = random.Random(1)
    choices = [
        [],
        [file("own", "a")],
        [file("own", "b")],
        [file("own/in/1")],
        [file("own/in/2")],
        [folder("own", 0o700), file("own/1")],
        [folder("own", 0o750), file("own/1")],
        [file("locked/own")],
        [file("data/own")],
        [dataclasses.replace(COMMON[-1], name="own", link="data")],
    ]

    async def story():
        for _ in range(40):
            own, common = dice.choice(choices), COMMON if dice.random() < 0.8 else COMMON[:-3]
            deed = dice.choice(["true", "true", "rm -rf own", "rm -f own/in/1 own/1 2> /dev/null || true"])
            await slots.run(deed, dice.choice([common + own, own + common]))

    asyncio.run(story())


def test_jobs_that_run_at_once_share_no_file_and_few_folders_are_kept_for_a_short_while(slots):
    async def story():
        running = [await slots.begin() for _ in range(4)]
        inodes = [path.lstat().st_ino for scratch, _ in running for path in scratch.rglob("*")]
        inodes += [path.stat().st_ino for path in slots.top.glob("cache/*")]
        assert len(inodes) == len(set(inodes))
        for each in running:
            await slots.end(*each)
        until(lambda: len(slots.spares()) == 2)
        slots.kept.review()
        assert len(slots.spares()) == 2
        slots.kept.review()
        until(lambda: not slots.spares())

    asyncio.run(story())


@pytest.mark.parametrize("slots", ["watched", "tmpfs"], indirect=True)
def test_a_change_is_not_lost_in_a_flood_of_events(slots):
    events = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    flood = f"""{PYTHON} 'import os
for number in range({events} + 2): os.utime("data/" + "78"[number % 2])'"""

    async def story():
        await slots.run(f"{flood}; {MAPPING}")
        await slots.run(DISGUISE)
        await slots.run("true")

    asyncio.run(story())


@pytest.mark.parametrize("slots", ["network"], indirect=True)
def test_a_change_within_one_tick_of_a_coarse_clock_is_not_missed(slots, monkeypatch):
    def frozen(call):
        def stat(*arguments, **options):
            numbers, fields = call(*arguments, **options).__reduce__()[1]
            return os.stat_result(numbers, fields | {"st_ctime_ns": THEN})

        return stat

    for name in ("lstat", "fstat"):
        monkeypatch.setattr(os, name, frozen(getattr(os, name)))

    async def story():
        await slots.run(DISGUISE)
        await slots.run("true")

    asyncio.run(story())


@pytest.mark.parametrize("slots", ["watched"], indirect=True)
def test_a_spare_folder_that_was_changed_is_not_used(slots):
    async def story():
        await slots.run("true")
        (slots.spares()[0] / "data/0").write_text("X")
        await slots.run("true")

    asyncio.run(story())


@pytest.mark.parametrize("slots", ["watched"], indirect=True)
@pytest.mark.parametrize("extra", [file("top", "again"), file("../out"), file("link/through"), file("top/under")])
def test_names_that_clash_or_lead_outside_are_left_to_the_usual_staging(slots, extra):
    (scratch := slots.top / "jobs/1").mkdir()
    assert asyncio.run(slots.kept.lend(m.Run(1, 1, [], inputs=[*COMMON, extra]), str(scratch))) is None
    assert list(slots.top.glob("jobs/**/*")) == [scratch]


def test_outputs_are_gathered_with_the_modes_that_the_job_left(slots):
    async def story():
        scratch, lent = await slots.begin()
        before = seen(scratch)
        await slots.kept.inspect(lent)
        assert seen(scratch) == before

    asyncio.run(story())


@pytest.mark.parametrize("slots", ["watched"], indirect=True)
def test_a_link_to_an_input_folder_hides_no_change_in_that_folder(slots):
    (slots.top / "data").mkdir()
    (slots.top / "link").symlink_to("data")
    order = m.Run(1, 1, [], inputs=[folder("data"), dataclasses.replace(COMMON[-1], link="data")], in_place=True)
    known = KnownInputs(order, str(slots.top), slots.inotify)
    known.begin()
    known.confirm({})
    assert known.holds(())
    (slots.top / "data/new").mkdir()
    assert not known.holds(())


@pytest.mark.parametrize("slots", ["watched"], indirect=True)
def test_the_names_of_a_long_jobs_temporary_files_do_not_pile_up(slots, monkeypatch):
    monkeypatch.setattr(watch, "_MOST_REPORTED", 10)
    own, other = watch.Watch(slots.inotify), watch.Watch(slots.inotify)
    own.add(str(slots.top), "", watch.FOLDER)
    for number in range(30):
        (path := slots.top / f"temporary-{number}").touch()
        path.unlink()
        other.touched()
    assert len(own.reported) <= 11
    assert own.touched() is None

"""The site's cache, shared by several pilots. Those that are killed or frozen are real processes."""

import asyncio
import errno
import getpass
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from jss.pilot.cache import holders, location, upkeep
from jss.pilot.cache.site_cache import Pace, SiteCache
from jss.pilot.deadline import within
from jss.pilot.errors import SoftwareError
from tests.support.harness import in_a_loop

QUICK = Pace(beat=0.02, silence=30)
IMPATIENT = Pace(beat=0.02, silence=0.3)

MAKER = """
import asyncio, pathlib, sys
from jss.pilot.cache import holders
from jss.pilot.cache.site_cache import Pace, SiteCache
if sys.argv[2] == "elsewhere":
    holders._machine = lambda: "another"

async def make(path):
    pathlib.Path(path, "first").write_text("theirs")
    print(path, flush=True)
    await asyncio.to_thread(input)
    pathlib.Path(path).mkdir(parents=True, exist_ok=True)
    pathlib.Path(path, "second").write_text("theirs")

async def main():
    entry = await SiteCache(sys.argv[1], 1 << 20, "other", Pace(beat=0.02)).get("files", "aa", make)
    print(entry.path, flush=True)
    await asyncio.to_thread(input)

asyncio.run(main())
"""


@pytest.fixture
def root(tmp_path):
    return str(tmp_path / "cache")


@contextmanager
def other_pilot(root, where="here"):
    """It is half-way through making `files/aa`, and goes on when it is given a line."""
    command = [sys.executable, "-c", MAKER, root, where]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        try:
            process.path = process.stdout.readline().strip()
            yield process
        finally:
            process.kill()


def finish(process):
    process.stdin.write("\n")
    return process.stdout.readline().strip()


def filler(size=0, made=None):
    async def make(path):
        if made is not None:
            made.append(path)
        Path(path, "first").write_text("ours")
        await asyncio.sleep(0)
        Path(path, "second").write_bytes(bytes(size))

    return make


async def never(path):
    raise AssertionError("it was made again")


async def use(root, key, size=0, limit=1 << 30):
    """As a pilot does that runs one job and leaves."""
    cache = SiteCache(root, limit)
    (await cache.get("files", key, filler(size), key)).release()
    cache.close()


def labels(root):
    return sorted(item.label for item in upkeep.survey(root))


def files_in(root):
    return [path for path in Path(root).rglob("*") if path.is_file()]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@in_a_loop
async def test_an_entry_is_made_once_for_all_pilots_and_later_ones(root):
    made, pilots = [], [SiteCache(root, 1 << 20, pace=QUICK) for _ in range(6)]
    entries = await asyncio.gather(*(each.get("images", "ab", filler(made=made)) for each in pilots * 3))
    for each in pilots:
        each.close()
    assert [(await SiteCache(root, 1 << 20).get("images", "ab", never)).path] == made
    assert {entry.path for entry in entries} == set(made)
    assert os.stat(root).st_mode & 0o077 == 0


@in_a_loop
async def test_an_entry_that_was_just_used_is_got_without_the_disk(root):
    cache = SiteCache(root, 1 << 20)
    (first := await cache.get("files", "aa", filler())).release()
    os.rename(root, f"{root}-away")
    assert (await cache.get("files", "aa", never)).path == first.path


@pytest.mark.parametrize("failure", [RuntimeError("no such package"), asyncio.CancelledError()])
@in_a_loop
async def test_after_a_failure_nothing_is_left_and_the_next_waiter_makes_it(root, failure):
    async def fail(path):
        await filler()(path)
        raise failure

    cache, made = SiteCache(root, 1 << 20, pace=QUICK), []
    tries = [cache.get("files", "aa", make) for make in (fail, filler(made=made))]
    failed, entry = await asyncio.gather(*tries, return_exceptions=True)
    assert isinstance(failed, type(failure))
    assert [str(each.parent) for each in Path(root).rglob("first")] == [entry.path] == made


@pytest.mark.parametrize(("where", "pace"), [("here", QUICK), ("elsewhere", IMPATIENT)])
@in_a_loop
async def test_another_takes_over_from_a_maker_that_was_killed(root, where, pace):
    with other_pilot(root, where) as maker:
        waiting = asyncio.ensure_future(SiteCache(root, 1 << 20, pace=pace).get("files", "aa", filler()))
        await asyncio.sleep(0)
    entry = await within(20, waiting)
    assert Path(entry.path, "first").read_text() == "ours"
    assert not os.path.exists(maker.path)


@in_a_loop
async def test_a_slow_maker_is_waited_for_whatever_its_clock_says(root, monkeypatch):
    with other_pilot(root, "elsewhere") as maker:
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
        waiting = asyncio.ensure_future(SiteCache(root, 1 << 20, pace=Pace(0.02, 1)).get("files", "aa", never))
        assert not (await asyncio.wait([waiting], timeout=1.3))[0]
        assert upkeep.trim(root, 0) == []
        assert finish(maker) == (await waiting).path == maker.path


@in_a_loop
async def test_a_frozen_maker_that_wakes_uses_its_successors_entry(root):
    with other_pilot(root) as maker:
        maker.send_signal(signal.SIGSTOP)
        entry = await SiteCache(root, 1 << 20, pace=IMPATIENT).get("files", "aa", filler())
        maker.send_signal(signal.SIGCONT)
        assert finish(maker) == entry.path
    assert [str(each.parent) for each in Path(root).rglob("second")] == [entry.path]
    assert Path(entry.path, "second").read_text() == ""


@in_a_loop
async def test_the_least_recently_used_go_first(root):
    for age, key in enumerate(["bb", "aa", "cc"]):
        await use(root, key, 1000)
        os.utime(next(Path(root).glob(f"files/{key}/*.holds")), (age, age))
    await use(root, "bb")
    await use(root, "dd", 1000, limit=3500)
    assert labels(root) == ["bb", "cc", "dd"]


@in_a_loop
async def test_an_entry_over_the_limit_lasts_while_it_is_used(root):
    cache = SiteCache(root, 100, pace=QUICK)
    entry, again = [await cache.get("images", "aa", filler(1000), "large") for _ in range(2)]
    again.release()
    again.release()
    await asyncio.sleep(5 * QUICK.beat)
    await use(root, "bb", 1000, limit=100)
    assert labels(root) == ["large"] and Path(entry.path, "second").stat().st_size == 1000
    cache.close()
    assert files_in(root) == []


@in_a_loop
async def test_a_pilot_lets_go_soon_after_its_last_job(root):
    cache = SiteCache(root, 1 << 20, pace=QUICK)
    (await cache.get("files", "aa", filler())).release()
    await until(lambda: upkeep.trim(root, 0))
    assert Path((await cache.get("files", "aa", filler())).path, "second").exists()


@in_a_loop
async def test_an_entry_stays_for_as_long_as_one_that_needs_it(root):
    cache = SiteCache(root, 1 << 20, pace=QUICK)

    async def make(path):
        python = await cache.get("pythons", "aa", filler(1000), "python")
        python.keep_for(path)
        python.release()
        await until(lambda: not upkeep.survey(root)[0].pilots)
        assert upkeep.trim(root, 0) == []

    environment = await cache.get("environments", "bb", make, "numpy")
    assert upkeep.trim(root, 0) == []
    environment.release()
    cache.close()
    assert [item.label for item in upkeep.trim(root, 0)] == ["numpy", "python"]


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_a_hold_lapses_only_once_its_pilot_is_known_to_be_dead(root, where):
    with other_pilot(root, where) as pilot:
        finish(pilot)
        pilot.send_signal(signal.SIGSTOP)
        (sign,) = Path(root, holders.FOLDER).iterdir()
        os.utime(sign, (time.time() - 86400,) * 2)
        assert upkeep.trim(root, 0) == []
    if where == "elsewhere":
        assert upkeep.trim(root, 0) == []
        os.utime(sign, (time.time() - 8 * 86400,) * 2)
    assert len(upkeep.trim(root, 0)) == 1
    assert files_in(root) == []


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "only 3 MB are free"), Exception("tar: disk quota exceeded")])
@in_a_loop
async def test_on_a_full_disk_what_is_unused_makes_way(root, error):
    async def needs_room(path):
        if "aa" in labels(root):
            raise error

    async def too_large(path):
        raise error

    await use(root, "aa")
    cache = SiteCache(root, 1 << 30)
    await cache.get("files", "bb", needs_room, "bb")
    with pytest.raises(SoftwareError, match=r"there is no room in .* for cc: "):
        await cache.get("files", "cc", too_large, "cc")
    assert labels(root) == ["bb"]


@in_a_loop
async def test_a_cache_that_its_user_has_removed_is_made_again(root):
    cache = SiteCache(root, 1 << 20, pace=QUICK)
    first = await cache.get("files", "aa", filler())
    os.rename(root, f"{root}-away")
    async with asyncio.timeout(30):
        while (entry := await cache.get("files", "aa", filler())).path == first.path:
            await asyncio.sleep(0.01)
    assert Path(entry.path, "second").exists()


@pytest.mark.parametrize("lost", ["", "environments/*/*/first", "pythons/*/*/first", "environments/*/*.json"])
@in_a_loop
async def test_an_entry_that_a_purge_of_the_disk_has_damaged_is_made_again(root, lost):
    async def environment():
        async def make(path):
            python = await cache.get("pythons", "aa", filler())
            python.keep_for(path)
            await filler()(path)

        cache = SiteCache(root, 1 << 20)
        entry = await cache.get("environments", "bb", make)
        cache.close()
        return entry.path

    old = await environment()
    for facts in Path(root).rglob("*.json"):
        os.utime(facts, (0, 0))
    Path(old, "__pycache__").mkdir()
    Path(old, "__pycache__", "first.pyc").touch()
    if lost:
        next(Path(root).glob(lost)).unlink()
    assert (await environment() == old) == (not lost)
    assert sorted(each.parts[-4] for each in Path(root).glob("*/*/*/first")) == ["environments", "pythons"]


def test_pilots_and_clearings_at_once_never_leave_a_job_with_half_an_entry(root):
    async def pilot(seed):
        chance = random.Random(seed)
        for _ in range(12):
            cache = SiteCache(root, 1, pace=QUICK)
            entry = await cache.get("files", chance.choice("ab"), filler())
            upkeep.trim(root, 0)
            assert sorted(os.listdir(entry.path)) == ["first", "second"]
            entry.release()
            cache.close()

    async def all_of_them():
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, pilot(seed)) for seed in range(4)))

    asyncio.run(all_of_them())
    upkeep.trim(root, 0)
    assert files_in(root) == []


def test_a_folder_that_others_could_write_in_is_not_used(tmp_path):
    (spool := tmp_path / "pilot-1").mkdir()
    shared = location.choose_root(str(spool), {})
    assert Path(shared).parent == tmp_path
    os.chmod(shared, 0o777)
    assert Path(location.choose_root(str(spool), {})).parent == spool


@pytest.mark.parametrize(("owner", "place"), [(getpass.getuser(), "node"), ("somebody-else", "scratch")])
def test_without_shared_storage_it_is_on_the_node_unless_users_share_the_account(tmp_path, monkeypatch, owner, place):
    for name in ("node", "scratch/pilot-1"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setattr(location, "_NODE_DISKS", (str(tmp_path / "absent"), str(tmp_path / "node")))
    monkeypatch.setattr(location, "_LEAST_ROOM", 0)
    (tmp_path / "ad").write_text(f'OsUser = "x"\nOwner = "{owner}"\n')
    site = {"_CONDOR_SCRATCH_DIR": str(tmp_path / "scratch"), "_CONDOR_JOB_AD": str(tmp_path / "ad")}
    assert Path(location.choose_root(str(tmp_path / "scratch/pilot-1"), site)).parent == tmp_path / place

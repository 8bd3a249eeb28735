"""Several jobs on one real pilot: its memory, its cores and its keepers."""

import asyncio
import os
import signal
import sys
from functools import partial

import psutil
import pytest

from jss.pilot import messages as m
from jss.pilot.process import tree
from jss.pilot.spool import Spool
from muster_testbed.grid import until
from tests.support.harness import alive
from tests.support.lone_pilot import lone_pilot

BATCH = {"allocated_by": "batch"}


class Jobs:
    """Each runs some Python, leaves its process id, and waits to be let go."""

    def __init__(self, folder, pilot):
        self._folder, self._pilot = folder, pilot

    def send(self, attempt, code="pass", **order):
        mark, gate = f"{self._folder}/mark{attempt}", f"{self._folder}/gate"
        lines = ["import os, signal, time", "me = os.getpid()", code]
        lines.append(f"os.getpid() != me or os.symlink(str(me), {mark!r})")
        lines.append(f"while not os.path.exists({gate!r}): time.sleep(0.05)")
        self._pilot.send(m.Run(attempt, 1, [sys.executable, "-ISc", "\n".join(lines)], **order))

    async def start(self, attempt, code="pass", **order):
        self.send(attempt, code, **order)
        await eventually((mark := self._folder / f"mark{attempt}").is_symlink)
        return int(os.readlink(mark))

    async def finish(self, count):
        (self._folder / "gate").touch()
        return {each.attempt: each.exit_code for each in [await self._pilot.next(m.Finished) for _ in range(count)]}


eventually = partial(asyncio.to_thread, until)


def hold(megabytes):
    return f"block = b'x' * ({megabytes} << 20)"


def play(folder, story, **ticket):
    async def main():
        async with lone_pilot(folder, **ticket) as pilot:
            await story(pilot, Jobs(folder, pilot))

    asyncio.run(main())


@pytest.mark.parametrize("site", [BATCH, {}], ids=["batch", "local"])
def test_the_job_most_over_its_share_is_stopped_and_the_others_live(tmp_path, site):
    async def story(pilot, jobs):
        await jobs.start(1, hold(200), memory=250, memory_share=250)
        await jobs.start(2, hold(60), memory_share=50)
        jobs.send(3, f"signal.signal(signal.SIGTERM, signal.SIG_IGN); {hold(250)}", memory_share=50)
        report = await pilot.next(m.Finished)
        assert (report.attempt, report.cause) == (3, m.Cause.MEMORY)
        assert "over its share of 50 MB" in report.detail and "its pilot's 500 MB" in report.detail
        assert report.detail.endswith("ask for more memory")
        assert await jobs.finish(2) == {1: 0, 2: 0}

    play(tmp_path, story, cpus=3, memory=500, **site)


def test_shared_pages_count_for_each_process_where_a_batch_system_would_count_them_so(tmp_path):
    async def story(pilot, jobs):
        jobs.send(1, f"{hold(80)}; os.fork(); os.fork()", memory=150, memory_share=150)
        report = await pilot.next(m.Finished)
        assert report.cause == m.Cause.MEMORY and "processes share count once for each" in report.detail

    play(tmp_path, story, memory=300, **BATCH)


def collected(folder):
    spool = Spool(str(folder / "spool"))
    os.close(spool.lock)
    return {each.report.attempt: each.report for each in spool.replay()[0]}


def test_a_pilot_that_is_killed_for_a_burst_leaves_word_of_whose_it_was(tmp_path):
    async def story(pilot, jobs):
        await jobs.start(1, memory_share=150)
        burst = "signal.signal(signal.SIGUSR1, lambda *_: (os.fork(), os.fork()))"
        forker = psutil.Process(await jobs.start(2, f"{hold(100)}; {burst}", memory_share=150))
        (keeper := forker.parent()).suspend()  # So the pilot cannot end the job in time.
        forker.send_signal(signal.SIGUSR1)
        try:
            journal = (tmp_path / "spool/journal").read_text
            await eventually(lambda: "ask for more memory" in journal() and "ran out of memory" in journal())
            os.kill(pilot.hello.pid, signal.SIGKILL)
        finally:
            keeper.resume()

    play(tmp_path, story, cpus=2, memory=300, **BATCH)
    reports = collected(tmp_path)
    assert (reports[1].cause, reports[2].cause) == (m.Cause.FAULT, m.Cause.MEMORY)
    assert "its pilot ran out of memory" in reports[1].detail and "over its share of 150 MB" in reports[2].detail


def test_a_burst_that_only_the_batch_system_saw_is_named_in_its_words(tmp_path):
    words = "slurmstepd: error: StepId=7.batch exceeded memory limit (3929268224 > 2097152000), being killed"

    async def story(pilot, jobs):
        await jobs.start(1)
        with (tmp_path / "log").open("a") as log:
            print(words, file=log)

    play(tmp_path, story, memory=300, **BATCH)
    assert collected(tmp_path)[1].detail == f"its pilot ran out of memory: {words}"


def test_elsewhere_shared_pages_count_once(tmp_path):
    async def story(pilot, jobs):
        await jobs.start(1, f"{hold(80)}; os.fork(); os.fork()", memory_share=50)
        jobs.send(2, hold(40), memory=20)  # Its end proves that the pilot has looked at both.
        assert (await pilot.next(m.Finished)).attempt == 2
        assert await jobs.finish(1) == {1: 0}

    play(tmp_path, story, cpus=2, memory=300)


def test_jobs_have_their_own_cores_through_a_preemption(tmp_path):
    cpus = os.cpu_count()
    if not 2 <= cpus == len(os.sched_getaffinity(0)):
        pytest.skip("needs all of a machine with several CPUs")

    async def story(pilot, jobs):
        victim, other = await jobs.start(1), await jobs.start(2)
        first, second = map(os.sched_getaffinity, (victim, other))
        assert len(first) == len(second) == 1 and first != second and pilot.hello.cpus == cpus
        pilot.send(m.Freeze(1, True, yields=True))
        await pilot.next(m.Frozen)
        urgent = await jobs.start(3)
        assert os.sched_getaffinity(urgent) == first
        pilot.send(m.Kill(2))
        await pilot.next(m.Finished)
        pilot.send(m.Freeze(1, False))
        await pilot.next(m.Frozen)
        assert os.sched_getaffinity(victim) == second
        assert await jobs.finish(2) == {1: 0, 3: 0}

    play(tmp_path, story, exclusive=True, **BATCH)


def test_keepers_of_one_batch_live_and_die_apart(tmp_path):
    async def story(pilot, jobs):
        pids = await asyncio.gather(*map(jobs.start, range(1, 9)))
        assert {frozenset(os.sched_getaffinity(pid)) for pid in pids} == {frozenset(os.sched_getaffinity(0))}
        keepers = [psutil.Process(pid).parent() for pid in pids]
        assert {each.ppid() for each in keepers} == {pilot.hello.pid} and len(set(keepers)) == 8
        assert len({os.getsid(each.pid) for each in keepers[4:]}) == 1
        assert psutil.Process(pids[7]).num_fds() == 3
        for attempt in (5, 7):
            keepers[attempt - 1].kill()
            report = await pilot.next(m.Finished)
            assert (report.attempt, report.cause) == (attempt, m.Cause.FAULT)
        assert [number for number, pid in enumerate(pids, 1) if not alive(pid)] == [5, 7]
        os.kill(pilot.hello.pid, signal.SIGKILL)
        await eventually(lambda: not any(map(alive, [*pids, *(each.pid for each in keepers)])))

    play(tmp_path, story, cpus=8)


@pytest.mark.parametrize("lists_children", [True, False])
def test_a_census_finds_what_any_thread_has_started(tmp_path, monkeypatch, lists_children):
    async def story(pilot, jobs):
        fork = "(os.fork(), time.sleep(600))"
        pid = await jobs.start(1, f"import threading; threading.Thread(target=lambda: {fork}, daemon=True).start()")
        [child] = await eventually(psutil.Process(pid).children)
        if not lists_children:
            monkeypatch.setattr(os.path, "exists", lambda _: False)
        assert [each.pid for each in tree.walker()(psutil.Process(pid).ppid())] == [pid, child.pid]

    play(tmp_path, story)

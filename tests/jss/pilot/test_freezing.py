"""How a pilot shares out its CPUs and memory around frozen attempts. Its keepers and its link are stand-ins."""

import asyncio
import math
import os
import socket

import pytest

from jss.pilot import framing, glidein
from jss.pilot import messages as m
from jss.pilot.process.keeper_pool import Process
from jss.pilot.spool import Spool


class Program(Process):
    frozen = False

    def freeze(self, frozen):
        self.frozen, done = frozen, super().freeze(frozen)
        if not done.done():
            self.on_message("done")
        return done


class Rig:
    """A pilot with 1000 MB. Each attempt's program is named by its number."""

    lease_ends = math.inf

    def __init__(self, spool, channel, monkeypatch):
        self.programs, self.reports, self._channel = {}, [], channel
        monkeypatch.setattr(glidein, "KeeperPool", lambda *_: self)
        monkeypatch.setattr(glidein.ControlLink, "send", lambda _, report, delay=0: self.reports.append(report))
        monkeypatch.setattr(glidein, "site_environment", lambda: {"TMPDIR": spool.folder})
        self.pilot = glidein.Pilot(spool)

    def start(self, argv, *_):
        return self.programs.setdefault(int(argv[0]), Program(self._channel))

    async def tell(self, *orders):
        for order in orders:
            self.pilot._on_message(order)
        for _ in range(20):  # Nothing here waits for more than the loop's next pass.
            await asyncio.sleep(0)

    async def end(self, attempt):
        self.programs[attempt].on_message("ended", 0, "")
        await self.tell()


def run(attempt, **more):
    return m.Run(attempt, 1, [str(attempt)], **more)


@pytest.fixture
def cpus():
    return 1


@pytest.fixture
def play(tmp_path, monkeypatch, cpus):
    (tmp_path / "ticket").write_text(framing.to_json(m.Ticket("p", "t", [], "", cpus, 1, memory=1000)))
    spool, (ours, theirs) = Spool(str(tmp_path)), socket.socketpair()

    async def main(scene):
        await scene(Rig(spool, ours, monkeypatch))

    with ours, theirs:
        yield lambda scene: asyncio.run(main(scene))
    os.close(spool.lock)


def test_yielded_cpus_go_to_the_interactive_job_and_not_to_work_sent_ahead(play):
    async def scene(rig):
        await rig.tell(run(1), run(2, ahead=True), run(3, ahead=True))
        await rig.tell(m.Freeze(1, True, yields=True), m.Freeze(3, True, yields=True))
        assert list(rig.programs) == [1] and rig.reports[-2:] == [m.Returned(3), m.Frozen(1, True)]
        await rig.tell(m.Freeze(1, True, yields=True), run(4), run(5))
        assert list(rig.programs) == [1, 4] and rig.reports.count(m.Frozen(1, True)) == 2

    play(scene)


@pytest.mark.parametrize("cpus", [4])
def test_work_sent_ahead_waits_for_memory_and_holds_up_nothing_that_fits(play):
    async def scene(rig):
        await rig.tell(run(1, memory_share=800), run(2, memory_share=800, ahead=True), run(3, memory_share=200))
        assert list(rig.programs) == [1, 3]
        await rig.end(1)
        assert list(rig.programs) == [1, 3, 2]

    play(scene)


def test_a_frozen_job_keeps_its_memory_and_a_job_alone_always_starts(play):
    async def scene(rig):
        await rig.tell(run(1, memory_share=800))
        await rig.tell(m.Freeze(1, True, yields=True), run(2, memory_share=1200))
        assert list(rig.programs) == [1]
        await rig.end(1)
        assert list(rig.programs) == [1, 2]

    play(scene)


def test_an_attempt_frozen_before_its_start_waits(play):
    async def scene(rig):
        await rig.tell(run(1), m.Freeze(1, True))
        assert not rig.programs and rig.reports == [m.Frozen(1, True)]
        await rig.tell(m.Freeze(1, False))
        assert list(rig.programs) == [1]

    play(scene)


@pytest.mark.parametrize("paused", [False, True])
def test_alone_it_resumes_a_victim_when_its_cpus_are_free_unless_its_user_suspended_it(play, paused):
    async def scene(rig):
        await rig.tell(run(1))
        await rig.tell(m.Freeze(1, True, yields=True, paused=paused), run(2))
        rig.pilot._resume_while_disconnected()
        assert rig.programs[1].frozen
        await rig.end(2)
        rig.pilot._resume_while_disconnected()
        assert rig.programs[1].frozen == paused

    play(scene)


@pytest.mark.parametrize(
    ("epilogue", "cause", "missing"), [("", m.Cause.EXIT, ["result"]), ("true", m.Cause.STOPPED, [])]
)
def test_an_order_to_stop_that_comes_just_too_late_makes_no_false_success(play, epilogue, cause, missing):
    async def scene(rig):
        await rig.tell(run(1, outputs=["result"], epilogue=epilogue))
        rig.programs[1].on_message("ended", 0, "")
        rig.pilot._executions[1].stop()
        while not isinstance(rig.reports[-1], m.Finished):
            await rig.tell()
        assert (rig.reports[-1].cause, rig.reports[-1].missing) == (cause, missing)

    play(scene)


def test_a_recalled_attempt_goes_back_only_when_its_prologue_has_ended(play):
    async def scene(rig):
        prologues = []
        rig.start = lambda *_: prologues.append(Program(rig._channel)) or prologues[-1]
        await rig.tell(run(1, prologue="slow"), run(2, ahead=True))
        await rig.tell(m.Recall(1, only_in_line=True), m.Recall(2, only_in_line=True))
        assert rig.reports == [m.Returned(2)] and not prologues[0].stopped
        await rig.tell(m.Recall(1))
        assert rig.reports == [m.Returned(2)] and prologues[0].stopped
        prologues[0].on_message("ended", -15, "")
        await rig.tell()
        assert rig.reports == [m.Returned(2), m.Returned(1)] and len(prologues) == 1

    play(scene)


@pytest.mark.scenario("black-hole")
def test_a_pilot_that_cannot_start_a_job_gives_back_its_work_in_hand(play, tmp_path):
    async def scene(rig):
        await rig.tell(run(1), *(run(number, ahead=True) for number in range(2, 30)))
        (tmp_path / "jobs").rename(tmp_path / "lost")
        await rig.end(1)
        assert [each.attempt for each in rig.reports if getattr(each, "cause", "") == m.Cause.FAULT] == [2]
        assert [each.attempt for each in rig.reports if isinstance(each, m.Returned)] == list(range(3, 30))

    play(scene)

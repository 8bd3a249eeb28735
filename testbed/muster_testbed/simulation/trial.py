"""One seed: a grid, a stormy minute or so of work and faults, a calm in which all must end, and the reckoning."""

import asyncio
import hashlib
import logging
import os
import random
import traceback
from collections import Counter
from pathlib import Path

from msgspec import Struct

from jss.pilot import messages
from jss.resources import NodeType
from muster.files.landing import DRAFT
from muster.home import AGENT, JSS, Home
from muster_testbed.simulation import seams
from muster_testbed.simulation.calls import Calls
from muster_testbed.simulation.disk import Disk
from muster_testbed.simulation.faults import Faults
from muster_testbed.simulation.functions import Script
from muster_testbed.simulation.home import Crash, Machine
from muster_testbed.simulation.keepers import KeeperPool
from muster_testbed.simulation.loop import Host, Loop, Process, current
from muster_testbed.simulation.network_faults import NetworkFaults
from muster_testbed.simulation.programs import Run
from muster_testbed.simulation.promise import Promise
from muster_testbed.simulation.sites import BatchSystem, SimulatedSite
from muster_testbed.simulation.streams import Streams
from muster_testbed.simulation.user import User
from muster_testbed.simulation.work import SITES, Mix

_CALM = 900.0
_CLEARING = 900.0
_AGEING = 360.0
"""Time for an agent to start, and to purge what is old."""
_MOST_STEPS = 3_000_000


class Outcome(Struct):
    seed: int
    crash: Crash | None
    breaches: list[str]
    faults: dict[str, int] = {}
    effects: dict[str, int] = {}
    """Signs that the work came where the rarer promises apply."""
    programs: int = 0
    commits: int = 0
    fingerprint: str = ""
    """Of all that happened, and when."""
    story: list[str] = []


class Trial:
    """With `crash`, or when `gentle`, there are no other faults."""

    def __init__(self, seed: int, folder: Path, crash: Crash | None = None, gentle: bool = False) -> None:
        self._seed, self._crash, self._gentle = seed, crash, gentle or crash is not None
        self._folder = f"{folder}/"
        self._chance = chance = random.Random(seed)
        self._story: list[str] = []
        self._breaches: list[str] = []
        self._tally: Counter[str] = Counter()
        self._ambush = 0.0
        """The chance that a pilot dies while only it knows of a start: a moment that other faults seldom hit."""
        self._treachery = 0.0
        """The chance of a crash, of the node or of a daemon, soon after the start of a job in a chain or a range."""
        self._orders: dict[tuple[Host, str], tuple[bool, bool]] = {}
        """For each job's latest order on each node: whether it came in a slice, and whether as a follower."""
        self._haste = 0.0
        """The chance that the user edits a file at each step of a delivery to its folder."""
        self._loop = loop = Loop(lambda: chance.uniform(0, 0.003), self._failed)
        self._network_faults = network_faults = NetworkFaults(loop, chance, self._tally)
        self._calls, self._streams = Calls(loop, network_faults), Streams(loop, network_faults)
        home, lease = Home(folder / "home"), chance.choice([None, None, 10, 30])
        systems = {name: BatchSystem(loop, network_faults, folder / name, chance) for name in SITES}
        SimulatedSite.systems, self._systems = systems, list(systems.values())
        self._home = home
        for system in self._systems if chance.random() < 0.5 else ():
            system.walltime = chance.choice([30, 30, 45, None])
        home.create()
        home.config_file.write_text("".join(self._site(name, lease) for name in systems) + "[broker.unique.scanner]\n")
        self._outputs = home.path / JSS / "outputs"
        self._machine = Machine(loop, home, chance, self._note, self._tally)
        self._disk = Disk(loop, self._machine.host, folder / "folders", home.path / JSS / "inputs", self._outputs)
        self._disk.before_call = self._touching
        self._user = User(self._calls, home, chance, self._note, self._disk, folder / "folders")
        self._faults = Faults(loop, self._machine, self._systems, network_faults, self._streams, chance)
        self._director = Process(loop, "the user", self._machine.host)
        self._promise = Promise(self._user, self._systems, lease is not None, self._broken)

    def _site(self, name: str, lease: int | None) -> str:
        nodes, idle = self._chance.randint(1 + (name == "east"), 2), self._chance.choice([1, 10])
        text = f'[sites.{name}]\nkind = "{seams.KIND}"\nidle = {idle}\n'
        if self._chance.random() < 0.6:
            text += f"cpus = 2\nmemory = 1000\nnodes = {nodes}\n"
        else:
            shared = NodeType("shared", 2, 1200, count=2, most_nodes=self._chance.randint(1, 2))
            whole = NodeType("whole", 4, 2000, count=1, exclusive=True)
            SimulatedSite.systems[name].node_types = self._chance.choice([[shared], [shared, whole], [whole]])
            text += f"nodes = {nodes + self._chance.choice([0, 2])}\n"
        if walltime := SimulatedSite.systems[name].walltime:
            text += f"walltime = {walltime}\n"
        return text + f"lease = {lease}\n" * bool(lease) + f'ce = "ce.{name}"\n' * (self._chance.random() < 0.15)

    def run(self) -> Outcome:
        loop, director = self._loop, self._director
        world = self._calls, self._streams, self._machine, self._disk
        with seams.installed(loop, self._chance, *world, self._hire_keepers, self._hear, self._ordered):
            story = director.main(self._direct())
            loop.run(lambda: bool(self._breaches) or loop.steps > _MOST_STEPS or not director.alive)
        if not (self._breaches or story.done()):
            self._broken("the daemons never come to rest")
        fingerprint = hashlib.sha256(f"{self._story}{loop.steps}".encode()).hexdigest()[:16]
        counts = dict(self._tally), dict(self._promise.effects), len(self._promise.runs), self._machine.commits
        return Outcome(self._seed, self._crash, self._breaches, *counts, fingerprint, self._story)

    async def _direct(self) -> None:
        chance = random.Random(f"work {self._seed}")  # So that a change to the product leaves a seed its work.
        length, mixes = (
            chance.uniform(5, 40),
            [Mix(random.Random(chance.random())) for _ in range(chance.randint(2, 8))],
        )
        work = [asyncio.create_task(self._user.work(chance.uniform(0, length), mix)) for mix in mixes]
        script = Script(self._user, random.Random(f"calls {self._seed}"), self._broken)
        if has_script := self._seed % 3 == 0:
            work.append(asyncio.create_task(script.run(length * (self._seed % 10) / 10)))
        self._machine.crash = self._crash
        if not self._gentle:
            await self._storm(length + 20)
        try:
            async with asyncio.timeout(_CALM + self._faults.set_back):
                await asyncio.gather(*work)
                await asyncio.gather(*map(self._user.see_through, self._user.submissions))
        except TimeoutError:
            self._note("the work does not end")
        if has_script:
            script.check(self._promise.runs)
            self._promise.effects += script.effects
        await self._promise.check_queue(script.ids.values())
        await self._promise.read_ledger()
        await self._check_results()
        deadline = self._loop.now + _CLEARING
        while (leaks := await self._promise.leaks()) and self._loop.now < deadline:
            await asyncio.sleep(5)
        if leaks:
            self._broken(f"all work has ended, but these are left: {', '.join(leaks)}")
        current.get().kill()

    async def _check_results(self) -> None:
        """In some seeds the user takes only part of them, and the rest must outlast the jobs' time to be purged."""
        chance, promise, everything = self._chance, self._promise, self._user.submissions
        ages = chance.random() < 0.3
        unread = [each for each in everything if ages and chance.random() < 0.5 and await promise.has_results(each)]
        for submission in (each for each in everything if each not in unread):
            await promise.check(submission)
        if not ages:
            return
        for submission in (each for each in everything if chance.random() < 0.5):
            await self._user.fetch(submission)
        unsaved = [
            each
            for each in everything
            if each.has_files and not (each.fetched or each.delivers) and await promise.has_results(each)
        ]
        await self._age()
        for what, submissions in {"streams": unread, "files": unsaved}.items():
            for submission in submissions:
                await promise.check_kept(submission, what)

    async def _age(self) -> None:
        self._note("the user has jobs kept for a minute, and restarts the agent")
        with self._home.config_file.open("a") as settings:
            settings.write("[retention]\ndays = 0.0007\n")
        await asyncio.sleep(2)
        self._machine.daemons[AGENT].kill()
        await asyncio.sleep(_AGEING)

    async def _storm(self, length: float) -> None:
        """Each seed has only some kinds of fault, so that no common one always hides a rare one."""
        chance, machine, end = self._chance, self._machine, self._loop.now + length
        if chance.random() < 0.05:  # Before it has ever answered.
            self._systems[0].away_until = self._loop.now + chance.uniform(1, 60)
        self._network_faults.roughness = chance.choice([0, 0.002, 0.01, 0.04])
        machine.fragility, machine.longest_outage = chance.choice([0, 0, 0.003, 0.02]), chance.choice([1, 40])
        self._ambush, self._treachery = chance.choice([0, 0, 0, 0.3]), chance.choice([0, 0.05, 0.25])
        machine.landing_fragility, self._haste = chance.choice([0, 0.02, 0.1]), chance.choice([0, 0.05])
        kinds, gap = chance.sample(list(self._faults.kinds), chance.randint(1, 6)), chance.choice([2, 5, 12])
        while self._loop.now < end:
            await asyncio.sleep(chance.expovariate(1 / gap))
            if victim := self._faults.kinds[kind := chance.choice(kinds)]():
                self._tally[kind] += 1
                self._note(f"{kind}: {victim}")
        self._network_faults.roughness = machine.fragility = machine.landing_fragility = 0
        self._ambush = self._treachery = self._haste = 0
        self._note("the storm is over")

    def _hire_keepers(self) -> KeeperPool:
        keepers = KeeperPool(self._loop, self._chance, self._tally, self._promise.runs, self._started)
        allocations = (each for system in self._systems for each in system.allocations.values())
        next(each for each in allocations if each.pilot is keepers.pilot).keepers.append(keepers)
        return keepers

    def _ordered(self, order: messages.Run, in_slice: bool) -> None:
        self._orders[current.get().host, order.environment["MUSTER_JOB_ID"]] = in_slice, bool(order.after)

    def _started(self, run: Run) -> None:
        run.in_slice, run.follows = self._orders[run.host, run.job]
        origin = f", from the checkpoint of run {run.resumes.number}" if run.resumes else ""
        self._note(f"run {run.number} begins: job {run.job} on {run.host.name}{origin}")
        self._promise.starts(run)
        if self._chance.random() < self._ambush:
            pilot = current.get()
            pilot.at(self._loop.now + self._chance.uniform(0, 0.01), pilot.kill)
            self._tally["pilot killed as a program starts"] += 1
            self._note(f"{pilot.name} is about to be killed")
        elif (run.follows or run.in_slice) and self._chance.random() < self._treachery:
            self._director.at(self._loop.now + self._chance.uniform(0, 0.05), self._crash_during, run)

    def _crash_during(self, run: Run) -> None:
        if (victim := self._chance.choice(["node", "node", AGENT, JSS])) != "node":
            self._machine.daemons[victim].kill()
        elif not self._faults.crash(run.host):
            return
        self._tally[kind := f"{victim} crashed in a {'chain' if run.follows else 'range'}"] += 1
        self._note(f"{kind}: job {run.job} on {run.host.name}")

    def _touching(self, call: str, path: str) -> None:
        if current.get() not in self._machine.daemons.values():
            return
        if call in ("mkdir", "open") and Path(path).is_relative_to(self._outputs) and not os.path.lexists(path):
            self._machine.store_file(path)
        for folder in (each.folder for each in self._user.submissions if Path(path).is_relative_to(each.folder.path)):
            # A folder is opened just before the last look at a file. No program can see an edit after that look.
            is_after_look = call == "replace" or (call == "unlink" and not Path(path).name.startswith(DRAFT))
            weight = 0 if is_after_look else 10 if call == "open" and Path(path).is_dir() else 1
            if self._chance.random() < weight * self._haste:
                self._tally["edit during a delivery"] += 1
                folder.edit()
            folder.note_change()
            self._machine.land()

    def _note(self, text: str) -> None:
        self._story.append(f"{self._loop.now:9.3f} {text.replace(self._folder, '')}")

    def _broken(self, text: str) -> None:
        self._note(f"BROKEN: {text}")
        self._breaches.append(text)

    def _failed(self, who: str, error: BaseException) -> None:
        self._broken(f"{who} failed: {''.join(traceback.format_exception(error))}")

    def _hear(self, record: logging.LogRecord) -> None:
        if (process := current.get()).alive:
            self._note(f"{process.name} logs: {record.getMessage()}")
            if record.exc_info and record.exc_info[1]:
                self._failed(process.name, record.exc_info[1])

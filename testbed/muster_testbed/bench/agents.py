"""What each agent costs a shared broker. The agents are emulated, and speak the real protocol over CURVE."""

import asyncio
import itertools
import random
import socket
import statistics
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jdl
from muster.config.vo import SharedBroker
from muster.errors import MusterError
from muster.home import SHARED_BROKER
from muster.messages.broker import GLUE_NAMES, Announce, AwaitNews, Demand, Hello, Match
from muster.messages.calendar import HeldLease, Sync, Want
from muster.rpc.link import Peer
from muster.rpc.liveness import WatchedChannel
from muster.rpc.wire import R, Request
from muster.runtime import launcher
from muster.security.keys import key_pair
from muster_testbed.bench.harness import usage
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.grid import temporary_grid

_AGENTS = 200
# As in the real agent's links to its broker.
_TIMEOUT, _AD_LIFETIME, _RENEWAL, _LOAD_INTERVAL, _WHILE_HOLDING = 10.0, 90.0, 30.0, 0.5, 4.0

_OWN_SITES, _SHARED = ("laptop", "lab"), ("ce1", "ce2")
_CLASSES, _RUNNING, _WAITING = 3, 10, 20
_JOB_SECONDS, _WALL_TIME = 100.0, 3600.0
_IDLE_SECONDS, _BUSY_SECONDS = 30.0, 60.0
"""Together they outlast an ad."""
_SETTLING = 120.0


@dataclass
class _Tally:
    faults: list[str] = field(default_factory=list)
    """Refusals, timeouts, lost ads, lost leases, and CPUs that were leased twice."""
    matches: list[float] = field(default_factory=list)
    leases: int = 0


def _ad(name: str, total: int, free: int) -> str:
    values: dict[str, object] = {"Name": name, "Kind": "slurm", "TotalCPUs": total, "FreeCPUs": free, "CPUsPerNode": 1}
    values |= {"WaitingJobs": 0, "GPUs": 0, "ReadyCPUs": 0, "MPI": ["mpich"], "MPIBuilds": ["mpich 4.2"]}
    values |= {"CloseStorage": [], "OpSys": "LINUX", "Arch": "X86_64", "Memory": 65536, "MaxWallTime": 80_000}
    values |= {glue: values[ours] for glue, ours in GLUE_NAMES.items()} | {"GlueCEStateStatus": "Production"}
    return jdl.literal(values | ({"CE": name} if name in _SHARED else {}))


class _Agent:
    def __init__(self, peer: Peer, number: int, shared_cpus: int, tally: _Tally) -> None:
        self.jobs = 0
        """How many it keeps in its queue, running or not."""
        self.running: dict[str, tuple[HeldLease, float]] = {}
        self.queue_changed = asyncio.Event()
        self._channel = WatchedChannel(peer, Hello())
        self._chance, self._shared_cpus, self._tally = random.Random(number), shared_cpus, tally
        self._load_changed = asyncio.Event()
        self._counter = itertools.count()

    def close(self) -> None:
        self._channel.close()

    async def _call(self, request: Request[R], patience: float = 0) -> R | None:
        try:
            return await self._channel.call(request, patience + _TIMEOUT, None)
        except MusterError as error:
            self._tally.faults.append(f"{type(request).__name__}: {error}")
            await asyncio.sleep(_LOAD_INTERVAL)
            return None

    async def announce(self) -> str:
        revision, used = str(next(self._counter)), [name for held, _ in self.running.values() for name in held.needs]
        ads = {name: _ad(name, 4, 4) for name in _OWN_SITES}
        ads |= {name: _ad(name, self._shared_cpus, self._shared_cpus - used.count(name)) for name in _SHARED}
        await self._call(Announce(revision, ads, _AD_LIFETIME))
        return revision

    async def follow_sites(self, revision: str) -> None:
        """Each change of load is announced, and each class of jobs is then matched again."""
        patience = self._chance.uniform(0, _RENEWAL)
        while True:
            changed, patience = await _within(patience, self._load_changed), _RENEWAL
            if changed:
                await self._match(revision, 0)  # The last announcement must have lasted.
            revision = await self.announce()
            await asyncio.gather(*(self._match(revision, each) for each in range(1, _CLASSES) if changed))
            await asyncio.sleep(_LOAD_INTERVAL * changed)

    async def _match(self, revision: str, kind: int) -> None:
        job = f'[Requirements = other.OpSys == "LINUX" && other.Memory > {1000 + kind}; Rank = other.FreeCPUs]'
        began, matches = time.perf_counter(), await self._call(Match(revision, Demand(job, wall_time=_WALL_TIME)))
        self._tally.matches.append(time.perf_counter() - began)
        if matches and len(matches.sets) != len(_OWN_SITES + _SHARED):
            self._tally.faults.append(f"Match: {len(matches.sets)} sites")

    async def follow_news(self) -> None:
        known, patience = "", self._chance.uniform(0, _RENEWAL)
        while True:
            if news := await self._call(AwaitNews(known, patience), patience):
                if known and known != news.revision and self.jobs:
                    self._load_changed.set()
                known, patience = news.revision, _RENEWAL if known else patience

    async def follow_leases(self) -> None:
        """A statement stands until it is answered, or a job ends."""
        await self.queue_changed.wait()
        options, wants, known = tuple({name: 1} for name in _SHARED), dict[str, Want](), ""
        while True:
            while len(wants) + len(self.running) < self.jobs:
                key = f"job{next(self._counter)}"
                wants[key] = Want(key, options, 60, _WALL_TIME)
            held = [each for each, _ in self.running.values()]
            patience = _WHILE_HOLDING if held else _RENEWAL
            request = Sync("agent", (0, next(self._counter)), list(wants.values()), held, known, patience)
            call = asyncio.ensure_future(self._call(request, patience))
            try:
                first_end = min((end for _, end in self.running.values()), default=time.monotonic() + 2 * _RENEWAL)
                await asyncio.wait([call], timeout=first_end - time.monotonic())
            finally:
                answered = not call.cancel()
            if answered and (standing := call.result()):
                known, leases = standing.revision, {each.key: each for each in standing.leases if not each.ended}
                self._tally.faults += [f"Sync: {key} was lost" for key in self.running.keys() - leases.keys()]
                self._tally.faults += [f"Sync: {why}" for why in standing.refused.values()]
                for key in leases.keys() & wants.keys():
                    end = time.monotonic() + self._chance.expovariate(1 / _JOB_SECONDS)
                    self.running[key] = HeldLease(wants.pop(key).key, leases[key].needs, _WALL_TIME, started=True), end
                    self._tally.leases += 1
                    self._load_changed.set()
            for key in [key for key, (_, end) in self.running.items() if end <= time.monotonic()]:
                del self.running[key]
                self._load_changed.set()


async def _within(seconds: float, event: asyncio.Event) -> bool:
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        return False
    event.clear()
    return True


class _Cost(NamedTuple):
    cores: float
    megabytes: float


async def _watch(pid: int, seconds: float, check: Callable[[], None] = lambda: None) -> _Cost:
    began, before = time.monotonic(), usage.cpu_seconds([pid])
    while (left := began + seconds - time.monotonic()) > 0:
        await asyncio.sleep(min(left, 0.25))
        check()
    return _Cost((usage.cpu_seconds([pid]) - before) / (time.monotonic() - began), usage.resident([pid]))


class _Run(NamedTuple):
    empty: _Cost
    idle: _Cost
    busy: _Cost
    tally: _Tally


async def _emulate(pid: int, peers: list[Peer], scale: float) -> _Run:
    tally, cpus = _Tally(), len(peers) * _RUNNING // len(_SHARED)
    agents = [_Agent(peer, number, cpus, tally) for number, peer in enumerate(peers)]
    tasks: list[asyncio.Task[None]] = []

    def start(*loops: Coroutine[Any, Any, None]) -> None:
        tasks.extend(map(asyncio.create_task, loops))

    def running() -> int:
        return sum(len(agent.running) for agent in agents)

    def check() -> None:
        if running() > cpus * len(_SHARED):
            tally.faults.append(f"{running()} CPUs are leased")

    try:
        empty = await _watch(pid, _IDLE_SECONDS * scale / 6)
        # They all arrive at once, as after a restart of the broker.
        for agent, revision in zip(agents, await asyncio.gather(*(each.announce() for each in agents)), strict=True):
            start(agent.follow_sites(revision), agent.follow_news(), agent.follow_leases())
        idle = await _watch(pid, _IDLE_SECONDS * scale)
        for agent in agents:
            agent.jobs = _RUNNING
            agent.queue_changed.set()
            await asyncio.sleep(_WHILE_HOLDING * scale / len(agents))
        async with asyncio.timeout(_SETTLING):
            while tally.leases < len(agents) * _RUNNING or len(tally.matches) < len(agents) * _CLASSES:
                await asyncio.sleep(0.05)
        for agent in agents:
            agent.jobs += _WAITING
        await asyncio.sleep(_WHILE_HOLDING * scale)
        settled = len(tally.matches)
        busy = await _watch(pid, _BUSY_SECONDS * scale, check)
        tally.matches = tally.matches[settled:] or tally.matches
        return _Run(empty, idle, busy, tally)
    finally:
        for task in tasks:
            task.cancel()
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        tally.faults += [repr(each) for each in ends if isinstance(each, Exception)]
        for agent in agents:
            agent.close()


def _run(setting: Setting, agents: int) -> _Run:
    with temporary_grid({}, setting.parent) as grid:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        shared = SharedBroker(grid.home)
        shared.create(f"127.0.0.1:{port}")
        keys = [key_pair(grid.home.path / f"user{number}.key") for number in range(agents)]
        for number, key in enumerate(keys):  # `add_member` would read every member's file each time.
            shared.member_keys.file(f"user{number}").write_text(f'key = "{key.public}"\n')
        launcher.start(grid.home, [SHARED_BROKER])
        peers = [Peer("the broker", shared.listen_address(), shared.identity().public, key) for key in keys]
        pid = launcher.running(grid.home, [SHARED_BROKER])[SHARED_BROKER]
        return asyncio.run(_emulate(pid, peers, min(setting.scale, 1)))


def _figures(agents: int, run: _Run) -> Iterator[Figure]:
    for state, cost in (("idle", run.idle), ("busy", run.busy)):
        what = f"{agents} {state} agents"
        yield Figure(f"{what}, the broker's CPU", 100 * cost.cores, "% of a core")
        yield Figure(f"{what}, CPU for each", 1000 * max(cost.cores - run.empty.cores, 0) / agents, "ms/s")
        yield Figure(f"{what}, memory for each", 1000 * (cost.megabytes - run.empty.megabytes) / agents, "kB")
        if cost.cores > run.empty.cores:
            ceiling = agents * (1 - run.empty.cores) / (cost.cores - run.empty.cores)
            yield Figure(f"{what}, the number that would fill a core", ceiling, "agents")
    yield Figure(f"{agents} busy agents, a match", 1000 * statistics.median(run.tally.matches), "ms")
    yield Figure(f"{agents} busy agents, the slowest match", 1000 * max(run.tally.matches), "ms")
    yield Figure(f"{agents} agents, leases granted", run.tally.leases, "")
    first = f" (the first: {run.tally.faults[0]})" if run.tally.faults else ""
    yield Figure(f"{agents} agents, requests refused or ads and leases lost{first}", len(run.tally.faults), "", 0)


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    """A quarter as many agents come first, to show how the cost for each grows."""
    for agents in (setting.scaled(_AGENTS // 4), setting.scaled(_AGENTS)):
        yield from _figures(agents, _run(setting, agents))

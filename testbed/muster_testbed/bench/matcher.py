"""How long a broker takes to match a job that it has never seen against a large pool, beside HTCondor's `classad2`."""

import importlib.util
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

import click

from muster.home import BROKER
from muster.messages.broker import Announce, Demand, Match, Matches
from muster.messages.sources import ListSources
from muster.rpc.blocking import BlockingChannel
from muster.rpc.link import Peer
from muster.runtime import launcher
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.grid import Grid, temporary_grid, until

T = TypeVar("T")
Ranking = list[tuple[str, float]]

_ADS, _MOST_ADS = 10_000, 100_000
_JOBS_A_ROUND = 7
_REFRESHED = 10
_PATIENCE = 3600.0
_FASTER, _LINEAR = 20, 1.25
_SOFTWARE = ("root", "geant", "gromacs", "blast", "namd", "lammps", "cp2k", "wrf")
_POLICIES = (
    "true",
    "other.Need <= Memory",
    'other.Owner != "eve" && Load < 0.9',
    "other.Hours <= MaxHours && !Drain",
    'Member(other.Group, {"bio", "hep"})',
    "other.Group == Group || Idle > 600",
)


def _ad(chance: random.Random, number: int) -> str:
    """Of 30 attributes. The names are short, so that 100,000 ads fit in one request."""
    pick, between, cpus = chance.choice, chance.randint, 8 * chance.randint(1, 16)
    texts = {
        "Name": f"n{number}",
        "Kind": pick(("slurm", "ssh", "htcondor")),
        "OpSys": pick(("LINUX", "Linux", "LINUX", "BSD")),
        "Arch": pick(("X86_64", "X86_64", "X86_64", "ARM64")),
        "Distro": pick(("el8", "el9", "deb12")),
        "Group": pick(("bio", "hep", "geo")),
        "City": f"c{between(1, 90)}",
        "Queue": pick(("short", "long")),
    }
    sizes = {"Memory": 65536, "Disk": 10**6, "Swap": 8192, "Speed": 4000, "Mips": 9999, "Idle": 3600, "Uptime": 10**6}
    sizes |= {"MaxHours": 96, "GPUs": 4, "Rack": 40, "Cache": 64, "Net": 100, "Cost": 50, "WaitingJobs": 99}
    software = ",".join(f'"{each}"' for each in chance.sample(_SOFTWARE, between(3, 7)))
    values: dict[str, object] = {name: f'"{text}"' for name, text in texts.items()}
    values |= {name: between(0, most) for name, most in sizes.items()}
    values |= {"TotalCPUs": cpus, "FreeCPUs": max(between(-cpus // 4, cpus), 0), "CPUsPerNode": 8}
    values |= {"Load": round(chance.random(), 4), "Drain": chance.random() < 0.1, "Ipv6": chance.random() < 0.5}
    values |= {"Software": f"{{{software}}}", "Requirements": pick(_POLICIES)}
    return f"[{';'.join(f'{name}={value}' for name, value in values.items())}]"


def _job(chance: random.Random) -> str:
    """No two are alike. About a fifth of the pool suits each."""
    return f"""[
        Owner = "ada"; Group = "bio"; Hours = {chance.randint(8, 16)}; Need = {chance.randint(4000, 8000)};
        Requirements = target.OpSys == "linux" && target.Arch == "X86_64"
            && target.Memory >= {chance.randint(8000, 16000)} && target.Disk > {chance.randint(10**5, 2 * 10**5)}
            && Member("{chance.choice(_SOFTWARE)}", target.Software);
        Rank = target.Speed * {chance.randint(2, 9)} + target.Memory / 1024 - target.WaitingJobs
    ]"""


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return 1000 * (time.perf_counter() - began), result


def _ranking(matches: Matches) -> Ranking:
    return [(each.members[0].resource, each.rank) for each in matches.sets]


class _Peer:
    """`classad2` in this process, on ads that it has parsed already."""

    def __init__(self, ads: dict[str, str]) -> None:
        classad2 = importlib.import_module("classad2")

        self._parse = classad2.ClassAd
        self._ads = [classad2.ClassAd(text) for text in ads.values()]
        self._names, self._busy = list(ads), [not ad["FreeCPUs"] for ad in self._ads]
        # One call for each ad is several times quicker than `symmetricMatch` and then the rank.
        self._rank = classad2.ExprTree("my.Requirements && target.Requirements ? my.Rank : false").eval

    def match(self, text: str) -> Ranking:
        """In the broker's order: those that have a free CPU first."""
        job, rank = self._parse(text), self._rank
        ranks = zip(self._busy, [rank(job, ad) for ad in self._ads], self._names, strict=True)
        found = sorted((each for each in ranks if type(each[1]) is int), key=lambda each: (each[0], -each[1]))
        return [(name, value) for _, value, name in found]


class _Times(NamedTuple):
    """In milliseconds."""

    first: float
    ours: float
    theirs: float | None
    matched: float


def _race(ask: Callable[[str], Matches], peer: _Peer | None, chance: random.Random, jobs: int) -> _Times:
    """They take turns, so that both meet the same load on the machine."""
    first, _ = _timed(lambda: ask(_job(chance)))
    ours, theirs, matched = [], [], []
    for job in [_job(chance) for _ in range(jobs)]:
        spent, matches = _timed(lambda: ask(job))  # noqa: B023
        ours.append(spent)
        matched.append(len(matches.sets))
        if peer:
            spent, ranking = _timed(lambda: peer.match(job))  # noqa: B023
            theirs.append(spent)
            if ranking != _ranking(matches):
                raise click.ClickException(f"the broker and classad2 disagree on {job}")
    median = statistics.median
    return _Times(first, median(ours), median(theirs) if theirs else None, median(matched))


@contextmanager
def _broker(setting: Setting) -> Iterator[tuple[Grid, BlockingChannel]]:
    with temporary_grid({}, setting.parent) as grid:
        launcher.start(grid.home, [BROKER])
        try:
            with closing(BlockingChannel(Peer("the broker", grid.home.socket(BROKER)))) as channel:
                yield grid, channel
        finally:
            launcher.stop(grid.home, [BROKER])


def _pool(size: int) -> dict[str, str]:
    chance = random.Random(1)
    return {name: _ad(chance, int(name[1:])) for name in sorted(f"n{number}" for number in range(size))}


def _announced(setting: Setting, ads: dict[str, str], peer: _Peer | None) -> tuple[_Times, float]:
    """As an agent asks; and the time of a match that follows a change of a few ads."""
    chance, ads, refreshed = random.Random(2), dict(ads), []
    with _broker(setting) as (_, channel):

        def ask(job: str) -> Matches:
            return channel.call(Match("pool", Demand(job)), _PATIENCE)

        channel.call(Announce("pool", ads, _PATIENCE), _PATIENCE)
        times = _race(ask, peer, chance, _JOBS_A_ROUND * setting.rounds)
        for _ in range(2 * setting.rounds + 1):
            ads |= {name: _ad(chance, int(name[1:])) for name in chance.choices(list(ads), k=_REFRESHED)}
            channel.call(Announce("pool", ads, _PATIENCE), _PATIENCE)
            refreshed.append(_timed(lambda: ask(_job(chance)))[0])
    return times, statistics.median(refreshed)


def _surveyed(setting: Setting, ads: dict[str, str], peer: _Peer | None) -> _Times:
    """As `muster match` asks, of published ads: with a count for each condition, and a verdict on each ad."""
    with _broker(setting) as (grid, channel):
        source = grid.home.path / "pool.ads"
        source.write_text("\n".join(ads.values()))
        grid.configure({}, broker={"sources": [{"url": str(source), "timeout": _PATIENCE}]})
        until(lambda: channel.call(ListSources(), _PATIENCE).ads == len(ads), _PATIENCE)
        channel.call(Announce("none", {}, _PATIENCE), _PATIENCE)

        def ask(job: str) -> Matches:
            return channel.call(Match("none", Demand(job), survey=True), _PATIENCE)

        return _race(ask, peer, random.Random(2), _JOBS_A_ROUND * setting.rounds)


def _figures(what: str, times: _Times, target: float | None) -> Iterator[Figure]:
    yield Figure(what, times.ours, "ms")
    if times.theirs is not None:
        yield Figure(f"{what}, classad2", times.theirs, "ms")
        yield Figure(f"{what}, faster than classad2", times.theirs / times.ours, "times", at_least=target)


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    if not (installed := importlib.util.find_spec("classad2")):
        yield Absent("classad2", "the package htcondor is not installed")
    ads = _pool(setting.scaled(_ADS))
    peer, what = _Peer(ads) if installed else None, f"a match against {len(ads):,} ads"
    times, refreshed = _announced(setting, ads, peer)
    yield from _figures(what, times, _FASTER)
    yield Figure(f"{what}, those that suit", times.matched, "ads")
    yield Figure(f"{what}, after {_REFRESHED} have changed", refreshed, "ms")
    yield Figure(f"{what}, the broker's first", times.first, "ms")
    yield from _figures(f"a survey of {len(ads):,} published ads", _surveyed(setting, ads, peer), None)

    most = _pool(setting.scaled(_MOST_ADS))
    large, _ = _announced(setting, most, _Peer(most) if installed else None)
    what = f"a match against {len(most):,} ads"
    yield from _figures(what, large, _FASTER)
    yield Figure(f"{what}, the broker's first", large.first, "ms")
    growth = large.ours / len(most) / (times.ours / len(ads))
    yield Figure(f"{what}, the time for each over that with {len(ads):,}", growth, "times", at_most=_LINEAR)

"""How long the matchmaker takes to choose a parallel job's sites from a large grid."""

import random
import statistics
import time
from collections.abc import Iterator
from functools import partial

import click

import jdl
from muster.config.broker import Link
from muster.messages.broker import Demand
from muster_broker.information.announcements import Resource
from muster_broker.matching.column_cache import ColumnCache
from muster_broker.matching.data_distance import Topology
from muster_broker.matching.matchmaker import Matchmaker
from muster_testbed.bench.harness.figures import Figure, Setting

_SITES = 1000
_REGION = 10
_CPUS = 512
_SAMPLES_A_ROUND = 5
_TARGET = 100
_JOB = """
Requirements = other.OpSys == "LINUX" && other.Memory >= 2048 && Member("gromacs", other.Software);
Rank = other.Speed;
"""


def sites(chance: random.Random) -> list[Resource]:
    """All suit the job, so that none is spared any work, and none can hold it alone."""
    resources = []
    for number in range(_SITES):
        total = 8 * chance.randint(1, 24)
        values = {
            "Name": f"site{number}",
            "OpSys": "LINUX",
            "Arch": "X86_64",
            "Memory": chance.randint(2048, 65536),
            "Speed": chance.randint(500, 4000),
            "Software": ["root", "geant", "gromacs"],
            "MPIBuilds": ["mpich 4.2"],
            "TotalCPUs": total,
            "CPUsPerNode": 8,
            "FreeCPUs": chance.randint(total // 2, total),
        }
        text = str(jdl.ClassAd.from_values(values))
        resources.append(Resource(f"site{number}", text, jdl.parse(text)))
    return resources


def links(chance: random.Random) -> list[Link]:
    """Every two sites of a region have one, and a tenth as many join sites at random."""
    near = [(one, other) for one in range(_SITES) for other in range(one - one % _REGION, one)]
    far = [chance.sample(range(_SITES), 2) for _ in range(len(near) // 10)]
    widths = chance.choices((0, 100, 1000, 10_000), (1, 2, 9, 8), k=len(near) + len(far))
    return [Link((f"site{a}", f"site{b}"), width) for (a, b), width in zip([*near, *far], widths, strict=True)]


def _pace() -> None:
    """The broker reads this clock as it goes, and that is part of the cost."""
    time.monotonic()


def measure(setting: Setting) -> Iterator[Figure]:
    chance = random.Random(1)
    resources, linked = sites(chance), Topology(links(chance))
    tabulate = partial(ColumnCache().of, "bench")
    for what, demand, topology in (
        ("no links", Demand(_JOB, _CPUS, mpi=True), Topology()),
        (f"{len(linked.links):,} links", Demand(_JOB, _CPUS, mpi=True), linked),
        ("those links and MinBandwidth", Demand(_JOB, _CPUS, mpi=True, min_bandwidth=1000), linked),
    ):
        times = []
        for _ in range(_SAMPLES_A_ROUND * setting.rounds):
            began = time.process_time()
            matches = Matchmaker(demand, _pace, topology, tabulate).match(resources)
            times.append(time.process_time() - began)
            if not matches.sets:
                raise click.ClickException(f"no set was found: {matches.obstacle}")
        yield Figure(f"{_CPUS} CPUs from {_SITES:,} sites, {what}", 1000 * statistics.median(times), "ms", _TARGET)

"""How much of the CPU time that Slurm allocates is claimed by jobs, from the first pilot's start to the last's end."""

import random
import re
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from muster.errors import MusterError
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.cluster import Cluster, missing
from muster_testbed.grid import temporary_grid, until

_BACKLOG = 200
"""Seconds of work for every CPU."""
_PARTITIONS = {"shared": ("main,other", 8), "exclusive": ("whole16", 32)}
_SIZES = ((1, ""), (1, "Memory = 200;"), (1, "Memory = 900;"), (2, "Memory = 1000;"))


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    if lacking := missing():
        yield Absent("Slurm", f"the testbed needs {lacking}")
        return
    with tempfile.TemporaryDirectory(prefix="muster-") as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.up()
            for name, (queue, cpus) in _PARTITIONS.items():
                share = _claimed_share(cluster, queue, cpus * setting.scaled(_BACKLOG), setting)
                yield Figure(f"claimed, on {name} nodes", 100 * share, "%", at_least=90)
        finally:
            cluster.down()


def _claimed_share(cluster: Cluster, queue: str, cpu_seconds: float, setting: Setting) -> float:
    """The site has only a login and its partitions. What was allocated is Slurm's own figure."""
    reach = {name: cluster.sites()["slurm"][name] for name in ("kind", "login", "ssh_options", "addresses")}
    chance, work = random.Random(0), []
    while cpu_seconds > 0:
        (cpus, memory), seconds = chance.choice(_SIZES), chance.uniform(2, 6)
        work.append(f'Executable = "/bin/sleep"; Arguments = {{"{seconds:.1f}"}}; CPUNumber = {cpus}; {memory}')
        cpu_seconds -= cpus * seconds
    with temporary_grid({"hpc": reach | {"queue": queue}}, setting.parent) as grid:
        jobs = grid.client.wait(grid.client.submit_many(work))
        if failed := [job for job in jobs if (job.state, job.attempts) != ("done", 1)]:
            raise MusterError(f"job {failed[0].id} is {failed[0].state} at attempt {failed[0].attempts}")
        until(lambda: not cluster.batch_jobs(), timeout=120)
        (usage,) = grid.client.usage()
    return usage.claimed_cpu_hours * 3600 / _allocated(cluster, queue)


def _allocated(cluster: Cluster, queue: str) -> float:
    total = 0.0
    for line in cluster.run("login", "scontrol -o show jobs").stdout.splitlines():
        job = dict(re.findall(r"(\S+?)=(\S*)", line))
        if job.get("Partition") in queue.split(",") and job["StartTime"][0].isdigit():
            ran = datetime.fromisoformat(job["EndTime"]) - datetime.fromisoformat(job["StartTime"])
            total += int(job["NumCPUs"]) * ran.total_seconds()
    return total

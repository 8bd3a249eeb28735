"""How much of the CPU time that Slurm allocates is claimed by jobs: while there is a backlog, and in all."""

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
                during, in_all = _claimed_shares(cluster, queue, cpus * setting.scaled(_BACKLOG), setting)
                yield Figure(f"{name} nodes, until the last job has started", 100 * during, "%", at_least=90)
                yield Figure(f"{name} nodes, until the last pilot has left", 100 * in_all, "%")
        finally:
            cluster.down()


def _claimed_shares(cluster: Cluster, queue: str, cpu_seconds: float, setting: Setting) -> tuple[float, float]:
    """The site has only a login and its partitions. What was allocated is Slurm's own figure."""
    reach = {name: cluster.sites()["slurm"][name] for name in ("kind", "login", "ssh_options", "addresses")}
    chance, work = random.Random(0), []
    while cpu_seconds > 0:
        (cpus, memory), seconds = chance.choice(_SIZES), chance.uniform(2, 6)
        work.append(f'Executable = "/bin/sleep"; Arguments = {{"{seconds:.1f}"}}; CPUNumber = {cpus}; {memory}')
        cpu_seconds -= cpus * seconds
    with temporary_grid({"hpc": reach | {"queue": queue}}, setting.parent) as grid:
        ids = grid.client.submit_many(work)
        until(lambda: grid.client.status(ids[-1]).started_at, timeout=10 * _BACKLOG * max(setting.scale, 1))
        during, moment = grid.client.usage()[0].claimed_cpu_hours, datetime.now()
        jobs = grid.client.wait(ids)
        if failed := [job for job in jobs if (job.state, job.attempts) != ("done", 1)]:
            raise MusterError(f"job {failed[0].id} is {failed[0].state} at attempt {failed[0].attempts}")
        until(lambda: not cluster.batch_jobs(), timeout=120)
        in_all = grid.client.usage()[0].claimed_cpu_hours
    return during / _allocated(cluster, queue, moment), in_all / _allocated(cluster, queue, datetime.now())


def _allocated(cluster: Cluster, queue: str, end: datetime) -> float:
    """CPU-hours."""
    total = 0.0
    for line in cluster.run("login", "scontrol -o show jobs").stdout.splitlines():
        job = dict(re.findall(r"(\S+?)=(\S*)", line))
        if job.get("Partition") in queue.split(",") and job["StartTime"][0].isdigit():
            ran = min(datetime.fromisoformat(job["EndTime"]), end) - datetime.fromisoformat(job["StartTime"])
            total += int(job["NumCPUs"]) * max(ran.total_seconds(), 0) / 3600
    return total

"""A job's share of its node, with real daemons."""

from pathlib import Path

import psutil
import pytest

from muster import Command
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, require_mpi

SHOW = "echo $MUSTER_CPUS ${MUSTER_MEMORY-none} $(nproc) $OPENBLAS_NUM_THREADS $JULIA_NUM_THREADS"
LITTER = 'mkdir "$TMPDIR/closed"; touch "$TMPDIR/closed/file"; chmod 500 "$TMPDIR/closed"'


def test_a_job_and_a_rank_know_their_share(user):
    require_mpi()
    user.configure({"local": {"cpus": 4, "setup": "export JULIA_NUM_THREADS=7"}})
    jobs = [
        user.submit_script(SHOW),
        user.client.submit(Command(["sh", "-c", SHOW], cpus=3, memory=200)),
        user.submit_script(SHOW, 'JobType = "MPI"; CPUNumber = 2; Memory = 100;'),
    ]
    printed = [user.client.logs(user.finish(job).id).decode() for job in jobs]
    assert printed == ["1 none 1 1 7\n", "3 200 3 3 7\n", "1 100 1 1 7\n" * 2]


@pytest.mark.parametrize("end", ["job", "pilot", "pilot and keepers"])
def test_a_job_has_a_tmpdir_of_its_own_that_goes_when_it_does(user, end):
    (disk := user.folder / "disk").mkdir()
    user.configure({"local": {"cpus": 2, "setup": f"export TMPDIR={disk}"}})
    script = f'{LITTER}; echo "$$ $TMPDIR" >> "$SHARED/starts"; {AWAIT_GATE}'
    jobs = [user.submit_script(script) for _ in range(2)]
    pids, folders = zip(*map(str.split, user.lines("starts", 2)), strict=True)
    assert sorted(disk.iterdir()) == sorted(map(Path, folders))
    assert {each.stat().st_mode & 0o777 for each in disk.iterdir()} == {0o700}
    if end != "job":
        pilot = psutil.Process(int(pids[0])).parents()[1]
        victims = [pilot] if end == "pilot" else [pilot, *pilot.children()]
        for step in (psutil.Process.suspend, psutil.Process.kill):
            for victim in victims:
                step(victim)
        until(lambda: not any(Path(each).exists() for each in folders))
    user.open_gate()
    assert {user.finish(job).state for job in jobs} == {"done"}
    until(lambda: not list(disk.iterdir()))

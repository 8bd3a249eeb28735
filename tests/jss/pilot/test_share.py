"""What a job is told of its share, and which CPUs it gets."""

import pytest

from jss.pilot.capacity.cores import Cores, topology
from jss.pilot.job.scratch import Scratch
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Run
from jss.pilot.steps.job import Share

NAMES = ("MUSTER_CPUS", "MUSTER_MEMORY", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "GOMAXPROCS")


def script(**variables):
    return {"program": "#!/bin/sh", "environment": {"SLURM_JOB_ID": "1"} | variables}


@pytest.mark.parametrize(
    ("order", "site", "told"),
    [
        ({}, {}, "8 - 8 8 8"),
        ({"memory": 500, "world": [2, 4], "part": 1, "flavour": "mpich"}, {}, "2 500 2 2 2"),
        ({"memory": 3000, "world": [4, 2], "flavour": "plain"}, {}, "2 500 2 2 2"),
        ({"memory": 1000, "world": [4, 2], "part": 1, "flavour": "plain"}, {}, "4 500 4 4 4"),
        ({}, {"OMP_NUM_THREADS": "1"}, "8 - 1 - 8"),
        ({"environment": {"OMP_NUM_THREADS": "3", "GOMAXPROCS": "$MUSTER_CPUS$MUSTER_CPUS"}}, {}, "8 - 3 - 88"),
        ({"script": 'export OMP_NUM_THREADS=2\n"$@"'}, {}, "8 - 8 - 8"),
        ({"environment": {"MUSTER_CPUS": "1", "MUSTER_MEMORY": "9"}}, {}, "8 - 8 8 8"),
        (script(), {}, "8 - 8 - 8"),
        (script(SLURM_NTASKS="4"), {}, "8 - 2 - 2"),
        (script(SLURM_NTASKS="2", SLURM_CPUS_PER_TASK="3"), {}, "8 - 3 - 3"),
        (script(SLURM_NTASKS="9") | {"world": [8, 1], "shares": [Share("here", 8, 8, 0, 0)]}, {}, "8 - 1 - 1"),
    ],
)
def test_threads_are_as_many_as_its_cpus_unless_the_job_or_the_site_chose(tmp_path, order, site, told):
    environment = Workspace(Run(1, 8, ["true"], **order), Scratch(f"{tmp_path}/1"), site).environment
    assert " ".join(environment.get(name, "-") for name in NAMES) == told


@pytest.fixture
def cores(tmp_path):
    """Two sockets of four cores. CPU n and n + 8 are the threads of one."""
    for cpu in range(16):
        (folder := tmp_path / f"cpu{cpu}" / "topology").mkdir(parents=True)
        (folder / "physical_package_id").write_text(f"{cpu % 8 // 4}\n")
        (folder / "thread_siblings_list").write_text(f"{cpu % 8},{cpu % 8 + 8}\n")
    return Cores(topology(range(16), str(tmp_path)))


def test_jobs_get_whole_cores_of_one_socket_where_they_can(cores):
    assert [cores.take(count) for count in (1, 4, 1, 3, 7)] == [
        (0,),
        (1, 2, 9, 10),
        (8,),
        (4, 5, 12),
        (3, 6, 7, 11, 13, 14, 15),
    ]


def test_a_resumed_job_has_its_cpus_again_or_others_that_are_free(cores):
    first, second = cores.take(8), cores.take(8)
    assert not set(first) & set(second)
    cores.give_back(first)
    cores.give_back(second)
    assert cores.take(8, second) == second
    assert cores.take(8, second) == first
    assert len(set(cores.take(3, second))) == 3


def test_a_pilot_that_owns_no_cpus_binds_no_job():
    assert Cores(topology([])).take(4) == ()

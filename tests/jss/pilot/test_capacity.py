"""What a pilot takes itself to have been given."""

import math
import os
import time

import pytest

from jss.pilot.capacity import cgroups
from jss.pilot.capacity.measurement import Node, measure
from jss.pilot.messages import Ticket

NODE = Node(16, 64_000, frozenset(range(16)))
HOST = os.uname().nodename


def measured(kind, variables, node=NODE, **asked):
    ticket = Ticket("p", "t", [], "", **{"cpus": 2, "idle": 1, "memory": 500, "allocated_by": kind} | asked)
    return measure(ticket, {"PATH": "/nowhere"} | variables, node)


def slurm(**variables):
    return {f"SLURM_{name}": str(value) for name, value in ({"JOB_ID": 1} | variables).items()}


@pytest.mark.parametrize(
    ("kind", "variables", "size"),
    [
        ("slurm", slurm(CPUS_ON_NODE=2, MEM_PER_CPU=100), (2, 200, 0)),
        ("slurm", slurm(CPUS_ON_NODE=128, MEM_PER_NODE=256_000, GPUS_ON_NODE=4), (128, 256_000, 4)),
        ("slurm", slurm(CPUS_ON_NODE=4, MEM_PER_GPU=900, GPUS_ON_NODE=2), (4, 1800, 2)),
        ("slurm", slurm(CPUS_ON_NODE=2, JOB_CPUS_PER_NODE="8(x2),12", NODEID=2, MEM_PER_CPU=100), (12, 200, 0)),
        ("slurm", slurm(CPUS_ON_NODE="many", MEM_PER_NODE="-1", NODEID=7), (2, 500, 0)),
        ("batch", slurm(CPUS_ON_NODE=6), (6, 500, 0)),
        ("batch", {"NSLOTS": "6"}, (2, 500, 0)),
        ("pbs", {"NCPUS": "6"} | slurm(CPUS_ON_NODE=9), (6, 500, 0)),
        ("pbs", {"PBS_NUM_PPN": "5"}, (5, 500, 0)),
        ("lsf", {"LSB_MCPU_HOSTS": f"other 8 {HOST}.example 3 ", "LSB_DJOB_NUMPROC": "11"}, (3, 500, 0)),
        ("lsf", {"LSB_MCPU_HOSTS": "alias 4 other 8"}, (4, 500, 0)),
        ("gridengine", {"NSLOTS": "4"}, (4, 500, 0)),
        ("htcondor", {"_CONDOR_MACHINE_AD": "/nowhere"}, (2, 500, 0)),
        ("", slurm(CPUS_ON_NODE=128, MEM_PER_NODE=9, GPUS_ON_NODE=4), (2, 500, 0)),
    ],
)
def test_the_word_of_the_batch_system_that_allocated_it_holds(kind, variables, size):
    assert measured(kind, variables)[:3] == size


@pytest.mark.parametrize(
    ("kind", "variable", "text", "size"),
    [
        ("htcondor", "_CONDOR_MACHINE_AD", "TotalCpus = 64\nCpus = 3\nMemory = 2048\nGPUs = 1\n", (3, 2048, 1)),
        ("pbs", "PBS_NODEFILE", f"{HOST}\n{HOST}\n{HOST}\nother\n", (3, 500, 0)),
        ("gridengine", "PE_HOSTFILE", f"{HOST} 3 all.q@{HOST} UNDEFINED\nother 9 all.q@other UNDEFINED\n", (3, 500, 0)),
    ],
)
def test_a_file_may_have_that_word(tmp_path, kind, variable, text, size):
    (tmp_path / "file").write_text(text)
    assert measured(kind, {variable: str(tmp_path / "file"), "NCPUS": "1", "NSLOTS": "12"})[:3] == size


def test_all_of_a_nodes_memory_is_what_slurm_lets_jobs_have(tmp_path):
    whole = slurm(CPUS_ON_NODE=16) | {"SLURMD_NODENAME": "n1"}
    assert measured("slurm", whole | slurm(MEM_PER_NODE=0), memory=None).memory == NODE.memory
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho NodeName=$3 RealMemory=60000 AllocMem=0 MemSpecLimit=2000")
    (tmp_path / "scontrol").chmod(0o700)
    assert measured("slurm", whole | {"PATH": str(tmp_path)}).memory == 58_000
    assert measured("slurm", whole | {"PATH": str(tmp_path)}, memory=None, exclusive=True).memory == 58_000


def test_the_kernel_narrows_it_only_below_the_size_of_the_machine():
    claimed = slurm(CPUS_ON_NODE=128, MEM_PER_NODE=256_000)
    assert measured("slurm", claimed, NODE._replace(cpu_limit=16, memory_limit=100_000))[:2] == (128, 256_000)
    assert measured("slurm", claimed, NODE._replace(cpu_limit=3, memory_limit=1000))[:2] == (3, 1000)
    assert measured("slurm", claimed, NODE._replace(affinity=frozenset({4, 5}))).cpus == 2
    assert measured("", {}, NODE._replace(cpu_limit=1, memory_limit=100))[:2] == (2, 500)


def test_it_expects_shared_pages_to_be_summed_where_it_was_given_memory_and_no_cgroup_holds_it_to_that():
    assert measured("slurm", slurm()).sums_resident
    assert measured("slurm", slurm(), NODE._replace(memory_limit=60_000)).sums_resident
    assert not measured("slurm", slurm(), NODE._replace(memory_limit=550)).sums_resident
    assert not measured("slurm", slurm(), memory=None).sums_resident
    assert not measured("", {}).sums_resident


def test_it_owns_particular_cpus_only_if_it_is_confined_to_as_many_or_has_the_node():
    four = NODE._replace(affinity=frozenset({4, 5, 6, 7}))
    assert measured("slurm", slurm(CPUS_ON_NODE=4), four).own_cpus == four.affinity
    assert measured("slurm", slurm(CPUS_ON_NODE=16, MEM_PER_NODE=9), exclusive=True).own_cpus == NODE.affinity
    assert not measured("slurm", slurm(CPUS_ON_NODE=2), four).own_cpus
    assert not measured("slurm", slurm(CPUS_ON_NODE=4)).own_cpus
    assert not measured("", {}, four, cpus=4).own_cpus


@pytest.mark.parametrize(("given", "lifetime", "left"), [(600, 3540, 570), (7200, 100, 100), (7200, None, 7140)])
def test_it_leaves_before_the_earlier_of_its_two_ends(monkeypatch, given, lifetime, left):
    monkeypatch.setattr(time, "time", lambda: 1000)
    monkeypatch.setattr(time, "monotonic", lambda: 5)
    assert measured("slurm", slurm(JOB_END_TIME=1000 + given), lifetime=lifetime).expires == 5 + left


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "limits"),
    [
        (
            "0::/slurm/job/task",
            ["/ {}/all rw - cgroup2 cgroup2 rw"],
            {"all/slurm/job/task/memory.max": "max", "all/slurm/job/memory.max": 800 << 20}
            | {"all/slurm/memory.max": 900 << 20, "all/slurm/cpu.max": "250000 100000", "all/cpu.max": "max 100000"},
            (3, 800),
        ),
        (
            "4:memory:/box/job\n2:cpu,cpuacct:/box\n0::/",
            ["/box {}/m rw shared:1 - cgroup cgroup rw,memory", "/box {}/c rw - cgroup cgroup rw,cpu,cpuacct"],
            {"m/job/memory.limit_in_bytes": 2**63 - 4096, "m/memory.limit_in_bytes": 300 << 20}
            | {"c/cpu.cfs_quota_us": 200000, "c/cpu.cfs_period_us": 100000},
            (2, 300),
        ),
        (
            "2:cpu:/\n0::/elsewhere",
            ["/ {}/c rw - cgroup cgroup rw,cpu", "/box {}/all rw - cgroup2 cgroup2 rw"],
            {"c/cpu.cfs_quota_us": -1, "c/cpu.cfs_period_us": 100000, "all/memory.max": 1 << 20},
            (math.inf, math.inf),
        ),
    ],
    ids=["version 2", "version 1 in a container", "none"],
)
def test_the_tightest_limit_of_a_cgroup_and_its_ancestors_counts(tmp_path, groups, mounts, files, limits):
    table = "\n".join(f"36 27 0:32 {each.format(tmp_path)}" for each in mounts)
    for name, content in (files | {"cgroup": groups, "mountinfo": table}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (cgroups.cpu_limit(str(tmp_path)), cgroups.memory_limit(str(tmp_path))) == limits

"""What the options of `srun` make of a job's slots."""

import pytest

from jss.pilot.steps.job import Job, Refusal, Share
from jss.pilot.steps.layout import Request
from jss.pilot.steps.options import Options
from jss.pilot.steps.slots import Slots

SHARES = [Share("n01.hpc", 4, 4, 2, 4000), Share("n02.hpc", 4, 4, 2, 4000), Share("lab", 2, 2, 0, 2000)]
SCRIPT = {"SLURM_JOB_NUM_NODES": "3", "SLURM_NTASKS": "10"}


def request(words, shares=SHARES, environment=SCRIPT):
    return Request(Options([*words.split(), "program"], environment), shares, environment)


def blocks(folder, wanted, shares=SHARES):
    return Slots(Job("1", "", str(folder), "", shares)).take(wanted, overlaps=True)


@pytest.mark.parametrize(
    ("words", "tasks"),
    {
        "": {0: 4, 1: 4, 2: 2},
        "-n4": {0: 2, 1: 1, 2: 1},
        "-ln 9 --cpu-bind=cores --mpi pmi2": {0: 4, 1: 3, 2: 2},
        "-N1": {0: 4},
        "-N2 -n6": {0: 3, 1: 3},
        "-N1-2 -n3": {0: 2, 1: 1},
        "--ntasks-per-node=1": {0: 1, 1: 1, 2: 1},
        "--ntasks-per-n 2 -n4": {0: 2, 1: 2},
        "-c4": {0: 1, 1: 1},
        "-n1 -w lab": {2: 1},
        "-n2 -w n[01-02]": {0: 1, 1: 1},
        "-n2 -x n01": {1: 1, 2: 1},
        "-n1 -N1 -r1": {1: 1},
        "-O -n30": {0: 10, 1: 10, 2: 10},
        "--gpus-per-task=1": {0: 2, 1: 2},
        "-n4 --mem=3G": {0: 2, 1: 2},
    }.items(),
)
def test_where_tasks_go(tmp_path, words, tasks):
    assert {block.part: len(block.ranks) for block in blocks(tmp_path, request(words))} == tasks


@pytest.mark.parametrize(("words", "shape"), {"": (1, 8), "-n2": (2, 4), "-n1 --exact": (1, 1), "-c2": (1, 2)}.items())
def test_a_job_that_is_no_script_divides_its_cpus(words, shape):
    wanted = request(words, [Share("here", 8)], {})
    assert (wanted.tasks, wanted.cpus) == shape


@pytest.mark.parametrize(
    ("words", "seen"),
    {
        "": [None, None],
        "--gpus-per-task=1": [[0], [1]],
        "--gres=gpu:a100:1": [[0], [0]],
        "--gres=none": [[], []],
    }.items(),
)
def test_the_gpus_that_tasks_see(tmp_path, words, seen):
    wanted = request(f"-n2 -N1 {words}")
    (block,) = blocks(tmp_path, wanted)
    assert [wanted.gpus_of(local, block.gpus) for local in block.ranks] == seen


@pytest.mark.parametrize(
    ("words", "message"),
    {
        "-n11": "asks for 11 tasks of 1 CPU, and the job has 10 CPUs, 4 GPUs, 10000 MB on 3 nodes",
        "-n1 -c5": "asks for 1 task of 5 CPUs",
        "-N4": "asks for 4 nodes, and the job has 3",
        "-n1 -G3": "3 GPUs",
        "-n1 --mem=5G": "5120 MB on a node",
        "-n0": '--ntasks cannot be "0"',
        "-n1 --gres=fpga:1": '--gres cannot be "fpga:1"',
        "-w n03": "n03 is not one of the job's nodes, which are n01.hpc, n02.hpc, lab",
        "-m cyclic": "--distribution=cyclic cannot be used",
        "--container-image=x": "--container-image cannot be used",
        "-Z": "-Z cannot be used",
        "--label=1": "--label takes no value",
        "-n1 first :": "has one program",
    }.items(),
)
def test_what_cannot_be_honoured_is_refused(words, message):
    with pytest.raises(Refusal, match=message):
        request(words)


@pytest.mark.parametrize(("text", "seconds"), {"5": 300, "0:30": 60, "1:00:00": 3600, "1-2": 93600, "-1": 0}.items())
def test_time_limits(text, seconds):
    assert Options([f"--time={text}"], {}).time_limit() == seconds

"""Pilots sized for the work, on a Slurm that enforces memory and has short, GPU and exclusive partitions."""

import json
import re

from muster_testbed.grid import until

SIZE = ("cpus", "memory", "nodes", "queue")
HOLD = "python3 -c \"import time; held = bytearray(b'x') * ({} << 20); time.sleep(2.5)\""


def use(user, cluster, **settings):
    site = {name: value for name, value in cluster.sites()["slurm"].items() if name not in SIZE}
    user.configure({"hpc": site | {"idle": 1} | settings})


def shell(script, attributes=""):
    return f'Executable = "/bin/sh"; Arguments = {{"-c", {json.dumps(script)}}}; {attributes}'


def allocations(cluster):
    """Slurm's own account of every batch job that it remembers, by id."""
    lines = cluster.run("login", "scontrol -o show jobs").stdout.splitlines()
    return {job["JobId"]: job for line in lines if (job := dict(re.findall(r"(\S+?)=(\S*)", line)))}


def allocation_of(user, cluster):
    return allocations(cluster)[next(pilot.native_id for pilot in user.client.pilots() if pilot.claimed)]


def test_a_mix_of_work_runs_after_only_adding_the_site(cluster, user):
    before, testbed = allocations(cluster), cluster.sites()["slurm"]
    user.write("bin/ssh", f'#!/bin/sh\nexec /usr/bin/ssh -F {cluster.ssh_config} "$@"\n').chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/bin:{user.environment['PATH']}"
    user.cli("site", "add", "hpc", "--login", "login", "--queue", "short,main,other,gpu,whole")
    with user.home.config_file.open("a") as file:  # The testbed's MPI must keep to loopback, as must the relay.
        file.write("".join(f"{name} = {json.dumps(testbed[name])}\n" for name in ("mpi", "setup", "addresses")))
    user.cli("up")
    work = [
        *[shell("sleep 1")] * 6,
        shell("sleep 1", "WallTime = 60;"),
        shell(HOLD.format(2900), "Memory = 3072;"),
        shell('test "$CUDA_VISIBLE_DEVICES" = 0 -o "$CUDA_VISIBLE_DEVICES" = 1', "GPUs = 1;"),
        f'SubJobType = "mpich"; CPUNumber = 4; Executable = "{cluster.program("mpich")}"; Arguments = {{"0"}};',
    ]
    jobs = user.client.wait(user.client.submit_many(work), timeout=150)
    assert [(job.state, job.attempts) for job in jobs] == [("done", 1)] * len(work), [job.reason for job in jobs]
    assert user.client.logs(jobs[-1].id).decode().splitlines()[-1] == "sum 10"
    pilots = [job for number, job in allocations(cluster).items() if number not in before]
    assert {job["JobState"] for job in pilots} <= {"RUNNING", "COMPLETING", "COMPLETED", "PENDING", "CANCELLED"}
    assert [job["Partition"] for job in pilots if "gpu" in job.get("TresPerNode", "")] == ["gpu"]
    assert "whole" not in {job["Partition"] for job in pilots}


def test_a_job_gets_the_memory_that_it_asks_for_at_a_default_site(cluster, user):
    use(user, cluster)
    status = user.finish(user.client.submit(shell(HOLD.format(400), "Memory = 1000;")))
    assert (status.state, status.attempts) == ("done", 1)
    (site,) = user.json("resources")
    assert (site["Memory"], site["MaxWallTime"], site["Partition"]) == (2000, 600, "short")


def test_a_pilot_that_slurm_ends_for_its_memory_says_so_and_whose_it_was(cluster, user):
    use(user, cluster, queue="short", nodes=1, cpus=2)
    neighbour = user.client.submit(shell("sleep 600", "RetryCount = 0;"))
    user.await_state(neighbour, "running")
    # With its keeper stopped, the pilot cannot end it before Slurm looks.
    burst = "import os, time; held = b'x' * (400 << 20); [os.fork() for _ in range(3)]; time.sleep(600)"
    forker = user.finish(user.client.submit(shell(f'kill -STOP $PPID; exec python3 -c "{burst}"')))
    assert (forker.state, forker.reason_code, forker.attempts) == ("aborted", "memory", 1)
    until(lambda: "its pilot ran out of memory" in user.client.status(neighbour).reason)
    until(lambda: "exceeded memory limit" in user.client.inspect_site("hpc")[-1].detail)


def test_all_of_an_exclusive_node_is_used(cluster, user):
    use(user, cluster, queue="whole", cpus=8, idle=30)
    user.finish(user.client.submit(shell("true")))
    user.client.submit_many([shell("sleep 600", "CPUNumber = 8;")] * 16)
    until(lambda: user.claimed() == 128)
    assert [(pilot.cpus, pilot.memory) for pilot in user.client.pilots()] == [(128, 64000)]


def test_directives_count_in_what_is_believed(cluster, user):
    use(user, cluster, directives=["--partition=main", "--time=2", "--mem-per-cpu=300"])
    (site,) = user.json("resources")
    assert (site["Memory"], site["MaxWallTime"], site["Partition"]) == (600, 102, "main")
    job = user.client.submit(shell("sleep 600", "Memory = 500;"))
    user.await_state(job, "running")
    given = allocation_of(user, cluster)
    assert (given["Partition"], given["TimeLimit"], given["NumCPUs"]) == ("main", "00:02:00", "2")


def test_a_backlog_of_cpu_work_keeps_no_gpu_idle(cluster, user):
    use(user, cluster, queue="gpu")
    user.client.submit_many([shell("sleep 600")] * 20)
    until(user.claimed)
    jobs = user.client.wait(user.client.submit_many([shell("echo $CUDA_VISIBLE_DEVICES", "GPUs = 1;")] * 2), timeout=60)
    assert {job.state for job in jobs} == {"done"}
    assert all(user.client.logs(job.id) in (b"0\n", b"1\n") for job in jobs)


def test_a_script_gets_the_partition_and_all_the_time_that_it_names(cluster, user):
    use(user, cluster, queue=["main", "short", "whole", "whole16"], idle=30)
    user.folder.chmod(0o777)
    for options, expected in {"-p short -t 10": "short 1", "-p whole16 --exclusive -t 5": "whole16 16"}.items():
        user.write("job.sh", f"#!/bin/bash\n#SBATCH {options}\necho $SLURM_JOB_PARTITION $MUSTER_CPUS\n")
        job = user.cli("submit", "job.sh").stdout.strip()
        assert (user.finish(job).state, user.lines(f"slurm-{job}.out")) == ("done", [expected])
    user.write("job.sh", "#!/bin/bash\n#SBATCH -p short --mem=3000\ntrue\n")
    user.await_state(job := user.cli("submit", "job.sh").stdout.strip(), "waiting")
    until(lambda: user.client.status(job).reason_code == "no_match")


def test_an_unknown_partition_is_reported_with_those_that_exist(cluster, user):
    use(user, cluster, queue=["main", "gpus"])
    assert re.search('no partition "gpus".*gpu, main', user.cli("site", "check", "hpc", code=1).stdout)

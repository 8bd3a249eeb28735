"""Jobs' shares of a pilot under real batch systems."""

from muster import Command
from muster_testbed.grid import until

HOLD = "import sys, time; block = b'x' * (int(sys.argv[1]) << 20); print('held', flush=True); time.sleep(600)"
GROW = "import signal, time; signal.signal(15, signal.SIG_IGN); [time.sleep(0.05) or b'x' * 2**22 for _ in range(999)]"


def test_a_job_that_outgrows_its_share_goes_before_slurm_kills_the_pilot(cluster, user):
    user.configure({"slurm": cluster.sites()["slurm"] | {"nodes": 1, "cpus": 2, "memory": 500}})
    modest = user.client.submit(Command(["/usr/bin/python3", "-ISc", HOLD, "150"], memory=200))
    until(lambda: user.client.logs(modest))
    (pilot,) = user.client.pilots()
    greedy = user.finish(user.client.submit(Command(["/usr/bin/python3", "-ISc", GROW])))
    assert (greedy.state, greedy.reason_code, greedy.attempts) == ("aborted", "memory", 1)
    assert "of its pilot's 500 MB were in use; ask for more memory" in greedy.reason
    assert user.finish(user.client.submit(Command(["true"]))).state == "done"
    assert (user.client.status(modest).state, user.client.status(modest).attempts) == ("running", 1)
    assert [(each.id, each.memory) for each in user.client.pilots()] == [(pilot.id, 500)]


def test_a_job_has_its_own_threads_and_tmpdir_within_those_that_htcondor_gave_its_pilot(cluster, user):
    user.configure({"htcondor": cluster.sites()["htcondor"] | {"nodes": 1, "cpus": 3, "memory": 300}})
    script = "echo $(nproc) $PYTHON_CPU_COUNT ${OMP_THREAD_LIMIT-none}; [ ${TMPDIR%/muster-*} = $TMP ]"
    job = user.finish(user.client.submit(Command(["sh", "-c", script])))
    assert (job.state, user.client.logs(job.id)) == ("done", b"1 1 none\n")
    assert [(each.cpus, each.memory) for each in user.client.pilots()] == [(3, 384)]  # It rounds memory up.

"""Suspending and signalling real processes, for their user and for interactive jobs."""

import os
import signal
import sys
from datetime import datetime

import psutil
import pytest

from muster.events import Kind
from muster.home import JSS
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, STILL, alive, require_mpi, stopped

NOTE_PID = 'echo $$ >> "$SHARED/pids"'
BATCH = f"{COUNT_START}; {NOTE_PID}; {AWAIT_GATE}; echo result $MUSTER_JOB_ID"
WORLD = 'JobType = "MPI"; CPUNumber = 4;'
INTERACTIVE = "Interactive = true;"
AWAIT_LEAVE = 'until [ -e "$SHARED/leave" ]; do sleep 0.1; done'
VISIT = f'echo here >> "$SHARED/visits"; {AWAIT_LEAVE}'
SUMMER = """
import os, time
from mpi4py import MPI
shared = os.environ["SHARED"]
MPI.COMM_WORLD.barrier()
print(os.getpid(), file=open(shared + "/pids", "a"), flush=True)
while not os.path.exists(shared + "/gate"):
    time.sleep(0.02)
print(MPI.COMM_WORLD.allreduce(1), end="")
"""


def pids(user, count):
    return list(map(int, user.lines("pids", count)))


def still(pid):
    try:
        return stopped(pid)
    except psutil.NoSuchProcess:
        return False


def two_sites(user):
    require_mpi()
    user.configure({"north": {"cpus": 2}, "south": {"cpus": 2}})


def test_an_interactive_world_takes_every_slot_and_gives_them_back(user):
    two_sites(user)
    batch = [user.submit_script(BATCH) for _ in range(4)]
    victims = pids(user, 4)
    visitor = user.submit_script(VISIT, WORLD + INTERACTIVE)
    user.lines("visits", 4)
    for job in batch:
        user.await_state(job, "suspended")
    assert all(map(stopped, victims))
    user.open_gate()
    user.write("leave", "")
    assert sorted(user.finish(visitor).sites) == ["north", "south"]
    for job in batch:
        assert (user.finish(job).state, user.client.logs(job)) == ("done", f"result {job}\n".encode())
    assert sorted(user.lines("starts")) == sorted(batch)


def test_a_world_is_suspended_as_a_whole(user):
    two_sites(user)
    victim = user.submit_script(f"{COUNT_START}; {sys.executable} {user.write('summer.py', SUMMER)}", WORLD)
    ranks = pids(user, 4)
    user.submit_script(VISIT, INTERACTIVE)
    user.await_state(victim, "suspended")
    launchers = [pid for pid, command in user.processes().items() if "mpiexec" in command]
    proxies = {each.pid for pid in ranks for each in psutil.Process(pid).parents() if "hydra" in each.name()}
    assert len(proxies) == 2 and all(map(stopped, [*ranks, *proxies, *launchers]))
    user.write("leave", "")
    user.open_gate()
    assert (user.finish(victim).state, user.client.logs(victim), len(user.lines("starts"))) == ("done", b"4444", 4)


def test_each_victim_is_treated_as_it_asks(user):
    spared = user.submit_script(f"{COUNT_START}; {NOTE_PID}; {AWAIT_LEAVE}", 'Preemption = "never";')
    (untouched,) = pids(user, 1)
    requeued = user.submit_script(BATCH, 'Preemption = "requeue";')
    user.await_state(requeued, "running")
    pids(user, 2)
    assert user.finish(user.submit_script("true", INTERACTIVE)).state == "done"
    pids(user, 3)
    wide = user.submit_script("true", INTERACTIVE + "CPUNumber = 2;")
    until(lambda: Kind.ACCEPTED in user.event_names(wide))
    assert not still(untouched) and not user.client.status(wide).started_at
    user.open_gate()
    user.finish(requeued)  # Were the other to end first, this one would rightly be a victim again.
    user.write("leave", "")
    assert [user.finish(job).state for job in (spared, requeued, wide)] == ["done"] * 3
    assert sorted(user.lines("starts")) == [spared, requeued, requeued]
    assert [bool(usage.peak_memory) for usage in user.finish(requeued).usage] == [True, True]
    assert not any("suspend" in name.lower() for name in user.event_names(spared))


def test_a_victim_does_not_wait_for_a_dead_jss(user):
    user.configure({"local": {"cpus": 1}})
    job = user.submit_script(f'{BATCH}; echo >> "$SHARED/finished"')
    (victim,) = pids(user, 1)
    visitor = user.submit_script(VISIT, INTERACTIVE)
    user.lines("visits", 1)
    user.await_state(job, "suspended")
    user.client.close()
    user.kill_daemon("agent")  # Or it would start another JSS.
    user.kill_daemon(JSS)
    assert stopped(victim)
    user.open_gate()
    user.write("leave", "")
    user.lines("finished", 1)
    assert [user.finish(each).state for each in (job, visitor)] == ["done", "done"]
    assert user.lines("starts") == [job]


def test_a_frozen_job_is_warned_when_it_or_its_pilot_is_killed(user):
    script = f"trap 'echo >> \"$SHARED/warned\"; exit' TERM; {NOTE_PID}; {AWAIT_GATE}"
    jobs = [user.submit_script(script, "RetryCount = 0;") for _ in range(2)]
    victims = pids(user, 2)
    user.submit_script(VISIT, INTERACTIVE + "CPUNumber = 2; RetryCount = 0;")
    for job in jobs:
        user.await_state(job, "suspended")
    user.client.cancel(jobs[:1])
    user.lines("warned", 1)
    assert user.finish(jobs[0]).usage[0].peak_memory
    os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
    user.lines("warned", 2)
    until(lambda: not any(map(alive, victims)))


def test_a_large_job_starts_although_small_ones_keep_coming(user):
    two_sites(user)
    small = [user.submit_script("sleep 0.3") for _ in range(8)]
    large = user.submit_script("true", WORLD)

    def keep_the_queue_full():
        waiting = sum(not status.started_at for status in user.client.statuses(small))
        small.extend(user.submit_script(f"sleep 0.{2 + len(small) % 3}") for _ in range(4 - waiting))
        return user.client.status(large).settled

    until(keep_the_queue_full)
    assert user.finish(large).state == "done"


def test_a_forking_job_is_stopped_whole_and_its_wall_time_waits(user):
    storm = "for _ in 1 2 3; do (while :; do setsid sleep 0.05 & sleep 0.002; done) & done; wait"
    job = user.submit_script(f"{NOTE_PID}; {storm}", "WallTime = 600;")
    (program,) = pids(user, 1)
    keeper = psutil.Process(program).ppid()
    for _ in range(5):
        user.await_state(job, "running")
        user.client.suspend(job)
        user.await_state(job, "suspended")
        assert all(each.status() in STILL for each in psutil.Process(keeper).children(recursive=True))
        user.client.resume(job)
    user.await_state(job, "running")
    user.client.suspend(job)
    user.await_state(job, "suspended")
    user.finish(user.submit_script("sleep 1"))
    user.client.modify(job, WallTime=1)
    user.client.resume(job)
    status = user.finish(job)
    lasted = datetime.fromisoformat(status.ended_at) - datetime.fromisoformat(status.started_at)
    assert status.reason_code == "wall_time" and 1 <= status.usage[0].wall_time < lasted.total_seconds() - 0.9


@pytest.mark.parametrize(("attributes", "programs"), [('Arguments = "a | cat";', 1), (WORLD + 'Arguments = "a";', 4)])
def test_a_signal_reaches_each_program_and_nothing_else(user, attributes, programs):
    two_sites(user)
    job = user.submit_script(f"trap 'echo >> \"$SHARED/heard\"' USR1; {NOTE_PID}; {AWAIT_GATE}; echo over", attributes)
    pids(user, programs)
    user.await_state(job, "running")
    user.client.signal(job, "USR1")
    user.lines("heard", programs)
    user.open_gate()
    assert (user.finish(job).state, user.client.logs(job)) == ("done", b"over\n" * programs)

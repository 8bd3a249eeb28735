"""Limits, GPUs and accounting, with real daemons."""

import itertools
import re
import sys

import pytest

from tests.support.harness import AWAIT_GATE, COUNT_START, require_mpi

WARNED = "trap 'echo warned; exit 0' TERM; echo so far"
FOR_EVER = "while :; do sleep 0.1; done"
SHOW_DEVICES = 'echo "$MUSTER_JOB_ID:$PMI_RANK:$CUDA_VISIBLE_DEVICES:$HIP_VISIBLE_DEVICES" >> "$SHARED/devices"'


def python(code):
    return f"{sys.executable} -ISc 'import os, time; {code}'"


def hold(megabytes, then="time.sleep(600)"):
    return python(f'block = b"x" * ({megabytes} << 20); {then}')


def figure(pattern, status):
    found = re.search(pattern, status.reason)
    assert found, status.reason
    return float(found[1].replace(",", ""))


@pytest.mark.scenario("output-after-a-watchdog")
def test_a_job_past_a_limit_is_warned_and_aborted_and_keeps_its_output(user):
    user.configure({"local": {"cpus": 3}})
    slow = user.submit_script(f"{WARNED}; echo a > kept; {FOR_EVER}", 'WallTime = 1; OutputSandbox = "kept";')
    greedy = user.submit_script(f"{WARNED}; {hold(40)} & {hold(40)} & wait", "Memory = 70;")
    wordy = user.submit_script(
        f"{WARNED}; head -c 5000 /dev/zero > big; {FOR_EVER}", 'MaxOutputSandboxSize = 4000; OutputSandbox = "big";'
    )
    statuses = slow, greedy, wordy = [user.finish(job) for job in (slow, greedy, wordy)]
    assert [each.reason_code for each in statuses] == ["wall_time", "memory", "output_size"]
    for status in statuses:
        assert (status.state, status.attempts, user.client.logs(status.id)) == ("aborted", 1, b"so far\nwarned\n")
    assert 1 <= figure(r"WallTime of 1 s, and was stopped at (\S+) s", slow) <= slow.usage[0].wall_time + 0.05
    assert 70 < figure(r"it used (\d+) MB, over its Memory of 70 MB", greedy) <= greedy.usage[0].peak_memory + 1
    assert 4000 < figure(r"came to (\S+) bytes, over its limit of 4,000", wordy) <= 5007
    assert [path.name for each in (slow, wordy) for path in user.client.output(each.id, user.folder)] == ["kept", "big"]


def test_a_burst_counts_and_shared_pages_count_once(user):
    burst = user.submit_script(hold(60, then="os._exit(0)"), "Memory = 40;")
    last_word = user.submit_script("head -c 5000 /dev/zero", "MaxOutputSandboxSize = 4999;")
    forks = user.submit_script(hold(40, then="os.fork(); os.fork(); time.sleep(1)"), "Memory = 80;")
    tiny = user.submit_script("true", "Memory = 4;")
    worker = user.submit_script(python("any(time.process_time() > 0.2 for _ in iter(int, 1))"))
    assert figure(r"used (\d+) MB, over its Memory of 40 MB", user.finish(burst)) > 40
    assert user.finish(last_word).reason.startswith("its output came to 5,000 bytes, over its limit of 4,999;")
    assert [user.finish(job).state for job in (forks, tiny)] == ["done", "done"]
    assert 40 < user.finish(forks).usage[0].peak_memory < 80
    (usage,) = user.finish(worker).usage
    assert 0.2 <= usage.cpu_time <= usage.wall_time + 0.05


def test_memory_is_for_each_rank_and_usage_for_all(user):
    require_mpi()
    user.configure({"north": {"cpus": 2}, "south": {"cpus": 1}})
    attributes = 'JobType = "MPI"; CPUNumber = 3; Memory = 60;'
    modest = user.finish(user.submit_script(hold(35, then="time.sleep(1.5)"), attributes))
    assert modest.state == "done" and modest.usage[0].peak_memory > 105
    greedy = user.finish(user.submit_script(f'{WARNED}; [ "$PMI_RANK" = 1 ] && {hold(80)} & {FOR_EVER}', attributes))
    assert (greedy.state, greedy.reason_code) == ("aborted", "memory")
    assert figure(r"rank 1 used (\d+) MB, over its Memory of 60 MB", greedy) > 60
    assert b"warned" in user.client.logs(greedy.id)


def test_each_job_and_rank_sees_only_its_own_gpus(user):
    require_mpi()
    given = "export CUDA_VISIBLE_DEVICES=GPU-a,GPU-b,GPU-c,GPU-d"
    user.configure({"local": {"nodes": 2, "cpus": 3, "gpus": 2, "setup": given}})
    script = f"{SHOW_DEVICES}; {AWAIT_GATE}"
    jobs = [user.submit_script(script, f"GPUs = {count};") for count in (2, 1, 1, 0)]
    seen = {job: cuda for job, _, cuda, _ in (line.split(":") for line in user.lines("devices", 4))}
    assert [len(seen[job]) for job in jobs] == [11, 5, 5, 0]
    assert sorted(",".join(filter(None, seen.values())).split(",")) == ["GPU-a", "GPU-b", "GPU-c", "GPU-d"]
    user.open_gate()
    assert {user.finish(job).state for job in jobs} == {"done"}

    assert user.finish(user.submit_script(script, 'JobType = "MPI"; CPUNumber = 4; GPUs = 1;')).state == "done"
    ranks = [line.split(":")[2:] for line in user.lines("devices", 8)[4:]]
    assert sorted(ranks) == [[f"GPU-{name}"] * 2 for name in "abcd"]
    assert (
        "3 GPUs on one node (the most that any has is 2)" in user.client.match('Executable = "x"; GPUs = 3;').obstacle
    )


@pytest.mark.parametrize(("name", "attribute"), [("USR1", ""), ("TERM", 'WarningSignal = "TERM";')])
def test_a_job_is_warned_before_its_wall_time_and_may_finish(user, name, attribute):
    script = f"trap 'echo saved; exit 0' {name}; {FOR_EVER}"
    status = user.finish(user.submit_script(script, f"WallTime = 600; WarningTime = 598; {attribute}"))
    assert (status.state, user.client.logs(status.id)) == ("done", b"saved\n")
    assert status.usage[0].wall_time >= 2


def test_a_new_wall_time_brings_a_new_warning_and_a_new_priority_does_not(user):
    script = (
        f"""trap 'echo warned >> "$SHARED/signals"' USR1; trap 'echo mark >> "$SHARED/signals"' USR2; {AWAIT_GATE}"""
    )
    job = user.submit_script(script, "WallTime = 600; WarningTime = 598;")
    user.lines("signals", 1)
    user.cli("modify", job, "Priority=3")
    user.cli("signal", job, "USR2")
    user.lines("signals", 2)
    user.cli("modify", job, "WallTime=10m1s")
    assert user.lines("signals", 3) == ["warned", "mark", "warned"]
    user.open_gate()


def test_jobs_take_turns_when_their_memory_does_not_add_up(user):
    user.configure({"node": {"cpus": 4, "memory": 1000}})
    jobs = [user.submit_script(f"{COUNT_START}; {AWAIT_GATE}", "Memory = 800;") for _ in range(3)]
    user.await_state(jobs[2], "scheduled")
    user.lines("starts", at_least=1)
    assert "1 of 4 CPUs in use; 800 of its pilots' 1000 MB are claimed" in user.cli("why", jobs[2]).stdout
    user.open_gate()
    ends = [user.finish(job) for job in jobs]
    assert all(one.ended_at <= other.started_at for one, other in itertools.pairwise(ends))

"""Jobs that print without end, and writes that fail. A limit on the size of files stands in for a full disk."""

import errno
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from muster import Command, MusterError
from muster.runtime import launcher
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, require, require_mpi
from tests.support.wheels import wheel

TRUE = 'Executable = "/bin/true";'
NO_ROOM = os.strerror(errno.EFBIG)
MEGABYTE = 1 << 20
OWN_MOUNTS = ["unshare", "--mount", *["--user", "--map-root-user"] * bool(os.geteuid())]


def peak_memories(user):
    statuses = (
        Path(f"/proc/{pid}/status").read_text() for pid in launcher.running(user.home, ["agent", "jss"]).values()
    )
    return [int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 for status in statuses]


@contextmanager
def files_limited(user, daemon, size):
    process = psutil.Process(launcher.running(user.home, [daemon])[daemon])
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        if process.is_running():
            process.rlimit(psutil.RLIMIT_FSIZE, before)


@pytest.mark.scenario("huge-output")
def test_a_job_that_prints_without_end_is_held_to_its_limit(user):
    flood = "while :; do head -c 1M /dev/zero; sleep 0.01; done"
    user.finish(user.submit_script("head -c 2M /dev/zero"))
    before = peak_memories(user)
    # It ignores its warning, and goes on until it has seen its output shrink twice.
    script = 'trap "" TERM; size() { stat -c %s out; }; for _ in 1 2; do head -c 30M /dev/zero;'
    script += "until [ $(size) -le 10485760 ]; do sleep 0.02; done; done; echo last words >&2"
    status = user.finish(user.submit_script(script, 'MaxOutputSize = 10; StdOutput = "out";'))
    assert (status.state, status.reason_code) == ("aborted", "output_size")
    assert status.reason.endswith("the rest of its standard output was cut off")
    assert len(user.client.logs(status.id)) == 10 * MEGABYTE
    assert user.client.logs(status.id, stderr=True) == b"last words\n"

    job = user.submit_script(f"head -c 48M /dev/zero; {AWAIT_GATE}; {flood}")
    with user.start("logs", "-f", job) as follower:  # It reads one byte, and no more.
        follower.stdout.read(1)
        until(lambda: any(path.stat().st_size >= 48 * MEGABYTE for path in user.home.path.glob("jss/outputs/*/*")))
        user.open_gate()
        assert user.client.cancel(job)[0].state == "cancelled"
        assert follower.poll() is None
        follower.kill()
    assert all(now - then < 24 * MEGABYTE for now, then in zip(peak_memories(user), before, strict=True))


@pytest.mark.scenario("out-of-disk")
def test_a_submission_that_cannot_be_saved_is_not_acknowledged(user):
    saved = user.client.submit(TRUE, hold=True)
    user.write("big", "x" * 5 * MEGABYTE)
    with files_limited(user, "jss", 4 * MEGABYTE), pytest.raises(MusterError) as refusal:
        user.client.submit(TRUE + 'InputSandbox = "big";', base_dir=user.folder)
    assert NO_ROOM in str(refusal.value) and str(user.home.path / "jss") in str(refusal.value)
    assert not list(user.home.path.glob("jss/incoming/*"))
    with files_limited(user, "agent", 8192), pytest.raises(MusterError) as refusal:
        user.client.submit(TRUE)
    assert "disk" in str(refusal.value) and str(user.home.path / "agent") in str(refusal.value)
    user.cli("down")
    assert [job.id for job in user.client.jobs()] == [saved]


@pytest.mark.scenario("out-of-disk")
def test_a_result_waits_at_the_site_while_there_is_no_room_for_it_at_home(user):
    job = user.submit_script(f"{AWAIT_GATE}; head -c 5M /dev/zero > big", 'OutputSandbox = "big";')
    user.await_state(job, "running")
    with files_limited(user, "jss", 4 * MEGABYTE):
        user.open_gate()
        reason = until(lambda: user.client.status(job).reason)
        assert NO_ROOM in reason and str(user.home.path / "jss/outputs") in reason
        assert user.client.status(job).state == "running"
    assert (user.finish(job).state, user.finish(job).attempts) == ("done", 1)
    assert user.client.output(job, user.folder)[0].stat().st_size == 5 * MEGABYTE


@pytest.mark.scenario("out-of-disk")
@pytest.mark.parametrize("script", ["mkdir made; echo new > made/result", "echo new > result"])
def test_a_delivery_waits_until_the_jss_has_room_for_its_journal_and_for_what_it_replaces(user, script):
    require(subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode == 0, "a mount namespace")
    outputs, log = user.home.path / "jss/outputs", user.home.path / "jss/log"
    user.home.create()
    outputs.mkdir(parents=True)
    fill = f'mount -t tmpfs -o size=64k none {outputs} && head -c 64k /dev/zero > {outputs}/ballast && exec "$@"'
    subprocess.run([*OWN_MOUNTS, "sh", "-c", fill, "sh", *user.command("up")], env=user.environment, check=True)
    user.write("result", "old\n")
    user.write("input", "submitted")
    job = user.cli("submit", "--hold", "--input", "input", "--", "sh", "-c", script).stdout.split()[0]
    user.write("input", "changed, so that the command runs in scratch")
    user.client.release(job)
    until(lambda: os.strerror(errno.ENOSPC) in log.read_text() or user.client.status(job).state.ended)
    os.unlink(f"/proc/{launcher.running(user.home, ['jss'])['jss']}/root{outputs}/ballast")
    assert (user.finish(job).state, user.finish(job).attempts) == ("done", 1)
    assert (user.folder / script.split()[-1]).read_text() == "new\n"


@pytest.mark.scenario("out-of-disk")
def test_a_job_waits_until_there_is_room_at_home_to_pack_its_environment(user):
    require(subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode == 0, "a mount namespace")
    user.home.create()
    (archives := user.home.path / "jss/environments").mkdir(parents=True)
    fill = f'mount -t tmpfs -o size=1M none {archives} && head -c 1M /dev/zero > {archives}/ballast && exec "$@"'
    subprocess.run([*OWN_MOUNTS, "sh", "-c", fill, "sh", *user.command("up")], env=user.environment, check=True)
    wheel(user.folder / "index", "greet")
    user.write("requirements.txt", "--no-index\n--find-links index\ngreet\n")
    job = user.cli("submit", "--requirements", "requirements.txt", "--", "greet").stdout.strip()
    status = until(lambda: os.strerror(errno.ENOSPC) in (found := user.client.status(job)).reason and found)
    assert status.state == "scheduled" and "its Python environment waits for room on your machine" in status.reason
    os.unlink(f"/proc/{launcher.running(user.home, ['jss'])['jss']}/root{archives}/ballast")
    assert (user.finish(job).state, user.finish(job).attempts, user.client.logs(job)) == ("done", 1, b"greet 1.0\n")


@pytest.mark.scenario("out-of-disk")
def test_a_site_without_room_fails_inputs_and_outputs_by_name(user):
    require_mpi()
    user.configure({"local": {"cpus": 2, "setup": "ulimit -S -f 1024"}})
    user.write("big", "x" * 2 * MEGABYTE)
    work = re.escape(str(user.home.path / "work"))
    starved = user.finish(
        user.client.submit(TRUE + 'InputSandbox = "big"; ShallowRetryCount = 0;', base_dir=user.folder)
    )
    assert starved.state == "held" and re.search(rf"{work}/\S+: {NO_ROOM}, with the input big", starved.reason)
    assert not list(user.home.path.glob("work/*/cache/*"))
    for attributes in ("", 'JobType = "MPI"; CPUNumber = 2;'):
        heedless = user.finish(user.submit_script("trap '' XFSZ; head -c 1100K /dev/zero; exit 0", attributes))
        assert heedless.state == "failed"
        assert re.search(rf"lacks the end of what it printed \({work}/\S+: {NO_ROOM}\)", heedless.reason)
    shown = user.finish(user.client.submit(Command(["head", "-c", "1100K", "/dev/zero"], terminal="xterm")))
    assert shown.state == "failed" and "lacks the end of what it printed" in shown.reason
    endless = user.finish(user.submit_script("exec yes"))
    assert endless.state == "failed" and "SIGPIPE" in endless.reason and NO_ROOM in endless.reason
    whole_blocks = user.finish(user.submit_script("head -c 4096 /dev/zero"))
    assert (whole_blocks.state, user.client.logs(whole_blocks.id)) == ("done", bytes(4096))

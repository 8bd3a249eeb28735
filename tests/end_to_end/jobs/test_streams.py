"""A job's standard output and error are whole, however it opens them, and the client prints them in flat memory."""

import json
import os
import signal
import subprocess
import sys

import pytest

from muster import Command
from muster_testbed.grid import until
from tests.support.harness import require_mpi

REOPENING = """
for i in 1 2 3; do echo "warning $i" > /dev/stderr; done
echo a; echo b > /dev/stdout; echo c > /proc/self/fd/1; echo d | tee /dev/stderr; echo e >> /dev/fd/1
"""
OUT, ERR = b"a\nb\nc\nd\ne\n", b"warning 1\nwarning 2\nwarning 3\nd\n"
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "wb"), check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
"""


def printed(user, job):
    assert (status := user.finish(job)).state == "done", status.reason
    return user.client.logs(job), user.client.logs(job, stderr=True)


def test_opening_a_stream_again_loses_nothing(user):
    step = user.write("step.sh", f"#!/bin/sh\n{REOPENING}")
    step.chmod(0o700)
    plain = user.submit_script(REOPENING)
    steps = user.submit_script(REOPENING, f'Prologue = "{step}"; Epilogue = "{step}";')
    named = user.submit_script(REOPENING, 'StdOutput = "o"; StdError = "e"; OutputSandbox = {"o", "e"};')
    joined = user.submit_script(REOPENING, 'StdOutput = "both"; StdError = "both";')
    devices = user.submit_script(REOPENING, 'StdOutput = "/dev/stdout"; StdError = "/dev/stdout";')
    interactive = user.submit_script(REOPENING, "Interactive = true;")
    assert [printed(user, job) for job in (plain, named, interactive)] == [(OUT, ERR)] * 3
    assert printed(user, steps) == (OUT * 3, ERR * 3)
    assert {path.name: path.read_bytes() for path in user.client.output(named, user.folder)} == {"o": OUT, "e": ERR}
    for job in (joined, devices):
        assert printed(user, job)[0] == b"warning 1\nwarning 2\nwarning 3\na\nb\nc\nd\nd\ne\n"


def test_ranks_that_open_their_streams_again_lose_nothing(user):
    require_mpi()
    user.configure({"north": {"cpus": 1}, "south": {"cpus": 1}})
    out, err = printed(user, user.submit_script(REOPENING, 'JobType = "MPI"; CPUNumber = 2;'))
    assert [sorted(each.splitlines()) for each in (out, err)] == [sorted(each.splitlines() * 2) for each in (OUT, ERR)]


def test_every_byte_arrives_from_many_writers_and_from_the_last_moment(user):
    crowd = user.submit_script("for i in 1 2 3 4; do head -c 1M /dev/zero | tr '\\0' $i > /dev/stdout & done; wait")
    by_name = user.submit_script("echo one; echo two >> out; echo three", 'StdOutput = "out";')
    filtered = "exec > >(sleep 0.3; sort) 2> >(tee /dev/null >&2); sleep 600 & echo b; echo a; echo c >&2"
    late = user.client.submit(Command(["bash", "-c", filtered]))
    dying = user.submit_script(
        "(trap 'head -c 1M /dev/zero; exit' TERM; >ready; sleep 600 & wait) &until [ -e ready ]; do sleep 0.01; done"
    )
    assert [printed(user, crowd)[0].count(digit) for digit in b"1234"] == [1 << 20] * 4
    assert sorted(printed(user, by_name)[0].split()) == [b"one", b"three", b"two"]
    assert printed(user, late) == (b"a\nb\n", b"c\n")
    assert printed(user, dying)[0] == bytes(1 << 20)


@pytest.mark.parametrize("command", ["run", "logs"])
@pytest.mark.parametrize(
    ("mode", "second", "kept", "code"),
    [
        ("w", "2", "2\n", 0),
        ("a", "first more", "first\nmore\n", 0),
        ("a", "other 2", "first\nother\n2\n", 125),
        ("a", "2", "first\n2\n", 125),
    ],
)
def test_what_is_printed_is_the_output_of_the_last_attempt_or_the_command_fails(
    user, command, mode, second, kept, code
):
    job = "--", "sh", "-c", f"[ $MUSTER_ATTEMPT = 1 ] && echo first && sleep 600; printf '%s\\n' {second}"
    arguments = ("run", "-q", *job) if command == "run" else ("logs", "-f", user.cli("submit", *job).stdout.strip())
    with open(path := user.folder / "printed", mode) as file:
        print("head", file=file, flush=True)
        with user.start(*arguments, stdout=file) as process:
            until(lambda: "first" in path.read_text())
            os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
            assert ("started again" in process.stderr.read(), process.wait()) == (bool(code), code)
    assert path.read_text() == f"head\n{kept}"


def test_a_file_gets_the_output_of_every_member_of_a_large_group(user):
    sweep = 'JobType = "Parametric"; Parameters = 101; Executable = "/bin/echo"; Arguments = "_PARAM_";'
    assert user.cli("run", "-q", user.write("job.jdl", sweep)).stdout.split() == [str(n) for n in range(101)]


def test_the_client_prints_a_large_stream_in_flat_memory(user):
    def peak(*arguments):
        command = [sys.executable, "-c", PEAK, "printed", *user.command(*arguments)]
        return int(
            subprocess.run(command, env=user.environment, cwd=user.folder, capture_output=True, check=True).stdout
        )

    size, result = 36 << 20, user.folder / "printed"
    script = user.write("talk.sh", f"yes é | head -c {size}")
    user.write("one.jdl", f'JobType = "Parametric"; Parameters = 1; Executable = "/bin/sh"; Arguments = "{script}";')
    user.cli("up")
    bound = peak("run", "--", "true") + 25
    for arguments in (("run", "one.jdl"), ("logs", "2"), ("attach", "2.0"), ("logs", "2", "--json")):
        assert peak(*arguments) < bound, arguments
        assert "--json" in arguments or result.stat().st_size == size
    assert json.loads(result.read_text()) == {"id": "2", "stdout": "é\n" * (size // 3)}

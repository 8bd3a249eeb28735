"""Talking to running jobs: through pipes, in a terminal, through the relay, and into their folders."""

import fcntl
import hashlib
import os
import random
import re
import select
import signal
import struct
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from muster import Command, MusterError, Timeout
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, require_mpi
from tests.support.manual import blocks

PIPE = subprocess.PIPE
NUMBERING = 'n=0; while read line; do n=$((n + 1)); echo "$n $line"; done; echo bye >&2; exit 3'


def shell(script, **options):
    return Command(["/bin/sh", "-c", script], interactive=True, **options)


def say(process, line):
    process.stdin.write(f"{line}\n")
    process.stdin.flush()
    return process.stdout.readline().strip()


@contextmanager
def attached(user, job, *options):
    with user.start("attach", job, *options, stdin=PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_attach_and_run_behave_like_pipes(user):
    assert user.cli("run", "-i", "--", "tr", "a-z", "A-Z", input="one\ntwo").stdout == "ONE\nTWO"
    assert user.cli("run", "-i", "--", "wc", "-c", preexec_fn=lambda: os.close(0)).stdout == "0\n"
    job = user.cli("submit", "-i", "--hold", "--priority", "2", "--walltime", "5m", "--", "sh", "-c", NUMBERING)
    job = job.stdout.strip()
    with attached(user, job, "--no-eof") as early:
        early.stdin.write("a\n")
        early.stdin.close()
        assert "muster release" in early.stderr.readline()
        user.client.release(job)
        assert early.stdout.readline() == "1 a\n"
        early.send_signal(signal.SIGINT)
        assert early.wait() == 130 and "detached" in early.stderr.read()
    last = user.cli("attach", job, input="b\n", code=3)
    assert last.stdout == "1 a\n2 b\n" and "bye" in last.stderr
    assert user.cli("attach", job, "--tail", "4", input="late\n", code=3).stdout == "2 b\n"

    batch = user.submit_script(f"cat; echo out; {AWAIT_GATE}")
    with attached(user, batch) as watcher:
        assert "takes no input" in watcher.stderr.readline() and watcher.stdout.readline() == "out\n"
        with pytest.raises(MusterError, match="takes no input"):
            user.client.attach(batch).send("x")
        user.open_gate()
        assert watcher.wait() == 0
    subprocess.run(
        [sys.executable, "-c", *blocks("docs/user/interactive.md", "python")], env=user.environment, check=True
    )


def test_every_byte_goes_in_and_comes_out_once_while_the_daemons_are_killed(user):
    data, job = random.Random(1).randbytes(12 << 20), user.client.submit(shell("cat"))
    console, echoed, victims = user.client.attach(job), bytearray(), ["jss", "agent"]

    def speak():
        console.send(data)
        console.close_input()

    with ThreadPoolExecutor() as pool:
        spoken = pool.submit(speak)
        while piece := console.read(60)[0]:
            echoed += piece
            if victims:
                user.kill_daemon(victims.pop(0))
        spoken.result()
    assert hashlib.sha256(echoed).digest() == hashlib.sha256(data).digest()
    assert (console.status.state, console.status.attempts) == ("done", 1)


def test_neither_side_is_held_up_by_one_that_does_not_read(user):
    job = user.submit_script(f"head -c 30000000 /dev/zero; {AWAIT_GATE}; wc -c >&2", "Interactive = true;")
    console = user.client.attach(job)
    user.await_state(job, "running")
    with attached(user, job, "--no-eof") as deaf:
        with pytest.raises(Timeout):
            console.send(bytes(3_000_000), timeout=0.3)
        user.open_gate()
        console.close_input()
        assert user.finish(job).state == "done" and deaf.poll() is None
        assert user.client.logs(job, stderr=True) == b"3000000\n"
        assert len(deaf.stdout.read()) == 30_000_000 and deaf.wait() == 0


def test_a_job_that_takes_input_is_not_started_again_unasked(user):
    job = user.submit_script("cat; sleep 600", "Interactive = true;")
    user.await_state(job, "running")
    os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
    assert (user.finish(job).state, user.finish(job).attempts) == ("held", 1)


def test_a_job_that_is_started_again_is_given_the_end_of_its_input_again(user):
    job = user.submit_script(
        'echo "$MUSTER_ATTEMPT $(cat)"; [ $MUSTER_ATTEMPT = 2 ] || sleep 600', "Interactive = true; RetryCount = 1;"
    )
    with attached(user, job) as process:
        process.stdin.write("once")
        process.stdin.close()
        assert process.stdout.readline() == "1 once\n"
        os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
        assert (process.stdout.read(), process.wait()) == ("2 \n", 0)
        assert "started again" in process.stderr.read()


def test_rank_0_gets_the_input_and_every_rank_is_heard(user):
    require_mpi()
    user.configure({"north": {"cpus": 2}, "south": {"cpus": 1}})
    result = user.cli("run", "-i", "--mpi", "-n", "3", "--", "sh", "-c", 'echo "$PMI_RANK $(wc -c)"', input="x" * 10**6)
    assert sorted(result.stdout.splitlines()) == ["0 1000000", "1 0", "2 0"]
    assert "cannot have a terminal" in user.cli("run", "--tty", "--mpi", "--", "true", code=125).stderr


def test_the_files_of_a_running_job(user):
    script = f"mkdir d; seq 400000 > d/big; echo so far > out; ln -s /etc/passwd leak; echo ready; {AWAIT_GATE}"
    job = user.submit_script(script, 'OutputSandbox = {"out", "late*"};')
    assert user.client.attach(job).readline(60) == b"ready\n"
    assert [file["name"] for file in user.json("output", job, "--list")] == ["d/big", "job.sh", "out"]
    assert user.json("output", job, "d", "--dir", "got") == ["got/d/big"]
    assert user.lines("got/d/big") == [str(number + 1) for number in range(400000)]
    assert "--so-far" in user.cli("output", job, code=1).stderr
    assert user.json("output", job, "--so-far") == ["out"] and user.lines("out") == ["so far"]
    assert "no file absent" in user.cli("output", job, "absent", code=1).stderr
    for name, complaint in (("leak", "leads out"), ("../../ticket", "within"), ("/etc/passwd", "within")):
        with pytest.raises(MusterError, match=complaint):
            user.client.attach(job).fetch(name, user.folder)

    here = user.cli("submit", "-i", "--", "sh", "-c", "exec 3> log; echo 1 >&3; echo; cat >&3").stdout.strip()
    console = user.client.attach(here)
    console.readline(60)
    assert console.fetch("log", user.folder) == user.folder / "log"
    console.send("2\n")
    assert user.lines("log", 2) == ["1", "2"]
    console.close_input()
    user.open_gate()
    user.client.wait([job, here], timeout=60)
    assert user.json("output", job, "o*", "--dir", "end") == ["end/out"]


class Screen:
    """A real pseudo-terminal, in which commands are run as its session's leaders."""

    def __init__(self, user):
        self._user, self._shown = user, b""
        self._master, self._slave = os.openpty()
        self.process = None

    def start(self, *arguments):
        self.process = self._user.start(
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def modes(self):
        return termios.tcgetattr(self._slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def expect(self, pattern, typed=""):
        os.write(self._master, typed.encode())
        while not (found := re.search(pattern.encode(), self._shown)):
            assert select.select([self._master], [], [], 30)[0], self._shown
            self._shown += os.read(self._master, 4096)
        self._shown = self._shown[found.end() :]
        return found

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)


@pytest.fixture
def screen(user):
    screen = Screen(user)
    yield screen
    screen.close()


def test_a_shell_in_a_terminal(user, screen):
    user.environment["TERM"], before = "vt100", screen.modes()
    screen.resize(31, 97)
    screen.start("run", "-i", "--", "sh", "-c", "stty size; PS1='ready>' exec bash --norc")
    screen.expect(r"31 97\r+\n.*ready>")
    screen.expect("vt100 4", "echo $TERM $((2 + 2)) > /dev/tty\r")
    screen.resize(40, 120)
    screen.expect("wide 1", "until [ \"$(stty size)\" = '40 120' ]; do sleep 0.01; done; echo wide $((1))\r")
    screen.expect(
        "asleep 2", """sh -c 'trap "echo awake $((3))" CONT; echo asleep $((2)); while :; do read x; done'\r"""
    )
    screen.expect("(?s)Stopped.*ready>", "\x1a")
    screen.expect("awake 3", "fg\r")
    screen.expect("ready>", "\x03")
    screen.expect("status 130", "echo status $?\r")
    screen.expect("detached", "kept=7\r\x1d")
    assert (screen.process.wait(), screen.modes()) == (0, before)

    screen.resize(20, 60)
    screen.start("attach", "1", "--tail", "0")
    until(lambda: screen.modes() != before)
    screen.expect("7 8", "until [ \"$(stty size)\" = '20 60' ]; do sleep 0.01; done; echo $kept $((kept + 1))\r")
    screen.process.terminate()
    assert (screen.process.wait(), screen.modes()) == (-signal.SIGTERM, before)

    screen.start("attach", "1")
    screen.expect("(?s)31 97.*7 8")
    screen.expect("failed", "exit 5\r")
    assert (screen.process.wait(), screen.modes()) == (5, before)


@pytest.mark.xdist_group("cluster")
def test_a_script_talks_to_a_job_behind_the_firewall(cluster, user):
    user.configure({"fortress": cluster.sites()["fortress"]})
    job = user.client.submit(shell(f"hostname > where; {NUMBERING}"))
    with attached(user, job) as first:
        assert [say(first, word) for word in ("one", "two")] == ["1 one", "2 two"]
    with attached(user, job, "--tail", "0") as second:
        assert say(second, "three") == "3 three"
        cluster.cut_ssh("fortress")
        until(lambda: user.client.pilots()[0].state == "silent")
        second.stdin.write("four\n")
        second.stdin.flush()
        cluster.restore()
        assert (say(second, "five"), second.stdout.readline()) == ("4 four", "5 five\n")
        assert user.client.attach(job).fetch("where", user.folder).read_text() == "fortress\n"
        user.cli("cancel", job)
        assert (second.wait(), second.stdout.read()) == (125, "")
    assert (user.finish(job).state, user.finish(job).attempts) == ("cancelled", 1)
    result = user.cli("run", "--tty", "--", "sh", "-c", "read line < /dev/tty; echo got $line; cat", input="x\n")
    assert result.stdout == "x\ngot x\n"


@pytest.mark.xdist_group("cluster")
def test_open_mpi_gives_rank_0_the_input(cluster, user):
    user.configure({"alpha": cluster.sites()["alpha"]})
    job = user.client.submit(
        'SubJobType = "openmpi"; CPUNumber = 2; Interactive = true; Executable = "/bin/sh";'
        'Arguments = {"-c", "echo $OMPI_COMM_WORLD_RANK $(cat)"};'
    )
    assert sorted(user.cli("attach", job, input="hello").stdout.splitlines()) == ["0 hello", "1"]

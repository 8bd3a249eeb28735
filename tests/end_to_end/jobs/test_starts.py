"""What a program starts with, and what becomes of a job whose node cannot start it."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from muster import Command
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, require, require_mpi

ONCE = "RetryCount = 0;"
SHOW = "echo $(umask) $(ulimit -Sn) $(ulimit -St) $(ulimit -Sv) $(ulimit -Ss)"


def from_shell(user, prelude, *arguments):
    command = ["bash", "-c", f'{prelude}; exec "$@"', "bash", *user.command(*arguments)]
    done = subprocess.run(command, env=user.environment, cwd=user.folder, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    return done.stdout


def keepers(user):
    return [psutil.Process(pid) for pid, command in user.processes().items() if " keep " in command]


def resubmissions(user, job):
    return [event for event in user.client.events(job) if event.event == "Resubmission"]


def await_false_start(user, job, cause):
    events = until(lambda: resubmissions(user, job))
    assert events[0].details["result"] == "SHALLOW" and cause in events[0].details["reason"]


@contextmanager
def held_to(process, name, soft):
    """Lower a running process's soft limit, as its owner."""

    def prlimit(*options):
        owner = {"user": process.uids().real, "group": process.gids().real}
        return subprocess.check_output(["prlimit", f"--pid={process.pid}", *options], text=True, **owner).strip()

    require(shutil.which("prlimit"), "prlimit")
    before = prlimit(f"--{name}", "--noheadings", "--output=SOFT")
    prlimit(f"--{name}={soft}:")
    yield
    prlimit(f"--{name}={before}:")


@pytest.fixture
def limited(user):
    """A user whose pilots are held to `ulimit -u`, which root's are not."""
    site = {"cpus": 2}
    if os.geteuid() == 0:
        require(shutil.which("setpriv"), "setpriv")
        rights = "--inh-caps +dac_override,+fowner --ambient-caps +dac_override,+fowner"
        wrapper = user.write("python", f'#!/bin/sh\nexec setpriv --reuid 54321 {rights} {sys.executable} "$@"\n')
        wrapper.chmod(0o700)
        site["python"] = str(wrapper)
    user.configure({"local": site})
    return user


def test_each_program_has_the_submitters_umask_and_limits_and_the_next_job_has_its_own(user):
    require_mpi()
    from_shell(user, "umask 027", "up")
    step = user.write("step.sh", f"#!/bin/sh\n{SHOW}\n")
    step.chmod(0o700)
    named = f'StdOutput = "{user.folder}/logs/$KIND/out";'
    steps = f'Executable = "{step}"; Prologue = "{step}"; Epilogue = "{step}";'
    user.write("steps.jdl", steps + named.replace("$KIND", "private"))
    user.write("open.jdl", steps + named.replace("$KIND", "open"))
    strict = "umask 077; ulimit -S -n 100 -t 500 -v 8000000 -s 4096"
    assert from_shell(user, strict, "run", "steps.jdl") == "0077 100 500 8000000 4096\n" * 3
    assert from_shell(user, strict, "run", "-n", "2", "--mpi", "--", step) == "0077 100 500 8000000 4096\n" * 2
    usual = subprocess.run(["sh", "-c", f"umask 002; ulimit -Sn 200; {SHOW}"], capture_output=True, text=True).stdout
    assert from_shell(user, "umask 002; ulimit -Sn 200", "run", "open.jdl") == usual * 3
    paths = ("private", "private/out", "open", "open/out")
    assert [(user.folder / "logs" / name).stat().st_mode & 0o777 for name in paths] == [0o700, 0o600, 0o775, 0o664]


def test_the_limits_that_a_sites_setup_sets_stand(user):
    user.configure({"local": {"cpus": 1, "setup": "ulimit -S -s 5000; ulimit -n 150"}})
    shown = from_shell(user, "ulimit -S -t 500 -s 4096 -n 300", "run", "--", "sh", "-c", SHOW).split()
    assert (shown[1], shown[2], shown[4]) == ("150", "500", "5000")


def test_a_job_gets_no_signal_settings_or_descriptors_from_its_pilot(user):
    prelude = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])\n"
    prelude += "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    wrapper = user.write("python", f"#!{sys.executable}\nimport os, signal, sys; {prelude}\n")
    wrapper.chmod(0o700)
    user.configure({"local": {"cpus": 1, "python": str(wrapper), "setup": "trap '' USR1 ALRM; exec 7</dev/null"}})
    status = dict(
        line.split(":\t") for line in user.cli("run", "--", "grep", "^Sig", "/proc/self/status").stdout.splitlines()
    )
    assert not [
        n for n in signal.valid_signals() for mask in ("SigBlk", "SigIgn") if int(status[mask], 16) >> n - 1 & 1
    ]
    assert user.cli("run", "--", "sh", "-c", "ls /proc/$$/fd; :").stdout.split() == ["0", "1", "2"]


def test_shell_text_may_be_longer_than_one_argument(user):
    require_mpi()
    names = " ".join(f"results/sample-number-{number:05}.fastq.gz" for number in range(6000))
    count = user.write("count.sh", '#!/bin/sh\necho $# "$WORD"\n')
    count.chmod(0o700)
    job = f'Executable = "{count}"; Arguments = "{names} $WORD"; Setup = "export WORD=w; : {names}";'
    steps = user.client.submit(f'{job} Prologue = "{count}"; PrologueArguments = "{names}"; Epilogue = "{count}";')
    world = user.client.submit(f'{job} JobType = "MPI"; CPUNumber = 2;')
    assert [user.finish(each).state for each in (steps, world)] == ["done", "done"]
    assert [user.client.logs(each) for each in (steps, world)] == [b"6000 w\n6001 w\n0 w\n", b"6001 w\n" * 2]

    listener = user.submit_script(f"trap 'exit 7' USR1; {COUNT_START}; {AWAIT_GATE}", f'Arguments = "{names} $PWD";')
    user.lines("starts", 1)
    user.await_state(listener, "running")
    user.client.signal(listener, "USR1")
    assert user.finish(listener).exit_code == 7


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("nproc", "Resource temporarily unavailable"), ("nofile", "Too many open files")],
)
def test_a_job_that_its_keeper_cannot_start_is_tried_again(limited, limit, cause):
    user = limited
    user.finish(user.submit_script("true"))
    [keeper] = keepers(user)
    with held_to(keeper, limit, keeper.num_fds() if limit == "nofile" else 1):
        job = user.submit_script(COUNT_START, ONCE)
        await_false_start(user, job, cause)
    assert user.finish(job).state == "done" and user.lines("starts") == [job]


def test_a_pilot_that_can_have_no_keeper_and_no_thread_goes_on(limited):
    user = limited
    first = user.client.submit(Command(["sh", "-c", AWAIT_GATE], environment={"SHARED": str(user.folder)}))
    user.await_state(first, "running")
    pilot = keepers(user)[0].parent()
    with held_to(pilot, "nproc", 1):
        job = user.submit_script("echo made > result", ONCE + 'OutputSandbox = "result";')
        await_false_start(user, job, "cannot start a keeper process")
        user.open_gate()
        assert [user.finish(each).state for each in (first, job)] == ["done", "done"]
    assert pilot.is_running() and user.client.output(job, user.folder)[0].read_text() == "made\n"


@pytest.mark.parametrize("attributes", ["", 'Arguments = "$HOME";'])
def test_a_program_that_is_still_being_written_is_tried_again(user, attributes):
    program = shutil.copy(shutil.which("true"), user.folder / "true")
    with open(program, "ab"):
        job = user.client.submit(f'Executable = "{program}"; {ONCE} {attributes}')
        await_false_start(user, job, "Text file busy")
        first, second, *_ = until(lambda: len(events := resubmissions(user, job)) > 1 and events)
    assert second.time - first.time > 0.1, "without a pause, all its retries would be gone in a moment"
    assert user.finish(job).state == "done"


def test_a_shell_that_cannot_fork_has_not_started_the_program(limited):
    user = limited
    # A signal cuts short bash's own 15 seconds of trying.
    starve = "trap : USR1; while sleep 0.1; do kill -USR1 $$; done 2>/dev/null & ulimit -Su 1"
    first_time = f"[ -e $SHARED/$MUSTER_JOB_ID ] || {{ >$SHARED/$MUSTER_JOB_ID; {starve}; }}"
    module = user.write("module.sh", "/bin/true\n")
    in_setup = user.submit_script(COUNT_START, f'{ONCE} Setup = "{first_time}; . {module}";')
    at_program = user.submit_script(COUNT_START, f'{ONCE} Setup = "{first_time}"; Arguments = "2>&1";')
    await_false_start(user, in_setup, "its Setup could not fork")
    await_false_start(user, at_program, "its shell could not fork")
    assert [user.finish(job).state for job in (in_setup, at_program)] == ["done", "done"]

    afterwards = user.submit_script(COUNT_START, f'{ONCE} Arguments = "; {starve}; /bin/true; :";')
    within = user.submit_script(f"{COUNT_START}; exec bash -c '{starve}; /bin/true; :'", f'{ONCE} Setup = "A=1";')
    assert [user.finish(job).state for job in (afterwards, within)] == ["failed", "failed"]
    assert sorted(user.lines("starts")) == sorted([in_setup, at_program, afterwards, within])


def test_an_epilogue_waits_until_it_can_be_forked(limited):
    user = limited
    job = user.submit_script(
        f"{COUNT_START}; {AWAIT_GATE}", f'{ONCE} Epilogue = "/bin/echo"; EpilogueArguments = "end";'
    )
    user.lines("starts", 1)
    [keeper] = keepers(user)
    [program] = keeper.children()
    with held_to(keeper, "nproc", 1):
        user.open_gate()
        until(lambda: not program.is_running())
        woken = keeper.num_ctx_switches().voluntary
        until(lambda: keeper.num_ctx_switches().voluntary > woken + 1)
    assert (user.finish(job).state, user.client.logs(job)) == ("done", b"end\n")


def test_a_job_whose_folder_has_gone_is_tried_again(user):
    folder = user.folder / "place"
    step = user.write("step.sh", f"#!/bin/sh\n[ -e {folder}.once ] || {{ >{folder}.once; rm -r {folder}; }}\n")
    step.chmod(0o700)
    job = user.client.submit(f'Executable = "/bin/true"; WorkingDirectory = "{folder}"; Prologue = "{step}"; {ONCE}')
    await_false_start(user, job, f"in {folder}: No such file")
    assert user.finish(job).state == "done"

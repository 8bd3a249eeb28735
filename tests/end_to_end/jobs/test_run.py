"""`muster run`, and what a job finds when it starts."""

import os
import pty
import re
import signal
import socket
import subprocess

import pytest

from jss.pilot.job.share import THREAD_VARIABLES
from muster_testbed.grid import until
from tests.support import awkward
from tests.support.harness import alive


def test_a_first_command_needs_no_configuration(new_user):
    user = new_user()
    assert user.cli("run", "--", "hostname").stdout == socket.gethostname() + "\n"
    assert [each["name"] for each in user.json("ps")] == ["agent", "jss", "broker"]
    (site,) = user.json("resources")
    assert (site["Name"], site["TotalCPUs"]) == ("local", len(os.sched_getaffinity(0)))
    user.cli("down")
    assert user.json("ps") == []
    until(lambda: not user.processes())


def test_exit_codes_and_streams(user):
    result = user.cli("run", "-q", "--", "sh", "-c", "echo out; echo err >&2; exit 7", code=7)
    assert (result.stdout, result.stderr.splitlines()[0]) == ("out\n", "err")
    assert "SIGTERM" in user.cli("run", "--", "sh", "-c", "kill $$", code=143).stderr
    assert "no-such-program" in user.cli("run", "--", "no-such-program", code=127).stderr
    user.cli("run", "--no-such-option", code=125)
    assert "muster run -- hostname" in user.cli("run", "hostname", code=125).stderr


@pytest.mark.scenario("quoting")
def test_awkward_text_arrives_unchanged(user):
    awkward.assert_it_arrives_unchanged(user)
    assert user.cli("run", "--", "pwd").stdout == f"{user.folder}\n"


def test_a_job_sees_the_site_and_its_own_variables_and_no_others(user):
    user.environment["A_SECRET"] = "hunter2"
    user.configure({"lab": {"cpus": 1, "setup": "export FROM_SETUP=yes"}})
    user.write("env.jdl", 'Executable = "/usr/bin/env"; Environment = {"X=$USER and more", "Y=\'$USER\'"};')
    seen = dict(line.split("=", 1) for line in user.cli("run", "env.jdl").stdout.splitlines())
    assert seen.pop("X") == seen.pop("USER") + " and more"
    assert all(seen.pop(name) for name in ("HOME", "PATH", "TMPDIR", "MUSTER_CPUS", "MUSTER_SLOTS"))
    seen = {
        name: value
        for name, value in seen.items()
        if name not in THREAD_VARIABLES and not re.search("-srun-|/steps/", value)
    }
    assert seen == {
        "FROM_SETUP": "yes",
        "MUSTER_JOB_ID": "1",
        "MUSTER_ATTEMPT": "1",
        "MUSTER_SITE": "lab",
        "Y": "$USER",
    }


def test_arguments_in_jdl_are_shell_text_after_setup(user):
    user.write("job.jdl", 'Executable = "/bin/echo"; Setup = "N=3"; Arguments = "$N \'a  b\' | tr a z";')
    assert user.cli("run", "job.jdl").stdout == "3 z  b\n"


def test_sandboxes_travel_both_ways(user):
    big = os.urandom(3 * 2**20 + 17)
    user.write("in/tree/deep/leaf", "leaf\n")
    user.write("in/words.txt", "from stdin\n")
    (user.folder / "in/big.bin").write_bytes(big)
    user.write("in/go.sh", "cat; cp big.bin copy.bin; mkdir d; cp tree/deep/leaf d; touch empty a.log\necho oops >&2")
    user.write(
        "in/job.jdl",
        'Executable = "go.sh"; StdInput = "words.txt"; StdOutput = "out"; StdError = "err";'
        'InputSandbox = {"go.sh", "*.bin", "words.txt", "tree"};'
        'OutputSandbox = {"out", "err", "copy.bin", "d", "empty", "*.log", "*.none"};',
    )
    assert user.cli("run", "in/job.jdl", "--dir", "got").stdout == "from stdin\n"
    got = user.folder / "got"
    files = {str(path.relative_to(got)): path.read_bytes() for path in got.rglob("*") if path.is_file()}
    assert files.pop("copy.bin") == big
    assert files == {
        "out": b"from stdin\n",
        "err": b"oops\n",
        "d/leaf": b"leaf\n",
        "empty": b"",
        "a.log": b"",
    }
    until(lambda: not list(user.home.path.glob("work/*/jobs/*")))


def test_a_long_stream_arrives_whole(user):
    assert user.cli("run", "--", "seq", "600000").stdout == "".join(f"{n}\n" for n in range(1, 600001))


def test_a_stream_that_the_job_rewrites_is_delivered_as_it_ended(user):
    job = user.submit_script(
        'seq 2000; until [ -e "$SHARED/gate" ]; do sleep 0.1; done; seq 5000 | tac > out',
        'StdOutput = "out"; OutputSandbox = "out";',
    )
    until(lambda: user.client.logs(job))
    user.open_gate()
    assert user.finish(job).state == "done"
    (path,) = user.client.output(job, user.folder)
    assert path.read_text().split() == [str(n) for n in range(5000, 0, -1)]


def test_a_working_directory_is_used_and_kept(user):
    user.finish(user.submit_script("pwd > where", f'WorkingDirectory = "{user.folder}/wd";'))
    assert user.lines("wd/where") == [f"{user.folder}/wd"]


def test_output_is_live_and_ctrl_c_cancels(user):
    with user.start("run", "--", "sh", "-c", "echo $$; exec sleep 600") as run:
        pid = int(run.stdout.readline())
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert user.client.status("1").state == "cancelled"
    assert not alive(pid)


def test_a_closed_pipe_cancels_the_job(user):
    with user.start("run", "--", "sh", "-c", "while echo y; do sleep 0.01; done") as run:
        run.stdout.readline()
        run.stdout.close()
        assert run.wait() == 141
        assert "Traceback" not in run.stderr.read()
    assert user.client.status("1").state == "cancelled"


@pytest.mark.parametrize("command", ["run", "wait"])
def test_a_terminal_shows_live_progress(user, command):
    user.configure({"local": {"cpus": 1, "setup": f"until [ -e {user.folder}/gate ]; do sleep 0.1; done"}})
    user.environment["TERM"] = "xterm"
    arguments = ["--", "echo", "hello"] if command == "run" else [user.submit_script("true")]
    screen, terminal = pty.openpty()
    with user.start(command, *arguments, stderr=terminal, stdin=subprocess.DEVNULL) as process:
        os.close(terminal)
        shown = b""
        while (b"job 1: scheduled" if command == "run" else b"0/1") not in shown:
            shown += os.read(screen, 4096)
        user.open_gate()
        with pytest.raises(OSError):  # The terminal's last user has closed it.
            while True:
                shown += os.read(screen, 4096)
        assert process.wait() == 0
    os.close(screen)
    assert b"\x1b[?25h" in shown, "the cursor is given back"


def test_a_deep_home_works(new_user):
    assert new_user("long" * 50).cli("run", "--", "echo", "hi").stdout == "hi\n"


def test_a_users_own_modules_shadow_nothing(user):
    for name in ("agent", "broker", "jss"):
        user.write(f"{name}.py", "raise SystemExit(9)")
    assert user.cli("run", "--", "echo", "hi").stdout == "hi\n"


def test_commands_that_start_at_once_share_one_set_of_daemons(user):
    runs = [user.start("run", "-q", "--", "echo", number) for number in range(4)]
    assert [run.communicate() for run in runs] == [(f"{number}\n", "") for number in range(4)]
    assert [job.id for job in user.client.jobs()] == ["1", "2", "3", "4"]


def test_a_command_whose_name_has_a_space(user):
    user.write("my prog", "#!/bin/sh\necho $1").chmod(0o755)
    assert user.cli("run", "--", "./my prog", "a b").stdout == "a b\n"

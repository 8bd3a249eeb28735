"""Warm interpreters: what one call can and cannot do to another."""

import logging
import os
import subprocess
import sys
import time

import psutil
import pytest

import muster
from muster_testbed.grid import until
from tests.support.calls import printed, script
from tests.support.harness import alive


def test_calls_share_an_interpreter_but_no_folder_variable_or_output(pool, user):
    def look(number):
        found = os.listdir(), os.listdir(os.environ["TMPDIR"])
        open(os.path.join(os.environ["TMPDIR"], "litter"), "w").close()
        os.system(f"echo {number}")
        return os.getpid(), os.environ["MUSTER_JOB_ID"], found

    futures = [future for number in range(4) if (future := pool.submit(look, number)).result()]
    assert len({future.result()[0] for future in futures}) == 1
    for number, future in enumerate(futures):
        assert future.result()[1:] == (future.job_id, ([], []))
        assert user.client.logs(future.job_id) == b"%d\n" % number


@pytest.mark.parametrize("crash", [os.abort, lambda: os._exit(0)], ids=["abort", "exit"])
def test_a_crash_costs_only_its_own_call_even_in_a_batch(pool, user, crash):
    marks = user.folder

    def work(number):
        (marks / str(number)).touch(exist_ok=False)
        return crash() if number == 5 else number

    results = pool.map(work, range(10), chunksize=10)
    until(lambda: (marks / "9").exists())
    assert [next(results) for _ in range(5)] == list(range(5))
    with pytest.raises(muster.CallFailed, match=r"SIGABRT|in the middle of the call"):
        next(results)
    assert pool.submit(abs, -1).result() == 1


def test_limits_hold_for_each_call(pool):
    small = pool.options(memory=150, wall_time=2)
    assert "over its Memory" in str(small.submit(lambda: len(b"x" * (300 << 20))).exception())
    assert small.submit(abs, -1).result() == 1
    assert "WallTime" in str(small.submit(time.sleep, 60).exception())


def test_a_process_that_a_call_leaves_behind_is_ended_with_it(pool):
    def detach():
        return int(subprocess.getoutput("setsid sleep 600 >/dev/null 2>&1 & echo $!"))

    assert not alive(pool.submit(detach).result())
    assert not alive(pool.submit(lambda: subprocess.Popen(["sleep", "600"]).pid).result())


def test_an_idle_interpreter_is_stopped_and_gives_way_to_other_jobs(pool, user):
    pid = pool.submit(os.getpid).result()
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    assert pool.submit(os.getpid).result() == pid
    assert user.finish(user.client.submit(muster.Command(["true"], cpus=2))).state == "done"
    until(lambda: not alive(pid))


def test_setup_chooses_the_python_and_its_variables_last(user):
    setup = f"export PATH={os.path.dirname(sys.executable)}:$PATH MUSTER_SITE=set-up"
    with muster.Executor(home=user.home.path, setup=setup, max_running=1) as pool:
        found = list(pool.map(lambda _: (os.getpid(), os.environ["MUSTER_SITE"]), range(3)))
    assert found == [(found[0][0], "set-up")] * 3
    pool = muster.Executor(home=user.home.path, setup="python3() { echo no python here >&2; return 9; }")
    with pool, pytest.raises(muster.CallFailed, match="before it could make the call: no python here"):
        list(pool.map(abs, range(100)))


def test_what_a_call_does_to_its_process_does_not_reach_the_next(user):
    user.write("tuned.py", "import os\nos.environ['ON_IMPORT'] = 'kept'")
    text = """if 1:
        import muster, os, signal, sys
        def meddle():
            import tuned
            os.environ["SEED"] = os.environ["NEW"] = "99"
            del os.environ["MUSTER_CPUS"]
            os.umask(0o777)
            signal.alarm(100)
            with open(os.devnull, "w") as sys.stdout:
                return os.getpid()
        def look():
            print("it can print")
            variables = map(os.getenv, ["SEED", "NEW", "MUSTER_CPUS", "ON_IMPORT"])
            return os.getpid(), *variables, os.umask(0) == 0o777, signal.alarm(0)
        with muster.Executor(environment={"SEED": "1"}) as pool:
            pid = pool.submit(meddle).result()
            print(pool.submit(look).result() == (pid, "1", None, "1", "kept", False, 0))
    """
    assert printed(script(user, text)) == "True\n"


def test_a_file_that_a_call_leaves_open_is_whole_and_takes_no_later_calls_lines(pool, user):
    def work(number):
        logging.basicConfig(filename=f"run{number}.log", level="INFO", format="%(message)s")
        logging.info("run %d", number)
        logging.kept = open(f"kept{number}", "w")  # noqa: SIM115
        logging.kept.write("unflushed")

    for number in range(2):
        pool.submit(work, number).result()
    assert [user.lines(name) for name in ("run0.log", "run1.log", "kept1")] == [["run 0"], ["run 1"], ["unflushed"]]

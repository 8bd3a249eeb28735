"""A named executor's work outlives its process, and is found again."""

import concurrent.futures
import os
import threading
import time
from contextlib import suppress

import pytest

import muster
from muster_testbed.grid import until
from tests.support.calls import printed, script


def test_what_cannot_be_pickled_is_named(pool):
    lock = threading.Lock()
    with pytest.raises(muster.InvalidJob, match=r"argument 'guard' of dict cannot be sent.*_thread.lock"):
        pool.submit(dict, size=1, guard=lock)
    with pytest.raises(muster.InvalidJob, match="the function lambda, or what it uses, cannot be sent"):
        pool.map(lambda _: lock, range(100))
    assert "returned cannot be sent home" in str(pool.submit(lambda: threading.Lock()).exception())


NAMED = """if 1:
    import dataclasses, muster, os, pathlib, time
    HERE, KINDS = pathlib.Path.cwd(), {"a", "b", "c", "d"}

    @dataclasses.dataclass
    class Point:
        x: int

    def work(number):
        with open(HERE / "ran", "a") as file:
            print(number, file=file)
        while number >= 20 and not (HERE / "go").exists():
            time.sleep(0.01)
        return Point(number * len(KINDS))

    with muster.Executor(name=NAME) as pool:
        points = pool.map(work, range(40))
        twice = [pool.submit(work, 50), pool.submit(work, 50)]
        total = pool.submit(lambda points: sum(each.x for each in points), twice)
        print(total.job_id, flush=True)
        assert list(points) == [Point(4 * number) for number in range(40)]
        print(total.result())
"""


def test_a_named_executors_work_survives_its_client_and_no_call_runs_twice(user):
    text, ran = NAMED.replace("NAME", '"scan"'), user.folder / "ran"
    with script(user, text) as first:
        total = first.stdout.readline()
        until(lambda: ran.exists() and len(ran.read_text().split()) > 20)
        first.kill()
    with script(user, f"# A comment changes no call.\n{text}", "again.py") as second:
        assert second.stdout.readline() == total
        (user.folder / "go").touch()
        assert second.stdout.read() == "400\n"
    assert printed(script(user, text)) == f"{total}400\n"
    assert sorted(map(int, ran.read_text().split())) == [*range(40), 50, 50]
    assert printed(script(user, text.replace("* len(KINDS)", "* 4"))) != f"{total}400\n"
    assert len(ran.read_text().split()) == 2 * 42


def test_a_named_call_that_failed_or_was_purged_is_made_again(user):
    def run():
        with muster.Executor(home=user.home.path, name="again") as pool:
            return pool.submit(os.listdir, user.folder / "made")

    assert isinstance(run().exception(), FileNotFoundError)
    (user.folder / "made").mkdir()
    done = run()
    assert (done.result(), run().job_id) == ([], done.job_id)
    user.client.purge(done.job_id)
    assert run().job_id != done.job_id


def test_a_later_run_of_a_named_script_has_the_classes_of_its_earlier_values(user):
    user.write("statistics.py", "def mean(): return 'mine'")
    text = """if 1:
        import dataclasses, enum, functools, muster, os, statistics, typing
        T = typing.TypeVar("T")
        class Verdict(enum.Enum):
            GOOD = 1
        @dataclasses.dataclass
        class Box(typing.Generic[T]):
            content: T
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        def make(n):
            return Verdict.GOOD, Box(fib(n)), statistics.mean()
        def use(made, run):
            return made == (Verdict.GOOD, Box(55), "mine")
        with muster.Executor(name="classes") as pool:
            made = pool.submit(make, 10)
            print(made.job_id, pool.submit(use, made, os.getpid()).result())
    """
    first, second = (printed(script(user, text)) for _ in range(2))
    assert first == second
    assert first.endswith(" True\n")


def test_a_named_call_is_the_same_from_submit_and_from_map_but_not_for_another_folder(user):
    def job_of(_):
        return os.environ["MUSTER_JOB_ID"]

    def run(how, **options):
        with muster.Executor(home=user.home.path, name="either", **options) as pool:
            return how(pool)

    job = run(lambda pool: pool.submit(job_of, 1).result())
    assert run(lambda pool: next(pool.map(job_of, [1]))) == job
    assert run(lambda pool: next(pool.map(job_of, [1])), dir="elsewhere") != job


def test_two_copies_of_a_named_script_share_its_jobs(user):
    def run(_):
        with muster.Executor(home=user.home.path, name="twice") as pool:
            pool.submit(abs, 0).result()
            together.wait()
            return [each.job_id for each in [pool.submit(abs, number) for number in range(1, 100)]]

    together = threading.Barrier(2)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        first, second = threads.map(run, range(2))
    assert first == second
    assert all(first)


def test_calls_that_max_running_holds_back_go_with_ctrl_c_and_do_not_undo_muster_down(new_user):
    (user := new_user()).configure({"local": {"cpus": 1}})
    with suppress(KeyboardInterrupt), muster.Executor(home=user.home.path, name="slow", max_running=1) as pool:
        first, second = (pool.submit(time.sleep, 600) for _ in range(2))
        user.await_state(first.job_id, "running")
        raise KeyboardInterrupt
    assert (second.cancelled(), second.job_id, first.done()) == (True, None, False)
    with muster.Executor(home=user.home.path, max_running=1) as pool:
        futures = [pool.submit(abs, 1) for _ in range(2)]
        assert futures[0].job_id
        user.cli("down")
    assert all(isinstance(each.exception(), muster.Unreachable) for each in (first, *futures))
    assert user.json("ps") == []

"""`muster.Executor` on real daemons. The functions are local to their tests, so they travel by value."""

import asyncio
import concurrent.futures
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import chdir, suppress
from functools import partial

import dask.bag
import joblib
import numpy as np
import psutil
import pytest

import muster
from muster.home import AGENT
from muster.runtime import launcher
from muster_testbed.grid import until
from muster_testbed.wheels import wheel
from tests.support.harness import ROOT, User, alive


@pytest.fixture(scope="module")
def shared_user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("functions"))
    user.configure({"local": {"cpus": 2}})
    yield user
    user.stop()
    for log in user.home.path.glob("*/log"):
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def user(shared_user, tmp_path):
    shared_user.folder = tmp_path
    with chdir(tmp_path):
        yield shared_user


@pytest.fixture
def pool(user):
    executor = muster.Executor(home=user.home.path)
    yield executor
    executor.shutdown(cancel_futures=True)


def script(user, text, name="script.py"):
    user.write(name, text)
    return subprocess.Popen(
        [sys.executable, name], cwd=user.folder, env=user.environment, stdout=subprocess.PIPE, text=True
    )


def printed(process):
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text


def blocked(pool, path):
    """A call that has begun, and goes on until the file is removed. The file holds its process id."""

    def wait():
        path.with_suffix(".new").write_text(str(os.getpid()))
        path.with_suffix(".new").rename(path)
        while path.exists():
            time.sleep(0.01)
        return "released"

    future = pool.submit(wait)
    until(path.exists)
    return future


def test_the_example(user):
    shutil.copytree(ROOT / "examples/functions", user.folder, dirs_exist_ok=True)
    text = printed(script(user, (user.folder / "study.py").read_text()))
    walks = {}
    exec((user.folder / "walks.py").read_text(), walks)
    farthest = max(walks["distance"](10_000, seed) for seed in range(20))
    assert text.splitlines()[1] == f"the farthest of the long walks ended {farthest} away"


def test_a_call_is_an_ordinary_job(pool, user):
    def greet(name, *, mark):
        print("hello", name)
        return name + mark, os.environ["MUSTER_JOB_ID"], os.environ["MUSTER_CPUS"]

    future = pool.options(cpus=2).submit(greet, "you", mark="!")
    assert isinstance(future, concurrent.futures.Future)
    assert future.result() == ("you!", future.job_id, "2")
    status = user.client.status(future.job_id)
    assert (status.name, status.state) == ("greet", "done")
    assert 0 <= status.usage[0].cpu_time < 5
    assert (future.logs(), future.status()) == ("hello you\n", status)
    assert f"job {future.job_id} " in repr(future)
    assert list(user.folder.iterdir()) == []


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


def test_an_exception_comes_back_as_itself_with_its_traceback(pool, user):
    class Diverged(ArithmeticError):
        def __init__(self, step, size):
            super().__init__(f"step {step} grew to {size}")
            self.step = step

    def solve():
        raise Diverged(3, 1e9)

    error = (future := pool.submit(solve)).exception()
    assert (type(error), str(error), error.step) == (Diverged, "step 3 grew to 1000000000.0", 3)
    assert f'File "{__file__}"' in str(error.__cause__)
    assert "raise Diverged(3, 1e9)" in str(error.__cause__)
    assert future.status().reason.endswith("Diverged: step 3 grew to 1000000000.0")
    assert "step 3 grew" in user.client.why(future.job_id).stderr_tail
    assert pool.submit(sys.exit, 4).exception().code == 4
    missing = pool.submit(open, "absent.csv").exception()
    assert (type(missing), missing.filename) == (FileNotFoundError, "absent.csv")
    assert "inputs=" in missing.__notes__[0]


def test_what_cannot_be_pickled_is_named(pool):
    lock = threading.Lock()
    with pytest.raises(muster.InvalidJob, match=r"argument 'guard' of dict cannot be sent.*_thread.lock"):
        pool.submit(dict, size=1, guard=lock)
    with pytest.raises(muster.InvalidJob, match="the function lambda, or what it uses, cannot be sent"):
        pool.map(lambda _: lock, range(100))
    assert "returned cannot be sent home" in str(pool.submit(lambda: threading.Lock()).exception())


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


def test_a_running_call_is_cancelled_alone(pool, user):
    doomed, other = blocked(pool, user.folder / "doomed"), blocked(pool, user.folder / "other")
    pid, heard = int((user.folder / "doomed").read_text()), []
    doomed.add_done_callback(heard.append)
    child = pool.submit(len, doomed)
    until(doomed.running)
    with pytest.raises(TimeoutError):
        doomed.result(0.01)
    assert doomed.cancel()
    assert concurrent.futures.wait([doomed, child], timeout=60).not_done == set()
    assert (heard, child.cancelled()) == ([doomed], True)
    until(lambda: not alive(pid))
    (user.folder / "other").unlink()
    assert other.result() == "released"
    assert not other.cancel()


def test_muster_cancel_cancels_the_future(pool, user):
    future = blocked(pool, user.folder / "mark")
    user.client.cancel(future.job_id)
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()


def test_cancelling_a_sweep_of_calls_reaches_members_that_have_no_record(user):
    with muster.Executor(home=user.home.path) as pool:
        results = pool.map(time.sleep, [600] * 3000, chunksize=1)
        user.client.cancel(until(lambda: user.client.jobs(active_only=True))[0].id)
    with pytest.raises(concurrent.futures.CancelledError):
        next(results)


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


def test_futures_among_the_arguments_stand_for_their_values(pool, user):
    first, large = blocked(pool, user.folder / "mark"), pool.submit(bytes, 3 << 20)
    child = pool.submit(lambda both, size: (both["first"], len(size)), {"first": first}, size=large)
    assert user.client.status(child.job_id).reason_code == "dependency"
    (user.folder / "mark").unlink()
    assert child.result() == ("released", 3 << 20)
    assert large.result() == bytes(3 << 20)
    failed = pool.submit(divmod, 1, 0)
    assert isinstance(pool.submit(str, pool.submit(str, failed)).exception(), ZeroDivisionError)
    assert list(pool.map(len, [first, "ab", first])) == [8, 2, 8]


def test_a_large_argument_is_stored_once_and_each_call_gets_its_own(pool, user):
    table, store = list(range(500_000)), user.home.path / "jss/inputs"

    def take(number, rows, same):
        rows.append(number)
        return len(same), rows[number]

    before = sum(each.stat().st_size for each in store.iterdir())
    futures = [pool.submit(take, number, table, table) for number in range(6)]
    assert [each.result() for each in futures] == [(500_001, number) for number in range(6)]
    assert list(pool.map(take, range(4), [table] * 4, [table] * 4, chunksize=4)) == [(500_001, n) for n in range(4)]
    assert sum(each.stat().st_size for each in store.iterdir()) - before < 2 * 2_500_000


def test_map_batches_short_calls_and_keeps_their_order(pool):
    results = list(pool.map(lambda a, b: (a + b, os.environ["MUSTER_JOB_ID"]), range(5000), range(1, 6000)))
    assert [total for total, _ in results] == list(range(1, 10_000, 2))
    assert len({job for _, job in results}) < 2500
    assert list(pool.map(abs, [])) == []
    assert next(pool.map(abs, iter(lambda: -3, 0), buffersize=2)) == 3


def test_a_batch_gives_back_its_rest_when_calls_turn_out_long(pool):
    def work(number):
        time.sleep(1.1 * (number == 1500))
        return number, os.environ["MUSTER_JOB_ID"]

    results = list(pool.map(work, range(2000)))
    assert [number for number, _ in results] == list(range(2000))
    assert results[1500][1] != results[1501][1]


def test_a_map_that_times_out_cancels_its_calls(pool, user):
    with pytest.raises(TimeoutError):
        next(pool.map(time.sleep, [600] * 50, timeout=0.2))
    pool.shutdown()
    assert user.client.jobs(active_only=True) == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_files_go_and_come_as_those_of_a_command(user):
    def copy(number):
        with open("in.txt") as source, open(f"out{number}.txt", "w") as target:
            target.write(source.read())

    with muster.Executor(home=user.home.path, inputs=["in.txt"], environment={"A": "$B"}) as pool:
        for number in range(2):
            user.write("in.txt", f"version {number}")
            pool.submit(copy, number)
        assert list(pool.map(copy, range(2, 30))) == [None] * 28
        assert pool.submit(os.getenv, "A").result() == "$B"
    assert [(user.folder / f"out{n}.txt").read_text() for n in (0, 1, 29)] == ["version 0", "version 1", "version 1"]


def test_setup_chooses_the_python_and_its_variables_last(user):
    setup = f"export PATH={os.path.dirname(sys.executable)}:$PATH MUSTER_SITE=set-up"
    with muster.Executor(home=user.home.path, setup=setup, max_running=1) as pool:
        found = list(pool.map(lambda _: (os.getpid(), os.environ["MUSTER_SITE"]), range(3)))
    assert found == [(found[0][0], "set-up")] * 3
    pool = muster.Executor(home=user.home.path, setup="python3() { echo no python here >&2; return 9; }")
    with pool, pytest.raises(muster.CallFailed, match="before it could make the call: no python here"):
        list(pool.map(abs, range(100)))


def test_wrong_options_are_refused_at_once(user):
    with pytest.raises(TypeError, match=r"no option 'cores'; did you mean cpus"):
        muster.Executor(cores=2)
    with pytest.raises(muster.InvalidJob, match="use `map`"):
        muster.Executor(array="1-3")
    with muster.Executor(home=user.home.path, sites=["nowhere"]) as pool, pytest.raises(muster.Refused):
        pool.submit(abs, 1)


def test_an_edited_module_is_sent_again(user):
    user.write("shapes/__init__.py", "")
    user.write("shapes/area.py", "def get():\n    import units\n    return units.FACTOR\n")
    user.write("units.py", "FACTOR = 1")
    text = """if 1:
        import muster, pathlib
        def work():
            from shapes import area
            return area.get(), pathlib.Path(area.__file__).is_relative_to(HERE)
        HERE = pathlib.Path.cwd()
        with muster.Executor() as pool:
            print(*pool.submit(work).result())
            pathlib.Path("units.py").write_text("FACTOR = 2")
            print(*pool.submit(work).result())
    """
    assert printed(script(user, text)) == "1 False\n2 False\n"


def test_futures_outlive_a_restart_of_the_agent(pool, user):
    future = blocked(pool, user.folder / "mark")
    os.kill(launcher.running(user.home, [AGENT])[AGENT], signal.SIGKILL)
    later = pool.submit(len, future)
    (user.folder / "mark").unlink()
    assert (future.result(), later.result()) == ("released", 8)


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


def test_ctrl_c_cancels_the_calls_of_an_executor_with_no_name(user):
    text = """if 1:
        import muster, signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with muster.Executor() as pool:
            print(pool.submit(time.sleep, 600).job_id, flush=True)
    """
    with script(user, text) as process:
        job = process.stdout.readline().strip()
        user.await_state(job, "running")
        process.send_signal(signal.SIGINT)
    assert user.client.status(job).state == "cancelled"


def test_it_serves_dask_joblib_and_asyncio(pool):
    def job_of(_):
        return os.environ["MUSTER_JOB_ID"]

    async def in_a_loop():
        return await asyncio.get_running_loop().run_in_executor(pool, job_of, 0)

    assert dask.bag.from_sequence(range(8), npartitions=4).map(lambda x: x * x).sum().compute(scheduler=pool) == 140
    with joblib.parallel_config(backend=pool.joblib_backend()):
        assert all(joblib.Parallel()(joblib.delayed(job_of)(each) for each in range(20)))
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(divmod)(1, each) for each in range(20))
    assert asyncio.run(in_a_loop()).isdecimal()
    futures = [pool.submit(abs, -each) for each in range(30)]
    assert sorted(each.result() for each in concurrent.futures.as_completed(futures)) == list(range(30))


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


def test_options_take_their_inputs_from_the_folder_of_the_moment(pool, user):
    def read():
        with open("data.txt") as file:
            return file.read()

    for name in "ab":
        with chdir(user.write(f"{name}/data.txt", name).parent):
            assert pool.options(inputs=["data.txt"]).submit(read).result() == name


def test_a_batch_loads_large_globals_once_but_shares_no_bound_data_and_keeps_identities(pool):
    nodes = [[number] for number in range(5000)]
    grow = eval("lambda _: nodes.append(0) or len(nodes)", {"nodes": nodes})
    assert list(pool.map(grow, range(2), chunksize=2)) == [5001, 5002]
    grow = partial(lambda own, _: own.append(0) or len(own), nodes)
    assert list(pool.map(grow, range(2), chunksize=2)) == [5001, 5001]
    found = pool.map(lambda node: any(node is each for each in nodes), [nodes[7], [7], nodes[8]], chunksize=3)
    assert list(found) == [True, False, True]


def test_a_refused_call_takes_no_other_with_it(pool, user, new_user):
    parent = pool.submit(abs, -1)
    parent.result()
    user.client.purge(parent.job_id)
    futures = [pool.submit(abs, parent if number == 20 else number) for number in range(40)]
    assert "there is no job" in str(futures.pop(20).exception())
    assert [each.result() for each in futures] == [*range(20), *range(21, 40)]
    with muster.Executor(home=new_user().home.path) as other, pytest.raises(muster.InvalidJob, match="another home"):
        other.submit(abs, parent)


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


def test_nothing_that_a_callback_or_joblib_raises_leaves_a_future_waiting(pool, user):
    (exiting := pool.submit(sys.exit, 2)).add_done_callback(lambda future: future.result())
    exiting.exception()
    assert pool.submit(abs, -1).result(60) == 1
    assert user.client.why(exiting.job_id).advice.endswith("make the call again.")
    items = [*range(40), threading.Lock()]
    with joblib.parallel_config(backend=pool.joblib_backend()), pytest.raises(muster.InvalidJob):
        joblib.Parallel(batch_size=1)(joblib.delayed(id)(each) for each in items)


def test_an_executor_that_is_dropped_or_whose_last_job_is_cancelled_lets_its_threads_go(user):
    before = set(threading.enumerate())
    assert muster.Executor(home=user.home.path).submit(abs, -1).result() == 1
    pool = muster.Executor(home=user.home.path)
    future = pool.submit(time.sleep, 600)
    pool.shutdown(wait=False)
    user.client.cancel(future.job_id)
    until(lambda: set(threading.enumerate()) <= before)
    assert future.cancelled()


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


def test_an_array_is_stored_once_wherever_it_lies_in_a_call(pool, user):
    data, store = np.random.default_rng(1).random((1000, 500)), user.home.path / "jss/inputs"

    def spoil(array, row):
        array[row] += 1
        return array.sum() - data.sum()

    before = sum(each.stat().st_size for each in store.iterdir())
    futures = [pool.submit(partial(spoil, data.copy(), 1)), pool.submit(spoil, data, 2)]
    futures += [pool.submit(lambda given: given["rows"][given["row"]].size, {"row": n, "rows": data}) for n in (1, 2)]
    assert [round(each.result()) for each in futures] == [500, 0, 500, 500]
    assert list(pool.map(lambda row: data[row, 0], range(50))) == list(data[:50, 0])
    assert sum(each.stat().st_size for each in store.iterdir()) - before < 1.5 * data.nbytes


def test_a_file_that_a_call_leaves_open_is_whole_and_takes_no_later_calls_lines(pool, user):
    def work(number):
        logging.basicConfig(filename=f"run{number}.log", level="INFO", format="%(message)s")
        logging.info("run %d", number)
        logging.kept = open(f"kept{number}", "w")  # noqa: SIM115
        logging.kept.write("unflushed")

    for number in range(2):
        pool.submit(work, number).result()
    assert [user.lines(name) for name in ("run0.log", "run1.log", "kept1")] == [["run 0"], ["run 1"], ["unflushed"]]


def test_calls_that_leave_files_do_not_share_a_folder(pool, user):
    def work(number):
        if number >= 100:
            with open("result.txt", "x") as file:
                file.write(str(number))

    assert list(pool.map(work, range(220))) == [None] * 220
    with pytest.raises(ZeroDivisionError) as caught:
        list(pool.map(lambda number: 1 / (number - 150), range(300)))
    assert "item 150 " in str(caught.value.__cause__)


def test_a_scripts_functions_work_with_multiprocessing_and_a_list_of_requirements(user):
    wheel_path = wheel(user.folder, "tiny", code="ANSWER = 42")
    text = f"""if 1:
        import multiprocessing, muster
        def square(x):
            import tiny
            return x * x + tiny.ANSWER
        def work():
            with multiprocessing.get_context("fork").Pool(2) as processes:
                return processes.map(square, range(3))
        with muster.Executor(requirements=["--no-index", "{wheel_path}"]) as pool:
            print(pool.submit(work).result())
    """
    assert printed(script(user, text)) == "[42, 43, 46]\n"

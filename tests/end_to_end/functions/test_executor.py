"""`muster.Executor` on real daemons. The functions are local to their tests, so they travel by value."""

import asyncio
import concurrent.futures
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import chdir
from functools import partial

import dask.bag
import joblib
import numpy as np
import pytest

import muster
from muster.home import AGENT
from muster.runtime import launcher
from muster_testbed.grid import until
from muster_testbed.wheels import wheel
from tests.support.calls import blocked, printed, script
from tests.support.harness import ROOT, alive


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


def test_options_take_their_inputs_from_the_folder_of_the_moment(pool, user):
    def read():
        with open("data.txt") as file:
            return file.read()

    for name in "ab":
        with chdir(user.write(f"{name}/data.txt", name).parent):
            assert pool.options(inputs=["data.txt"]).submit(read).result() == name


def test_a_refused_call_takes_no_other_with_it(pool, user, new_user):
    parent = pool.submit(abs, -1)
    parent.result()
    user.client.purge(parent.job_id)
    futures = [pool.submit(abs, parent if number == 20 else number) for number in range(40)]
    assert "there is no job" in str(futures.pop(20).exception())
    assert [each.result() for each in futures] == [*range(20), *range(21, 40)]
    with muster.Executor(home=new_user().home.path) as other, pytest.raises(muster.InvalidJob, match="another home"):
        other.submit(abs, parent)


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

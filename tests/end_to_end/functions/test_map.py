"""`Executor.map`, and its batches."""

import os
import time
from functools import partial

import pytest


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


def test_a_batch_loads_large_globals_once_but_shares_no_bound_data_and_keeps_identities(pool):
    nodes = [[number] for number in range(5000)]
    grow = eval("lambda _: nodes.append(0) or len(nodes)", {"nodes": nodes})
    assert list(pool.map(grow, range(2), chunksize=2)) == [5001, 5002]
    grow = partial(lambda own, _: own.append(0) or len(own), nodes)
    assert list(pool.map(grow, range(2), chunksize=2)) == [5001, 5001]
    found = pool.map(lambda node: any(node is each for each in nodes), [nodes[7], [7], nodes[8]], chunksize=3)
    assert list(found) == [True, False, True]


def test_calls_that_leave_files_do_not_share_a_folder(pool, user):
    def work(number):
        if number >= 100:
            with open("result.txt", "x") as file:
                file.write(str(number))

    assert list(pool.map(work, range(220))) == [None] * 220
    with pytest.raises(ZeroDivisionError) as caught:
        list(pool.map(lambda number: 1 / (number - 150), range(300)))
    assert "item 150 " in str(caught.value.__cause__)

"""A few small files are gathered on the event loop and ride in the report. More are gathered just the same."""

import asyncio
import base64
import threading
import time

import pytest

from jss.pilot import messages as m
from jss.pilot.connection.file_transfer import TransferError
from jss.pilot.files.looks import Looks
from jss.pilot.files.stage_out import Parcel
from jss.pilot.spool import Result
from tests.support.lone_pilot import lone_pilot


def reports_of(folder, *orders):
    async def story():
        async with lone_pilot(folder) as pilot:
            pilot.send(*orders)
            return [await pilot.next(m.Finished) for _ in orders]

    return asyncio.run(story())


def test_small_outputs_ride_in_reports_that_keep_their_order(tmp_path):
    orders = [m.Run(n, 1, ["sh", "-c", f"echo {n} > f{n}" if n % 2 else ":"], collects="all") for n in range(1, 7)]
    reports = reports_of(tmp_path, *orders)
    assert [each.attempt for each in reports] == [1, 2, 3, 4, 5, 6]
    files = [(file.name, base64.b64decode(file.content)) for each in reports for file in each.outputs]
    assert files == [("f1", b"1\n"), ("f3", b"3\n"), ("f5", b"5\n")]


def test_a_look_that_begins_again_in_a_thread_finds_everything_once(tmp_path):
    script = "mkdir d; touch $(seq -f d/%g 100) $(seq -f %g.txt 100)"
    orders = [m.Run(n, 1, ["sh", "-c", script], outputs=["absent", many]) for n, many in enumerate(["d/", "*.txt"])]
    assert [(each.missing, len(each.outputs)) for each in reports_of(tmp_path, *orders)] == [
        (["absent"], 101),
        (["absent"], 100),
    ]


def test_a_slow_disk_is_left_to_threads_for_a_while(monkeypatch):
    def on_the_loop(seconds):
        def look(budget):
            clock[0] += seconds
            budget.spend()
            return threading.current_thread() is threading.main_thread()

        return looks.run(look)

    async def main():
        places = [await on_the_loop(seconds) for seconds in (0.001, 0.1, 0.001)]
        clock[0] += 10
        return [*places, await on_the_loop(0.001)]

    clock, looks = [1.0], Looks()
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    assert asyncio.run(main()) == [True, False, False, True]


@pytest.mark.parametrize("is_measured", [True, False])
def test_a_report_holds_only_so_much_and_names_what_could_not_be_uploaded(tmp_path, is_measured):
    class Transfer:
        async def upload_whole(self, attempt, index, path):
            if path.endswith("lost"):
                raise TransferError("refused")
            return sizes[path.rpartition("/")[2]], "digest"

    sizes = {"large": 8193, "a": 8192, "b": 8192, "c": 1, "lost": 1, "empty": 0}
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(bytes(size))
    result = Result(m.Finished(1, m.Cause.EXIT, 0), ["", ""], {name: str(tmp_path / name) for name in sizes})
    result.sizes = result.measure() if is_measured else []
    report = asyncio.run(Parcel(result).upload(Transfer()))
    assert [each.name for each in report.outputs if each.content is not None] == ["a", "b", "empty"]
    assert {each.name: each.size for each in report.outputs} | {"lost": 1} == sizes
    assert report.unreadable == ["lost (refused)"] and not result.report.unreadable

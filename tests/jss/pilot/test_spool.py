"""What a pilot's journal says after a crash."""

import os
import shutil
from pathlib import Path

import msgspec
import pytest

from jss.pilot import spool as spools
from jss.pilot.framing import frame, to_json
from jss.pilot.messages import Cause, Finished, Ticket
from jss.pilot.spool import Result, Spool


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "ticket").write_text(to_json(Ticket("p", "t", [], "", 1, 1)))
    spool = Spool(str(tmp_path))
    spool.begin()
    yield spool
    os.close(spool.lock)


def result(attempt, cause=Cause.EXIT):
    return Result(Finished(attempt, cause), ["out", "err"], {"f": "path"})


def test_the_latest_result_of_each_attempt_survives_a_torn_record(spool):
    spool.note(result(1, Cause.FAULT))
    spool.note(result(1))
    with open(spool.path("journal"), "ab") as journal:
        journal.write(b'\n["result",2,{"rep')
    spool.note(result(3))
    assert spool.replay() == ([result(1), result(3)], True)


def test_after_a_reboot_only_a_closed_journal_is_known_to_be_whole(spool, monkeypatch):
    monkeypatch.setattr(spools, "boot_id", lambda: "another")
    assert spool.replay() == ([], False)
    spool.close()
    assert spool.replay() == ([], True)


def test_the_journal_stays_small_and_keeps_what_is_unacknowledged(spool):
    spool.note(result(0))
    for attempt in range(1, 12_000):
        spool.note(result(attempt))
        spool.forget(attempt)
    assert os.path.getsize(spool.path("journal")) < 1.1 * 2**20
    assert spool.replay()[0][0] == result(0)


@pytest.mark.parametrize(("left", "cause"), [("whole", Cause.EXIT), ("who", Cause.FAULT), (None, Cause.FAULT)])
def test_a_result_whose_output_did_not_outlive_its_node_is_no_result(spool, tmp_path, monkeypatch, left, cause):
    output = tmp_path / "output"
    output.write_text("whole")
    noted = Result(Finished(1, Cause.EXIT, 0), ["", ""], {"f": str(output)})
    noted.sizes = noted.measure()
    spool.note(noted)
    output.write_text(left) if left else output.unlink()
    monkeypatch.setattr(spools, "boot_id", lambda: "another")
    assert [each.report.cause for each in spool.replay()[0]] == [cause]


@pytest.mark.parametrize(("arrives", "cause"), [(True, Cause.EXIT), (False, Cause.FAULT)])
def test_a_result_that_the_batch_system_brought_back_in_part_is_no_result(spool, tmp_path_factory, arrives, cause):
    (output := Path(spool.path("output"))).touch()
    noted = Result(Finished(1, Cause.EXIT, 0), ["", ""], {"f": str(output)})
    noted.sizes = noted.measure()
    spool.note(noted)
    back = tmp_path_factory.mktemp("back")
    for name in ("ticket", "journal", *["output"] * arrives):
        shutil.copy(spool.path(name), back)
    collected = Spool(str(back))
    assert [each.report.cause for each in collected.replay()[0]] == [cause]
    os.close(collected.lock)


def test_a_pruned_spool_has_no_folder_that_htcondor_could_not_copy(spool):
    (folder := Path(spool.path("jobs"), "1", "closed")).mkdir(parents=True)
    (folder / "f").write_text("x")
    folder.chmod(0o555)
    spool.note(Result(Finished(1, Cause.EXIT), ["", ""], {"closed/f": str(folder / "f")}))
    spool.prune()
    assert folder.stat().st_mode & 0o777 == 0o700 and (folder / "f").read_text() == "x"


def test_a_report_that_quotes_a_name_in_another_encoding_can_be_read():
    sent = frame([Finished(1, Cause.FAULT, None, os.fsdecode(b"caf\xe9, caf\xc3\xa9"))])
    assert msgspec.json.decode(sent[8:])[0][1]["detail"] == "caf?, café"


def test_a_start_is_read_back_as_an_attempt_that_was_cut_off(spool):
    streams = ['/a "%s"\n\udcff', ""]
    spool.note_start(7, 1.5, streams, in_scratch=True)
    report = Finished(7, Cause.FAULT, None, "its pilot ended while it ran", time=1.5, in_scratch=True)
    assert spool.replay()[0] == [spool.noted(7)] == [Result(report, streams)]


@pytest.mark.parametrize("more", [{}, {"exit_code": 1}, {"notes": ["a note"]}, {"cpu_time": None}, {"started": False}])
def test_a_job_that_printed_nothing_has_its_whole_report_read_back(spool, more):
    figures = {"exit_code": 0, "time": 1.5, "runtime": 0.25, "wall_time": 0.5, "cpu_time": 0.125, "peak_memory": 9.5}
    report = Finished(7, Cause.EXIT, **figures | more)
    spool.note(Result(report, ["out", "err"], sizes=[0, 0]))
    (read,), _ = spool.replay()
    assert read.report == report and read.checked().is_bare

"""The daemons' logs."""

import json
import logging
import subprocess
import sys

import pytest

from muster.events import Kind
from muster.runtime import log, log_handler
from muster.runtime.log import LogFile
from muster.runtime.log_handler import LogHandler

RUNS_OUT_OF_ROOM = """
import resource, sys, pathlib
from muster.runtime.log import LogFile

log, (_, most) = LogFile(pathlib.Path(sys.argv[1])), resource.getrlimit(resource.RLIMIT_FSIZE)
log.write("info", "test", "before")
resource.setrlimit(resource.RLIMIT_FSIZE, (150, most))
for _ in range(3):
    log.write("info", "test", "no room")
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
log.write("info", "test", "after")
"""


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def path(tmp_path, caplog):
    """A log that gets all that is logged."""
    caplog.set_level(logging.INFO)
    handler = LogHandler(LogFile(tmp_path / "log"), echo=False)
    logging.root.addHandler(handler)
    yield tmp_path / "log"
    logging.root.removeHandler(handler)


def test_a_line_has_its_job_and_traceback_and_no_raw_control_character(tmp_path):
    text, path = "a\nb\x1b[2J\x7f\x9b\u2028\udcff", tmp_path / "log"
    logger = logging.Logger("test")  # Apart from the root, whose records pytest could not pass between its processes.
    logger.addHandler(LogHandler(LogFile(path), echo=False))
    logger.error("%s", text, exc_info=ValueError(text), extra={"job": "4.B"})
    (line,) = read(path)
    assert (line["level"], line["source"], line["message"], line["job"]) == ("error", "test", text, "4.B")
    assert line["traceback"].startswith("ValueError")
    assert all(32 <= byte < 127 for byte in path.read_bytes()[:-1])
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_secrets_of_urls_are_left_out(path):
    logging.warning("cannot read https://ann:p@ss@host/a?token=s3 or 'ftp://host/b'")
    assert read(path)[0]["message"] == "cannot read https://ann:***@host/a?*** or 'ftp://host/b'"


def test_only_a_jobs_problems_are_logged(path):
    log_handler.log_problem("1", "u1", Kind.DONE, {"state": "failed", "reason": "exit code 1"})
    log_handler.log_problem("2", "u2", Kind.RESUBMISSION, {"reason": "its pilot ended"})
    log_handler.log_problem("3", "u3", Kind.DONE, {"state": "aborted", "reason": "no site"})
    assert [(each["job"], each["message"]) for each in read(path)] == [
        ("2", "Resubmission: its pilot ended"),
        ("3", "aborted: no site"),
    ]


def test_two_writers_rotate_one_bounded_log(tmp_path):
    writers = [LogFile(tmp_path / "log") for _ in range(2)]
    for number in range(1500):
        writers[number % 2].write("info", "test", "x" * 20_000, number=number)
    files = sorted(tmp_path.iterdir(), reverse=True)
    assert [each.name for each in files] == ["log.3", "log.2", "log.1", "log"]
    assert all(each.stat().st_size < log.LARGEST_FILE + 9000 for each in files)
    numbers = [line["number"] for each in files for line in read(each)]
    assert numbers == list(range(numbers[0], 1500))


def test_a_full_disk_costs_whole_lines_and_they_are_counted(tmp_path):
    result = subprocess.run([sys.executable, "-c", RUNS_OUT_OF_ROOM, tmp_path / "log"], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert [(each["message"], each.get("lines_lost")) for each in read(tmp_path / "log")] == [
        ("before", None),
        ("after", 3),
    ]

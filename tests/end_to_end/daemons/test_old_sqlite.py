"""Every store on SQLite 3.26, which RHEL 8 has. `.ci/run` installs it."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.harness import ROOT, require

LIBRARY = ROOT / ".venv/oldest-sqlite/lib/libsqlite3.so.0"
# A Python that is built on it lacks `serialize`. One that was not needs these names to load, and may not call them.
ABSENT = "#include <stdlib.h>\nvoid sqlite3_serialize(void) { abort(); }\nvoid sqlite3_deserialize(void) { abort(); }"
TESTS_OF_STORES = (
    "tests/formats/test_formats.py",
    "tests/muster/storage/test_database.py",
    "tests/agent/api/test_queries.py",
    "tests/agent/storage/test_retention.py",
    "tests/broker/replicas/test_catalogue.py",
    "tests/broker/direct/test_queue.py",
)


@pytest.fixture
def old_sqlite(tmp_path):
    require(LIBRARY.exists() and shutil.which("gcc"), f"gcc, and SQLite 3.26 in {LIBRARY.parents[1]}")
    subprocess.run(["gcc", "-shared", "-xc", "-o", tmp_path / "absent.so", "-"], input=ABSENT, text=True, check=True)
    variables = {"LD_PRELOAD": f"{LIBRARY} {tmp_path / 'absent.so'}"}
    version = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(version, env=os.environ | variables, text=True) == "3.26.0\n"
    return variables


def test_the_daemons_run_a_job_and_are_backed_up(old_sqlite, user):
    user.environment |= old_sqlite
    assert user.cli("run", "--", "echo", "hello").stdout == "hello\n"
    assert "done" in user.cli("status", "1", "--watch").stdout
    user.cli("backup", "saved")
    user.cli("restore", "saved")
    assert user.cli("logs", "1").stdout == "hello\n"
    user.cli("purge", "1")
    user.cli("doctor")


def test_the_stores_pass_their_own_tests(old_sqlite, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 't'}"]
    result = subprocess.run(
        [*command, *TESTS_OF_STORES], cwd=ROOT, env=os.environ | old_sqlite, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_no_statement_needs_the_json_functions():
    """Before 3.38 they are an option, which a distribution may have left out."""
    packages = ("agent", "broker", "jss", "muster", "web_portal")
    sources = (path for package in packages for path in (ROOT / package).rglob("*.py"))
    call = re.compile(r"\bjson_(each|tree|extract|set|group_array)\(")
    assert [path for path in sources if call.search(path.read_text())] == []

"""The supervisor's back-off, the systemd units, and what is loaded at a start."""

import os
import shutil
import subprocess
import sys
from queue import SimpleQueue

import pytest

from muster import Refused
from muster.home import Home
from muster.runtime import systemd
from muster.supervisor import Restarter

HEAVY = {"lxml", "tomlkit", "sqlite_utils", "cryptography", "starlette", "importlib.metadata", "ply"}
NOT_FOR_CLIENTS = HEAVY | {
    "asyncio",
    "ssl",
    "sqlite3",
    "logging",
    "subprocess",
    "jdl.classad.parser",
    "jdl.classad.evaluator",
}
STATUS = "import muster.cli.follow.status; muster.Client(sys.argv[1])._connection.has_profile()"


def test_the_pause_grows_while_a_daemon_keeps_dying(tmp_path):
    restarter = Restarter(Home(tmp_path), "agent", SimpleQueue())
    pauses = [restarter.next_pause(uptime) for uptime in [0] * 9 + [60]]
    assert pauses == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 0.25]


@pytest.fixture
def units(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    target = systemd.write_units(Home('/a b/100%h/$X"\\é'), ["agent", "jss"])
    return tmp_path / "systemd/user" / target


def test_units_quote_an_odd_home(units):
    agent = units.with_name(f"{units.stem}-agent.service")
    lines = agent.read_text().splitlines()
    assert 'ConditionPathIsDirectory=/a b/100%%h/$X"\\é' in lines
    assert any(line.endswith('"--home" "/a b/100%%h/$$X\\"\\\\é" "--replace"') for line in lines)
    assert f"Wants={agent.name} {units.stem}-jss.service\n" in units.read_text()
    with pytest.raises(Refused, match="plainer name"):
        systemd.write_units(Home("/a\nExecStart=b"), ["agent"])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units(units, tmp_path):
    command = ["systemd-analyze", "--user", "verify", *units.parent.iterdir()]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)})
    assert (result.returncode, [line for line in result.stderr.splitlines() if b"muster" in line]) == (0, [])


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import muster.supervisor", NOT_FOR_CLIENTS | {"msgspec", "zmq", "click"}),
        ("import muster.cli.admin.daemons", NOT_FOR_CLIENTS | {"zmq", "muster.config.settings"}),
        (
            STATUS,
            NOT_FOR_CLIENTS
            | {"muster.config.settings", "muster.submission.prepare", "muster.config.peers", "hashlib", "signal"},
        ),
        ("import muster.cli.run.run", NOT_FOR_CLIENTS),
        ("import muster_agent.daemon, muster_broker.daemon, jss.daemon", HEAVY),
    ],
    ids=["supervisor", "down", "status", "run", "daemons"],
)
def test_a_start_loads_nothing_heavy(program, unwanted, tmp_path):
    (tmp_path / "muster.toml").write_text("[sites.a]\ncpus = 2\n")
    command = [sys.executable, "-c", f"import sys; {program}; print(*sys.modules)", tmp_path]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())

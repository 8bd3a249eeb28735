"""A tuned HTCondor pool on loopback: short timers, and static slots whose claims are used again."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from muster.errors import MusterError
from muster_testbed.bench.harness.figures import PATIENCE, Setting
from muster_testbed.bench.harness.interleave import Unavailable
from muster_testbed.cluster import cache, htcondor, missing
from muster_testbed.cluster.cluster import check_folder
from muster_testbed.cluster.host import LOGIN, Host
from muster_testbed.cluster.tools import ClusterError, readable_files

NAME = "HTCondor"
_SLOTS = """\
NUM_CPUS = {slots}
use FEATURE : StaticSlots
ENABLE_USERLOG_FSYNC = false
"""
_JOBS = """\
executable = /bin/true
arguments = $(Process)
transfer_executable = false
should_transfer_files = NO
initialdir = {folder}
log = {log}
queue {jobs}
"""


def rate(setting: Setting, jobs: int) -> float:
    """From `condor_submit` to the end of `condor_wait`."""
    with _pool(setting) as login:
        _seconds(login, "warm", setting.slots)
        return jobs / _seconds(login, "timed", jobs)


def _seconds(login: Host, name: str, jobs: int) -> float:
    log = login.home / f"{name}.log"
    began = time.perf_counter()
    htcondor.command(login, "condor_submit", "-", stdin=_JOBS.format(folder=login.home, log=log, jobs=jobs))
    htcondor.command(login, "condor_wait", log, timeout=PATIENCE)
    seconds = time.perf_counter() - began
    if (done := log.read_text().count("Normal termination (return value 0)")) != jobs:
        raise MusterError(f"HTCondor finished {done} of {jobs} jobs")
    return seconds


@contextmanager
def _pool(setting: Setting) -> Iterator[Host]:
    if absent := missing():
        raise Unavailable(f"its pool needs {absent}")
    with readable_files(), tempfile.TemporaryDirectory(prefix="muster-", dir=setting.parent) as folder:
        root = Path(folder).resolve()
        try:
            check_folder(root)
            cache.fill()
        except ClusterError as error:
            raise Unavailable(str(error)) from None
        os.chmod(root, 0o755)
        (root / "namespaces").mkdir()
        login = Host(root, LOGIN)
        try:
            login.start()
            htcondor.start(login, _SLOTS.format(slots=setting.slots))
            login.await_server(NAME, lambda: htcondor.ready(login))
            yield login
        finally:
            login.stop()

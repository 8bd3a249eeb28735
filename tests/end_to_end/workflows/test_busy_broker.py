"""Jobs that start with nobody there, and a broker that cannot answer for them."""

import pytest

from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE

OVERLOAD = """
import sys
if "muster_broker" in sys.orig_argv:
    import os
    from muster import errors
    from muster_broker.matching.matchmaker import Matchmaker
    sound = Matchmaker.match
    def match(*arguments):
        if os.path.exists({marker!r}):
            raise errors.{error}("not now")
        return sound(*arguments)
    Matchmaker.match = match
"""


@pytest.mark.parametrize("error", ["Busy", "Refused", "MusterError"])
def test_a_chained_job_waits_for_it(user, error):
    marker = user.folder / "overloaded"
    user.patch_processes(OVERLOAD.format(marker=str(marker), error=error))
    user.cli("up")
    parent = user.submit_script(f"{AWAIT_GATE}; echo 1 > part", 'OutputSandbox = "part";')
    user.await_state(parent, "running")
    child = user.cli("submit", "--after", parent, "--memory", "50", "--", "true").stdout.strip()
    user.cli("down")  # The agent forgets the broker's answers.
    marker.touch()
    user.cli("up")
    user.open_gate()
    assert user.finish(parent).state == "done"
    until(lambda: "not now" in user.client.status(child).reason)
    marker.unlink()
    assert user.finish(child).state == "done"

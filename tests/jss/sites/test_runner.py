"""Commands at a site end with the loop that started them."""

import subprocess
import sys

from muster_testbed.grid import until
from tests.support.harness import alive

STOPS_MIDWAY = """
import asyncio
from jss.sites.runner import Runner

async def main():
    script = await Runner().start_relay("echo $$; exec sleep 600\\n", str)
    print(int(await script.stdout.readline()))

asyncio.run(main())
"""


def test_a_command_that_runs_as_its_daemon_stops_is_ended_without_a_traceback():
    done = subprocess.run([sys.executable, "-c", STOPS_MIDWAY], capture_output=True, text=True, timeout=60)
    assert done.stderr == ""
    assert until(lambda: not alive(int(done.stdout)), timeout=10)

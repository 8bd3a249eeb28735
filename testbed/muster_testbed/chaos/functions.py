"""A script with a named executor, which is killed now and then and run again, and the promises to it."""

import json
import random
import subprocess
import sys
import time
from collections import Counter

from muster_testbed.chaos.user import PATIENCE, SCRIPT
from muster_testbed.chaos.workspace import Workspace

RIGHT = "an executor gets the value of each of its calls"
ONCE = "a named executor's call is made again only if its job was lost"

_SCRIPT = """\
import json, os, sys, time
import muster
from muster.runtime import launcher

launcher.ensure = lambda home: None  # The daemons must come back by themselves.

LEDGER, COUNT, NAME, SITES = sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4:]

def square(number, before=None):
    with open(LEDGER, "a") as ledger:
        ledger.write(f"{number} {os.environ['MUSTER_JOB_ID']} {os.environ['MUSTER_ATTEMPT']}\\n")
    time.sleep(0.3 * (number % 7 == 0))
    return number * number + (before[0] if before else 0), "." * 20_000 * (number % 5 == 0)

with muster.Executor(name=NAME, sites=SITES) as pool:
    futures = [pool.submit(square, number) for number in range(COUNT)]
    futures += [pool.submit(square, -1 - place, futures[place]) for place in range(0, COUNT, 10)]
    print(json.dumps([(each.result()[0], each.job_id) for each in futures]))
"""


class Script:
    def __init__(self, workspace: Workspace, calls: int, dice: random.Random) -> None:
        self.runs = 0
        self._workspace, self._calls, self._dice = workspace, calls, dice
        self._ledger = workspace.witness / "calls"
        self._folder = workspace.folder / "script"
        self._results: list[tuple[int, str]] = []

    def run(self, seconds: float) -> None:
        """Each run makes a few more calls. It may also die by itself, as when the agent's disk is full."""
        self._folder.mkdir()
        (self._folder / "squares.py").write_text(_SCRIPT)
        self._ledger.touch()
        self._ledger.chmod(0o666)
        began, abandoned = time.monotonic(), self._workspace.abandoned
        while (share := (time.monotonic() - began) / seconds) < 1:
            self._run_once(int(self._calls * share), self._dice.uniform(0.5, 6))
            if abandoned.wait(self._dice.uniform(0, seconds / 10)):
                return

    def finish(self) -> None:
        """When the faults are over. A call that they have used up is made again, so one run may not be enough."""
        for _ in range(3):
            if not self._workspace.abandoned.is_set() and (printed := self._run_once(self._calls, PATIENCE)):
                self._results = json.loads(printed)
                return

    def _run_once(self, count: int, seconds: float) -> str:
        self.runs += 1
        command = [sys.executable, "squares.py", str(self._ledger), str(count), SCRIPT, *self._workspace.mix.sites]
        environment = self._workspace.grid.environment | {"TMPDIR": str(self._folder)}
        with open(self._workspace.folder / "script.log", "a") as log:
            try:
                return subprocess.check_output(
                    command, cwd=self._folder, env=environment, stderr=log, text=True, timeout=seconds
                )
            except subprocess.SubprocessError:
                return ""

    def verdict(self) -> dict[str, list[str]]:
        count = self._calls
        wanted = [n * n for n in range(count)] + [(n + 1) ** 2 + n * n for n in range(0, count, 10)]
        found = [value for value, _ in self._results]
        wrong = [] if found == wanted else [f"its values are {found!r:.200}; see script.log"]
        starts = Counter(tuple(line.split()) for line in self._ledger.read_text().splitlines())
        twice = [f"attempt {attempt} of job {job} began twice" for (_, job, attempt), n in starts.items() if n > 1]
        last = {job for _, job in self._results}
        for number, job, _ in (each for each in starts if each[1] not in last):
            if self._workspace.client.status(job).state == "done":
                twice.append(f"the call of {number} was done as job {job}, and was made again")
        return {RIGHT: wrong, ONCE: twice}

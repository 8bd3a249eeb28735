"""A node's crash, as far as one pilot can be made to suffer it, in the middle of work that was sent to it ahead."""

import os
import random
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from jss.pilot.process import tree
from muster_testbed.chaos.processes import Process
from muster_testbed.chaos.workspace import Workspace

_NEAR, _PATIENCE = 1.0, 1.5
_IN_THE_MIDDLE = {"pipeline": re.compile(r"p\d+n[1-6]"), "burst": re.compile(r"b\d+m[1-4]\d")}
"""The names of jobs that are neither the first nor the last of their kind of work."""


def find_pilot(workspace: Workspace, kind: str) -> Process | None:
    """Return as a pilot runs such a job, if that kind of work is submitted about now."""
    if not any(abs(moment - time.monotonic()) < _NEAR for moment in workspace.timetable[kind]):
        return None
    pilots = [each for each in workspace.processes() if each.role == "pilot"]
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        for pilot in pilots:
            words = (word for pid in tree.descendants(of=[pilot.pid]) for word in tree.strings(pid, "cmdline"))
            if any(map(_IN_THE_MIDDLE[kind].fullmatch, words)):
                return pilot
        time.sleep(0.005)
    return None


def crash(workspace: Workspace, pilot: Process, dice: random.Random) -> None:
    """The pilot has been stopped. All its processes end, and its journal is cut short and seems of an earlier boot."""
    beneath = set(tree.descendants(of=[pilot.pid]))
    for process in workspace.processes():
        if process.pid in beneath:
            process.send(signal.SIGKILL)
    with suppress(OSError):  # Another fault has killed it, or has filled its disk.
        for descriptor in Path(f"/proc/{pilot.pid}/fd").iterdir():
            if os.readlink(descriptor).endswith("/journal"):
                with descriptor.open("r+b") as journal:
                    boot = tree.boot_id().encode()
                    text = journal.read().replace(boot, b"0" * len(boot))
                    journal.seek(0)
                    journal.write(text[: max(len(text) - dice.randint(0, 2000), 0)])
                    journal.truncate()
    pilot.send(signal.SIGKILL)

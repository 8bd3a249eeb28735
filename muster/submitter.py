"""What a job inherits from the process that submits it."""

import os
import re
import resource
import time
from pathlib import Path
from typing import NamedTuple

from jdl import disk

_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
"""Those that Slurm passes on."""
_CLOCK_REALTIME_COARSE = 5
_LONGEST_TICK = 0.02


class Submitter(NamedTuple):
    path: str
    umask: int | None
    limits: dict[str, int]
    time: float
    """A file that changes after this is not the job's to replace."""
    home: str = ""

    @classmethod
    def current(cls) -> "Submitter":
        """This process, unless it reads a stranger's description."""
        if disk.is_confined():
            return cls(os.defpath, None, {}, time.time())
        limits = {name: resource.getrlimit(getattr(resource, name))[0] for name in (f"RLIMIT_{n}" for n in _LIMITS)}
        return cls(os.environ.get("PATH", os.defpath), _umask(), limits, time.time(), os.environ.get("HOME", ""))

    def outwait_tick(self) -> None:
        """Files' times lag the clock by a tick of the kernel. Return when a change would be dated after `time`."""
        if 0 <= (lag := self.time - time.clock_gettime(_CLOCK_REALTIME_COARSE)) < _LONGEST_TICK:
            time.sleep(lag + time.clock_getres(_CLOCK_REALTIME_COARSE))


def _umask() -> int | None:
    """`os.umask` tells it only by changing it, under the feet of other threads."""
    found = re.search(rb"^Umask:\s*([0-7]+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return int(found[1], 8) if found else None

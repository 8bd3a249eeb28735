"""What a job inherits from the process that submits it."""

import os
import re
import resource
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jdl import disk
from muster.files.manifest import encode

_LIMITS = {
    f"RLIMIT_{name}": getattr(resource, f"RLIMIT_{name}")
    for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
}
"""The limits that Slurm passes on."""
_ALWAYS_INHERITED = ("PATH", "HOME", "PYTHONPATH", "PERL5LIB", "TZ", "LANG", "LC_ALL")
_OF_INDEXES = re.compile("UV_|PIP_")
"""They say where the packages of a node's script come from."""
_EXPORTED = re.compile(
    r"(?!(?:PWD|OLDPWD|SHLVL|_|HOSTNAME|TMPDIR)\Z|SLURM_(?!CONF\Z)|SLURMD_|PMIX?_|MUSTER_PILOT_)[!-~]+"
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_UMASK = re.compile(rb"\nUmask:\s*([0-7]+)")
_CLOCK_REALTIME_COARSE = 5
_LONGEST_LAG = 0.02


class Submitter(NamedTuple):
    environment: Mapping[str, str]
    umask: int | None
    limits: dict[str, int]
    time: float
    """When the job was submitted. Its outputs may not replace a file that has changed since."""

    @property
    def path(self) -> str:
        return self.environment.get("PATH", os.defpath)

    def exported(self) -> dict[str, str]:
        """The variables that describe the user's setting, and not this shell, its login or a job around it."""
        return {name: encode(value) for name, value in self.environment.items() if _EXPORTED.fullmatch(name)}

    @classmethod
    def current(cls) -> "Submitter":
        """This process. For a description from the portal, nothing but the time."""
        if disk.is_confined():
            return cls({}, None, {}, time.time())
        limits = {name: resource.getrlimit(number)[0] for name, number in _LIMITS.items()}
        return cls(os.environ, _umask(), limits, time.time())

    def wait_for_file_clock(self) -> None:
        """Wait until a change to a file would be dated after `time`. Files' times lag the clock by a kernel tick."""
        if 0 <= (lag := self.time - time.clock_gettime(_CLOCK_REALTIME_COARSE)) < _LONGEST_LAG:
            time.sleep(lag + time.clock_getres(_CLOCK_REALTIME_COARSE))


class Variables(Mapping[str, str]):
    """A submitter's environment, which records the names that are read. A DAG keeps those for its node files."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._read = set(_ALWAYS_INHERITED)

    def __getitem__(self, name: str) -> str:
        self._read.add(name)
        return self._environment[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._environment)

    def __len__(self) -> int:
        return len(self._environment)

    def inherited(self) -> dict[str, str]:
        names = self._read.union(filter(_OF_INDEXES.match, self._environment))
        found = {name: self._environment[name] for name in sorted(names) if name in self._environment}
        return {name: value for name, value in found.items() if not _UNDECODED.search(value)}


def _umask() -> int | None:
    """Read from /proc: `os.umask` tells it only by changing it, which other threads would see."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        found = _UMASK.search(status.read(4096))
    return int(found[1], 8) if found else None

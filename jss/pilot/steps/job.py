"""What a job's `srun` knows of the job, and of the pilot that runs it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from typing import Any

VARIABLE = "MUSTER_SLOTS"
"""Holds a `Job`, or for a job of several parts the path of a file that does."""
NESTED = "MUSTER_IN_STEP"
SLURM_FILE = "slurm.json"


class Refusal(Exception):
    """A step cannot be run. The text says why, and what to do."""


@dataclass
class Share:
    """The slots of one part."""

    host: str
    cpus: int
    ranks: int = 1
    gpus: int = 0
    memory: int = 0
    """Its limit in megabytes; 0 for none."""
    address: str = ""
    port: int = 0
    """Where its pilot starts tasks for the first part."""


@dataclass
class Allocation:
    """The job of Slurm's in which a pilot runs."""

    site: str
    job: str
    node: str
    srun: str
    environment: dict[str, str]
    """All that the real `srun` is to have."""


@dataclass
class Job:
    number: str
    """The `SLURM_JOB_ID` of its tasks."""
    folder: str
    private: str
    """A folder that the pilot removes when the job ends. Whoever needs it first makes it."""
    tools: str
    shares: list[Share]
    """The first is this part's. Only the job's first part knows of any other."""
    in_scratch: bool = False
    environment: dict[str, str] = field(default_factory=dict)
    """What the pilot gave the job. This and the rest are set only if there are several parts."""
    fabric: dict[str, str] = field(default_factory=dict)
    """The variables by which this part's MPI ranks reach the others."""
    spans_sites: bool = False
    proxies: dict[str, str] = field(default_factory=dict)
    """The paths here of the programs that `mpirun` starts on each host, by their names."""

    @staticmethod
    def read(text: str) -> Job:
        fields = json.loads(text) if text.startswith("{") else _load(text)
        return Job(**fields | {"shares": [Share(**each) for each in fields["shares"]]})

    def path(self, name: str) -> str:
        os.makedirs(self.private, 0o700, exist_ok=True)
        return os.path.join(self.private, name)

    def spelt(self, real: str) -> str:
        """A path without links, spelt from `folder` if it lies there."""
        inside = os.path.relpath(real, os.path.realpath(self.folder))
        return real if inside.partition("/")[0] == ".." else os.path.normpath(os.path.join(self.folder, inside))

    def allocation(self) -> Allocation | None:
        path = os.path.join(self.tools, SLURM_FILE)
        return Allocation(**_load(path)) if os.path.exists(path) else None


def label(part: int) -> str:
    """What `mpirun` calls a part. Two parts may have one host, and a host's name may mean nothing at another site."""
    return f"part{part}"


def _load(path: str) -> Any:
    with open(path, encoding="utf-8") as file:
        return json.load(file)

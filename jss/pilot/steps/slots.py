"""Sharing a job's CPUs and GPUs among the steps that run at once.

Each is a byte of a file, which a step locks. So however an `srun` ends, its slots are free again.
"""

from __future__ import annotations

import fcntl
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jss.pilot.steps.job import Job, Refusal
from jss.pilot.steps.layout import Free, Request

_ROW = 1 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_CPUS, _GPUS = 1, 2


class Block(NamedTuple):
    """A step's tasks on one part."""

    part: int
    ranks: range
    gpus: list[int]
    """Their places among the part's."""


class Slots:
    def __init__(self, job: Job) -> None:
        self._shares = job.shares
        self._file = os.open(job.path("slots"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(self._file, fcntl.LOCK_SH, 1, 1)
        except OSError:  # Some cluster filesystems are mounted without locks.
            path = os.path.join(os.environ.get("TMPDIR", "/tmp"), f".muster-slots-{os.fstat(self._file).st_ino}")
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def next_step(self) -> int:
        with self._turn():
            number = int(os.pread(self._file, 20, 0) or 0)
            os.pwrite(self._file, b"%d" % (number + 1), 0)
        return number

    def take(self, request: Request, overlaps: bool, patience: float = math.inf) -> list[Block]:
        """Wait until the step fits beside the others. One that `overlaps` takes nothing from them."""
        deadline, pause = time.monotonic() + patience, _FIRST_PAUSE
        while True:
            with self._turn():
                if blocks := self._try(request, overlaps):
                    return blocks
            if time.monotonic() >= deadline:
                raise Refusal("the job's other steps have the slots; wait for them, or add --overlap")
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def _try(self, request: Request, overlaps: bool) -> list[Block]:
        held = {
            (part, kind): [each for each in range(size) if overlaps or self._lock(part, kind, each)]
            for part in request.parts
            for kind, size in ((_CPUS, self._shares[part].cpus), (_GPUS, self._shares[part].gpus))
        }
        counts = request.place({part: Free(len(held[part, _CPUS]), len(held[part, _GPUS])) for part in request.parts})
        blocks: list[Block] = []
        for part in request.parts:
            needs = request.takes(counts[part], len(counts)) if part in counts else Free(0, 0)
            for kind, needed in ((_CPUS, needs.cpus), (_GPUS, needs.gpus)):
                for spare in held[part, kind][needed:]:
                    fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _offset(part, kind, spare))
            if part in counts:
                first = blocks[-1].ranks.stop if blocks else 0
                blocks.append(Block(part, range(first, first + counts[part]), held[part, _GPUS][: needs.gpus]))
        return blocks

    def _lock(self, part: int, kind: int, place: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _offset(part, kind, place))
        except (BlockingIOError, PermissionError):
            return False
        return True

    @contextmanager
    def _turn(self) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1)


def _offset(part: int, kind: int, place: int) -> int:
    return (2 * part + kind) * _ROW + place

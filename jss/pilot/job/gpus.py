"""Which of the pilot's GPUs a job gets, and the variables that hide the others from it.

A device is known by its place among those that the pilot was given, or, if its batch system named none, among those
of the node that it may use. It is held by binding an abstract socket, which every pilot on the host can see and which
no crash leaves behind.
"""

from __future__ import annotations

import asyncio
import errno
import glob
import hashlib
import os
import socket
import time
from collections.abc import Sequence

from jss.pilot.errors import Fault
from jss.pilot.messages import Run

_CUDA, _HIP, _ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_TIMEOUT = 30.0
"""The JSS counts a device as free once it has given up on a job, which may take a while longer to die."""


def _usable_files(dev: str) -> list[str]:
    """CUDA and ROCr number from 0 the GPUs that a cgroup, or the mode of their files, lets through."""
    files = glob.glob(f"{dev}/nvidia[0-9]*")
    if not files and os.path.exists(f"{dev}/kfd"):
        files = glob.glob(f"{dev}/dri/renderD*")
    return sorted((each for each in files if os.access(each, os.R_OK | os.W_OK)), key=lambda each: (len(each), each))


class Devices:
    def __init__(self, order: Run, site: dict[str, str], spool: str, dev: str = "/dev") -> None:
        self._order = order
        self._held: dict[int, socket.socket] = {}
        given = {
            name: [each for each in site[name].replace(" ", "").split(",") if each]
            for name in (_CUDA, _HIP, _ROCR)
            if name in site
        }
        self._names = [str(place) for place in range(order.gpu_pool)]
        """What each place is called by all the pilots in `_scope`."""
        if order.gpu_sharers:
            self._scope = f"{os.path.dirname(spool)}/{order.gpu_sharers}"
        elif given:
            self._scope = spool
        else:
            self._scope = f"{os.getuid()}@{os.uname().nodename}"
            self._names = list(map(os.path.basename, _usable_files(dev))) or self._names
        places = [str(place) for place in range(len(self._names))]
        visible = max(map(len, given.values()), default=len(places))
        self._cuda = given.get(_CUDA) or places
        # HIP numbers only the devices that ROCr lets through.
        self._hip = given.get(_HIP) or (places if _ROCR in given else self._cuda)
        self._count = min(len(places), visible, len(self._cuda), len(self._hip))

    async def take(self) -> None:
        wanted, deadline = self._order.gpus, time.monotonic() + _TIMEOUT
        while True:
            for place in range(self._count):
                if len(self._held) < wanted and (lock := self._lock(place)):
                    self._held[place] = lock
            if len(self._held) == wanted:
                return
            free = len(self._held)
            self.release()
            if wanted > self._count or time.monotonic() > deadline:
                raise Fault(
                    f"it needs {wanted} of the GPUs on {os.uname().nodename}, where its pilot can see {self._count}"
                    f" and {free} are free; check the site's `gpus` against {_CUDA} there"
                )
            await asyncio.sleep(0.1)

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].close()

    def variables(self) -> dict[str, str]:
        return self._showing(list(self._held))

    def by_rank(self) -> dict[int, dict[str, str]]:
        order, places = self._order, list(self._held)
        first, ranks = sum(order.world[: order.part]), order.world[order.part]
        each = len(places) // ranks
        return {first + rank: self._showing(places[rank * each : (rank + 1) * each]) for rank in range(ranks) if each}

    def _showing(self, places: Sequence[int]) -> dict[str, str]:
        # HIP ignores an empty list.
        hip = ",".join(self._hip[place] for place in places) or "-1"
        return {_CUDA: ",".join(self._cuda[place] for place in places), _HIP: hip}

    def _lock(self, place: int) -> socket.socket | None:
        lock, scope = socket.socket(socket.AF_UNIX), hashlib.sha256(os.fsencode(self._scope)).hexdigest()[:32]
        try:
            lock.bind(f"\0muster-gpu-{scope}-{self._names[place]}")
        except OSError as error:
            lock.close()
            if error.errno != errno.EADDRINUSE:
                raise
            return None
        return lock

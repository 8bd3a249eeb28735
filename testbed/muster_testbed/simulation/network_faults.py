"""How the network treats each message."""

import random
from collections import Counter

from muster_testbed.simulation.loop import Host, Loop

_LONGEST_STALL = 45.0
"""More than either side waits before it gives a connection up."""


class NetworkFaults:
    """`roughness` is the share of messages that meet each kind of mishap."""

    def __init__(self, loop: Loop, chance: random.Random, tally: Counter[str]) -> None:
        self.roughness = 0.0
        self.cut_until: dict[Host, float] = {}
        self.chance = chance
        self._loop = loop
        self._tally = tally

    def brings(self, mishap: str) -> bool:
        if self.chance.random() >= self.roughness:
            return False
        self._tally[mishap] += 1
        return True

    def arrival(self, here: Host, there: Host) -> float:
        """Of what is sent now. Across a cut link it waits, as TCP would try until the link is back."""
        ends = (self.cut_until.get(host, 0) for host in (here, there) if here is not there)
        delay = _LONGEST_STALL * self.chance.random() ** 4 if self.brings("message delayed") else 0
        return max(self._loop.now, *ends, 0) + delay + self.chance.uniform(1e-4, 1e-3 if here is there else 3e-2)

"""Dealing out faults over a span of time. They overlap, as real ones do."""

import random
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event
from typing import TextIO

from jss.pilot.messages import SILENCE
from muster.clock import iso
from muster_testbed.chaos.faults import Fault, Missed, StaysDown

_BRIEF = (0.2, 3.0)
_LONG = (SILENCE + 5, SILENCE + 15)
_LONG_SHARE = 0.2
_TARGET_PATIENCE = 2.0


class FaultSchedule:
    def __init__(self, faults: list[Fault], dice: random.Random, log: TextIO, abandoned: Event) -> None:
        self.counts = Counter({fault.name: 0 for fault in faults})
        self.stayed_down: list[str] = []
        self._faults = faults
        self._dice = dice
        self._log = log
        self._abandoned = abandoned
        self._deck: list[Fault] = []
        self._struck_at = time.monotonic()
        self._raging: dict[str, Future[None]] = {}

    def blow(self, count: int, seconds: float) -> None:
        """Return once so many faults have hit something, and all are over."""
        began, aftermaths = time.monotonic(), []
        moments = sorted(self._dice.uniform(0, seconds) for _ in range(count))
        with ThreadPoolExecutor(64) as pool:
            for moment in moments:
                while not self._abandoned.wait(max(began + moment - time.monotonic(), 0.05)):
                    if aftermath := self._strike(pool, seconds - moment):
                        aftermaths.append(aftermath)
                        break
        for aftermath in aftermaths:
            aftermath.result()

    def _strike(self, pool: ThreadPoolExecutor, time_left: float) -> Future[None] | None:
        """The next fault in the deck that has something to hit. Every kind is dealt before any comes again."""
        for fault in self._deck:
            if any(not self._raging[word].done() for word in fault.occupies if word in self._raging):
                continue
            ongoing = ExitStack()
            try:
                target = ongoing.enter_context(fault.strike(self._dice))
            except Missed:
                continue
            long = fault.may_be_long and time_left > _LONG[1] and self._dice.random() < _LONG_SHARE
            seconds = self._dice.uniform(*_LONG if long else _BRIEF) if fault.lasts else 0
            aftermath = pool.submit(self._see_out, ongoing, seconds)
            self._raging |= dict.fromkeys(fault.occupies, aftermath)
            self._struck_at = time.monotonic()
            self._deck.remove(fault)
            self.counts[fault.name] += 1
            print(f"{iso(time.time())} {fault.name} for {seconds:.1f} s: {target}", file=self._log, flush=True)
            return aftermath
        if not self._deck or time.monotonic() > self._struck_at + _TARGET_PATIENCE:
            self._shuffle()
        return None

    def _shuffle(self) -> None:
        """Those that found nothing to hit stay on top."""
        fresh = [fault for fault in self._faults if fault not in self._deck]
        if self.counts.total():  # The first round has each kind once, so that a short run has them all.
            fresh = [fault for fault in fresh for _ in range(fault.weight)]
        self._deck += self._dice.sample(fresh, len(fresh))

    def _see_out(self, ongoing: ExitStack, seconds: float) -> None:
        try:
            with ongoing:
                self._abandoned.wait(seconds)
        except StaysDown as failure:
            self.stayed_down.append(str(failure))
            self._abandoned.set()

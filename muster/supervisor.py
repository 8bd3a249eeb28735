"""`python -m muster.supervisor`: starts a home's daemons again when they die.

A daemon counts as dead when its lock is free, so one that is only frozen is never started twice. The daemons
start the supervisor whenever its own lock is free, and it exits when no daemon is wanted any more.
It sleeps in the kernel until a lock is released or a SIGHUP says that a `wanted` file has changed.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from muster.backoff import Backoff
from muster.errors import MusterError, describe
from muster.home import Home
from muster.runtime import inheritance, launcher, lock
from muster.runtime.log import LogFile
from muster.runtime.restart_marker import RestartMarker

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_STABLE_AFTER = 10.0
"""A daemon that has run for this long is restarted after the shortest pause."""


class Restarter(threading.Thread):
    """Restarts one daemon for as long as it is wanted."""

    def __init__(self, home: Home, name: str, wakeups: SimpleQueue[None]) -> None:
        super().__init__(name=name, daemon=True)
        self.starting = threading.Lock()
        self.finished = False
        self._home = home
        self._wakeups = wakeups
        self._marker = RestartMarker(home, name)
        self._log_file = LogFile(home.log(name))
        self._backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE, factor=2)

    def run(self) -> None:
        try:
            last_cause = ""
            while self._marker.wanted:
                began = time.monotonic()
                with suppress(OSError):  # A file server's passing fault. `_restart` checks the lock again.
                    lock.wait_for_release(self._home.lock(self.name))
                if not self._marker.wanted:
                    return
                pause, cause = self.next_pause(time.monotonic() - began), self._find_cause()
                if cause != last_cause or pause < _LONGEST_PAUSE:
                    message = f"the {self.name} is down, and is started again in {pause:g} s: {cause}"
                    self._log_file.write("warning", "supervisor", message)
                last_cause = cause
                time.sleep(pause)
                self._restart()
        finally:
            self.finished = True
            self._wakeups.put(None)

    def next_pause(self, uptime: float) -> float:
        if uptime >= _STABLE_AFTER:
            self._backoff.reset()
        return self._backoff.next_pause()

    def _find_cause(self) -> str:
        """A daemon that knows why it ends has recorded the cause. One that crashed may have printed something."""
        printed = self._log_file.collect_stderr()
        if not (cause := self._marker.cause):
            cause = f"it crashed: {printed.splitlines()[0]}" if printed else "it was killed"
            self._marker.set_cause(cause)
        return cause

    def _restart(self) -> None:
        with self.starting:
            try:
                if self._marker.wanted and not lock.holder(self._home.lock(self.name)):
                    launcher.start(self._home, [self.name], again=True)
            except launcher.NotStarted as failure:
                if failure.output.startswith("Traceback"):  # The daemon failed in an import, before it could log.
                    self._log_file.write("error", "stderr", failure.output)
                self._marker.set_cause(failure.output.rpartition("\n")[2] or "it ended as it started")
            except (MusterError, OSError) as error:
                self._marker.set_cause(describe(error))


def supervise(home: Home, name: str) -> None:
    wakeups: SimpleQueue[None] = SimpleQueue()
    signal.signal(signal.SIGHUP, lambda *_: wakeups.put(None))
    path, restarters = home.lock(name), dict[str, Restarter]()
    path.parent.mkdir(mode=0o700, exist_ok=True)  # But not the home, which may just have been deleted.
    if not lock.acquire(path):
        return
    while not lock.lost(path) and (wanted := launcher.wanted(home, name)):
        for daemon in wanted:
            if daemon not in restarters or restarters[daemon].finished:
                restarters[daemon] = Restarter(home, daemon, wakeups)
                restarters[daemon].start()
        wakeups.get()
    for restarter in restarters.values():
        restarter.starting.acquire()  # `muster down` waits for this process, and so for a daemon that is half started.


if __name__ == "__main__" and not os.fork():
    inheritance.reset_process(detached=True)
    supervise(Home(sys.argv[2]), sys.argv[1])

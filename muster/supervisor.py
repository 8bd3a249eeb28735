"""`python -m muster.supervisor`: starts a home's daemons again when they die.

A daemon is dead when its lock is free, so one that is only frozen is never doubled. The daemons in
turn start this process whenever its own lock is free. It leaves when no daemon is wanted any more.
It sleeps in the kernel until a lock is released or a SIGHUP says that a `wanted` file has changed.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from muster.errors import MusterError, describe
from muster.home import Home
from muster.runtime import inheritance, launcher, lock
from muster.runtime.log import LogFile
from muster.runtime.restart_marker import RestartMarker

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_STEADY = 10.0
"""A daemon that has lived for this long is not one that keeps dying."""


def next_pause(last: float, lifetime: float) -> float:
    return _FIRST_PAUSE if lifetime >= _STEADY else min(max(2 * last, _FIRST_PAUSE), _LONGEST_PAUSE)


class Minder(threading.Thread):
    """Keeps one daemon up for as long as it is wanted."""

    def __init__(self, home: Home, name: str, news: SimpleQueue[None]) -> None:
        super().__init__(name=name, daemon=True)
        self.starting = threading.Lock()
        self.finished = False
        self._home = home
        self._news = news
        self._ward = RestartMarker(home, name)
        self._journal = LogFile(home.log(name))

    def run(self) -> None:
        try:
            pause, told = 0.0, ""
            while self._ward.wanted:
                began = time.monotonic()
                with suppress(OSError):  # A file server's bad moment. The start below finds out what is so.
                    lock.outlive(self._home.lock(self.name))
                if not self._ward.wanted:
                    return
                pause, cause = next_pause(pause, time.monotonic() - began), self._inquest()
                if cause != told or pause < _LONGEST_PAUSE:
                    message = f"the {self.name} is down, and is started again in {pause:g} s: {cause}"
                    self._journal.write("warning", "supervisor", message)
                told = cause
                time.sleep(pause)
                self._restart()
        finally:
            self.finished = True
            self._news.put(None)

    def _inquest(self) -> str:
        """A daemon that knows why it ends has noted it. One that crashed may have printed something."""
        printed = self._journal.collect_stderr()
        if not (cause := self._ward.cause):
            cause = f"it crashed: {printed.splitlines()[0]}" if printed else "it was killed"
            self._ward.note(cause)
        return cause

    def _restart(self) -> None:
        with self.starting:
            try:
                if self._ward.wanted and not lock.holder(self._home.lock(self.name)):
                    launcher.start(self._home, [self.name], again=True)
            except launcher.NotStarted as failure:
                if failure.said.startswith("Traceback"):  # It could not even be imported, so it has logged nothing.
                    self._journal.write("error", "stderr", failure.said)
                self._ward.note(failure.said.rpartition("\n")[2] or "it ended as it started")
            except OSError as error:
                self._ward.note(describe(error))
            except MusterError as error:
                self._ward.note(str(error))


def supervise(home: Home, name: str) -> None:
    news: SimpleQueue[None] = SimpleQueue()
    signal.signal(signal.SIGHUP, lambda *_: news.put(None))
    path, minders = home.lock(name), dict[str, Minder]()
    path.parent.mkdir(mode=0o700, exist_ok=True)  # But not the home, which may just have been deleted.
    if not lock.acquire(path):
        return
    while not lock.lost(path) and (wanted := launcher.wanted(home, name)):
        for each in wanted:
            if each not in minders or minders[each].finished:
                minders[each] = Minder(home, each, news)
                minders[each].start()
        news.get()
    for minder in minders.values():
        minder.starting.acquire()  # `muster down` waits for this process, and so for a daemon that is half started.


if __name__ == "__main__" and not os.fork():
    inheritance.shed(detached=True)
    supervise(Home(sys.argv[2]), sys.argv[1])

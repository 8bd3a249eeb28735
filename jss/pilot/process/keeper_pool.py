"""Running programs from the pilot, each under a keeper. Keepers are reused from job to job."""

from __future__ import annotations

import asyncio
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from jss.pilot.process import keeper, tree
from jss.pilot.process.tree import Profile

GRACE = 5.0
"""Seconds between SIGTERM and SIGKILL."""


class Ending(NamedTuple):
    code: int | None
    """Negative for a signal. None if the site ended the program or its keeper, which is no result of the job."""
    complaint: str = ""
    cpu_time: float = 0
    peak_memory: float = 0
    started: bool = True
    """False only if it is certain that the program never ran."""
    write_failure: tuple[int, int] | None = None
    """If some output could not be stored: the errno, and 0 for standard output or 1 for standard error."""
    interruption: str = ""
    """If it was signalled to leave a checkpoint: whether that is `WHOLE` or `TORN`."""


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _no_keeper(cause: str | None) -> Ending:
    return Ending(None, f"cannot start a keeper process for it: {cause}", started=False)


class Process:
    """`ended` is done when the program and all of its descendants are gone."""

    def __init__(self, channel: socket.socket | None) -> None:
        self.ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self.stopped = False
        self.ending: Ending | None = None
        self.on_excess: Callable[[float, str], None] | None = None
        self._channel = channel
        self._calls: deque[asyncio.Future[None]] = deque()

    def stop(self, grace: float = GRACE) -> None:
        if not self.ended.done() and not self.stopped:
            self.stopped = True
            self._ask("stop", grace)

    def renew(self, lease_ends: float) -> None:
        self._ask("lease", lease_ends)

    def signal(self, number: int) -> None:
        self._ask("signal", int(number))

    def bind(self, cpus: tuple[int, ...]) -> None:
        self._ask("bind", cpus)

    def interrupt(self, number: int, grace: float, folder: str, checkpoint: tuple[str, ...]) -> None:
        self._ask("interrupt", (int(number), grace, folder, checkpoint))

    def freeze(self, frozen: bool) -> asyncio.Future[None]:
        return self._call("freeze", frozen)

    def ping(self) -> asyncio.Future[None]:
        """Done when the keeper has answered, or the program has ended."""
        return self._call("ping", 0)

    def _call(self, verb: str, value: object) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self._ask(verb, value):
            self._calls.append(done)
        else:
            done.set_result(None)
        return done

    def on_message(self, verb: str, *words: Any) -> None:
        if verb == "done":
            self._calls.popleft().set_result(None)
        elif verb == "excess" and self.on_excess:
            self.on_excess(*words)
        elif verb == "ended":
            self.ending, self.on_excess = Ending(*words), None
            while self._calls:
                self._calls.popleft().set_result(None)
            if not self.ended.done():
                self.ended.set_result(self.ending)

    def _ask(self, verb: str, value: object) -> bool:
        """Nothing is sent once the program has ended, since its keeper may then be another job's."""
        if not self._channel or self.ended.done() or (self.stopped and verb != "stop"):
            return False
        with suppress(OSError):
            self._channel.sendall(keeper.pack((verb, value)))
        return True


class KeeperPool:
    def __init__(self, spool: str, lock: int) -> None:
        tree.adopt_orphans()
        self.lease_ends = math.inf
        self._spool = spool
        self._lock = lock
        self._inherited = set(tree.descendants())  # What the site's `setup` left running.
        self._keepers: dict[socket.socket, subprocess.Popen[bytes]] = {}
        self._busy: dict[socket.socket, Process] = {}
        self._starting: set[socket.socket] = set()
        """The keepers that have yet to say that they are ready."""
        self._idle = [self._start_keeper()]

    def start(
        self, argv: list[str], environment: dict[str, str], folder: str, streams: list[int], profile: Profile
    ) -> Process:
        request = keeper.pack(("start", argv, environment, folder, tuple(profile), self.lease_ends))
        channel = None
        try:
            channel = self._idle.pop() if self._idle else self._start_keeper()
            sent = socket.send_fds(channel, [request], streams)
            if sent < len(request):
                channel.sendall(request[sent:])
        except OSError as error:
            if channel:  # It is not closed, which a keeper takes for the pilot's end. If it has died, that will show.
                self._idle.insert(0, channel)
            process = Process(None)
            process.on_message("ended", *_no_keeper(error.strerror))
            return process
        process = self._busy[channel] = Process(channel)
        return process

    def renew(self, lease_ends: float) -> None:
        """The keepers enforce the silence limit, so that it holds even while the pilot is stopped."""
        self.lease_ends = lease_ends
        for process in self._busy.values():
            process.renew(lease_ends)

    def close(self) -> None:
        """End every keeper, and with them everything that this pilot started."""
        for channel in self._keepers:
            asyncio.get_running_loop().remove_reader(channel)
            channel.close()
        for process in self._keepers.values():
            process.wait()
        self._kill_orphans(spare=set())
        for running in self._busy.values():
            running.ended.cancel()

    def _start_keeper(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.callback(ours.close)
            self._keepers[ours] = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", sys.argv[0], "keep", self._spool, str(self._lock)],
                stdin=theirs.fileno(),
                pass_fds=[self._lock],
                start_new_session=True,  # So that it outlives a kill of the pilot's process group.
            )
            on_failure.pop_all()
        self._starting.add(ours)
        asyncio.get_running_loop().add_reader(ours, self._on_message, ours)
        return ours

    def _on_message(self, channel: socket.socket) -> None:
        answer, _ = keeper.receive(channel)
        process = self._busy.get(channel)
        if not answer:
            was_ready = channel not in self._starting
            answer = "ended", *(Ending(None, "its keeper process was killed") if was_ready else _no_keeper("it died"))
            self._busy.pop(channel, None)
            self._remove_keeper(channel)
        elif answer[0] == "ready":
            self._starting.remove(channel)
        elif answer[0] == "ended":
            del self._busy[channel]
            self._idle.append(channel)
        if process:
            process.on_message(*answer)

    def _remove_keeper(self, channel: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(channel)
        channel.close()
        self._keepers.pop(channel).wait()
        self._starting.discard(channel)
        if channel in self._idle:
            self._idle.remove(channel)
        self._kill_orphans(spare=self._inherited | {process.pid for process in self._keepers.values()})

    def _kill_orphans(self, spare: set[int]) -> None:
        deadline = time.monotonic() + GRACE
        while (orphans := tree.descendants(spare)) and time.monotonic() < deadline:
            tree.signal_all(orphans, signal.SIGKILL)
            time.sleep(0.005)
            for pid in orphans:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)

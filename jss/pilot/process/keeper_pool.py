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
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jss.pilot.process import tree
from jss.pilot.process.census import Census
from jss.pilot.process.channel import pack, receive, send_with_streams
from jss.pilot.process.tree import Profile

GRACE = 5.0
"""Seconds between SIGTERM and SIGKILL."""
_LARGEST_BATCH = 16
_PACE_IF_BUSY, _PACE_IF_QUIET = (0.1, 0.05), (0.2, 0.007)
"""The usual time between two censuses, and the largest share of a CPU that they take."""
_SHORTEST_PAUSE, _FIRST_PAUSE, _QUIET_AFTER = 0.01, 0.05, 0.5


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
    is_warm: bool = False
    """It was a call, and its interpreter has stayed."""
    value: bytes = b""
    """That of a call, if it is small."""


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _no_keeper(cause: str | None) -> Ending:
    return Ending(None, f"cannot start a keeper process for it: {cause}", started=False)


class Process:
    """`ended` is done when the program and all of its descendants are gone."""

    def __init__(self, channel: socket.socket | None, has_limit: bool = False) -> None:
        self.ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self.stopped = False
        self.ending: Ending | None = None
        self.on_excess: Callable[[float, str], None] | None = None
        self.census = Census(has_limit)
        self.channel = channel
        self._calls: list[asyncio.Future[None]] = []

    def stop(self, grace: float = GRACE) -> None:
        if not self.ended.done() and not self.stopped:
            self.stopped = True
            self._ask("stop", grace)

    def kill(self) -> None:
        """Stop it with no grace, even if it has been given some."""
        if not self.ended.done():
            self.stopped = True
            self._ask("stop", 0)

    def sample(self) -> None:
        self._ask("sample", 0)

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
            self._calls.pop(0).set_result(None)
        elif verb == "excess" and self.on_excess:
            self.on_excess(*words)
        elif verb == "ended":
            self.ending, self.on_excess = Ending(*words), None
            self.census.pids, self.census.resident = [], 0
            while self._calls:
                self._calls.pop(0).set_result(None)
            if not self.ended.done():
                self.ended.set_result(self.ending)

    def _ask(self, verb: str, value: object) -> bool:
        """Nothing is sent once the program has ended, since its keeper may then be another job's."""
        if not self.channel or self.ended.done() or (self.stopped and verb != "stop"):
            return False
        with suppress(OSError):
            self.channel.sendall(pack((verb, value)))
        return True


@dataclass
class _Keeper:
    first: subprocess.Popen[bytes]
    """The first of its batch, which leads the session of them all."""
    pid: int = 0
    """Known once it is ready."""
    resident: float = 0
    profile: Profile = field(default_factory=Profile)
    """Of its latest job."""
    software: ExitStack = field(default_factory=ExitStack)
    """Releases what its interpreter runs in."""


class KeeperPool:
    """`on_census` is given the resident megabytes of each process that is no job's, by its id.

    It returns in how many seconds it would like the next census, at the latest.
    """

    def __init__(
        self,
        spool: str,
        lock: int,
        slots: int,
        on_census: Callable[[dict[int, float]], Awaitable[float]],
        memory: int | None = None,
    ) -> None:
        tree.adopt_orphans()
        self.lease_ends = math.inf
        self._spool = spool
        self._lock = lock
        self._slots = slots
        self._memory = memory or math.inf
        self._on_census = on_census
        self._inherited = set(tree.descendants())  # What the site's `setup` left running.
        self._keepers: dict[socket.socket, _Keeper] = {}
        self._busy: dict[socket.socket, Process] = {}
        self._idle: list[socket.socket] = []
        self._warm: dict[socket.socket, Profile] = {}
        """The idle keepers that have an interpreter, with its last call, the oldest first. They are not in `_idle`."""
        self._watch: asyncio.Future[None] | None = None
        self._start_keepers()

    def start(
        self, argv: list[str], environment: dict[str, str], folder: str, streams: list[int], profile: Profile
    ) -> Process:
        request = ("start", argv, environment, folder, tuple(profile), self.lease_ends)
        channel = None
        try:
            if not (channel := self._take_warm(profile) if self._warm else None):
                if not self._idle:
                    self._start_keepers()
                channel = self._idle.pop()
            send_with_streams(channel, request, streams)
        except OSError as error:
            if channel:  # It is not closed, which a keeper takes for the pilot's end. If it has died, that will show.
                self._idle.insert(0, channel)
            process = Process(None)
            process.on_message("ended", *_no_keeper(error.strerror))
            return process
        process = self._busy[channel] = Process(channel, has_limit=bool(profile.memory))
        self._keepers[channel].profile = profile
        if not self._watch or self._watch.done():
            self._watch = asyncio.ensure_future(self._watch_memory())
        return process

    def _take_warm(self, profile: Profile) -> socket.socket | None:
        """A keeper whose interpreter suits the job, if any. Idle ones may stay only in shares that no job has."""
        name = profile.call and profile.call[0]
        suitable = [channel for channel, last in self._warm.items() if last.call and last.call[0] == name]
        if suitable:
            chosen = next((each for each in reversed(suitable) if self._warm[each].cpus == profile.cpus), suitable[-1])
            if self._warm.pop(chosen).share == profile.share:
                return chosen
        shares = [profile.share, *(self._keepers[each].profile.share for each in (*self._busy, *self._warm))]
        cpus, memory = map(sum, zip(*shares))
        while self._warm and (cpus > self._slots or memory > self._memory):
            share = self._warm.pop(channel := next(iter(self._warm))).share
            cpus, memory = cpus - share[0], memory - share[1]
            with suppress(OSError):
                channel.sendall(pack(("retire", 0)))
            self._keepers[channel].software.close()
            self._idle.append(channel)
        return chosen if suitable else None

    def hold_for(self, process: Process, software: ExitStack) -> None:
        """Take over a call's hold on its environment or its image, for as long as its interpreter stays."""
        if (channel := process.channel) in self._warm:
            self._keepers[channel].software.close()
            self._keepers[channel].software = software.pop_all()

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
        for each in self._keepers.values():
            _await_exit(each)
        if self._watch:
            self._watch.cancel()
        self._kill_orphans(spare=set())
        for running in self._busy.values():
            running.ended.cancel()

    async def _watch_memory(self) -> None:
        pause, changed_at = _FIRST_PAUSE, time.monotonic()
        while self._busy:
            await asyncio.sleep(pause)
            if not self._busy:
                return
            began = time.thread_time()
            changed_at = time.monotonic() if self._take_census() else changed_at
            own = {each.pid: each.resident for each in self._keepers.values() if each.pid}
            others = {pid: size for pid in (os.getpid(), *self._inherited) if (size := _resident(pid))}
            self._inherited &= others.keys()
            usual, share = _PACE_IF_BUSY if time.monotonic() - changed_at < _QUIET_AFTER else _PACE_IF_QUIET
            affordable = (time.thread_time() - began) / share
            pause = max(min(usual, await self._on_census(own | others)), affordable, _SHORTEST_PAUSE)

    def _take_census(self) -> bool:
        """Returns whether any job's memory has changed."""
        walk, has_changed = tree.walker(), False
        for channel, process in self._busy.items():
            if (own := self._keepers[channel]).pid and process.census.take(own.pid, walk):
                own.resident, has_changed = _resident(own.pid), True
            if process.census.claim_sample():
                process.sample()
        return has_changed

    def _start_keepers(self) -> None:
        """A batch at most doubles their number, and goes beyond one for each slot only by one."""
        count = max(min(len(self._keepers), self._slots - len(self._keepers), _LARGEST_BATCH), 1)
        with ExitStack() as always, ExitStack() as on_failure:
            channels, descriptors = [], [self._lock]
            for _ in range(count):
                ours, theirs = socket.socketpair()
                channels.append(on_failure.enter_context(ours))
                descriptors.append(always.enter_context(theirs).fileno())
            first = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", sys.argv[0], "keep", self._spool, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # So that they outlive a kill of the pilot's process group.
            )
            on_failure.pop_all()
        for channel in reversed(channels):
            self._keepers[channel] = _Keeper(first)
            self._idle.append(channel)
            asyncio.get_running_loop().add_reader(channel, self._on_message, channel)

    def _on_message(self, channel: socket.socket) -> None:
        answer, _ = receive(channel)
        process = self._busy.get(channel)
        if not answer:
            was_ready = self._keepers[channel].pid
            answer = "ended", *(Ending(None, "its keeper process was killed") if was_ready else _no_keeper("it died"))
            self._busy.pop(channel, None)
            self._remove_keeper(channel)
        elif answer[0] == "ready":
            own = self._keepers[channel]
            own.pid, own.resident = answer[1], _resident(answer[1])
        elif answer[0] == "ended":
            del self._busy[channel]
            if Ending(*answer[1:]).is_warm:
                self._warm[channel] = self._keepers[channel].profile
            else:
                self._keepers[channel].software.close()
                self._idle.append(channel)
        if process:
            process.on_message(*answer)

    def _remove_keeper(self, channel: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(channel)
        channel.close()
        self._keepers[channel].software.close()
        self._warm.pop(channel, None)
        _await_exit(self._keepers.pop(channel))
        if channel in self._idle:
            self._idle.remove(channel)
        sessions = {each.first.pid for each in self._keepers.values()}
        keepers = {each.pid for each in tree.tree() if each.session in sessions and not each.zombie}
        self._kill_orphans(spare=self._inherited | keepers)

    def _kill_orphans(self, spare: set[int]) -> None:
        deadline = time.monotonic() + GRACE
        while (orphans := tree.descendants(spare)) and time.monotonic() < deadline:
            tree.signal_all(orphans, signal.SIGKILL)
            time.sleep(0.005)
            for pid in orphans:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)


def _resident(pid: int) -> float:
    return found.resident if (found := tree.entry(pid)) else 0


def _await_exit(gone: _Keeper) -> None:
    """One that never became ready has run nothing, and is left to be killed as an orphan."""
    if gone.pid == gone.first.pid:
        gone.first.wait()
    elif gone.pid:
        with suppress(ChildProcessError):
            os.waitpid(gone.pid, 0)

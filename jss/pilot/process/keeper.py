"""A keeper: a small process that runs one program at a time and answers for its whole tree.

As the subreaper of a single job it knows that every descendant is that job's, whatever the job
does to hide. It reports only when none is left. If the pilot dies it ends the tree and exits.

Keepers are started in batches, as forks of the first, with which they share most of their memory.

Each has a socket to the pilot. Requests are `("start", argv, environment, folder, profile, lease_ends)`
with three descriptors, `("freeze", frozen)`, `("signal", number)`, `("lease", lease_ends)`,
`("interrupt", (number, grace, folder, checkpoint))`, `("bind", cpus)`, `("sample", 0)`, `("ping", 0)` and
`("stop", grace)`, which may be repeated with less.
It first sends `("ready", pid)`. While the program runs it copies its output, answers a freeze or ping with `("done",)`,
and may send `("excess", megabytes, rank)`. Each start is answered last by `("ended", ...)`, with an `Ending`'s fields.

A call's interpreter may stay after its end, until `("retire", 0)` or the start of a job that it does not suit.
"""

from __future__ import annotations

import errno
import gc
import math
import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import Any

from jss.pilot.job import temporary
from jss.pilot.job.streams import Copier
from jss.pilot.process import tree
from jss.pilot.process.channel import pack, receive
from jss.pilot.process.container_processes import HeldRuntime, programs
from jss.pilot.process.interpreter import Interpreter
from jss.pilot.process.meter import Meter
from jss.pilot.process.orphans import ProgramRecord
from jss.pilot.process.spawning import explain, redirections, spawn
from jss.pilot.process.tree import Profile

LAPSED = "it was stopped, as its pilot was out of touch for longer than the site's `lease`"
ORPHAN_GRACE = 1.0
_SIGNAL_RETRY = 0.05
_FILTER_TIMEOUT = 5.0
_FREEZE_AFTER = 1.0
"""An interpreter that has had no call for so long is stopped, as its threads would run outside any share."""
_SETTLE, _SETTLE_STEP = 0.5, 0.005


def main(spool: str, lock: int, channels: list[int]) -> None:
    # Holding the spool's lock tells a collector that a job may still be alive here.
    os.set_inheritable(lock, False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Jobs inherit it.
    temporary_prefix = temporary.noted_prefix(spool)
    tree.shed_memory()
    own = _multiply(channels)
    for other in channels:
        if other != own:
            os.close(other)
    os.set_inheritable(own, False)
    tree.adopt_orphans()
    Keeper(socket.socket(fileno=own), ProgramRecord(spool)).serve()
    temporary.remove_all(temporary_prefix)  # The pilot may have been killed.


def _multiply(channels: list[int]) -> int:
    """Become one process for each channel, as far as the node allows, and return this one's.

    The forks' parent exits, which makes them the pilot's children.
    """
    gc.freeze()  # A collection would write to every shared page.
    with suppress(OSError):
        if channels[1:] and (parent := os.fork()):
            os.waitpid(parent, 0)
        elif channels[1:]:
            parent = os.getpid()
            with suppress(OSError):
                for channel in channels[1:]:
                    if not os.fork():
                        while os.getppid() == parent:
                            time.sleep(_SETTLE_STEP)
                        return channel
            os._exit(0)
    return channels[0]


class Keeper:
    def __init__(self, pilot: socket.socket, record: ProgramRecord) -> None:
        self._pilot = pilot
        self._record = record
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._note_eviction)
        self._fault = ""
        """Why the program's end is no result of the job."""
        self._lease_ends = math.inf
        self._program = 0
        self._has_children = False
        self._code: int | None = None
        self._profile = Profile()
        self._meter = Meter(self._profile)
        self._copier = Copier([])
        self._excess_told = False
        self._frozen: list[int] | None = None
        self._signals: list[int] = []
        self._verdict = ""
        self._interpreter: Interpreter | None = None

    def _note_eviction(self, *_: object) -> None:
        """A batch system signals all of a pilot's processes at once. How the job then ends is not its result."""
        self._fault = "the site ended it"

    def serve(self) -> None:
        self._tell("ready", os.getpid())
        while True:
            if self._interpreter and not (self._frozen or select.select([self._pilot], (), (), _FREEZE_AFTER)[0]):
                self._freeze(True)
            request, descriptors = receive(self._pilot)
            if request is None:
                self._retire()
                return
            if request[0] == "retire":
                self._retire()
            elif request[0] == "start":  # Any other request crossed our answer, and has no program left to act on.
                self._serve_job(request[1], request[2], request[3], Profile(*request[4]), request[5], descriptors)

    def _serve_job(
        self,
        argv: list[str],
        variables: dict[str, str],
        folder: str,
        profile: Profile,
        lease: float,
        streams: list[int],
    ) -> None:
        if self._interpreter and not (self._interpreter.suits(profile) and self._is_able(lease, streams)):
            self._retire()
        self._profile, self._lease_ends = profile, lease
        meter = self._meter = Meter(profile)
        self._excess_told, self._signals, self._verdict, refusal = False, [], "", None
        if self._interpreter:
            self._freeze(False)
            self._copier.redirect(streams)
        else:
            self._copier, self._frozen = Copier(streams), None
            refusal = self._start(argv, variables, folder, streams)
        if self._interpreter and not refusal:
            self._profile = self._interpreter.call(profile, variables, folder)
        answer = refusal or self._run(streams[0])
        value = self._interpreter.answer.value if self._interpreter and self._interpreter.answer else b""
        if self._interpreter and (refusal or not self._has_children):
            self._interpreter.close()
            self._interpreter = None
        self._copier.close(keep_pipes=bool(self._interpreter))
        meter.close()
        self._tell_excess()
        used, is_warm = (meter.cpu_time, meter.peak), bool(self._interpreter)
        self._tell("ended", *answer, *used, not refusal, self._copier.failure, self._verdict, is_warm, value)

    def _is_able(self, lease_ends: float, streams: list[int]) -> bool:
        """Whether the interpreter is as it was left, and a job could be started now."""
        self._reap()
        return self._code is None and not self._fault and len(streams) == 3 and time.monotonic() < lease_ends

    def _retire(self) -> None:
        """End the interpreter, if one has stayed. It has no job whose results it could still be saving."""
        if self._interpreter:
            while self._reap():
                tree.signal_all(tree.descendants(), signal.SIGKILL)
                time.sleep(_SETTLE_STEP)
            self._interpreter.close()
            self._copier.close()
            self._record.clear()
            self._interpreter = None

    def _tell(self, *message: object) -> None:
        try:
            self._pilot.sendall(pack(message))
        except OSError:  # If the pilot has gone, the next read shows it.
            return

    def _tell_excess(self) -> None:
        if self._meter.exceeded and not self._excess_told:
            self._excess_told = True
            self._tell("excess", *self._meter.highest)

    def _start(
        self, argv: list[str], environment: dict[str, str], folder: str, streams: list[int]
    ) -> tuple[int | None, str] | None:
        """Start the program, or return the exit code and the complaint of one that cannot be started."""
        self._fault, self._code, profile = "", None, self._profile
        if time.monotonic() >= self._lease_ends:
            return None, LAPSED
        if len(streams) < 3:  # The kernel drops those that we have no room for.
            return explain(argv[0], OSError(errno.EMFILE, os.strerror(errno.EMFILE)))
        try:
            actions = redirections(self._copier.open(), os.isatty(streams[0]))
            if profile.call:
                self._interpreter = Interpreter(profile, environment)
                actions.append(self._interpreter.action)
            os.chdir(folder)
        except OSError as error:
            return None, f"cannot run {argv[0]} in {folder}: {error.strerror}"
        except ValueError as error:
            return explain(argv[0], error)
        if profile.cpus:
            with suppress(OSError):  # The batch system has taken them away since.
                os.sched_setaffinity(0, profile.cpus)
        try:
            self._program = spawn(argv, environment, actions, profile.umask, profile.limits, profile.as_shell)
        except (OSError, ValueError) as error:
            return explain(argv[0], error) if os.path.isdir(folder) else (None, f"its folder, {folder}, has gone")
        self._has_children = True
        self._record.note(self._program)
        return None

    def _run(self, stdin: int) -> tuple[int | None, str]:
        grace = self._watch()
        if (interpreter := self._interpreter) and self._may_stay(interpreter):
            return interpreter.conclude(self._meter, None)
        if self._has_children and self._reap():
            ended_by_itself = self._code is not None and not self._fault
            warned = self._await_filters(stdin) if ended_by_itself and not self._profile.rank_variable else []
            self._end_tree(min(grace, self._lease_ends - time.monotonic() + ORPHAN_GRACE), os.isatty(stdin), warned)
        self._record.clear()
        assert self._code is not None
        result = interpreter.conclude(self._meter, self._code) if interpreter else (self._code, "")
        return (None, self._fault) if self._fault else result

    def _may_stay(self, interpreter: Interpreter) -> bool:
        is_sound = self._code is None and not (self._fault or self._signals or self._meter.exceeded)
        return is_sound and interpreter.can_go_on and not self._copier.failure

    def _watch(self) -> float:
        """Wait for the program to end or be stopped; returns the grace for whatever still runs."""
        pilot, interpreter = self._pilot.fileno(), self._interpreter
        while self._code is None:
            ready = self._wait(self._timeout(), pilot, *(interpreter.descriptors if interpreter else ()))
            if interpreter and interpreter.read(ready):
                break
            if pilot in ready:
                request, _ = receive(self._pilot)
                if not request or request[0] == "stop":
                    return float(request[1]) if request else ORPHAN_GRACE
                if request[0] == "interrupt":
                    return self._interrupt(*request[1])
                if request[0] == "ping":  # After a stall, the answer must not overtake the news of an end.
                    self._reap()
                    if self._code is not None:
                        break
                self._handle(*request)
            if self._wakeup in ready:
                self._reap()
            # A renewal may be waiting to be read, if the keeper itself was held up.
            if self._code is None and pilot not in ready and time.monotonic() >= self._lease_ends:
                self._fault = LAPSED
                break
            if self._frozen is None and self._code is None:
                self._signal_and_sample()
        return ORPHAN_GRACE

    def _interrupt(self, number: int, grace: float, folder: str, checkpoint: tuple[str, ...]) -> float:
        """Wait for the whole tree: a script may end at once, while the program that it started is still saving.

        SIGTERM goes to every process, as when a job is stopped. Returns the grace for whatever still runs.
        """
        from jss.pilot.process.interruption import Interruption  # Most keepers never need it.

        def targets() -> list[int]:
            is_for_all = number == signal.SIGTERM and not self._profile.rank_variable
            return runtime.jobs_own() if is_for_all else programs(self._program, self._profile)

        runtime = HeldRuntime(self._program, self._profile.container)
        interruption = Interruption(number, grace, folder, checkpoint, targets)
        while self._reap() and (interruption.verdict or self._code is None):
            interruption.advance()
            runtime.release_if_alone()
            has_request = self._pilot.fileno() in self._wait(_SIGNAL_RETRY, self._pilot.fileno())
            request = (receive(self._pilot)[0] or ("stop",)) if has_request else ()
            if request[:1] == ("stop",) or time.monotonic() >= self._lease_ends:
                self._fault = self._fault or ("" if request else LAPSED)
                interruption.cut_short()
                break
            if request:
                self._handle(*request)
        self._verdict = interruption.verdict
        return ORPHAN_GRACE

    def _wait(self, timeout: float | None, *others: int) -> list[int]:
        """Wait for a signal, for output, which is copied, or for one of the `others`. Returns those that are ready."""
        ready = select.select([self._wakeup, *self._copier.pipes, *others], [], [], timeout)[0]
        for descriptor in ready:
            if descriptor == self._wakeup:
                os.read(self._wakeup, 256)
            elif descriptor in self._copier.pipes:
                self._copier.copy(descriptor)
        return ready

    def _timeout(self) -> float | None:
        due = self._lease_ends
        if self._frozen is None:
            due = min(due, time.monotonic() + _SIGNAL_RETRY if self._signals else self._meter.due)
        return None if due == math.inf else max(due - time.monotonic(), 0)

    def _handle(self, verb: str, value: Any) -> None:
        if verb == "freeze":
            self._freeze(bool(value))
            self._tell("done")
        elif verb == "ping":
            self._tell("done")
        elif verb == "lease":
            self._lease_ends = value
        elif verb == "sample":
            self._meter.request()
        elif verb == "bind":
            tree.move(self._profile.cpus, value)
            self._profile = self._profile._replace(cpus=value)
        else:
            self._signals.append(value)
            if value == signal.SIGKILL:  # Any other waits until the job is resumed.
                self._freeze(False)

    def _freeze(self, frozen: bool) -> None:
        if frozen:
            self._frozen = (self._frozen or []) + tree.freeze()
        elif self._frozen is not None:
            tree.thaw(self._frozen)
            self._frozen = None

    def _signal_and_sample(self) -> None:
        if self._signals and (targets := programs(self._program, self._profile)):
            while self._signals:
                tree.signal_all(targets, self._signals.pop(0))
        if time.monotonic() >= self._meter.due:
            self._meter.sample()
            self._tell_excess()

    def _await_filters(self, stdin: int) -> list[int]:
        """Let what still reads a pipe, as after `exec > >(tee log)`, finish. Returns the others, which were warned."""
        settled = time.monotonic() + _SETTLE
        # One that was only just forked has yet to take up its input.
        while any(each.state in "RD" for each in tree.tree()) and time.monotonic() < settled:
            self._wait(_SETTLE_STEP)
        filters = tree.filters(stdin)
        if not filters:
            return []
        others = [pid for pid in tree.descendants() if pid not in filters]
        tree.signal_all(others, signal.SIGTERM)
        deadline = min(time.monotonic() + _FILTER_TIMEOUT, self._lease_ends)
        while self._reap() and (left := deadline - time.monotonic()) > 0:
            if self._wakeup in self._wait(left) and not tree.filters(stdin):
                break
        return others

    def _end_tree(self, grace: float, has_terminal: bool, warned: list[int]) -> None:
        runtime = HeldRuntime(self._program, self._profile.container)
        everyone = runtime.jobs_own()
        tree.signal_all([pid for pid in everyone if pid not in warned], signal.SIGTERM)
        if has_terminal:  # A shell at its prompt heeds nothing else.
            tree.signal_all(everyone, signal.SIGHUP)
        tree.signal_all([*runtime.pids.difference(runtime.stopped), *everyone], signal.SIGCONT)
        deadline, pilot = time.monotonic() + grace, [self._pilot.fileno()]
        while self._reap():
            if time.monotonic() >= deadline:
                tree.signal_all(tree.descendants(), signal.SIGKILL)
            runtime.release_if_alone()
            pause = _SIGNAL_RETRY if runtime.stopped else max(deadline - time.monotonic(), _SIGNAL_RETRY)
            if self._pilot.fileno() in self._wait(pause, *pilot):
                request, _ = receive(self._pilot)
                if not request:
                    pilot.clear()
                elif request[0] == "stop":
                    deadline = min(deadline, time.monotonic() + request[1])

    def _reap(self) -> bool:
        """Reap the children that have ended. Returns whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                return False
            if not pid:
                return True
            self._meter.count(usage)
            if pid == self._program:
                self._code = os.waitstatus_to_exitcode(status)

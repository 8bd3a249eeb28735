"""What every daemon's process does: detach, lock its folder, log, serve, and stop on a signal."""

import argparse
import asyncio
import faulthandler
import gc
import logging
import os
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from subprocess import Popen
from typing import Any, NoReturn

from muster.errors import ConfigError, MusterError, describe
from muster.home import SHARED_BROKER, Home
from muster.runtime import faults, inheritance, launcher, lock
from muster.runtime.log import LogFile
from muster.runtime.log_handler import LogHandler
from muster.runtime.restart_marker import RestartMarker
from muster.storage import database

log = logging.getLogger("daemon")

_LOCK_INTERVAL = 1.0
_LAST_SECONDS = 5
_GARBAGE = 10_000
_STEADY, _FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 0.25, 4.0
"""A daemon that meets one fault soon after another, with no job to blame, pauses before it starts again."""


class Background:
    """What a daemon needs when it has no terminal and no systemd: a place for stderr, and a supervisor."""

    def __init__(self, home: Home, name: str, journal: LogFile, again: bool) -> None:
        self._home = home
        self._name = name
        self._journal = journal
        self._again = again
        self._ward = RestartMarker(home, name)
        self._summoned: Popen[bytes] | None = None

    def enter(self) -> None:
        if self._again:
            self._ward.note("")
        else:
            try:
                self._ward.enrol()
            except OSError as error:
                log.warning("this daemon may not be restarted if it dies: %s", describe(error))
        self._keep_supervised(news=True)
        with suppress(BrokenPipeError):
            os.write(1, launcher.READY.encode())
        self._journal.capture_stderr()

    def tend(self) -> None:
        self._journal.collect_stderr()
        self._keep_supervised()

    def _keep_supervised(self, news: bool = False) -> None:
        if self._summoned and self._summoned.poll() is None:
            return
        with suppress(OSError):  # Tried again at the next turn.
            if self._ward.wanted:
                self._summoned = launcher.summon_supervisor(self._home, self._name, news)


class Lifecycle:
    """A daemon's hold on its own process."""

    def __init__(self, home: Home, name: str, background: Background | None = None) -> None:
        self.home = home
        self.folder = home.folder(name)
        self.has_served = False
        self._name = name
        self._background = background
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        """Tell the starter that requests are welcome, and return on SIGTERM or SIGINT, or once the lock is lost."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        if self._background:
            self._background.enter()
        log.info("the %s serves, as pid %d", self._name, os.getpid())
        self.has_served = True
        gc.freeze()
        gc.enable()
        self.spawn(self._watch_lock())
        await self._over

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something in the background. If it fails, so does the daemon."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def fail(self, error: BaseException) -> None:
        """Stop serving. Memory may now differ from the disk, and the disk is right: a restart reads it again."""
        if not self._over.done():
            self._over.set_exception(error)

    async def _watch_lock(self) -> None:
        """Without its lock file no command can find this daemon to stop it, and the next would start a rival."""
        path = self.home.lock(self._name)
        while not lock.lost(path):
            if self._background:
                self._background.tend()
            await asyncio.sleep(_LOCK_INTERVAL)
        log.warning("stopping, because %s was deleted or replaced", path)
        signal.alarm(_LAST_SECONDS)  # An orderly end may wait for what went with the home.
        self._stop()

    def _stop(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)


def options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--home", help="the folder of state and settings (default: $MUSTER_HOME or ~/.muster)")
    parser.add_argument("--detach", action="store_true", help="go into the background, and be restarted if it dies")
    parser.add_argument("--again", action="store_true", help="do nothing if it has been stopped on purpose")
    parser.add_argument("--replace", action="store_true", help="first stop the one that is running")
    parser.add_argument("--resume", nargs=2, help=argparse.SUPPRESS)  # The lock's descriptor, and the last pause.
    return parser


def run(
    name: str,
    arguments: argparse.Namespace,
    main: Callable[[Lifecycle], Coroutine[Any, Any, None]],
    blame: faults.Blame = lambda arguments: None,
) -> NoReturn:
    if arguments.detach and not arguments.resume and os.fork():
        os._exit(0)
    home, began = Home(arguments.home), time.monotonic()
    journal = LogFile(home.log(name))
    lifecycle: Lifecycle | None = None

    async def live() -> None:
        nonlocal lifecycle
        lifecycle = Lifecycle(
            home, name, Background(home, name, journal, arguments.again) if arguments.detach else None
        )
        await main(lifecycle)

    try:
        lock.require_linux()
        inheritance.shed(detached=arguments.detach)
        if not _take_office(home, name, arguments):
            print(launcher.READY if arguments.detach else f"the settings call for no {name}")
            sys.exit(0)
    except (MusterError, OSError) as error:
        sys.exit(_cause(error, home, name))
    journal.collect_stderr()
    handler = LogHandler(journal, echo=not arguments.detach)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    faulthandler.enable()
    gc.disable()  # Until it serves: all that it loads, it keeps.
    gc.set_threshold(_GARBAGE)
    try:
        asyncio.run(live())
    except Exception as error:
        fault = faults.behind(error)
        blamed = fault and _note_blame(home, name, fault, blame)
        # One that cannot start, and has no job to blame, would only meet the fault again.
        if blamed or (fault and lifecycle and lifecycle.has_served):
            log.error("the %s starts again from its database: %r", name, fault, exc_info=fault)
            recurs = arguments.resume and not blamed and time.monotonic() - began < _STEADY
            pause = min(2 * float(arguments.resume[1]) or _FIRST_PAUSE, _LONGEST_PAUSE) if recurs else 0
            _start_again(home, name, journal, pause)
        cause, handler.echo = _cause(fault or error, home, name), False
        log.error("the %s ends: %s", name, cause, exc_info=fault)
        RestartMarker(home, name).note(cause)
        sys.unraisablehook = lambda _: None  # Transports that outlive their loop would bury the cause in the log.
        sys.exit(1 if journal.capturing else cause)
    log.info("the %s has stopped", name)
    sys.exit(0)


def _note_blame(home: Home, name: str, fault: BaseException, blame: faults.Blame) -> bool:
    """Returns whether the next start will differ, as it ends a job that this one did not."""
    try:
        if job := blame(faults.arguments_at(fault)):
            is_new = job not in faults.noted(home.path / name)
            faults.note(home.path / name, job, fault)
            return is_new
    except Exception:  # It looks at memory that is half changed.
        log.exception("cannot tell which job is at fault")
    return False


def _start_again(home: Home, name: str, journal: LogFile, pause: float) -> NoReturn:
    """In the same process and with the lock held, so that neither a supervisor nor a terminal sees an end."""
    database.close_all()
    time.sleep(pause)
    words = [*sys.orig_argv[1:], "--resume", str(lock.keep_through_exec(home.lock(name))), str(pause)]
    if sys.orig_argv[-3:-2] == ["--resume"]:
        del words[-6:-3]
    if journal.capturing:  # Nobody waits to hear that it is ready, and `muster down` may have come meanwhile.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        words[-3:-3] = [] if "--again" in words else ["--again"]
    os.execv(sys.executable, [sys.executable, *words])


def _take_office(home: Home, name: str, arguments: argparse.Namespace) -> bool:
    """Take the lock, unless this process turns out not to be needed."""
    marker = RestartMarker(home, name)
    if arguments.again and not marker.wanted:
        return False
    marker.refuse_if_unseen()
    if (arguments.again or arguments.replace) and name != SHARED_BROKER:
        with suppress(ConfigError):
            if name not in launcher.called_for(home):
                marker.dismiss()
                return False
    if arguments.replace and not arguments.resume:
        launcher.stop(home, [name])
    home.folder(name).chmod(0o700)
    if not lock.acquire(home.lock(name), int(arguments.resume[0]) if arguments.resume else None):
        if not arguments.detach:
            raise MusterError(f"a {name} already runs in {home.path}")
        return False  # Two started it at once, and the other was first.
    # Asked again with the lock held: `muster down` either finds the lock taken, or has dismissed it by now.
    return not arguments.again or marker.wanted


def _cause(error: BaseException, home: Home, name: str) -> str:
    if isinstance(error, sqlite3.Error) and faults.is_of_the_disk(error):
        return f"{home.path / name}: {database.explain(error)}"
    if isinstance(error, MusterError):
        return str(error)
    return describe(error) if isinstance(error, OSError) else f"internal error: {error!r}; see {home.log(name)}"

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
_EXIT_TIMEOUT = 5
_GC_THRESHOLD = 50_000
_STABLE_AFTER, _FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 0.25, 4.0
"""A daemon that meets one fault soon after another, with no job to blame, pauses before it starts again."""


class Detached:
    """What a daemon needs when it has no terminal and no systemd: a file for stderr, and a supervisor."""

    def __init__(self, home: Home, name: str, log_file: LogFile, is_restart: bool) -> None:
        self._home = home
        self._name = name
        self._log_file = log_file
        self._is_restart = is_restart
        self._marker = RestartMarker(home, name)
        self._starting_supervisor: Popen[bytes] | None = None

    def report_ready(self) -> None:
        if self._is_restart:
            self._marker.set_cause("")
        else:
            try:
                self._marker.create()
            except OSError as error:
                log.warning("this daemon may not be restarted if it dies: %s", describe(error))
        self._ensure_supervisor(wake=True)
        with suppress(BrokenPipeError):
            os.write(1, launcher.READY.encode())
        self._log_file.capture_stderr()

    def poll(self) -> None:
        self._log_file.collect_stderr()
        self._ensure_supervisor()

    def _ensure_supervisor(self, wake: bool = False) -> None:
        if self._starting_supervisor and self._starting_supervisor.poll() is None:
            return
        with suppress(OSError):  # The next `poll` tries again.
            if self._marker.wanted:
                self._starting_supervisor = launcher.ensure_supervisor(self._home, self._name, wake)


class Lifecycle:
    """Lets a daemon's code start serving, run background tasks, and end the process."""

    def __init__(self, home: Home, name: str, detached: Detached | None = None) -> None:
        self.home = home
        self.folder = home.folder(name)
        self.has_served = False
        self._name = name
        self._detached = detached
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        """Report that the daemon is ready, and return on SIGTERM or SIGINT, or once the lock is lost."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        log.info("the %s serves, as pid %d", self._name, os.getpid())
        if self._detached:
            self._detached.report_ready()
        self.has_served = True
        gc.freeze()
        gc.enable()
        self.spawn(self._watch_lock())
        await self._stopped

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a task in the background. If the task fails, so does the daemon."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def fail(self, error: BaseException) -> None:
        """Stop serving. Memory may now differ from the disk, and the disk is right: a restart reads it again."""
        if not self._stopped.done():
            self._stopped.set_exception(error)

    async def _watch_lock(self) -> None:
        """Without its lock file, no command could find this daemon to stop it, and one would start a second."""
        path = self.home.lock(self._name)
        while not lock.lost(path):
            if self._detached:
                self._detached.poll()
            await asyncio.sleep(_LOCK_INTERVAL)
        log.warning("stopping, because %s was deleted or replaced", path)
        signal.alarm(_EXIT_TIMEOUT)  # An orderly stop may hang on something that was deleted with the home.
        self._stop()

    def _stop(self) -> None:
        if not self._stopped.done():
            self._stopped.set_result(None)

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
    """Run `main` as the daemon `name`. After a fault in the code, start again as `faults` describes."""
    if arguments.detach and not arguments.resume and os.fork():
        os._exit(0)
    home, began = Home(arguments.home), time.monotonic()
    os.environ["MUSTER_HOME"] = str(home.path)  # So that `Home()` is the daemon's own, and not its starter's.
    log_file = LogFile(home.log(name))
    lifecycle: Lifecycle | None = None

    async def start() -> None:
        nonlocal lifecycle
        detached = Detached(home, name, log_file, arguments.again) if arguments.detach else None
        lifecycle = Lifecycle(home, name, detached)
        try:
            await main(lifecycle)
        except Exception as error:
            _limit_teardown(error)
            raise

    try:
        lock.require_linux()
        inheritance.reset_process(detached=arguments.detach)
        if not _lock_if_needed(home, name, arguments):
            print(launcher.READY if arguments.detach else f"the settings call for no {name}")
            sys.exit(0)
    except (MusterError, OSError) as error:
        sys.exit(_cause(error, home, name))
    log_file.collect_stderr()
    handler = LogHandler(log_file, echo=not arguments.detach)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("httpx").setLevel(logging.WARNING)  # At INFO it logs each URL, which may hold a secret.
    faulthandler.enable()
    gc.disable()  # Until the daemon serves, since nothing that it loads is garbage.
    gc.set_threshold(_GC_THRESHOLD)
    try:
        asyncio.run(start())
    except Exception as error:
        signal.alarm(0)
        fault = faults.code_fault(error)
        blamed = fault and _record_blame(home, name, fault, blame)
        # A daemon that failed to start, and has no job to blame, would only meet the fault again.
        if blamed or (fault and lifecycle and lifecycle.has_served):
            log.error("the %s starts again from its database: %r", name, fault, exc_info=fault)
            recurs = arguments.resume and not blamed and time.monotonic() - began < _STABLE_AFTER
            pause = min(2 * float(arguments.resume[1]) or _FIRST_PAUSE, _LONGEST_PAUSE) if recurs else 0
            _start_again(home, name, log_file, pause)
        cause, handler.echo = _cause(fault or error, home, name), False
        log.error("the %s ends: %s", name, cause, exc_info=fault)
        RestartMarker(home, name).set_cause(cause)
        sys.unraisablehook = lambda _: None  # Transports that outlive their loop would hide the cause under errors.
        _limit_exit()
        sys.exit(1 if log_file.capturing else cause)
    log.info("the %s has stopped", name)
    sys.exit(0)


def _limit_teardown(error: Exception) -> None:
    """Have `asyncio.run` raise the error even if a task or a thread never ends.

    One that is cancelled as it starts a process may not. The daemon would keep its lock, and so never be restarted.
    """

    def give_up(*_: object) -> NoReturn:
        _limit_exit()
        raise error

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_EXIT_TIMEOUT)


def _limit_exit() -> None:
    """Python waits for its threads as it exits."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_EXIT_TIMEOUT)


def _record_blame(home: Home, name: str, fault: BaseException, blame: faults.Blame) -> bool:
    """Record the job at fault. Returns whether it is a new one, so that the next start may get further."""
    try:
        if job := blame(faults.arguments_at(fault)):
            is_new = job not in faults.blamed_jobs(home.path / name)
            faults.record(home.path / name, job, fault)
            return is_new
    except Exception:  # `blame` reads memory that is half changed.
        log.exception("cannot tell which job is at fault")
    return False


def _start_again(home: Home, name: str, log_file: LogFile, pause: float) -> NoReturn:
    """Re-execute with the lock held, so that neither a supervisor nor a terminal sees the process end."""
    database.close_all()
    time.sleep(pause)
    words = sys.orig_argv[1:]
    if words[-3:-2] == ["--resume"]:
        del words[-3:]
    if log_file.capturing:  # Nobody waits to hear that it is ready, and `muster down` may have come meanwhile.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if "--again" not in words:
            words.append("--again")
    descriptor = lock.keep_through_exec(home.lock(name))
    os.execv(sys.executable, [sys.executable, *words, "--resume", str(descriptor), str(pause)])


def _lock_if_needed(home: Home, name: str, arguments: argparse.Namespace) -> bool:
    """Take the lock, unless this process turns out not to be needed."""
    marker = RestartMarker(home, name)
    if arguments.again and not marker.wanted:
        return False
    marker.refuse_if_on_other_host()
    if (arguments.again or arguments.replace) and name != SHARED_BROKER:
        with suppress(ConfigError):
            if name not in launcher.required_daemons(home):
                marker.remove()
                return False
    if arguments.replace and not arguments.resume:
        launcher.stop(home, [name])
    home.folder(name).chmod(0o700)
    if not lock.acquire(home.lock(name), int(arguments.resume[0]) if arguments.resume else None):
        if not arguments.detach:
            raise MusterError(f"a {name} already runs in {home.path}")
        return False  # Two started it at once, and the other was first.
    # Checked again with the lock held: `muster down` either finds the lock taken, or has removed the marker by now.
    return not arguments.again or marker.wanted


def _cause(error: BaseException, home: Home, name: str) -> str:
    if isinstance(error, sqlite3.Error) and faults.is_storage_error(error):
        return f"{home.path / name}: {database.explain(error)}"
    if isinstance(error, MusterError | OSError):
        return describe(error)
    return f"internal error: {error!r}; see {home.log(name)}"

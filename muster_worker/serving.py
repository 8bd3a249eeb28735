"""Taking one job after another from a keeper. `jss.pilot.process.interpreter` has the other side, and the exchange."""

import ctypes
import fcntl
import gc
import io
import marshal
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from muster_worker import values
from muster_worker.calls import Job

_CHANNEL = 41
_DEFAULT_SHARE = 4096
_PAGE = resource.getpagesize() / (1 << 20)
_RESET_PEAK = b"5"


def serve() -> None:
    keeper = socket.socket(fileno=_CHANNEL)
    keeper.set_inheritable(False)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    process, requests = _Process(), keeper.makefile("rb")
    _send(keeper, ("ready",))
    while size := int.from_bytes(requests.read(4)):
        folder, variables, payload, files, path, share = marshal.loads(requests.read(size))
        process.begin(folder, variables)
        values.files.clear()
        values.files.update(files)
        job = Job(payload)
        value, complaint = job.run(path), job.complaint
        del job  # With its function.
        _send(keeper, (complaint, *process.end(share or _DEFAULT_SHARE), value))


def _send(keeper: socket.socket, message: tuple[Any, ...]) -> None:
    body = marshal.dumps(message, 2)
    keeper.sendall(len(body).to_bytes(4) + body)


class _Process:
    """Makes this process look new to each job, as far as that is cheap, and tells when it no longer can."""

    def __init__(self) -> None:
        self._flush_c_streams = ctypes.CDLL(None).fflush
        self._pages = os.open("/proc/self/statm", os.O_RDONLY)
        self._peak = -1
        with suppress(OSError):
            self._peak = os.open("/proc/self/clear_refs", os.O_WRONLY)
        self._first_size = 0.0
        self._streams = sys.stdin, sys.stdout, sys.stderr
        os.umask(umask := os.umask(0))
        self._umask = umask
        self._variables = _Variables()
        self._open_files = _OpenFiles()

    def begin(self, folder: str, variables: dict[str, str | None]) -> None:
        os.chdir(folder)
        self._variables.renew(variables)
        tempfile.tempdir = None
        with suppress(OSError):
            os.write(self._peak, _RESET_PEAK)

    def end(self, share: float) -> tuple[float, float, bool]:
        """The CPU time so far, the job's peak megabytes, and whether another job may follow."""
        size = int(os.pread(self._pages, 100, 0).split()[1]) * _PAGE
        self._first_size = self._first_size or size
        has_room = size <= min(share / 2, self._first_size + share / 4)  # What one job leaks must not end a later one.
        has_threads = sum(not each.daemon for each in threading.enumerate()) > 1
        is_writing = self._open_files.flush()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # It is the call's to close or replace.
                stream.flush()
        self._flush_c_streams(None)
        sys.stdin, sys.stdout, sys.stderr = self._streams
        signal.alarm(0)
        os.umask(self._umask)
        is_mute = sys.stdout.closed or sys.stderr.closed
        own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_time = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        return (
            cpu_time,
            own.ru_maxrss / 1024,
            has_room and not (has_threads or is_mute or is_writing or _has_children()),
        )


class _OpenFiles:
    """A file that a job has left open for writing, as `logging.basicConfig` does, would take later jobs' lines."""

    def __init__(self) -> None:
        self._folder = os.open("/proc/self/fd", os.O_RDONLY | os.O_DIRECTORY)
        self._harmless = set(os.listdir(self._folder))

    def flush(self) -> bool:
        """Returns whether there is any."""
        if not self._has_any():
            return False
        gc.collect()
        for file in (each for each in gc.get_objects() if issubclass(type(each), io.IOBase)):
            with suppress(Exception):
                file.flush()
        return self._has_any()

    def _has_any(self) -> bool:
        return any(map(self._is_written, set(os.listdir(self._folder)) - self._harmless))

    def _is_written(self, number: str) -> bool:
        try:
            is_writable = fcntl.fcntl(int(number), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            return is_writable and os.path.isfile(os.readlink(number, dir_fd=self._folder))
        except OSError:
            return False


class _Variables:
    """Undoes what a call did to `os.environ`. What a module did as it was imported stays, as the module does."""

    def __init__(self) -> None:
        self._before: dict[str, str | None] = {}
        self._is_renewing = False
        for name in ("putenv", "unsetenv"):  # `os.environ` calls these before it changes.
            setattr(os, name, partial(self._note, getattr(os, name)))

    def _note(self, change: Callable[..., None], name: str | bytes, *value: str | bytes) -> None:
        if not self._is_renewing and not any(
            frame.f_code.co_name == "_call_with_frames_removed" for frame, _ in traceback.walk_stack(sys._getframe())
        ):
            self._before.setdefault(os.fsdecode(name), os.environ.get(os.fsdecode(name)))
        change(name, *value)

    def renew(self, changes: dict[str, str | None]) -> None:
        self._is_renewing = True
        for name, text in (self._before | changes).items():
            if text is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = text
        self._before, self._is_renewing = {}, False


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True

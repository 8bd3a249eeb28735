"""A daemon's log: one JSON object a line, in a few files of bounded size.

The daemon and its supervisor both append to it. A disk error loses lines, and never raises.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from jdl.urls import scrubbed

LARGEST_FILE = 2 << 20
OLD_FILES = 3
_LONGEST_TEXT = 8000


class LogFile:
    def __init__(self, path: Path) -> None:
        self.capturing = False
        self._path = path
        self._stderr = path.with_name("stderr")
        self._descriptor: int | None = None  # Kept, so that a daemon which has run out of descriptors can say so.
        self._lost = 0

    def write(self, level: str, source: str, message: str, /, **fields: object) -> None:
        """A line that cannot be written is counted, and the next one that can has the count."""
        data = line(level, source, message, **fields, lines_lost=self._lost or None).encode()
        try:
            descriptor = self._current_file()
            if (written := os.write(descriptor, data)) == len(data):
                self._lost = 0
                return
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)  # Half a line would spoil the next.
        except OSError:
            pass
        self._lost += 1

    def capture_stderr(self) -> None:
        """Send what this process prints, even as it crashes, to a file that `collect_stderr` empties."""
        try:
            descriptor = _append_to(self._stderr)
        except OSError:
            descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        os.close(descriptor)
        self.capturing = True

    def collect_stderr(self) -> str:
        """Move what has been printed into the log, and return it."""
        with suppress(OSError):
            if self._stderr.stat().st_size:
                with self._stderr.open("r+b") as file:
                    text = file.read(LARGEST_FILE).decode(errors="replace").strip()
                    file.truncate(0)
                self.write("error", "stderr", text)
                return text
        return ""

    def _current_file(self) -> int:
        if self._descriptor is None:
            self._descriptor = _append_to(self._path)
        with suppress(OSError):
            if self._path.stat().st_size >= LARGEST_FILE:
                self._rotate()
        with suppress(OSError):
            if not (self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._descriptor))):
                old, self._descriptor = self._descriptor, _append_to(self._path)
                os.close(old)
        if os.fstat(self._descriptor).st_size >= 2 * LARGEST_FILE:
            raise OSError("the log cannot be rotated")
        return self._descriptor

    def _rotate(self) -> None:
        names = [str(self._path), *(f"{self._path}.{age}" for age in range(1, OLD_FILES + 1))]
        for age in reversed(range(OLD_FILES)):
            with suppress(FileNotFoundError):
                os.replace(names[age], names[age + 1])


def line(level: str, source: str, message: str, /, **fields: object) -> str:
    """One line of the log, in printable ASCII. Fields that are None are left out."""
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    stamp = time.strftime(f"%Y-%m-%dT%H:%M:%S.{milliseconds:03}Z", time.gmtime(seconds))
    record = {"time": stamp, "level": level, "pid": os.getpid(), "source": source, "message": message, **fields}
    shown = {key: _cleaned(each) if isinstance(each, str) else each for key, each in record.items() if each is not None}
    return json.dumps(shown, default=str) + "\n"


def _cleaned(text: str) -> str:
    """Remove passwords and tokens from URLs, and the middle of a long text."""
    text = scrubbed(text)
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} [...] {text[-half:]}"


def _append_to(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

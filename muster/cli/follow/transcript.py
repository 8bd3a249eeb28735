"""A job's standard output as we print it, which should hold only that of its last attempt."""

import fcntl
import hashlib
import os
import stat
import sys
from io import BufferedRandom

from muster.cli.printing import tell, write
from muster.files.atomic import CHUNK


class Transcript:
    """Prints a job's output. An earlier attempt's is removed from a file, and is not repeated to a pipe."""

    def __init__(self, err: bool = False) -> None:
        self.is_mixed = False
        """Whether the reader has been given output of an earlier attempt that differs from the last one's."""
        self._err = err
        self._written, self._digest = 0, hashlib.sha256()
        self._start: int | None = None
        self._repeated: BufferedRandom | None = None
        """What the new attempt has printed, while that is less than was written."""

    def write(self, data: bytes) -> None:
        if self._repeated:
            due = self._written - self._repeated.tell()
            self._repeated.write(data[:due])
            if len(data) < due:
                return
            self._flush()
            data = data[due:]
        if data and not self._written:
            self._start = self._end_of_file()
        self._written += len(data)
        self._digest.update(data)
        write(data, self._err)

    def start_over(self) -> bool:
        """Begin a new attempt. Returns whether its output will be seen after the old, as it is on a terminal."""
        if not self._written:
            return False
        is_seen = self._err or sys.stdout.isatty()
        if not is_seen and self._start is not None and self._end_of_file() == self._start + self._written:
            sys.stdout.buffer.seek(self._start)
            sys.stdout.buffer.truncate()
        elif not is_seen:
            from tempfile import TemporaryFile

            self._repeated = TemporaryFile()  # noqa: SIM115
            return False
        self._written, self._digest = 0, hashlib.sha256()
        return is_seen

    def finish(self, job_id: str) -> None:
        self._flush()
        if self.is_mixed:
            tell(
                f"job {job_id} was started again, so what was printed begins with an earlier attempt's output; "
                f"`muster logs {job_id}` has that of the last alone"
            )

    def _flush(self) -> None:
        """Print what was held back, unless it is what was printed already."""
        repeated, self._repeated = self._repeated, None
        if not repeated:
            return
        with repeated:
            repeated.seek(0)
            if hashlib.file_digest(repeated, "sha256").digest() != self._digest.digest():
                self.is_mixed, self._written, self._digest = True, 0, hashlib.sha256()
                repeated.seek(0)
                while chunk := repeated.read(CHUNK):
                    self.write(chunk)

    def _end_of_file(self) -> int | None:
        """The size of stdout, if it is a file that we write at the end of. With `>>` it may have other writers."""
        if self._err:
            return None
        status, appends = os.fstat(1), fcntl.fcntl(1, fcntl.F_GETFL) & os.O_APPEND
        at_end = stat.S_ISREG(status.st_mode) and not appends and os.lseek(1, 0, os.SEEK_CUR) == status.st_size
        return status.st_size if at_end else None

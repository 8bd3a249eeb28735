"""The file that tells a supervisor whether a daemon should be running, and why it is not."""

import os
from contextlib import suppress

from muster.errors import MusterError
from muster.home import Home
from muster.runtime import lock

_SIZE = 1024
"""The file is padded and rewritten in place, so that a full disk can be named in it."""


class RestartMarker:
    """The file `wanted` in a daemon's folder.

    The daemon creates it when it goes into the background, and whoever stops the daemon on purpose removes it first.
    """

    def __init__(self, home: Home, name: str) -> None:
        self._path = home.path / name / "wanted"

    @property
    def wanted(self) -> bool:
        """Whether the daemon should run on this host: not if another that mounts the home has started it since."""
        try:
            host, _, system = self._read()[0].partition("\t")
            return host in ("", os.uname().nodename) or (bool(system) and system == lock.this_system())  # If renamed.
        except OSError:
            return os.path.exists(self._path)

    @property
    def cause(self) -> str:
        """Why the daemon ended or did not start, if it has not served since."""
        try:
            return self._read()[1]
        except OSError:
            return ""

    def refuse_if_on_other_host(self) -> None:
        """Where a lock does not show on other hosts, only this file keeps two hosts from opening one database."""
        with suppress(OSError):
            host = self._read()[0].partition("\t")[0]
            if not self.wanted and lock.is_host_local(self._path):
                raise MusterError(
                    f"the {self._path.parent.name} was started on {host} and not stopped, and the locks of its folder "
                    f"do not show between hosts; use it there, or if it has gone, remove {self._path}"
                )

    def create(self) -> None:
        self._write("", os.O_CREAT)

    def remove(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self._path.unlink()

    def set_cause(self, cause: str) -> None:
        with suppress(OSError):
            self._write(cause)

    def _read(self) -> tuple[str, str]:
        host, _, cause = self._path.read_text(errors="replace").partition("\n")
        return host, cause.strip()

    def _write(self, cause: str, flags: int = 0) -> None:
        text = f"{os.uname().nodename}\t{lock.this_system()}\n{cause}"
        descriptor = os.open(self._path, os.O_WRONLY | flags, 0o600)
        try:
            os.write(descriptor, text.encode(errors="replace")[:_SIZE].ljust(_SIZE))
        finally:
            os.close(descriptor)

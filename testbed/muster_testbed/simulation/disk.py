"""Files' times on the made-up clock, where Muster judges by them, and the moments at which it changes those files."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from muster_testbed.simulation.loop import EPOCH, Host, Killed, Loop, current

_REAL = dict(vars(os))
_PLACE_OF_PATH = dict.fromkeys(("open", "mkdir", "unlink", "chmod", "utime"), 0)
_PLACE_OF_PATH |= dict.fromkeys(("symlink", "link", "rename", "replace"), 1)


class Disk:
    """Stands between Muster and the paths under `tops`. No call sets a time of change, so those are kept here."""

    def __init__(self, loop: Loop, host: Host, *tops: Path) -> None:
        self.before_call: Callable[[str, str], None] = lambda call, path: None
        self._loop = loop
        self._host = host
        self._tops = tuple(f"{top}/" for top in tops)
        self._changed: dict[int, int] = {}
        """In nanoseconds, by inode."""

    def replacements(self) -> dict[str, object]:
        looks = {f"os.{call}": partial(self._look, call) for call in ("stat", "lstat")}
        return {**looks, **{f"os.{call}": partial(self._change, call) for call in _PLACE_OF_PATH}}

    def write(self, path: Path, content: bytes) -> None:
        """As an editor would."""
        is_new = not path.exists()
        path.write_bytes(content)
        self._date(str(path), modified=True)
        if is_new:
            self._date(str(path.parent), modified=True)

    def _covers(self, path: object) -> bool:
        return str(path).startswith(self._tops)

    def _look(self, call: str, path: Any, **options: Any) -> os.stat_result:
        status: os.stat_result = _REAL[call](path, **options)
        if not self._covers(path) or status.st_ino not in self._changed:
            return status
        changed = self._changed[status.st_ino]
        times = {name: getattr(status, name) for name in ("st_atime", "st_atime_ns", "st_mtime", "st_mtime_ns")}
        return os.stat_result(tuple(status), times | {"st_ctime": changed / 1e9, "st_ctime_ns": changed})

    def _change(self, call: str, *arguments: Any, **options: Any) -> Any:
        if not self._covers(path := str(arguments[_PLACE_OF_PATH[call]])):
            return _REAL[call](*arguments, **options)
        if not current.get().alive:  # The dead do not tidy up.
            raise Killed
        self.before_call(call, path)
        result = _REAL[call](*arguments, **options)
        if call != "open" or arguments[1] & os.O_CREAT:
            self._date(path, modified=call in ("open", "mkdir", "symlink"))
            if call not in ("chmod", "utime"):
                self._date(os.path.dirname(path), modified=True)
        return result

    def _date(self, path: str, modified: bool) -> None:
        now = int((EPOCH + self._loop.now + self._host.offset) * 1e9)
        with suppress(FileNotFoundError):
            self._changed[_REAL["lstat"](path).st_ino] = now
            if modified:
                _REAL["utime"](path, ns=(now, now), follow_symlinks=False)

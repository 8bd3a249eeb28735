"""What a job has left in its folder: the outputs that it declared, and the files that are new."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .messages import Cause, Finished, Run
from .names import Renaming
from .stage_in import DRAFT, copy, draft_beside
from .workspace import BROKER_INFO, Workspace

_MOST_FILES = 20_000
_TOO_MANY = f"over {_MOST_FILES} files; pack them in an archive"
_CLOCK_GRAIN = 2 * 10**9
"""In nanoseconds: the coarsest that a filesystem keeps its times."""


class Harvest:
    """Its methods block on the disk."""

    def __init__(self, order: Run, workspace: Workspace) -> None:
        self._order = order
        self._folder = workspace.folder
        self._streams = {
            os.path.normpath(name): path or workspace.streams[0]
            for name, path in zip((order.stdout, order.stderr), workspace.streams)
            if name and order.part == 0
        }
        self._stream_files = list(filter(None, workspace.streams))
        self._inputs: dict[str, tuple[int, int, int]] = {}
        self._older: set[str] = set()

    def look_before(self) -> None:
        """Note what is there before the job starts."""
        if self._order.renames:
            self._older = set(self._declared(Finished(self._order.attempt, Cause.EXIT)))
        for entry in self._top_files() if self._order.collects_new_files else ():
            # Dated back, or a change within the same tick of the clock would not show.
            status = entry.stat()
            os.utime(entry.path, ns=(status.st_atime_ns, status.st_mtime_ns - _CLOCK_GRAIN))
            self._inputs[entry.name] = _stamp(os.stat(entry.path))

    def gather(self, report: Finished) -> dict[str, str]:
        """The paths of the outputs, by the names that the job knows. Those that cannot be had go into the report."""
        files = self._declared(report)
        if self._order.outputs_on_success and report.exit_code != 0:
            return {name: path for name, path in files.items() if path in self._stream_files}
        if self._order.collects_new_files:
            try:
                _add(files, self._new_files(), "its new files", report)
            except OSError as error:
                report.unreadable.append(f"its new files ({error.strerror})")
        if self._order.broker_info and BROKER_INFO not in self._order.outputs:
            files.pop(BROKER_INFO, None)
        if self._order.renames and self._order.part == 0:
            self._rename(files, report)
        return files

    def size(self) -> int:
        """The bytes of the streams and of all that would be gathered now."""
        paths = [*self._stream_files, *self._declared(Finished(self._order.attempt, Cause.EXIT)).values()]
        with suppress(OSError):
            paths += self._new_files().values() if self._order.collects_new_files else ()
        sizes = {}
        for path in filter(os.path.isfile, paths):
            with suppress(OSError):
                status = os.stat(path)
                sizes[status.st_dev, status.st_ino] = status.st_size
        return sum(sizes.values())

    def _declared(self, report: Finished) -> dict[str, str]:
        files: dict[str, str] = {}
        folder = self._folder

        def complain(error: OSError) -> None:
            report.unreadable.append(f"{_text(os.path.relpath(error.filename, folder))} ({error.strerror})")

        for name in self._order.outputs:
            path = os.path.join(folder, name)
            if os.path.isfile(stream := self._streams.get(os.path.normpath(name), "")):
                files[_name(path, folder)] = stream
                continue
            if os.path.isfile(path) or os.path.isdir(path):
                found = [path]
            elif re.search(r"[*?[]", name):
                found = sorted(glob.glob(os.path.join(glob.escape(folder), name), recursive=True))
            else:
                report.missing.append(name)
                continue
            matched = {_name(each, folder): each for top in found for each in _files_under(top, complain)}
            _add(files, matched, name, report)
        return files

    def _top_files(self) -> list[os.DirEntry[str]]:
        with os.scandir(self._folder) as entries:
            return sorted((each for each in entries if each.is_file(follow_symlinks=False)), key=lambda each: each.name)

    def _new_files(self) -> dict[str, str]:
        return {
            _text(entry.name): entry.path
            for entry in self._top_files()
            if entry.name not in self._streams
            and entry.name not in self._order.scratch_files
            and not entry.name.startswith(DRAFT)
            and self._inputs.get(entry.name) != _stamp(entry.stat())
        }

    def _rename(self, files: dict[str, str], report: Finished) -> None:
        """In its user's own folder, give the outputs their final names: in two steps, as one may want another's."""
        renaming = Renaming(self._order.renames, self._order.outputs)
        drafts: dict[str, tuple[str, str]] = {}
        for name, path in list(files.items()):
            finals = renaming.every(name)
            # No name is taken from its user, nor from the other parts of the job, which are reading it.
            stays = name in finals or name in self._streams or name in self._older or len(self._order.world) > 1
            for final in finals:
                target = os.path.normpath(os.path.join(self._folder, final))
                if final == name or target in drafts or target in self._streams.values():
                    continue
                with _complaining(final, report):
                    if name.endswith("/"):
                        os.makedirs(target, exist_ok=True)
                    else:
                        files[name] = _bring_beside(target, path, keep=stays or final != finals[-1])
                        drafts[target] = name, files[name]
        for target, (name, draft) in drafts.items():
            with _complaining(name, report):
                os.replace(draft, target)
                files[name] = self._streams.get(name, target)


@contextmanager
def _complaining(name: str, report: Finished) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        report.unreadable.append(f"{name} ({error.strerror})")


def _bring_beside(target: str, source: str, keep: bool) -> str:
    if os.path.isdir(target):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    draft = draft_beside(target)
    if not keep and not os.path.islink(source):
        with suppress(OSError):  # It may be bound for another filesystem.
            os.replace(source, draft)
            return draft
    copy(source, draft, os.access(source, os.X_OK))
    if not keep:
        os.unlink(source)
    return draft


def _add(files: dict[str, str], more: dict[str, str], what: str, report: Finished) -> None:
    if len(files) + len(more.keys() - files.keys()) > _MOST_FILES:
        report.unreadable.append(f"{what} ({_TOO_MANY})")
    else:
        files.update(more)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _files_under(top: str, complain: Callable[[OSError], None]) -> Iterator[str]:
    """Empty folders count too."""
    if os.path.isfile(top):
        yield top
    for parent, folders, names in os.walk(top, onerror=complain) if os.path.isdir(top) else ():
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in names))
        if not folders and not names:
            yield parent


def _name(path: str, folder: str) -> str:
    return _text(os.path.relpath(path, folder)) + ("/" if os.path.isdir(path) else "")


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")

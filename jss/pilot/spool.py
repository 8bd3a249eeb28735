"""The pilot's folder at the site, and the journal from which its results outlive it.

A start is written before the program starts, so a whole journal that lacks it proves that the
program never ran. The journal is not synced: it is known to be whole if the node has not
restarted since, or if the pilot closed it. Nor are outputs synced, so a result notes their sizes.
"""

from __future__ import annotations

import fcntl
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from jss.pilot.framing import build, to_json
from jss.pilot.messages import Cause, Finished, Ticket
from jss.pilot.process.tree import boot_id
from muster.files.manifest import Attributes

TICKET = "ticket"
LEFT = "left"
"""A file by which a site can be asked whether the pilot has ended."""
_LOCK_TIMEOUT = 60.0
_COMPACT_AT = 1 << 20
# A slot waits for the two records of a short job, so they are written from patterns.
_START = (
    '\n["result",%d,{"report":{"attempt":%d,"cause":"fault","detail":"its pilot ended while it ran",'
    '"time":%.6f,"in_scratch":%s},"streams":[%s,%s]}]'
)
_SILENT_SUCCESS = (
    '\n["result",%d,{"report":{"attempt":%d,"cause":"exit","exit_code":0,"time":%.6f,"runtime":%.6f,"wall_time":%.6f,'
    '"cpu_time":%.6f,"peak_memory":%.3f},"streams":["",""],"sizes":[0,0]}]'
)
_SILENT_CALL = _SILENT_SUCCESS.replace(
    '},"streams"', ',"outputs":[{"name":"%s","index":%d,"size":%d,"sha256":"%s","content":"%s","role":"%s"}]},"streams"'
)
_of_value = attrgetter("name", "index", "size", "sha256", "content", "role")
_NONE = dict.fromkeys(("attempt", "time", "runtime", "wall_time", "cpu_time", "peak_memory"))
_figures = attrgetter(*_NONE)
_NONE["outputs"] = None
_SUCCESS = vars(Finished(0, Cause.EXIT, 0)) | _NONE


@dataclass
class Result:
    """A report, and the files that must reach the JSS before it does."""

    report: Finished
    streams: list[str]
    files: dict[str, str] = field(default_factory=dict)
    """Paths, by name in the output sandbox. A link has none."""
    sizes: list[int] = field(default_factory=list)
    """As `measure` found them when the job had ended."""
    attributes: dict[str, Attributes] = field(default_factory=dict)
    """The attributes of `files`. A batch system that brings the spool back would not keep them."""
    roles: dict[str, str] = field(default_factory=dict)
    """For those of `files` that are no outputs."""

    def measure(self) -> list[int]:
        files = ["" if name.endswith("/") else path for name, path in self.files.items()] if self.files else ()
        return [*map(_size, self.streams), *map(_size, files)]

    @property
    def is_bare(self) -> bool:
        """Whether the report is all that there is to send."""
        return bool(self.sizes) and not (self.files or any(self.sizes))

    def checked(self) -> Result:
        """This result, or a fault if its files are cut short: by a crash of the node, or on their way back from it."""
        are_there = all(os.path.exists(path) for name, path in self.files.items() if path and not name.endswith("/"))
        if are_there and all(now >= then for now, then in zip(self.measure(), self.sizes)):
            return self
        lost = replace(self.report, cause=Cause.FAULT, exit_code=None, detail="the site lost a part of its output")
        lost.has_checkpoint, lost.outputs = False, []
        return Result(lost, self.streams)


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)
        with open(self.path(TICKET)) as file:
            self.ticket = build(Ticket, json.load(file))
        # The pilot and its keepers share this lock, so whoever gets it next knows that no job is alive.
        self.lock = os.open(self.path("lock"), os.O_RDWR | os.O_CREAT, 0o600)
        _acquire(self.lock)
        self.incarnation = os.urandom(8).hex()
        self._journal = -1
        self._written = 0
        self._live: dict[int, bytes] = {}
        """The latest record of each attempt that the JSS has yet to forget."""

    def path(self, *names: str) -> str:
        return os.path.join(self.folder, *names)

    def begin(self) -> None:
        """Start the journal, or start it over with only the records that still count."""
        if self._journal < 0 and os.path.exists(self.path("journal")):
            raise OSError("this pilot has run before, and its results are yet to be collected")
        draft = self.path("journal.new")
        with open(draft, "wb") as file:
            file.write(_line("begun", 0, [boot_id(), self.incarnation, self.folder]) + b"".join(self._live.values()))
        journal = os.open(draft, os.O_WRONLY | os.O_APPEND)
        os.replace(draft, self.path("journal"))
        if self._journal >= 0:
            os.close(self._journal)
        self._journal, self._written = journal, 0

    def note(self, result: Result) -> None:
        """Record what a collector is to report about an attempt if the pilot ends now."""
        report, attempt = result.report, result.report.attempt
        figures = _figures(report)
        if result.sizes == [0, 0] and not result.files and None not in figures and vars(report) | _NONE == _SUCCESS:
            value = _of_value(report.outputs[0]) if report.outputs else ()  # Only a call has any by now.
            self._note(attempt, ((_SILENT_CALL if value else _SILENT_SUCCESS) % (attempt, *figures, *value)).encode())
        else:
            self._note(attempt, _line("result", attempt, result))

    def note_start(self, attempt: int, when: float, streams: list[str], in_scratch: bool) -> None:
        """Record the result of an attempt that is cut off."""
        flag = "true" if in_scratch else "false"
        self._note(attempt, (_START % (attempt, attempt, when, flag, *map(to_json, streams))).encode())

    def _note(self, attempt: int, record: bytes) -> None:
        self._append(record)
        self._live[attempt] = record

    def noted(self, attempt: int) -> Result | None:
        return _result(json.loads(self._live[attempt])[2]) if attempt in self._live else None

    def forget(self, attempt: int) -> None:
        # This needs no record: the JSS ignores a result that it has had, or does not want.
        if self._live.pop(attempt, None) and self._written > _COMPACT_AT:
            with suppress(OSError):
                self.begin()

    def prune(self) -> None:
        """Remove all but the results' own files, and every link: HTCondor will not bring back one to a folder."""
        kept: set[str] = set()
        for result in filter(None, map(self.noted, list(self._live))):
            result.streams = [path and os.path.realpath(path) for path in result.streams]
            result.files = {name: path and os.path.realpath(path) for name, path in result.files.items()}
            kept.update(result.streams, result.files.values())
            self.note(result)
        for parent, folders, names in os.walk(self.path("jobs")):
            for path in (os.path.join(parent, name) for name in folders + names):
                if os.path.isdir(path) and not os.path.islink(path):
                    with suppress(OSError):  # HTCondor cannot fill its copy of a read-only folder.
                        os.chmod(path, 0o700)
                elif path not in kept:
                    with suppress(OSError):
                        os.unlink(path)

    def close(self) -> None:
        with suppress(OSError):
            self._append(_line("closed", 0, None))
            os.fsync(self._journal)
            os.close(os.open(self.path(LEFT), os.O_WRONLY | os.O_CREAT, 0o600))

    def replay(self) -> tuple[list[Result], bool]:
        """The latest result of each attempt, and whether the journal is known to be whole."""
        results: dict[int, Result] = {}
        same_boot, closed, origin = False, False, self.folder

        def here(path: str) -> str:
            """A batch system may have brought the folder back from the node."""
            return self.folder + path[len(origin) :] if path.startswith(origin + "/") else path

        with suppress(FileNotFoundError), open(self.path("journal"), "rb") as journal:
            for line in journal:
                try:
                    kind, attempt, body = json.loads(line)
                except ValueError:
                    continue  # Torn by a crash or a full disk.
                if kind == "begun":
                    boot, self.incarnation, origin = body
                    same_boot = boot == boot_id()
                elif kind == "result":
                    result = results[attempt] = _result(body)
                    result.streams = list(map(here, result.streams))
                    result.files = {name: here(path) for name, path in result.files.items()}
                closed = closed or kind == "closed"
        is_intact = same_boot and origin == self.folder
        return [each if is_intact else each.checked() for each in results.values()], same_boot or closed

    def _append(self, record: bytes) -> None:
        written = os.write(self._journal, record)
        self._written += written
        if written < len(record):
            raise OSError(0, "the disk is full", self.path("journal"))


def _acquire(lock: int) -> None:
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.02)
        except OSError:  # Some cluster filesystems are mounted without locks.
            return None
    raise OSError("the pilot, or one of its jobs, is still alive")


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size if path else 0
    except OSError as error:
        return 0 if isinstance(error, FileNotFoundError) else -1


def _result(body: dict[str, Any]) -> Result:
    return build(Result, body | {"report": build(Finished, body["report"])})


def _line(kind: str, attempt: int, body: object) -> bytes:
    # The newline leads, so that a torn record cannot swallow the next one.
    return b"\n" + to_json([kind, attempt, body]).encode()

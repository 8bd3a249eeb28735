"""What a job has left in its folder: the outputs that it declared, and the files that are new."""

from __future__ import annotations

import glob
import os
import re
import stat
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, islice
from typing import NamedTuple

from jss.pilot.files.looks import Budget
from jss.pilot.files.names import is_cache
from jss.pilot.files.stamps import TICK, stamp_of
from jss.pilot.job.workspace import BROKER_INFO, Workspace
from jss.pilot.messages import Cause, Finished, Input, Run
from muster.files import manifest
from muster.files.landing import DRAFT, Replaceable, last_change
from muster.files.manifest import MOST_FILES, Attributes, by_name, decode, encode, shown

_TOO_MANY = f"over {MOST_FILES} files; pack them in an archive"
_IS_DRAFT = re.compile(re.escape(DRAFT) + "[0-9a-f]{16}").fullmatch
_IS_PATTERN = re.compile(r"[*?[]").search
_MOST_BYTES_LEFT, _MOST_FILES_LEFT = 20 << 20, 1000
_UNLIMITED = Budget()


class Found(NamedTuple):
    path: str
    status: os.stat_result

    @property
    def stamp(self) -> tuple[int, ...]:
        return stamp_of(self.status)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.status.st_mode)


Files = dict[str, Found]
"""By the names of their manifest entries."""


class OutputFinder:
    """Finds the outputs of one attempt. The methods block on the disk, unless they are given a limited budget."""

    def __init__(self, order: Run, workspace: Workspace) -> None:
        self._order = order
        self._workspace = workspace
        self._began = time.time() - TICK
        self.before: dict[str, tuple[int, ...]] = {}
        """The stamps of what was there when the job started."""
        self.touched: list[str] | None = None
        """If it is known: the paths in the folder outside which nothing is new or changed. None lies under another."""
        self._old_links: dict[str, tuple[int, ...]] = {}
        self._budget = _UNLIMITED

    @contextmanager
    def _within(self, budget: Budget) -> Iterator[None]:
        self._budget = budget
        try:
            yield
        finally:
            self._budget = _UNLIMITED

    @property
    def needs_snapshot(self) -> bool:
        order = self._order
        return bool(order.outputs if order.folder else order.collects and (order.inputs or order.data))

    def snapshot(self, budget: Budget = _UNLIMITED) -> float:
        """Returns how long the job must wait, so that what it writes gets another date than what is there."""
        with self._within(budget):
            return self._snapshot()

    def _snapshot(self) -> float:
        order, report = self._order, Finished(self._order.attempt, Cause.EXIT)
        if order.folder:
            self._budget.spend(len(order.outputs))
            links = filter(os.path.islink, map(self._path, order.outputs))
            self._old_links = {path: Found(path, os.lstat(path)).stamp for path in links}
            files = {name: each for entry in order.outputs for name, each in self._matches(entry, report).items()}
            self._add_targets(files, report)
            latest = max((last_change(each.status) for each in files.values()), default=0)
        else:  # Inputs have their own times, so a write shows unless one of those is of this very moment.
            files = self._everything(report)
            latest = max(
                (each.status.st_mtime for each in files.values() if each.status.st_mtime <= time.time()), default=0
            )
        restored = {each.name for each in order.restored}  # Those are the job's own work.
        self.before = {name: each.stamp for name, each in files.items() if name not in restored}
        return pause if 0 < (pause := latest + TICK - time.time()) < 2 else 0

    def gather(self, report: Finished, budget: Budget = _UNLIMITED) -> Files:
        """The outputs, by the names that the job knows. Those that cannot be had go into the report."""
        complaints = Finished(report.attempt, report.cause, report.exit_code)  # The budget may end half-way.
        with self._within(budget):
            files = self._gather(complaints)
        report.missing += complaints.missing
        report.stale += complaints.stale
        report.unreadable += complaints.unreadable
        return files

    def _gather(self, report: Finished) -> Files:
        files: Files = {}
        for entry in self._order.outputs:
            _add(files, self._declared(entry, report), shown(decode(entry)), report)
        if self._order.outputs_on_success and report.exit_code != 0 and report.cause != Cause.CHECKPOINT:
            return {name: each for name, each in files.items() if name in self._workspace.named_streams}
        if self._order.collects:
            _add(files, self._new_files(report), "its new files", report)
        if self._order.collects != "all" and any(each.is_link for each in files.values()):
            targets = dict(files)
            self._add_targets(targets, report)
            _add(files, self._written(targets), "the targets of its links", report)
        if self._order.broker_info and BROKER_INFO not in self._order.outputs:
            files.pop(BROKER_INFO, None)
        links = {f"{name}/" for name, each in files.items() if each.is_link}
        return {
            name: each for name, each in files.items() if not links or links.isdisjoint([name, *manifest.parents(name)])
        }

    def checkpoint(self, report: Finished) -> Files:
        """Its checkpoint's own files. The entry `.` stands for its outputs, which are part of every checkpoint."""
        files: Files = {}
        for entry in self._order.checkpoint:
            found = self._matches(entry, report) if entry != "." else {}
            _add(files, {name: each for name, each in found.items() if _can_travel(each)}, "its checkpoint", report)
        self._add_targets(files, report)
        return files

    def left_behind(self, taken: Container[str]) -> tuple[Files, int]:
        """What else it has made or changed in its scratch folder, the smallest first, and how many files do not fit."""
        order, folder, sent = self._order, self._workspace.folder, by_name(self._order.inputs)
        tops = ["."] if self.touched is None else self.touched
        report = Finished(0, Cause.EXIT)
        walk = (each for top in tops for each in self._walk(encode(top), os.path.join(folder, top), report))
        ours = {*order.scratch_files, *(each.name for each in order.data), BROKER_INFO}
        new = [
            (name, each)
            for name, each in islice(walk, MOST_FILES)
            if not (name in taken or name in ours or name.endswith("/") or is_cache(name)) and _can_travel(each)
            if name not in sent or not _is_as_sent(each, sent[name])
        ]
        new.sort(key=lambda each: each[1].status.st_size)
        fitting = sum(total <= _MOST_BYTES_LEFT for total in accumulate(each.status.st_size for _, each in new))
        kept = new[: min(fitting, _MOST_FILES_LEFT)]
        return dict(kept), len(new) - len(kept)

    def attributes(self, found: Found) -> Attributes:
        """A link into the scratch folder is made relative, since that folder will be gone."""
        attributes = manifest.attributes_at(found.path, found.status)
        if found.is_link and not self._order.folder and os.path.isabs(target := os.readlink(found.path)):
            top = self._workspace.folder
            if os.path.commonpath([top, target]) == top:
                attributes["link"] = encode(os.path.relpath(target, os.path.dirname(found.path)))
        return attributes

    def size(self) -> int:
        """The bytes of the streams and of all that would be gathered now."""
        statuses = [each.status for each in self.gather(Finished(self._order.attempt, Cause.EXIT, 0)).values()]
        for path in filter(None, self._workspace.streams):
            with suppress(OSError):
                statuses.append(os.stat(path))
        return sum(
            {(each.st_dev, each.st_ino): each.st_size for each in statuses if stat.S_ISREG(each.st_mode)}.values()
        )

    # Declared outputs.

    def _declared(self, entry: str, report: Finished) -> Files:
        self._budget.spend()
        if (stream := self._workspace.named_streams.get(os.path.normpath(entry))) and os.path.isfile(stream):
            return {os.path.normpath(entry): Found(stream, os.stat(stream))}
        complaints = len(report.unreadable)
        found = self._matches(entry, report)
        for name in [name for name, each in found.items() if not _can_travel(each)]:
            report.unreadable.append(f"{shown(decode(name))} (it is neither a file, a folder nor a link)")
            del found[name]
        is_empty_folder = [name[-1] for name in found] == ["/"]
        written = found if is_empty_folder else self._written(found)
        is_pattern = _IS_PATTERN(entry) and not os.path.lexists(self._path(entry))
        if not (written or is_pattern or report.unreadable[complaints:]):
            report.missing.append(entry)
            if found:
                report.stale.append(entry)
        return written

    def _matches(self, entry: str, report: Finished) -> Files:
        path, folder = self._path(entry), self._workspace.folder
        try:
            is_followed = stat.S_ISLNK(os.lstat(path).st_mode) and self._is_followed(path)
        except (OSError, ValueError):
            if not _IS_PATTERN(entry):
                return {}
        else:
            return dict(self._walk(os.path.normpath(entry), path, report, is_followed))
        if "/" in entry or "**" in entry:
            self._budget.needs_thread()
        elif self._budget.is_limited:  # As `glob` is about to.
            self._listing(".", folder, Finished(0, Cause.EXIT))
        pattern = os.path.join(glob.escape(folder), decode(entry))
        tops = sorted(map(os.path.normpath, glob.glob(pattern, recursive=True)))
        return {name: each for top in tops for name, each in self._walk(self._name(top), top, report)}

    def _is_followed(self, path: str) -> bool:
        """A link that the job names stands for its target if that is out of the folder, or the link is the user's."""
        if not os.path.exists(path):
            return False
        return self._leads_outside(path) or self._old_links.get(path) == Found(path, os.lstat(path)).stamp

    def _written(self, files: Files) -> Files:
        """In a folder that is not the job's own, keep only its inputs and the files that one of its attempts wrote."""
        if not self._order.folder:
            return files
        names = {
            name
            for name, each in files.items()
            if self.before.get(name) != each.stamp or self._is_input(name) or self._is_from_attempt(each)
        }
        names |= {parent for name in names for parent in manifest.parents(name)}
        return {name: each for name, each in files.items() if name in names}

    def _is_input(self, name: str) -> bool:
        order = self._order
        sent = by_name(order.inputs).get(name)
        is_sent = sent is not None and (sent.source is None or not order.in_place)
        return is_sent or any(each.name == name for each in order.data)

    def _is_from_attempt(self, found: Found) -> bool:
        """Whether an earlier attempt wrote the file here, or had it delivered."""
        rule = self._order.replaceable or Replaceable()
        if rule.changed_in_attempt(found.status):
            return True
        if own := rule.own.get(encode(found.path)):
            self._budget.needs_thread()
            with suppress(OSError):
                return own == manifest.identity_at(found.path, found.status)
        return False

    # Files that were not declared.

    def _new_files(self, report: Finished) -> Files:
        """A pipe or a socket holds nothing to bring back."""
        # A batch script's log is a file like any other, which the script may move or remove.
        ours = {*(() if self._order.program else self._workspace.named_streams), *self._order.scratch_files}
        new = {
            name: each
            for name, each in self._everything(report).items()
            if self.before.get(name) != each.stamp and name not in ours and _can_travel(each) and not is_cache(name)
        }
        filled = {parent for name in new for parent in manifest.parents(name)}
        return {
            name: each for name, each in new.items() if name in filled or not (name[-1] == "/" and name in self.before)
        }

    def _everything(self, report: Finished) -> Files:
        """As in HTCondor, folders are left out unless the job collects them too."""
        folder = self._workspace.folder
        files: Files = {}
        for name in self._listing(".", folder, report) if self.touched is None else self.touched:
            if self._order.collects == "all" or not ("/" in name or os.path.isdir(os.path.join(folder, name))):
                if parent := os.path.dirname(name):  # Its time has changed if the file is new, or has gone.
                    files[f"{encode(parent)}/"] = Found(path := os.path.join(folder, parent), os.lstat(path))
                files.update(self._walk(encode(name), os.path.join(folder, name), report))
        return files

    # Links.

    def _add_targets(self, files: Files, report: Finished) -> None:
        """What a link leads to within the folder comes along, or the link would be all that is left of it."""
        links = [each.path for each in files.values() if each.is_link]
        for link in links:
            if os.path.exists(link) and not self._leads_outside(link):
                for path in self._way_to_target(link):
                    if not {name := self._name(path), f"{name}/"} & files.keys():
                        more = {key: each for key, each in self._walk(name, path, report) if _can_travel(each)}
                        links += [each.path for key, each in more.items() if each.is_link and key not in files]
                        files.update(more)

    def _way_to_target(self, link: str) -> list[str]:
        """The other links that `link` passes through, and its target unless that is a folder above it."""
        top, start = os.path.realpath(self._workspace.folder), os.path.realpath(os.path.dirname(link))
        target, way = os.readlink(link), []
        path = "/" if os.path.isabs(target) else start
        for step in target.split("/"):
            if os.path.islink(path := os.path.join(path, step)):
                way.append(path)
            path = os.path.realpath(path)
        if not f"{start}/".startswith(f"{path}/"):
            way.append(path)
        inside = (each for each in way if each.startswith(f"{top}/"))
        return [os.path.join(self._workspace.folder, os.path.relpath(each, top)) for each in inside]

    def _leads_outside(self, path: str) -> bool:
        top = os.path.realpath(self._workspace.folder)
        return os.path.commonpath([top, os.path.realpath(path)]) != top

    def _is_result_elsewhere(self, link: str) -> bool:
        """Whether a link leads to a file that the job wrote outside its scratch folder, as on a node's own disk."""
        if self._order.folder or not os.path.isfile(link) or not self._leads_outside(link):
            return False
        return last_change(os.stat(link)) >= self._began

    # The disk.

    def _walk(self, name: str, path: str, report: Finished, follow: bool = False) -> Iterator[tuple[str, Found]]:
        pending = [(name, path, follow)]
        while pending:
            name, path, follow = pending.pop()
            self._budget.spend()
            try:
                status = os.lstat(path)
                if stat.S_ISLNK(status.st_mode) and (follow or self._is_result_elsewhere(path)):
                    path, status = os.path.realpath(path), os.stat(path)
            except OSError as error:
                if not isinstance(error, FileNotFoundError):
                    report.unreadable.append(f"{shown(decode(name))} ({error.strerror})")
                continue
            if stat.S_ISDIR(status.st_mode):
                yield f"{name}/", Found(path, status)
                inner = reversed(self._listing(name, path, report))
                pending += [(os.path.normpath(f"{name}/{encode(each)}"), f"{path}/{each}", False) for each in inner]
            else:
                yield name, Found(path, status)

    def _listing(self, name: str, path: str, report: Finished) -> list[str]:
        try:
            with os.scandir(path) as entries:
                names = [each.name for each in islice(entries, self._budget.most_listed)]
        except OSError as error:
            report.unreadable.append(f"{shown(decode(name))} ({error.strerror})")
            return []
        self._budget.spend(len(names))
        return sorted(each for each in names if not _IS_DRAFT(each))

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._workspace.folder, decode(name)))

    def _name(self, path: str) -> str:
        return encode(os.path.relpath(path, self._workspace.folder))


def _can_travel(found: Found) -> bool:
    return stat.S_IFMT(found.status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _is_as_sent(found: Found, sent: Input) -> bool:
    return (sent.size, sent.mtime) == (0 if found.is_link else found.status.st_size, found.status.st_mtime_ns)


def _add(files: Files, more: Files, what: str, report: Finished) -> None:
    names = files.keys() | more.keys() if len(files) + len(more) > MOST_FILES else set()
    folders = sum(name.endswith("/") for name in names)
    if max(folders, len(names) - folders) > MOST_FILES:
        report.unreadable.append(f"{what} ({_TOO_MANY})")
    else:
        files.update(more)

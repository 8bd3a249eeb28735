"""A sweep's outputs land side by side; a name that several members have goes into a folder for each."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from jss.model import Copy, Dispatch
from jss.pilot.files.names import belongs
from jss.staging.copies import Copies, KnownCopy, is_rival
from jss.staging.exports import Routes
from jss.staging.sandboxes import Sandboxes
from muster.errors import NoRoom
from muster.files import manifest
from muster.files.landing import JournalError, Lander, Replaceable
from muster.files.manifest import decode, encode
from muster.messages.jss import InputFile, OutputFile, Work

_FOLDER, _SHARED = "member folder", "shared name"
"""The record of copies also has these: each member's folder, and the paths that a group's members have in common."""


class Move(NamedTuple):
    """A file that was delivered before another member turned out to have its name."""

    copy: KnownCopy
    name: str
    folder: str


def paths(dispatch: Dispatch, routes: Routes) -> set[str]:
    """Where its files would land if no other member had their names."""
    work = dispatch.order.work
    files = routes.folders.get(decode(work.deliver_to), []) if work.member_folder else []
    return {_path(dispatch, each) for each in files if not manifest.is_folder(each)}


def divert(dispatch: Dispatch, routes: Routes, copies: Copies) -> tuple[list[Move], list[Copy]]:
    """Reroute the files that must go into the member's folder. Returns what to move first, and what to record."""
    order, work = dispatch.order, dispatch.order.work
    if not (work.member_folder and (files := routes.folders.get(decode(work.deliver_to)))):
        return [], []
    group, moves, apart = order.uri.rpartition(".")[0], [], []
    folder = _own_folder(work, files)
    notes = [Copy(f"{_FOLDER} {order.uri}", folder, False)]
    for file in (each for each in manifest.leaves(files) if not manifest.is_folder(each)):
        path = _path(dispatch, file)
        if any(belongs(file.name, each) for each in work.common_outputs) or any(
            copies.at([f"{_SHARED} {group} {path}"])
        ):
            apart.append(file)
        elif (first := next(copies.at([path]), None)) and is_rival(order, first.uri):
            apart.append(file)
            notes.append(Copy(f"{_SHARED} {group} {path}", "", False))
            moves += [Move(first, file.name, each.identity) for each in copies.at([f"{_FOLDER} {first.uri}"])]
    if apart:
        moved = set(apart)
        routes.folders[decode(work.deliver_to)] = _with_folders(
            [e for e in manifest.leaves(files) if e not in moved], files
        )
        routes.folders[os.path.join(decode(work.deliver_to), folder)] += _with_folders(apart, files)
    return moves, notes


def _own_folder(work: Work, files: list[OutputFile]) -> str:
    """A file may have the name, as after `sh -c 'work > {}'`."""
    name = work.member_folder
    is_taken = any(each.name == name for each in files) or os.path.isfile(os.path.join(decode(work.deliver_to), name))
    return f"{name}.d" if is_taken else name


def carry_out(moves: list[Move], work: Work, journal: str, sandboxes: Sandboxes) -> Iterator[KnownCopy]:
    """Yields the files at their new places. One that has changed, or cannot be moved, stays.

    This blocks. With the same `Lander`'s journal, it may be repeated after a crash.
    """
    for move in moves:
        folder = os.path.join(decode(work.deliver_to), move.folder)
        lander = Lander(folder, move.folder, Replaceable(), umask=work.umask, displace=True, journal=journal)
        try:
            if new := _move(move, lander, partial(_vacate, move, work, journal, sandboxes)):
                yield move.copy._replace(place=encode(new))
        except JournalError as error:
            raise NoRoom(str(error)) from None
        except OSError:
            continue


def _move(move: Move, lander: Lander, vacate: Callable[[], None]) -> str:
    """Returns the file's new path, if it is there."""
    old, new, identity = decode(move.copy.place), lander.path_of(move.name), move.copy.identity
    if not (status := _status_if_it_has(old, identity)):
        if os.path.isdir(os.path.dirname(new)):  # Entering it removes the draft that a crash may have left.
            lander.land(InputFile(f"{os.path.dirname(move.name) or '.'}/", manifest.EMPTY, 0), os.mkdir)
        return new if _status_if_it_has(new, identity) else ""

    def copy(draft: str) -> None:
        shutil.copyfile(old, draft)
        if _version(os.lstat(old)) != _version(status):
            raise OSError(errno.EBUSY, "it changed while it was copied", old)

    landed = lander.land(InputFile(move.name, identity, status.st_size, **manifest.attributes_at(old, status)), copy)
    lander.finish()
    with suppress(FileNotFoundError):
        if _version(os.lstat(old)) == _version(status):  # Its user may have edited it meanwhile.
            vacate()
    return landed.path


def _vacate(move: Move, work: Work, journal: str, sandboxes: Sandboxes) -> None:
    """If the file had replaced an input that the members share, its user gets that back."""
    is_at_origin = work.origin and work.origin.folder == work.deliver_to
    given = (each for each in work.inputs if each.name == move.name and not each.fetched and each.source != "")
    if not (is_at_origin and (original := next(given, None))):
        os.unlink(decode(move.copy.place))
        return
    replaceable = Replaceable(copies={move.copy.place: [move.copy.identity]})
    lander = Lander(decode(work.deliver_to), "input", replaceable, umask=work.umask, journal=journal)
    lander.land(original, lambda draft: shutil.copyfile(sandboxes.input_path(original.sha256), draft))
    lander.finish()


def _status_if_it_has(path: str, identity: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        return status if manifest.identity_at(path, status) == identity else None
    return None


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_ctime_ns


def _path(dispatch: Dispatch, file: OutputFile) -> str:
    return os.path.normpath(os.path.join(dispatch.order.work.deliver_to, file.name))


def _with_folders(chosen: list[OutputFile], every: list[OutputFile]) -> list[OutputFile]:
    above = {parent for each in chosen for parent in manifest.parents(each.name)}
    return [each for each in every if each.name in above] + chosen

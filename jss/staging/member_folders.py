"""A sweep's outputs land side by side; a name that several members have goes into a folder for each."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from jss.model import Copy, Dispatch
from jss.pilot.files.names import belongs
from jss.staging.copies import Copies, KnownCopy, is_rival
from jss.staging.exports import Routes
from muster.files import manifest
from muster.files.landing import Lander, Replaceable
from muster.files.manifest import decode, encode
from muster.messages.jss import OutputFile, Work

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
    notes = [Copy(f"{_FOLDER} {order.uri}", work.member_folder, False)]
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
        routes.folders[os.path.join(decode(work.deliver_to), work.member_folder)] += _with_folders(apart, files)
    return moves, notes


def carry_out(moves: list[Move], work: Work) -> Iterator[KnownCopy]:
    """Yields the files at their new places. One that has changed, or cannot be moved, stays. This blocks."""
    for move in moves:
        with suppress(OSError):
            status = os.lstat(old := decode(move.copy.place))
            if manifest.identity_at(old, status) == move.copy.identity:
                entry = OutputFile(
                    move.name, move.copy.identity, status.st_size, key="", **manifest.attributes_at(old, status)
                )
                lander = Lander(
                    os.path.join(decode(work.deliver_to), move.folder),
                    move.folder,
                    Replaceable(),
                    umask=work.umask,
                    displace=True,
                )
                landed = lander.land(entry, lambda draft: shutil.copyfile(old, draft))
                lander.finish()
                os.unlink(old)
                yield move.copy._replace(place=encode(landed.path))


def _path(dispatch: Dispatch, file: OutputFile) -> str:
    return os.path.normpath(os.path.join(dispatch.order.work.deliver_to, file.name))


def _with_folders(chosen: list[OutputFile], every: list[OutputFile]) -> list[OutputFile]:
    above = {parent for each in chosen for parent in manifest.parents(each.name)}
    return [each for each in every if each.name in above] + chosen

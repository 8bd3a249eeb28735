"""A sweep's outputs land side by side; a name that several members have goes into a folder for each.

Nobody knows that of the first file of a name, which therefore lands at the top, and is moved when a second comes.
"""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from jss.model import Copy, Dispatch
from jss.pilot.files.names import belongs
from jss.staging.copies import Copies, KnownCopy, is_rival
from jss.staging.exports import Routes
from muster.files import manifest
from muster.files.manifest import decode
from muster.messages.work import OutputFile, Work

_FOLDER, _SHARED = "member folder", "shared name"
"""The record of copies also has these: each member's folder, and the paths that a group's members have in common."""
_SHARED_BY_ARRAY = "shared in an array"
"""Later arrays heed this, so that an index that is run again by itself finds its folder."""


class Move(NamedTuple):
    """A file that was delivered before another member turned out to have its name."""

    copy: KnownCopy
    name: str
    folder: str


@dataclass
class Diversion:
    moves: list[Move] = field(default_factory=list)
    """What to move first."""
    notes: list[Copy] = field(default_factory=list)
    borrowed: set[str] = field(default_factory=set)
    """The paths that this member may have to give back to the files that have them now."""


def paths(dispatch: Dispatch, routes: Routes) -> set[str]:
    """Where its files would land if no other member had their names."""
    work = dispatch.order.work
    files = routes.folders.get(decode(work.deliver_to), []) if work.member_folder else []
    return {_path(dispatch, each) for each in files if not manifest.is_folder(each)}


def divert(dispatch: Dispatch, routes: Routes, copies: Copies) -> Diversion:
    """Reroute the files that must go into the member's folder."""
    order, work, found = dispatch.order, dispatch.order.work, Diversion()
    if not (work.member_folder and (files := routes.folders.get(decode(work.deliver_to)))):
        return found
    group, apart = order.uri.rpartition(".")[0], []
    folder = _own_folder(work, files)
    found.notes.append(Copy(f"{_FOLDER} {order.uri}", folder, False))
    for file in (each for each in manifest.leaves(files) if not manifest.is_folder(each)):
        path = _path(dispatch, file)
        if any(copies.at([shared := f"{_SHARED} {group} {path}"])):
            apart.append(file)
            continue
        first = next(copies.at([path]), None)
        its_folder = first and next((each.identity for each in copies.at([f"{_FOLDER} {first.uri}"])), "")
        has_rival = first and is_rival(order, first.uri)
        of_arrays = [f"{_SHARED_BY_ARRAY} {path}"] if work.in_array else []
        if has_rival or any(belongs(file.name, each) for each in work.common_outputs) or any(copies.at(of_arrays)):
            apart.append(file)
            found.notes += [Copy(each, "", False) for each in (shared, *of_arrays)]
            found.moves += [Move(first, file.name, its_folder)] if first and has_rival and its_folder else []
        elif its_folder != folder:  # What this member wrote in an earlier run is superseded wherever its file ends up.
            found.borrowed.add(path)
    if apart:
        moved = set(apart)
        routes.folders[decode(work.deliver_to)] = _with_folders(
            [e for e in manifest.leaves(files) if e not in moved], files
        )
        routes.folders[os.path.join(decode(work.deliver_to), folder)] += _with_folders(apart, files)
    return found


def _own_folder(work: Work, files: list[OutputFile]) -> str:
    """A file may have the name, as after `sh -c 'work > {}'`."""
    name = work.member_folder
    is_taken = any(each.name == name for each in files) or os.path.isfile(os.path.join(decode(work.deliver_to), name))
    return f"{name}.d" if is_taken else name


def _path(dispatch: Dispatch, file: OutputFile) -> str:
    return os.path.normpath(os.path.join(dispatch.order.work.deliver_to, file.name))


def _with_folders(chosen: list[OutputFile], every: list[OutputFile]) -> list[OutputFile]:
    above = {parent for each in chosen for parent in manifest.parents(each.name)}
    return [each for each in every if each.name in above] + chosen

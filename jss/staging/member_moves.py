"""Moving a member's delivered file into its folder, and putting back the file whose place it had taken."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from jss.model import Dispatch
from jss.staging.copies import KnownCopy
from jss.staging.exports import Export
from jss.staging.member_folders import Move
from jss.staging.sandboxes import Sandboxes
from muster.errors import NoRoom
from muster.files import manifest
from muster.files.landing import JournalError, Landed, Lander, Replaceable, beside
from muster.files.manifest import decode, encode
from muster.messages.work import InputFile


def destinations(dispatch: Dispatch, moves: Iterable[Move]) -> Iterator[str]:
    """The paths that the moves may write."""
    for move in moves:
        yield from map(encode, _choices(dispatch, move))


def _choices(dispatch: Dispatch, move: Move) -> tuple[str, str]:
    path = os.path.normpath(decode(os.path.join(dispatch.order.work.deliver_to, move.folder, move.name)))
    return path, beside(path, _label(dispatch, move))


def _label(dispatch: Dispatch, move: Move) -> str:
    """That of the member whose file it is."""
    return f"{dispatch.order.label.rpartition('.')[0]}.{move.folder.removesuffix('.d')}"


class Mover:
    """Moves are a part of the later member's `export`, and replace only what its own outputs might.

    `dispatches` are those of the earlier members, by uri.
    """

    def __init__(
        self, dispatch: Dispatch, export: Export, sandboxes: Sandboxes, dispatches: Mapping[str, Sequence[int]]
    ) -> None:
        self._dispatch = dispatch
        self._export = export
        self._sandboxes = sandboxes
        self._dispatches = dispatches

    def carry_out(self, moves: list[Move]) -> list[KnownCopy]:
        """Returns the files at their new places. One that has changed, or cannot be moved, stays.

        This blocks, and may be repeated after a crash.
        """
        moved = []
        for move in moves:
            try:
                if landed := self._move(move):
                    self._export.report([landed])
                    moved.append(move.copy._replace(place=encode(landed.path)))
            except JournalError as error:
                raise NoRoom(str(error)) from None
            except OSError:
                continue
        return moved

    def _move(self, move: Move) -> Landed | None:
        folder = os.path.join(decode(self._dispatch.order.work.deliver_to), move.folder)
        lander = self._export.lander(folder, _label(self._dispatch, move))
        old, new, identity = decode(move.copy.place), lander.path_of(move.name), move.copy.identity
        if not (status := _status_if_it_has(old, identity)):
            if os.path.isdir(os.path.dirname(new)):  # Entering it removes the draft that a crash may have left.
                lander.land(InputFile(f"{os.path.dirname(move.name) or '.'}/", manifest.EMPTY, 0), os.mkdir)
            found = (each for each in _choices(self._dispatch, move) if _status_if_it_has(each, identity))
            return next((Landed(each, new, identity) for each in found), None)

        def copy(draft: str) -> None:
            shutil.copyfile(old, draft)
            if _version(os.lstat(old)) != _version(status):
                raise OSError(errno.EBUSY, "it changed while it was copied", old)

        entry = InputFile(move.name, identity, status.st_size, **manifest.attributes_at(old, status))
        landed = lander.land(entry, copy)
        lander.finish()
        with suppress(FileNotFoundError):
            if _version(os.lstat(old)) == _version(status):  # Its user may have edited it meanwhile.
                self._vacate(move)
        return landed

    def _vacate(self, move: Move) -> None:
        work, sandboxes = self._dispatch.order.work, self._sandboxes
        latest_first = sorted(self._dispatches[move.copy.uri], reverse=True)
        stores = (store for each in latest_first for store in (sandboxes.replaced(each), sandboxes.covered(each)))
        for path in (os.path.join(store, decode(move.name)) for store in stores):
            if os.path.islink(path) or os.path.isfile(path):
                break
        else:
            os.unlink(decode(move.copy.place))
            return
        rule, status = Replaceable(copies={move.copy.place: [move.copy.identity]}), os.lstat(path)
        journal = sandboxes.journal(self._dispatch.id)
        lander = Lander(decode(work.deliver_to), "old", rule, linked=self._export.linked, journal=journal)
        entry = InputFile(
            move.name, manifest.identity_at(path, status), status.st_size, **manifest.attributes_at(path, status)
        )
        lander.land(entry, lambda draft: shutil.copyfile(path, draft))
        lander.finish()


def _status_if_it_has(path: str, identity: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        return status if manifest.identity_at(path, status) == identity else None
    return None


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_ctime_ns

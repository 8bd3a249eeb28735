"""Giving outputs their final names in the folder of the submission, for a job that ran there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Container
from contextlib import suppress
from functools import partial

from jss.pilot.files.names import Renaming
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Input, Run
from jss.pilot.spool import Result
from muster.files import manifest
from muster.files.landing import Landed, Lander, Replaceable, beside_note, draft_beside
from muster.files.manifest import decode, encode, shown


def rename_outputs(order: Run, workspace: Workspace, result: Result, older: Container[str]) -> None:
    """Outputs are set aside first, as one may want another's name. `older` are the names that predate the job."""
    renaming, report = Renaming(order.renames, order.outputs), result.report
    streams = {name: path for name, path in workspace.named_streams.items() if name in result.files}
    moves: dict[str, str] = {}
    drafts: dict[str, str] = {}
    for name in result.files:
        finals = renaming.every(name)
        # A stream has been written under its first final name.
        for final in finals[1:] if name in streams else finals:
            if final != name:
                moves.setdefault(os.path.normpath(os.path.join(workspace.folder, decode(final))), name)
        # A file keeps its old name too if that was the user's, or if the job's other parts are reading it.
        stays = name in finals or name in streams or name in older or len(order.world) > 1
        if not stays and not name.endswith("/") and name in moves.values():
            with suppress(OSError):
                path = os.path.join(workspace.folder, decode(name))
                os.rename(path, draft := draft_beside(path))
                drafts[name] = draft
                result.files[name] = result.files[name] and draft
    placed: dict[str, str] = {}
    besides = []
    for target, name in moves.items():
        if landed := _land(order, target, name, result, name in drafts and name not in placed):
            placed[name] = landed.path
            if landed.is_beside:
                besides.append(landed)
    for name, draft in drafts.items():
        if name in placed:
            os.unlink(draft)
            result.files[name] = result.files[name] and placed[name]
        elif landed := _land(order, os.path.join(workspace.folder, decode(name)), name, result, True):
            os.unlink(draft)
            result.files[name] = result.files[name] and landed.path
    report.beside = report.beside or (beside_note(besides) if besides else "")


def _land(order: Run, target: str, name: str, result: Result, is_spare: bool) -> Landed | None:
    """A file that `is_spare` has no other name to keep."""
    folder, last = (target, "./") if name.endswith("/") else os.path.split(target)
    entry = Input(encode(last), "", 0, **result.attributes[name])
    lander = Lander(folder, order.label, order.replaceable or Replaceable(), umask=order.umask, durable=False)
    try:
        landed = lander.land(entry, partial(_link_or_copy if is_spare else shutil.copyfile, result.files[name]))
        lander.finish()
    except OSError as error:
        result.report.unreadable.append(f"{shown(decode(name))} ({error.strerror})")
        return None
    return landed if not manifest.is_folder(entry) else None


def _link_or_copy(source: str, draft: str) -> None:
    try:
        os.unlink(draft)
        os.link(source, draft)
    except OSError:  # The draft is on another filesystem.
        shutil.copy2(source, draft)

"""Landing the small outputs of many dispatches in one folder, with their syncs shared."""

import math
import os
from contextlib import suppress

from msgspec.structs import replace

from jss.model import Dispatch
from jss.staging.exports import Routes
from jss.staging.logical_files import has_results
from jss.staging.sandboxes import Sandboxes
from muster.files import atomic
from muster.files.batch_landing import Batch, Terms
from muster.files.landing import Landed
from muster.files.manifest import decode, encode
from muster.messages.work import OutputFile

_MOST_FILES = 64


def folder_of(dispatch: Dispatch) -> str:
    """The one folder that its outputs go to, if they are small and go nowhere else."""
    work, files = dispatch.order.work, dispatch.outputs
    if work.description.output_destinations or has_results(dispatch) or (dispatch.output_dir and work.deliver_to):
        return ""
    is_small = len(files) <= _MOST_FILES and sum(each.size for each in files if each.name) <= atomic.CHUNK
    return dispatch.output_dir or decode(work.deliver_to) if is_small else ""


def land(top: str, due: list[tuple[Dispatch, Routes]], sandboxes: Sandboxes) -> list[list[Landed] | None]:
    """For each dispatch, where its files are, or None if it needs a `Lander`: as when one of its names is taken."""
    try:
        with Batch(os.path.abspath(top)) as batch:
            for dispatch, routes in due:
                files = [_whole(each, sandboxes) for each in _named_from(top, routes)]
                # A file that the job did not write there may be the user's, of which a `Lander` keeps a copy.
                since = min(dispatch.write_interval, default=math.inf)
                batch.add("", files, Terms(dispatch.order.work.umask, sandboxes.journal(dispatch.id), since))
            return batch.finish()
    except OSError:  # Each `Lander` will make the folder, or meet the error and name it.
        return [None] * len(due)


def _named_from(top: str, routes: Routes) -> list[OutputFile]:
    """Any folder but `top` is a member's own, just under it."""
    return [
        each if folder == top else replace(each, name=f"{encode(os.path.basename(folder))}/{each.name}")
        for folder, files in routes.folders.items()
        for each in files
    ]


def _whole(file: OutputFile, sandboxes: Sandboxes) -> OutputFile:
    if file.content is None:
        with suppress(OSError):  # Without its content it is declined.
            return replace(file, content=sandboxes.read_output(file.key, 0))
    return file

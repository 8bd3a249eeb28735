"""Checkpoints: all that an attempt has written and printed so far, kept with its outputs for the next to start from."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jss.model import Dispatch
from jss.pilot.files.names import belongs
from jss.pilot.messages import STDERR, STDOUT
from jss.staging import outputs
from muster.files import manifest
from muster.messages import jss as m
from muster.messages.work import OutputFile

if TYPE_CHECKING:
    from jss.store import Store

_STREAM_KEYS = (f"/0.{STDOUT}", f"/0.{STDERR}")
_MOST_LOOKED_BACK = 20


def saved(dispatch: Dispatch) -> list[OutputFile]:
    """The checkpoint of a dispatch that has ended; nothing unless it is whole, and is not the one that it was given."""
    reports = [part.result for part in (dispatch.parts if dispatch.build else dispatch.parts[:1])]
    if not all(report and report.has_checkpoint and not report.unreadable for report in reports):
        return []
    entries = dispatch.order.work.description.checkpoint_files
    streams = [each for each in outputs.versions(dispatch) if not each.name and each.key.endswith(_STREAM_KEYS)]
    printed = {each.key for each in streams} | {
        each.key for each in outputs.versions(dispatch) if _is_stream(each, dispatch)
    }
    files = outputs.versions(dispatch, ("", manifest.CHECKPOINT))
    files = outputs.distinct(dispatch, (each for each in files if each.name and each.key not in printed))
    if not (state := _state(files, entries)) or state == _state(dispatch.order.checkpoint, entries):
        return []
    return [replace(each, role=manifest.CHECKPOINT) for each in (*streams, *files)]


def _is_stream(file: OutputFile, dispatch: Dispatch) -> bool:
    job = dispatch.order.work.description
    return bool(file.name) and file.name in (job.stdout, job.stderr)


def _state(files: Iterable[OutputFile], entries: tuple[str, ...]) -> set[tuple[str, str]]:
    own = (each for each in files if each.name and any(belongs(each.name, entry) for entry in entries))
    return {(each.name, manifest.identity(each)) for each in own if not manifest.is_folder(each)}


def fill_in(orders: Iterable[m.Order], store: "Store") -> list[str]:
    """Give orders that have just come their checkpoints. Returns the keys of the files of the ones before those."""
    superseded = []
    for order in orders:
        if isinstance(order, m.Submit) and order.resumes:
            order.checkpoint = tuple(_stored(order.uri, order.resumes, store))
            earlier = range(order.resumes - 1, max(order.resumes - _MOST_LOOKED_BACK, 0), -1)
            before = next(filter(None, (_stored(order.uri, number, store) for number in earlier)), [])
            superseded += [each.key for each in before if each.content is None]
    return superseded


def _stored(uri: str, dispatch_number: int, store: "Store") -> list[OutputFile]:
    return ended[1] if (ended := store.ended(uri, dispatch_number, manifest.CHECKPOINT)) else []

"""Handing a job's outputs to the JSS."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import os

from jss.pilot.connection.file_transfer import FileTransfer, TransferError
from jss.pilot.messages import Finished, Output
from jss.pilot.spool import Result
from muster.files import manifest

_INLINE_FILE = 2048
_INLINE_TOTAL = 16384


async def deliver(result: Result, transfer: FileTransfer) -> Finished:
    """The report, completed once every file that it lists is safe with the JSS."""
    report = dataclasses.replace(result.report, outputs=[], unreadable=list(result.report.unreadable))
    sent: dict[str, Output] = {}
    budget = _INLINE_TOTAL
    sources = [("", path) for path in result.streams] + list(result.files.items())
    for index, (name, path) in enumerate(sources):
        try:
            if name.endswith("/") or (name and not path):
                output = Output(name, index, 0, manifest.EMPTY, content="")
            elif name and path in sent:  # A stream that is also in the sandbox travels once.
                output = dataclasses.replace(sent[path], name=name)
            elif path and (name or os.stat(path).st_size):
                if (content := _whole(path, min(_INLINE_FILE, budget))) is not None:
                    budget -= len(content)
                    digest, text = hashlib.sha256(content).hexdigest(), base64.b64encode(content).decode()
                    output = Output(name, index, len(content), digest, content=text)
                else:
                    output = Output(name, index, *await transfer.upload_whole(report.attempt, index, path))
                sent.setdefault(path, output)
            else:
                continue
            if name:
                attributes = result.attributes.get(name) or manifest.attributes_at(path, os.stat(path))
                output = dataclasses.replace(output, role=result.roles.get(name, ""), **attributes)
            report.outputs.append(output)
        except (OSError, TransferError) as error:
            if result.roles.get(name) == manifest.LEFT_BEHIND:
                continue
            if name or not isinstance(error, FileNotFoundError):  # A job that did not start has no streams.
                what = manifest.shown(manifest.decode(name) or path)
                report.unreadable.append(f"{what} ({getattr(error, 'strerror', None) or error})")
    return report


def _whole(path: str, most: int) -> bytes | None:
    """The content of a file, or None if it has over `most` bytes."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        content = file.read(most + 1) or b""
    return content if len(content) <= most else None

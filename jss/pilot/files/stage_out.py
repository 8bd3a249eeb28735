"""Handing a job's outputs to the JSS: small ones in the report itself, and the others by upload."""

from __future__ import annotations

import binascii
import copy
import hashlib
import os
from itertools import chain, repeat

from jss.pilot.connection.file_transfer import FileTransfer, TransferError
from jss.pilot.messages import Finished, Output
from jss.pilot.spool import Result
from muster.files import manifest

_INLINE_FILE = 8192
"""The JSS keeps such a file in its database. A larger one would take more room there than in a file of its own."""
_INLINE_TOTAL = 16384


class Parcel:
    """A result on its way. Its `report` may be sent at once if it needs no `uploads`."""

    def __init__(self, result: Result) -> None:
        self.report = result.report
        self.uploads: dict[str, list[Output]] = {}
        """By path. A stream that is also in the sandbox travels once."""
        if not result.is_bare:
            self.report = copy.copy(result.report)  # The spool holds on to that one.
            self.report.outputs, self.report.unreadable = list(result.report.outputs), list(result.report.unreadable)
            self._pack(result)

    def _pack(self, result: Result) -> None:
        packed: dict[str, Output] = {}
        room = _INLINE_TOTAL
        sources = [("", path) for path in result.streams] + list(result.files.items())
        for index, ((name, path), size) in enumerate(zip(sources, chain(result.sizes, repeat(-1)))):
            if not (name or (path and size)):
                continue
            output = Output(name, index, 0, manifest.EMPTY, content="", role=result.roles.get(name, ""))
            try:
                if name:
                    vars(output).update(result.attributes.get(name) or manifest.attributes_at(path, os.stat(path)))
                elif size < 0 and not os.stat(path).st_size:
                    continue
                if name and (same := packed.get(path)):
                    output.index, output.size, output.sha256 = same.index, same.size, same.sha256
                    output.content = same.content
                elif path and not name.endswith("/"):
                    _embed(output, path, size, min(_INLINE_FILE, room))
                    room -= output.size
                    packed[path] = output
            except OSError as error:
                self._complain(output, path, error)
                continue
            if output.content is None:
                self.uploads.setdefault(path, []).append(output)
            self.report.outputs.append(output)

    async def upload(self, transfer: FileTransfer) -> Finished:
        """The report, completed once every file that it lists is safe with the JSS."""
        lost = set()
        for path, outputs in self.uploads.items():
            try:
                size, digest = await transfer.upload_whole(self.report.attempt, outputs[0].index, path)
            except (OSError, TransferError) as error:
                for output in outputs:
                    self._complain(output, path, error)
                lost.add(outputs[0].index)
            else:
                for output in outputs:
                    output.size, output.sha256 = size, digest
        self.report.outputs = [each for each in self.report.outputs if each.index not in lost]
        return self.report

    def _complain(self, output: Output, path: str, error: Exception) -> None:
        # A job that did not start has no streams.
        if output.role != manifest.LEFT_BEHIND and (output.name or not isinstance(error, FileNotFoundError)):
            what = manifest.shown(manifest.decode(output.name) or path)
            self.report.unreadable.append(f"{what} ({getattr(error, 'strerror', None) or error})")


async def deliver(result: Result, transfer: FileTransfer) -> Finished:
    return await Parcel(result).upload(transfer)


def _embed(output: Output, path: str, size: int, most: int) -> None:
    """Give the output its content, or None if that is over `most` bytes. `size` is as last seen, or negative."""
    output.content = None
    if size <= most:
        content, descriptor = b"", os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            while len(content) <= most and (more := os.read(descriptor, most + 1 - len(content))):
                content += more
        finally:
            os.close(descriptor)
        if len(content) <= most:
            output.size, output.sha256 = len(content), hashlib.sha256(content).hexdigest()
            output.content = binascii.b2a_base64(content, newline=False).decode()

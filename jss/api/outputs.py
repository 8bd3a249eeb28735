"""The JSS's answers about the stored outputs of dispatches, and about their copies in users' folders."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from jss.model import Copy
from jss.staging.sandboxes import Sandboxes
from jss.store import Store
from muster.errors import MusterError, Refused
from muster.files import manifest
from muster.messages import jss as m
from muster.messages.outputs import ListManyOutputs, NoteManyCopies
from muster.messages.work import InputFile, OutputFile
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.runtime.threads import in_background

_NAMES_SHOWN = 10
_SMALL = 64 << 10
_MOST_BYTES = 8 << 20
"""About as much as an answer for many attempts may hold."""
_BYTES_OF_AN_ENTRY = 200


class OutputHandlers:
    def __init__(self, store: Store, committer: Committer, sandboxes: Sandboxes) -> None:
        self._store = store
        self._committer = committer
        self._sandboxes = sandboxes

    def handlers(self) -> Handlers:
        return {
            m.ListOutputs: self._list_outputs,
            ListManyOutputs: self._list_many,
            NoteManyCopies: self._note_many,
            m.FindReplaceable: self._find_replaceable,
            m.NoteCopies: self._note_copies,
            m.ShareOutputs: self._share_outputs,
            m.ReadFile: lambda request: asyncio.to_thread(self._sandboxes.read_output, request.key, request.offset),
        }

    async def _list_outputs(self, request: m.ListOutputs) -> list[OutputFile]:
        await self._committer.settled()
        _, outputs = self._store.ended(request.uri, request.dispatch_number) or (0, [])
        return [output for output in outputs if output.name]

    async def _list_many(self, request: ListManyOutputs) -> list[list[OutputFile]]:
        await self._committer.settled()
        roles = ("", manifest.LEFT_BEHIND) if request.left_behind else request.roles
        found: list[list[OutputFile]] = []
        room = _MOST_BYTES
        for uri, number in request.attempts:
            _, stored = self._store.ended(uri, number, *roles) or (0, [])
            files = [each if request.contents else replace(each, content=None) for each in stored if each.name]
            room -= sum(_BYTES_OF_AN_ENTRY + len(each.name) for each in files)
            room -= sum(each.size for each in files if request.contents and each.size <= _SMALL)
            if room < 0 and found:
                break
            found.append(files)
        if request.contents and any(_is_small_and_on_disk(each) for files in found for each in files):
            await asyncio.to_thread(self._add_contents, found)
        return found

    def _add_contents(self, found: list[list[OutputFile]]) -> None:
        """A file that cannot be read here is left for a `ReadFile`, which says why."""
        room = _MOST_BYTES
        for files in found:
            for place, file in enumerate(files):
                if _is_small_and_on_disk(file) and (room := room - file.size) >= 0:
                    with suppress(OSError, MusterError):
                        files[place] = replace(file, content=self._sandboxes.read_output(file.key, 0))

    async def _note_many(self, request: NoteManyCopies) -> None:
        with self._store.sql.atomic():
            for uri, identities in request.copies:
                if self._store.last_dispatch_number(uri):  # The job may have been purged meanwhile.
                    self._store.copies.note(uri, (Copy(*each, True) for each in identities.items()))

    async def _find_replaceable(self, request: m.FindReplaceable) -> dict[str, str]:
        await self._committer.settled()
        known = self._store.copies.at(request.paths)
        return {each.place: each.identity for each in known if each.held or each.uri == request.uri}

    async def _note_copies(self, request: m.NoteCopies) -> None:
        if self._store.last_dispatch_number(request.uri):  # The job may have been purged meanwhile.
            with self._store.sql.atomic():
                self._store.copies.note(request.uri, (Copy(*each, request.held) for each in request.identities.items()))

    async def _share_outputs(self, request: m.ShareOutputs) -> list[InputFile]:
        await self._committer.settled()
        if not (ended := self._store.ended(request.uri, request.dispatch_number, "", manifest.VALUE)):
            raise Refused(f"{request.uri} has no ended attempt with the serial {request.dispatch_number}")
        outputs = {output.name: output for output in ended[1] if output.name}
        if unknown := [name for name in request.names if name not in outputs]:
            known = ", ".join(list(outputs)[:_NAMES_SHOWN]) + (", ..." if len(outputs) > _NAMES_SHOWN else "")
            raise Refused(f'{request.uri} has no output "{unknown[0]}"; it has {known or "none"}')
        return await in_background(self._sandboxes.share, [outputs[name] for name in request.names])


def _is_small_and_on_disk(file: OutputFile) -> bool:
    return file.content is None and 0 < file.size <= _SMALL and manifest.is_file(file)

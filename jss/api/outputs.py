"""The JSS's answers about the stored outputs of dispatches, and about their copies in users' folders."""

import asyncio

from jss.model import Copy
from jss.staging.sandboxes import Sandboxes
from jss.store import Store
from muster.errors import Refused
from muster.messages import jss as m
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.runtime.threads import in_background

_NAMES_SHOWN = 10


class OutputHandlers:
    def __init__(self, store: Store, committer: Committer, sandboxes: Sandboxes) -> None:
        self._store = store
        self._committer = committer
        self._sandboxes = sandboxes

    def handlers(self) -> Handlers:
        return {
            m.ListOutputs: self._list_outputs,
            m.FindReplaceable: self._find_replaceable,
            m.NoteCopies: self._note_copies,
            m.ShareOutputs: self._share_outputs,
            m.ReadFile: lambda request: asyncio.to_thread(self._sandboxes.read_output, request.key, request.offset),
        }

    async def _list_outputs(self, request: m.ListOutputs) -> list[m.OutputFile]:
        await self._committer.settled()
        _, outputs = self._store.ended(request.uri, request.dispatch_number) or (0, [])
        return [output for output in outputs if output.name]

    async def _find_replaceable(self, request: m.FindReplaceable) -> dict[str, str]:
        await self._committer.settled()
        known = self._store.copies.at(request.paths)
        return {each.place: each.identity for each in known if each.held or each.uri == request.uri}

    async def _note_copies(self, request: m.NoteCopies) -> None:
        if self._store.last_dispatch_number(request.uri):  # The job may have been purged meanwhile.
            with self._store.sql.atomic():
                self._store.copies.note(request.uri, (Copy(*each, request.held) for each in request.identities.items()))

    async def _share_outputs(self, request: m.ShareOutputs) -> list[m.InputFile]:
        await self._committer.settled()
        if not (ended := self._store.ended(request.uri, request.dispatch_number)):
            raise Refused(f"{request.uri} has no ended attempt with the serial {request.dispatch_number}")
        outputs = {output.name: output for output in ended[1] if output.name}
        if unknown := [name for name in request.names if name not in outputs]:
            known = ", ".join(list(outputs)[:_NAMES_SHOWN]) + (", ..." if len(outputs) > _NAMES_SHOWN else "")
            raise Refused(f'{request.uri} has no output "{unknown[0]}"; it has {known or "none"}')
        return await in_background(self._sandboxes.share, [outputs[name] for name in request.names])

"""Muster's own operations on an activity's outputs, which staging would strip of their links, modes and times."""

import base64
import re

import msgspec

from muster import Client
from muster.bes.client import MOST_PIECES
from muster.bes.soap import add, child, children
from muster.errors import UnknownJob
from muster.messages.agent import JobOutputs
from muster.messages.jss import ReadFile
from muster.messages.work import OutputFile
from muster_portal.bes.calls import Call
from muster_portal.bes.messages import Fault, activity_of, invalid, unknown_activity

_MOST_BYTES = 8 << 20


async def list_outputs(call: Call) -> None:
    manifest = msgspec.json.encode(await _outputs(call))
    for start in range(0, len(manifest), _MOST_BYTES // 2):  # Parsers limit the length of one text.
        add(call.response, "m:Piece", base64.b64encode(manifest[start : start + _MOST_BYTES // 2]).decode())


async def read_outputs(call: Call) -> None:
    """Answers the pieces in order, until the reply is full."""
    keys = {each.key for each in await _outputs(call) if each.content is None}
    pieces = [(each.get("key", ""), each.get("offset", "")) for each in children(call.message.request, "Piece")]
    if not all(key in keys and re.fullmatch("[0-9]{1,18}", offset) for key, offset in pieces):
        raise invalid("a Piece needs the key of a stored output of this activity, and an offset", "Piece")

    def read(client: Client) -> None:
        room = _MOST_BYTES
        for key, offset in pieces[:MOST_PIECES]:
            if room > 0:
                room -= len(data := client.ask(ReadFile(key, int(offset))))
                add(call.response, "m:Piece", base64.b64encode(data).decode())

    await call.activities.portal.call(call.account, read)


async def _outputs(call: Call) -> list[OutputFile]:
    if (identifier := child(call.message.request, "ActivityIdentifier")) is None:
        raise invalid(f"{call.message.operation} needs an ActivityIdentifier", "ActivityIdentifier")
    uri = activity_of(identifier)
    if not (reported := (await call.activities.states(call.account, [uri])).get(uri)):
        raise unknown_activity()
    if not reported.state.ended:
        raise Fault("it has no outputs until it ends", "CantApplyOperationToCurrentStateFault", reported=reported)

    def ask(client: Client) -> list[OutputFile]:
        return client.ask(JobOutputs(uri)) if client.status(uri).attempts else []

    try:
        return await call.activities.portal.call(call.account, ask)
    except UnknownJob:  # It was purged.
        raise unknown_activity() from None

"""The collector: it hands the JSS whatever the spool of a pilot that has gone still holds."""

from __future__ import annotations

import asyncio
import sys
from contextlib import closing

from jss.pilot.connection import link
from jss.pilot.connection.file_transfer import FileTransfer
from jss.pilot.deadline import within
from jss.pilot.files import stage_out
from jss.pilot.job import temporary
from jss.pilot.messages import SILENCE, Exit, Forget
from jss.pilot.process import orphans
from jss.pilot.spool import Result, Spool


def main(folder: str, addresses: list[str]) -> int:
    """The collector writes nothing, so that it works on a disk that is full."""
    try:
        spool = Spool(folder)
        spool.ticket.addresses = addresses
        asyncio.run(collect(spool))
    except (*link.BROKEN, link.PilotRejected) as error:
        print(f"cannot collect the results in {folder}: {str(error) or 'the JSS is silent'}", file=sys.stderr)
        return 1
    return 0


async def collect(spool: Spool) -> None:
    orphans.end_all(spool.folder)
    temporary.remove_all(temporary.noted_prefix(spool.folder))
    results, whole = spool.replay()
    attempts = [each.report.attempt for each in results]
    connection = await link.connect(
        spool.ticket, "collector", attempts=attempts, certain=whole, incarnation=spool.incarnation
    )
    with closing(connection), closing(FileTransfer(spool.ticket)) as transfer:
        await _hand_over(results, connection, transfer)


async def _hand_over(results: list[Result], connection: link.Connection, transfer: FileTransfer) -> None:
    async def deliver(result: Result) -> None:
        connection.send([await stage_out.deliver(result, transfer)])

    heartbeat = asyncio.ensure_future(connection.beat())
    unsent = {result.report.attempt: result for result in results}
    deliveries: dict[int, asyncio.Future[None]] = {}
    while not heartbeat.done():
        for delivery in deliveries.values():
            if delivery.done() and not delivery.cancelled():
                delivery.result()
        for message in (await within(SILENCE, connection.receive()))[0]:
            if isinstance(message, Exit):
                return
            if isinstance(message, Forget):
                unsent.pop(message.attempt, None)
                if message.attempt in deliveries:
                    deliveries[message.attempt].cancel()
        # The JSS's first frame has named every result that it does not want.
        for attempt in list(unsent):
            deliveries[attempt] = asyncio.ensure_future(deliver(unsent.pop(attempt)))

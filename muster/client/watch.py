"""`Client.watch`: jobs' changes of state as an iterator, which can be resumed where it stopped."""

import time
from collections.abc import Iterator

from muster.client.connection import Requester, deadline_after, poll_time
from muster.errors import MusterError, Timeout
from muster.messages.agent import PAGE
from muster.messages.watch import Change, Watched, WatchJobs


def watch_pages(
    client: Requester, ids: list[str] | None, after: int | None = None, timeout: float | None = None
) -> Iterator[list[Change]]:
    """`Client.watch`, in the batches in which changes come. While nothing happens, an empty one comes each second."""
    if ids and len(ids) > PAGE:
        raise MusterError(f"at most {PAGE:,} jobs can be watched by name; watch all jobs, or submit them as a group")
    if after is not None and (not isinstance(after, int) or not 0 <= after < 1 << 62):
        raise MusterError(f"{after!r} is no cursor; give that of a change, or 0 for the beginning")
    deadline = deadline_after(timeout)

    def pages(reply: Watched) -> Iterator[list[Change]]:
        while True:
            yield reply.changes
            if reply.settled:
                return
            if time.monotonic() >= deadline and not reply.more:
                if ids is not None:
                    raise Timeout("the jobs have not all ended in the time given; `muster why` says why")
                return
            reply = client.ask(WatchJobs(ids, reply.cursor, poll_time(deadline)), continued=True)

    # The first request is made outside the generator, so that "now" is the time of the call.
    return pages(client.ask(WatchJobs(ids, after, 0)))

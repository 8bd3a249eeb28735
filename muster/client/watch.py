"""`Client.watch`: jobs' changes of state as an iterator, which can be taken up again where it stopped."""

import math
import time
from collections.abc import Callable, Iterator

from muster.client.client import SLICE, Client, Ids, names_of
from muster.errors import MusterError, Timeout
from muster.messages.agent import PAGE
from muster.messages.watch import Change, Watched, WatchJobs


def watch_pages(
    client: Client, ids: Ids | None = None, after: int | None = None, timeout: float | None = None
) -> Iterator[list[Change]]:
    """`Client.watch`, in the batches in which changes come. While nothing happens, an empty one comes each second."""
    names = None if ids is None else names_of(ids)
    if names and len(names) > PAGE:
        raise MusterError(f"at most {PAGE:,} jobs can be watched by name; watch all jobs, or submit them as a group")
    if after is not None and (not isinstance(after, int) or not 0 <= after < 1 << 62):
        raise MusterError(f"{after!r} is no cursor; give that of a change, or 0 for the beginning")
    deadline = math.inf if timeout is None or math.isnan(timeout) else time.monotonic() + timeout

    def ask(cursor: int, patience: float) -> Watched:
        return client.ask(WatchJobs(names, cursor, patience), continued=True)

    # Asked here and not by the generator, so that "now" is the time of the call.
    return _pages(client.ask(WatchJobs(names, after, 0)), ask, deadline, named=names is not None)


def _pages(
    reply: Watched, ask: Callable[[int, float], Watched], deadline: float, named: bool
) -> Iterator[list[Change]]:
    while True:
        yield reply.changes
        if reply.settled:
            return
        left = deadline - time.monotonic()
        if left <= 0 and not reply.more:
            if named:
                raise Timeout("the jobs have not all ended in the time given; `muster why` says why")
            return
        reply = ask(reply.cursor, min(max(left, 0), SLICE))

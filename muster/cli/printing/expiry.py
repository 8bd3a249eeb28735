"""Warning of output that is about to be removed."""

import sys
from contextlib import suppress
from typing import Protocol

from muster.cli.printing import warn
from muster.clock import spoken_time
from muster.errors import Refused
from muster.messages.retention import Expiring, Warned
from muster.rpc.wire import R, Request


class Keeper(Protocol):
    def ask(self, request: Request[R], /) -> R: ...


def warn_of_expiry(keeper: Keeper, fetch: str = "muster output") -> None:
    """The time of grace begins only if this reaches a terminal: nobody may read what a script is told."""
    with suppress(Refused):  # An older peer knows no such request, and removes nothing.
        if not (doomed := keeper.ask(Expiring())):
            return
        listed = ", ".join(doomed.ids) + ", ..." * (doomed.count > len(doomed.ids))
        warn(
            f"{doomed.count:,} old job(s) will be removed, from {spoken_time(doomed.earliest)} on, with output that"
            f" was never fetched: {listed}. `{fetch} ID` fetches it"
        )
        if sys.stderr.isatty():
            keeper.ask(Warned(doomed.mark))

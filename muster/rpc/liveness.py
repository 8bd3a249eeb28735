"""Telling a daemon that hangs from one that is slow, in much less time than a request may take."""

import asyncio
from typing import Any

from muster.errors import MusterError, Unreachable
from muster.rpc.channel import Channel
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request

_OVERDUE, _PROBE_TIMEOUT = 2.0, 4.0


class Silent(Unreachable):
    """The daemon itself did not answer, as opposed to reporting that another daemon is unreachable."""


class WatchedChannel:
    """A channel that sends a probe while an answer is overdue. If the probe is not answered, all its calls fail."""

    def __init__(self, peer: Peer, probe: Request[Any]) -> None:
        self._channel = Channel(peer._replace(away=Silent))
        self._probe = probe

    async def call(self, request: Request[R], timeout: float, patience: float | None = 0) -> R:
        """`patience` is how long the request asks the daemon to wait. With None, there are no probes."""
        call = asyncio.ensure_future(self._channel.call(request, timeout))
        try:
            due = None if patience is None else patience + _OVERDUE
            while not (await asyncio.wait([call], timeout=due))[0]:
                if not await self.answers() and not call.done():
                    self._channel.close("does not answer")
                due = _OVERDUE
            return call.result()
        finally:
            if not call.cancel() and not call.cancelled():
                call.exception()  # Otherwise asyncio logs the exception as never retrieved.

    async def answers(self) -> bool:
        """Whether the daemon replies to a probe, even with an error."""
        try:
            await self._channel.call(self._probe, _PROBE_TIMEOUT)
        except MusterError as error:
            return not isinstance(error, Silent)
        return True

    def close(self) -> None:
        self._channel.close()

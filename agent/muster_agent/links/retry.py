"""Repeating a call to another daemon until it succeeds."""

from collections.abc import Awaitable, Callable

from muster.backoff import Backoff
from muster.errors import MusterError
from muster.rpc.wire import R


async def keep_trying(call: Callable[[], Awaitable[R]], errors: tuple[type[MusterError], ...] = (MusterError,)) -> R:
    backoff = Backoff()
    while True:
        try:
            return await call()
        except errors as error:
            await backoff.wait(error)

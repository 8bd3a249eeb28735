"""Waiting for a peer that is away."""

import asyncio
import logging

from muster.errors import MusterError

log = logging.getLogger("agent")


class Retry:
    """Pauses between tries, which grow while a peer stays away. Its absence is logged once."""

    def __init__(self) -> None:
        self._failures = 0

    def succeeded(self) -> None:
        self._failures = 0

    async def failed(self, error: MusterError) -> None:
        if not self._failures:
            log.warning("%s", error)
        self._failures += 1
        await asyncio.sleep(min(0.02 * self._failures, 1.0))

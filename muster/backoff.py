"""Pauses between retries, which grow while the retries keep failing."""


class Backoff:
    """The defaults suit a daemon on the same machine, which is usually back within a second."""

    def __init__(self, first: float = 0.02, longest: float = 1.0, factor: float = 1.25) -> None:
        self._first, self._longest, self._factor = first, longest, factor
        self._last = 0.0

    def reset(self) -> None:
        self._last = 0.0

    def next_pause(self) -> float:
        self._last = min(self._last * self._factor or self._first, self._longest)
        return self._last

    async def wait(self, error: Exception | None = None) -> None:
        """Sleep for the next pause. Only the first error of a series is logged."""
        import asyncio  # Not at the top, as the supervisor uses this class and must stay small.
        import logging

        if error and not self._last:
            logging.getLogger("retry").warning("%s", error)
        await asyncio.sleep(self.next_pause())

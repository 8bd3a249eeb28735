"""Sharing one trip to a thread among the deliveries that wait for the same folder."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

A = TypeVar("A")
R = TypeVar("R")
Spawn = Callable[[Coroutine[Any, Any, None]], object]

_IN_ALL = 16


class Batches(Generic[A, R]):
    """Nothing waits for a batch to fill: it is what came in one tick, or while the one before it was served.

    `serve` is given a folder and up to `size` requests, and answers each with its result or its error. Only `at_once`
    batches of a folder are served at a time, so a disk that hangs holds up no other.
    """

    def __init__(
        self,
        serve: Callable[[str, list[A]], Awaitable[Sequence[R | Exception]]],
        spawn: Spawn,
        size: int,
        at_once: int,
    ) -> None:
        self._serve = serve
        self._spawn = spawn
        self._size = size
        self._at_once = at_once
        self._limit = asyncio.Semaphore(_IN_ALL)
        self._waiting: dict[str, list[tuple[A, asyncio.Future[R]]]] = defaultdict(list)
        self._servers: Counter[str] = Counter()

    def ask(self, folder: str, request: A) -> asyncio.Future[R]:
        answer: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting[folder].append((request, answer))
        if self._servers[folder] < self._at_once:
            self._servers[folder] += 1
            self._spawn(self._keep_serving(folder))
        return answer

    async def _keep_serving(self, folder: str) -> None:
        waiting = self._waiting[folder]
        while waiting:
            async with self._limit:
                batch, waiting[: self._size] = waiting[: self._size], []
                results = await self._serve(folder, [request for request, _ in batch]) if batch else ()
            for (_, answer), result in zip(batch, results, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
        self._servers[folder] -= 1
        if not self._servers[folder]:
            del self._servers[folder], self._waiting[folder]

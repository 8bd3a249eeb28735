"""One `map`: its calls in batches whose size follows from how long the first ones took, and their results in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from muster.executor.dispatcher import Dispatcher
from muster.executor.future import Job, JobCancelled
from muster.executor.outcomes import Outcome, RemoteTraceback, outcomes_of
from muster.executor.pickling import PickledCall
from muster.messages.calls import End
from muster.states import Code

_TRIALS = ((0, 16), (2.0, 1000), (30.0, 20_000))
"""While none has ended: after so many seconds, so many more go one by one. They may be long, and call for pilots."""
_BATCH_SECONDS, _BATCH_BYTES, _FEWEST_BATCHES = 0.1, 1 << 20, 64

MakeJob = Callable[[Sequence[int], Callable[[Job, End | BaseException, bytes], None]], Job]


class Mapping:
    """`make_job` is given the places of the calls. Without a `size`, that of a batch is chosen here."""

    def __init__(self, dispatcher: Dispatcher, calls: list[PickledCall], make_job: MakeJob, size: int | None) -> None:
        self._dispatcher = dispatcher
        self._calls = calls
        self._make_job = make_job
        self._size = size
        self._changed = threading.Condition()
        self._unsent = deque(range(len(calls)))
        self._jobs: set[Job] = set()
        self._outcomes: dict[int, Outcome] = {}
        self._seconds: list[float] = []
        """How long the first calls took."""
        self._timers: list[threading.Timer] = []

    def start(self) -> None:
        with self._changed:
            if self._size:
                self._send(self._unsent, self._size)
                return
            self._try(_TRIALS[0][1])
            for delay, count in _TRIALS[1:] if self._unsent else ():
                self._timers.append(timer := threading.Timer(delay, self._try, [count]))
                timer.daemon = True
                timer.start()

    def _try(self, count: int) -> None:
        with self._changed:
            self._send(deque(self._unsent.popleft() for _ in range(min(count, len(self._unsent)))), 1)

    def _send(self, places: deque[int], size: int) -> None:
        """A call that waits for a future goes by itself, as it may never run."""
        jobs = []
        while places:
            batch, room = [places.popleft()], _BATCH_BYTES
            while places and len(batch) < size and room > 0:
                if self._calls[places[0]].parents or self._calls[batch[0]].parents:
                    break
                room -= self._calls[places[0]].size
                batch.append(places.popleft())
            jobs.append(self._make_job(batch, partial(self._on_end, batch)))
        self._jobs.update(jobs)
        self._dispatcher.add(jobs)

    def _send_timed(self, places: deque[int], seconds: Sequence[float]) -> None:
        """Many batches, however quick the calls, since later ones may not be."""
        by_time = _BATCH_SECONDS * len(seconds) / max(sum(seconds), 1e-6)
        self._send(places, self._size or max(int(min(by_time, len(places) / _FEWEST_BATCHES)), 1))

    def _on_end(self, batch: list[int], job: Job, end: End | BaseException, value: bytes) -> None:
        outcomes = outcomes_of(job, end, value, len(batch))
        for place, each in zip(batch, outcomes, strict=False):
            if each.error and isinstance(each.error.__cause__, RemoteTraceback) and each.seconds:
                each.error.__cause__.args = (f"for item {place} of the map, {each.error.__cause__}",)
        with self._changed:
            self._outcomes.update(zip(batch, outcomes, strict=False))
            self._changed.notify_all()
            if job not in self._jobs:
                return
            self._jobs.remove(job)
            if not self._size and any(each.has_files for each in outcomes):  # Each is to have a folder of its own.
                self._size = 1
            try:
                is_untimed = not (self._jobs or self._seconds or outcomes[0].seconds)
                if is_untimed and self._is_hopeless(end):
                    self._fail(self._unsent, outcomes[0].error)
                elif is_untimed:
                    self._try(_TRIALS[0][1])
                self._send_timed(deque(batch[len(outcomes) :]), [each.seconds for each in outcomes])
                self._time(outcomes)
            except Exception as error:
                self._fail(deque([*batch[len(outcomes) :], *self._unsent]), error)

    def _time(self, outcomes: list[Outcome]) -> None:
        """The quicker ones count, since an interpreter's first call also imports."""
        self._seconds += [each.seconds for each in outcomes if each.seconds and self._unsent]
        if self._unsent and self._seconds and (len(self._seconds) >= 4 or not self._jobs):
            self._send_timed(self._unsent, [sorted(self._seconds)[len(self._seconds) // 4]])
            self._stop_timers()

    @staticmethod
    def _is_hopeless(end: End | BaseException) -> bool:
        """Whether what kept a job from making its call would keep all from theirs."""
        return isinstance(end, BaseException) or (not end.has_value and end.reason_code != Code.DEPENDENCY_FAILED)

    def _fail(self, places: deque[int], error: BaseException | None) -> None:
        self._outcomes.update(dict.fromkeys(places, Outcome(None, error)))
        self._unsent.clear()
        self._stop_timers()

    def _stop_timers(self) -> None:
        for timer in self._timers:
            timer.cancel()

    def cancel(self) -> None:
        with self._changed:
            self._fail(self._unsent, JobCancelled())
            jobs, self._jobs = self._jobs, set()
            self._changed.notify_all()
        for job in jobs:
            self._dispatcher.cancel(job)

    def results(self, deadline: float | None, cancels: bool) -> Iterator[Any]:
        """With `cancels`, the calls whose results nobody will take are cancelled."""
        try:
            for place in range(len(self._calls)):
                with self._changed:
                    while place not in self._outcomes:
                        if not self._changed.wait(None if deadline is None else deadline - time.monotonic()):
                            raise TimeoutError(f"call {place} of the map has not ended in time")
                    outcome = self._outcomes.pop(place)
                if outcome.error is not None:
                    raise outcome.error
                yield outcome.value
        finally:
            if cancels:
                self.cancel()

"""Many emulated pilots in one process. Each has the real pilot's link, but only says that it ran its jobs."""

import asyncio
import gc
import json
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from jss.pilot import framing
from jss.pilot import messages as m
from jss.pilot.connection.link import ControlLink, PilotRejected
from muster.home import Home
from muster_testbed.bench.harness.emulated_site import Mailbox
from muster_testbed.bench.harness.subprocess_proxy import serve

SLEEP = "/bin/sleep"
"""A job that runs this lasts as long as it says. Any other ends at once, so one frame answers a frame of orders."""
_AHEAD_PATIENCE = 0.5


class _Pilot:
    def __init__(self, ticket: m.Ticket, mailbox: Mailbox) -> None:
        self.connections = self.finished = 0
        self._ticket = ticket
        self._mailbox = mailbox
        self._news: dict[int, list[object]] = {}
        """What was said of each attempt that the JSS has yet to forget."""
        self._queue: dict[int, m.Run] = {}
        self._running: dict[int, asyncio.TimerHandle] = {}
        self.link = ControlLink(ticket, self._greeting, self._on_connect, self._on_message, self._queue.__len__)
        self.lifecycle = asyncio.create_task(self._live())

    async def _live(self) -> None:
        try:
            with suppress(PilotRejected):
                await self.link.run()
        finally:
            self._mailbox.farewell(self._ticket.pilot).touch()

    def _greeting(self) -> dict[str, Any]:
        return {"attempts": list(self._news), "incarnation": self._ticket.pilot, "node": self._ticket.pilot}

    def _on_connect(self, listed: list[int]) -> None:
        self.connections += 1
        for news in self._news.values():
            for message in news:
                self.link.send(message)

    def _on_message(self, message: object) -> None:
        if isinstance(message, m.Run) and message.attempt not in self._news:
            self._news[message.attempt], self._queue[message.attempt] = [], message
            self._fill_slots()
            if message.ahead and self._queue:
                asyncio.get_running_loop().call_later(_AHEAD_PATIENCE, self._give_back, message.attempt)
        elif isinstance(message, m.Kill) and message.attempt in self._running:
            self._wake(message.attempt, m.Cause.STOPPED)
        elif isinstance(message, m.Kill | m.Recall):
            self._give_back(message.attempt)
        elif isinstance(message, m.Forget):
            self._news.pop(message.attempt, None)
        elif isinstance(message, m.Exit | m.Closing):
            self.lifecycle.cancel()

    def _fill_slots(self) -> None:
        while self._queue and len(self._running) < self._ticket.cpus:
            order = self._queue.pop(next(iter(self._queue)))
            if order.argv[:1] == [SLEEP]:  # The link would drop the `Started` of any other.
                self._say(order.attempt, m.Started(order.attempt, time.time()))
                later = asyncio.get_running_loop().call_later
                self._running[order.attempt] = later(float(order.argv[1]), self._wake, order.attempt, m.Cause.EXIT)
            else:
                self._finish(order.attempt, m.Cause.EXIT)

    def _give_back(self, attempt: int) -> None:
        if self._queue.pop(attempt, None):
            self._news.pop(attempt, None)
            self.link.send(m.Returned(attempt))

    def _wake(self, attempt: int, cause: str) -> None:
        self._running.pop(attempt).cancel()
        self._finish(attempt, cause)
        self._fill_slots()

    def _finish(self, attempt: int, cause: str) -> None:
        self.finished += 1
        self._say(attempt, m.Finished(attempt, cause, 0 if cause == m.Cause.EXIT else None, time=time.time()))

    def _say(self, attempt: int, message: object) -> None:
        self._news.setdefault(attempt, []).append(message)
        self.link.send(message)


class _EmulatedPilots:
    def __init__(self) -> None:
        self._pilots: list[_Pilot] = []

    def attend(self, home: str) -> None:
        """From now on, start a pilot for each ticket."""
        threading.Thread(target=asyncio.run, args=[self._attend(Mailbox(Home(home)))], daemon=True).start()

    async def _attend(self, mailbox: Mailbox) -> None:
        mailbox.tickets.touch()
        with open(mailbox.tickets) as file:
            unread = ""
            while True:
                *lines, unread = (unread + file.read()).split("\n")
                self._pilots += [_Pilot(framing.build(m.Ticket, json.loads(line)), mailbox) for line in lines]
                await asyncio.sleep(0.05)

    def census(self) -> dict[str, int]:
        pilots = list(self._pilots)
        for pilot in pilots:
            if pilot.lifecycle.done() and not pilot.lifecycle.cancelled():
                pilot.lifecycle.result()  # A fault of the emulation must not pass for one of the JSS.
        return {
            "connected": sum(pilot.link.down_since is None for pilot in pilots),
            "dropped": sum(pilot.connections > 1 or pilot.lifecycle.done() for pilot in pilots),
            "used": sum(pilot.finished > 0 for pilot in pilots),
            "finished": sum(pilot.finished for pilot in pilots),
        }


@contextmanager
def _fleet() -> Iterator[_EmulatedPilots]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.disable()  # Its time would be taken from the daemons. A job leaves no cycles.
    yield _EmulatedPilots()


if __name__ == "__main__":
    serve(_fleet)

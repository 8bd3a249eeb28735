"""Followers: attempts that came before their parents had ended here, and start in their slots if those succeed."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from jss.pilot.messages import Cause, Finished, Returned, Run


class Followers:
    """Each parent has at most one, so they form chains. `start` takes an order that is due, and `send` a report."""

    def __init__(self, start: Callable[[Run], None], send: Callable[[Returned], None]) -> None:
        self.waiting: dict[int, Run] = {}
        """By their own attempts."""
        self._by_parent: dict[int, Run] = {}
        self._start = start
        self._send = send

    def add(self, order: Run, parent_reports: list[object] | None) -> None:
        """`parent_reports` is None unless the parent is here, and follows no other."""
        if order.after in self._by_parent or (parent_reports is None and order.after not in self.waiting):
            self._send(Returned(order.attempt))
            return
        self._by_parent[order.after] = self.waiting[order.attempt] = order
        for report in parent_reports or ():
            if isinstance(report, Finished):
                self.parent_ended(report)

    def parent_ended(self, report: Finished) -> bool:
        """Returns whether a follower takes its slot. The files that the report lists must have reached the JSS."""
        if report.attempt not in self._by_parent:
            return False
        is_flawed = report.missing or report.unreadable or report.replaced_input
        if is_flawed or (report.cause, report.exit_code) != (Cause.EXIT, 0):
            self.give_back_after(report.attempt)
            return False
        self._start(self.waiting.pop(self._by_parent.pop(report.attempt).attempt))
        return True

    def give_back(self, attempts: Iterable[int]) -> None:
        """Those of them that still wait."""
        for attempt in list(attempts):
            if order := self.waiting.get(attempt):
                self.give_back_after(order.after)

    def give_back_after(self, attempt: int) -> None:
        """The last goes first, so the JSS never finds a follower here whose parent has left."""
        chain = []
        while order := self._by_parent.pop(attempt, None):
            attempt = self.waiting.pop(order.attempt).attempt
            chain.append(attempt)
        for each in reversed(chain):
            self._send(Returned(each))

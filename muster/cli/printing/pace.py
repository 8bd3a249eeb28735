"""How fast jobs end, and how long the rest will take."""

from muster.cli.printing import duration

_SHORTEST = 1.0
"""Over less time than this, a rate says nothing."""


class Pace:
    """The mean since work was first seen under way. Long jobs end in waves, which a moving window would chase."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None

    def describe(self, now: float, ended: int, left: int, under_way: bool = True) -> str:
        """As `12/s, 3m20s left`; empty until a job has been seen to end. A wait for the first slot does not count."""
        if self._start is None or ended < self._start[1] or (not under_way and ended == self._start[1]):
            self._start = now, ended
        seconds, count = now - self._start[0], ended - self._start[1]
        if not count or seconds < _SHORTEST:
            return ""
        rate = count / seconds
        return _per_unit(rate) + (f", {_roughly(left / rate)} left" if left else "")


def _per_unit(rate: float) -> str:
    count, unit = (rate, "s") if rate >= 1 else (rate * 60, "min") if rate * 60 >= 1 else (rate * 3600, "h")
    return f"{count:,.0f}/{unit}" if count >= 10 else f"{count:.1f}/{unit}"


def _roughly(seconds: float) -> str:
    if seconds >= 2 * 86400:
        return f"{seconds / 86400:,.0f} days"
    return duration(seconds) if seconds >= 60 else f"{max(int(seconds), 1)}s"

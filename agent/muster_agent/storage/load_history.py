"""How many CPUs the user's jobs have had at each site, over time.

What is stored is the steps of that curve, summed by the minute and by the hour. An attempt then costs the same
however long it ran, and a reading the same however many attempts there were.
"""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence

from muster.messages.queries import LONGEST_HISTORY, Load
from muster_agent.model import Interval

_MINUTE, _HOUR = 60, 3600
_KEPT = {_MINUTE: 26 * _HOUR, _HOUR: (LONGEST_HISTORY + 72) * _HOUR}
_MOST_PERIODS = 180


_Step = tuple[int, str, int, float]


class LoadHistory:
    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def add(self, intervals: Sequence[Interval]) -> None:
        """Within a commit."""
        now = max(interval.end for interval in intervals)
        for grain, kept in _KEPT.items():
            self._sql.execute("delete from load where grain = ? and start < ?", (grain, now - kept))
            self._sql.executemany(
                f"insert into load values ({grain}, ?, ?, ?, ?) on conflict (grain, start, site)"
                " do update set cpus = cpus + excluded.cpus, moment = moment + excluded.moment",
                _steps(intervals, grain),
            )

    def read(self, hours: float, under_way: Iterable[Interval], now: float) -> Load:
        grain = _MINUTE if hours <= 24 else _HOUR
        period = grain * math.ceil(hours * _HOUR / _MOST_PERIODS / grain)
        times = range(int((now - hours * _HOUR) // period) * period, math.ceil(now), period)
        stored = self._sql.execute(
            "select start, site, cpus, moment from load where grain = ? and start >= ?", (grain, times.start)
        )
        steps: dict[str, list[_Step]] = defaultdict(list)
        for step in (*stored, *_steps(under_way, grain)):
            if step[0] >= times.start:
                steps[step[1]].append(step)
        lengths = [end - start for start, end in zip(times, [*times[1:], now], strict=True)]
        load = Load(list(times), {}, {})
        for site in sorted(steps):
            used = _cpu_seconds(steps[site], times, now)
            load.series[site] = [round(seconds / length, 6) for seconds, length in zip(used, lengths, strict=True)]
            load.cpu_hours[site] = round(sum(used) / _HOUR, 6)
        return load


def _steps(intervals: Iterable[Interval], grain: int) -> list[_Step]:
    cpus: dict[tuple[int, str], int] = defaultdict(int)
    moments: dict[tuple[int, str], float] = defaultdict(float)
    for interval in intervals:
        for time, rise in ((interval.start, interval.cpus), (interval.end, -interval.cpus)):
            key = int(time // grain) * grain, interval.site
            cpus[key] += rise
            moments[key] += rise * (time % grain)
    return [(*key, cpus[key], moments[key]) for key in cpus]


def _cpu_seconds(steps: list[_Step], times: range, now: float) -> list[float]:
    ends = [*times[1:], now]
    rises, areas = [0] * len(times), [0.0] * len(times)
    for start, _, cpus, moment in steps:
        if (place := (start - times.start) // times.step) < len(times):
            rises[place] += cpus
            areas[place] += cpus * (ends[place] - start) - moment
    # Every interval ends, so the curve ends at 0, which says where it must have begun.
    level, used = -sum(step[2] for step in steps), []
    for start, end, rise, area in zip(times, ends, rises, areas, strict=True):
        used.append(max(level * (end - start) + area, 0.0))
        level += rise
    return used

"""The figures as rows of a table, and as JSON."""

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.peers import taskvine

Results = Mapping[str, Sequence[Figure | Absent]]
"""By the benchmark's name."""

_ROW = "  {:<62} {:>9} {:<11} {:<14} {}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def target(figure: Figure) -> str:
    bounds = (("at least", figure.at_least), ("at most", figure.at_most))
    return " and ".join(f"{words} {number(bound)}" for words, bound in bounds if bound is not None)


def verdict(figure: Figure) -> str:
    return "MISSED" if figure.missed else "met" if target(figure) else ""


def row(figure: Figure | Absent) -> str:
    if isinstance(figure, Absent):
        return f"  {figure}"
    return _ROW.format(figure.what, number(figure.value), figure.unit, target(figure), verdict(figure)).rstrip()


def circumstances(setting: Setting) -> str:
    versions = [f"Python {platform.python_version()}"]
    for peer in ("Dask", "HyperQueue", "Parsl"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{peer} {metadata.version(peer)}")
    if version := taskvine.version(setting):
        versions.append(f"{taskvine.NAME} {version}")
    machine = f"{len(os.sched_getaffinity(0))} cores, {setting.slots} slots"
    return f"{date.today()}; {machine}; {setting.jobs:,} jobs, scale {setting.scale:g}; {', '.join(versions)}"


def summary(results: Results) -> str:
    every = [figure for figures in results.values() for figure in figures]
    verdicts = [verdict(figure) for figure in every if isinstance(figure, Figure)]
    absent = len(every) - len(verdicts)
    text = f"Targets: {verdicts.count('met')} met, {verdicts.count('MISSED')} missed"
    return f"{text}; {absent} not measured" if absent else text


def document(setting: Setting, results: Results) -> dict[str, Any]:
    return {
        "circumstances": circumstances(setting),
        "setting": {name: str(value) if isinstance(value, Path) else value for name, value in vars(setting).items()},
        "benchmarks": {name: list(map(_fields, figures)) for name, figures in results.items()},
    }


def _fields(figure: Figure | Absent) -> dict[str, Any]:
    if isinstance(figure, Absent):
        return {"what": figure.what, "absent": figure.reason}
    return {**figure._asdict(), "verdict": verdict(figure) or None}

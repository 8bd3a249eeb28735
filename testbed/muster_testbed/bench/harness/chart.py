"""A bar chart, in SVG, of how far each figure is from its target."""

import math
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from muster_testbed.bench.harness import report
from muster_testbed.bench.harness.figures import Figure

_WIDTH, _TOP, _ROW, _GAP, _BAR = 980, 92, 22, 10, 12
_NAMES, _LABELS, _TARGET, _VALUES = 16, 104, 610, 764
_DOUBLING, _DOUBLINGS = 44, 3
"""Pixels for a factor of two, and how many of those there are on each side."""

# It brings its own background, since the page's theme need not be the system's.
_STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px } .title, .name { font-weight: 600 } .note { fill: #59636e }
.paper { fill: #ffffff } .grid { stroke: #d8dee4 } .target { stroke: #1f2328; stroke-width: 1.5 }
.met { fill: #0969da } .MISSED { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .paper { fill: #0d1117 } .grid { stroke: #30363d } .target { stroke: #e6edf3 }
  .met { fill: #4493f8 } .MISSED { fill: #f0883e }
}
"""
_LONGEST_LABEL = 60


class _Bar(NamedTuple):
    figure: Figure
    doublings: float
    """By how many factors of two it is better than its target."""


def _bar(figure: Figure) -> _Bar | None:
    """A target of zero gives no ratio."""
    if figure.at_least:
        margin = figure.value / figure.at_least
    elif figure.at_most:
        margin = figure.at_most / figure.value if figure.value > 0 else math.inf
    else:
        return None
    return _Bar(figure, math.log2(margin) if margin > 0 else -math.inf)


def _text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def _row(bar: _Bar, y: int) -> Iterator[str]:
    figure, verdict = bar.figure, report.verdict(bar.figure)
    length = max(min(abs(bar.doublings), _DOUBLINGS) * _DOUBLING, 2)
    side = -1 if figure.missed else 1
    left, end = min(_TARGET, _TARGET + side * length), _TARGET + side * (length + 1)
    label = figure.what if len(figure.what) <= _LONGEST_LABEL else f"{figure.what[: _LONGEST_LABEL - 1]}…"
    yield _text(_LABELS, y + 4, label)
    yield f'<rect class="{verdict}" x="{left:.1f}" y="{y - _BAR // 2}" width="{length:.1f}" height="{_BAR}"/>'
    if abs(bar.doublings) > _DOUBLINGS:
        yield f'<path class="{verdict}" d="M{end} {y - _BAR // 2}v{_BAR}l{side * 7} {-_BAR // 2}z"/>'
    yield _text(_VALUES, y + 4, f"{report.number(figure.value)} {figure.unit}", verdict if figure.missed else "")
    yield _text(_WIDTH - _NAMES, y + 4, report.target(figure), "note", "end")


def _axis(bottom: int) -> Iterator[str]:
    for step in range(-_DOUBLINGS, _DOUBLINGS + 1):
        x = _TARGET + step * _DOUBLING
        yield f'<path class="{"grid" if step else "target"}" d="M{x} {_TOP - 14}V{bottom}"/>'
        yield _text(x, _TOP - 20, f"{2 ** abs(step)}\N{MULTIPLICATION SIGN}" if step else "target", "note", "middle")
    yield _text(_TARGET - 2 * _DOUBLING, _TOP - 38, "missed by", "MISSED", "middle")
    yield _text(_TARGET + 2 * _DOUBLING, _TOP - 38, "better by", "met", "middle")


def svg(results: report.Results, caption: str) -> str:
    rows, y = [], _TOP
    for name, figures in results.items():
        if bars := [bar for figure in figures if isinstance(figure, Figure) and (bar := _bar(figure))]:
            rows.append(_text(_NAMES, y + 4, name, "name"))
            for bar in bars:
                rows += _row(bar, y)
                y += _ROW
            y += _GAP
    title, height = "Muster against its targets", y + 24
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
            f' viewBox="0 0 {_WIDTH} {height}" role="img">',
            f"<title>{title}</title><style>{_STYLE}</style>",
            f'<rect class="paper" width="{_WIDTH}" height="{height}" rx="6"/>',
            _text(_NAMES, 30, title, "title"),
            _text(_NAMES, 50, report.summary(results), "note"),
            *_axis(y - _ROW + 4),
            *rows,
            _text(_NAMES, y + 8, caption, "note"),
            "</svg>\n",
        ]
    )

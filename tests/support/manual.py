"""Reading the README, the changelog and the pages under docs/."""

import re

from tests.support.harness import ROOT

PAGES = ["README.md", "CHANGELOG.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)


def text(page, heading=None):
    """A page, or what lies under one of its headings."""
    whole = (ROOT / page).read_text()
    if heading is None:
        return whole
    start = re.search(rf"^(#+) {re.escape(heading)}\n", whole, re.M)
    blanked = _BLOCK.sub(lambda block: " " * len(block[0]), whole)
    end = re.compile(rf"^#{{1,{len(start[1])}}} |\Z", re.M).search(blanked, start.end())
    return whole[start.end() : end.start()]


def blocks(page, language, heading=None):
    return [body for kind, body in _BLOCK.findall(text(page, heading)) if kind == language]


def prose(page, heading=None):
    return _BLOCK.sub("", text(page, heading))


def rows(page, heading=None):
    """The cells of each row of the tables, headers too."""
    lines = re.findall(r"^\|(?!---)(.*)\|$", prose(page, heading), re.M)
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def spans(words):
    """What is set as code."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", words)]

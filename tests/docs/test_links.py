"""Every link in the manual leads somewhere, and so does every path of the source that it names."""

import posixpath
import re

import pytest

from tests.support.harness import ROOT
from tests.support.manual import PAGES, prose, spans

SOURCE = re.compile(r"(agent|broker|jdl|jss|muster|testbed|tests|web_portal)/[\w/]+\.(py|sh)")


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(path):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = (ROOT / page).parent / name if name else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_resolve(page):
    assert [link for link in links(page) if "://" not in link and not resolves(page, link)] == []
    assert [span for span in spans(prose(page)) if SOURCE.fullmatch(span) and not (ROOT / span).exists()] == []


def test_the_index_lists_every_page():
    listed = {posixpath.normpath(f"docs/{link}") for link in links("docs/README.md")}
    assert set(PAGES) - listed == {"README.md", "docs/README.md"}

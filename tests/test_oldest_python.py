"""What the source must avoid, because the first releases of Python 3.11 get it wrong. Debian 12 has 3.11.2."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("agent", "broker", "jdl", "jss", "muster", "testbed", "web_portal")


def test_no_group_has_a_possessive_quantifier():
    """Before 3.11.5 it can match too much. The same quantifier in an atomic group, `(?>(?:ab)*)`, is right."""
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    assert sources and [path for path in sources if possessive.search(path.read_text())] == []

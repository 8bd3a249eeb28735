"""What `muster match` and `why` print of a grid that is too large to list."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from muster.cli.follow import why
from muster.cli.run import match
from muster.messages.agent import Explanation, SiteNote
from tests.support.grids import matchmaker, site

SITES = [site("mine", Speed=0), *(site(f"ce{n}", usable=False, Speed=n) for n in range(1, 2000))]


@pytest.fixture
def printed(monkeypatch):
    asked = matchmaker("Requirements = other.Speed < 1000; Rank = other.Speed")
    matches = asked.match(SITES)
    matches.analysis = analysis = asked.analyse(SITES)
    notes = [SiteNote(each.resource, not each.objection, each.objection) for each in analysis.verdicts]
    answer = Explanation("1", "waiting", "", "", None, analysis.clauses, notes, "")
    monkeypatch.setattr(match, "connect", lambda: SimpleNamespace(match=lambda _: matches))
    monkeypatch.setattr(why, "connect", lambda: SimpleNamespace(why=lambda _: answer))
    return lambda command, *options: CliRunner().invoke(command, ["1", *options], catch_exceptions=False).stdout


def test_match_shows_the_best_and_the_users_own(printed):
    lines = printed(match.match).splitlines()
    assert len(lines) < 30 and lines[1].split() == ["999", "ce999*", "(1)"]
    assert lines[21].split() == ["0", "mine", "(1)"] and lines[22] == "and 979 more; --all lists them"
    assert len(printed(match.match, "--all").splitlines()) > 1000


def test_json_has_every_set_in_the_documented_shape(printed):
    answer = json.loads(printed(match.match, "--json"))
    assert answer["sets"][-1] == {"rank": 0, "members": [{"resource": "mine", "cpus": 1}]}
    assert (len(answer["sets"]), len(answer["unusable"]), answer["clauses"][0]["admits"]) == (1000, 999, 1000)


def test_why_counts_the_sites_that_it_does_not_list(printed):
    lines = [" ".join(line.split()) for line in printed(why.why).splitlines()]
    assert len(lines) < 30 and "1000 more no it fails other.Speed < 1000" in lines

"""The broker's benchmarks, run small. They check their own answers, and no speed is asserted."""

import importlib.util

import pytest

from muster_testbed.bench import agents, matcher
from muster_testbed.bench.harness.figures import Figure, Setting


def values(figures):
    return {each.what: each.value for each in figures if isinstance(each, Figure)}


def test_the_matcher_finds_what_classad2_does(tmp_path, monkeypatch):
    monkeypatch.setattr(matcher, "_MOST_ADS", 15_000)
    found = values(matcher.measure(Setting(rounds=1, scale=0.04, parent=tmp_path)))
    assert 40 < found["a match against 400 ads, those that suit"] < 160
    assert {"a match against 600 ads", "a survey of 400 published ads"} <= found.keys()
    assert ("a match against 400 ads, classad2" in found) == bool(importlib.util.find_spec("classad2"))


@pytest.mark.testbed_check
def test_every_agent_is_served(tmp_path):
    found = values(agents.measure(Setting(scale=0.02, parent=tmp_path)))
    assert found["4 agents, leases granted"] >= 40
    assert found.get("4 agents, requests refused or ads and leases lost") == 0, found

"""Searching and counting jobs, and the record of the CPUs that they had."""

import random
from collections import Counter

import pytest

from muster.messages.jss import Running
from muster.messages.queries import SearchJobs
from muster.states import State
from muster_agent.model import Changes, Interval, Job, Status
from muster_agent.storage import load_history, search, store
from tests.agent.workflows.test_groups import sweep
from tests.support.world import World


def counted(archive):
    return {state: count for state, count in archive.index.counts().items() if count}


def pages(archive, **filters):
    before, found = None, []
    while True:
        numbers, before = archive.index.search(SearchJobs(before=before, **filters))
        found.append(numbers)
        if before is None:
            return found


@pytest.fixture(scope="module")
def history():
    chance, archive = random.Random(0), store.Store(":memory:")
    names = ["Alpha", "alphabet", "Straße", "100%", "a[1]"]
    jobs = {
        n: Job(
            n,
            chance.choice(names),
            chance.choice(list(State)),
            0,
            0,
            status=Status(sites=tuple(chance.sample("abc", n % 3))),
        )
        for n in range(1, 501)
    }
    archive.commit(Changes(jobs))
    return archive, list(reversed(jobs.values()))


@pytest.mark.parametrize(
    ("filters", "fits"),
    [
        ({}, lambda job: True),
        ({"states": (State.DONE, State.HELD, State.DONE)}, lambda job: job.state in ("done", "held")),
        ({"name": "ALPHA"}, lambda job: job.name in ("Alpha", "alphabet")),
        ({"name": "a*a"}, lambda job: job.name == "Alpha"),
        ({"name": "STRASSE"}, lambda job: job.name == "Straße"),
        ({"name": "%"}, lambda job: job.name == "100%"),
        ({"name": "[1]"}, lambda job: job.name == "a[1]"),
        ({"site": "b", "states": (State.FAILED,)}, lambda job: "b" in job.status.sites and job.state == "failed"),
        ({"site": "nowhere"}, lambda job: False),
    ],
)
def test_pages_hold_each_fitting_job_once_newest_first(history, monkeypatch, filters, fits):
    monkeypatch.setattr(search, "_MOST_READ", 20)
    archive, jobs = history
    found = pages(archive, most=7, **filters)
    assert [number for page in found for number in page] == [job.id for job in jobs if fits(job)]
    assert max(map(len, found)) <= 7


def test_a_search_reads_a_bounded_number_of_jobs_and_a_full_last_page_is_the_last(history, monkeypatch):
    archive, _ = history
    assert list(map(len, pages(archive, most=250))) == [250, 250]
    monkeypatch.setattr(search, "_MOST_READ", 100)
    assert pages(archive, name="none has this") == [[]] * 5


def test_a_page_of_one_state_comes_from_an_index_unsorted(history):
    archive, statements = history[0], []
    archive.sql.set_trace_callback(statements.append)
    archive.index.search(SearchJobs((State.HELD,)))
    archive.sql.set_trace_callback(None)
    ((*_, plan),) = archive.sql.execute(f"explain query plan {statements[0]}")
    assert "jobs_state (state=? AND rowid<?)" in plan


def test_counts_follow_every_change_and_leave_out_members():
    world = World(a=1)
    world.submit(count=4)
    world.finish(1)
    world.finish(2, code=1)
    world.control("hold", 4)
    world.add([sweep(3)])
    assert counted(world.agent_store) == Counter(world.states(1, 2, 3, 4, 5))
    world.control("purge", 1)
    world.control("resubmit", 2)
    world.control("cancel", 5)
    assert counted(world.agent_store) == Counter(world.states(2, 3, 4, 5))
    assert pages(world.agent_store) == [[5, 4, 3, 2]]


@pytest.mark.parametrize("hours", [0.01, 1, 24, 25, 24 * 30])
def test_load_is_the_mean_of_the_cpus_held_in_each_period(hours):
    chance, now, archive = random.Random(1), 1_800_000_123.5, store.Store(":memory:")
    ends = sorted(now - chance.uniform(0, 2 * hours * 3600) for _ in range(60))
    intervals = [
        Interval(chance.choice("ab"), chance.randint(1, 9), end - 10 ** chance.uniform(0, 7), end) for end in ends
    ]
    for interval in intervals:
        archive.load.add([interval])
    under_way = [Interval("c", 4, now - 1e7, now), Interval("a", 1, now - 20, now)]
    load = archive.load.read(hours, under_way, now)
    assert load.times[0] <= now - hours * 3600 < load.times[0] + hours * 40 + 3600
    assert len(load.times) <= load_history._MOST_PERIODS + 1
    for site in "abc":
        held = [interval for interval in intervals + under_way if interval.site == site]
        means = [
            sum(interval.cpus * max(min(interval.end, end) - max(interval.start, start), 0) for interval in held)
            / (end - start)
            for start, end in zip(load.times, [*load.times[1:], now], strict=True)
        ]
        assert load.series[site] == pytest.approx(means, abs=1e-3)


@pytest.mark.parametrize("ago", [0, 3000])
def test_every_period_that_holds_a_job_has_the_same_cpu_hours(ago):
    now, archive = 1_800_000_900.0, store.Store(":memory:")
    archive.load.add([Interval("a", 2, now - ago - 331.2, now - ago)])
    totals = [archive.load.read(hours, [], now).cpu_hours for hours in (1, 24, 24 * 7, 24 * 30, 24 * 365)]
    assert totals == [{"a": pytest.approx(0.184)}] * 5


def test_each_site_is_charged_its_share_of_a_parallel_job():
    world = World(a=2, b=1)
    world.advance(40)  # To the top of a minute.
    world.submit(ranks=3)
    world.advance(90)
    world.finish(1)
    world.advance(90)
    series = world.agent_store.load.read(0.05, [], world.now.wall).series
    assert series == {"a": pytest.approx([2, 1, 0], abs=0.01), "b": pytest.approx([1, 0.5, 0], abs=0.01)}


@pytest.mark.parametrize(("ranks", "shares"), [(0, {"a": 1}), (3, {"a": 2, "b": 1})])
def test_a_job_that_ends_before_its_start_is_heard_of_is_charged_too(ranks, shares):
    world = World(a=2, b=1)
    hear = world.agent.monitor.on_notice
    world.agent.monitor.on_notice = lambda notice, now: isinstance(notice, Running) or hear(notice, now)
    world.advance(40)
    world.submit("" if ranks else 'Requirements = other.Name == "a";', ranks=ranks)
    world.advance(60)
    world.finish(1, runtime=60.0)
    series = world.agent_store.load.read(1 / 60, [], world.now.wall).series
    assert {site: means[0] for site, means in series.items()} == pytest.approx(shares, abs=0.01)

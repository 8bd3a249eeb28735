"""What the `htcondor` kind makes of pools that the testbed's is not like."""

import asyncio

import pytest

from tests.support.printed_sites import TAG, PrintedSite, discovered, fixed, sizes, ticket

SLOTS = """\
slot1@big Unclaimed 6 32 128000 2 undefined
slot1@old Claimed 1 1 2000 undefined undefined
slot2@old Unclaimed 1 1 2000 undefined undefined
"""


@pytest.fixture
def pool(tmp_path, monkeypatch):
    pool = PrintedSite(tmp_path, monkeypatch, "htcondor")
    pool.command("condor_status", {"*": SLOTS})
    pool.command("condor_q", {"*": "Total for all users: 9 jobs; 0 completed, 0 removed, 4 idle, 5 running\n"})
    pool.command("condor_config_val", {})
    pool.command("condor_submit", {"*": "7.0 - 7.0\n"})
    return pool


def test_static_and_partitionable_slots_count_at_their_full_size(pool):
    facts, settings = discovered(pool())
    assert sizes(facts) == [("", 1, 2000, 0, 0, 0), ("", 32, 128000, 2, 0, 0)]
    assert (facts.free_cpus, facts.waiting_jobs, fixed(settings)) == (7, 4, (None, None, 0, None, ()))


@pytest.mark.parametrize(
    ("slots", "flocks"), [("", ""), (SLOTS, "far.example"), ("s@x Claimed 1 1 2000 undefined CERN T0\n", "")]
)
def test_a_pool_that_grows_may_give_more_than_it_shows(pool, slots, flocks):
    pool.command("condor_status", {"*": slots})
    pool.command("condor_config_val", {"FLOCK_TO": flocks})
    assert [size[1:3] for size in sizes(discovered(pool())[0])[-3:]] == [(1, 0), (8, 0), (64, 0)]


def test_settings_beyond_the_slots_in_sight_are_taken_on_trust(pool):
    assert sizes(discovered(pool(cpus=48, gpus=4))[0])[-1] == ("", 48, 0, 4, 0, 0)


@pytest.mark.parametrize(
    ("directives", "settings"),
    [
        (["request_memory = 3GB", "RequestGPUs = 1", "+MaxRuntime = 7200"], (None, 3072, 1, 7200, ())),
        (["request_cpus = 4", "request_memory = 1000 * RequestCpus"], (4, 4000, 0, None, ())),
        (["request_memory = 1000 * RequestCpus"], (1, 1000, 0, None, ())),
        (["request_memory = TARGET.Memory", '+JobFlavour = "espresso"'], (None, None, 0, 1200, ())),
    ],
)
def test_directives_count_as_settings(pool, directives, settings):
    assert fixed(discovered(pool(directives=directives))[1]) == settings


def test_the_submit_file_has_the_tickets_size(pool):
    asyncio.run(pool().submit([ticket(2, memory=3000, gpus=1)], []))
    text = (pool.folder / f".muster-site/pilot-{TAG}.sub").read_text()
    assert "request_cpus = 2\nrequest_memory = 3000\nrequest_gpus = 1\n" in text

"""Which links are measured, how, and for how long the figures hold."""

import asyncio

from jss.model import SitePlan, SiteTraits
from jss.pilot.messages import Gauge
from jss.pilot.mpi import network
from jss.scheduling import bandwidth
from jss.scheduling.changes import Ledger
from jss.scheduling.pilots import Pool
from muster.clock import Now
from muster.config.broker import Link
from muster.config.settings import SiteConfig


def plans(names, **settings):
    return {name: SitePlan(SiteConfig(**settings), SiteTraits(1, 1)) for name in names}


def grid(names):
    ledger = Ledger(Now(0, 0))
    pool = Pool(ledger, [], {}, str)
    pool.configure(plans(names))
    return ledger, pool, bandwidth.Bandwidths(ledger, pool)


def test_figures_are_renewed_and_age_out():
    ledger, _, figures = grid("abc")
    figures.measured("b", "a", 941.27)
    figures.apart("a", "c")
    figures.apart("c", "c")
    assert figures.links(1) == (Link(("a", "b"), 941), Link(("a", "c"), 0))
    assert figures.links(bandwidth.LIFETIME_OF_FAILURE) == (Link(("a", "b"), 941),)
    assert figures.links(bandwidth.LIFETIME) == ()
    assert figures.due("ab") == {}
    assert figures.due("ac") == {"a": ["c"]}
    ledger.now = Now(bandwidth.RECENT, bandwidth.RECENT)
    assert figures.due("ab") == {"a": ["b"]}


def test_new_settings_for_either_site_void_a_figure():
    _, pool, figures = grid("ab")
    figures.apart("a", "b")
    pool.configure(plans("a") | plans("b", interface="ib0"))
    assert figures.links(1) == ()


def test_a_wide_world_is_measured_a_little_at_each_launch():
    names = "abcdefghij"
    _, _, figures = grid(names)
    while duties := figures.due(names):
        assert max(map(len, duties.values())) <= 3
        for one, others in duties.items():
            for other in others:
                figures.measured(one, other, 1)
    assert len(figures.links(1)) == 45


def test_only_who_has_the_password_gets_a_burst():
    async def measure():
        beacon = network.Beacon()
        passwords = {"friend": beacon.password, "stranger": beacon.secret}
        gauges = [Gauge(name, network.LOOPBACK, beacon.port, beacon.secret, word) for name, word in passwords.items()]
        await beacon.light()
        try:
            return await network.measure(gauges)
        finally:
            beacon.close()

    found = asyncio.run(measure())
    assert found.keys() == {"friend"}
    assert found["friend"] > 0

"""Which links are measured, how, and for how long the measurements hold."""

import asyncio

from jss.model import SitePlan, SiteTraits
from jss.pilot.messages import Gauge
from jss.pilot.mpi import network
from jss.scheduling import bandwidth
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from muster.clock import Now
from muster.config.broker import Link
from muster.config.settings import SiteConfig


def plans(names, **settings):
    return {name: SitePlan(SiteConfig(**settings), SiteTraits(1, 1)) for name in names}


def grid(names):
    tick = Tick(Now(0, 0))
    pool = PilotPool(tick, [], {}, str)
    pool.configure(plans(names))
    return tick, pool, bandwidth.Bandwidths(tick, pool)


def test_measurements_are_renewed_and_age_out():
    tick, _, measurements = grid("abc")
    measurements.measured("b", "a", 941.27)
    measurements.apart("a", "c")
    measurements.apart("c", "c")
    assert measurements.links(1) == (Link(("a", "b"), 941), Link(("a", "c"), 0))
    assert measurements.links(bandwidth.LIFETIME_OF_FAILURE) == (Link(("a", "b"), 941),)
    assert measurements.links(bandwidth.LIFETIME) == ()
    assert measurements.due("ab") == {}
    assert measurements.due("ac") == {"a": ["c"]}
    tick.now = Now(bandwidth.RECENT, bandwidth.RECENT)
    assert measurements.due("ab") == {"a": ["b"]}


def test_new_settings_for_either_site_void_a_measurement():
    _, pool, measurements = grid("ab")
    measurements.apart("a", "b")
    pool.configure(plans("a") | plans("b", interface="ib0"))
    assert measurements.links(1) == ()


def test_a_wide_world_is_measured_a_little_at_each_launch():
    names = "abcdefghij"
    _, _, measurements = grid(names)
    while targets := measurements.due(names):
        assert max(map(len, targets.values())) <= 3
        for one, others in targets.items():
            for other in others:
                measurements.measured(one, other, 1)
    assert len(measurements.links(1)) == 45


def test_only_who_has_the_password_gets_a_burst():
    async def measure():
        probe_server = network.ProbeServer()
        passwords = {"friend": probe_server.password, "stranger": probe_server.secret}
        gauges = [
            Gauge(name, network.LOOPBACK, probe_server.port, probe_server.secret, word)
            for name, word in passwords.items()
        ]
        await probe_server.listen()
        try:
            return await network.measure(gauges)
        finally:
            probe_server.close()

    found = asyncio.run(measure())
    assert found.keys() == {"friend"}
    assert found["friend"] > 0

"""Brokers, and an agent's way to them, in one process but over real sockets."""

import asyncio
import functools
from contextlib import asynccontextmanager, closing

import pytest
import tomlkit

from muster import errors
from muster.config.broker import BrokerConfig, OtherBroker
from muster.config.peers import broker_peer, own_broker_peer
from muster.config.vo import SharedBroker
from muster.errors import BrokerAway, NotAuthorized, Refused, UnknownJob
from muster.home import AGENT, SHARED_BROKER, Home
from muster.messages.broker import Hello
from muster.messages.federation import AwaitUpdates, FetchAds, Identity, ListBrokers
from muster.rpc import liveness
from muster.rpc.channel import Channel
from muster.rpc.server import Server
from muster.rpc.wire import Request
from muster.runtime.daemon import Lifecycle
from muster.security.keys import key_pair
from muster_agent.links import failover
from muster_broker.context import Context
from muster_broker.federation.handlers import Federation
from muster_broker.information import member_view
from muster_broker.membership import Membership
from tests.support.harness import free_port, in_a_loop

ANN = Identity("a" * 64, "ann", ("atlas", "cms"), ("/atlas/top", "/cms/higgs"))


class Who(Request[tuple[str, Identity | None, str, bool]]):
    """The broker, the member, the broker of its VO that asks, and whether it is the administrator."""

    error: str = ""
    patience: float = 0
    padding: bytes = b""


class Broker:
    def __init__(self, path, vo):
        self.name, self.vo, self.home = path.name, vo, Home(path)
        self.shared = SharedBroker(self.home)
        self.shared.create(f"127.0.0.1:{free_port()}")
        self.contact = OtherBroker(self.shared.public_address(), self.shared.identity().public)
        self.settings = {"name": self.name, "vo": vo, "peers": {}}
        self.published, self.requests, self.waiting = {}, [], 0
        self.gate, self.awake = asyncio.Event(), asyncio.Event()
        self.awake.set()
        self.configure()
        self.start()

    def configure(self, **settings):
        self.settings.update(settings)
        self.home.config_file.write_text(tomlkit.dumps({"broker": self.settings}))

    def add_peer(self, other, vo=None):
        entry = {"address": other.contact.address, "key": other.contact.key, "vo": vo or other.vo}
        self.configure(peers={**self.settings["peers"], other.name: entry})

    def start(self):
        self.context = Context(Lifecycle(self.home, SHARED_BROKER), shared=True)
        self.membership = Membership(self.context)
        self.federation = Federation(self.context, self.membership, lambda: self.published)
        handlers = {Who: self.who, Hello: self.hello, **self.federation.handlers({Who: self.who})}
        self.server = Server({kind: functools.partial(self.handle, each) for kind, each in handlers.items()}, 4 << 20)
        self.server.listen(self.contact.address, self.shared.identity(), self.membership.admits)
        self.task = asyncio.create_task(self.federation.run())

    async def stop(self):
        if self.task.cancel():
            await asyncio.wait([self.task])
            self.server.close()
        assert self.task.cancelled()

    async def handle(self, handler, request):
        self.requests.append(type(request))
        await self.awake.wait()
        self.context.refresh()
        return await handler(request)

    async def hello(self, request):
        return self.membership.current().name

    async def who(self, request):
        if request.error:
            raise errors.rebuild(request.error, "as asked")
        if request.patience:
            self.waiting += 1
            await self.gate.wait()
        try:
            member = self.membership.current()
        except NotAuthorized:
            member = None
        return self.name, member, self.membership.peer(), self.membership.is_admin()

    async def ask(self, request, peer=None):
        with closing(Channel(peer or own_broker_peer(self.home))) as channel:
            return await channel.call(request, 30)

    async def known(self):
        return {each.name: each for each in await self.ask(ListBrokers())}


@asynccontextmanager
async def network(path, links, **vos):
    made = {name: Broker(path / name, vo) for name, vo in vos.items()}
    for one, other in links.split():
        made[one].add_peer(made[other])
        made[other].add_peer(made[one])
    try:
        yield made.values()
    finally:
        for broker in made.values():
            await broker.stop()


async def until(condition):
    async with asyncio.timeout(60):
        while not (await value if asyncio.iscoroutine(value := condition()) else value):
            await asyncio.sleep(0.01)


async def routed(broker, name, *route):
    async def found():
        known = await broker.known()
        return name in known and known[name].route == route

    await until(found)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(liveness, "_OVERDUE", 0.05)
    monkeypatch.setattr(liveness, "_PROBE_TIMEOUT", 0.5)
    monkeypatch.setattr(failover, "_HELLO_TIMEOUT", 0.5)
    monkeypatch.setattr(failover, "_RETURN_INTERVAL", 0.05)


@in_a_loop
async def test_a_request_is_served_far_away_as_its_member(tmp_path):
    async with network(tmp_path, "ab bc cd", a="atlas", b="atlas", c="atlas", d="cms") as (a, _, c, d):
        a.configure(unique={"scanner": {"vos": ["cms"]}})
        await until(lambda: d.federation.owning_brokers() == ("a",) and "c" in a.federation.vo_brokers())
        assert await c.federation.call("a", ANN, Who()) == ("a", ANN, "", False)
        assert await c.federation.call("a", None, Who()) == ("a", None, "c", False)
        visitor = Identity(f"cms:{ANN.key}", "ann@cms", ("cms",), ("/cms/higgs",))
        assert await d.federation.call("a", ANN, Who()) == ("a", visitor, "", False)
        assert await d.federation.call("a", None, Who()) == ("a", None, "", False)
        assert await a.ask(Who()) == ("a", None, "", True)
        for kind in (UnknownJob, NotAuthorized):
            with pytest.raises(kind, match=r"^as asked$"):
                await c.federation.call("a", ANN, Who(kind.__name__))
        for asker, owning_broker, request, kind, why in (
            (d, "b", Who(), Refused, "shares nothing with the VO cms"),
            (c, "a", Hello(), Refused, "does not take that request"),
            (c, "a", Who(padding=bytes(4 << 20)), Refused, "too large"),
            (c, "nowhere", Who(), BrokerAway, "cannot be reached"),
        ):
            with pytest.raises(kind, match=why):
                await asker.federation.call(owning_broker, ANN, request)

        polls = [asyncio.create_task(c.federation.call("a", ANN, Who(patience=60), 60)) for _ in range(300)]
        await until(lambda: a.waiting == len(polls))
        a.gate.set()
        assert {answer[0] for answer in await asyncio.gather(*polls)} == {"a"}


@in_a_loop
async def test_a_call_through_a_broker_that_hangs_fails_and_the_next_goes_round(tmp_path, impatient):
    async with network(tmp_path, "ab bc cd da", a="v", b="v", c="v", d="v") as (a, b, _, _):
        await routed(a, "c", "b", "c")
        b.awake.clear()
        with pytest.raises(BrokerAway, match="does not answer"):
            await a.federation.call("c", ANN, Who())
        await routed(a, "c", "d", "c")
        assert (await a.federation.call("c", ANN, Who()))[0] == "c"


@in_a_loop
async def test_many_ads_come_in_pages_and_an_unrelated_change_fetches_none_again(tmp_path):
    async with network(tmp_path, "ab bc", a="v", b="v", c="v") as (a, _, c):
        texts = {f"ce{number}": f'[Name = "ce{number}"; Note = "{"x" * 50_000}"]' for number in range(100)}
        a.published = {name: member_view.published(name, text) for name, text in texts.items()}
        await until(lambda: c.federation.resources(ANN))
        assert {name: each.text for name, each in c.federation.resources(ANN).items()} == {
            name: each.text for name, each in a.published.items()
        }
        assert a.requests.count(FetchAds) >= 5
        await until(lambda: "c" in a.federation.vo_brokers())
        a.requests.clear()
        revision = c.context.revision
        a.shared.add_member("ann", ANN.key)
        await until(lambda: c.membership.identify(ANN.key))
        assert FetchAds not in a.requests and c.context.revision != revision


@in_a_loop
async def test_members_and_owning_brokers_are_remembered_over_a_restart_until_dismissed(tmp_path):
    async with network(tmp_path, "ab", a="v", b="v") as (a, b):
        a.shared.add_member("ann", ANN.key, groups=["/v/g/Role=r"])
        a.configure(unique={"scanner": {}})
        await until(lambda: any(each.resources and each.members for each in b.shared.broker_records()))
        await a.stop()
        await b.stop()
        b.start()
        assert b.membership.identify(ANN.key) == Identity(ANN.key, "ann", ("v",), ("/v/g/Role=r",))
        assert (b.federation.offers()["scanner"].owning_broker, b.federation.vo_brokers()) == ("a", {"a": a.contact})
        b.shared.dismiss("a")
        await until(lambda: not b.membership.admits(ANN.key))
        assert (b.federation.offers(), b.federation.vo_brokers()) == ({}, {})


@in_a_loop
async def test_a_peer_that_is_added_with_the_wrong_vo_is_told_nothing(tmp_path):
    async with network(tmp_path, "", a="atlas", b="cms") as (a, b):
        a.shared.add_member("ann", ANN.key)
        a.add_peer(b, vo="atlas")
        b.add_peer(a)

        async def told():
            return "b of the VO cms was added as b of the VO atlas" in (await b.known())["a"].problem

        await until(told)
        assert not b.shared.broker_records()
        as_ann = broker_peer(b.home, BrokerConfig(a.contact.address, a.contact.key))
        a.shared.add_member("bob", as_ann.identity.public)
        for request in (ListBrokers(), FetchAds("a"), AwaitUpdates(("b", "atlas"), ("a", "atlas"), "", 0)):
            with pytest.raises(NotAuthorized, match=r"^only"):
                await a.ask(request, as_ann)
        with pytest.raises(NotAuthorized, match="not a member's"):
            await a.ask(Hello(), as_ann._replace(identity=b.shared.identity()))


def agent_of(path, own, *admitting, fallbacks=()):
    home = Home(path / "user")
    home.folder(AGENT)
    for broker in admitting:
        broker.shared.add_member("ann", key_pair(home.key_file).public)
    return failover.Brokers(home, BrokerConfig(own.contact.address, own.contact.key, fallbacks))


async def serving(agent, patience=0):
    return (await agent.call(Who(patience=patience), patience + 30))[0]


@in_a_loop
async def test_an_agent_leaves_a_broker_that_hangs_with_its_long_polls_and_comes_back(tmp_path, impatient):
    async with network(tmp_path, "", a="v", b="v", c="v") as (a, b, c):
        agent = agent_of(tmp_path, a, a, c, fallbacks=(b.contact, c.contact))
        poll = asyncio.create_task(serving(agent, 60))
        await until(lambda: a.waiting)
        a.awake.clear()
        c.gate.set()
        assert (await serving(agent), await poll) == ("c", "c")
        a.awake.set()

        async def back():
            return await serving(agent) == "a"

        await until(back)


@in_a_loop
async def test_only_silence_makes_an_agent_fail_over_and_what_it_learnt_survives(tmp_path):
    async with network(tmp_path, "", a="v", b="v") as (a, b):
        agent = agent_of(tmp_path, a, b)
        agent.learn((OtherBroker("nonsense", "key"), b.contact))
        with pytest.raises(NotAuthorized):
            await serving(agent)
        agent = agent_of(tmp_path, a, a)
        with pytest.raises(BrokerAway, match="as asked"):
            await agent.call(Who("BrokerAway"), 30)
        assert not b.requests
        await a.stop()
        assert await serving(agent) == "b"
        await b.stop()
        with pytest.raises(BrokerAway):
            await serving(agent)

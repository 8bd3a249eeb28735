"""A daemon's sockets, given what no client of ours would send, and more than any would."""

import asyncio
import functools
import importlib.metadata
import random

import msgspec
import pytest
import zmq
import zmq.asyncio

from muster.errors import Busy, MusterError, NotAuthorized, Refused, Unreachable
from muster.rpc import server, wire
from muster.rpc.channel import Channel
from muster.rpc.link import Link, Peer
from muster.security.keys import key_pair
from muster.security.quotas import Accounts, PendingConnections, Quota
from tests.support.harness import free_port

TIMEOUT = 60
ROOMY = server.FOR_EACH_KEY


class Echo(wire.Request[bytes]):
    data: bytes = b""
    times: int = 1


class Wait(wire.Request[bytes]):
    size: int = 0


class Fail(wire.Request[None]):
    pass


class Rig:
    """A server on a local socket and on a loopback port."""

    def __init__(self, folder):
        self.folder, self.identity = folder, key_pair(folder / "server")
        self.address, self.admits = f"tcp://127.0.0.1:{free_port()}", lambda key: True
        self.gate, self.waiting, self.opened = asyncio.Event(), 0, []
        self.server = server.Server({Echo: self.echo, Wait: self.wait, Fail: self.fail}, 1 << 20)
        self.server.listen_locally(folder / "socket")
        self.local = Peer("the daemon", folder / "socket")

    async def echo(self, request):
        return request.data * request.times

    async def wait(self, request):
        self.waiting += 1
        await self.gate.wait()
        return bytes(request.size)

    async def fail(self, request):
        raise Refused("no file \udcff")

    def listen(self, quota=ROOMY):
        self.server.listen(self.address, self.identity, lambda key: self.admits(key), quota=quota)

    def member(self, name):
        return Peer("the daemon", self.address, self.identity.public, key_pair(self.folder / name))

    def open(self, kind, peer):
        self.opened.append(kind(peer))
        return self.opened[-1]


def with_rig(test):
    def run(tmp_path, caplog):
        async def main():
            rig = Rig(tmp_path)
            try:
                async with asyncio.timeout(TIMEOUT):
                    await test(rig)
            finally:
                for each in (*rig.opened, rig.server):
                    each.close()

        asyncio.run(main())
        assert not [record for record in caplog.records if record.levelname == "ERROR"]
        assert len(caplog.records) < 30

    run.__name__ = test.__name__
    return run


async def eventually(condition):
    while not condition():
        await asyncio.sleep(0.002)


async def ask(link, body, *header):
    link.send([wire.encode(header or wire.Header(wire.PROTOCOL, 1)), wire.encode(body)])
    await eventually(lambda: link.socket.poll(0))
    return wire.read_reply(Echo(), *link.receive())


@with_rig
async def test_malformed_messages_harm_only_themselves(rig):
    link, rng = rig.open(Link, rig.local), random.Random(0)
    good = wire.request_frames(7, Echo(b"smuggled"))
    for frames in (
        [b"one"],
        [b"no header", b""],
        [b"\x91" * 100_000, b""],
        [b""] * 3000 + good,
        [b"", b"", b"", *good],
    ):
        link.send(frames)
    for _ in range(100):
        link.send([b"\xc1" + rng.randbytes(9)] * rng.randint(1, 7))
    for body in ({"type": "Echo", "data": 3}, None):
        with pytest.raises(Refused, match="malformed"):
            await ask(link, body)
    for _ in range(200):
        damaged = bytearray(good[1])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        link.send([good[0], bytes(damaged)])
    for _ in range(200):
        await eventually(lambda: link.socket.poll(0))
        assert link.receive()[0].error in ("", "Refused")
    assert await ask(link, Echo(b"x")) == b"x"


@with_rig
async def test_other_versions_work_together_or_are_both_named(rig):
    link, own = rig.open(Link, rig.local), rf"daemon Muster {wire.RELEASE} \(protocol 1\)"
    assert await ask(link, {"type": "Echo", "data": b"x", "new": 1}, 1, 1, "", "9.0", "a new field") == b"x"
    with pytest.raises(Refused, match=rf"client is Muster 9.0 \(protocol 99\) and the {own}.*muster down"):
        await ask(link, Echo(), 99, 1, "", "9.0")
    with pytest.raises(Refused, match=rf"does not know the request 'Novel'; the client is Muster 9.0 .* {own}"):
        await ask(link, {"type": "Novel"}, 1, 1, "", "9.0")
    with pytest.raises(Refused, match=rf"malformed.*Muster 9.0 .* {own}"):
        await ask(link, {"type": "Echo", "times": "many"}, 1, 1, "", "9.0")


@pytest.mark.parametrize("protocol, body", [(2, b"x"), (1, {"a": "new form"})])
def test_a_reply_from_another_version_names_both(protocol, body):
    with pytest.raises(MusterError, match=f"daemon is Muster 9.0 .* the client Muster {wire.RELEASE}"):
        wire.read_reply(Echo(), wire.Header(protocol, 1, release="9.0"), wire.encode(body))


def test_the_release_on_the_wire_is_that_of_the_package():
    assert importlib.metadata.version("muster-grid") == wire.RELEASE


def test_a_damaged_reply_raises_only_our_own_errors():
    class Ask(wire.Request[dict[str, list[str]]]):
        pass

    rng, refused = random.Random(0), 0
    for _ in range(2000):
        body = bytearray(msgspec.msgpack.encode({"name": ["some text"]}))
        body[rng.randrange(len(body))] = rng.randrange(256)
        try:
            wire.read_reply(Ask(), wire.Header(1, 1, rng.choice(["", "Refused", "describe"])), bytes(body))
        except MusterError:
            refused += 1
    assert refused > 1000


@with_rig
async def test_a_server_that_talks_nonsense_fails_the_call(rig):
    with zmq.asyncio.Context() as context, context.socket(zmq.ROUTER) as fake:
        fake.bind(rig.address)
        call = asyncio.create_task(rig.open(Channel, Peer("it", rig.address)).call(Echo(), TIMEOUT))
        await fake.send_multipart([(await fake.recv_multipart())[0], b"nonsense"])
        with pytest.raises(Unreachable, match="not a reply"):
            await call


@with_rig
async def test_a_caller_over_its_limit_is_told_to_retry_and_others_are_served(rig):
    rig.listen(ROOMY._replace(calls=5))
    greedy, again, other = (rig.open(Channel, rig.member(name)) for name in ("a", "a", "b"))
    calls = asyncio.gather(*(greedy.call(Wait(), TIMEOUT) for _ in range(5)))
    await eventually(lambda: rig.waiting == 5)
    with pytest.raises(Busy, match=r"5 requests under way.*try again"):
        await again.call(Echo(), TIMEOUT)
    assert await other.call(Echo(b"x"), TIMEOUT) == b"x"
    rig.gate.set()
    await calls
    assert await again.call(Echo(b"x"), TIMEOUT) == b"x"


@with_rig
async def test_what_is_too_large_is_refused_in_words_and_spares_the_other_calls(rig):
    rig.listen()
    channel = rig.open(Channel, rig.member("a"))
    waiting = asyncio.create_task(channel.call(Wait(1), TIMEOUT))
    with pytest.raises(Refused, match="1,048,576 bytes at most"):
        await channel.call(Echo(bytes(2 << 20)), TIMEOUT)
    with pytest.raises(Refused, match="answer would be over 64 MB"):
        await channel.call(Echo(b"x", 65 << 20), TIMEOUT)
    with pytest.raises(Refused, match="no file"):
        await channel.call(Fail(), TIMEOUT)
    rig.gate.set()
    assert await waiting == b"\0"


@with_rig
async def test_real_use_passes_and_no_reply_is_lost_when_all_come_at_once(rig):
    rig.listen()
    agents = [rig.open(Channel, rig.member("a" if number else "peer")) for number in range(200)]
    local = rig.open(Channel, rig.local)
    calls = asyncio.gather(*(each.call(Wait(2000), TIMEOUT) for each in agents + agents[:1] * 1000 + [local] * 3000))
    await eventually(lambda: rig.waiting == 4200 or calls.done())
    rig.gate.set()
    assert set(await calls) == {bytes(2000)}


@with_rig
async def test_replies_to_a_caller_that_reads_none_are_held_only_up_to_its_quota(rig):
    rig.listen(ROOMY._replace(size=1 << 20))
    deaf, identity = (
        rig.open(lambda kind: zmq.Context.instance().socket(kind), zmq.DEALER),
        rig.member("a").identity,
    )
    deaf.linger, deaf.rcvhwm, deaf.curve_serverkey = 0, 1, bytes.fromhex(rig.identity.public)
    deaf.curve_publickey, deaf.curve_secretkey = bytes.fromhex(identity.public), bytes.fromhex(identity.secret)
    deaf.connect(rig.address)
    for number in range(400):
        deaf.send_multipart(wire.request_frames(number, Wait(1 << 17)))
    await eventually(lambda: rig.waiting == 400)
    rig.gate.set()
    assert await rig.open(Channel, rig.member("b")).call(Echo(b"x"), TIMEOUT) == b"x"
    assert len(rig.server._calls) <= 8


@with_rig
async def test_a_key_must_be_admitted_and_a_failure_to_tell_admits_nobody(rig):
    def unreadable(key):
        raise OSError("the disk has gone")

    rig.listen()
    call = functools.partial(rig.open(Channel, rig.member("a")).call, Echo(b"x"), TIMEOUT)
    for rig.admits in (lambda key: False, unreadable):
        with pytest.raises(NotAuthorized):
            await call()
    rig.admits = lambda key: True
    assert await call() == b"x"
    with pytest.raises(Unreachable):
        await rig.open(Channel, Peer("the daemon", rig.address)).call(Echo(), TIMEOUT)


def test_the_rate_and_the_bytes_are_counted_for_each_caller():
    accounts = Accounts(Quota(calls=100, size=2 << 20, per_second=10, burst=3))
    for _ in range(3):
        accounts.charge("a", 0, now=0).release(0)
    with pytest.raises(Busy, match="10 requests a second"):
        accounts.charge("a", 0, now=0.05)
    accounts.charge("b", 2 << 20, now=0.05)
    accounts.charge("a", 1, now=0.11)
    for number in range(10_000):  # A crowd of others does not make it forget who is busy.
        accounts.charge(str(number), 0, now=1).release(0)
    with pytest.raises(Busy, match="2 MB"):
        accounts.charge("b", 1, now=9)


def test_the_oldest_pending_connection_is_closed_first():
    pending, gone = PendingConnections(2), []
    for name in "abcd":
        pending.enter(name, functools.partial(gone.append, name))
        pending.leave("b")
    assert gone == ["a"]

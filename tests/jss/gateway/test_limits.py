"""The pilots' port, in this process, before pilots that are too many, too new, or have gone wrong."""

import asyncio
import dataclasses
import math
import random
import resource
import ssl
import struct
import typing
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from jss.gateway import listener, server
from jss.gateway.identity import PilotIdentity
from jss.gateway.validation import validated
from jss.pilot import framing
from jss.pilot import messages as m
from jss.pilot.connection import link
from jss.pilot.console import messages
from jss.staging.sandboxes import Sandboxes
from muster.runtime.group_commit import Committer
from tests.support.world import World

PATIENCE = 120
DIGEST = "0" * 64
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE


class Port:
    """A gateway to a JSS with two pilots, each of which runs one job."""

    def __init__(self, folder):
        self.world, self.failures, self.folder = World(a=1, b=1), [], folder
        self.world.submit(count=2)
        self.jss, self.opened = self.world.jss, []
        self.one, self.other = (pilot for pilot in self.jss.pool.pilots.values())
        committer = Committer(self.tick, self.failures.append)
        self.gateway = server.Gateway(self.jss, committer, PilotIdentity(folder), Sandboxes(folder), None, None, None)

    def tick(self):
        for pilot, batch in self.jss.plan(self.world.now).to_pilots.items():
            self.gateway.send(pilot, batch)

    async def dial(self, tls=True):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.gateway.port, ssl=TLS if tls else None)
        self.opened.append(link.Connection(reader, writer))
        return reader, writer

    async def greet(self, pilot, role="control", **fields):
        """The connection's streams, and the answer to its greeting."""
        reader, writer = await self.dial()
        hello = m.Hello(
            m.PROTOCOL, pilot.id, self.gateway.ticket(pilot, []).token, role, attempts=list(pilot.dispatches)
        )
        say(writer, ["Hello", vars(hello) | fields])
        return reader, writer, await hear(reader)

    async def assert_serves(self, pilot):
        reader, writer, _ = await self.greet(pilot)
        say(writer, ["Ping", {"sent": 7}])
        await echo(reader, 7)
        assert not self.failures


def say(writer, *items):
    text = framing.to_json(items).encode()
    writer.write(struct.pack("!II", len(text), 0) + text)


async def hear(reader):
    return (await framing.read_frame(reader))[0]


async def echo(reader, sent):
    while ["Ping", {"sent": sent}] not in await hear(reader):
        pass


async def closed(reader):
    with suppress(OSError):
        await reader.read()
    return True


@pytest.fixture
def serving(tmp_path, caplog):
    async def main(test):
        port = Port(tmp_path)
        await port.gateway.listen(0, ("127.0.0.1",))
        try:
            async with asyncio.timeout(PATIENCE):
                await test(port)
        finally:
            for each in (*port.opened, port.gateway):
                each.close()
            await asyncio.sleep(0)
        assert not port.failures

    yield lambda test: asyncio.run(main(test))
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


@pytest.mark.scenario("version-mismatch")
def test_a_pilot_of_another_protocol_is_refused_with_both_named_and_others_go_on(serving, caplog):
    async def test(port):
        reader, writer, welcome = await port.greet(port.one, from_a_newer_pilot=True)
        assert welcome == [["Welcome", {}]]
        ((kind, refusal),) = (await port.greet(port.other, protocol=99, token={"a": "new form"}))[2]
        assert kind == "Rejected" and "protocol 99 and the JSS 1" in refusal["reason"] in caplog.text
        old_reader, old_writer, _ = await port.greet(port.other)
        say(old_writer, ["Finished", {"attempt": min(port.other.dispatches)}])  # It lacks a field.
        assert await closed(old_reader) and port.other.dispatches
        finished = {"attempt": min(port.one.dispatches), "cause": "exit", "exit_code": 0, "new": 1}
        say(writer, ["Novel", {}], ["Finished", finished], ["Ping", {"sent": 1}])
        await echo(reader, 1)
        assert not port.one.dispatches and "ignored a pilot's 'Novel'" in caplog.text

    serving(test)


def test_what_the_jss_does_not_know_is_answered_with_its_version(serving):
    async def test(port):
        assert "protocol 1) does not know the role" in (await port.greet(port.one, "novel"))[2][0][1]["reason"]
        reader, writer, _ = await port.greet(port.one, "files")
        say(writer, ["Novel", {}])
        assert "protocol 1) does not know that request" in (await hear(reader))[0][1]["error"]
        reader, writer, _ = await port.greet(port.one, "console")
        say(writer, ["Novel", {}], ["Ping", {"sent": 1}])
        await echo(reader, 1)

    serving(test)


def test_a_pilot_acts_only_on_its_own_dispatches_in_every_role(serving):
    async def test(port):
        (theirs,), token = port.other.dispatches, port.gateway.ticket(port.one, []).token
        before = repr(port.jss.queue.dispatches[theirs])
        assert (await port.greet(port.other, token=token))[2][0][0] == "Rejected"
        assert (await port.greet(port.one, "collector"))[2][0][0] == "Rejected"
        reader, writer, _ = await port.greet(port.one, "files")
        for kind in (m.Get, m.GetAll, m.GetCredential, m.Procure, m.Put, m.Seal):
            say(writer, [kind.__name__, sample(kind, random.Random(0), wild=0) | {"attempt": theirs}])
            assert "not this pilot's" in (await hear(reader))[0][1]["error"]
        for role in ("console", "control", "collector"):
            if role == "collector":
                port.jss.pilot_gone(port.one, port.world.now)
            reader, writer, _ = await port.greet(port.one, role, attempts=[theirs, *port.one.dispatches])
            for kind in typing.get_args(m.Report):
                say(writer, [kind.__name__, sample(kind, random.Random(0), wild=0) | {"attempt": theirs}])
            say(writer, ["Ping", {"sent": 1}])
            await echo(reader, 1)
        assert repr(port.jss.queue.dispatches[theirs]) == before and not list(port.folder.glob("outputs/*"))

    serving(test)


def test_a_thousand_connections_at_once_are_welcomed(serving, monkeypatch):
    async def test(port):
        answers = await asyncio.gather(*(port.greet(port.one, "files") for _ in range(1000)))
        assert all(answer == [["Welcome", {}]] for _, _, answer in answers)

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], min(limits[1], 4096)), limits[1]))
    monkeypatch.setattr(server, "MOST_CONNECTIONS_EACH", 1000)  # One pilot stands for them all.
    serving(test)


def test_a_silent_crowd_locks_no_pilot_out(serving, monkeypatch):
    async def test(port):
        reader, writer, _ = await port.greet(port.one)
        crowd = [await port.dial(tls=number % 2) for number in range(12)]
        await port.assert_serves(port.other)
        assert all([await closed(each) for each, _ in crowd[:8]])
        say(writer, ["Ping", {"sent": 1}])
        await echo(reader, 1)

    monkeypatch.setattr(listener, "MOST_UNAUTHENTICATED", 4)
    serving(test)


def test_a_pilot_has_only_so_many_connections_and_so_much_unread(serving, monkeypatch):
    async def test(port):
        lines = [await port.greet(port.one, "files") for _ in range(server.MOST_CONNECTIONS_EACH + 1)]
        assert await closed(lines[0][0])
        _, writer, _ = await port.greet(port.one)
        writer.transport.pause_reading()
        for _ in range(1000):
            port.gateway.send(port.one.id, [m.Rejected("x" * (1 << 18))])
            await asyncio.sleep(0)
            if not port.one.connected:
                break
        assert not port.one.connected
        await port.assert_serves(port.other)

    monkeypatch.setattr(server, "MOST_UNREAD", 1 << 20)
    serving(test)


def test_a_malformed_frame_closes_only_its_own_connection(serving):
    texts = [b"", b"7", b"[7]", b"[[[], 1]]", b"[" * 100_000, b"\xff", b'[["Ping", {"sent": NaN}]]']
    texts += [b'[["Started", {"attempt": 1, "time": 1e999}]]', b"[" + b'["Ping",{}],' * 50_000 + b'["Ping",{}]]']
    frames = [struct.pack("!II", len(text), 0) + text for text in texts] + [b"\xff" * 8]

    async def test(port):
        for frame in frames:
            for role in ("", "control", "files", "console"):
                reader, writer, *_ = await (port.greet(port.one, role) if role else port.dial())
                writer.write(frame if b"Started" not in frame or role != "console" else frames[0])
                assert await closed(reader)
        for absurd in ({"clock": math.nan}, {"host": "\udcff"}, {"pid": 1 << 70}, {"attempts": [-1]}):
            with pytest.raises((EOFError, OSError)):
                await port.greet(port.one, **absurd)
        await port.assert_serves(port.other)

    serving(test)


WILD = {
    float: [math.nan, math.inf, -math.inf, -1.0, -1e10, 1e10, 1e300, 0.0, 10**400],
    int: [-1, 0, 1 << 53, 1 << 63, 1 << 64, -(1 << 53), -(1 << 70)],
    str: ["", "\udcff", "\0", "../x", "/", "a", "b", "x" * 5000],
}
TAME = {"cause": m.Cause.BY_WEIGHT, "sha256": [DIGEST], "content": [None, "AA=="], "machine": ["m", "n"]}


def sample(kind, chance, wild, name=""):
    """A well-typed value as JSON has it, with about this share of absurd parts."""
    inner = typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return {field: sample(hint, chance, wild, field) for field, hint in typing.get_type_hints(kind).items()}
    if kind in WILD and chance.random() < wild:
        return chance.choice(WILD[kind])
    if name in TAME:
        return chance.choice(TAME[name])
    if typing.get_origin(kind) in (list, tuple):
        return [sample(inner[0], chance, wild) for _ in range(2 if len(inner) == 2 else chance.randrange(4))]
    if typing.get_origin(kind) is dict:
        return {chance.choice("abc"): sample(inner[1], chance, wild)}
    if inner:
        return sample(chance.choice(inner), chance, wild)
    return chance.choice({float: [0.01, 1e9], int: [0, 1], str: ["a", "b"], bool: [True, False]}.get(kind, [None]))


def test_the_consoles_answers_are_validated_too():
    assert validated({"call": 1, "inodes": [(1 << 64) - 1, 1]}, messages.Answer).inodes[1] == 1
    for absurd in ({"sizes": [-1]}, {"size": 1 << 60}, {"inodes": [1 << 64, 1]}):
        with pytest.raises(ValueError):
            validated({"call": 1} | absurd, messages.Answer)


@pytest.mark.parametrize("seed", range(2))
def test_no_report_that_passes_halts_the_logic_in_whatever_order(seed):
    chance, passed = random.Random(seed), 0
    for _ in range(25):
        world = World(a=2, b=2)
        for _ in range(2):
            world.submit(ranks=chance.choice([0, 0, 2, 3, 4]))
        for pilot in world.pilots.values():
            pilot.hear = lambda message: None
        for _ in range(30):
            if not (busy := [pilot for pilot in world.jss.pool.pilots.values() if pilot.dispatches]):
                break
            pilot, kind = (
                chance.choice(busy),
                chance.choice([*typing.get_args(m.Report), m.Staged, m.Surveyed, m.Hello]),
            )
            fields = sample(kind, chance, wild=0.1) | {"attempt": chance.choice(sorted(pilot.dispatches))}
            try:
                message = validated(fields | {"role": "control", "attempts": list(pilot.dispatches)}, kind)
            except ValueError:
                continue
            (world.jss.pilot_connected if kind is m.Hello else world.jss.pilot_said)(pilot, message, world.now)
            world.settle()
            passed += 1
        for job in (1, 2):
            assert world.status(job).state
            assert all(datetime.fromtimestamp(event.time, UTC) for event in world.events(job))
    assert passed > 100


def test_a_greeting_that_was_overtaken_takes_no_job_from_the_pilot(serving):
    async def test(port):
        had = set(port.one.dispatches)
        reader, writer, _ = await port.greet(port.one, call=2)
        late, _, _ = await port.greet(port.one, call=1, attempts=[])
        assert await closed(late) and port.one.dispatches == had
        say(writer, ["Ping", {"sent": 3}])
        await echo(reader, 3)

    serving(test)

"""Reading sources of ads, and what a broker does while one is slow or down."""

import asyncio
import functools
import http.server
import os
import socket
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from jdl import JDLError
from muster.config.broker import Source
from muster.home import Home
from muster.messages.sources import ListSources
from muster_broker.context import Context
from muster_broker.information.glue import fetching
from muster_broker.information.glue.feed import Feed
from muster_broker.information.glue.reading import Reading
from muster_broker.information.sources import SourceReader
from tests.support.harness import free_port
from tests.support.information import FELL, SAMPLES, silent_server
from tests.support.listeners import listening


class Broker:
    def __init__(self, folder):
        self.folder = folder
        self.context = Context(SimpleNamespace(home=Home(folder)), False)
        self.reader = SourceReader(self.context)

    def configure(self, *urls, each="", broker=""):
        sources = "".join(f'[[broker.sources]]\nurl = "{url}"\n{each}\n' for url in urls)
        (self.folder / "muster.toml").write_text(f"[broker]\n{broker}\n{sources}")
        self.context.refresh()

    def publish(self, file, dated=None, **cpus):
        (self.folder / file).write_text("".join(f'[Name = "{name}"; TotalCPUs = {n}]\n' for name, n in cpus.items()))
        if dated:
            os.utime(self.folder / file, (dated, dated))

    async def ads(self, attribute="TotalCPUs"):
        await self.reader.ready()
        return {name: each.ad.evaluate(attribute) for name, each in self.reader.resources().items()}

    async def sources(self):
        return await self.reader.handlers()[ListSources](ListSources())

    async def until(self, condition):
        assert await self.context.news.until(lambda: condition(self.reader.resources()), 60)


@asynccontextmanager
async def running(folder):
    broker = Broker(folder)
    task = asyncio.create_task(broker.reader.run())
    yield broker
    assert not task.done()
    task.cancel()


def with_broker(test):
    async def run(folder):
        async with running(folder) as broker:
            await test(broker)

    return lambda tmp_path: asyncio.run(run(tmp_path))


@with_broker
async def test_edits_of_a_file_and_of_the_settings_count_at_once(broker):
    broker.publish("a", x=1)
    broker.configure("a")
    assert await broker.ads() == {"x": 1}
    revision = broker.context.revision
    broker.publish("a", x=1)
    assert (await broker.ads(), broker.context.revision) == ({"x": 1}, revision)
    broker.publish("a", x=2)
    assert await broker.ads() == {"x": 2}
    assert broker.context.revision != revision
    broker.configure((SAMPLES / "fell.xml").as_uri())
    assert await broker.ads() == {FELL: 48}
    broker.configure()
    assert await broker.ads() == {}


@with_broker
async def test_the_freshest_good_answer_wins_and_a_lost_source_goes_stale_then_expires(broker):
    broker.publish("old", 1000, x=1)
    broker.publish("new", 2000, x=2, y=2)
    broker.configure("old", "new")
    assert await broker.ads() == {"x": 2, "y": 2}
    (broker.folder / "new").write_text("<html>")
    assert await broker.ads() == {"x": 1, "y": 2}
    assert await broker.ads("Stale") == {"x": False, "y": True}
    assert [each.state for each in (await broker.sources()).sources] == ["fresh", "stale"]
    broker.configure("old", "new", each="lifetime = 0.7")
    await broker.until(lambda ads: "y" not in ads)
    broker.publish("new", y=3)
    await broker.until(lambda ads: "y" in ads and ads["y"].ad.evaluate("Stale") is False)


@with_broker
async def test_ads_are_checked_against_the_list_of_the_vo(broker):
    broker.publish("a", ce1=1, ce2=1, rogue=1)
    broker.configure("a", broker='resources = ["CE*", "absent"]')
    report = await broker.sources()
    assert (list(await broker.ads()), report.unlisted, report.unpublished) == (["ce1", "ce2"], ["rogue"], ["absent"])


@with_broker
async def test_a_hanging_source_delays_no_request(broker):
    broker.publish("a", x=1)
    with silent_server() as port:
        broker.configure(f"http://127.0.0.1:{port}/", f"ldap://127.0.0.1:{port}", "a", each="timeout = 3600")
        assert await broker.ads() == {"x": 1}
        broker.configure(f"http://127.0.0.1:{port}/", f"ldap://127.0.0.1:{port}", each="timeout = 3600")
        await broker.ads()
        # From now on it does not wait at all: the coroutine ends at its first step.
        with pytest.raises(StopIteration):
            broker.reader.ready().send(None)
        assert [each.state for each in (await broker.sources()).sources] == ["reading", "reading"]


@with_broker
async def test_a_source_that_cannot_be_read_says_why(broker):
    os.mkfifo(broker.folder / "pipe")
    broker.configure("absent", "pipe", "gopher://127.0.0.1/", "file://a/b")
    report = (await broker.sources()).sources
    assert {each.state for each in report} == {"down"}
    for each, why in zip(report, ["No such file", "not a regular file", "a source is a path", "three"], strict=True):
        assert why in each.error


def test_a_registry_is_read_over_http(tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SAMPLES)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/fell.xml"
            first = fetching.fetch(url, tmp_path, 30, None)
            assert list(first.reading.resources) == [FELL]
            assert fetching.fetch(url, tmp_path, 30, first).reading is first.reading
            with pytest.raises(JDLError, match="404"):
                fetching.fetch(f"{url}.absent", tmp_path, 30, None)
            monkeypatch.setattr(fetching, "MAX_BYTES", 100)
            with pytest.raises(JDLError, match="larger than"):
                fetching.fetch(url, tmp_path, 30, None)
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n[", "the answer was cut short"),
        (b"HTTP/1.1 503 Busy\r\n\r\n", "HTTP Error 503: Busy"),
        (b"SSH-2.0\r\n\r\n", "the answer is not proper HTTP"),
    ],
)
def test_a_bad_http_answer_says_what_is_wrong(tmp_path, answer, why):
    def serve():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(JDLError, match=why):
            fetching.fetch(f"http://127.0.0.1:{server.getsockname()[1]}/", tmp_path, 30, None)


@pytest.mark.parametrize(
    "variables",
    [{"no_proxy": "localhost,[::1]"}, {"no_proxy": "fd00::/8"}, {"all_proxy": "socks5://127.0.0.1:1", "no_proxy": ""}],
)
def test_a_redirect_is_followed_unread_whatever_unused_proxy_variables_say(tmp_path, monkeypatch, variables):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/moved":
                self.wfile.write(b"HTTP/1.0 302 Found\r\nLocation: /fell.xml\r\nContent-Length: 999999\r\n\r\n")
            else:
                super().do_GET()

    for name in "http_proxy", "HTTP_PROXY":
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with listening(functools.partial(Handler, directory=SAMPLES)) as server:
        moved, direct = (
            fetching.fetch(f"http://{server.address}/{path}", tmp_path, 30, None) for path in ("moved", "fell.xml")
        )
    assert moved.digest == direct.digest


def test_an_http_server_that_is_absent_or_silent_says_so(tmp_path):
    with silent_server() as silent:
        for port, timeout, why in ((free_port(), 30, "Connection refused"), (silent, 0.1, "timed out")):
            with pytest.raises(JDLError) as caught:
                fetching.fetch(f"http://127.0.0.1:{port}/", tmp_path, timeout, None)
            assert caught.value.message == why


def test_a_slow_server_goes_stale_before_it_expires():
    feed = Feed(Source("ldap://bdii.example", interval=100, timeout=30, lifetime=1000))
    feed.begin(0)
    feed.succeed(fetching.Answer(Reading(), 0), 1)
    assert (feed.due(99), feed.due(100)) == (False, True)
    feed.begin(100)
    assert [feed.state(now) for now in (129, 131, 1002)] == ["fresh", "stale", "expired"]
    assert not feed.due(5000)

"""The lesser listeners, before more connections than they keep."""

import asyncio
import select
import socket
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route, Router

from jss.pilot.messages import Gauge
from jss.pilot.mpi import network
from muster.bes import staging
from muster.security.quotas import Quota
from muster_portal import server
from muster_portal.access import guards


def crowd(stack, port, count, words=b""):
    connections = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(count)]
    for each in connections:
        with suppress(OSError):
            each.sendall(words)
    return connections


def await_hang_ups(connections, count):
    left = set(connections)
    while len(connections) - len(left) < count:
        ready, _, _ = select.select(left, [], [], 60)
        assert ready
        for each in ready:
            with suppress(ConnectionError):
                if each.recv(4096):
                    continue
            left.remove(each)


def test_the_staging_server_drops_strangers_and_limits_each_job(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "MOST_UNIDENTIFIED", 3)
    (tmp_path / "in").write_text("x")
    with staging.StagingServer("http://127.0.0.1/", folder=tmp_path) as files, ExitStack() as stack:
        await_hang_ups(crowd(stack, int(files.address.rpartition(":")[2]), 10, b"GET /"), 7)
        busy, other = files.share(), files.share()
        for _ in range(staging.MOST_TRANSFERS):
            busy.transfers.acquire()
        web = stack.enter_context(httpx.Client(trust_env=False, timeout=60, verify=False))
        assert web.get(busy.offer(tmp_path / "in")).status_code == 503
        assert web.get(other.offer(tmp_path / "in")).text == "x"


def test_a_probe_server_keeps_only_its_latest_callers(monkeypatch):
    async def main():
        probe_server = network.ProbeServer()
        await probe_server.listen()
        with ExitStack() as stack:
            stack.callback(probe_server.close)
            await asyncio.to_thread(lambda: await_hang_ups(crowd(stack, probe_server.port, 10), 7))
            gauge = Gauge("there", network.LOOPBACK, probe_server.port, probe_server.secret, probe_server.password)
            assert await network._time_burst(gauge) > 0

    monkeypatch.setattr(network, "MOST_CALLERS", 3)
    monkeypatch.setattr(network, "_TIMEOUT", 600)
    asyncio.run(main())


@pytest.fixture
def portal_port(monkeypatch):
    monkeypatch.setattr(server, "MOST_IDLE", 3)
    monkeypatch.setattr(guards, "FOR_EACH_ADDRESS", Quota(calls=9, size=0, per_second=1e-6, burst=2))
    monkeypatch.setattr(guards, "_check_source", lambda request: None)
    monkeypatch.setattr(
        server, "create_app", lambda portal: guards.Guards(Router([Route("/", PlainTextResponse("served"))]))
    )
    monkeypatch.setattr(server.signal, "signal", lambda *_: None)
    monkeypatch.setattr(server.logging, "basicConfig", lambda **_: None)
    web = server.prepare(None, behind_proxy=True)
    with server.bind("127.0.0.1", 0, None) as listener:
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        yield listener.getsockname()[1]
        web.should_exit = True
        thread.join()


def test_the_portal_drops_idlers_and_limits_each_address(portal_port):
    with ExitStack() as stack, httpx.Client(trust_env=False, timeout=60, verify=False) as web:
        await_hang_ups(crowd(stack, portal_port, 10, b"GET / HT"), 7)
        url = f"http://127.0.0.1:{portal_port}/"
        answers = [web.get(url, headers={"X-Forwarded-For": f"127.0.0.{host}"}) for host in (2, 2, 2, 3)]
    assert [each.status_code for each in answers] == [200, 200, 429, 200]
    assert answers[2].headers["Retry-After"] and "try again" in answers[2].text

"""The client, activity records and staging, against an endpoint with other implementations' habits."""

import asyncio
import logging
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest
from lxml import etree

import muster.saga as rs
from jdl import JobDescription
from jss.sites import adaptor_for
from jss.sites.adaptor import SiteError
from jss.staging import urls
from muster.bes import Activity, ActivityState, BESClient, Fault, UnknownActivity, polling, soap
from muster.bes.activity_records import ActivityRecord, end_orphans, locked
from muster.bes.client import NotConnected
from muster.bes.definition import define
from muster.bes.endpoint import staging_for
from muster.bes.staging import StagingServer, staging_address
from muster.config.settings import SiteConfig
from muster.errors import ConfigError, InvalidJob, MusterError, Unreachable
from muster.home import Home
from muster.messages.delegation import BESSettings
from muster_testbed.grid import until
from tests.support.bes_endpoint import fetch, other_endpoint
from tests.support.grids import chosen, matchmaker, site
from tests.support.harness import free_port
from tests.support.servers import certify

HERE = "http://127.0.0.1/bes"


@pytest.fixture
def endpoint(tmp_path):
    with other_endpoint(tmp_path / "endpoint") as endpoint:
        yield endpoint


@pytest.fixture
def client(endpoint):
    return BESClient(endpoint.url)


def script(text, label="label", extended=False, **fields):
    return define(JobDescription(executable="sh", argv=("-c", text), **fields), label=label, extended=extended)


def new_record(directory, name):
    (directory / name).mkdir(parents=True)
    return ActivityRecord(directory / name)


def send(record, client):
    return record.send(client, client.attributes(), script("sleep 100", record.data.id), ["one", "two"])


def test_each_activity_gets_its_own_answer_however_the_endpoint_replies(client):
    short, long = client.create(script("exit 3")), client.create(script("sleep 100"))
    stranger = Activity.parse(str(short).replace(">0<", ">9<"))
    assert Activity.parse(str(long)) == long
    until(lambda: client.statuses([short])[0].state.ended)
    assert client.terminate([short, long]) == [False, True]
    first, unknown, last = client.statuses([short, stranger, long])
    assert (first.state, first.exit_code, last.state) == (ActivityState.FINISHED, 3, ActivityState.CANCELLED)
    assert isinstance(unknown, UnknownActivity)
    assert ["exit 3" in soap.text_of(each) for each in client.documents([short, long])] == [True, False]


def test_attributes_are_read_without_the_filter_if_need_be(client):
    factory = client.attributes()
    assert (factory.accepting, factory.name, factory.idempotent, factory.is_muster) == (True, "Other", False, False)
    assert [(each.system, each.cpus, each.memory) for each in factory.resources] == [("Linux", 3, 4 << 30)] * 2


def test_extensions_go_only_to_an_endpoint_that_knows_them(client):
    with pytest.raises(Fault) as refusal:
        client.create(script("true", extended=True, wall_time=5))
    assert refusal.value.kind == "UnsupportedFeatureFault"
    assert client.create(script("true", wall_time=5))
    with pytest.raises(InvalidJob, match="no way to ask this endpoint for a Prologue"):
        script("true", prologue="prepare.sh")


def test_a_lost_answer_makes_no_second_activity(endpoint, client, tmp_path):
    endpoint.answers_to_lose = 1
    with pytest.raises(Unreachable):
        send(new_record(tmp_path, "a"), client)
    activity = send(ActivityRecord(tmp_path / "a"), client)
    assert send(ActivityRecord(tmp_path / "a"), client) == activity
    assert (len(endpoint.jobs), client.terminate([activity])) == (1, [True])
    creation = next(each for each in endpoint.requests if soap.local_name(each) == "CreateActivity")
    assert soap.read_via(soap.child(creation.getroottree().getroot(), "Header")) == ("one", "two")


def test_one_query_serves_all_activities(endpoint, client, tmp_path):
    records = [new_record(tmp_path / "records", name) for name in "abc"]
    for record in records:
        send(record, client)
    endpoint.requests.clear()
    assert all(polling.latest(each, client, 1000).answers[each.data.id] for each in records)
    assert [len(each) for each in endpoint.requests] == [3]


def test_only_activities_without_a_proxy_are_cancelled(endpoint, client, tmp_path):
    followed, orphan = (new_record(tmp_path / "records", name) for name in "ab")
    send(followed, client), send(orphan, client)
    with locked(followed.folder / "lock"):
        assert end_orphans(tmp_path / "records", client) == 0
    assert [job.state == "Cancelled" for job in endpoint.jobs.values()] == [False, True]
    assert (followed.folder.exists(), orphan.folder.exists()) == (True, False)


def test_an_endpoint_that_was_never_reached_does_not_have_the_job(client, tmp_path):
    record = new_record(tmp_path, "a")
    with pytest.raises(NotConnected, match=r"/: Connection refused"):
        record.send(BESClient(f"http://127.0.0.1:{free_port()}/"), client.attributes(), script("true"), [])
    assert not ActivityRecord(record.folder).data.sent


@contextmanager
def answering(reply):
    """A server that sends these bytes to one request, and then keeps the connection open."""

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(reply)
            while connection.recv(1 << 16):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/bes?key=s3cr3t"


def test_a_redirection_or_a_proxy_gets_no_password_and_the_log_no_url(endpoint, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("http_proxy", endpoint.url)
    monkeypatch.setenv("no_proxy", "")
    redirection = f"HTTP/1.1 307 Moved\r\nLocation: {endpoint.url}\r\nContent-Length: 0\r\n\r\n"
    with answering(redirection.encode()) as url, pytest.raises(Fault, match="HTTP 307"):
        BESClient(url, username="me", password="s3cr3t").create(script("true"))
    assert not endpoint.requests
    assert "s3cr3t" not in caplog.text


@pytest.mark.parametrize(
    ("reply", "timeout", "complaint"),
    [(b"", 0.2, "did not answer: timed out"), (b"HTTP/1.1 200 OK\r\n\r\n" + bytes(2000), 60, "MB at most")],
    ids=["silent", "endless"],
)
def test_an_answer_that_is_late_or_too_large_leaves_the_request_in_doubt(monkeypatch, reply, timeout, complaint):
    monkeypatch.setattr(soap, "LARGEST_MESSAGE", 1000)
    with answering(reply) as url, pytest.raises(Unreachable, match=complaint) as failure:
        BESClient(url, timeout=timeout).create(script("true"))
    assert not isinstance(failure.value, NotConnected)


@pytest.mark.parametrize("text", [b"", b"<a", b"<a/>", b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'])
def test_what_is_not_soap_is_refused(text):
    with pytest.raises(soap.Malformed):
        soap.open_envelope(text)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("<faultcode>s:Client</faultcode><detail><UnknownActivityIdentifierFault/></detail>", UnknownActivity),
        ("<faultcode>b:InvalidActivityIdentifierFault</faultcode>", UnknownActivity),
        ("<faultcode>wsse:FailedAuthentication</faultcode>", soap.CredentialsRefused),
        ("<faultcode>s:Server.userException</faultcode>", soap.TransientFault),
        ("<faultcode>s:Client</faultcode>", Fault),
    ],
)
def test_faults_are_known_by_code_or_by_detail(fault, kind):
    assert type(soap.read_fault(etree.fromstring(f"<Fault>{fault}</Fault>"))) is kind


def test_only_what_was_shared_can_be_read_or_written(tmp_path):
    (tmp_path / "in put").write_bytes(b"abc")
    with StagingServer(HERE, folder=tmp_path) as server:
        share = server.share()
        source, target = share.offer(tmp_path / "in put"), share.expect(tmp_path / "out")
        folder = share.expect(tmp_path / "many") + "/"
        with fetch(source) as answer:
            assert answer.read() == b"abc"
        fetch(Request(target, b"whole", method="PUT")).close()
        fetch(Request(f"{folder}a/b", iter([b"in ", b"chunks"]), method="PUT")).close()
        with socket.create_connection(("127.0.0.1", int(server.address.rpartition(":")[2]))) as cut:
            cut.sendall(f"PUT {target.removeprefix(server.url)} HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf".encode())
            cut.shutdown(socket.SHUT_WR)
            assert b" 400 " in cut.recv(100)
        wrong = [Request(source.replace(share.secret, "0" * 48)), Request(target), Request(source, b"x", method="PUT")]
        wrong += [Request(f"{folder}{name}", b"x", method="PUT") for name in ("../out", "%2e%2e/out", "/")]
        for request in wrong:
            with pytest.raises(HTTPError, match="404") as refusal:
                fetch(request)
            refusal.value.close()
    assert [(tmp_path / name).read_bytes() for name in ("in put", "out", "many/a/b")] == [
        b"abc",
        b"whole",
        b"in chunks",
    ]


def test_tls_is_served_and_verified(tmp_path):
    authority = certify("authority")
    authority.write(tmp_path / "ca")
    certify("localhost", authority).write(tmp_path / "host")
    with StagingServer(HERE, "localhost", folder=tmp_path, certificate=str(tmp_path / "host")) as server:
        trusting = HTTPSHandler(context=ssl.create_default_context(cafile=tmp_path / "ca"))
        with build_opener(ProxyHandler({}), trusting).open(server.share().offer(tmp_path / "ca")) as answer:
            assert answer.read() == (tmp_path / "ca").read_bytes()
        with pytest.raises(NotConnected, match="is not trusted"):
            BESClient(server.url).attributes()
        with pytest.raises(Fault, match="HTTP 404"):
            BESClient(server.url, ca=tmp_path / "ca").attributes()


def test_files_leave_loopback_in_the_clear_only_if_asked():
    clear = ["", "localhost:9000", "[::1]", "http://me.example.org:9000-9063"]
    encrypted = ["me.example.org", "10.1.2.3:9000", "[2001:db8::1]:1-9", "https://localhost"]
    assert [each for each in clear + encrypted if staging_address(HERE, each).encrypted] == encrypted


def test_a_certificate_of_our_own_is_known_by_its_fingerprint_across_restarts(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    site, home = BESSettings(url=HERE, staging_address="https://127.0.0.1"), Home(tmp_path / "home")
    (tmp_path / "in").write_text("abc")
    with staging_for(site, home) as first:
        source = first.share("a" * 48).offer(tmp_path / "in")
    with staging_for(site, home, first.address) as second:
        assert second.share("a" * 48).offer(tmp_path / "in") == source
        urls.download(source, tmp_path / "copy", None)
    assert (source[:6], (tmp_path / "copy").read_text()) == ("https:", "abc")
    with staging_for(site, Home(tmp_path / "impostor"), first.address), pytest.raises(MusterError, match="not the one"):
        urls.upload(tmp_path / "in", source, None)
    with staging_for(site, home, first.address.removeprefix("https://")) as recorded_without_a_scheme:
        assert recorded_without_a_scheme.url.startswith("http://")


def test_another_implementation_needs_a_certificate_that_it_trusts(endpoint, tmp_path):
    def discover(address):
        site = SiteConfig(kind="bes", kind_settings={"url": endpoint.url, "staging_address": address})
        return asyncio.run(adaptor_for("far", site, Home(tmp_path)).discover())

    with pytest.raises(SiteError, match=r"set `staging_certificate` .* with the address http://me\.example\.org:9000"):
        discover("me.example.org:9000")
    assert discover("http://me.example.org:9000").cpus
    with rs.job.Service(f"bes+{endpoint.url}?staging=me.example.org") as service:
        description = rs.job.Description()
        description.executable, description.output = "/bin/true", "out"
        with pytest.raises(rs.BadParameter, match="staging_certificate"):
            service.create_job(description).run()
    assert not endpoint.jobs


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "needs a `url`"),
        ({"url": "ftp://host.invalid/"}, "not the URL of an endpoint"),
        ({"url": "https://host.invalid:x/"}, "malformed"),
        ({"url": "https://me:secret@host.invalid/"}, "not in its URL"),
        ({"url": "http://host.invalid/", "username": "me", "password": "secret"}, "in the clear"),
        ({"url": "https://host.invalid/"}, "staging_address"),
        ({"url": HERE, "staging_address": "host:9-1"}, "not a staging address"),
        ({"url": HERE, "staging_address": "http://host", "staging_certificate": "c"}, "of no use"),
        ({"url": HERE, "username": "me"}, "both `username` and"),
        ({"url": HERE, "nodes": 2}, "one pilot"),
        ({"url": HERE, "queue": "short"}, "means nothing"),
    ],
)
def test_wrong_settings_are_named(tmp_path, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        adaptor_for("far", SiteConfig.from_table({"kind": "bes", **settings}, "far"), Home(tmp_path))


@pytest.mark.parametrize(
    ("wishes", "objection"),
    [({"interactive": True}, "no console"), ({"credentials": True}, "proxy or token"), ({"ranks": 2}, "whole jobs")],
)
def test_what_cannot_work_at_an_endpoint_does_not_match(wishes, objection):
    sites = [site("far", 4, Kind="bes"), site("near", 4, Kind="local")]
    far, near = matchmaker(**wishes).analyse(sites).verdicts
    assert objection in far.objection
    assert not near.objection
    assert len(chosen(sites, ranks=2, same_site=True)) == 2

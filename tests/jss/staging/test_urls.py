"""Transfers to and from real servers."""

import gzip
import hashlib
import itertools
import logging
import os
import random
import select
import socket
import ssl
import subprocess
import sys
import tracemalloc
import zlib
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import psutil
import pytest

from jdl.urls import PIN_FOLDER
from jss.staging import urls
from jss.staging.urls import remote
from muster.errors import MusterError, NotAllowed
from muster.security import public_addresses
from tests.support import servers
from tests.support.harness import free_port

DATA = random.Random(0).randbytes(6 << 20)
CUT = 1 << 20


def no_options(login):
    return []


@pytest.fixture(autouse=True)
def quick_and_direct(monkeypatch):
    monkeypatch.setattr(urls, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "*")


@contextmanager
def file_server(root):
    root.mkdir()
    yield SimpleNamespace(root=root, url=lambda name: f"file://{quote(str(root / name))}")


@pytest.fixture
def server(request, tmp_path, monkeypatch):
    kinds = {"file": file_server, "http": servers.http_server, "ftp": servers.ftp_server, "sftp": servers.sftp_server}
    root = tmp_path / "served"
    with servers.http_server(root, tls=True) if request.param == "https" else kinds[request.param](root) as served:
        if request.param == "https":
            monkeypatch.setenv("SSL_CERT_FILE", str(served.authority))
        (root / "data").write_bytes(DATA)
        served.ssh = lambda login: served.options
        yield served


def on(*kinds):
    return pytest.mark.parametrize("server", kinds or ["file", "http", "https", "ftp", "sftp"], indirect=True)


@pytest.fixture
def target(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here" / "copy"


def fetched(server, target, url=None):
    urls.download(url or server.url("data"), target, server.ssh)
    assert os.listdir(target.parent) == [target.name]
    return target.read_bytes()


@on()
def test_awkward_names_go_there_and_back(server, tmp_path):
    names = ["a b", "-r", 'it\'s "so"', "d*", "dat?", "[d]ata", "{a,b}", "a\\b\\*", "#50%41;$x!", "é日", "~"]
    for name in names:
        source, copy = tmp_path / "out" / name, tmp_path / "in" / name
        source.parent.mkdir(exist_ok=True)
        source.write_text(name)
        for path in (name, f"new/{name}/{name}"):
            urls.upload(source, server.url(path), server.ssh)
            assert (server.root / path).read_text() == name
        urls.download(server.url(name), copy, server.ssh)
        assert copy.read_text() == name
    assert sorted(os.listdir(server.root)) == sorted([*names, "data", "new"])


@on()
def test_an_empty_file_replaces_a_full_one(server, target):
    target.touch()
    urls.upload(target, server.url("data"), server.ssh)
    target.write_text("old")
    assert fetched(server, target) == b""


@on()
def test_memory_is_flat(server, target):
    os.truncate(server.root / "data", 48 << 20)
    tracemalloc.start()
    try:
        urls.download(server.url("data"), target, server.ssh)
        urls.upload(target, server.url("new/again"), server.ssh)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert (server.root / "new/again").read_bytes() == DATA.ljust(48 << 20, b"\0")


@on()
def test_a_missing_file_is_not_retried_and_leaves_the_target_alone(server, target, monkeypatch):
    monkeypatch.setattr(urls, "PAUSES", (1000,))
    target.write_text("old")
    with pytest.raises(MusterError, match=r"cannot fetch .*/absent: .*(No such file|[Nn]ot [Ff]ound)"):
        urls.download(server.url("absent"), target, server.ssh)
    assert (os.listdir(target.parent), target.read_text()) == (["copy"], "old")


@on("file", "ftp", "sftp")
def test_a_failed_upload_leaves_nothing(server, target):
    (server.root / "folder").mkdir()
    target.write_text("x")
    with pytest.raises(MusterError, match="cannot send to"):
        urls.upload(target, server.url("folder"), server.ssh)
    assert sorted(path.name for path in server.root.rglob("*")) == ["data", "folder"]


@on("http", "https", "ftp")
def test_a_download_resumes_after_more_cuts_than_there_are_retries(server, target):
    server.cuts += [CUT] * 5
    assert fetched(server, target) == DATA
    assert server.offsets == [CUT * n for n in range(6)]


@on("http", "ftp")
@pytest.mark.parametrize("if_range", [True, False])
def test_a_file_that_changes_during_a_cut_is_fetched_afresh(server, target, if_range):
    server.cuts, server.if_range = [CUT], if_range
    server.on_cut = lambda: (server.root / "data").write_bytes(DATA[1:])
    assert fetched(server, target) == DATA[1:]


@on("http", "ftp")
def test_a_short_body_is_never_the_file(server, target):
    server.cuts += [10] * 4
    with pytest.raises(MusterError, match=r"40 of 6,291,456 bytes arrived|was cut"):
        fetched(server, target)
    assert os.listdir(target.parent) == []


@on("http")
@pytest.mark.parametrize(
    ("framing", "ranges", "offsets"), [("length", False, [0, 0]), ("chunked", True, [0, CUT]), ("none", True, [0] * 3)]
)
def test_cuts_by_simpler_web_servers(server, target, framing, ranges, offsets):
    server.cuts, server.framing, server.ranges = [CUT], framing, ranges
    assert fetched(server, target) == DATA
    assert server.offsets == offsets


@on("http", "https")
def test_busy_and_redirecting_servers(server, target):
    server.answers += [(503, {}), (302, {"Location": "/data"})]
    assert fetched(server, target, server.url("moved")) == DATA
    server.answers += [(503, {}), (307, {"Location": "/there"})]
    urls.upload(target, server.url("moved"), no_options)
    assert (server.root / "there").read_bytes() == DATA
    server.answers += [(403, {})]
    with pytest.raises(MusterError, match="403 Forbidden"):
        urls.upload(target, server.url("moved"), no_options)


@on("http")
def test_a_password_goes_only_to_its_own_server(server, target, tmp_path):
    server.login = "alice:s3@cret"
    url = server.url("data").replace("//", "//alice:s3%40cret@")
    assert fetched(server, target, url) == DATA
    with servers.http_server(tmp_path / "other") as other:
        server.answers += [(302, {"Location": other.url("absent")})]
        with pytest.raises(MusterError, match=r"http://alice:\*\*\*@127.0.0.1:\d+/data: the server answers 404"):
            fetched(server, target, url)
    assert [headers["Authorization"] for headers in other.requests] == [None]


@on("https")
def test_tls_is_verified_and_never_given_up(server, target, monkeypatch):
    for location in (server.url("data").replace("https", "http"), (server.root / "data").as_uri()):
        server.answers += [(302, {"Location": location})]
        with pytest.raises(MusterError, match="not safe"):
            fetched(server, target)
    with pytest.raises(MusterError, match="certificate is not trusted"):
        fetched(server, target, server.url("data").replace("localhost", "127.0.0.1"))
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(MusterError, match="certificate is not trusted"):
        fetched(server, target)


@on("ftp")
def test_ftp_logins(server, target):
    assert fetched(server, target, server.url("data").replace("alice:s3%40cret@", "")) == DATA
    with pytest.raises(MusterError, match=r"ftp://alice:\*\*\*@[^ ]*: 530"):
        fetched(server, target, server.url("data").replace("cret", "wrong"))


def test_an_ftp_server_that_forbids_renaming(tmp_path, target):
    target.write_text("x")
    with servers.ftp_server(tmp_path / "served", permissions="edw") as server:
        urls.upload(target, server.url("a"), no_options)
    assert {path.name: path.read_text() for path in server.root.iterdir()} == {"a": "x"}


@on("sftp")
def test_sftp_logins(server, target, monkeypatch):
    monkeypatch.setattr(urls, "PAUSES", (1000,))
    logins = []
    urls.download(f"{server.base}/~/data", target, lambda login: logins.append(login) or server.options)
    assert target.read_bytes() == DATA
    assert logins == [server.base.removeprefix("sftp://").rpartition(":")[0]]
    with pytest.raises(MusterError, match="Permission denied"):
        urls.download(server.url("data"), target, lambda login: ["-oPubkeyAuthentication=no", *server.options])


CUTTER = """
import os, socket, sys, threading
link, log = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), sys.argv[2]
def send():
    while data := os.read(0, 65536):
        link.sendall(data)
threading.Thread(target=send, daemon=True).start()
first, moved = not os.path.exists(log), 0
with open(log, "ab", buffering=0) as file:
    while not (first and moved > 5 << 20) and (data := link.recv(65536)):
        moved += file.write(data)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
os._exit(0)
"""


@on("sftp")
@pytest.mark.parametrize("changes", [False, True])
def test_sftp_resumes_unless_the_file_changed(server, target, tmp_path, monkeypatch, changes):
    (tmp_path / "cutter.py").write_text(CUTTER)
    server.options.append(f"-oProxyCommand={sys.executable} {tmp_path}/cutter.py %p {tmp_path}/traffic")
    content = DATA[1:] if changes else DATA
    if changes:
        monkeypatch.setattr(urls, "time", SimpleNamespace(sleep=lambda _: (server.root / "data").write_bytes(content)))
    assert fetched(server, target) == content
    assert changes or 7 << 20 < (tmp_path / "traffic").stat().st_size < 10 << 20


@pytest.mark.parametrize("scheme", ["http", "https", "ftp", "sftp"])
def test_a_silent_server_is_given_up_on(scheme, target, monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT", 0.1)
    target.touch()
    before = psutil.Process().children()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/a"
        with pytest.raises(MusterError, match=r"timed out|stalled"):
            urls.download(url, target, lambda login: ["-F/dev/null"])
        with pytest.raises(MusterError, match=r"timed out|did not end"):
            urls.upload(target, url, lambda login: ["-F/dev/null"])
    assert set(psutil.Process().children()) <= set(before)


def test_a_trickle_is_given_up_on(target, monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT", 0)
    with pytest.raises(Exception, match="stalled"):
        remote.receive(itertools.repeat(b"x"), target, 0)


@pytest.mark.parametrize(
    ("url", "cause"),
    {
        "http://127.0.0.1:{port}/a": "Connection refused",
        "sftp://-V/a": "no valid host",
        "sftp://-V@127.0.0.1:{port}/a": "user name is not valid",
        "sftp://127.0.0.1:{port}/a%0Ab": "control character",
        "ftp://127.0.0.1:{port}/a/": "does not end in a file name",
        "ftp://127.0.0.1:x/a": "malformed",
        "gsiftp://127.0.0.1:{port}/a": "not supported",
    }.items(),
)
def test_bad_urls(url, cause, target):
    with pytest.raises(MusterError, match=cause):
        urls.download(url.format(port=free_port()), target, no_options)


@on("http", "https")
def test_a_redirect_may_set_a_cookie(server, target):
    server.cookie = "session=1"
    assert fetched(server, target) == DATA


@on("http")
def test_a_cookie_goes_only_to_its_own_host(server, target, tmp_path):
    with servers.http_server(tmp_path / "other") as other:
        (other.root / "data").write_bytes(b"x")
        elsewhere = other.url("data").replace("127.0.0.1", "localhost")
        server.answers += [(302, {"Set-Cookie": "session=1", "Location": elsewhere})]
        assert fetched(server, target) == b"x"
    assert [headers["Cookie"] for headers in other.requests] == [None]


@on("http")
def test_a_query_may_choose_the_file(server, target):
    assert fetched(server, target, f"{server.base}/data/?id=3") == DATA
    assert server.paths == ["/data/?id=3"]


ZIPPED = gzip.compress(DATA, 1)


@on("http")
@pytest.mark.parametrize(
    ("name", "encoding", "body", "content"),
    [
        ("a", "gzip", ZIPPED, DATA),
        ("a", "X-GZIP", ZIPPED + gzip.compress(b"more"), DATA + b"more"),
        ("a", "deflate", zlib.compress(bytes(5 << 20)), bytes(5 << 20)),
        ("a", "deflate, gzip", gzip.compress(zlib.compress(b"x")), b"x"),
        ("a.tar.gz", "gzip", ZIPPED, ZIPPED),
        ("a.tar.gz", "gzip", gzip.compress(ZIPPED, 1), ZIPPED),
        ("a.zst", "zstd", b"as it is", b"as it is"),
        ("a", "UTF-8", b"as it is", b"as it is"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_content_encoding_is_undone_unless_it_is_the_files_own(server, target, name, encoding, body, content):
    (server.root / name).write_bytes(body)
    server.headers, server.cuts = {"Content-Encoding": encoding}, [len(body) // 2]
    assert fetched(server, target, server.url(name)) == content


@on("http")
@pytest.mark.parametrize(("encoding", "cause"), [("gzip", "decoded"), ("deflate", "decoded"), ("br", "not asked for")])
def test_a_body_that_cannot_be_decoded_is_never_the_file(server, target, encoding, cause):
    (server.root / "data").write_bytes(ZIPPED[:-9])
    server.headers = {"Content-Encoding": encoding}
    with pytest.raises(MusterError, match=cause):
        fetched(server, target)
    assert os.listdir(target.parent) == []


@on()
def test_a_strangers_url_does_not_reach_this_machine(server, target):
    url = server.url("data")
    for spelling in {url, *(url.replace("127.0.0.1", host) for host in ("localhost", "127.1", "2130706433"))}:
        with pytest.raises(NotAllowed, match="closed to a URL from an untrusted portal"):
            urls.download(spelling, target, server.ssh, public_only=True)
    assert os.listdir(target.parent) == []
    target.write_text("x")
    with pytest.raises(NotAllowed):
        urls.upload(target, url, server.ssh, public_only=True)
    assert (server.root / "data").read_bytes() == DATA
    assert not getattr(server, "requests", None)


@pytest.fixture
def names(monkeypatch):
    """Here 127.0.0.1 stands for a public address, and other loopback addresses for private ones.

    Gives, for each made-up name, the addresses that it has at its next look-ups.
    """
    answers, real = {}, socket.getaddrinfo
    monkeypatch.setattr(public_addresses, "is_public", lambda address: str(address) == "127.0.0.1")
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *more, **how: real(answers.get(host, [host]).pop(0), *more, **how)
    )
    return answers


@on("http", "https", "ftp")
def test_a_strangers_url_reaches_the_very_address_that_was_checked(server, target, names, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", f"http://127.0.0.1:{free_port()}")
    names["localhost"] = ["127.0.0.1", "127.0.0.2"]
    urls.download(server.url("data").replace("127.0.0.1", "localhost"), target, no_options, public_only=True)
    assert (target.read_bytes(), names["localhost"]) == (DATA, ["127.0.0.2"])


@on("http")
def test_a_redirect_is_checked_too(server, target, names):
    target.write_text("x")
    with socket.create_server(("127.0.0.2", 0)) as inner:
        for status, move in ((302, urls.download), (307, lambda url, path, *a, **k: urls.upload(path, url, *a, **k))):
            server.answers += [(status, {"Location": f"http://127.0.0.2:{inner.getsockname()[1]}/a"})]
            with pytest.raises(NotAllowed, match=r"127\.0\.0\.2 is a loopback, private or link-local address"):
                move(server.url("data"), target, no_options, public_only=True)
        assert select.select([inner], [], [], 0)[0] == []


def test_an_ftp_server_cannot_name_another_address_for_its_data(tmp_path, target, names, monkeypatch):
    monkeypatch.setattr(servers.FTPHandler, "masquerade_address", "127.0.0.2")
    with servers.ftp_server(tmp_path / "served") as server:  # It takes data connections at 127.0.0.1 only.
        (server.root / "data").write_bytes(b"x")
        urls.download(server.url("data"), target, no_options, public_only=True)
    assert target.read_bytes() == b"x"


@on("http")
def test_a_complaint_that_repeats_the_request_shows_no_secret(server, target, monkeypatch):
    monkeypatch.setitem(servers._WebHandler.responses, 403, ("no such signature as hush-hush", ""))
    server.answers += [(403, {})]
    with pytest.raises(MusterError, match=r"/data\?\*\*\*: the server answers 403 no such signature as \*\*\*"):
        fetched(server, target, server.url("data") + "?a=1&Signature=hush-hush")


@on("http")
def test_no_url_is_logged(server, target, caplog):
    caplog.set_level(logging.INFO)
    assert fetched(server, target, server.url("data") + "?Signature=hush-hush") == DATA
    assert caplog.text == ""


def test_httpx_is_loaded_only_for_a_web_url():
    check = "import sys, jss.staging.urls; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@on("http", "https")
def test_proxy_variables_apply(server, target, monkeypatch):
    scheme, host, *_ = urlsplit(server.base)
    with servers.proxy_server(server) as (proxy, heads):
        monkeypatch.setenv(f"{scheme}_proxy", f"me:s3%40cret@{proxy}")
        monkeypatch.setenv("no_proxy", host)
        assert (fetched(server, target), heads) == (DATA, [])
        monkeypatch.setenv("no_proxy", "elsewhere.example")
        assert fetched(server, target) == DATA
    assert heads[0].split()[1] == (host if scheme == "https" else server.url("data"))
    assert "Proxy-Authorization: Basic bWU6czNAY3JldA==" in heads[0]
    for unusable in (f"socks5://{proxy}", f"http://me:hush/hush@{proxy}"):
        monkeypatch.setenv(f"{scheme}_proxy", unusable)
        with pytest.raises(MusterError, match=r"_proxy is not the URL of an http or https proxy$"):
            fetched(server, target)


@on("https")
@pytest.mark.parametrize("no_proxy", ["*", "elsewhere.example"])
def test_a_pinned_certificate_needs_no_authority_and_is_checked_before_the_request(
    server, target, monkeypatch, no_proxy
):
    certificate = ssl.get_server_certificate(("127.0.0.1", urlsplit(server.base).port))
    folder = PIN_FOLDER[1:] + hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()
    target.write_text("x")
    with servers.proxy_server(server) as (proxy, _):
        monkeypatch.setenv("https_proxy", proxy)
        monkeypatch.setenv("no_proxy", no_proxy)
        with pytest.raises(MusterError, match="not the one that the URL names"):
            urls.upload(target, f"{server.base}{PIN_FOLDER}{'0' * 64}/a", no_options)
        assert server.requests == []
        monkeypatch.delenv("SSL_CERT_FILE")
        urls.upload(target, server.url(f"{folder}/a"), no_options)
    assert (server.root / folder / "a").read_text() == "x"


@on("http")
def test_a_redirect_keeps_its_method_and_its_bytes(server, target):
    target.write_text("x")
    server.answers += [(302, {"Location": "/é".encode().decode("latin-1"), "Set-Cookie": "a=\xe9"})]
    urls.upload(target, server.url("moved") + "?a=b c", no_options)
    assert (server.root / "é").read_text() == "x"
    assert (server.paths, server.requests[1]["Cookie"]) == (["/moved?a=b%20c", "/%C3%A9"], "a=\xe9")


@on("https")
def test_a_strangers_url_keeps_its_host_name_and_tries_each_public_address(server, target, monkeypatch):
    monkeypatch.setattr(public_addresses, "resolve", lambda host: ["127.0.0.2", "127.0.0.1"])
    server.cookie, port = "session=1", urlsplit(server.base).port
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.2", port))
        urls.download(server.url("data"), target, no_options, public_only=True)
    assert target.read_bytes() == DATA
    assert [headers["Host"] for headers in server.requests] == [f"localhost:{port}"] * 2

"""Inputs from a Pelican federation, which is served on loopback."""

import base64
import json
import random
import socket

import pytest

from jss.staging import urls
from muster.errors import MusterError, NotAllowed
from tests.support.federation import ISSUER, federation

DATA = random.Random(0).randbytes(1 << 20)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("federation")) as served:
        yield served


@pytest.fixture(autouse=True)
def fed(served, monkeypatch):
    monkeypatch.setattr(urls, "PAUSES", (0,))
    for name, value in served.variables.items():
        monkeypatch.setenv(name, value)
    served.forget()
    served.publish("lab/a b.dat", DATA)
    return served


@pytest.fixture
def fetch(tmp_path):
    def fetch(url="osdf:///lab/a%20b.dat", **options):
        urls.download(url, tmp_path / "copy", lambda login: [], **options)
        return (tmp_path / "copy").read_bytes()

    return fetch


def token_from(issuer, path, encoding="utf-8"):
    claims = base64.urlsafe_b64encode(json.dumps({"iss": issuer}).encode()).rstrip(b"=").decode()
    path.write_bytes(f"e30.{claims}.c2ln\r\n".encode(encoding))
    return f"e30.{claims}.c2ln"


def tokens_seen(*hosts):
    return [request["Authorization"] for host in hosts for request in host.requests if request["Authorization"]]


@pytest.mark.parametrize("start", ["osdf:///", "osdf://", "OSDF:///", "stash:///", "pelican://{}/"])
def test_an_object_comes_from_the_cache_that_the_director_chooses(fed, fetch, start):
    assert fetch(start.format(fed.host) + "lab/a%20b.dat?directread") == DATA
    assert fed.director.paths == ["/lab/a%20b.dat?directread"]
    assert [len(cache.paths) for cache in fed.caches] == [1, 0, 0]


def test_the_federation_is_not_asked_for_its_director_each_time(fed, fetch):
    assert fetch() == fetch() == fetch()
    assert len(fed.discovery.paths) < 3


def test_the_other_caches_are_tried_in_the_order_of_their_priority(fed, fetch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"https://localhost:{closed.getsockname()[1]}"
        fed.publish("lab/a b.dat", DATA, caches=[down, *(cache.base for cache in fed.caches)])
        fed.caches[0].answers.append((404, {}))
        assert fetch() == DATA
    assert [len(cache.paths) for cache in fed.caches] == [1, 1, 0]


def test_a_cut_is_resumed_at_the_same_cache_but_never_at_another(fed, fetch):
    fed.caches[0].cuts[:] = [300_000, 300_000, 0]
    (fed.caches[0].root / "lab/a b.dat").write_bytes(bytes(len(DATA)))
    assert fetch() == DATA
    assert [cache.offsets for cache in fed.caches] == [[0, 300_000, 600_000], [0], []]


def test_a_busy_director_is_asked_again(fed, fetch):
    fed.director.answers.insert(0, (503, {}))
    assert fetch() == DATA


def test_each_cache_that_failed_is_named(fed, fetch):
    for cache, status in zip(fed.caches, (404, 403, 404), strict=True):
        cache.answers.append((status, {}))
    with pytest.raises(MusterError, match=r"fetch osdf:///lab.*: at localhost:\d+, .* 404 .*; at .* 403 .*; at .* 404"):
        fetch()


def test_a_namespace_that_the_director_does_not_know_is_reported(fed, fetch):
    fed.director.answers.clear()
    with pytest.raises(MusterError, match="its director answers 404"):
        fetch()


def test_a_host_that_is_no_federation_is_reported(fed, fetch):
    host = fed.caches[2].base.removeprefix("https://")
    with pytest.raises(MusterError, match=f"cannot learn the director of the federation {host}: .* 404"):
        fetch(f"pelican://{host}/lab/x")


def test_a_cache_without_tls_is_not_used(fed, fetch):
    fed.publish("lab/a b.dat", DATA, caches=[fed.caches[0].base.replace("https", "http")])
    with pytest.raises(MusterError, match="no cache that speaks HTTPS"):
        fetch()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_token_goes_only_to_the_caches_that_the_director_names(fed, fetch, tmp_path, encoding):
    token = token_from(ISSUER + "/", tmp_path / "token", encoding)
    near, middle, far = fed.caches
    fed.publish("lab/a b.dat", DATA, protected=True, caches=[near.base, middle.base])
    near.answers.append((500, {}))
    middle.answers.append((307, {"Location": far.url("lab/a b.dat")}))
    assert fetch(token_file=str(tmp_path / "token")) == DATA
    assert tokens_seen(near, middle) == [f"Bearer {token}"] * 2
    assert far.requests and not tokens_seen(fed.discovery, fed.director, far)


def test_public_data_gets_no_token(fed, fetch, tmp_path):
    token_from(ISSUER, tmp_path / "token")
    assert fetch(token_file=str(tmp_path / "token")) == DATA
    assert not tokens_seen(fed.discovery, fed.director, *fed.caches)


def test_protected_data_needs_a_token_of_an_issuer_that_it_trusts(fed, fetch, tmp_path):
    fed.publish("lab/a b.dat", DATA, protected=True)
    path = tmp_path / "token"
    with pytest.raises(MusterError, match="needs a token; name a token's file with TokenFile"):
        fetch()
    with pytest.raises(MusterError, match="cannot read the token"):
        fetch(token_file=str(path))
    token_from("https://elsewhere.example.org", path)
    with pytest.raises(MusterError, match=f"{ISSUER}, and the job's is from https://elsewhere"):
        fetch(token_file=str(path))
    path.write_text("a secret\nof two lines")
    with pytest.raises(MusterError, match=r"must hold a bearer token and nothing else$"):
        fetch(token_file=str(path))
    assert not any(cache.requests for cache in fed.caches)


def test_somebody_elses_url_reaches_no_private_federation(fed, fetch):
    with pytest.raises(NotAllowed):
        fetch(f"pelican://{fed.host}/lab/a%20b.dat", public_only=True)
    assert not fed.discovery.requests


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("osdf:///lab/?recursive", r"osdf:///lab/\?recursive: \?recursive is not supported; name each file"),
        ("osdf:///lab/a.tgz?pack=auto", r"\?pack is not supported"),
        ("osdf:///lab/a?authz=hunter22", r"a\?\*\*\*: its token would be stored"),
        ("osdf:///lab/a?what", "only directread, prefercached, skipstat may follow"),
        ("osdf:///lab/", "does not end in a file name"),
        ("pelican:///lab/a", "names no federation"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_anybody_is_asked(fed, fetch, url, complaint):
    with pytest.raises(MusterError, match=complaint):
        fetch(url)
    assert not fed.director.requests

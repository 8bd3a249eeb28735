"""Logical files at a real JSS and its pilots, under plans that are made by hand."""

import asyncio
import gzip
import hashlib
import os
import sys
from contextlib import contextmanager

import pytest

import jdl
from jdl.description import OutputData
from jss.pilot.connection.file_transfer import DataError
from jss.pilot.files.replicas import place
from jss.pilot.messages import LogicalFile, Source
from jss.staging import logical_files
from muster.config.settings import SiteConfig
from muster.files.landing import Lander, Replaceable
from muster.messages import jss as m
from muster.messages.data import DataPlan, Replica
from tests.jss.gateway.test_gateway import oldest_python
from tests.support.harness import free_port
from tests.support.jss_client import JSSClient
from tests.support.servers import ftp_server, http_server, sftp_server

CONTENT = os.urandom(3 << 20)
DIGEST = hashlib.sha256(CONTENT).hexdigest()


def plan(*replicas, **stores):
    return DataPlan(replicas, {"local": tuple(range(len(replicas)))}, stores)


@contextmanager
def open_ftp_server(root):
    """With no password in its URLs, a pilot goes to it itself."""
    with ftp_server(root) as served:
        served.base = f"ftp://{served.base.rpartition('@')[2]}"
        yield served


def client_of(user):
    user.cli("up")
    return JSSClient(user)


@pytest.fixture
def served(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/good").write_bytes(CONTENT)
    (tmp_path / "served/bad").write_bytes(CONTENT[::-1])
    (tmp_path / "served/short").write_bytes(CONTENT[:9])
    return tmp_path / "served"


def test_staging_in(user, served):
    user.configure({"local": {"cpus": 1, "python": oldest_python() or sys.executable}})
    client = client_of(user)
    with http_server(served) as web, open_ftp_server(served) as ftp:
        good = [(served / "good").as_uri(), web.url("good"), ftp.url("good")]
        faults = {
            (served / "absent").as_uri(): "No such file",
            served.as_uri(): "not a regular file",
            web.url("absent"): "404",
            web.url("bad"): "SHA-256",
            ftp.url("short"): "3,145,728 bytes",
            f"http://127.0.0.1:{free_port()}/a": "refused",
        }
        for _ in range(4):  # More than a pilot is allowed faults of its own.
            replicas = [Replica("/vo/a", url, "se", len(CONTENT), DIGEST) for url in faults]
            ended = client.run("true", input_data=("/vo/a",), data=plan(*replicas))
        assert (ended.outcome, ended.code, ended.started) == (m.Outcome.LOST, "input_data", False)
        for url, fault in faults.items():
            assert fault in ended.reason.partition(f"{url} (")[2].partition(")")[0]
        assert [report.problem for report in client.ask(m.FetchSites()).reports] == [""]

        replicas += [Replica(f"/vo/{name}", url, "se", None, DIGEST) for name, url in zip("abc", good, strict=True)]
        script = 'cmp a b && cmp a c && sha256sum a > sum && cp "$GLITE_WMS_RB_BROKERINFO" info'
        names = ("/vo/a", "/vo/b", "/vo/c")
        ended = client.run(script, input_data=names, collects_new_files=True, vo="bio", data=plan(*replicas))
    outputs = client.outputs(ended)
    assert outputs.keys() == {"sum", "info"}
    assert outputs["sum"].decode().startswith(DIGEST)
    info = jdl.parse(outputs["info"].decode())
    parts = "{ComputingElement.name, VirtualOrganisation, InputFNs[1].name, InputFNs[1].SFNs, StorageElements[0].name}"
    assert info.evaluate_expression(jdl.parse_expression(parts)) == ["local", "bio", "lfn:/vo/b", [good[1]], "se"]


@pytest.mark.parametrize("server", [http_server, open_ftp_server])
def test_a_transfer_that_is_cut_is_noticed_with_no_size_to_go_by(served, tmp_path, server):
    with server(served) as store:
        store.cuts = [1 << 16]
        (served / "good").rename(served / "bare é")
        wanted = LogicalFile("/a", "a", [Source(0, f"{store.base}/bare é", None, "", False)])
        with pytest.raises(DataError, match="no replica of /a"):
            asyncio.run(place(1, wanted, Lander(str(tmp_path / "job"), "1", Replaceable()), None, None))
        assert not list((tmp_path / "job").iterdir())
        asyncio.run(place(1, wanted, Lander(str(tmp_path / "job"), "1", Replaceable()), None, None))
    assert (tmp_path / "job/a").read_bytes() == CONTENT


def test_cookies_encodings_and_queries(user, served):
    (served / "zipped").write_bytes(gzip.compress(CONTENT, 1))
    client = client_of(user)
    with http_server(served) as web, http_server(served) as zipping:
        web.cookie, zipping.headers = "session=1", {"Content-Encoding": "gzip"}
        urls = {"/a": web.url("good"), "/b": zipping.url("zipped"), "/c": web.url("good") + "/?sig=hush"}
        replicas = [Replica(name, url) for name, url in urls.items()]
        script = 'cmp a b && cmp a c && sha256sum a > sum && cp "$GLITE_WMS_RB_BROKERINFO" info'
        ended = client.run(script, input_data=(*urls,), output_sandbox=("sum", "info"), data=plan(*replicas))
    assert client.outputs(ended)["sum"].decode().startswith(DIGEST)
    assert b"/good/?***" in client.outputs(ended)["info"]


def test_a_strangers_replica_is_not_read_with_the_users_access(user, served):
    client = client_of(user)
    with http_server(served) as web, open_ftp_server(served) as ftp:
        urls = (served / "good").as_uri(), web.url("good"), ftp.url("good")
        ended = client.run("true", input_data=("/a",), data=plan(*(Replica("/a", u, public_only=True) for u in urls)))
    assert (ended.code, ended.started, web.requests, ftp.offsets) == ("input_data", False, [], [])
    assert ended.reason.count("its owner can enter it with --sha256") == 3

    ended = client.run("true", input_data=("/a",), data=plan(Replica("/a", urls[0], sha256="1" * 64)))
    assert "SHA-256 is not the catalogue's" in ended.reason
    assert not list(user.home.path.rglob(DIGEST))


def test_sftp_goes_by_way_of_the_jss(user, served):
    with sftp_server(served) as ssh:
        far = {"kind": "ssh", "login": "127.0.0.1", "ssh_options": ssh.options}
        user.configure({"local": {"cpus": 1}, "far": far})
        client = client_of(user)
        urls = ssh.url("absent"), ssh.url("bad"), ssh.url("good")
        replicas = [Replica("/a", url, sha256=DIGEST) for url in urls]
        stores = {"se": ssh.url("store")}
        ended = client.run("cp a b", input_data=("/a",), output_data=(OutputData("b"),), data=plan(*replicas, **stores))
        user.cli("down")
    assert ended.outcome is m.Outcome.DONE, ended.reason
    assert [path.read_bytes() == CONTENT for path in served.glob("store/*/b")] == [True]


def test_storing(user, tmp_path):
    user.configure({"local": {"cpus": 2, "storage": ["near"]}})
    client, stores = client_of(user), {name: (tmp_path / name).as_uri() for name in ("far", "near")}
    wanted = OutputData("a", "/vo/x", "far"), OutputData("*.png", "/vo/plots/", "unknown"), OutputData("d", "/vo/e")
    script = "mkdir d; echo $MUSTER_JOB_ID | tee a 'b c.png' d/f"
    first, second = (
        client.run(script, output_data=wanted, output_sandbox=("a",), data=plan(**stores)) for _ in range(2)
    )
    places = [(each.lfn, each.storage, each.size) for each in first.replicas]
    assert places == [("/vo/x", "far", 2), ("/vo/plots/b c.png", "near", 2), ("/vo/e/f", "near", 2)]
    assert "no folder of unknown" in first.reason
    assert sorted(path.read_text() for path in tmp_path.glob("near/*/b c.png")) == ["1\n", "2\n"]
    assert client.outputs(second) == {"a": b"2\n"}

    (tmp_path / "blocked").touch()
    for script, store, code in (
        ("touch a; false", "far", "exit_code"),
        ("true", "far", "output_missing"),
        ("touch a", "blocked", "output_undelivered"),
    ):
        ended = client.run(script, output_data=wanted[:1], data=plan(far=(tmp_path / store).as_uri()))
        assert (ended.code, ended.replicas) == (code, ())
        assert ("a" in client.outputs(ended)) == ("touch" in script)


def test_a_path_at_another_site_is_reached_through_its_login():
    sites = {"home": SiteConfig(storage=("disk",)), "far": SiteConfig(kind="ssh", login="me@far", storage=("tape",))}
    routes = {
        storage: logical_files.from_home("file:///a%20b", storage, sites) for storage in ("disk", "tape", "far", "")
    }
    there = "sftp://me@far/a%20b"
    assert routes == {"disk": "file:///a%20b", "tape": there, "far": there, "": "file:///a%20b"}

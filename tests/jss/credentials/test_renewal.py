"""Reading and renewing credentials."""

import asyncio
import base64
import json
import time

import pytest

from jss.credentials import renewal
from muster.errors import MusterError
from muster_testbed.grid import until
from tests.support.harness import alive, free_port
from tests.support.servers import PEM, certify, make_proxy, make_token, myproxy_server


def renew(command, path):
    asyncio.run(renewal.renew_with_command(command, path))


@pytest.fixture
def token(tmp_path):
    path = tmp_path / "my $(token) 'file'"
    path.write_text("old-secret\n")
    return path


def test_a_proxy_is_as_valid_as_the_tightest_of_its_chain(tmp_path):
    owner = certify("alice", certify("authority"), 100, age=500)
    proxy = certify("1", owner, 9000, proxy=True, age=20)
    start, end = renewal.expiry("proxy", proxy.write(tmp_path / "proxy").read_bytes())
    assert start == proxy.chain[0].not_valid_before_utc.timestamp()
    assert end == owner.chain[0].not_valid_after_utc.timestamp()


@pytest.mark.parametrize(("kind", "make"), [("proxy", make_proxy), ("token", make_token)])
@pytest.mark.parametrize("seconds", [600, -600])
def test_made_credentials(tmp_path, kind, make, seconds):
    before = time.time()
    _, end = renewal.expiry(kind, make(tmp_path / kind, seconds).read_bytes())
    assert before - 1 <= end - seconds <= time.time()


@pytest.mark.parametrize(
    ("claims", "validity"),
    [
        ({"exp": 90}, (0, 90)),
        ({"iat": 10, "nbf": 20, "exp": 90.5}, (20, 90.5)),
        ({"iat": "x", "exp": 90}, (0, 90)),
        ({"iat": 10}, None),
        ({"exp": float("nan")}, None),
        ({"exp": 10**400}, None),
        ([], None),
    ],
)
def test_token_claims(claims, validity):
    body = base64.urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=")
    assert renewal.expiry("token", b"e30." + body + b".c2ln\n") == validity


@pytest.mark.parametrize("content", [b"opaque", b"a.b.c", b"a.bbbb.c", b"\xff\0"])
def test_opaque_tokens(content):
    assert renewal.expiry("token", content) is None


def test_what_is_no_credential():
    for kind, content, message in [
        ("token", b" \n", "empty"),
        ("proxy", b"", "empty"),
        ("proxy", b"text", "no readable PEM certificate"),
        ("proxy", certify("authority").chain[0].public_bytes(PEM), "no unencrypted private key"),
    ]:
        with pytest.raises(MusterError, match=message):
            renewal.expiry(kind, content)


def test_output_replaces_the_file_behind_a_link(token, tmp_path):
    (tmp_path / "link").symlink_to(token)
    renew("echo new", tmp_path / "link")
    assert (token.read_text(), token.stat().st_mode & 0o777) == ("new\n", 0o600)


def test_a_command_may_write_the_file_itself_or_do_nothing(token):
    renew('echo new > "$MUSTER_CREDENTIAL"; echo done', token)
    renew("true", token)
    assert token.read_text() == "new\n"


@pytest.mark.parametrize("make", [make_proxy, make_token])
def test_a_remark_does_not_replace_a_credential(tmp_path, make):
    path = make(tmp_path / "credential", 60)
    old = path.read_bytes()
    with pytest.raises(MusterError, match="no credential"):
        renew("echo OK", path)
    assert path.read_bytes() == old
    fresh = make(tmp_path / "fresh", 600)
    renew(f"cat {fresh}", path)
    assert path.read_bytes() == fresh.read_bytes()


@pytest.mark.parametrize(
    ("command", "message"),
    {
        'echo new-secret; echo "no: $(cat "$MUSTER_CREDENTIAL") new-secret" >&2; exit 3': "status 3: no: *** ***",
        'false > "$MUSTER_CREDENTIAL"': "failed with status 1",
        'true > "$MUSTER_CREDENTIAL"': "left the credential empty",
        "head -c 2000000 /dev/zero": "too much for a credential",
    }.items(),
)
def test_a_failure_keeps_the_file_and_its_secret(token, command, message):
    with pytest.raises(MusterError) as caught:
        renew(command, token)
    assert str(caught.value).endswith(message)
    assert token.read_text() == "old-secret\n"


def test_a_proxy_in_the_error_output_is_hidden(tmp_path):
    with pytest.raises(MusterError, match=r"status 1: \*\*\*; \*\*\*; \*\*\*; denied$"):
        renew('cat "$MUSTER_CREDENTIAL" >&2; echo denied >&2; false', make_proxy(tmp_path / "proxy", 60))


@pytest.mark.parametrize("ending", ["success", "time limit", "cancellation"])
def test_no_process_is_left(token, tmp_path, monkeypatch, ending):
    pid = tmp_path / "pid"
    command = f"sleep 600 & echo $! > {pid}; {'true' if ending == 'success' else 'wait'}"

    async def cancel():
        task = asyncio.create_task(renewal.renew_with_command(command, token))
        await asyncio.to_thread(until, lambda: pid.exists() and pid.read_text())
        task.cancel()
        await asyncio.wait([task])

    if ending == "success":
        renew(command, token)
    elif ending == "cancellation":
        asyncio.run(cancel())
    else:
        monkeypatch.setattr(renewal, "TIME_LIMIT", 1)
        with pytest.raises(MusterError, match="did not end in 1 s"):
            renew(command, token)
    until(lambda: not alive(int(pid.read_text())), 10)


@pytest.fixture(scope="module")
def myproxy(tmp_path_factory):
    with myproxy_server(tmp_path_factory.mktemp("myproxy")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.mark.parametrize("user", ["alice", ""])
def test_myproxy_renews_again_and_again(myproxy, tmp_path, user):
    path = make_proxy(tmp_path / "proxy", 600, myproxy.owner)
    for _ in range(2):
        old = path.read_bytes()
        asyncio.run(renewal.renew_with_myproxy(myproxy.address, user, path))
        assert path.read_bytes() != old
        assert renewal.expiry("proxy", path.read_bytes())[1] > time.time() + 11 * 3600
        assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("user", "seconds", "up", "words"),
    [("bob", 600, True, "(?i)no credentials"), ("alice", -60, True, "expired"), ("alice", 600, False, "refused")],
)
def test_myproxy_says_why_not(myproxy, tmp_path, user, seconds, up, words):
    path = make_proxy(tmp_path / "proxy", seconds, myproxy.owner)
    old = path.read_bytes()
    with pytest.raises(MusterError, match=words):
        asyncio.run(renewal.renew_with_myproxy(myproxy.address if up else f"127.0.0.1:{free_port()}", user, path))
    assert path.read_bytes() == old


def test_without_the_myproxy_client(tmp_path, monkeypatch):
    path = make_proxy(tmp_path / "proxy", 600)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MusterError, match="cannot run myproxy-logon"):
        asyncio.run(renewal.renew_with_myproxy(f"127.0.0.1:{free_port()}", "", path))

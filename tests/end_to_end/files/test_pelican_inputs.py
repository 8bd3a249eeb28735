"""Jobs whose inputs lie in a Pelican federation, which is served on loopback."""

import pytest

from tests.support.federation import federation


@pytest.fixture
def fed(tmp_path, monkeypatch):
    """Ask for it before `user`, whose daemons must know it for the default federation."""
    (tmp_path / "federation").mkdir()
    with federation(tmp_path / "federation") as served:
        for name, value in served.variables.items():
            monkeypatch.setenv(name, value)
        yield served


def test_each_language_takes_such_inputs_and_a_jobs_token_opens_protected_ones(fed, user):
    assert user.environment["PELICAN_FEDERATION_DISCOVERYURL"] == fed.host
    fed.publish("lab/open.txt", b"open\n")
    assert user.cli("run", "--input", "osdf:///lab/open.txt", "--", "cat", "open.txt").stdout == "open\n"

    fed.publish("lab/closed.txt", b"closed\n", protected=True)
    url = f"pelican://{fed.host}/lab/closed.txt"
    assert "it needs a token" in user.cli("run", "--input", url, "--", "true", code=None).stderr
    for name in ("token", "token0"):
        user.write(name, f"secret-{name}\n")
    user.write(
        "job.jdl",
        'Executable = "/bin/cat"; Arguments = "closed.txt"; TokenFile = "token";'
        'InputSandboxBaseURI = "stash:///lab"; InputSandbox = "closed.txt";',
    )
    assert user.cli("run", "job.jdl").stdout == "closed\n"
    user.write(
        "job.sub",
        f"executable = /bin/cat\narguments = closed.txt\ntransfer_input_files = {url}?directread\n"
        "scitokens_file = token0\noutput = out.$(Process)\nqueue 2\n",
    )
    user.cli("run", "job.sub")
    assert user.lines("out.0") == user.lines("out.1") == ["closed"]
    sent = [request["Authorization"] for request in fed.caches[0].requests]
    assert sent == [None, "Bearer secret-token", "Bearer secret-token0"]

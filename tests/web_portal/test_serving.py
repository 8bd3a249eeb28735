"""A real portal over TLS, with two users and their agents."""

import os
import re
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from muster.errors import ConfigError
from muster.runtime import launcher
from muster.security.authorized_keys import agent_clients
from muster_portal.server import bind
from muster_testbed.grid import until
from tests.support.portal import running_portal
from tests.support.servers import certify

pytestmark = pytest.mark.xdist_group("portal-serving")

TRUE = 'Executable = "/bin/true";'
FACTORY_ATTRIBUTES = (
    '<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body>'
    '<GetFactoryAttributesDocument xmlns="http://schemas.ggf.org/bes/2006/08/bes-factory"/></Body></Envelope>'
)


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    top, authority = tmp_path_factory.mktemp("serving"), certify("authority")
    (top / "ca.pem").write_bytes(authority.chain[0].public_bytes(Encoding.PEM))
    own = certify("localhost", authority).write(top / "server.pem")
    options = ("--host", "localhost", "--cert", own, "--key", own, "--client-ca", top / "ca.pem")
    with running_portal(top, ["ada", "bob"], options=options, sites={"here": {"cpus": 2}}) as portal:
        portal.authority, portal.top = authority, top
        yield portal
    log = (portal.host.folder / "log").read_text()
    assert "Traceback" not in log, log
    assert not any(user.token in log for user in portal.users.values())


def web(portal, token=None, certificate=None):
    context = ssl.create_default_context(cafile=portal.top / "ca.pem")
    if certificate:
        context.load_cert_chain(certificate)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=portal.url, verify=context, headers=headers, timeout=60, trust_env=False)


def submit(http, text):
    return http.post("/api/v1/jobs", json={"description": text})


def test_the_agent_refuses_what_acts_on_its_machine_until_it_trusts_the_portal(portal):
    ada = portal.users["ada"]
    source, mark = ada.write("in.txt", "from the agent's disk"), ada.folder / "mark"
    fetching = f'Executable = "/bin/cat"; Arguments = "in.txt"; InputSandbox = {{"{source.as_uri()}"}};'
    scripted = f'Type = "dag"; Nodes = [a = [pre = "touch"; pre_arguments = "{mark}"; description = [{TRUE}]]];'
    ada.write("a.sub", "executable = /bin/echo\narguments = hello\noutput = a.out\nqueue\n")
    texts = fetching, scripted, f"JOB a a.sub DIR {ada.folder}"
    with web(portal, ada.token) as http:
        refusals = [submit(http, text) for text in texts]
        assert [each.status_code for each in refusals] == [403] * 3
        assert ada.client.jobs() == []
        ada.cli(*refusals[0].json()["error"].partition("run there: muster ")[2].split())
        answers = [submit(http, text) for text in texts]
        assert [each.text for each in answers if each.status_code != 201] == []
        jobs = [each.json()["id"] for each in answers]
        assert [ada.finish(job).state for job in jobs] == ["done"] * 3
        assert ada.client.logs(jobs[0]) == b"from the agent's disk"
        assert mark.exists() and (ada.folder / "a.out").read_text() == "hello\n"
        assert submit(http, TRUE + f'InputSandbox = {{"{source}"}};').status_code == 422
        ((name, key),) = agent_clients(ada.home).read().items()
        ada.cli("agent", "authorize", name, key)
        assert submit(http, fetching).status_code == 403


def test_a_client_certificate_stands_for_the_user_it_is_tied_to(portal):
    def status(name):
        with web(portal, certificate=portal.top / f"{name}.pem") as http:
            return http.post("/bes", content=FACTORY_ATTRIBUTES, headers={"Content-Type": "text/xml"}).status_code

    for name in ("one", "two", "three"):
        certify(name, portal.authority).write(portal.top / f"{name}.pem")
    assert status("one") != 200
    portal.host.cli(
        "portal", "user", "tie", "ada", "--subject", "/O=Test/CN=one", "--certificate", portal.top / "two.pem"
    )
    assert [status(name) == 200 for name in ("one", "two", "three")] == [True, True, False]


def test_a_login_is_removed_and_added_while_the_portal_serves(portal):
    bob, host = portal.users["bob"], portal.host
    host.cli("portal", "user", "remove", "bob")
    with web(portal, bob.token) as http:
        assert http.get("/api/v1/jobs").status_code == 401
    add = ("portal", "user", "add", "bob", "--password-stdin", "--home")
    assert "is ada's" in host.cli(*add, portal.users["ada"].home.path, input="a password\n", code=1).stderr
    host.cli(*add, bob.home.path, input="a password\n")
    bob.token = host.cli("portal", "token", "create", "bob").stdout.strip()
    with web(portal, bob.token) as http:
        assert http.get("/api/v1/jobs").json()["jobs"] == []


def test_an_agent_that_hangs_or_is_down_is_only_its_own_users_trouble(portal):
    ada, bob = portal.users.values()
    with web(portal, ada.token) as hers, web(portal, bob.token) as his, ThreadPoolExecutor(50) as threads:
        assert his.get("/api/v1/jobs").status_code == 200
        pid = launcher.running(bob.home)["agent"]
        os.kill(pid, signal.SIGSTOP)
        try:
            stuck = [threads.submit(his.get, "/api/v1/jobs") for _ in range(50)]
            assert submit(hers, TRUE).status_code == 201
            assert {each.result().status_code for each in stuck} == {503}
        finally:
            os.kill(pid, signal.SIGCONT)
        until(lambda: his.get("/api/v1/jobs").status_code == 200)
        launcher.stop(bob.home)
        answer = his.get("/api/v1/jobs")
        assert answer.status_code == 503
        assert "your agent" in answer.json()["error"] and "`muster up`" in answer.json()["error"]
        assert hers.get("/api/v1/jobs").status_code == 200
    assert not launcher.running(bob.home) and not launcher.running(portal.host.home)


def test_plain_http_is_for_loopback_only():
    with pytest.raises(ConfigError, match="loopback only"):
        bind("0.0.0.0", 0, None)


def test_one_user_enters_by_a_link_that_works_once(portal):
    ada = portal.users["ada"]
    job = ada.client.submit(TRUE, hold=True)
    with ada.start("portal", "--no-browser") as process:
        try:
            link = httpx.URL(process.stdout.readline().strip())
            for expected in (200, 401):
                with httpx.Client(trust_env=False) as http:
                    http.get(link)
                    assert http.get(link.join(f"/api/v1/jobs/{job}")).status_code == expected
                    if expected == 200:
                        csrf = re.search(r'csrf[^>]*?(?:content|value)="([^"]+)"', http.get(link.join("/")).text)[1]
                        text = TRUE + f'InputSandbox = {{"{ada.write("own", "").as_uri()}"}};'
                        how = {"json": {"description": text}, "headers": {"X-CSRF-Token": csrf}}
                        assert "upload it" in http.post(link.join("/api/v1/jobs"), **how).json()["error"]
        finally:
            process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert link.params["code"] not in said and "Traceback" not in said

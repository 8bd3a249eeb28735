"""A URL's secrets are shown nowhere, and an untrusted portal's URLs do not reach the agent's machine."""

from contextlib import closing

import httpx
import pytest

from muster.messages import data
from muster_portal.access.accounts import Accounts
from muster_portal.agents import AgentConnection
from muster_testbed.grid import until
from tests.support import soap
from tests.support.harness import free_port
from tests.support.listeners import Hook, listening
from tests.support.portal import running_portal
from tests.support.servers import http_server

pytestmark = pytest.mark.xdist_group("url-leaks")

SECRET = "Hunter2Hunter2"


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    sites = {"local": {"cpus": 2}}
    with running_portal(tmp_path_factory.mktemp("leaks"), ["ada", "bob"], sites=sites, trusted=["ada"]) as portal:
        yield portal


def rest(portal, user, path, **body):
    headers = {"Authorization": f"Bearer {user.token}"}
    method = "POST" if body else "GET"
    return httpx.request(
        method, f"{portal.url}/api/v1{path}", json=body or None, headers=headers, trust_env=False, timeout=90
    )


@pytest.fixture
def web(tmp_path):
    with http_server(tmp_path / "served") as served:
        (served.root / "in").write_text("content")
        yield served


def test_a_planted_secret_is_shown_nowhere(portal, web):
    ada, seen = portal.users["ada"], {}
    with ada.home.config_file.open("a") as file:
        file.write("\n[notify]\ntries = 1\n")
    signed, login = f"?X-Amz-Signature={SECRET}", web.base.replace("//", f"//me:{SECRET}@")
    token = web.base.replace("//", f"//{SECRET}@")
    dead_hook = f"http://127.0.0.1:{free_port()}/hooks/{SECRET}"

    def cli(*words):
        done = ada.cli(*words, code=None)
        seen[f"muster {words} {len(seen)}"] = done.stdout + done.stderr
        return done.stdout.strip()

    def submit(text):
        return cli("submit", ada.write("job.jdl", text))

    cli("replica", "add", "/good", f"{web.base}/in{signed}")
    for url in (f"{web.base}/absent{signed}", f"{login}/absent", f"{token}/gone"):
        cli("replica", "add", "/lost", url)
    with listening(Hook) as hook:
        undelivered = submit(f"""
            Executable = "/bin/sh"; Arguments = "-c 'cp $GLITE_WMS_RB_BROKERINFO info; touch out' {login}/in";
            JobName = "get {web.base}/in{signed}"; Environment = {{"FROM={login}/in"}}; InputData = "lfn:/good";
            InputSandbox = {{"{login}/in", "{web.base}/in/{signed}"}}; InputRenames = {{{{"{login}/in", "other"}}}};
            OutputSandbox = {{"out", "info"}};
            OutputSandboxDestURI = {{"http://127.0.0.1:{free_port()}/out{signed}", ""}};
            Notify = {{"http://{hook.address}/{SECRET}", "{dead_hook}", "echo {dead_hook}; false"}};
            Requirements = isString(Arguments) && size(Environment) > 0;""")
        unfetched = submit('Executable = "/bin/true"; InputData = "lfn:/lost"; ShallowRetryCount = 0;')
        assert [ada.finish(job).state for job in (undelivered, unfetched)] == ["aborted", "held"], seen
        until(lambda: hook.heard and hook.heard[-1][2]["state"] == "aborted")
        until(lambda: ada.event_names(undelivered).count("Notification") >= 2)
        seen["notifications"] = repr([body for _, _, body in hook.heard])
    assert f"/in/{signed}" in web.paths

    for wrong in (
        f'InputSandbox = "{web.base}/absent{signed}";',
        f'InputSandbox = "ftp://me:{SECRET}/x@127.0.0.1/a";',
        f'OutputSandbox = "a"; OutputSandboxBaseDestURI = "{web.base}/{signed}";',
        f'Notify = "{dead_hook} x";',
        f'CPUNumber = "{login}";',
        f'"{login}/in";',
    ):
        text = f'Executable = "/bin/true"; {wrong}'
        assert not submit(text)
        for path in ("/check", "/jobs"):
            seen[f"{path} {len(seen)}"] = rest(portal, ada, path, description=text).text

    caller = soap.Caller(portal.url, None, soap.token("ada", ada.token))
    flag = "<jsdl:CreationFlag>overwrite</jsdl:CreationFlag><jsdl:Source>"
    activity = caller.create(soap.jsdl(rest=soap.source(f"{login}/in{signed}").replace("<jsdl:Source>", flag)))
    seen["BES"] = soap.xml_of(caller.call("bes:GetActivityDocuments", activity), "bes:Response")
    for job in (undelivered, unfetched):
        for command in ("status", "why", "events"):
            cli(command, job, "--json")
        for part in ("", "/why", "/events", "/description"):
            seen[f"REST {job}{part}"] = rest(portal, ada, f"/jobs/{job}{part}").raise_for_status().text
    cli("status")
    cli("replica", "list", "--json")
    seen |= {path: rest(portal, ada, path).raise_for_status().text for path in ("/jobs", "/replicas", "/sites")}
    seen["match"] = repr(ada.client.match('Executable = "/bin/true"; InputData = "lfn:/good";'))
    cli("replica", "remove", "/lost")
    ada.client.output(undelivered, ada.folder / "results")
    seen[".BrokerInfo"] = (ada.folder / "results/info").read_text()
    logs = [portal.host.folder / "log", *ada.home.path.rglob("log")]
    seen |= {str(path): path.read_text() for path in logs}

    assert {where: text for where, text in seen.items() if SECRET in text} == {}
    for where in (
        "notifications",
        "BES",
        ".BrokerInfo",
        "/replicas",
        f"REST {undelivered}/description",
        f"REST {unfetched}",
    ):
        assert "***" in seen[where], where


def test_an_untrusted_portals_urls_do_not_reach_loopback(portal, web):
    bob = portal.users["bob"]
    disguised = web.base.replace("127.0.0.1", "127.1")  # Only its look-up tells what it is.
    for base in (web.base, disguised):
        refusal = rest(portal, bob, "/jobs", description=f'Executable = "/bin/true"; InputSandbox = "{base}/in";')
        assert (refusal.status_code, "loopback" in refusal.text) == (403, True)

    sends = 'Executable = "/bin/touch"; Arguments = "out"; OutputSandbox = "out"; OutputSandboxDestURI = "{}/out";'
    assert rest(portal, bob, "/jobs", description=sends.format(web.base)).status_code == 403
    single = rest(portal, bob, "/jobs", description=sends.format(disguised)).json()["id"]
    sweep = 'JobType = "parametric"; Parameters = {"127.1"};' + sends.format(web.base.replace("127.0.0.1", "_PARAM_"))
    group = rest(portal, bob, "/jobs", description=sweep).json()["id"]

    accounts = Accounts(portal.host.home.folder("portal"))
    (account,) = (each for each in accounts if each.name == "bob")
    with closing(AgentConnection(account, accounts.identity(account))) as tie:
        tie.call(data.AddReplicas([data.Replica("/planted", f"{disguised}/in")]))
    reader = bob.client.submit('Executable = "/bin/true"; InputData = "lfn:/planted"; ShallowRetryCount = 0;')

    bob.finish(group)
    for status in (bob.finish(single), *bob.client.members(group), bob.finish(reader)):
        assert status.state != "done" and "127.1 is a loopback" in status.reason, status
    assert web.requests == []

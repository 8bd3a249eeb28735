"""REST and /metrics, on a real portal with real agents."""

import hashlib
import re
import time
from contextlib import ExitStack
from urllib.parse import quote

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import jdl
from muster_testbed.grid import until
from tests.support.portal import running_portal

pytestmark = pytest.mark.xdist_group("rest")

TRUE = 'Executable = "/bin/true";'
SCRIPT = """#!/bin/sh
cat in.txt; printf '\\342\\202'
until [ -e "$1/gate" ]; do sleep 0.1; done
printf '\\254 end\\377'; echo oops >&2
head -c 2500000 /dev/zero > big
mkdir out; echo '<script>' > 'out/<b>"é%41.html'
"""
DAG = """Type = "DAG"; Nodes = [
  A = [ Description = [ Executable = "/bin/echo"; Arguments = "a" ] ];
  'b+c.d?%41' = [ Description = [ Executable = "/bin/echo"; Arguments = "b" ] ];
  C = [ Description = [ Executable = "/bin/false" ] ] ];
Dependencies = { {A, {'b+c.d?%41', C}} };"""


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    path, sites = tmp_path_factory.mktemp("rest"), {"here": {"cpus": 2}}
    with running_portal(path, ["ada", "bob"], sites=sites, admins=["ada"]) as portal, ExitStack() as stack:
        for user in portal.users.values():
            headers = {"Authorization": f"Bearer {user.token}"}
            client = httpx.Client(base_url=f"{portal.url}/api/v1", headers=headers, timeout=90, trust_env=False)
            user.http = stack.enter_context(client)
        yield portal


@pytest.fixture
def ada(portal):
    return portal.users["ada"].http


@pytest.fixture
def bob(portal):
    return portal.users["bob"].http


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def failure(response, status):
    body = ok(response, status)
    assert set(body) == {"error", "kind"}
    return body["error"]


def submit(http, description, **more):
    return ok(http.post("/jobs", json={"description": description, **more}), 201)["id"]


def settled(http, job):
    return until(lambda: (status := ok(http.get(f"/jobs/{job}")))["settled"] and status)


def metrics(portal, http):
    response = http.get(f"{portal.url}/metrics")
    assert response.status_code == 200, response.text
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def test_a_job_through_its_life(portal, ada):
    user = portal.users["ada"]
    text = f"""Executable = "run.sh"; Arguments = "{user.folder}"; JobName = "Life"; StdOutput = "o"; StdError = "e";
        InputSandbox = {{"run.sh", "in.txt"}}; OutputSandbox = {{"big", "out"}};"""
    assert ok(ada.post("/match", json={"description": text}))["sets"][0]["members"] == [{"resource": "here", "cpus": 1}]
    files = [("description", ("job.jdl", text)), ("files", ("run.sh", SCRIPT)), ("files", ("in.txt", "héllo "))]
    job = ok(ada.post("/jobs", data={"hold": "true"}, files=files), 201)["id"]
    url = f"/jobs/{job}"
    assert ok(ada.get(f"{url}/why"))["reason_code"] == "held_by_user"
    assert ok(ada.patch(url, json={"Priority": 7}))["ok"]
    described = jdl.read_job(ok(ada.get(f"{url}/description"))["description"]).description
    assert (described.executable, described.priority) == ("run.sh", 7)
    results = ok(ada.post("/jobs/actions", json={"action": "release", "ids": [9999, job]}))
    assert [result["ok"] for result in results] == [False, True]

    # Half of a euro sign has been printed, and waits for the rest.
    log = until(lambda: (log := ok(ada.get(f"{url}/logs", params={"wait": 30})))["text"] and log)
    assert (log["text"], log["offset"], log["complete"]) == ("héllo ", 7, False)
    assert ok(ada.get(url))["places"][0]["site"] == "here"
    assert [(pilot["site"], pilot["claimed"]) for pilot in ok(ada.get("/pilots"))] == [("here", 1)]
    assert "no output yet" in failure(ada.get(f"{url}/outputs"), 409)
    user.open_gate()
    rest = ""
    while not log["complete"]:
        log = ok(ada.get(f"{url}/logs", params={"offset": log["offset"], "run": log["run"], "wait": 30}))
        rest += log["text"]
    assert (rest, log["state"]) == ("€ end\ufffd", "done")
    assert ok(ada.get(f"{url}/logs", params={"offset": -7}))["text"] == " end\ufffd"
    assert ok(ada.get(f"{url}/logs", params={"stream": "stderr"}))["text"] == "oops\n"
    assert ok(ada.get(f"{url}/logs", params={"offset": 7, "run": 99}))["text"].startswith("héllo")

    outputs = ok(ada.get(f"{url}/outputs"))
    assert {"big", 'out/<b>"é%41.html'} <= {output["name"] for output in outputs}
    for output in outputs:
        download = ada.get(f"{url}/outputs/{quote(output['name'])}")
        assert hashlib.sha256(download.content).hexdigest() == output["sha256"]
        assert download.headers["content-type"] == "application/octet-stream"
        assert download.headers["content-disposition"].startswith("attachment; ")
    (stored,) = (path for path in user.home.folder("jss").glob("outputs/*/*") if path.stat().st_size == 2_500_000)
    stored.write_bytes(b"x" * 2_500_000)
    with pytest.raises(httpx.RemoteProtocolError):
        ada.get(f"{url}/outputs/big")
    assert "lists them" in failure(ada.get(f"{url}/outputs/absent"), 404)
    assert ok(ada.get(f"{url}/events"))[-1]["event"] == "Done"
    assert ok(ada.get(url))["usage"][0]["wall_time"] > 0
    usage = ok(ada.get("/usage", params={"hours": 1}))
    assert len(usage["series"]["here"]) == len(usage["times"])
    assert sum(usage["series"]["here"]) > 0
    assert "already ended" in failure(ada.delete(url), 409)
    assert ok(ada.post("/jobs/actions", json={"action": "purge", "ids": [job]}))[0]["ok"]
    failure(ada.get(url), 404)


def test_a_dag_and_its_oddly_named_members(ada):
    job = ok(ada.post("/jobs?hold=true", content=DAG), 201)["id"]
    odd = f"{job}.b+c.d?%41"
    member = f"/jobs/{quote(odd)}"
    assert jdl.read_job(ok(ada.get(f"{member}/description"))["description"]).description.arguments == "b"
    assert jdl.read(ok(ada.get(f"/jobs/{job}/description"))["description"]).jobs == 3
    ada.post("/jobs/actions", json={"action": "release", "ids": [job]})
    assert settled(ada, job)["counts"] == {"done": 2, "failed": 1}
    graph = ok(ada.get(f"/jobs/{job}/graph"))
    assert graph["nodes"][1] == {"key": "b+c.d?%41", "id": odd, "state": "done"}
    assert graph["edges"] == [{"parents": [0], "children": [1, 2]}]
    cut = ok(ada.get(f"/jobs/{job}/graph?limit=2"))
    assert (len(cut["nodes"]), cut["size"], cut["edges"]) == (2, 3, [{"parents": [0], "children": [1]}])
    page = ok(ada.get(f"/jobs/{job}/members?start=1&limit=1"))
    assert ([each["id"] for each in page["jobs"]], page["next"]) == ([odd], 2)
    assert ok(ada.get(f"{member}/logs"))["text"] == "b\n"
    assert "is a group" in failure(ada.get(f"/jobs/{job}/logs?run=0"), 409)


def test_a_huge_sweep_costs_no_more_to_look_at(ada):
    job = submit(ada, f'{TRUE} JobType = "Parametric"; Parameters = 1000000; Arguments = "_PARAM_";', hold=True)
    graph = ok(ada.get(f"/jobs/{job}/graph"))
    assert (len(graph["nodes"]), graph["size"]) == (500, 1_000_000)
    assert jdl.read(ok(ada.get(f"/jobs/{job}/description"))["description"]).jobs == 1_000_000
    assert '"999999"' in ok(ada.get(f"/jobs/{job}.999999/description"))["description"]
    assert ok(ada.delete(f"/jobs/{job}"))["state"] == "cancelled"


def test_listing_pages_through_a_filter(ada):
    ids = [submit(ada, f'{TRUE} JobName = "Page {n}";', hold=True, request_id=f"page{n}") for n in range(4)]
    assert submit(ada, f'{TRUE} JobName = "Page 0";', hold=True, request_id="page0") == ids[0]
    ada.delete(f"/jobs/{ids[2]}")
    first = ok(ada.get("/jobs?name=page&state=held,running&limit=2"))
    second = ok(ada.get(f"/jobs?name=page&state=held&state=running&limit=2&before={first['next']}"))
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == [ids[3], ids[1], ids[0]]
    assert second["next"] is None
    assert sum(first["counts"].values()) == len(ok(ada.get("/jobs?state=&name=&site=&before=&limit="))["jobs"])


def test_a_check_gives_the_place_of_each_remark(ada):
    def check(text):
        return ok(ada.post("/check", json={"description": text}))

    assert check(TRUE) == {"valid": True, "type": "job", "jobs": 1, "errors": [], "warnings": []}
    wrong = check(f"{TRUE}\n  CPUNumber = ;")
    assert (wrong["valid"], wrong["errors"][0]["line"], wrong["errors"][0]["column"]) == (False, 2, 15)
    (warning,) = check(f'{TRUE}\nInputSandbox = "absent";')["warnings"]
    assert warning["line"] == 2
    assert "absent" in warning["message"]
    assert not check("")["errors"][0]["message"].startswith("<")


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "/jobs", {"json": {"description": "Executable = ;"}}, 422, ":1:14: "),
        ("POST", "/jobs", {"json": {"description": TRUE, "hodl": True}}, 422, "hodl"),
        ("POST", "/jobs", {"content": "{", "headers": {"content-type": "application/json"}}, 422, "JSON"),
        ("POST", "/jobs", {"content": b"\xff"}, 422, "description"),
        ("POST", "/jobs", {"files": {"files": ("a", "b")}}, 422, "description"),
        ("POST", "/jobs", {"content": "x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ("POST", "/jobs", {"json": {"description": f'{TRUE} InputSandbox = "absent";'}}, 422, "absent"),
        ("POST", "/jobs/actions", {"json": {"action": "close", "ids": []}}, 422, "'cancel'"),
        ("PATCH", "/jobs/1", {"json": {}}, 422, "at least 1"),
        ("GET", "/jobs?state=asleep", {}, 422, "waiting, held"),
        ("GET", "/jobs?limit=0", {}, 422, "limit"),
        ("GET", "/usage?hours=nan", {}, 422, "hours"),
        ("GET", "/jobs/0/events", {}, 404, "no job"),
        ("POST", "/check", {"content": "{", "headers": {"content-type": "application/json"}}, 422, "JSON"),
        ("POST", "/reservations", {"json": {"resources": {"here": 1}, "duration": 1, "start": -1}}, 422, "year"),
        ("GET", "/job", {}, 404, "/openapi.json"),
        ("POST", "/reservations", {"json": {"resources": {"here": 99}, "duration": 60}}, 409, "here"),
    ],
)
def test_an_error_says_what_is_wrong(ada, method, path, body, status, words):
    assert words in failure(ada.request(method, path, **body), status)


def test_sites_and_reservations(portal, ada):
    (site,) = ok(ada.get("/sites"))
    assert (site["name"], site["total_cpus"], site["usable"]) == ("here", 2, True)
    reservation = {"resources": {"here": 1}, "start": "2090-01-01T12:00:00+01:00", "duration": 3600, "name": "demo"}
    made = ok(ada.post("/reservations", json=reservation), 201)
    assert (made["resources"], made["end"]) == ({"here": 1}, "2090-01-01T12:00:00Z")
    assert made in ok(ada.get("/reservations"))["reservations"]
    assert ok(ada.delete(f"/reservations/{quote(made['id'])}"))["state"] == "cancelled"


def test_whatever_creates_something_is_safe_to_repeat(portal, ada):
    def twice(path, status, **body):
        return [ok(ada.post(path, json={**body, "request_id": "again"}), status) for _ in range(2)]

    first, second = twice("/reservations", 201, resources={"here": 1}, duration=60)
    other, _ = twice("/reservations", 201, resources={"here": 1}, duration=90)
    assert first["id"] == second["id"] != other["id"]
    for made in (first, other):
        ok(ada.delete(f"/reservations/{quote(made['id'])}"))

    lost, kept = twice("/tokens", 201, name="twice")
    assert [each["id"] for each in ok(ada.get("/tokens")) if each["name"] == "twice"] == [kept["id"]]
    answers = (ada.get("/me", headers={"Authorization": f"Bearer {each['token']}"}) for each in (lost, kept))
    assert [each.status_code for each in answers] == [401, 200]
    ada.delete(f"/tokens/{kept['id']}")

    job = submit(ada, 'Executable = "/bin/false";')
    for _ in range(2):
        settled(ada, job)
        ok(ada.post("/jobs/actions", json={"action": "resubmit", "ids": [job], "request_id": "again"}))
    settled(ada, job)
    assert [each["event"] for each in ok(ada.get(f"/jobs/{job}/events"))].count("Done") == 2


def test_a_revoked_token_opens_nothing(ada):
    made = ok(ada.post("/tokens", json={"name": "a script"}), 201)
    headers = {"Authorization": f"Bearer {made.pop('token')}"}
    assert ok(ada.get("/me", headers=headers)) == {"name": "ada", "admin": True}
    assert made in ok(ada.get("/tokens"))
    assert ada.delete(f"/tokens/{made['id']}").status_code == 204
    assert "revoked" in failure(ada.get("/me", headers=headers), 401)


def operations(portal):
    document = httpx.get(f"{portal.url}/openapi.json", trust_env=False).json()
    found = {(verb.upper(), path): each for path, verbs in document["paths"].items() for verb, each in verbs.items()}
    assert len(found) > 20
    return document, found


def test_every_operation_is_typed_and_needs_a_token(portal, ada):
    document, found = operations(portal)
    ((scheme, details),) = document["components"]["securitySchemes"].items()
    assert details["scheme"] == "bearer"
    assert len({each["operationId"] for each in found.values()}) == len(found)
    for (method, path), operation in found.items():
        assert operation["security"] == [{scheme: []}], path
        status, success = min(operation["responses"].items())
        assert status == "204" or all(each["schema"] for each in success["content"].values()), path
        url = portal.url + path.format(id=1, name="x")
        failure(ada.request(method, url, headers={"Authorization": ""}), 401)


ANSWER_KEYS = {
    "get_job": """id uri name type state settled reason reason_code exit_code attempts sites retry_at submitted_at
        started_at ended_at counts places site host cpus ranks usage attempt wall_time cpu_time peak_memory
        parameters""",
    "explain_job": """id state reason reason_code retry_at advice clauses text admits at_least suggestion
        sites site matches note causes count exit_code last_line members parameters stderr_tail""",
    "match_description": """sets rank mpi members resource cpus obstacle clauses text admits at_least suggestion
        verdicts objection usable""",
    "get_graph": "nodes key id state edges parents children size",
    "cancel_job": "id ok state message",
    "list_pilots": "id site state host cpus claimed native_id note memory gpus queue claimed_memory claimed_gpus",
    "list_replicas": "replicas lfn url storage size sha256 owner note next",
    "list_tokens": "id name created_at",
}


def test_a_new_field_of_a_message_does_not_reach_the_api_unnoticed(portal, ada):
    """Such a field is to be listed here, or in `answers._PRIVATE_KEYS`."""
    document, found = operations(portal)
    schemas = document["components"]["schemas"]

    def keys(schema):
        for name in re.findall(r"#/components/schemas/(\w+)", str(schema)):
            yield from schemas[name].get("properties", ())
            yield from keys(schemas[name])

    answers = {each["operationId"]: each["responses"].get("200") for each in found.values()}
    for operation, expected in ANSWER_KEYS.items():
        assert set(keys(answers[operation])) == set(expected.split()), operation
    job = ok(ada.get(f"/jobs/{submit(ada, TRUE, hold=True)}"))
    assert set(job) == set(schemas["JobStatus"]["required"])
    assert (job["type"], job["counts"], job["places"]) == ("job", None, [])


def test_a_second_user_reaches_nothing_of_the_first(portal, ada, bob):
    user, secret = portal.users["ada"], "s3cr3t"
    text = (
        f'Executable = "/bin/echo"; Arguments = "{secret}"; JobName = "{secret}"; StdOutput = "o"; OutputSandbox = "o";'
    )
    jobs = [settled(ada, submit(ada, text)), settled(ada, submit(ada, text, hold=True))]
    reservation = {"resources": {"here": 1}, "start": time.time() + 1e6, "duration": 60, "name": secret}
    user.client.replicas.add(f"/{secret}", f"https://localhost/{secret}")
    theirs = {
        "jobs": [job[key] for job in jobs for key in ("id", "uri")],
        "tokens": [ok(ada.post("/tokens", json={"name": secret}), 201)["id"]],
        "reservations": [ok(ada.post("/reservations", json=reservation), 201)["id"]],
    }
    views = ["/jobs", "/tokens", "/reservations", "/replicas"]
    before = [ada.get(view).text for view in views]
    assert all(secret in text for text in before)

    for method, path in operations(portal)[1]:
        if "{id}" in path:
            for name in theirs[path.split("/")[3]]:
                url = portal.url + path.format(id=quote(name, safe=""), name="o")
                response = bob.request(method, url, json={"Priority": 9} if method == "PATCH" else None)
                assert response.status_code in (404, 409), (method, url)
                assert secret not in response.text
        elif method == "GET":
            response = bob.get(portal.url + path)
            assert response.status_code == 200
            assert secret not in response.text
            assert '"ada"' not in response.text
        else:  # These name nothing that exists, but for the last.
            assert path.removeprefix("/api/v1/") in ("tokens", "check", "match", "jobs", "reservations", "jobs/actions")
    for action in ("cancel", "hold", "release", "suspend", "resume", "resubmit", "purge"):
        results = ok(bob.post("/jobs/actions", json={"action": action, "ids": theirs["jobs"]}))
        assert {(result["ok"], result["state"]) for result in results} == {(False, None)}
    assert (ok(bob.get("/pilots")), ok(bob.get("/usage"))["series"]) == ([], {})
    assert [ada.get(view).text for view in views] == before


def test_metrics_outlast_a_dead_agent(portal, ada, bob):
    def values(samples, name, *labels):
        return {tuple(map(each.labels.get, labels)): each.value for each in samples if each.name == name}

    job = settled(ada, submit(ada, TRUE))["id"]
    assert values(metrics(portal, bob), "muster_agent_up", "user") == {("bob",): 1}
    portal.users["bob"].cli("down")
    try:
        samples = metrics(portal, ada)
        assert "muster up" in failure(bob.get("/jobs"), 503)
        assert ok(bob.post("/check", json={"description": TRUE}))["valid"]
    finally:
        portal.users["bob"].cli("up")
    assert values(samples, "muster_agent_up", "user") == {("ada",): 1, ("bob",): 0}
    counts = ok(ada.get("/jobs"))["counts"]
    assert values(samples, "muster_jobs", "user", "state") == {("ada", state): n for state, n in counts.items()}
    assert values(samples, "muster_pilot_cpus", "user", "site") == {("ada", "here"): 2}
    requests = values(samples, "muster_portal_requests_total", "route", "method", "code")
    assert requests["/api/v1/jobs/{id}", "GET", "200"] >= 1
    assert not any(route.endswith(f"/{job}") for route, *_ in requests)
    total = sum(count for (route, *_), count in requests.items() if route == "/api/v1/jobs")
    assert values(samples, "muster_portal_request_seconds_bucket", "route", "le")["/api/v1/jobs", "+Inf"] == total
    until(lambda: bob.get("/jobs").is_success)


def test_links_folders_and_odd_names_are_listed_and_files_among_them_downloaded(ada):
    script = r"""#!/bin/bash
        mkdir -p out/empty out/d; cd out; echo real > d/f; chmod 640 d/f; touch -d @1000000000 d/f
        ln -s d/f best; ln -s d latest; ln -s /etc/passwd outside; ln -s gone dangling
        echo latin > $'caf\xe9'; echo utf > café; echo one > a; echo two > $'a\n'; echo three > $'a\nb'"""
    text = 'Executable = "s"; InputSandbox = "s"; OutputSandbox = "out";'
    job = ok(ada.post("/jobs", files=[("description", ("job.jdl", text)), ("files", ("s", script))]), 201)["id"]
    until(lambda: ok(ada.get(f"/jobs/{job}"))["state"] == "done")
    listed = {each["name"].removeprefix("out/"): each for each in ok(ada.get(f"/jobs/{job}/outputs"))}
    answers = {name: ada.get(f"/jobs/{job}/outputs/out/{quote(name)}") for name in listed}
    files = {name: answer.text.strip() for name, answer in answers.items() if listed[name]["kind"] == "file"}
    latin = "caf\U0010ffe9"
    assert files == {
        "d/f": "real",
        "best": "real",
        latin: "latin",
        "café": "utf",
        "a": "one",
        "a\n": "two",
        "a\nb": "three",
    }
    assert answers[latin].headers["content-disposition"].endswith("caf%25E9")
    assert [listed["best"][key] for key in ("link", "size", "mode", "mtime")] == ["d/f", 5, 0o640, 1e9]
    others = {name: (listed[name]["kind"], listed[name]["link"]) for name in listed.keys() - files}
    links = {"latest": ("link", "d"), "outside": ("link", "/etc/passwd"), "dangling": ("link", "gone")}
    assert others == links | {"empty/": ("folder", None)}
    assert all("only files can be downloaded" in failure(answers[name], 409) for name in others)


def test_an_upload_keeps_the_bytes_of_its_name_and_gets_no_mode_of_the_portals(ada):
    script = b"#!/bin/sh\ntouch new; stat -c %a new in/*; cat in/caf$(printf '\\351') in/caf\xc3\xa9"
    parts = [(b"description", b"job.jdl", b'Executable = "s"; InputSandbox = {"s", "in"};'), (b"files", b"s", script)]
    parts += [(b"files", b"in/caf\xe9", b"latin "), (b"files", "in/café".encode(), b"utf")]
    form = b'--b\r\nContent-Disposition: form-data; name="%s"; filename="%s"\r\n\r\n%s\r\n'
    body, headers = (
        b"".join(form % part for part in parts) + b"--b--",
        {"Content-Type": "multipart/form-data; boundary=b"},
    )
    job, again = (ok(ada.post("/jobs?request_id=up", content=body, headers=headers), 201)["id"] for _ in range(2))
    until(lambda: ok(ada.get(f"/jobs/{job}"))["state"] == "done")
    usual, *modes, text = ok(ada.get(f"/jobs/{job}/logs"))["text"].split("\n")
    assert (again, modes, text) == (job, [usual, usual], "latin utf")

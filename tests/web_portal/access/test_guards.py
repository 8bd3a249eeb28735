"""Logging in, and what every request must pass. No agent is needed."""

import asyncio
import re
import threading

import httpx
import pytest
from msgspec.structs import replace

from muster.errors import ConfigError
from muster_portal.access import certificates, passwords, sessions
from muster_portal.access.accounts import Account
from muster_portal.access.guards import BODY_LIMIT
from muster_portal.agents import AgentPool
from muster_portal.app import create_app
from muster_portal.portal import Portal

URL = "https://localhost:8443"
PASSWORD = "correct horse"
HASH = passwords.hashed(PASSWORD)


class Browser:
    def __init__(self, app, address="127.0.0.1"):
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(address, 1)), base_url=URL)

    def __call__(self, method, path, **how):
        return asyncio.run(self.http.request(method, path, **how))

    def log_in(self, name="ada", password=PASSWORD):
        csrf = re.search(r'name="csrf" value="(\w+)"', self("GET", "/login").text)[1]
        return self("POST", "/login", data={"name": name, "password": password, "csrf": csrf})

    def is_in(self):
        return self("GET", "/api/v1/tokens").status_code == 200


@pytest.fixture(scope="module")
def shared_app(tmp_path_factory):
    return create_app(Portal(tmp_path_factory.mktemp("portal"), URL))


@pytest.fixture
def portal(shared_app, tmp_path):
    portal = shared_app.state.portal = Portal(tmp_path / "portal", URL, upload_limit=2 * BODY_LIMIT)
    for name in ("ada", "bob"):
        portal.accounts.save(Account(name, password_hash=HASH))
    return portal


@pytest.fixture
def browser(shared_app, portal):
    return Browser(shared_app)


def test_a_session_is_a_guarded_cookie_and_unsafe_requests_need_its_token(portal, browser):
    assert browser("POST", "/login", data={"name": "ada", "password": PASSWORD, "csrf": ""}).status_code == 403
    assert "wrong" in browser.log_in(password="another").headers["location"]
    assert not browser.is_in()
    cookie = browser.log_in().headers["set-cookie"]
    assert cookie.startswith("__Host-")
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
    secret = cookie.split(";")[0].partition("=")[2]
    csrf = {"X-CSRF-Token": portal.sessions.find(secret, 0).csrf}
    for headers in ({}, {"X-CSRF-Token": "wrong"}, csrf | {"Origin": "https://localhost:9"}):
        assert browser("POST", "/api/v1/tokens", json={"name": "a"}, headers=headers).status_code == 403
        assert browser("POST", "/logout", headers=headers).status_code == 403
    assert browser("POST", "/api/v1/tokens", json={"name": "a"}, headers=csrf | {"Origin": URL}).status_code == 201
    browser("POST", "/logout", data={"csrf": csrf["X-CSRF-Token"]})
    assert portal.sessions.find(secret, 0) is None


def test_a_session_ends_with_time_a_new_password_or_its_account(portal):
    ada = portal.accounts.get("ada")
    secret = portal.sessions.open(ada, 0)
    assert portal.sessions.find(secret, sessions.LIFETIME - 1).account == ada
    assert not portal.sessions.find(secret, sessions.LIFETIME)
    for successor in (replace(ada, password_hash="another"), Account("ada", password_hash=HASH)):
        portal.accounts.save(successor)
        assert not portal.sessions.find(secret, 0)


def test_a_link_works_once_and_briefly(portal):
    ada, found = portal.accounts.get("ada"), portal.sessions
    code = found.create_link_code(ada, 0)
    assert (found.redeem(code, 1), found.redeem(code, 1)) == (ada, None)
    assert found.redeem(found.create_link_code(ada, 0), sessions.LINK_LIFETIME) is None


def test_secrets_are_kept_hashed_and_private(portal, browser):
    ada, bob = portal.accounts
    secret = portal.accounts.create_token(ada, "laptop")
    portal.accounts.identity(ada)
    assert ada.password_hash.startswith("$argon2id$")
    for path in portal.folder.rglob("*"):
        assert not path.stat().st_mode & 0o077
        assert secret[-20:] not in str(path) + (path.read_text() if path.is_file() else "")
    assert portal.accounts.of_token(secret) == ada
    for wrong in (secret.replace("ada", "bob", 1), secret[:-1], "", "muster.../ada.x"):
        assert portal.accounts.of_token(wrong) is None
    assert portal.accounts.tokens(bob) == []


def test_guessing_is_limited_by_account_and_by_address(shared_app, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(passwords, "FAILURES_BY_ACCOUNT", 2)
    monkeypatch.setattr(passwords, "FAILURES_BY_ADDRESS", 3)
    portal = shared_app.state.portal = Portal(tmp_path, URL)
    for name in ("ada", "bob"):
        portal.accounts.save(Account(name, password_hash=HASH))
    here, there = Browser(shared_app), Browser(shared_app, "127.0.0.2")
    here.log_in("ada", "guess one")
    here.log_in("ada", "guess two")
    assert "too+many" in there.log_in("ada").headers["location"]
    here.log_in(PASSWORD, "ada")
    assert "too+many" in here.log_in("bob").headers["location"]
    assert there.log_in("bob").headers["location"] == "/"
    assert "failed login as ada" in caplog.text
    assert "guess" not in caplog.text and PASSWORD not in caplog.text


def test_a_limit_lifts_as_failures_age():
    limit = passwords.FailureLimit(2)
    limit.fail("a", 0)
    limit.fail("a", 10)
    assert [limit.wait("a", 20), limit.wait("b", 20), limit.wait("a", passwords.WINDOW)] == [
        passwords.WINDOW - 20,
        0,
        0,
    ]


def test_every_answer_has_the_policy_and_other_hosts_are_refused(browser):
    refused = browser("GET", "/login", headers={"Host": "elsewhere.invalid:8443"})
    assert (refused.status_code, refused.json()["kind"]) == (403, "Forbidden")
    for answer in (refused, *(browser("GET", path) for path in ("/login", "/none", "/api/v1/jobs"))):
        assert "script-src 'self';" in answer.headers["content-security-policy"]
        assert answer.headers["x-content-type-options"] == "nosniff"


def test_bodies_are_capped_before_they_are_read(portal, browser):
    token = {"Authorization": f"Bearer {portal.accounts.create_token(portal.accounts.get('ada'), 'a')}"}
    sent = []

    async def endless():
        while True:
            sent.append(1 << 20)
            yield b" " * (1 << 20)

    declared = token | {"Content-Length": str(BODY_LIMIT + 1)}
    assert browser("POST", "/api/v1/check", content=endless(), headers=declared).status_code == 413
    assert not sent
    assert browser("POST", "/api/v1/check", content=endless(), headers=token).status_code == 413
    assert sum(sent) == BODY_LIMIT + (1 << 20)
    form = {"data": {"description": 'Executable = "a";'}, "files": {"files": ("a", bytes(BODY_LIMIT + 1))}}
    assert browser("POST", "/api/v1/jobs", **form).status_code == 413
    assert "tied to no agent" in browser("POST", "/api/v1/jobs", headers=token, **form).json()["error"]


def test_a_slow_call_is_awaited_while_its_agent_answers(monkeypatch):
    monkeypatch.setattr("muster_portal.agents._PROBE_AFTER", 0.001)
    probes = threading.Semaphore(0)

    class Answering:
        def ask(self, request, timeout):
            probes.release()

    pool = AgentPool(Answering())
    assert asyncio.run(pool.call(lambda client: [probes.acquire(timeout=30) for _ in range(3)])) == [True] * 3


def test_a_subject_may_be_written_in_either_form():
    assert certificates.subject("/O=Lab, Inc./CN=host/a.invalid") == r"CN=host/a.invalid,O=Lab\, Inc."
    assert certificates.subject("CN=Ada,O=Lab") == "CN=Ada,O=Lab"
    for wrong in ("Ada", "", "/"):
        with pytest.raises(ConfigError, match=r"not an X\.509 subject"):
            certificates.subject(wrong)


@pytest.mark.parametrize(("cookie", "page"), [(None, "/jobs/7.B"), ("%2F%2Felsewhere.example", "/")])
def test_logging_in_leads_to_the_page_that_was_asked_for_and_never_to_another_site(browser, cookie, page):
    assert browser("GET", "/jobs/7.B").headers["location"] == "/login"
    for each in browser.http.cookies.jar:
        each.value = cookie or each.value
    assert browser.log_in().headers["location"] == page

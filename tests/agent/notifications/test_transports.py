"""One report to one real target of each kind."""

import json

import pytest

from muster.config.settings import NotifyConfig, parse_config
from muster.errors import ConfigError
from muster.messages.agent import JobStatus
from muster.states import State
from muster_agent.notifications.transports import Report, Undelivered, send
from muster_testbed.grid import until
from tests.support.harness import alive
from tests.support.listeners import Hook, Mailbox, listening

NAME = "$(touch run); `touch run`\r\nBcc: é"
HELD = JobStatus("7", "uri", NAME, State.HELD, "no pilot came", "trials_exhausted", None, 0, [], None, "", None, None)


@pytest.fixture
def report(tmp_path):
    return Report("abc", "2031-05-17T12:00:00Z", HELD, tmp_path)


def test_a_command_gets_the_jobs_text_as_data(report):
    send('cat > json; printf %s "$MUSTER_JOB_NAME" > name; echo "$MUSTER_QUESTION" > question', report, NotifyConfig())
    assert (
        json.loads((report.home / "json").read_text())["name"] == NAME == (report.home / "name").read_bytes().decode()
    )
    asked = "trials used up: cancel or release? `muster cancel 7` or `muster release 7`\n"
    assert (report.home / "question").read_text() == asked and not (report.home / "run").exists()


def test_a_command_that_fails_or_hangs(report):
    with pytest.raises(Undelivered, match="code 3: no luck"):
        send("echo first; echo no luck >&2; exit 3", report, NotifyConfig())
    with pytest.raises(Undelivered, match="ended after 2 s"):
        send("sleep 600 & echo $! > pid; wait", report, NotifyConfig(timeout=2))
    until(lambda: not alive(int((report.home / "pid").read_text())))


def test_a_webhook_logs_in_follows_no_redirect_and_has_a_time_limit(report):
    with listening(Hook) as hook:
        send(f"http://ada:p%40ss@{hook.address}/in?x=1", report, NotifyConfig())
        for status in ("302", "307", "500"):
            with pytest.raises(Undelivered, match=f"answered {status}"):
                send(f"http://{hook.address}/{status}", report, NotifyConfig())
        assert [path for path, _, _ in hook.heard] == ["/in?x=1", "/302", "/307", "/500"]
        with pytest.raises(Undelivered, match="timed out"):
            send(f"http://{hook.address}/slow", report, NotifyConfig(timeout=0.1))
    _, headers, body = hook.heard[0]
    assert (headers["Authorization"], headers["Idempotency-Key"]) == ("Basic YWRhOnBAc3M=", "abc")
    assert (body["notification_id"], body["question"]["release"]) == ("abc", "muster release 7")


def test_a_webhook_goes_through_the_environments_proxy(report, monkeypatch):
    with listening(Hook) as proxy, listening(Hook) as hook:
        url = f"http://{hook.address}/secret"
        for name, value in {"http_proxy": proxy.address, "all_proxy": "socks5://127.0.0.1:1", "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        send(url, report, NotifyConfig())
        monkeypatch.setenv("http_proxy", f"socks5://{proxy.address}")
        with pytest.raises(Undelivered, match="not the URL of an http or https proxy"):
            send(url, report, NotifyConfig())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        send(url, report, NotifyConfig())
    assert [[path for path, _, _ in each.heard] for each in (proxy, hook)] == [[url], ["/secret"]]
    with pytest.raises(Undelivered, match="Connection refused"):
        send(url, report, NotifyConfig())


def test_mail_by_smtp(report):
    with listening(Mailbox) as box:
        send("mailto:ada@example.org?on=failure", report, NotifyConfig(smtp=box.address))
        with pytest.raises(Undelivered, match="no such user"):
            send("mailto:unknown@example.org", report, NotifyConfig(smtp=box.address))
        with pytest.raises(Undelivered, match="STARTTLS"):
            send("mailto:ada@example.org", report, NotifyConfig(smtp=box.address, security="starttls"))
    (mail,) = box.heard
    assert mail["To"] == "ada@example.org" and "Bcc" not in mail
    assert mail["Subject"].endswith("é): held, trials used up: cancel or release?")
    assert "muster cancel 7" in mail.get_content() and "muster release 7" in mail.get_content()


def test_mail_by_sendmail(report):
    (program := report.home / "sendmail").write_text('#!/bin/sh\necho "$@" > got; cat >> got\n')
    program.chmod(0o755)
    send("mailto:ada", report, NotifyConfig(sendmail=str(program), sender="me@example.org"))
    assert (report.home / "got").read_text().startswith("-i ada\nFrom: me@example.org\nTo: ada\n")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"smtp": "smtp://x"}, "HOST:PORT"),
        ({"smtp": "x", "sendmail": "y"}, "not both"),
        ({"security": "tls"}, "name it with `smtp`"),
        ({"smtp": "x", "user": "ada"}, "or neither"),
        ({"smtp": "x", "user": "ada", "password_file": "p"}, "in the clear"),
    ],
)
def test_settings_that_make_no_sense(settings, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        parse_config({"notify": settings}, tmp_path)

"""After a job that used every kind of secret, none is found where it should not be."""

import json
import re

import pytest

from muster.security.keys import key_pair
from tests.support.harness import AWAIT_GATE, free_port
from tests.support.servers import make_token

PASSWORD = "hunter2-of-the-url"


@pytest.mark.filterwarnings("ignore:.*has a password in a URL")
def test_secrets_stay_in_files_that_only_their_owner_can_read(user):
    make_token(token := user.folder / "token", 7200)
    nowhere = f"http://me:{PASSWORD}@127.0.0.1:{free_port()}"
    job = user.submit_script(
        f'env > "$SHARED/draft"; mv "$SHARED/draft" "$SHARED/environment"; {AWAIT_GATE}; echo done > out',
        f'TokenFile = "{token}"; OutputSandbox = "out"; OutputSandboxDestURI = "{nowhere}/out";',
    )
    seen = {"the job's environment": "\n".join(user.lines("environment", 1)), "commands": str(user.processes())}
    (ticket,) = user.home.path.glob("work/*/ticket")
    secrets = [PASSWORD, token.read_text().strip(), json.loads(ticket.read_text())["token"]]
    secrets.append(key_pair(user.home.key_file).secret)
    secrets += re.findall(r"PRIVATE KEY-----\n(.+)", (user.home.path / "jss/pilots.pem").read_text())
    holders = [path for path in user.home.path.rglob("*") if path.is_file() and holds(path, secrets)]
    assert len(holders) >= 4 and [path for path in holders if path.stat().st_mode & 0o077] == []
    user.open_gate()
    status = user.finish(job)
    assert "me:***@" in status.reason
    seen |= {"status": repr(status), "events": repr(user.client.events(job)), "why": user.cli("why", job).stdout}
    logs = [path for path in user.home.path.rglob("*log*") if path.is_file()]
    seen |= {str(path): path.read_text() for path in logs}
    assert len(logs) >= 3 and [(where, each) for where, text in seen.items() for each in secrets if each in text] == []


def holds(path, secrets):
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return False
    return any(each.encode() in content for each in secrets)

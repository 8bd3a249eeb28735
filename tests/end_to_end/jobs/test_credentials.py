"""Jobs that carry a proxy or a token."""

import shlex
import sys
import time

import pytest

import muster
from jss.credentials import renewal
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, ROOT
from tests.support.servers import make_proxy, make_token

MAKERS = {"X509UserProxy": make_proxy, "TokenFile": make_token}
VARIABLES = {"X509UserProxy": "X509_USER_PROXY", "TokenFile": "BEARER_TOKEN_FILE"}


@pytest.mark.parametrize("attribute", MAKERS)
def test_a_job_outlives_its_first_credential_and_reads_the_renewed_one(user, attribute):
    make, path, kind = MAKERS[attribute], user.folder / "credential", "token" if attribute == "TokenFile" else "proxy"
    target = "pathlib.Path(os.environ['MUSTER_CREDENTIAL'])"
    code = f"import os, pathlib, tests.support.servers; tests.support.servers.{make.__name__}({target}, 3600)"
    renew = f"cd {ROOT}; {sys.executable} -c {shlex.quote(code)}"
    user.configure({"local": {"cpus": 1}}, credentials={"renew": renew, "margin": 2})
    user.cli("run", "--", "true")
    make(path, 7)
    first = path.read_bytes()
    copy = f'cp "${VARIABLES[attribute]}"'
    job = user.submit_script(
        f'{copy} first; stat -c %a "${VARIABLES[attribute]}"; {AWAIT_GATE};'
        f"while {copy} last; cmp -s first last; do sleep 0.1; done",
        f'{attribute} = "{path}"; OutputSandbox = {{"first", "last"}};',
    )
    until(lambda: time.time() > renewal.expiry(kind, first)[1])
    user.open_gate()
    assert user.finish(job).state == "done" and user.client.logs(job) == b"600\n"
    assert [each.read_bytes() for each in user.client.output(job, user.folder)] == [first, path.read_bytes()]
    assert not list(user.home.path.glob(f"work/*/jobs/*.{VARIABLES[attribute]}"))


def test_when_renewal_fails_waiting_jobs_are_held_and_running_ones_go_on(user):
    user.configure({"local": {"cpus": 1}}, credentials={"renew": "echo 'the issuer is down' >&2; false"})
    path = user.folder / "token"
    make_token(path, 3600)
    running, waiting = (user.submit_script(AWAIT_GATE, f'TokenFile = "{path}";') for _ in range(2))
    user.await_state(running, "running")
    make_token(path, -1)
    status = user.finish(waiting)
    assert (status.state, status.reason_code) == ("held", "credential")
    assert "cannot be renewed" in status.reason and "the issuer is down" in status.reason
    make_token(path, 3600)
    user.open_gate()
    user.client.release(waiting)
    assert [job.state for job in user.client.wait([running, waiting], timeout=60)] == ["done", "done"]


def test_a_job_never_starts_with_an_expired_or_absent_credential(user):
    path = user.folder / "proxy"
    with pytest.raises(muster.InvalidJob, match="does not exist"):
        user.submit_script("true", f'X509UserProxy = "{path}";')
    make_proxy(path, -1)
    status = user.finish(user.submit_script('touch "$SHARED/ran"', f'X509UserProxy = "{path}";'))
    assert status.state == "held" and "no way to renew it is set" in status.reason
    assert not (user.folder / "ran").exists()


def test_a_slip_in_the_settings_or_a_half_written_file_holds_nothing(user):
    path = user.folder / "token"
    make_token(path, 3600)
    whole = path.read_bytes()
    script = f'{AWAIT_GATE}; cat "$BEARER_TOKEN_FILE"'
    first, _, last = (user.submit_script(script, f'TokenFile = "{path}";') for _ in range(3))
    user.await_state(first, "running")
    path.write_bytes(whole[:20])
    user.home.config_file.write_text("[oops")
    user.open_gate()
    assert user.finish(last).state == "done" and user.client.logs(last) == whole

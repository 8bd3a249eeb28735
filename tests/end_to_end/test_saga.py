"""Scripts in the manner of radical.saga, against real daemons: through the agent, and through BES."""

import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import muster.saga as rs
from muster_testbed.grid import until
from tests.support.bes_endpoint import other_endpoint
from tests.support.bes_trees import LATIN, described, make_tree
from tests.support.harness import ROOT, require_mpi
from tests.support.portal import running_portal
from tests.support.servers import PEM, certify

pytestmark = pytest.mark.xdist_group("saga")


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    """Its user trusts it, as files are staged at loopback URLs."""
    with running_portal(
        tmp_path_factory.mktemp("saga"), ["ada"], sites={"local": {"cpus": 2}}, trusted=["ada"]
    ) as portal:
        yield portal


@pytest.fixture
def ada(portal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUSTER_HOME", str(portal.users["ada"].home.path))
    return portal.users["ada"]


def session_of(password):
    context = rs.Context("UserPass")
    context.user_id, context.user_pass = "ada", password
    session = rs.Session()
    session.add_context(context)
    return session


@pytest.fixture
def other(tmp_path_factory):
    with other_endpoint(tmp_path_factory.mktemp("other")) as endpoint:
        yield endpoint


@pytest.fixture(params=["agent", "bes"])
def js(request, portal, ada):
    url = f"bes+{portal.url}/bes?staging=https://127.0.0.1" if request.param == "bes" else f"muster://{ada.home.path}"
    if request.param == "other":
        url = f"bes+{request.getfixturevalue('other').url}"
    before = set(threading.enumerate())
    with rs.job.Service(url, session=session_of(ada.password)) as service:
        yield service
    assert "saga-callbacks" not in [thread.name for thread in threading.enumerate()]
    until(lambda: "staging" not in [thread.name for thread in set(threading.enumerate()) - before])


agent_only = pytest.mark.parametrize("js", ["agent"], indirect=True)
everywhere = pytest.mark.parametrize("js", ["agent", "bes", "other"], indirect=True)


def create(js, executable, **attributes):
    jd = rs.job.Description()
    jd.from_dict({"executable": executable, **attributes})
    return js.create_job(jd)


def run(js, executable, **attributes):
    job = create(js, executable, **attributes)
    job.run()
    return job


def gated():
    return f"until [ -e {Path.cwd()}/gate ]; do sleep 0.1; done"


class Recorder(rs.Callback):
    def __init__(self):
        self.states = []

    def cb(self, obj, key, val):
        assert key == rs.STATE
        assert threading.current_thread() is not threading.main_thread()
        self.states.append(val)
        return True


def test_a_job_from_its_description_to_its_output(js, tmp_path):
    (tmp_path / "work").mkdir()
    jd = rs.job.Description()
    jd.Executable = "/bin/echo"
    jd.arguments = ["$GREETING", "'a  b'", 3, "$EARLIER _PARAM_", "| tr a-z A-Z"]
    jd.environment = {"GREETING": 'say "hi"'}
    jd.pre_exec, jd.post_exec = ["EARLIER=yes", "echo before"], ["echo after"]
    jd.set_attribute(rs.job.WORKING_DIRECTORY, tmp_path / "work")
    jd.output, jd.error, jd.wall_time_limit = "job.out", "job.err", 1
    job, recorder, once = js.create_job(jd), Recorder(), []
    job.add_callback(rs.STATE, lambda *_: 1 / 0)
    job.add_callback(rs.STATE, recorder)
    job.add_callback("state", lambda job, metric, value: once.append(value))
    assert (job.id, job.state, job.exit_code) == (None, rs.job.NEW, None)

    job.run()
    assert job.wait() is True
    assert (job.state, job.exit_code, job.ExitCode) == (rs.DONE, 0, 0), job.log
    assert recorder.states == ["Pending", "Running", "Done"]
    assert once == ["Pending"]
    assert Path("work/job.out").read_text() == job.get_stdout_string() == 'SAY "HI" A  B 3 YES _PARAM_\n'
    assert Path("work/job.err").read_text() == job.stderr == "before\nafter\n"
    assert job.created <= job.started <= job.finished
    assert job.id in js.list()
    with pytest.raises(rs.IncorrectState, match="run already"):
        job.run()


@everywhere
def test_files_go_and_come_and_are_appended(js, tmp_path):
    Path("data").mkdir()
    for name, text in {"a": "1\n", "b": "2\n", "data/c": "3\n", "log": "old\n", "go.sh": "cat - d/c > sum"}.items():
        Path(name).write_text(text)
    directives = ["a > in/x", f"file://localhost{tmp_path}/b >> in/x", "data > d", "got/total < sum", "log << sum"]
    directives += ["back < d", f"far < {tmp_path}/a", "a >> in/x"]
    job = run(js, "./go.sh", file_transfer=directives, input="in/x")
    job.wait()
    assert job.state == rs.DONE, job.log
    assert js.get_job(job.id).state == rs.DONE
    texts = [Path(name).read_text() for name in ("got/total", "log", "back/c", "far", "a")]
    assert texts == ["1\n2\n1\n3\n", "old\n1\n2\n1\n3\n", "3\n", "1\n", "1\n"]
    with pytest.raises(rs.BadParameter, match="does not exist"):
        run(js, "true", file_transfer="absent > x")


@everywhere
def test_a_tree_goes_there_and_comes_back_as_it_was(js, tmp_path):
    before = described(make_tree(tmp_path / "tree"))
    if js.url.scheme == "bes+http" and "staging" not in js.url.query:  # There, links come back as copies.
        for name in ("best", "latest", "dangling"):
            (tmp_path / "tree" / name).unlink()
            del before[name]
    Path(LATIN).mkdir()
    job = run(js, "cp -a in out", file_transfer=["tree > in", f"{LATIN}/back < out", "run < out/sub/deep/run"])
    job.wait()
    assert job.state == rs.DONE, job.log
    assert (described(tmp_path / LATIN / "back"), described(tmp_path)["run"]) == (before, before["sub/deep/run"])
    with pytest.raises(rs.BadParameter, match=r"caf\\xe9 is not UTF-8"):
        create(js, "true", file_transfer=f"{LATIN} > in")


@everywhere
def test_no_file_that_was_written_meanwhile_is_lost(js):
    for name in ("old", "asked", "out"):
        Path(name).write_text("old")
    directives = ["old < f", "asked < f", "/dev/null < f"]
    job = run(js, f"{gated()}; echo job | tee f", output="out", file_transfer=directives)
    for name in ("asked", "out", "gate"):
        Path(name).write_text("edit")
    with pytest.warns(UserWarning, match="was written after the job was submitted") as warned:
        job.wait()
    assert (job.state, job.stdout, len(warned)) == (rs.DONE, "job\n", 2)
    texts = {re.sub(r"-[0-9a-f]+$", "", path.name): path.read_text() for path in Path().iterdir()}
    edits = dict.fromkeys(("gate", "out", "asked.muster-before"), "edit")
    assert texts == edits | dict.fromkeys(("old", "asked", "out.muster"), "job\n")


@everywhere
@pytest.mark.parametrize("script", ["true", "ln -s nowhere f"])
def test_a_job_whose_output_cannot_arrive_fails(js, script):
    job = run(js, script, file_transfer="result < f")
    job.wait()
    assert job.state == rs.FAILED
    assert re.search(r"\bf\b", job.get_exception().message)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("js", ["other"], indirect=True)
def test_another_endpoint_gets_the_inputs_as_submitted_and_its_failures_are_seen(js, other):
    other.may_start.clear()
    other.tells_exit_codes, jobs = False, []
    for number in "03":
        Path("p").write_text(number)
        jobs.append(run(js, "cp p q; exit $(cat p)", file_transfer=["p > p", f"r{number} < q"]))
    jobs.append(run(js, "echo kept > q", file_transfer="p/below < q"))
    other.may_start.set()
    assert [(job.wait() and job.state, job.exit_code) for job in jobs] == [(rs.DONE, 0), (rs.FAILED, 3), (rs.FAILED, 0)]
    assert (Path("r0").read_text(), Path("r3").read_text()) == ("0", "3")
    assert any(b"kept" in each.read_bytes() for each in Path(jobs[2].log.rpartition(" is in ")[2]).iterdir())
    run(js, gated(), output="out")
    with pytest.warns(UserWarning, match="can no longer transfer"):
        js.close()


def test_a_container_of_jobs_that_end_in_every_way(js):
    jobs = [create(js, "exit 3", post_exec="exit 0"), create(js, "true", pre_exec="exit 4"), create(js, gated())]
    container = rs.job.Container()
    for job in jobs:
        container.add(job)
    container.run()
    assert container.wait(rs.ANY) in jobs[:2]
    assert jobs[0].wait(-1)
    assert jobs[1].wait(60)
    assert container.wait(rs.ALL, 0) is None
    assert jobs[2].wait(0) is False
    container.cancel()
    assert container.states == [rs.FAILED, rs.FAILED, rs.CANCELED]
    assert [job.exit_code for job in container.jobs] == [3, 4, None]
    with pytest.raises(rs.NoSuccess, match="3"):
        jobs[0].re_raise()


def test_a_job_is_found_again_after_its_script_has_gone(js, ada):
    url = js.url
    if url.scheme != "muster":
        url.username, url.password = "ada", ada.password
    script = "import sys; from muster import saga; print(saga.job.Service(sys.argv[1]).run_job(sys.argv[2]).id)"
    job_id = subprocess.check_output([sys.executable, "-c", script, str(url), gated()], text=True).strip()
    assert ada.password not in job_id
    job = js.get_job(job_id)
    Path("gate").touch()
    job.wait()
    assert (job.state, job.exit_code) == (rs.DONE, 0)
    with pytest.raises(rs.DoesNotExist):
        js.get_job(f"[{js.url}]-[99999]")
    with pytest.raises(rs.BadParameter, match="another service"):
        js.get_job("[muster:///elsewhere]-[1]")


def test_whoever_sees_the_end_brings_the_files_once(js, ada):
    url = "fork://localhost" if js.url.scheme == "muster" else js.url
    with rs.job.Service(url, session_of(ada.password)) as first:
        job_id = run(first, "echo once > f", file_transfer="log << f").id
    for _ in range(2):
        assert js.get_job(job_id).wait()
    assert Path("log").read_text() == "once\n"
    job = run(js, "touch f", file_transfer="log/below < f")
    job.wait()
    assert "cannot transfer f" in job.get_exception().message


@agent_only
def test_suspending_resuming_and_signalling(js):
    program = "import signal as s; s.pthread_sigmask(0, [10]); print('up', flush=True); print(s.sigwait([10]))"
    job, recorder = create(js, sys.executable, arguments=["-c", f'"{program}"'], post_exec="true"), Recorder()
    job.add_callback(rs.STATE, recorder)
    job.run()
    until(lambda: job.state == rs.RUNNING and job.stdout)
    with pytest.raises(rs.IncorrectState, match="must be Suspended"):
        job.resume()
    job.suspend()
    assert job.state == rs.SUSPENDED
    job.resume()
    job.signal(signal.SIGUSR1)
    job.wait()
    assert recorder.states == ["Pending", "Running", "Suspended", "Running", "Done"]
    assert job.stdout == "up\n10\n"
    assert len(job.execution_hosts) == 1


def test_mpi(js):
    require_mpi()
    streams = {"output": "out", "error": "err"}
    job = run(js, "echo rank $PMI_RANK", spmd_variation="MPI", total_cpu_count=2, post_exec="echo end", **streams)
    job.wait()
    assert (sorted(job.stdout.splitlines()), job.stderr) == (["rank 0", "rank 1"], "end\n")


def test_a_job_that_no_site_could_run_fails_at_once(ada):
    with rs.job.Service("muster://nowhere") as js:
        job = create(js, "true")
        with pytest.raises(rs.BadParameter, match="nowhere"):
            job.run()
        assert job.state == rs.FAILED


@pytest.mark.parametrize("js", ["bes"], indirect=True)
def test_what_bes_cannot_do_is_said(js, ada):
    job = run(js, gated(), output="out", candidate_hosts="localhost", total_physical_memory=200)
    until(lambda: job.state == rs.RUNNING)
    with pytest.raises(rs.NotImplemented, match="cannot suspend"):
        job.suspend()
    with pytest.raises(rs.NotImplemented, match=r"set jd\.error"):
        job.get_stderr()
    with pytest.raises(rs.IncorrectState, match="only when it has ended"):
        job.get_stdout()
    ada.client.cancel([status.id for status in ada.client.jobs(active_only=True)])


def test_bes_refuses_a_wrong_password(portal):
    with pytest.raises(rs.AuthenticationFailed):
        rs.job.Service(f"bes+{portal.url}/bes", session=session_of("wrong"))


def test_bes_with_a_client_certificate(ada, tmp_path):
    authority, ca = certify("authority"), tmp_path / "ca.pem"
    ca.write_bytes(authority.chain[0].public_bytes(PEM))
    server, client = (certify(name, authority).write(tmp_path / name) for name in ("localhost", "ada"))
    with running_portal(tmp_path, [], options=["--cert", server, "--key", server, "--client-ca", ca]) as secure:
        tie = ["--home", ada.home.path, "--subject", "CN=ada,O=Test", "--password-stdin"]
        secure.host.cli("portal", "user", "add", "ada", *tie, input=ada.password)
        context, session, url = rs.Context("X509"), rs.Session(), rs.Url(f"bes+{secure.url}/bes")
        context.user_cert, context.cert_repository, url.host = client, ca, "localhost"
        session.add_context(context)
        with rs.job.Service(url, session) as js:
            job = js.run_job("exit 7")
            job.wait()
        assert job.exit_code == 7


def test_the_example_of_the_manual(ada):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/saga.md").read_text(), re.DOTALL)
    assert subprocess.check_output([sys.executable, "-c", example]) == b"Pending\nRunning\nDone\n0 hello grid\n\n"

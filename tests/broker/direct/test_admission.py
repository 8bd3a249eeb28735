"""What the broker takes from a member for direct submission, under which logins, and what it tells its JSS."""

import asyncio
import getpass
import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import jdl
from muster import ssh
from muster.client import direct
from muster.config import logins
from muster.config.settings import parse_config
from muster.errors import InvalidJob, Refused
from muster.messages.direct import DirectSubmit, DirectUpload
from muster.messages.federation import Identity
from muster.messages.work import InputFile
from muster.runtime.group_commit import Committer
from muster.submission.prepare import Preparation
from muster_broker.direct import admission, augment, sandboxes
from muster_broker.direct.model import Job
from muster_broker.direct.queue import DirectQueue
from muster_broker.direct.store import Store
from tests.support.harness import require

ALICE = Identity("key", "alice")
PLAIN = jdl.JobDescription(executable="x")


def settings(accounts, **site):
    sites = {"hpc": {"kind": "slurm", "login": "rb@hpc.invalid", **site}, "here": {}}
    return parse_config({"sites": sites, "broker": {"logins": accounts}}, Path("muster.toml"))


def prepared(tmp_path, text):
    (tmp_path / "job").write_text(text)
    return direct.prepare(Preparation(agent_is_here=False), tmp_path / "job")


@pytest.mark.parametrize(
    ("site", "login", "cause"),
    [
        ("here", "alice@hpc.invalid", 'kind "local"'),
        ("mars", "alice@hpc.invalid", "no site mars"),
        ("hpc", "hpc.invalid", "USER@HOST"),
        ("hpc", "rb@HPC.invalid", "own account"),
        ("hpc", "bob@hpc.invalid", "login of bob"),
        *(("hpc", f"{getpass.getuser()}@{host}", "own account") for host in ("localhost", "::1", os.uname().nodename)),
    ],
)
def test_a_login_that_is_not_the_members_own_gives_no_site(site, login, cause):
    given = settings({"alice": {site: login}, "bob": {"hpc": "bob@hpc.invalid"}})
    assert logins.sites_of(given, "alice") == {}
    assert cause in logins.no_login_message(given, "alice")


def test_the_brokers_ssh_settings_lend_a_member_nothing(tmp_path):
    require(shutil.which("ssh"), "ssh")
    (tmp_path / "config").write_text("ForwardAgent yes\nControlPath /shared\n")
    given = settings({"alice": {"hpc": "al@hpc.invalid"}}, ssh_options=["-F", f"{tmp_path}/config", "-l", "rb"])
    command = ssh.command(logins.sites_of(given, "alice")["hpc"], ["-G"])
    resolved = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert {"user al", "forwardagent no"} <= set(resolved.splitlines()) and "/shared" not in resolved


def test_no_two_members_share_a_site_of_the_jss():
    assert logins.paired_name("a.b", "c") != logins.paired_name("a", "b.c")


@pytest.mark.parametrize(
    "line",
    [
        'X509UserProxy = "/tmp/proxy";',
        'TokenFile = "token";',
        'InputSandbox = "https://example.invalid/x";',
        'OutputSandboxBaseDestURI = "file:///tmp/"; OutputSandbox = "o";',
        'dg_jobId = "https://rb/1";',
        'GlobusResourceContactString = "bob.hpc.3";',
        'QueueName = "long";',
        'LocalDiskPathname = "/tmp";',
        'InputData = "lfn:/x";',
    ],
)
def test_what_the_brokers_account_would_have_to_do_is_refused_by_name_on_both_sides(tmp_path, line):
    name, text = line.split()[0], f'Executable = "x";\n{line}'
    with pytest.raises(InvalidJob, match=rf"job:2:\d+: .*{name}"):
        prepared(tmp_path, text)
    with pytest.raises(InvalidJob, match=name):
        augment.validate(jdl.read_job(text).description)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input_sandbox": ("/etc/hostname",)}, "InputSandbox"),
        ({"input_sandbox": ("../x",)}, "InputSandbox"),
        ({"output_sandbox": ("../x",)}, "must lie in"),
        ({"output_sandbox": ("o",), "output_names": {"o": "/x"}}, "must lie in"),
        ({"attributes": {"nodes": '[a = [file = "other.jdl"]]'}}, "Nodes"),
        ({"attributes": {"initialdirectory": '"/"'}}, "InitialDirectory"),
        ({"attributes": {"rank": "1; TokenFile = 2"}}, ""),
        ({"argv": ("a\0b",)}, ""),
    ],
)
def test_a_description_built_by_hand_is_judged_as_the_jss_would_read_it(fields, cause):
    with pytest.raises(InvalidJob, match=cause or None):
        augment.validate(jdl.JobDescription(executable="x", **fields))


@pytest.mark.parametrize("name", ["x509userproxy", "edg_jobid"])
def test_an_attribute_that_only_an_expression_reads_does_not_act(name):
    built = jdl.JobDescription(executable="x", attributes={"rank": f"size({name})", name: '"/tmp/proxy"'})
    back = jdl.read_job(augment._written(built)).description
    assert (back.attributes["rank"], back.proxy, back.job_id) == ('size("/tmp/proxy")', built.proxy, built.job_id)


def test_a_submit_file_becomes_jdl_with_the_brokers_choice_and_no_path_of_the_members(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/in").write_text("data")
    text = "executable = /bin/echo\narguments = $(Cluster)\ninitialdir = work\ntransfer_input_files = in\nqueue\n"
    work = prepared(tmp_path, text)
    augment.validate(work.description)
    sites = logins.sites_of(settings({"alice": {"hpc": "al@hpc.invalid"}}, queue="q", workdir="/scratch/"), "alice")
    job = jdl.read_job(
        augment.augmented(Job(7, "https://rb/7", ALICE, "", "", work.description, 4, 0), sites)
    ).description
    assert (job.job_id, job.resources) == ("https://rb/7", ("alice.hpc.5",))
    assert (job.queue_name, job.local_disk, job.argv, job.input_sandbox) == ("q", "/scratch/alice", ("7",), ())
    assert "in" in [file.name for file in work.inputs]


def test_a_group_is_refused(tmp_path):
    with pytest.raises(InvalidJob, match="single jobs"):
        prepared(tmp_path, "executable = /bin/true\nqueue 2\n")


def test_uploads_repeats_and_quotas(tmp_path):
    file = InputFile("d/in", hashlib.sha256(b"data").hexdigest(), 4, executable=True)

    async def scenario():
        store, queue, folders = Store(tmp_path / "db"), DirectQueue("rb", [], [], 0), sandboxes.Sandboxes(tmp_path)
        committer = Committer(lambda: store.commit(queue.take()), pytest.fail)
        context = SimpleNamespace(settings=settings({"alice": {"hpc": "al@hpc.invalid"}}))
        handlers = admission.Admission(
            SimpleNamespace(context=context, queue=queue, committer=committer, sandboxes=folders), store
        )
        request = DirectSubmit("k", PLAIN, (file,))

        async def send(data):
            assert await handlers.submit(ALICE, request) == [file.sha256]
            assert await handlers.upload(ALICE, DirectUpload("k", file.sha256, 0, data))
            return await handlers.submit(ALICE, request)

        assert not await handlers.upload(ALICE, DirectUpload("k", file.sha256, 0, b"data"))
        for data, cause in ((b"too much", "no part of"), (b"date", "changed while")):
            with pytest.raises(Refused, match=cause):
                await send(data)
        assert (await send(b"data")).number == (await handlers.submit(ALICE, request)).number == 1
        stored = folders.inputs(ALICE.key, "k") / "d/in"
        assert stored.read_bytes() == b"data" and os.access(stored, os.X_OK)
        with pytest.raises(Refused, match="which is different"):
            await handlers.submit(ALICE, DirectSubmit("k", PLAIN))
        with pytest.raises(Refused, match="no usable login"):
            await handlers.submit(Identity("other", "bob"), request)
        with pytest.raises(Refused, match="4,096 MB"):
            await handlers.submit(
                ALICE, DirectSubmit("big", PLAIN, (InputFile("x", file.sha256, admission.MOST_BYTES - 3),))
            )
        for number in range(admission.MOST_JOBS - 1):
            queue.submit(ALICE, str(number), "", PLAIN, 0, 0)
        with pytest.raises(Refused, match="1,000 jobs"):
            await handlers.submit(ALICE, DirectSubmit("last", PLAIN))
        store.close()

    asyncio.run(scenario())


def test_only_a_jobs_own_outputs_can_be_read(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "other").write_text("another job's")
    for name in ("../other", str(tmp_path / "other"), "", "\0"):
        with pytest.raises(Refused, match="no output"):
            sandboxes.read_output(tmp_path / "out", name, 0)

"""A description that comes over the web sees its uploads and nothing else, and the agent judges the rest."""

import asyncio
import glob
import io
import json
import os
import re
from pathlib import Path

import pytest
from starlette.datastructures import UploadFile

import jdl
from jdl import disk
from muster.errors import InvalidJob
from muster.messages import data, jss
from muster.messages.agent import Admission, Single, SubmitJobs
from muster.messages.work import Origin, Work
from muster.submission.settings import read_settings
from muster_agent.api.portal_rules import local_actions
from muster_portal import submission
from muster_portal.errors import TooLarge
from muster_portal.portal import Portal
from tests.support.harness import ROOT

TRUE = 'Executable = "/bin/true";'
STAGING = "<DataStaging><FileName>a</FileName><Source><URI>file:///data/in</URI></Source></DataStaging>"
SUB = "executable = /bin/true\n"


def jsdl(**fields):
    stated = "".join(f'<m:Field name="{name}">{json.dumps(value)}</m:Field>' for name, value in fields.items())
    return (
        '<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl" xmlns:m="urn:muster:jsdl:1"><JobDescription>'
        '<Application><POSIXApplication xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">'
        f"<Executable>/bin/true</Executable></POSIXApplication></Application>{stated}</JobDescription></JobDefinition>"
    )


# In each, DIR stands for a way to name a folder of the portal's host, which holds a file `f`.
DESCRIPTIONS = [
    TRUE + 'InputSandbox = {"DIR/f"};',
    TRUE + 'InputSandbox = {"DIR"};',
    TRUE + 'InputSandbox = {"file://DIR/f"};',
    TRUE + 'InputSandbox = {"DIR/*"};',
    TRUE + 'InputSandbox = {"DIR/../uploads/mine"};',
    TRUE + 'InputSandbox = {"DIR/../up*/m*"};',
    TRUE + 'Prologue = "DIR/f"; Epilogue = "DIR/f";',
    TRUE + 'X509UserProxy = "DIR/f";',
    'Executable = "DIR/f"; input_files = mine; stdin = "DIR/f";',
    'Type = "collection"; Nodes = {[file = "DIR/f"]};',
    'Type = "dag"; Nodes = [a = [pre = "DIR/f"; description = [Executable = "/bin/true"]]];',
    jsdl(input_sandbox=["DIR/f"]),
    jsdl(executable="DIR/f", ships_executable=True),
    jsdl(prologue="DIR/f", token_file="DIR/f", in_place=True),
    "executable = DIR/f\ninput = DIR/f\nqueue",
    SUB + "transfer_input_files = DIR/\nqueue",
    SUB + "initialdir = DIR\ninput = f\nqueue",
    SUB + "output = DIR/f\nqueue",
    SUB + 'transfer_output_remaps = "a = DIR/f"\nqueue',
    SUB + "include : DIR/f\nqueue",
    SUB + "include ifexist : DIR/f\nqueue",
    SUB + "arguments = $(Item)\nqueue from DIR/f",
    SUB + "arguments = $(Item)\nqueue matching DIR/*",
    SUB + "getenv = true\narguments = $ENV(OF_THE_PORTAL) $ENV(PATH)\nuse_x509userproxy = true\nqueue",
    "JOB a DIR/f",
    "JOB a f dir DIR",
    "JOB a a.sub\nINCLUDE DIR/f",
    "SPLICE s DIR/f",
    "SUBDAG EXTERNAL s DIR/f",
    "JOB a a.sub\nCONFIG DIR/f\nENV GET OF_THE_PORTAL\nSCRIPT PRE a DIR/f",
    "JOB a {\nexecutable = $ENV(OF_THE_PORTAL)\n}",
]


class Recorder:
    """Takes what would go to an agent."""

    def submit_prepared(self, work, preparation, warn, **how):
        self.work, self.files = work, [path for path, _ in preparation.sources.values()]
        return ["1"]


def outcome(text, folder):
    client, said = Recorder(), []
    for step in (submission.check, lambda *given: (submission.submit(client, *given), client.work, client.files)):
        try:
            result = step(text, folder)
            said.append(result.warnings if isinstance(result, jdl.Document) else result)
        except InvalidJob as error:
            said.append(str(error))
    return re.sub(r"submitted=[0-9.]+", "", repr(said))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "uploads").mkdir()
    (tmp_path / "uploads/mine").write_text("mine")
    (tmp_path / "uploads/link").symlink_to(tmp_path / "private")
    return tmp_path / "uploads"


@pytest.mark.parametrize("way", ["{top}/private", "../private", "~/private", "link", "../priv*", "l*", "$HOME/private"])
def test_no_answer_depends_on_the_files_or_variables_of_the_host(tmp_path, folder, monkeypatch, way):
    texts = [text.replace("DIR", way.format(top=tmp_path)) for text in DESCRIPTIONS]
    before = [outcome(text, folder) for text in texts]
    (tmp_path / "private").mkdir()
    (tmp_path / "private/f").write_text("executable = /classified\nqueue\n")
    for name in ("HOME", "OF_THE_PORTAL", "PATH", "LANG", "X509_USER_PROXY"):
        monkeypatch.setenv(name, str(tmp_path))
    looked_at = []
    for name in ("stat", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, real=real, **how: looked_at.append(path) or real(path, **how))
    after = [outcome(text, folder) for text in texts]
    monkeypatch.undo()
    assert dict(zip(texts, after, strict=True)) == dict(zip(texts, before, strict=True))
    assert looked_at
    assert [path for path in looked_at if not Path(os.path.realpath(path)).is_relative_to(folder)] == []


def test_the_readers_have_no_other_way_to_the_disk():
    direct = re.compile(
        r"os\.path\.(exists|isfile|isdir|realpath)\(|os\.(environ\b|getenv|listdir|scandir|stat\b)"
        r"|\bglob\.glob|(?<![\w.])(?<!def )open\(|\.read_(text|bytes)\(|shutil\.which"
    )
    sources = [
        *(ROOT / "jdl").rglob("*.py"),
        *(ROOT / f"muster/submission/{n}.py" for n in ("prepare", "inputs", "groups")),
    ]
    found = {str(path.relative_to(ROOT)) for path in sources if direct.search(path.read_text())}
    # Only the writer of JSDL makes a job portable. Inputs are walked from paths that `disk` has let through, and
    # links are looked at only for a description that is not confined.
    assert found == {
        "jdl/disk.py",
        "jdl/jsdl/portable.py",
        "muster/submission/inputs.py",
        "muster/submission/prepare.py",
    }


def test_uploads_are_found_in_every_way_that_files_are(folder):
    (folder / "in").mkdir()
    (folder / "in/a.dat").write_text("a")
    (folder / "in/b.dat").write_text("b")
    (folder / "a.jdl").write_text(TRUE + 'InputSandbox = {"in/*.dat", "in/../mine"};')
    client = Recorder()
    submission.submit(client, 'Type = "collection"; Nodes = {[file = "a.jdl"]};', folder)
    assert [file.name for file in client.work[0].nodes[0].job.inputs] == ["a.dat", "b.dat", "mine"]
    assert submission.check(SUB + "arguments = $(Item)\nqueue matching in/*", folder).jobs == 2
    (folder / "link").unlink()
    for pattern in ("*", "*/", "*/*.dat", "./in/?.dat", "in/../m*", "none/*", "mine"):
        with disk.confined(folder):
            assert disk.glob(pattern, folder) == sorted(glob.glob(pattern, root_dir=folder))


def test_errors_name_uploads_as_their_user_does(folder):
    (folder / "a.jdl").write_text("Executable = ;")
    with pytest.raises(InvalidJob, match=r"^a\.jdl:1:"):
        submission.check('Type = "collection"; Nodes = {[file = "a.jdl"]};', folder)
    (folder / "a.sub").write_text(SUB + "queue")
    with pytest.raises(InvalidJob, match="uploads are not kept there"):
        submission.check("JOB a a.sub", folder)


@pytest.mark.parametrize(
    ("text", "what"),
    [
        (TRUE + 'InputSandbox = {"file:///data/in"};', "file:///data/in"),
        (TRUE + 'InputSandbox = {"sftp://localhost/in"};', "sftp:"),
        (TRUE + 'InputSandbox = {"http://me:hush@example.org/in"};', None),
        (TRUE + 'InputSandbox = {"http://me:hush@localhost/in?hush"};', "me:***@localhost/in?***, with its loopback"),
        (TRUE + 'OutputSandbox = {"a"}; OutputSandboxBaseDestURI = "ftp://[::1]/";', "loopback"),
        (TRUE + 'OutputSandbox = {"a"}; OutputSandboxDestURI = {"file:///data/out"};', "file:///data/out"),
        (TRUE + 'X509UserProxy = "/data/proxy";', "credential"),
        (TRUE + 'Notify = "touch x";', "Notify"),
        (TRUE + 'Notify = "http://localhost/hook";', "Notify"),
        (SUB + "output = /data/out$(Process)\nqueue 3", "file:///data/out"),
        (jsdl().replace("</Application>", f"</Application>{STAGING}"), "file:///data/in"),
        (jsdl(token_file="/data/token"), "credential"),
        (jsdl(notify=["touch x"]), "Notify"),
        ("JOB a a.sub", "node a"),
        (f'Type = "dag"; Nodes = [a = [post = "/bin/true"; description = [{TRUE}]]];', "script of the node a"),
        (f'Type = "collection"; Nodes = {{[Type = "collection"; Nodes = {{[{TRUE} Notify = "x"]}}]}};', "Notify"),
        (TRUE + 'Notify = "mailto:me@localhost"; InputSandbox = {"mine"};', None),
        (SUB + "output = out\nqueue 3", None),
    ],
)
def test_the_agent_knows_what_would_act_on_its_machine(folder, text, what):
    client = Recorder()
    submission.submit(client, text, folder)
    bodies = [Single(each) if isinstance(each, Work) else each for each in client.work]
    found = list(local_actions(SubmitJobs("key", "digest", bodies, Admission.ANY, False)))
    assert (len(found) == 1 and what in found[0]) if what else not found


def test_other_requests_that_would_act_on_its_machine():
    job = jdl.read_job(TRUE).description
    for work in (Work(job, origin=Origin("/data", "")), Work(job, deliver_to="/data")):
        assert list(local_actions(SubmitJobs("key", "digest", [Single(work)], Admission.ANY, False)))
    assert list(local_actions(jss.Fetch("transfer", "file:///data/in")))
    assert list(local_actions(data.AddReplicas([data.Replica("/a", "file:///data/in")])))
    for name in ("Notify", "InputSandbox", "OutputSandboxDestURI", "X509UserProxy"):
        with pytest.raises(InvalidJob, match="cannot be changed"):
            read_settings({name: '"file:///data/in"'})


def test_uploads_have_safe_names_and_a_cap_and_are_removed(tmp_path):
    portal = Portal(tmp_path, "http://localhost", upload_limit=10)

    async def upload(*names, content=b"#!x"):
        async with submission.uploads(portal, [UploadFile(io.BytesIO(content), filename=n) for n in names]) as folder:
            return {str(p.relative_to(folder)): p.stat().st_mode & 0o777 for p in folder.rglob("*") if p.is_file()}

    assert asyncio.run(upload("<b>.sh", "in/a", "")) == {"<b>.sh": 0o700, "in/a": 0o700}
    assert asyncio.run(upload("a", content=b"data")) == {"a": 0o600}
    for names in (["../a"], [f"{tmp_path}/a"], ["a/../b"], ["a\n"], ["x" * 256], ["."], ["a", "a"], ["a", "a/b/c"]):
        with pytest.raises(InvalidJob, match="upload"):
            asyncio.run(upload(*names))
    with pytest.raises(TooLarge):
        asyncio.run(upload("a", "b", "c", "d"))
    assert not list((tmp_path / "uploads").iterdir())

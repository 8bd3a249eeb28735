"""`muster gahp`, as HTCondor's grid manager would drive it."""

import io
import json
import subprocess
from contextlib import contextmanager

import pytest
from lxml import etree

from jdl import JobDescription
from muster.bes import BESClient
from muster.bes.definition import define
from muster.bes.gahp import protocol
from muster.bes.gahp.ads import read_ad
from muster.bes.gahp.jobs import GridJobs
from muster.config.editor import editing
from muster.errors import InvalidJob
from muster.home import Home
from muster_testbed.grid import until
from tests.support.bes_endpoint import other_endpoint
from tests.support.bes_trees import described, make_tree
from tests.support.harness import AWAIT_GATE
from tests.support.portal import running_portal


def xml(**values):
    record = etree.Element("c")
    for name, value in values.items():
        etree.SubElement(etree.SubElement(record, "a", n=name), "i" if isinstance(value, int) else "s").text = str(
            value
        )
    return etree.tostring(record, encoding="unicode")


@contextmanager
def gahp(user):
    def say(*words):
        process.stdin.write(protocol.join(words) + "\r\n")
        process.stdin.flush()
        return process.stdout.readline().strip()

    def ask(command, argument):
        assert (say(f"JSDL_JOB_{command}", "7", argument), process.stdout.readline(), say("RESULTS")) == (
            "S",
            "R\n",
            "S 1",
        )
        request, *result = protocol.split(process.stdout.readline().rstrip("\n"))
        assert request == "7"
        return result

    with user.start("gahp", stdin=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith("$GahpVersion: 1.0.0 ")
        assert say("ASYNC_MODE_ON") == "S"
        yield ask
        assert (say("QUIT"), process.wait(), process.stderr.read()) == ("S", 0, "")


def status(ask, job):
    outcome, ad = ask("STATUS", job)
    assert outcome == "S"
    return {each.get("n"): each[0].text for each in etree.fromstring(ad)}


def test_a_staged_job_is_submitted_recovered_and_completed(new_user, tmp_path):
    user = new_user()
    user.write("job.sh", f'#!/bin/sh\n{AWAIT_GATE}\nsort data > sorted; echo "$1"; exit 3')
    user.write("data", "b\na\n")
    with other_endpoint(tmp_path / "endpoint") as endpoint:
        common = {"Grid_Resource": f"jsdl {endpoint.url} gridsam", "Iwd": user.folder, "Cmd": "job.sh", "ClusterId": 4}
        common |= {"Environment": f"SHARED={user.folder}", "Arguments": r"'two\ words'"}
        ad = xml(**common, ProcId=0, TransferInput="data", TransferOutput="sorted", Out="logs/out")
        with gahp(user) as ask:
            assert ask("RECOVER", ad) == ["F", "NULL", "this job was never submitted from here; submit it"]
            _, job = ask("SUBMIT", ad)
            assert ask("SUBMIT", ad) == ["S", job]
            until(lambda: status(ask, job)["JobStatus"] == "2")
        with gahp(user) as ask:
            assert ask("RECOVER", ad) == ["S", job]
            _, other = ask("SUBMIT", xml(**common, ProcId=1))
            until(lambda: status(ask, other)["JobStatus"] == "2")
            assert (ask("TERMINATE", other), status(ask, other)["JobStatus"]) == (["S"], "3")
            user.open_gate()
            until(lambda: status(ask, job)["JobStatus"] == "4")
            assert status(ask, job)["ExitCode"] == "3"
            assert ask("TERMINATE", "../x")[0] == ask("STATUS", "0" * 24)[0] == "F"
        assert len(endpoint.jobs) == 2
    assert (user.lines("sorted"), user.lines("logs/out")) == (["a", "b"], [r"two\ words"])


def test_a_job_whose_record_has_no_transfer_gets_its_outputs(tmp_path):
    home, name = Home(tmp_path / "home"), "a" * 24
    folder = home.folder("gahp") / name
    (folder / "out").mkdir(parents=True)
    (folder / "out/0").write_text("sent")
    with other_endpoint(tmp_path / "endpoint") as endpoint:
        client = BESClient(endpoint.url)
        activity = client.create(define(JobDescription(executable="true"), label="", extended=False))
        until(lambda: client.statuses([activity])[0].state.ended)
        ad = xml(GridResource=f"jsdl {endpoint.url}", Iwd=tmp_path, Cmd="job.sh", TransferOutput="result")
        (folder / "record").write_text(json.dumps({"sent": True, "activity": str(activity), "ad": ad}))
        assert "Finished" in GridJobs(home).status("1", name)
    assert (tmp_path / "result").read_text() == "sent"


def ended(ask, job):
    return until(lambda: (found := status(ask, job))["JobStatus"] == "4" and found)


def test_outputs_replace_no_edit_and_one_that_cannot_arrive_fails_the_job(new_user, tmp_path):
    user = new_user()
    user.write("job.sh", "#!/bin/sh\ncat in > old; cat in > edited")
    for name in ("in", "old", "edited", "blocked"):
        user.write(name, "submitted\n" if name == "in" else "old\n")
    with other_endpoint(tmp_path / "endpoint") as endpoint, gahp(user) as ask:
        endpoint.may_start.clear()
        common = {"GridResource": f"jsdl {endpoint.url}", "Iwd": user.folder, "Cmd": "job.sh", "TransferInput": "in"}
        _, first = ask("SUBMIT", xml(**common, TransferOutput="old, edited"))
        _, lacking = ask("SUBMIT", xml(**common, TransferOutput="absent"))
        _, blocked = ask("SUBMIT", xml(**common, TransferOutput="old", TransferOutputRemaps="old = blocked/f"))
        for name in ("in", "edited"):
            user.write(name, "edit\n")
        endpoint.may_start.set()
        found = ended(ask, first)
        assert (found["ExitCode"], user.lines("old"), user.lines("edited")) == ("0", ["submitted"], ["edit"])
        assert user.lines(found["ExitReason"].rpartition(" ")[2]) == ["submitted"]
        (user.folder / "old").unlink()
        assert (status(ask, first), (user.folder / "old").exists()) == (found, False)
        found = ended(ask, lacking)
        assert (found["ExitCode"], found["ExitReason"]) == ("1", "its output absent did not come back")
        found = ended(ask, blocked)
        assert (found["ExitCode"], found["ExitReason"].partition(":")[0]) == ("1", "cannot transfer old")
        (user.folder / "blocked").unlink()
        assert (status(ask, blocked)["ExitCode"], user.lines("blocked/f")) == ("0", ["submitted"])


def test_a_tree_goes_to_a_muster_endpoint_and_comes_back_as_it_was(new_user, tmp_path):
    user = new_user()
    before = described(make_tree(user.folder / "tree"))
    with running_portal(tmp_path / "far", ["ada"], sites={"local": {"cpus": 1}}, trusted=["ada"]) as portal:
        url = f"{portal.url}/bes"
        with editing(user.home) as document:
            document["sites"] = {
                "far": {"kind": "bes", "url": url, "username": "ada", "password": portal.users["ada"].token}
            }
        user.write("job.sh", "#!/bin/sh\ncp -a tree copy")
        common = {"GridResource": f"jsdl {url}", "Iwd": user.folder, "Cmd": "job.sh", "TransferInput": "tree"}
        with gahp(user) as ask:
            assert ended(ask, ask("SUBMIT", xml(**common, TransferOutput="copy/"))[1])["ExitCode"] == "0"
            assert ended(ask, ask("SUBMIT", xml(**common, TransferOutput="absent"))[1])["ExitCode"] == "1"
    assert described(user.folder / "copy") == before


def test_lines_that_make_no_sense_are_refused_and_the_next_is_served():
    lines = [b"", b"NOTHING", b"ECHO 1", b"ECHO 0 a", b"VERSION x", b"\xff", b"x" * (protocol.LONGEST_LINE + 9)]
    lines += [b"commands", b"VERSION", b"ASYNC_MODE_OFF", b"RESULTS", b"QUIT", b"VERSION"]
    output = io.BytesIO()
    protocol.Session({"ECHO": protocol.Command(lambda _, text: text)}, output).serve(
        io.BytesIO(b"\n".join(lines) + b"\n")
    )
    listed = "S ASYNC_MODE_OFF ASYNC_MODE_ON COMMANDS ECHO QUIT RESULTS VERSION"
    answers = [protocol.VERSION, *"EEEEEEE", listed, f"S {protocol.VERSION}", "S", "S 0", "S"]
    assert output.getvalue().decode().splitlines() == answers


def test_both_syntaxes_of_an_ad_give_one_job():
    bracketed = (
        '[GridResource = "jsdl u"; Cmd = "/bin/ls"; TransferExecutable = false; Args = "-l a"; RequestCpus = 1 + 1]'
    )
    written = xml(GridResource="jsdl u", Cmd="/bin/ls", Args="-l a").removesuffix("</c>")
    written += '<a n="TransferExecutable"><b v="f"/></a><a n="RequestCpus"><e>1 + 1</e></a></c>'
    job = read_ad(f'<?xml version="1.0"?><!DOCTYPE classads SYSTEM "classads.dtd"><classads>{written}</classads>')
    assert job == read_ad(bracketed)
    assert (job.description.argv, job.description.cpus, job.inputs) == (("-l", "a"), 2, {})


@pytest.mark.parametrize(
    "ad",
    ["", "<c", "<x/>", "[Cmd = 1", '[Cmd = "a"]', '[GridResource = "jsdl u"]', '[GridResource = "jsdl u"; Cmd = 1]'],
)
def test_a_wrong_ad_is_an_invalid_job(ad):
    with pytest.raises(InvalidJob):
        read_ad(ad)


def test_a_malformed_url_is_named():
    with pytest.raises(InvalidJob, match="malformed"):
        read_ad('[GridResource = "jsdl u"; Cmd = "http://[/a"]')

"""Outputs that are renamed, collected, delivered and passed on, with a real JSS and real pilots."""

import os

import pytest

from jss.pilot.files.names import Renaming
from muster.errors import Refused
from muster.messages import jss as m
from muster_testbed.grid import until
from tests.support.harness import User
from tests.support.jss_client import JSSClient

STREAMS = {"stdout": "_out", "stderr": "_err"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("client"))
    user.configure({"local": {"cpus": 2}})
    user.cli("up")
    yield JSSClient(user)
    user.stop()
    assert "Traceback" not in (user.home.path / "jss" / "log").read_text()


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("names", "name", "final"),
    [
        ({"./a": "x/b"}, "a", "x/b"),
        ({"a": "b"}, "ab", "ab"),
        ({"d/a": "x/"}, "d/a", "x/a"),
        ({"d/a": "."}, "d/a", "a"),
        ({"d": "e"}, "d/f/a", "e/f/a"),
        ({"d": "e"}, "d/", "e/"),
        ({"d/": "."}, "d/a", "a"),
        ({"d": "e", "d/a": "b"}, "d/a", "b"),
        ({".": "all"}, "d/a", "all/d/a"),
        ({"d/*.x": "e"}, "d/a.x", "e/a.x"),
        ({"*.x": "e"}, "d/a.x", "d/a.x"),
        ({"run*": "e"}, "run1/a", "e/run1/a"),
    ],
)
def test_final_names(names, name, final):
    assert Renaming(names)(name) == final


def test_outputs_and_streams_come_back_renamed_and_are_delivered_even_after_a_failure(client, tmp_path):
    ended = client.run(
        "echo said; echo oops >&2; echo 1 >a; echo 2 >b; mkdir d; echo 3 >d/c; exit 3",
        **STREAMS,
        output_sandbox=("_out", "_err", "a", "b", "d"),
        output_names={"_out": "logs/o", "_err": "logs/e", "a": "b", "b": "a", "d": "x/y"},
        output_destinations={"a": (tmp_path / "sent").as_uri()},
        deliver_to=tmp_path / "new",
    )
    expected = {"logs/o": b"said\n", "logs/e": b"oops\n", "b": b"1\n", "a": b"2\n", "x/y/c": b"3\n"}
    assert (ended.outcome, ended.exit_code) == ("failed", 3)
    assert tree(tmp_path / "new") == client.outputs(ended) == expected
    assert (tmp_path / "sent").read_text() == "1\n"
    assert client.ask(m.ReadStreams(ended.uri, 1, (0, 0))) == (b"said\n", b"oops\n")


def test_streams_with_one_final_name_are_one_file(client):
    names = {"_out": "log", "_err": "log"}
    ended = client.run("echo 1; echo 2 >&2", **STREAMS, output_sandbox=tuple(names), output_names=names)
    assert (ended.outcome, client.outputs(ended)) == ("done", {"log": b"1\n2\n"})


def test_outputs_that_want_one_name_are_both_kept(client):
    ended = client.run("echo 1 >a; echo 2 >b", output_sandbox=("a", "b"), output_names={"a": "c", "b": "c"})
    assert client.outputs(ended) == {"c": b"1\n", "b": b"2\n"}


def test_new_and_changed_files_at_the_top_are_collected(client):
    ended = client.run(
        "echo new >changed; echo 1 >made; echo 2 >other; mkdir d; echo 3 >d/deep; ln -s made link; mkfifo pipe",
        **STREAMS,
        inputs=[client.upload(name, b"old\n") for name in ("kept", "changed")],
        collects_new_files=True,
        output_names={"other": "renamed"},
    )
    assert client.outputs(ended) == {"changed": b"new\n", "made": b"1\n", "link": b"", "renamed": b"2\n"}


@pytest.mark.parametrize("where", ["origin", "working_directory"])
def test_nothing_is_collected_from_a_folder_that_is_not_the_jobs_own(client, tmp_path, where):
    ended = client.run("echo 1 >made", collects_new_files=True, **{where: str(tmp_path)})
    assert (client.outputs(ended), tree(tmp_path)) == ({}, {"made": b"1\n"})


def test_a_job_in_place_leaves_its_outputs_under_their_final_names(client, tmp_path):
    script = b"#!/bin/sh\necho said; test -f logs/o && echo 1 >a; echo 2 >>mine\n"
    (tmp_path / "job.sh").write_bytes(script)
    (tmp_path / "job.sh").chmod(0o755)
    (tmp_path / "mine").touch()
    names = {"_out": "logs/o", "a": "x/b", "mine": "copy"}
    ended = client.run(
        "",
        executable="job.sh",
        inputs=[client.upload("job.sh", script)],
        stdout="_out",
        output_sandbox=tuple(names),
        output_names=names,
        origin=tmp_path,
        deliver_to=tmp_path,
    )
    expected = {"logs/o": b"said\n", "x/b": b"1\n", "copy": b"2\n"}
    assert (ended.outcome, client.outputs(ended)) == ("done", expected)
    assert tree(tmp_path) == {**expected, "mine": b"2\n", "job.sh": script}
    assert client.ask(m.ReadStreams(ended.uri, 1, (0, None)))[0] == b"said\n"


def test_outputs_can_swap_names_in_place(client, tmp_path):
    ended = client.run(
        "echo 1 >a; echo 2 >b", output_sandbox=("a", "b"), output_names={"a": "b", "b": "a"}, origin=tmp_path
    )
    assert tree(tmp_path) == client.outputs(ended) == {"b": b"1\n", "a": b"2\n"}


@pytest.mark.parametrize("in_place", [False, True])
def test_an_output_that_is_spelt_in_several_ways_has_each_name(client, tmp_path, in_place):
    names = {"./a": "b", "././a": "c", "d": "e", "./d": "f", "_out": "o", "./_out": "p"}
    ended = client.run(
        "echo 1 >a; echo 2 >d; echo 3",
        stdout="_out",
        output_sandbox=("a", *names),
        output_names=names,
        origin=tmp_path if in_place else None,
        deliver_to=tmp_path,
    )
    expected = {**dict.fromkeys("abc", b"1\n"), **dict.fromkeys("ef", b"2\n"), **dict.fromkeys("op", b"3\n")}
    assert tree(tmp_path) == client.outputs(ended) == expected


@pytest.mark.parametrize("in_place", [False, True])
def test_an_output_that_is_bound_for_another_folder_is_not_left_in_this_one(client, tmp_path, in_place):
    ended = client.run(
        "echo 1; echo 2 >a; echo 3 >b",
        stdout="_out",
        output_sandbox=("_out", "a", "b"),
        output_destinations={"_out": (tmp_path / "the log").as_uri(), "a": (tmp_path / "far").as_uri()},
        in_place=in_place,
        origin=tmp_path / "here" if in_place else None,
        deliver_to=tmp_path / "here",
    )
    assert (ended.outcome, tree(tmp_path)) == ("done", {"the log": b"1\n", "far": b"2\n", "here/b": b"3\n"})


def test_a_job_in_place_elsewhere_is_still_delivered(client, tmp_path):
    client.run("echo 1 >a", output_sandbox=("a",), origin=tmp_path / "here", deliver_to=tmp_path / "there")
    assert tree(tmp_path) == {"here/a": b"1\n", "there/a": b"1\n"}


@pytest.mark.parametrize(("code", "outcome"), [(0, "aborted"), (1, "failed")])
def test_a_delivery_that_fails_is_told_and_the_outputs_are_kept(client, tmp_path, code, outcome):
    (tmp_path / "file").touch()
    ended = client.run(f"echo 1 >a; exit {code}", output_sandbox=("a",), deliver_to=tmp_path / "file")
    assert ended.outcome == outcome and f"could not be delivered: {tmp_path}/file" in ended.reason
    assert client.outputs(ended) == {"a": b"1\n"}


def test_no_name_leaves_the_folder(client, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "up").symlink_to(tmp_path)
    for name in ("../a", f"{tmp_path}/a", "up/a"):
        ended = client.run("echo 1 >a", output_sandbox=("a",), output_names={"a": name}, deliver_to=folder)
        assert ended.outcome == "aborted" and "outside" in ended.reason
    assert os.listdir(tmp_path) == ["folder"]
    assert "absolute" in client.run("true", deliver_to="folder").reason


def test_a_delivery_that_a_crash_cut_short_is_made_again(user):
    client, folder = JSSClient(user), user.folder / "delivered"
    user.cli("up")
    many = "mkdir d; i=0; while [ $i -lt 400 ]; do i=$((i+1)); echo $i >d/$i; done"
    uri = client.start(many, output_sandbox=("d",), deliver_to=folder)
    until(folder.exists)
    user.kill_daemon("jss")
    user.cli("up")
    assert client.wait(uri).outcome == "done"
    assert tree(folder).items() >= {f"d/{n}": b"%d\n" % n for n in range(1, 401)}.items()


def test_outputs_become_the_inputs_of_a_later_job(client, tmp_path):
    parent = client.run(
        "seq 5000 >big; mkdir empty; printf '#!/bin/sh\\nwc -l <big' >tool; chmod +x tool",
        output_sandbox=("big", "empty", "tool"),
        output_names={"tool": "bin/count"},
    )
    request = m.ShareOutputs(parent.uri, 1, ["bin/count", "big", "empty/"])
    inputs = client.ask(request)
    assert [(each.name, each.executable) for each in inputs] == [("bin/count", True), ("big", False), ("empty/", False)]
    assert client.ask(request) == inputs
    assert (client.user.home.path / "jss" / "inputs" / inputs[1].sha256).stat().st_nlink == 2
    for origin in (None, tmp_path):
        child = client.run("test -d empty && bin/count >n", inputs=inputs, output_sandbox=("n",), origin=origin)
        assert client.outputs(child) == {"n": b"5000\n"}


def test_what_cannot_be_shared_is_refused_by_name(client):
    uri = client.run("echo said; seq 6000 >a", output_sandbox=("a",)).uri
    (stored,) = client.ask(m.ListOutputs(uri, 1))
    (client.user.home.path / "jss" / "outputs" / stored.key).write_text("rot")
    for dispatch_number, name, cause in [
        (1, "b", 'no output "b"; it has a'),
        (1, "", "no output"),
        (2, "a", "no ended attempt"),
        (1, "a", "a is damaged"),
    ]:
        with pytest.raises(Refused, match=cause):
            client.ask(m.ShareOutputs(uri, dispatch_number, [name]))

"""URLs, and the steps before and after a job's program."""

import os

import pytest

import muster
from tests.support.harness import require
from tests.support.servers import ftp_server, http_server, sftp_server


@pytest.mark.filterwarnings("ignore:.*has a password in a URL")
def test_inputs_come_from_urls_and_outputs_go_to_them(user, tmp_path):
    root, big = tmp_path / "served", os.urandom(300_000)
    root.mkdir()
    (root / "a b.dat").write_bytes(big)
    (root / "two").write_text("2")
    with http_server(root) as web, ftp_server(root) as ftp:
        job = user.client.submit(
            'Executable = "/bin/sh"; Arguments = {"-c", "mkdir d; cp a* d/big; cat two two > small; cp two x.log"};'
            f'InputSandbox = {{"{web.base}/a%20b.dat", "{ftp.base}/two"}}; OutputSandbox = {{"d", "small", "*.log"}};'
            f'OutputSandboxDestURI = {{"{ftp.base}/up/", "{web.base}/renamed", "file://{tmp_path}/logs/"}};'
        )
        assert user.finish(job).state == "done"
        with pytest.raises(muster.InvalidJob, match="absent"):
            user.client.submit(f'Executable = "x"; InputSandbox = "{web.base}/absent";')
        assert user.cli("run", "--input", f"{web.base}/two", "--", "cat", "two").stdout == "2"
        repeated = f'Executable = "/bin/true"; InputSandbox = "{web.base}/two";'
        first = user.client.submit(repeated, request_id="k")
        (root / "two").write_text("changed meanwhile")
        assert user.client.submit(repeated, request_id="k") == first
    assert (root / "up/d/big").read_bytes() == big
    assert ((root / "renamed").read_text(), (tmp_path / "logs/x.log").read_text()) == ("22", "2")


def test_sftp_uses_the_options_of_the_site_on_that_host(user, tmp_path):
    (tmp_path / "in").write_text("by sftp")
    with sftp_server(tmp_path) as server:
        site = {
            "kind": "ssh",
            "login": "127.0.0.1",
            "ssh_options": server.options,
            "attributes": {"Requirements": "false"},
        }
        user.configure({"local": {"cpus": 1}, "store": site})
        source, target = server.url("in"), server.url("results")
        job = user.client.submit(
            f'Executable = "cp"; Arguments = "in out"; InputSandbox = "{source}";'
            f'OutputSandbox = "out"; OutputSandboxBaseDestURI = "{target}";'
        )
        assert user.finish(job).state == "done"
        user.cli("down")
    assert (tmp_path / "results/out").read_text() == "by sftp"


def test_an_output_that_cannot_be_sent_is_not_done_and_can_still_be_fetched(user):
    user.write("blocked", "")
    status = user.finish(
        user.submit_script(
            "echo x > f", f'OutputSandbox = "f"; OutputSandboxDestURI = "file://{user.folder}/blocked/f";'
        )
    )
    assert (status.state, status.reason_code) == ("aborted", "output_undelivered") and "blocked" in status.reason
    assert user.client.output(status.id, user.folder)[0].read_text() == "x\n"


def test_a_folder_that_cannot_be_read_is_not_left_out_silently(user):
    if os.geteuid() == 0:  # Root may read anything, unless its pilot gives that up.
        require(os.path.exists("/usr/bin/setpriv"), "setpriv")
        user.configure({"local": {"setup": 'exec setpriv --bounding-set=-all python3 pilot.pyz run "$PWD"'}})
    status = user.finish(user.submit_script("mkdir -p d/e; touch d/e/f d/g; chmod 0 d/e", 'OutputSandbox = "d";'))
    assert (status.state, status.reason) == ("failed", "its output sandbox lacks d/e (Permission denied)")


@pytest.mark.parametrize(
    ("codes", "printed", "state", "reason"),
    [
        ((0, 0, 0), "pre main post", "done", ""),
        ((0, 3, 4), "pre main post", "failed", "the program exited with code 3"),
        ((0, 0, 4), "pre main post", "failed", "its Epilogue exited with code 4"),
        ((5, 0, 0), "pre", "held", "its Prologue exited with code 5, and ShallowRetryCount = 1 is used up"),
    ],
)
def test_prologue_and_epilogue(user, codes, printed, state, reason):
    user.write("step.sh", "echo $1; exit $2")
    path = user.write(
        "job.jdl",
        'Executable = "step.sh"; InputSandbox = "step.sh"; Prologue = "step.sh"; Epilogue = "step.sh";'
        'PrologueArguments = "pre {}"; Arguments = "main {}"; EpilogueArguments = "post {}";'
        "ShallowRetryCount = 1;".format(*codes),
    )
    status = user.finish(user.client.submit(path))
    assert status.state == state and status.reason.endswith(reason)
    assert user.client.logs(status.id).decode().split() == printed.split()


def test_empty_folders_travel_both_ways(user):
    (user.folder / "d/empty").mkdir(parents=True)
    text = 'Executable = "mkdir"; Arguments = "d/empty/x res"; InputSandbox = "d"; OutputSandbox = {"res", "d"};'
    user.cli("run", user.write("job.jdl", text), "--dir", "got")
    assert sorted(path.name for path in (user.folder / "got").rglob("*")) == ["d", "empty", "res", "x"]


def test_a_working_directory_may_use_the_sites_variables(user):
    user.configure({"local": {"setup": f"export DATA={user.folder}"}})
    job = user.submit_script("pwd", 'WorkingDirectory = "$DATA/run7";')
    assert user.client.logs(user.finish(job).id).decode() == f"{user.folder}/run7\n"

"""A command gives the same result wherever it lands, and its files arrive as they were."""

import os
import re
import shutil
import stat
import sys
from pathlib import Path

import pytest

from muster import Command
from tests.support.harness import require
from tests.support.servers import ftp_server
from tests.support.trees import snapshot, texts

pytestmark = pytest.mark.xdist_group("commands")
everywhere = pytest.mark.parametrize("site", ["here", "far"])


def run(user, site, script, *options, **how):
    return user.cli("run", "--site", site, *options, "--", "sh", "-c", script, **how)


def submit(user, script, *options):
    return user.cli("submit", *options, "--", "sh", "-c", script).stdout.strip()


@everywhere
def test_a_command_sees_its_inputs_as_they_were_submitted(roamer, site):
    jobs = []
    for number in (1, 2, 3):
        roamer.write("p", f"{number}\n")
        jobs.append(submit(roamer, f"cat p > r{number}", "--hold", "--site", site, "--input", "p"))
    roamer.client.release(jobs)
    statuses = roamer.client.wait(jobs)
    assert texts(roamer.folder) == {"p": "3\n", "r1": "1\n", "r2": "2\n", "r3": "3\n"}
    assert ["scratch folder" in each.reason for each in statuses] == [site == "here", site == "here", False]


def test_a_loop_may_rewrite_the_input_of_a_command_that_could_start_at_once(roamer):
    run(roamer, "here", "true")
    go, jobs = roamer.folder.parent / "go", []
    for number in (1, 2, 3):
        roamer.write("p", f"{number}\n")
        script = f"until [ -e {go} ]; do sleep 0.05; done; cat p > r{number}"
        jobs.append(
            roamer.client.submit(Command(["sh", "-c", script], inputs="p", sites="here"), base_dir=roamer.folder)
        )
    go.touch()
    roamer.client.wait(jobs)
    assert texts(roamer.folder) == {"p": "3\n", "r1": "1\n", "r2": "2\n", "r3": "3\n"}


def test_an_input_that_changes_under_a_running_command_is_named(roamer):
    roamer.write("p", "1\n")
    status = roamer.finish(submit(roamer, "echo 2 >> p", "--site", "here", "--input", "p"))
    assert (status.reason_code, status.reason) == ("input_changed", "its input p changed while it ran")


def test_commands_that_declare_nothing_bring_back_what_they_made(roamer):
    marks = roamer.folder.parent
    wait = f"touch {marks}/$MUSTER_SITE; until [ -e {marks}/here -a -e {marks}/far ]; do sleep 0.05; done"
    scripts = [f"{wait}; mkdir -p deep; echo {n} > deep/r{n}.txt; mkfifo pipe{n}" for n in range(12)]
    jobs = [submit(roamer, script) for script in scripts]
    statuses = roamer.client.wait(jobs)
    assert {(each.state, *each.sites) for each in statuses} == {("done", "here"), ("done", "far")}
    assert texts(roamer.folder) == {f"deep/r{n}.txt": f"{n}\n" for n in range(12)}


@everywhere
def test_outputs_go_to_the_folder_that_run_is_given(roamer, site):
    result = run(roamer, site, "echo 1 > out", "--output", "out", "--dir", "results")
    assert "fetched results/out" in result.stderr and roamer.lines("results/out") == ["1"]


@everywhere
@pytest.mark.parametrize("word", ["../data", "data"])
def test_an_input_from_outside_the_folder_is_found_by_its_path_or_its_last_name(roamer, site, word):
    roamer.write("../data", "sent\n")
    roamer.write("data", "another\n")
    assert roamer.cli("run", "--site", site, "--input", "../data", "--", "cat", word).stdout == "sent\n"
    assert texts(roamer.folder) == {"data": "another\n"}


@everywhere
def test_links_arrive_with_what_they_lead_to(roamer, site):
    script = "mkdir -p out ckpt/900 ckpt/800; echo w > ckpt/900/w; ln -s ../ckpt/900 out/best; ln -s gone out/none"
    run(roamer, site, f"{script}; ln -s $PWD/ckpt/900/w out/absolute", "--output", "out", "--dir", "got")
    got = roamer.folder / "got"
    assert (os.readlink(got / "out/best"), os.readlink(got / "out/none")) == ("../ckpt/900", "gone")
    assert (got / "out/best/w").read_text() == (got / "out/absolute").read_text() == "w\n"
    assert not (got / "ckpt/800").exists()


def test_a_result_behind_a_link_that_leads_out_of_the_scratch_folder_is_brought(roamer):
    outside = roamer.folder.parent / "on-the-node"
    run(roamer, "far", f"mkdir out; echo r > {outside}; ln -s {outside} out/r; ln -s /bin/sh out/sh", "--output", "out")
    outside.unlink()
    assert (roamer.folder / "out/r").read_text() == "r\n" and os.readlink(roamer.folder / "out/sh") == "/bin/sh"


def test_a_link_that_is_parted_from_its_target_becomes_a_copy(roamer):
    script = "mkdir out; echo w > w; ln -s ../w out/best"
    parent = f'Executable = "/bin/sh"; Arguments = {{"-c", "{script}"}}; OutputSandbox = "out/best";'
    with ftp_server(roamer.folder) as ftp:
        sent = f'{parent} OutputSandboxDestURI = "{ftp.base}/sent";'
        child = 'Executable = "/bin/cat"; Arguments = "best"; InputSandbox = "best";'
        nodes = f"a = [description = [{sent}]]; b = [description = [{child}]]"
        dag = f'Type = "dag"; Nodes = [{nodes}]; Dependencies = {{{{a, b}}}};'
        assert roamer.cli("run", roamer.write("../dag", dag), "--dir", "../got").stdout == "w\n"
        assert texts(roamer.folder) == {"sent": "w\n"}
        dangling = sent.replace("echo w > w;", "")
        assert (
            "a link to no file" in roamer.cli("run", roamer.write("../job", dangling), "--dir", "../2", code=125).stderr
        )


@everywhere
def test_what_cannot_arrive_is_named(roamer, site):
    result = run(roamer, site, "mkdir out; mkfifo out/pipe; echo 1 > out/f", "--output", "out", code=1)
    assert "failed" in result.stderr and "out/pipe" in result.stderr and roamer.lines("out/f") == ["1"]


@everywhere
def test_names_keep_their_bytes(roamer, site):
    latin = os.fsdecode(b"caf\xe9")
    roamer.write(latin, "latin\n")
    script = f"mkdir out; cp {latin} out/; echo utf > out/café; echo escaped > 'out/caf\\xe9'; cp {latin} {latin}2"
    run(roamer, site, script, "--input", latin, "--output", "out", "--output", f"{latin}2", "--dir", "got")
    expected = {f"out/{latin}": "latin\n", "out/café": "utf\n", "out/caf\\xe9": "escaped\n", f"{latin}2": "latin\n"}
    assert texts(roamer.folder / "got") == expected


@everywhere
def test_make_sees_which_files_are_newer(roamer, site):
    require(shutil.which("make"), "make")
    roamer.write("src/Makefile", "target: a-source\n\tcp a-source target\n")
    os.utime(roamer.write("src/target", "stale\n"), (1e9, 1e9))
    roamer.write("src/a-source", "fresh\n")
    run(roamer, site, "make -C src", "--input", "src", "--output", "src/target")
    assert roamer.lines("src/target") == ["fresh"]


@everywhere
def test_private_files_stay_private(roamer, site):
    roamer.write("secret", "").chmod(0o600)
    script = "stat -c %a secret; mkdir d; echo 1 > d/made; echo 2 > d/open; chmod 644 d/open"
    options = "--input", "secret", "--output", "d/made", "--output", "d/open", "--dir", "got"
    assert run(roamer, site, script, *options, umask=0o077).stdout == "600\n"
    modes = {name: each[1] for name, each in snapshot(roamer.folder).items() if name.startswith(b"got")}
    assert modes == {b"got": 0o700, b"got/d": 0o700, b"got/d/made": 0o600, b"got/d/open": 0o644}


@everywhere
@pytest.mark.parametrize("first_line", ["#!/bin/sh\n", "#!/usr/bin/env sh\n", ""])
def test_a_script_runs_although_it_is_not_executable(roamer, site, first_line):
    script = roamer.write("task.sh", f'{first_line}echo "$1"\n')
    script.chmod(0o644)
    assert roamer.cli("run", "--site", site, "--input", "task.sh", "--", "./task.sh", "a b").stdout == "a b\n"
    assert stat.S_IMODE(script.stat().st_mode) == 0o644 and os.listdir(roamer.folder) == ["task.sh"]


@everywhere
@pytest.mark.parametrize("name", ["words", "../words"])
def test_a_command_reads_the_file_that_is_redirected_to_muster(roamer, site, name):
    with roamer.write(name, "b\na\n").open("rb", buffering=0) as file:
        assert run(roamer, site, "sort", stdin=file).stdout == "a\nb\n"
        assert file.read(2) == b"b\n"
        assert run(roamer, site, "sort", "-q", stdin=file).stdout == ""  # The rest is for the loop that reads it.
    assert os.listdir(roamer.folder) == ["words"] * (name == "words")


def test_input_that_is_piped_to_a_batch_command_is_said_to_be_left(roamer):
    assert "-i sends it" in run(roamer, "here", "cat", "-q", input="text").stderr
    assert run(roamer, "here", "cat", "-q", input="").stderr == ""


def test_a_file_that_a_command_meant_to_add_to_at_another_site_can_be_had_back(roamer):
    roamer.write("all.csv", "1\n2\n")
    said = run(roamer, "far", "echo 3 >> all.csv", "--output", "all.csv", "-q").stderr
    assert Path(re.search(r"whose old content is in (\S+all.csv)", said)[1]).read_text() == "1\n2\n"


@everywhere
def test_a_submit_file_that_counts_on_a_shared_folder_gets_the_folders_that_its_job_made(roamer, site):
    text = (
        f'executable = /bin/sh\narguments = "-c \'mkdir d; echo x > d/x\'"\nrequirements = Machine == "{site}"\nqueue'
    )
    roamer.cli("run", roamer.write("job.sub", text))
    assert roamer.lines("d/x") == ["x"]


@everywhere
def test_a_command_may_call_its_files_by_their_whole_paths(roamer, site):
    script, source = roamer.write("copy.sh", 'cat "$1" > "$2"'), roamer.write("p", "submitted\n")
    options = "--hold", "--site", site, "--input", script, "--input", "p", "--output", "out"
    job = roamer.cli("submit", *options, "--", script, source, roamer.folder / "out").stdout.strip()
    source.write_text("later\n")
    script.write_text("exit 1")
    roamer.client.release(job)
    assert roamer.finish(job).state == "done" and roamer.lines("out") == ["submitted"]


@everywhere
def test_an_input_from_outside_may_have_the_last_name_of_an_output(roamer, site):
    roamer.write("../raw/d", "raw\n")
    options = "--site", site, "--input", "../raw/d", "--output", "d"
    roamer.cli("run", *options, "--", "sh", "-c", 'cat "$0" > "$1"', "../raw/d", "d")
    assert texts(roamer.folder) == {"d": "raw\n"}


@everywhere
def test_neither_pythons_caches_nor_the_clients_log_disturb_a_command(roamer, site):
    roamer.write("lib/model.py", "")
    program = "import sys; sys.dont_write_bytecode = False; import lib.model"
    arguments = "--site", site, "--input", ".", "--", sys.executable, "-c", program
    held = roamer.cli("submit", "--hold", *arguments).stdout.strip()
    roamer.cli("run", *arguments)
    roamer.client.release(held)
    assert roamer.finish(held).reason == "" and (roamer.folder / "lib/__pycache__").exists() == (site == "here")
    with (roamer.folder / "log").open("w") as log, roamer.start("run", *arguments, stderr=log) as process:
        assert process.wait() == 0
    assert roamer.lines("log")[-1].endswith(": done")

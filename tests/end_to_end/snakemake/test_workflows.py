"""`snakemake --executor muster`, as a user runs it."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from muster_testbed.grid import until
from tests.support.harness import ROOT, pip_environment
from tests.support.servers import ftp_server

HERE = Path(__file__).parent
ONLY_SOFTWARE = ["--shared-fs-usage", "software-deployment"]
ODD = "it's $HOME [1]; a\\b é"


def start(user, *options, folder=".", **variables):
    return subprocess.Popen(
        [sys.executable, "-m", "snakemake", "--executor", "muster", "--jobs", "20", *options],
        cwd=user.folder / folder,
        env=user.environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def snakemake(user, *options, code=0, **more):
    with start(user, *options, **more) as process:
        try:
            printed = process.communicate(timeout=170)[0]
        finally:
            process.kill()
    assert process.returncode == code and "Traceback" not in printed, printed
    return printed


def test_without_a_shared_folder_a_job_gets_all_it_needs_and_its_products_come_back(roamer):
    files = {
        "raw/a.txt": "first\n",
        "raw/b.txt": "second\n",
        "flow/Snakefile": (HERE / "awkward.smk").read_text(),
        "flow/settings.yaml": "title: title.txt",
        "flow/title.txt": "title\n",
        "flow/notes/edition": " two\n",
        "flow/footer.txt": "footer\n",
        "flow/helpers.py": "shout = str.upper",
        "flow/scripts/join.py": "open(snakemake.output[0], 'w').writelines("
        "[snakemake.params.title, *(open(name).read() for name in snakemake.input)])",
        "flow/parts/stale": "from an earlier run\n",
    }
    for name, text in files.items():
        roamer.write(name, text)
    options = [*ONLY_SOFTWARE, "--muster-sites", "far", "--muster-sources", "notes", "--config", f"word={ODD}"]
    token = os.urandom(8).hex()
    printed = snakemake(roamer, *options, "--forceall", "--verbose", folder="flow", TOKEN=token)

    folder = roamer.folder / "flow"
    assert roamer.lines("flow/joined.txt") == ["TITLE TWO", "a", "b", "first", "second", "footer"]
    assert roamer.lines(f"flow/odd/{ODD}.link") == [f"{ODD} 2 1200 far {token}"]
    assert roamer.lines("flow/logs/split.log") == ["split"] and len(roamer.lines("flow/split.tsv")) == 2
    first, second = roamer.lines("flow/grouped.txt")
    assert first == second and not (folder / "grouped.txt").stat().st_mode & 0o222
    assert not any((folder / name).exists() for name in (f"odd/{ODD}.tmp", "between", "pipe"))
    names = {job.name for job in roamer.client.jobs()}
    assert {"split", "join", f"odd name={ODD}", "together_consume_finish_produce"} <= names
    assert token not in printed
    assert "Nothing to be done" in snakemake(roamer, *options, folder="flow", TOKEN=token)


def test_each_way_of_failing_is_explained_and_stops_no_other_job(roamer):
    shutil.copy(HERE / "failing.smk", roamer.folder / "Snakefile")
    for name in "kept.txt", "switch", "kept-out":
        roamer.write(name, "mine\n")
    printed = snakemake(roamer, *ONLY_SOFTWARE, "--keep-going", "--muster-sites", "here", code=1)

    assert "at here: failed: " in printed and "| trying\n      | out of luck" in printed
    (log,) = roamer.folder.glob(".snakemake/muster_logs/broken-*.log")
    assert "out of luck" in log.read_text() and log.name in printed
    assert (roamer.lines("broken.log"), roamer.lines("kept.txt")) == (["details"], ["mine"])
    assert roamer.lines("second-try.txt") == ["800"]
    assert "gpu can never run" in printed and "held: at site here, its Prologue" in printed
    assert "rule changed has other inputs at this site than on your machine (kept-out)" in printed
    assert not any((roamer.folder / f"{name}.txt").exists() for name in ("broken", "gpu", "held", "changed"))
    assert not roamer.client.jobs(active_only=True)


def test_a_job_that_its_user_holds_is_announced_and_ctrl_c_cancels_every_job(roamer):
    rule = 'rule {0}:\n    output: "{0}"\n    threads: 2\n    shell: "touch started; sleep 300"\n'
    roamer.write("Snakefile", rule.format("one") + rule.format("two"))
    with start(roamer, "one", "two", "--muster-sites", "here") as process:
        try:
            until((roamer.folder / "started").exists)
            jobs = [job.id for job in roamer.client.jobs(active_only=True)]
            (held,) = (result.id for result in roamer.client.hold(jobs) if result.ok)
            assert any(f"is held (`muster why {held}`)" in line for line in process.stdout)
        finally:
            process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert [job.state for job in roamer.client.statuses(jobs)] == ["cancelled", "cancelled"]


def test_requirements_that_cannot_be_read_are_reported_once_for_all_jobs(roamer):
    shutil.copytree(ROOT / "examples/snakemake", roamer.folder, dirs_exist_ok=True)
    roamer.write("more.txt", "-r absent.txt")
    printed = snakemake(roamer, "--shared-fs-usage", "none", "--muster-python-requirements", "more.txt", code=1)
    assert printed.count("absent.txt") == 1 and "Error in rule" not in printed and "executor.py" not in printed


def test_with_a_storage_plug_in_files_go_through_the_storage(roamer, tmp_path):
    roamer.write("Snakefile", 'rule copy:\n    input: "in"\n    output: "out"\n    shell: "cp {input} {output}"\n')
    with ftp_server(tmp_path / "store") as served:
        (tmp_path / "store/in").write_text("stored")
        storage = [
            "--default-storage-provider",
            "ftp",
            "--default-storage-prefix",
            f"ftp://{served.base.split('@')[1]}",
        ]
        login = {"SNAKEMAKE_STORAGE_FTP_USERNAME": "alice", "SNAKEMAKE_STORAGE_FTP_PASSWORD": "s3@cret"}
        snakemake(roamer, *ONLY_SOFTWARE, *storage, "--muster-sites", "far", **login)
    assert (tmp_path / "store/out").read_text() == "stored" and not (roamer.folder / "out").exists()


@pytest.mark.timeout(400)
def test_the_example_runs_over_slurm_and_a_host_that_has_neither_snakemake_nor_the_folder(cluster, user):
    user.configure({name: cluster.sites()[name] | {"idle": 5} for name in ("slurm", "alpha")})
    user.environment["HOME"] = pip_environment()["HOME"]
    shutil.copytree(ROOT / "examples/snakemake", user.folder, dirs_exist_ok=True)
    printed = snakemake(user, "words/rules.txt", "--muster-sites", "alpha", "--latency-wait", "0", code=1)
    assert "site alpha does not see the workflow's folder" in printed

    sites = ["--muster-sites", "alpha", "--set-resources", "count:muster_sites=slurm"]
    snakemake(user, "--shared-fs-usage", "none", *sites)
    assert user.lines("commonest.txt") == ["pilots: the, 4 times", "rules: a, 3 times"]
    done = {(job.name.split()[0], *job.sites) for job in user.client.jobs() if job.state == "done"}
    assert done == {("split", "alpha"), ("count", "slurm"), ("commonest", "alpha")}

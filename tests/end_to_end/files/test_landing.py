"""What a job's outputs may replace in a user's folder, and what becomes of the rest."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jdl
import muster
from muster_testbed.grid import until
from tests.support.harness import require_mpi
from tests.support.servers import ftp_server, http_server
from tests.support.trees import texts

pytestmark = pytest.mark.xdist_group("landing")
everywhere = pytest.mark.parametrize("site", ["here", "far"])


def submit(user, script, *options, site="far"):
    return user.cli("submit", "--site", site, *options, "--", "sh", "-c", script).stdout.strip()


def release(user, job):
    user.client.release(job)
    return user.finish(job)


def shell_job(script, more):
    return f'Executable = "/bin/sh"; Arguments = {{"-c", "{script}"}}; {more}'


def test_jobs_that_append_in_place_lose_no_row(roamer):
    def run(number):
        roamer.cli("run", "--site", "here", "--output", "all.csv", "--", "sh", "-c", f"echo {number} >> all.csv")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(24)))
    assert sorted(map(int, roamer.lines("all.csv"))) == list(range(24))
    assert os.listdir(roamer.folder) == ["all.csv"]


@everywhere
def test_a_fetch_leaves_an_edit_alone_unless_it_is_forced(roamer, site):
    job = submit(roamer, "echo result > all.csv", "--output", "all.csv", site=site)
    roamer.finish(job)
    assert roamer.cli("output", job).stdout == "all.csv\n"
    roamer.write("all.csv", "edited\n")
    for _ in range(2):
        fetch = roamer.cli("output", job, code=1)
        assert fetch.stdout == f"all.csv.muster-{job}\n" and "--force" in fetch.stderr
        assert texts(roamer.folder) == {"all.csv": "edited\n", f"all.csv.muster-{job}": "result\n"}
    with pytest.raises(muster.OutputConflict) as conflict:
        roamer.client.output(job, roamer.folder)
    assert conflict.value.paths == [roamer.folder / f"all.csv.muster-{job}"]
    roamer.cli("output", job, "all.csv", code=1)
    roamer.cli("output", job, "--force")
    assert roamer.lines("all.csv") == ["result"]


def test_a_delivery_replaces_what_is_older_than_the_job_and_nothing_else(roamer):
    for name in ("old", "edited", "touched", "swapped/f", "other/f"):
        roamer.write(name, "before\n")
    names = ("old", "edited", "touched", "new", "swapped/f", "folder")
    script = "mkdir swapped; " + "; ".join(f"echo job > {name}" for name in names)
    job = submit(roamer, script, "--hold", "--input", "touched", *(f"--output={name}" for name in names))
    times = os.stat(roamer.folder / "edited")
    os.utime(roamer.write("edited", "BEFORE\n"), ns=(times.st_atime_ns, times.st_mtime_ns))
    os.utime(roamer.folder / "touched")
    roamer.write("new", "mine\n")
    roamer.write("folder/f", "mine\n")
    (roamer.folder / "swapped").rename(roamer.folder / "gone")
    (roamer.folder / "other").rename(roamer.folder / "swapped")
    status = release(roamer, job)
    assert (status.state, status.reason_code) == ("done", "output_beside") and f"edited.muster-{job}" in status.reason
    kept = {"edited": "BEFORE\n", "new": "mine\n", "swapped/f": "before\n", "folder/f": "mine\n", "gone/f": "before\n"}
    beside = {f"{name}.muster-{job}": "job\n" for name in ("edited", "new", "swapped/f", "folder")}
    assert texts(roamer.folder) == {"old": "job\n", "touched": "job\n"} | kept | beside


def test_run_fails_if_its_output_had_to_go_beside_an_edit(roamer):
    script = f"echo job > out; echo edit > {roamer.folder}/out"
    result = roamer.cli("run", "-q", "--site", "far", "--output", "out", "--", "sh", "-c", script, code=1)
    assert "out.muster-" in result.stderr and sorted(texts(roamer.folder).values()) == ["edit\n", "job\n"]


def test_a_fetch_replaces_musters_own_copy_for_as_long_as_it_has_another(roamer):
    first, second = roamer.client.submit_many([shell_job(f"echo {n} > out", 'OutputSandbox = "out";') for n in (1, 2)])
    roamer.client.wait([first, second])
    roamer.cli("output", first)
    roamer.cli("output", second)
    assert texts(roamer.folder) == {"out": "2\n"}
    roamer.client.purge(second)
    roamer.cli("output", first, code=1)
    assert texts(roamer.folder) == {"out": "2\n", f"out.muster-{first}": "1\n"}


def test_a_file_of_a_running_job_replaces_its_earlier_copy_but_no_edit(roamer):
    gates = roamer.folder.parent
    wait = "until [ -e {}/{} ]; do sleep 0.05; done"
    steps = (f"echo {n} > log; echo 1 > mine; touch {gates}/at{n}; {wait.format(gates, n)}" for n in (1, 2))
    job = submit(roamer, "; ".join([*steps, "echo 3 > log"]), "--output", "log")
    roamer.await_state(job, "running")
    for step in ("1", "2"):
        until(lambda: (gates / f"at{step}").exists())  # noqa: B023
        roamer.cli("output", job, "--so-far")
        assert roamer.lines("log") == [step]
        roamer.write("mine", "edit\n")
        roamer.cli("output", job, "mine", code=1)
        (gates / step).touch()
    assert roamer.finish(job).reason_code == ""
    assert texts(roamer.folder) == {"log": "3\n", "mine": "edit\n", f"mine.muster-{job}": "1\n"}


@pytest.mark.parametrize(("first", "second"), [("here", "here"), ("here", "far"), ("far", "far"), ("far", "here")])
def test_an_attempt_supersedes_the_one_before_it(roamer, first, second):
    script = "echo $MUSTER_ATTEMPT > out; [ $MUSTER_ATTEMPT = 2 ]"
    job = submit(roamer, script, "--output", "out", site=first)
    assert roamer.finish(job).state == "failed" and roamer.lines("out") == ["1"]
    roamer.cli("modify", job, f'Requirements=other.Name == "{second}"')
    roamer.cli("resubmit", job)
    assert roamer.finish(job).state == "done" and texts(roamer.folder) == {"out": "2\n"}


def test_an_edit_is_not_taken_for_the_work_of_a_lost_attempt_that_ran_in_scratch(roamer):
    roamer.write("p", "submitted\n")
    script = f"[ $MUSTER_ATTEMPT = 2 ] || {{ echo edit > {roamer.folder}/out; sleep 60; }}; echo job > out"
    job = submit(roamer, script, "--hold", "--input", "p", "--output", "out", site="here")
    roamer.write("p", "changed\n")
    roamer.client.release(job)
    until((roamer.folder / "out").exists)
    for pid in (pid for pid, line in roamer.processes().items() if ".pyz run " in line):
        os.kill(pid, signal.SIGKILL)
    assert roamer.finish(job).state == "done"
    assert texts(roamer.folder) == {"p": "changed\n", "out": "edit\n", f"out.muster-{job}": "job\n"}


@pytest.mark.parametrize("place", ["folder", "WorkingDirectory"])
def test_a_file_that_the_job_did_not_write_is_not_its_output(roamer, place):
    def run(script, outputs, inputs=()):
        if place == "folder":
            command = muster.Command(["sh", "-c", script], sites="here", outputs=outputs, inputs=inputs)
            return roamer.finish(roamer.client.submit(command, base_dir=roamer.folder))
        listed = {"OutputSandbox": outputs, "InputSandbox": inputs}
        lists = "".join(f"{key} = {jdl.literal(list(names))};" for key, names in listed.items())
        text = shell_job(script, f'WorkingDirectory = "{roamer.folder}"; {lists}')
        return roamer.finish(roamer.client.submit(text, base_dir=roamer.folder))

    for name in ("out.txt", "d/old", "old.log"):
        roamer.write(name, "old\n")
    for name in ("out.txt", "d"):
        status = run("true", [name])
        assert (status.state, status.reason_code) == ("failed", "output_missing") and "did not write" in status.reason
        assert roamer.json("output", status.id, "--list") == []
    status = run("echo old > out.txt; touch d/new new.log", ["out.txt", "d", "*.log"])
    assert [each["name"] for each in roamer.json("output", status.id, "--list")] == ["out.txt", "d/new", "new.log"]
    assert run("true", ["out.txt"], ["out.txt"]).state == "done"


def test_what_an_earlier_attempt_wrote_in_place_is_still_the_jobs_output(roamer):
    job = submit(roamer, "[ -e out ] || { echo 1 > out; exit 1; }", "--output", "out", site="here")
    assert roamer.finish(job).state == "failed"
    roamer.cli("resubmit", job)
    assert roamer.finish(job).state == "done"


@pytest.mark.parametrize("scheme", ["file", "ftp", "http"])
def test_members_that_send_one_name_to_one_destination_are_all_kept(roamer, scheme):
    with ftp_server(roamer.folder) as ftp, http_server(roamer.folder) as web:
        url = {"file": roamer.folder.as_uri(), "ftp": ftp.base, "http": web.base}[scheme]
        more = (
            f'JobType = "Parametric"; Parameters = 4; OutputSandbox = "res.txt"; OutputSandboxBaseDestURI = "{url}/";'
        )
        job = roamer.cli("submit", roamer.write("../job", shell_job("echo _PARAM_ > res.txt", more))).stdout.strip()
        status = roamer.finish(job)
    assert (status.state, status.reason_code) == ("done", "output_beside")
    files = texts(roamer.folder)
    assert sorted(files.values()) == ["0\n", "1\n", "2\n", "3\n"]
    assert all(name in ("res.txt", f"res.txt.muster-{job}.{text.strip()}") for name, text in files.items())


@everywhere
@pytest.mark.parametrize("how", ["output = res.txt", "transfer_output_files = res.txt"])
def test_jobs_of_a_submit_file_that_have_one_output_name_are_all_kept(roamer, site, how):
    roamer.write("res.txt", "of an earlier run\n")
    script = "echo $(Process)" + " > res.txt" * how.startswith("transfer")
    text = f'shell = {script}\n{how}\nrequirements = Machine == "{site}"\nqueue 4\n'
    result = roamer.cli("run", roamer.write("job.sub", text), code=1)
    assert "res.txt.muster-" in result.stderr
    assert sorted(text for name, text in texts(roamer.folder).items() if "res" in name) == ["0\n", "1\n", "2\n", "3\n"]


@everywhere
def test_a_node_replaces_the_output_of_an_ancestor_but_not_of_a_sibling_or_its_user(roamer, site):
    def node(name, output):
        text = f'shell = echo {name}\noutput = {output}\nrequirements = Machine == "{site}"\nqueue\n'
        return f"JOB {name} {roamer.write(f'{name}.sub', text).name}\n"

    nodes = node("a", "line") + node("b", "other") + node("c", "line") + node("x", "both") + node("y", "both")
    roamer.write("CONFIG", "DAGMAN_MAX_JOBS_SUBMITTED = 1\n")
    dag = roamer.write("all.dag", f"CONFIG CONFIG\n{nodes}PARENT a CHILD b\nPARENT b CHILD c\n" + node("e", "edited"))
    dag.write_text(dag.read_text() + "PARENT a CHILD y\n")
    job = roamer.cli("submit", "--hold", dag).stdout.strip()
    roamer.write("edited", "mine\n")
    assert release(roamer, job).state == "done"
    files = {name: text for name, text in texts(roamer.folder).items() if not name.endswith((".sub", ".dag", "CONFIG"))}
    assert (files.pop("line"), files.pop("other"), files.pop("edited")) == ("c\n", "b\n", "mine\n")
    assert sorted(files.values()) == ["e\n", "x\n", "y\n"]


def test_ranks_that_write_one_name_on_different_pilots_are_all_kept(roamer):
    require_mpi()
    roamer.write("same", "input\n")
    script = "echo $MUSTER_SITE > res.txt; echo equal > equal; [ $PMI_RANK != 3 ] || echo changed > same"
    more = 'JobType = "MPI"; CPUNumber = 4; InputSandbox = "same"; OutputSandbox = {"res.txt", "equal", "same"};'
    status = roamer.finish(roamer.client.submit(shell_job(script, more), base_dir=roamer.folder))
    assert status.state == "done" and "different versions of res.txt" in status.reason
    roamer.cli("output", status.id, "--dir", "got")
    first, second = (place.site for place in status.places)
    versions = {"res.txt": f"{first}\n", f"res.txt.muster-{status.id}.rank2": f"{second}\n"}
    assert texts(roamer.folder / "got") == versions | {"equal": "equal\n", "same": "changed\n"}


def test_an_input_never_costs_a_file_of_a_working_directory(roamer):
    roamer.write("work/p", "the user's\n")
    for text in ("first\n", "first\n", "second\n"):
        roamer.write("p", text)
        more = f'InputSandbox = "p"; WorkingDirectory = "{roamer.folder}/work";'
        job = roamer.client.submit(shell_job("cat p", more), base_dir=roamer.folder)
        assert roamer.finish(job).state == "done" and roamer.client.logs(job).decode() == text
    assert sorted(texts(roamer.folder / "work").values()) == ["first\n", "second\n", "the user's\n"]
    assert f"p.muster-before-{job}" in roamer.client.status(job).reason


def test_jobs_that_share_a_working_directory_each_read_their_own_input(roamer):
    jobs = []
    for number in range(4):
        roamer.write("p", f"{number}\n")
        more = f'InputSandbox = "p"; WorkingDirectory = "{roamer.folder}/work"; Requirements = other.Name == "far";'
        jobs.append(roamer.client.submit(shell_job("sleep 0.2; cat p", more), base_dir=roamer.folder, hold=True))
    roamer.client.release(jobs)
    assert [job.state for job in roamer.client.wait(jobs)] == ["done"] * 4
    assert [roamer.client.logs(job) for job in jobs] == [b"0\n", b"1\n", b"2\n", b"3\n"]


def test_a_job_whose_input_another_pilots_job_replaced_is_not_done(roamer):
    def start(site, script):
        roamer.write("p", site)
        more = f'InputSandbox = "p"; WorkingDirectory = "{roamer.folder}/work"; Requirements = other.Name == "{site}";'
        return roamer.client.submit(shell_job(script, more), base_dir=roamer.folder)

    first = start("far", "until [ -e go ]; do sleep 0.05; done; cat p")
    roamer.await_state(first, "running")
    assert roamer.finish(start("here", "touch go")).state == "done"
    status = roamer.finish(first)
    assert (status.state, status.reason_code) == ("failed", "input_replaced")


def test_a_download_never_costs_a_file_of_the_folder(roamer):
    roamer.write("../served/data", "downloaded\n")
    roamer.write("data", "mine\n")
    with http_server(roamer.folder.parent / "served") as web:
        roamer.cli("run", "--site", "here", "--input", f"{web.base}/data", "--", "cp", "data", "copy")
    assert texts(roamer.folder) == {"data": "mine\n", "copy": "downloaded\n"}


def test_a_file_that_an_undeclared_output_replaced_can_be_had_back(roamer):
    roamer.write("log", "a year's work\n")
    status = roamer.finish(submit(roamer, "echo more >> log"))
    assert roamer.lines("log") == ["more"]
    with open(status.reason.partition("whose old content is in ")[2]) as kept:
        assert kept.read() == "a year's work\n"


def test_outputs_go_through_a_link_of_the_users_but_not_one_that_a_job_brought(roamer):
    (outside := roamer.folder.parent / "outside").mkdir()
    (roamer.folder / "mine").symlink_to(outside)
    assert roamer.finish(submit(roamer, "mkdir mine; echo 1 > mine/f", "--output", "mine")).state == "done"
    assert roamer.finish(submit(roamer, f"ln -s {outside} planted")).state == "done"
    status = roamer.finish(submit(roamer, "mkdir planted; echo 2 > planted/g", "--output", "planted/g"))
    assert (status.state, texts(outside)) == ("aborted", {"f": "1\n"}) and "outside" in status.reason


def test_two_outputs_that_are_sent_to_one_url_are_both_kept(roamer):
    with ftp_server(roamer.folder) as ftp:
        more = f'OutputSandbox = {{"r*", "b"}}; OutputSandboxDestURI = {{"{ftp.base}/", "{ftp.base}/r"}};'
        status = roamer.finish(roamer.client.submit(shell_job("echo 1 > r; echo 2 > b", more)))
    assert status.reason_code == "output_beside"
    assert texts(roamer.folder) == {"r": "1\n", f"r.muster-{status.id}": "2\n"}


@everywhere
def test_a_converted_submit_file_delivers_as_the_original_does(roamer, site):
    text = f'shell = echo 1 > made\nshould_transfer_files = yes\nrequirements = Machine == "{site}"\nqueue'
    converted = roamer.cli("convert", roamer.write("job.sub", text), "--to", "jdl").stdout
    roamer.finish(roamer.cli("submit", roamer.write("job.jdl", converted)).stdout.strip())
    assert roamer.lines("made") == ["1"]


def test_an_edit_made_while_an_earlier_attempt_ran_in_place_can_be_had_back(roamer):
    roamer.write("p", "1\n")
    first = "touch ../began; until [ -e ../go ]; do sleep 0.05; done; exit 1"
    script = f"if [ $MUSTER_ATTEMPT = 1 ]; then {first}; fi; echo 2 >> p"
    job = roamer.cli("submit", "--site", "here", "--input", "p", "--", "sh", "-c", script).stdout.strip()
    until((roamer.folder.parent / "began").exists)
    roamer.write("p", "the user's\n")
    roamer.write("../go", "")
    roamer.finish(job)
    roamer.cli("resubmit", job)
    assert Path(roamer.finish(job).reason.rpartition(" is in ")[2]).read_text() == "the user's\n"


def test_a_nodes_stream_spares_a_file_that_was_written_while_its_parent_ran(roamer):
    here = 'executable = /bin/sh\nrequirements = Machine == "here"\n'
    roamer.write("a.sh", "touch began; until [ -e report ]; do sleep 0.05; done")
    roamer.write("a.sub", f"{here}arguments = a.sh\nqueue")
    roamer.write("b.sub", f"{here}arguments = --nonsense\nerror = report\nqueue")
    job = roamer.client.submit(roamer.write("a.dag", "JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B"))
    until((roamer.folder / "began").exists)
    roamer.write("report", "the user's\n")
    roamer.finish(job)
    assert roamer.lines("report") == ["the user's"] and roamer.lines(f"report.muster-{job}.B")


def test_a_result_that_replaced_a_jobs_input_meanwhile_is_not_replaced_by_that_job(roamer):
    roamer.write("all", "head\n")
    commands = [
        muster.Command(["sh", "-c", f"echo {n} >> all"], sites="far", inputs="all", outputs="all") for n in (1, 2)
    ]
    jobs = roamer.client.submit_many(commands, base_dir=roamer.folder, hold=True, replace_copies=True)
    for job in jobs:
        roamer.client.release(job)
        roamer.finish(job)
    assert texts(roamer.folder) == {"all": "head\n1\n", f"all.muster-{jobs[1]}": "head\n2\n"}

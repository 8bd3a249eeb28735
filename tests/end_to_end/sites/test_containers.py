"""Jobs in containers: real Apptainer, run by an account that is not root, with a registry on loopback."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from muster import Command, Executor
from muster_testbed.cluster import containers
from muster_testbed.grid import until
from tests.support.federation import federation
from tests.support.harness import ROOT, User, require
from tests.support.registry import registry_server
from tests.support.servers import http_server

AT_SITE = {"image": containers.IMAGE, "set": {"TransferContainer": False}}
INSIDE = "! test -e /usr/bin/env && echo inside"
AWKWARD = "a $HOME `id` $(id), 'b' \"c\" \\n\nd"


@pytest.fixture(scope="module")
def _sites(running_cluster, tmp_path_factory):
    """Slurm's nodes reach the registry, and `fortress` has no network. `beta` has no runtime, `gamma` a broken one."""
    require(not containers.missing(), containers.missing())
    containers.fill()
    user, sites = User(tmp_path_factory.mktemp("containers")), running_cluster.sites()
    script = "#!/bin/sh\\necho 'ERROR  : Failed to create user namespace' >&2; exit 255"
    running_cluster.run("gamma", f'mkdir -p broken; printf "{script}" > broken/apptainer; chmod +x broken/apptainer')
    setups = {"slurm": containers.SETUP, "fortress": containers.SETUP, "beta": "", "gamma": "PATH=$PATH:~/broken"}
    user.configure({name: sites[name] | {"setup": setup, "idle": 60} for name, setup in setups.items()})
    yield user
    user.stop()
    until(lambda: not running_cluster.user_processes(), timeout=45)
    for log in user.home.path.glob("*/log"):
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def user(_sites, tmp_path, monkeypatch):
    _sites.folder = tmp_path
    monkeypatch.chdir(tmp_path)
    yield _sites
    _sites.client.cancel([job.id for job in _sites.client.jobs(active_only=True)])


@pytest.fixture
def registry():
    with registry_server() as registry:
        yield registry


@pytest.fixture(scope="module")
def sif(_sites, running_cluster):
    path = running_cluster.shared / "busybox.sif"
    running_cluster.run("login", f"{containers.SETUP}; apptainer build {path} {containers.IMAGE}")
    return path


def submit(user, script, site="fortress", **options):
    return user.client.submit(Command(["sh", "-c", script], sites=[site], **AT_SITE | options))


def printed(user, job):
    status = user.finish(job)
    assert status.state == "done", (status.reason, user.client.logs(job, stderr=True))
    return user.client.logs(job).decode()


def await_output(user, job, text):
    until(lambda: user.client.status(job).state == "running" and text.encode() in user.client.logs(job))


def images_at(cluster, host, name):
    return cluster.run(host, f"find . -path '*/images/*' -name {name} -prune").stdout.split()


def test_only_sites_with_a_runtime_that_works_match(user):
    ads = until(lambda: (found := user.json("resources")) and all("OpSys" in ad for ad in found) and found)
    assert {ad["Name"]: ad["ContainerRuntime"][:13] for ad in ads if ad.get("HasContainer")} == {
        "slurm": "apptainer 1.4",
        "fortress": "apptainer 1.4",
    }
    assert "starts no container: ERROR : Failed to create user namespace" in user.cli("site", "check", "gamma").stdout
    user.write("job.jdl", 'Executable = "true"; ContainerImage = "/cvmfs/x";')
    assert "2 of 4  the need for a container runtime" in user.cli("match", "job.jdl").stdout
    refused = user.cli("run", "--image", "/cvmfs/x", "--site", "beta", "--", "true", code=None)
    assert "can never run" in refused.stderr and "container runtime" in refused.stderr


def test_a_sweep_runs_in_the_submitters_file_which_each_site_gets_once(user, sif, running_cluster):
    shutil.copy(sif, "my image.sif")
    user.write("in.txt", "data\n")
    script = f"{{ {INSIDE}; cat in.txt; echo $MUSTER_SITE; }} > out{{}}.txt"
    for site in ("slurm", "fortress"):
        before = images_at(running_cluster, host := site.replace("slurm", "login"), "image.sif")
        options = ["--array", "1-4", "--site", site, "--input", "in.txt", "--output", "out{}.txt", "--dir", site]
        user.cli("run", "--image", "my image.sif", *options, "--", "sh", "-c", script)
        assert [path.read_text() for path in Path(site).iterdir()] == [f"inside\ndata\n{site}\n"] * 4
        assert len(images_at(running_cluster, host, "image.sif")) == len(before) + 1


def test_a_folder_and_a_download_are_images_too(user, sif, tmp_path):
    shutil.copytree(containers.IMAGE, "root", symlinks=True)
    job = submit(user, "cat /etc/motd", image="root", set={})
    assert user.finish(job).state == "failed"
    user.write("root/etc/motd", "mended\n")
    user.cli("resubmit", job, "--refresh")
    assert printed(user, job) == "mended\n"
    with http_server(sif.parent) as web:
        assert printed(user, submit(user, INSIDE, image=web.url(sif.name), set={})) == "inside\n"


@pytest.mark.parametrize(("site", "by_muster"), [("slurm", False), ("fortress", True)])
def test_a_tag_is_pulled_once_and_means_what_it_did_at_submission(user, registry, site, by_muster):
    image, digest = registry.push("lab/tool:latest", containers.IMAGE, Env=[f"VERSION=1-{site}"])
    sweep = user.client.submit(
        Command(["sh", "-c", "echo $VERSION"], array="1-4", image=image, sites=[site]), hold=True
    )
    registry.push("lab/tool:latest", containers.IMAGE, Env=[f"VERSION=2-{site}"])
    user.client.release([sweep])
    assert user.finish(sweep).state == "done", user.cli("why", sweep).stdout
    assert {user.client.logs(f"{sweep}.{member}") for member in range(1, 5)} == {f"1-{site}\n".encode()}
    assert printed(user, submit(user, "echo $VERSION", site, image=f"{image}@{digest}", set={})) == f"1-{site}\n"
    assert registry.downloads() == [by_muster]
    assert printed(user, submit(user, "echo $VERSION", site, image=image, set={})) == f"2-{site}\n"


def test_a_federation_can_hold_a_file(sif, running_cluster, new_user, tmp_path, monkeypatch):
    (tmp_path / "federation").mkdir()
    with federation(tmp_path / "federation") as served:
        for name, value in served.variables.items():
            monkeypatch.setenv(name, value)
        served.publish("lab/tool.sif", sif.read_bytes())
        user = new_user()
        user.configure({"fortress": running_cluster.sites()["fortress"] | {"setup": containers.SETUP}})
        assert printed(user, submit(user, INSIDE, image="osdf:///lab/tool.sif", set={})) == "inside\n"
    assert len(served.caches[0].requests) == 1


def test_a_registry_can_hold_a_file(user, registry, sif):
    assert printed(user, submit(user, INSIDE, image=registry.push_file("file:1", sif), set={})) == "inside\n"


def test_values_stay_text_and_the_images_own_variables_stay_usable(user, registry):
    image, _ = registry.push(
        "env:1", containers.IMAGE, Env=["PATH=/tool:/bin", "MINE=image", "BOTH=image", "OMP_NUM_THREADS=64"]
    )
    user.write("job.jdl", f'Executable = "env"; Arguments = {{"-0"}}; ContainerImage = "{image}"; Site = "fortress";')
    more = ["--set", 'Environment={"PATH=/first:$PATH", "SEEN=${MINE}-$SHELL"}']
    options = ["--env", f"TEXT={AWKWARD}", "--env", "BOTH=job", "--env", "a.b=c", "--env", "LD_LIBRARY_PATH=/x", *more]
    found = dict(each.split("=", 1) for each in user.cli("run", "job.jdl", *options).stdout.split("\0")[:-1])
    wanted = {"TEXT": AWKWARD, "MINE": "image", "BOTH": "job", "a.b": "c", "LD_LIBRARY_PATH": "/x"}
    wanted |= {"OMP_NUM_THREADS": "1", "MUSTER_SITE": "fortress", "SEEN": "image-/bin/bash"}
    assert found.items() >= wanted.items() and found["PATH"].startswith("/first:/tool:/bin")
    assert not found.keys() & {"SHELL", "MUSTER_SLOTS", "SSH_CLIENT"}


def test_every_step_of_a_job_runs_inside(user):
    for name in ("before.sh", "after.sh"):
        user.write(name, f"#!/bin/sh\n{INSIDE} $1\n")
    user.write("in.txt", "from stdin\n")
    job = user.client.submit(
        f"""ContainerImage = "{containers.IMAGE}"; TransferContainer = false; ContainerTargetDir = "/srv/a,b";
        Setup = "word=$(readlink /bin/sh)"; Executable = "sh"; StdInput = "in.txt"; InputSandbox = {{"in.txt"}};
        Arguments = "-c 'cat; pwd; echo $0; touch $TMPDIR/x made; exit 255' $word"; OutputSandbox = "made";
        Prologue = "before.sh"; PrologueArguments = "first"; Epilogue = "after.sh"; EpilogueArguments = "last";
        Site = "fortress";"""
    )
    status = user.finish(job)
    assert (status.state, status.exit_code, status.attempts) == ("failed", 255, 1)
    assert user.client.logs(job).decode() == "inside first\nfrom stdin\n/srv/a,b\nbusybox\ninside last\n"
    assert user.client.logs(job, stderr=True) == b""
    assert "made" in [path.name for path in user.client.output(job, "back")]


def test_a_batch_script_runs_in_place_and_sees_inputs_that_lie_elsewhere(user, running_cluster):
    top = running_cluster.shared / "in place"
    running_cluster.run("login", f"mkdir -p '{top}'/{{work,data}}; cd '{top}'; echo far > data/x; ln -s ../data work/")
    user.folder = top / "work"
    user.write("job.sh", f"#!/bin/sh\n#SBATCH -o out.txt\n{INSIDE}; pwd; cat data/x; echo $SLURM_NTASKS_PER_NODE\n")
    options = [
        "--site",
        "slurm",
        "--input",
        "data/x",
        "--env",
        "APPTAINER_NO_MOUNT=tmp",
        "--env",
        "SLURM_NTASKS_PER_NODE=1",
    ]
    user.cli("run", "--image", containers.IMAGE, "--set", "TransferContainer=false", *options, "job.sh")
    assert user.lines("out.txt") == ["inside", str(user.folder), "far", "1"]


def test_signals_reach_the_program_once_and_cancelling_leaves_nothing(user, running_cluster):
    script = "trap 'echo usr1' USR1; trap 'echo term' TERM; setsid sleep 777 & echo ready; while :; do sleep 0.1; done"
    job = submit(user, script, setup="true")
    await_output(user, job, "ready")
    user.client.signal([job], signal.SIGUSR1)
    await_output(user, job, "usr1")

    def own():
        return {pid for pid, line in running_cluster.user_processes().items() if "777" in line or "Apptainer" in line}

    user.client.suspend([job])
    user.await_state(job, "suspended")
    assert {Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] for pid in own()} <= {"T", "D"}
    user.client.cancel([job])
    assert user.finish(job).state == "cancelled"
    assert user.client.logs(job).split() == [b"ready", b"usr1", b"term"] and not own()


@pytest.mark.parametrize("checkpoint", [(), "state"])
def test_the_runtime_outlasts_a_program_that_is_saving_its_state(user, checkpoint):
    """It may be what serves the image's files, and it ends with the script that started that program."""
    saver = "trap 'sleep 0.3; grep -ao Apptainer /proc/$0/cmdline; exit' TERM; while :; do sleep 0.1; done"
    job = submit(user, f"sh -c {shlex.quote(saver)} $PPID & wait", wall_time=1, checkpoint=checkpoint)
    assert user.finish(job).reason_code == "wall_time"
    assert user.client.logs(job) == b"Apptainer\n"


def test_a_terminal_works_inside(user):
    job = submit(user, "test -t 0 && echo $TERM", terminal="vt100")
    assert printed(user, job).strip() == "vt100"


def test_limits_hold_inside(user):
    greedy = submit(user, "dd if=/dev/zero of=/dev/null bs=400M", memory=150)
    warned = AT_SITE["set"] | {"WarningTime": 1}
    slow = submit(user, "trap 'echo warned' USR1; while :; do sleep 0.1; done", wall_time=2, set=warned)
    crashed = submit(user, "kill -SEGV $$")
    assert [user.finish(job).reason_code for job in (greedy, slow, crashed)] == ["memory", "wall_time", "signal"]
    assert user.client.logs(slow) == b"warned\n"


def test_a_checkpoint_is_carried_from_one_container_to_the_next(user):
    script = "echo x >> state; test $(wc -l < state) = 2 || exit 85; cat state"
    job = submit(user, script, checkpoint="state", set=AT_SITE["set"] | {"CheckpointExitCode": 85})
    assert printed(user, job) == "x\nx\n"


def test_htcondors_images_run_with_their_entry_points(user, registry):
    image, _ = registry.push("entry:1", containers.IMAGE, Entrypoint=["echo", "entry"], Cmd=["default"])
    cases = {
        "": "entry default",
        "executable = /bin/echo\narguments = \"'$HOME `id`'\"": "entry /bin/echo $HOME `id`",
        "executable = /bin/echo\narguments = own\ndocker_override_entrypoint = true": "own",
    }
    start = f'universe = docker\ndocker_image = {image[9:]}\nrequirements = HasDocker && Machine == "fortress"'
    jobs = [user.client.submit(user.write(f"{n}.sub", f"{start}\n{text}\nqueue")) for n, text in enumerate(cases)]
    assert [printed(user, job).strip() for job in jobs] == list(cases.values())


def test_an_executors_calls_share_a_warm_interpreter_inside(user):
    def where(_):
        return os.getpid(), os.path.exists("/var/log"), os.environ["MUSTER_JOB_ID"]

    python = {"APPTAINER_BIND": ",".join(filter(os.path.exists, ("/usr", "/lib", "/lib64")))}
    with Executor(home=user.home.path, sites=["slurm"], environment=python, **AT_SITE) as pool:
        pids, outside, jobs = zip(*(pool.submit(where, number).result(60) for number in range(3)), strict=True)
    assert len(set(pids)) < len(set(jobs)) == 3 and not any(outside)  # The site may have two pilots.


def test_the_example(user, sif):
    shutil.copytree(ROOT / "examples/container", user.folder, dirs_exist_ok=True)
    assert "warning" not in user.cli("run", "factors.sub", "--image", sif).stderr
    assert user.lines("factors-1001.txt") == ["BusyBox", "1001: 7 11 13"]


def test_a_missing_image_is_one_error(user, registry):
    known = len(user.client.jobs())
    for image, error in {
        f"docker://{registry.address}/none:1": "the registry has no such image",
        "none.sif": 'the image "none.sif" does not exist',
    }.items():
        refused = user.cli("submit", "--array", "1-500", "--image", image, "--", "true", code=None)
        assert refused.returncode and error in refused.stderr and len(refused.stderr.splitlines()) == 1
    assert len(user.client.jobs()) == known
    sweep = user.client.submit(Command(["true"], array="1-500", image="/cvmfs/none", retry=3))
    assert "the image /cvmfs/none does not exist on " in user.await_state(sweep, "held").reason
    assert not any(user.client.status(f"{sweep}.{member}").attempts for member in (1, 2, 500))


def test_a_runtime_that_fails_is_the_nodes_fault_and_nothing_runs_outside(running_cluster, new_user):
    """One site only claims to have a runtime. The other's refuses its first job, after it has passed every trial."""
    require(not containers.missing(), containers.missing())
    containers.fill()
    flaky = f"""#!/bin/sh
case "$*" in *payload*) mkdir ~/failed 2>/dev/null && echo 'FATAL:   no loop device is free' >&2 && exit 255;; esac
exec {containers.APPTAINER}/bin/apptainer "$@"
"""
    running_cluster.run("alpha", f"mkdir -p flaky; printf %s {shlex.quote(flaky)} >flaky/apptainer; chmod +x flaky/*")
    user, sites = new_user(), running_cluster.sites()
    claims = {"setup": "", "attributes": {"HasContainer": True}}
    user.configure({"alpha": sites["alpha"] | {"setup": "PATH=$PATH:~/flaky"}, "beta": sites["beta"] | claims})
    bare = submit(user, "touch ~/ran", "beta")
    job = submit(user, f"{INSIDE} payload", "alpha", set=AT_SITE["set"] | {"RetryCount": 0})
    assert "beta has no Apptainer or Singularity" in user.await_state(bare, "held").reason
    assert not (running_cluster.home("beta") / "ran").exists()
    assert printed(user, job) == "inside payload\n"
    assert "its container could not be started: no loop device is free" in user.cli("events", job).stdout

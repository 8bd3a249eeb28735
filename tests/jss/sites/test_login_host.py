"""What Muster makes of a login host: its batch commands, its modules and its limits."""

import asyncio
import os
import subprocess

import pytest

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import adaptor_for, scripts
from jss.sites.adaptor import NotSent
from jss.sites.runner import Runner
from jss.wrapper.modules import with_modules
from muster import batch_systems, ssh_agents
from muster.config.settings import SiteConfig
from muster.home import Home
from tests.support.stand_ins import StandIns

PILOT = PilotRecord("tag", "hpc", SiteConfig())


def bash(script, **variables):
    return subprocess.run(["bash", "-s"], input=script, env=variables or None, capture_output=True, text=True).stdout


def programs(folder, **scripts):
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def path(tmp_path):
    """A `PATH` with the basic tools, and none of the batch commands that this machine may have."""
    (folder := tmp_path / "basic").mkdir()
    tools = "bash sh cat env base64 timeout setsid grep sort head id mkdir chmod cp wc ls rm date sed"
    for found in bash(f"type -P {tools}").split():
        (folder / os.path.basename(found)).symlink_to(found)
    return folder


@pytest.mark.parametrize(
    ("setup", "logs_in"),
    [
        *((each, True) for each in ("ml GCC", "true\n  ml GCC", "cd x && ml", "if ml A; then :; fi", "module load a")),
        *((each, False) for each in ("conda activate ml", "ml=1", ". ~/ml/bin/activate", "mlflow ui", "cat a.xml")),
    ],
)
def test_the_login_files_are_read_only_for_modules(setup, logs_in):
    assert ("/etc/profile" in with_modules(setup)) == logs_in


def test_a_slow_setup_is_run_once_for_the_commands_and_afresh_for_a_pilot(tmp_path, monkeypatch, path):
    batch = StandIns(tmp_path / "bin")
    (batch.folder / "full").touch()
    monkeypatch.setattr(Runner, "_environment", lambda _: {"HOME": str(tmp_path), "PATH": str(path), "LIST": "a"})
    setup = 'echo >> ~/runs; [ -n "$LOADED" ] || PATH=$(cat ~/where):$PATH; export LOADED=1 LIST="$LIST b"'
    commands = {"submit": "enqueue {script}", "status": "squeue", "cancel": "scancel {name}"}
    config = SiteConfig.from_table({"kind": "batch", "setup": setup, "relay": False, **commands}, "hpc")
    site, where = adaptor_for("hpc", config, Home(tmp_path / "home")), tmp_path / "where"
    programs(batch.folder, enqueue="env > ~/inherited; echo 7")
    where.write_text(str(batch.folder))

    async def story():
        assert await site.submit([Ticket("tag", "token", [], "", 1, 1)], []) == "7"
        await asyncio.gather(*(site.poll([PILOT]) for _ in range(3)))
        await site.cancel([PILOT])
        assert (tmp_path / "runs").read_text() == "\n" and len(batch.calls("squeue")) == 3
        where.write_text(str(batch.folder.rename(tmp_path / "upgraded")))
        assert await site.run("type -P enqueue") == f"{tmp_path}/upgraded/enqueue\n"
        (tmp_path / "upgraded/enqueue").unlink()
        for _ in range(2):
            with pytest.raises(NotSent, match="has no `enqueue` in a login shell, or after the `setup`"):
                await site.poll([PILOT])
        assert (tmp_path / "runs").read_text() == "\n" * 3

    asyncio.run(story())
    inherited = dict(line.split("=", 1) for line in (tmp_path / "inherited").read_text().splitlines())
    in_pilot = bash(f'{scripts.setup(config)}; echo "$LIST|${{PATH%%:*}}"', **inherited)
    assert (inherited["LIST"], in_pilot) == ("a b", f"a b|{tmp_path}/upgraded\n")


SLURM, CONDOR = {"sbatch": "", "sinfo": ""}, {"condor_submit": "", "condor_q": ""}
WRAPPERS = {"qsub": "", "pbsnodes": "", "qstat": "exit 2", "bsub": ""}
DOWN = {"sinfo": "echo Unable to contact slurm controller >&2; exit 1"}
UNCONFIGURED = {"sinfo": "echo Could not establish a configuration source >&2; exit 1"}


@pytest.mark.parametrize(
    ("installed", "kind"),
    [
        ({}, None),
        (SLURM | WRAPPERS | {"qstat": ""} | CONDOR, "slurm"),
        (SLURM | WRAPPERS | DOWN, "slurm"),
        (SLURM | DOWN | CONDOR, "htcondor"),
        (SLURM | UNCONFIGURED, None),
        ({"qsub": "", "qstat": "", "pbsnodes": ""} | CONDOR, "pbs"),
        ({"qsub": "", "qstat": "exit 1", "qconf": ""}, "gridengine"),
        ({"bsub": "", "bqueues": ""}, "lsf"),
    ],
)
def test_the_kind_of_a_host(tmp_path, path, installed, kind):
    (tmp_path / ".bash_profile").write_text(f"echo -n Welcome; PATH={programs(tmp_path / 'bin', **installed)}:{path}")
    found = batch_systems.read(bash(batch_systems.script(""), HOME=str(tmp_path), PATH=str(path)))
    assert [each.kind for each in found[:1]] == [kind] * bool(kind)


@pytest.mark.parametrize(
    ("mounts", "groups", "files", "limits"),
    [
        (
            ["/ {top} rw - cgroup2 cgroup2 rw"],
            "0::/user/me/session",
            {"user/me/cpu.max": "250000 100000", "user/memory.max": 3 << 30, "user/me/session/memory.max": "max"},
            "3 3072",
        ),
        (["/ {top} rw - cgroup2 none rw"], "0::/", {"cpu.max": "max 100000", "memory.high": 1 << 30}, "64 1024"),
        (
            [
                "/docker/a {top}/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct",
                "/ {top}/m rw - cgroup cgroup rw,memory",
            ],
            "3:cpu,cpuacct:/docker/a\n2:memory:/me\n1:pids:/other\n0::/",
            {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000, "m/me/memory.limit_in_bytes": 2 << 30}
            | {"m/memory.limit_in_bytes": 9223372036854771712, "m/other/memory.limit_in_bytes": 1 << 20},
            "1 2048",
        ),
        (["/ {top} rw - cgroup x rw,cpu"], "1:cpu:/", {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 1}, "64 9000"),
    ],
)
def test_a_hosts_size_is_within_the_cgroups_of_the_login(tmp_path, mounts, groups, files, limits):
    mountinfo = "\n".join(f"1 2 0:3 {each}".format(top=tmp_path) for each in ["/ / rw - ext4 /dev/a rw", *mounts])
    for name, text in {"mountinfo": mountinfo, "cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    script = f"cpus=64 memory=9000\n{scripts.CGROUP_LIMITS}\ncgroup_limits {tmp_path}; echo $cpus $memory"
    assert bash(script).strip() == limits


def test_the_latest_agents_come_first_and_those_that_have_gone_are_forgotten(tmp_path, monkeypatch):
    home, (first, second, third) = Home(tmp_path / "home"), (tmp_path / name for name in "abc")

    def offer(path):
        path.touch()
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
        ssh_agents.offer(home)
        monkeypatch.delenv("SSH_AUTH_SOCK")

    for each in first, second, first:
        offer(each)
    assert ssh_agents.known(home) == [str(first), str(second)]
    second.unlink()
    offer(third)
    assert (ssh_agents.known(home), ssh_agents.usable(home)) == ([str(third), str(first)], [])

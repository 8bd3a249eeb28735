"""What the adaptors make of all that Slurm, HTCondor and ssh can say."""

import asyncio
import os

import pytest

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import adaptor_for
from jss.sites.adaptor import NotSent, Presence, SiteError
from jss.sites.runner import Runner
from muster.config.settings import SiteConfig
from muster.home import Home
from tests.support.stand_ins import StandIns

PILOT = PilotRecord("tag", "hpc", SiteConfig())
SLURM_SAYS = {
    Presence.PRESENT: """CONFIGURING COMPLETING RUNNING REQUEUED REQUEUE_FED RESIZING REVOKED SIGNALING STAGE_OUT
        STOPPED SUSPENDED A_STATE_OF_THE_FUTURE PENDING|Priority PENDING|Resources PENDING|BeginTime
        PENDING|PartitionDown PENDING|PartitionNodeLimit PENDING|QOSMaxJobsPerUserLimit PENDING|AssocMaxJobsLimit
        PENDING|QOSMaxGRESPerUser PENDING|MaxCpuPerAccount PENDING|AssocGrpCpuLimit PENDING|Dependency""",
    Presence.GONE: "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT",
    Presence.STUCK: """REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT PENDING|JobHeldAdmin PENDING|JobHoldMaxRequeue
        PENDING|launch_failed_requeued_held PENDING|DependencyNeverSatisfied PENDING|AccountNotAllowed
        PENDING|QOSMaxWallDurationPerJobLimit PENDING|QOSMaxGRESPerJob PENDING|AssocMaxMemPerNode
        PENDING|QOSMinGRES PENDING|MaxMemPerLimit PENDING|ReservationDeleted PENDING|PartitionTimeLimit""",
}


@pytest.fixture
def site(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return lambda kind, **settings: adaptor_for("hpc", SiteConfig.from_table({"kind": kind, **settings}, "hpc"), home)


@pytest.mark.parametrize("presence", SLURM_SAYS)
def test_slurms_states_and_reasons(site, presence):
    slurm, said = site("slurm"), SLURM_SAYS[presence].split()
    lines = (f"muster-tag|7|{each}" + "|None" * ("|" not in each) for each in said)
    assert {
        line: slurm.read([line], PILOT).presence for line in lines if slurm.read([line], PILOT)[0] != presence
    } == {}


def test_in_a_federation_the_cluster_that_runs_it_counts(site):
    listing = ["CLUSTER: a", "muster-tag|67108865|CANCELLED|None", "CLUSTER: b", "muster-tag|67108865|RUNNING|None"]
    assert site("slurm").read(listing, PILOT) == (Presence.PRESENT, "Slurm says RUNNING", "67108865")


@pytest.mark.parametrize(
    ("status", "starts", "presence", "note"),
    [
        (1, 0, Presence.PRESENT, "says idle"),
        (1, 1, Presence.STUCK, "evicted it"),
        (2, 1, Presence.PRESENT, "says running"),
        (3, 1, Presence.PRESENT, "says removed"),
        (4, 1, Presence.GONE, "says completed"),
        (5, 0, Presence.STUCK, "says held: no such file"),
        (6, 1, Presence.PRESENT, "says sending output"),
        (7, 1, Presence.PRESENT, "says suspended"),
    ],
)
def test_htcondors_statuses(site, status, starts, presence, note):
    listing = ["6.0 other 4 1 undefined", f"7.0 tag {status} {starts} no such file"]
    assert site("htcondor").read(listing, PILOT) == (presence, f"HTCondor {note}", "7.0")


@pytest.mark.parametrize(("directives", "cluster"), [((), "usual"), (("-M far",), "far"), (("--clusters=far",), "far")])
def test_a_logins_variables_fill_gaps_and_override_nothing(site, tmp_path, monkeypatch, directives, cluster):
    batch = StandIns(tmp_path / "bin")
    (batch.folder / "full").touch()
    login = {"SBATCH_ACCOUNT": "mine", "SBATCH_CLUSTERS": "usual", "SBATCH_QOS": "high", "SBATCH_TIMELIMIT": "1"}
    login |= {
        "SQUEUE_ACCOUNT": "x",
        "SCANCEL_STATE": "x",
        "HOME": str(tmp_path),
        "PATH": f"{batch.folder}:{os.defpath}",
    }
    monkeypatch.setattr(Runner, "_environment", lambda _: login)
    slurm = site("slurm", cpus=1, walltime=600, directives=("--exclusive -q low", *directives))

    async def story():
        await slurm.submit([Ticket("tag", "token", [], "", 1, 1, walltime=600)], [])
        await slurm.poll([PILOT])
        await slurm.cancel([PILOT])

    asyncio.run(story())
    sbatch, *others = ((batch.folder / f"{name}.environment").read_text() for name in ("sbatch", "squeue", "scancel"))
    assert "SBATCH_ACCOUNT=mine" in sbatch and "SBATCH_QOS" not in sbatch and "SBATCH_TIMELIMIT" not in sbatch
    for seen in others:
        assert f"SLURM_CLUSTERS={cluster}\n" in seen and "SQUEUE_" not in seen and "SCANCEL_" not in seen


@pytest.mark.scenario("huge-output")
@pytest.mark.parametrize("script", ["yes an error", "yes an error >&2"])
def test_a_command_that_prints_without_end_is_stopped(script):
    with pytest.raises(SiteError, match=r"(?s)printed over 16 MB, and was stopped: .*an error"):
        asyncio.run(Runner().run(script, timeout=None))


def test_a_command_whose_connection_is_lost_may_have_run(site, tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text('#!/bin/sh\ncase "$*" in *"bash -s") exit 255 ;; esac')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(SiteError, match="the connection to far was lost") as failure:
        asyncio.run(site("ssh", login="far").runner.run("true"))
    assert not isinstance(failure.value, NotSent)


def test_ssh_has_no_locale_of_the_daemons_to_send(site, tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text('#!/bin/sh\ncase "$*" in *"bash -s") exec bash -s ;; esac')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in "LANG", "LC_NUMERIC", "SSH_AUTH_SOCK":
        monkeypatch.setenv(name, "C")
    printed = asyncio.run(site("ssh", login="far").runner.run('echo "$LANG,$LC_NUMERIC,$SSH_AUTH_SOCK"'))
    assert printed == ",,C\n"

"""The `lsf` kind, against commands that print in the formats of the manual."""

import asyncio
import getpass
import re

import pytest

from jss.sites.adaptor import Presence, SiteError
from muster.errors import ConfigError
from tests.support.printed_sites import PILOT, TAG, PrintedSite, discovered, fixed, sizes, ticket

QUEUES = """
QUEUE: normal
  -- For most work.  This is the default queue.

PARAMETERS/STATISTICS
PRIO NICE STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN SSUSP USUSP  RSV PJOBS
 30    0  Open:Active       -   24    -    -    90    48    42     0     0    0     6
Interval for a host to accept two jobs is 0 seconds

DEFAULT LIMITS:
 RUNLIMIT
     15.0 min

 MEMLIMIT
    100 M

MAXIMUM LIMITS:
 RUNLIMIT
   1440.0 min of Slow

 CORELIMIT MEMLIMIT
      0 M     100 G

SCHEDULING PARAMETERS
           r15s   r1m  r15m   ut      pg    io   ls    it    tmp    swp    mem
 loadSched   -     -     -     -       -     -    -     -     -      -      -

USERS: all
HOSTS:  thin/+2 fat
-------------------------------------------------------------------------------

QUEUE: gpu
  -- No description provided.

PARAMETERS/STATISTICS
PRIO NICE STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN SSUSP USUSP  RSV PJOBS
 40    0  Open:Active       -    -    -    -     0     0     0     0     0    0     0

 TASKLIMIT
 2 2 12

SCHEDULING POLICIES:  FAIRSHARE  EXCLUSIVE

USERS: all
HOSTS:  all ~thin/ ~fat
"""
BHOSTS = """\
HOST_NAME          STATUS          JL/U    MAX  NJOBS    RUN  SSUSP  USUSP    RSV
login              closed_Full     -         0      0      0      0      0      0
c1.example         ok              -        16     10     10      0      0      0
c2.example         closed_Adm      -        16      0      0      0      0      0
fat                ok              -         -     32     32      0      0      0
g1                 ok              -        24      0      0      0      0      0
"""
LSHOSTS = """\
HOST_NAME                       type       model  cpuf ncpus maxmem maxswp server RESOURCES
login                         X86_64        Slow  10.0     8    32G     4G    Yes (mg)
c1.example                    X86_64        Slow  10.0    16  62.5G     4G    Yes ()
c2.example                    X86_64        Slow  10.0    16 64000M     4G    Yes ()
fat                           X86_64        Fast  20.0    64   1.4T     4G    Yes ()
g1                            X86_64        Fast  20.0    24   200G      -    Yes ()
"""
GPUS = """\
HOST_NAME   gpu_id       gpu_model   gpu_driver   gpu_factor      numa_id
g1               0 TeslaV100_SXM2_       535.10          7.0            0
                 1 TeslaV100_SXM2_       535.10          7.0            1
"""
OURS = f"-J muster-{TAG} -rn -o /dev/null"


def set_parameters(lsf, **changes):
    parameters = {"DEFAULT_QUEUE": "normal", "ABS_RUNLIMIT": "Y", "RESOURCE_RESERVE_PER_TASK": "N"} | changes
    lsf.command("bparams", {"-a": "".join(f"\t{name} = {value}\n" for name, value in parameters.items())})


@pytest.fixture
def lsf(tmp_path, monkeypatch):
    lsf = PrintedSite(tmp_path, monkeypatch, "lsf")
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))
    (tmp_path / "lsf.conf").write_text("# LSF_UNIT_FOR_LIMITS=KB\nLSF_UNIT_FOR_LIMITS=GB\n")
    set_parameters(lsf)
    lsf.command("bqueues", {"-l": QUEUES})
    lsf.command("bhosts", {"-w -X": BHOSTS})
    lsf.command("lshosts", {"-w": LSHOSTS, "-w -gpu": GPUS})
    lsf.command("bmgroup", {"-w -r": "GROUP_NAME    HOSTS\nthin          c1.example c2.example\n"})
    lsf.command("bsub", {"*": "Using 5 GB\nJob <77> is submitted to queue <normal>.\n"})
    lsf.command("bkill", {"*": "!echo No matching job found >&2; exit 255"})
    return lsf


def test_the_default_queue_offers_its_hosts_within_its_limits(lsf):
    facts, settings = discovered(lsf())
    assert sizes(facts) == [("", 16, 57600, 0, 2, 86400), ("", 24, 102400, 0, 1, 86400)]
    assert (facts.nodes, facts.cpus, facts.free_cpus, facts.waiting_jobs) == (3, 96, 38, 6)
    assert fixed(settings) == (None, None, 0, None, ())


def test_a_listed_queue_has_its_gpus(lsf):
    assert sizes(discovered(lsf(queue="gpu"))[0]) == [("gpu", 12, 184320, 2, 1, 0)]


def test_a_queue_that_does_not_exist_is_answered_with_those_that_do(lsf):
    with pytest.raises(SiteError, match=r'no queue "long".* one of normal, gpu'):
        discovered(lsf(queue=["gpu", "long"]))


@pytest.mark.parametrize(
    ("settings", "asked", "options"),
    [
        ({}, ticket(4, memory=3000, walltime=601), "-n 4 -W 11 -M 3000MB -R span[hosts=1] rusage[mem=3000MB]"),
        ({"memory_per_slot": True}, ticket(4, memory=3001), "-n 4 -M 3001MB -R span[hosts=1] rusage[mem=751MB]"),
        (
            {"queue": "gpu", "account": "p1"},
            ticket(1, gpus=2, queue="gpu"),
            "-q gpu -P p1 -n 2 -gpu num=2:j_exclusive=yes -R span[hosts=1]",
        ),
        (
            {"directives": ["#BSUB -J mine -n2 -W 1:00", '-R "rusage[mem=4] span[ptile=2]"']},
            ticket(2, memory=4096, walltime=3600),
            "-M 4096MB -n 2 -W 1:00 -R rusage[mem=4] span[ptile=2]",
        ),
    ],
)
def test_a_pilot_asks_for_its_size_on_one_host(lsf, settings, asked, options):
    assert lsf.submitted(lsf(**settings), asked) == ("77", f"{OURS} {options}")


def test_memory_is_divided_where_it_is_reserved_for_each_slot(lsf):
    set_parameters(lsf, RESOURCE_RESERVE_PER_TASK="Y")
    assert lsf.submitted(lsf(), ticket(4, memory=4000))[1].endswith("-M 4000MB -R span[hosts=1] rusage[mem=1000MB]")


def test_a_run_limit_that_depends_on_speed_is_reckoned_on_the_fastest_host(lsf):
    set_parameters(lsf, ABS_RUNLIMIT="N")
    assert discovered(lsf())[0].longest == 43200
    assert "-W 60/fat " in lsf.submitted(lsf(), ticket(walltime=3600))[1]


@pytest.mark.parametrize(("queue", "is_exclusive"), [("gpu", True), ("normal", False)])
def test_a_pilot_takes_a_whole_host_only_where_the_queue_allows_it(lsf, queue, is_exclusive):
    options = lsf.submitted(lsf(queue=queue), ticket(12, queue=queue, exclusive=True))[1]
    told = re.search(r'"exclusive": *true', (lsf.folder / f".muster-site/pilot-{TAG}.sh").read_text())
    assert (options.endswith(" -x"), bool(told)) == (is_exclusive, is_exclusive)


def test_bad_hosts_are_excluded_by_lsfs_names_for_them(lsf):
    options = lsf.submitted(lsf(), ticket(), ["c1", "fat.example", "gone"])[1]
    assert options.endswith("-R select[hname!='c1.example' && hname!='fat'] span[hosts=1]")


@pytest.mark.parametrize(
    ("per_slot", "directives", "settings"),
    [
        ("N", ["-q gpu -n 4 -W 2:30", "-gpu num=2", "-R rusage[mem=2]"], (4, 2048, 2, 9000, ("gpu",))),
        ("Y", ["-n 4", "-R rusage[mem=2]"], (4, 8192, 0, None, ())),
        ("Y", ["-n 4", "-R rusage[mem=500MB/host]"], (4, 500, 0, None, ())),
        ("Y", ["-R rusage[mem=2]"], (None, None, 0, None, ())),
        ("Y", ["-M 3", "-gpu -"], (None, 3072, 1, None, ())),
    ],
)
def test_directives_count_as_settings_in_the_sites_own_unit(lsf, per_slot, directives, settings):
    set_parameters(lsf, RESOURCE_RESERVE_PER_TASK=per_slot)
    assert fixed(discovered(lsf(directives=directives))[1]) == settings


def test_a_memory_directive_that_no_host_has_is_named(lsf):
    with pytest.raises(SiteError, match="ask for 4096000 MB, which queue normal cannot give"):
        discovered(lsf(directives=["-R rusage[mem=4000]"]))


@pytest.mark.parametrize(
    ("directive", "cause"),
    [("-K", "remove -K"), ("-Is", "remove -Is"), ("-W soon", "MINUTES"), ("-n 8 -R span[ptile=4]", "one host")],
)
def test_directives_that_cannot_work_are_refused(lsf, directive, cause):
    with pytest.raises(ConfigError, match=cause):
        lsf(directives=[directive])


@pytest.mark.parametrize(
    ("state", "reasons", "presence", "note"),
    [
        ("RUN", "-|-", Presence.PRESENT, "RUN"),
        ("SSUSP", "-|-", Presence.PRESENT, "SSUSP"),
        ("PEND", "-|Not enough job slot(s): 3 hosts;", Presence.PRESENT, "PEND: Not enough job slot(s): 3 hosts"),
        ("PEND", "-|Dependency condition invalid or never satisfied;", Presence.STUCK, "never satisfied"),
        ("PSUSP", "-|Job was suspended by the user while pending;", Presence.STUCK, "while pending"),
        ("UNKWN", "-|-", Presence.UNKNOWN, "UNKWN"),
        ("EXIT", "TERM_MEMLIMIT: job killed|-", Presence.GONE, "EXIT: TERM_MEMLIMIT: job killed"),
        ("DONE", "-|-", Presence.GONE, "DONE"),
    ],
)
def test_states_and_reasons(lsf, state, reasons, presence, note):
    lsf.command("bjobs", {"*": f"5|EXIT|muster-{TAG}-mine|-|-\n77|{state}|muster-{TAG}|{reasons}\n"})
    sighting = lsf.sighting(lsf())
    assert (sighting.presence, sighting.native_id) == (presence, "77") and sighting.note.endswith(note)


def test_an_outage_is_no_empty_queue(lsf):
    for text in ("No job found", "Job <muster-*> is not found"):
        lsf.command("bjobs", {"*": f"!echo '{text}' >&2; exit 255"})
        assert lsf.sighting(lsf()).presence is Presence.UNLISTED
    lsf.command("bjobs", {"*": "!echo Failed in an LSF library call >&2; exit 255"})
    with pytest.raises(SiteError, match=r"^Failed in an LSF library call"):
        lsf.sighting(lsf())


def test_a_pilot_is_killed_by_its_name(lsf):
    asyncio.run(lsf().cancel_proven([PILOT]))
    assert lsf.calls("bkill") == [["-u", getpass.getuser(), "-J", f"muster-{TAG}"]]


@pytest.mark.slow
def test_a_job_runs_in_a_pilot_of_its_size(lsf, new_user):
    lsf.command("bjobs", {"*": ""})
    assert lsf.run_job(new_user(), "LSB_JOBID=77 LSB_DJOB_NUMPROC=2", "Job <77> is submitted") == "hpc 2\n"
    assert "-n 2 -W 240 -M 3" in " ".join(lsf.calls("bsub")[0])

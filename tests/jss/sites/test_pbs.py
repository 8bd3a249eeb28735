"""The `pbs` kind, against commands that print in the formats of the manual."""

import asyncio
import subprocess

import pytest

from jss.sites.adaptor import Presence, SiteError
from muster.errors import ConfigError
from tests.support.printed_sites import PILOT, TAG, PrintedSite, discovered, fixed, sizes, ticket

SERVER = """\
Server: head
    server_state = Active
    default_queue = route
    resources_max.walltime = 96:00:00
    default_chunk.ncpus = 1
    pbs_version = 23.06.06
"""
QUEUES = """\
Queue: route
    queue_type = Route
    state_count = Transit:0 Queued:1 Held:0 Waiting:0 Running:0 Exiting:0 Begun
\t:0
    route_destinations = staff,closed,small,wide,lo
\tng,route
    enabled = True

Queue: staff
    queue_type = Execution
    acl_user_enable = True
    acl_users = someone-else@head
    enabled = True

Queue: closed
    queue_type = Execution
    enabled = False

Queue: small
    queue_type = Execution
    state_count = Transit:0 Queued:12 Held:3 Waiting:0 Running:4 Exiting:0 Begun:0
    from_route_only = True
    resources_max.ncpus = 8
    resources_max.mem = 32gb
    resources_max.walltime = 02:00:00
    default_chunk.Qlist = cpu
    enabled = True

Queue: wide
    queue_type = Execution
    from_route_only = True
    resources_min.nodect = 2
    enabled = True

Queue: long
    queue_type = Execution
    resources_min.ncpus = 4
    resources_min.walltime = 02:00:01
    default_chunk.Qlist = cpu
    enabled = True

Queue: gpu
    queue_type = Execution
    resources_max.ngpus = 2
    resources_default.place = exclhost
    hasnodes = True
    enabled = True
"""


def vnode(name, cpus, memory, used=0, state="free", **more):
    available = {"host": name.partition("[")[0], "ncpus": cpus, "mem": memory} | more
    lines = [f"state = {state}", "jobs = 7.head/0, 7.head/1", f"resources_assigned.ncpus = {used}"]
    lines += [f"queue = {available.pop('queue')}"] if "queue" in more else []
    lines += [f"resources_available.{key} = {value}" for key, value in available.items()]
    return name + "".join(f"\n     {line}" for line in lines) + "\n\n"


NODES = "".join(
    [
        vnode("c1", 32, "131072000kb", used=2, Qlist="cpu,test", model="rome"),
        vnode("c2", 32, "131071000kb", used=20, Qlist="cpu", model="milan"),
        vnode("c3", 32, "131072000kb", state="down,offline", Qlist="cpu", model="milan"),
        vnode("t1", 64, "1tb", Qlist="test"),
        vnode("g1", 0, "0b", queue="gpu"),
        *(vnode(f"g1[{socket}]", 12, "96gb", ngpus=2, queue="gpu") for socket in (0, 1)),
    ]
)
OURS = f"-N {TAG} -C  -r n -j oe -o /dev/null"


@pytest.fixture
def pbs(tmp_path, monkeypatch):
    pbs = PrintedSite(tmp_path, monkeypatch, "pbs")
    answers = {"--version": "pbs_version = 23.06.06\n", "-Bf": SERVER, "-Qf": QUEUES, "*-f 77.head": "!cat ~/job"}
    pbs.command("qstat", answers)
    pbs.command("pbsnodes", {"-av": NODES})
    pbs.command("qsub", {"*": "You have 5 hours left\n77.head\n"})
    pbs.command("qselect", {f"*-u * -N {TAG}": "77.head\n", "*": ""})
    pbs.command("qdel", {"*": ""})
    return pbs


def test_a_routing_queue_offers_the_nodes_of_the_queues_that_would_take_a_pilot(pbs):
    facts, settings = discovered(pbs())
    assert sizes(facts) == [("", 8, 32768, 0, 3, 7200), ("", 32, 127999, 0, 3, 96 * 3600)]
    assert (facts.nodes, facts.cpus, facts.free_cpus, facts.waiting_jobs) == (3, 96, 42, 13)
    assert fixed(settings) == (None, None, 0, None, ())


def test_a_hosts_vnodes_add_up_within_the_queues_limits(pbs):
    facts, _ = discovered(pbs(queue=["gpu", "long"]))
    assert sizes(facts) == [("gpu", 24, 196608, 2, 1, 96 * 3600), ("long", 32, 127999, 0, 3, 96 * 3600)]
    assert [each.exclusive for each in facts.node_types] == [True, False]


def test_where_the_nodes_are_hidden_a_queues_limits_stand_for_them(pbs):
    pbs.command("pbsnodes", {})
    facts, _ = discovered(pbs())
    assert (sizes(facts), facts.free_cpus) == ([("", 8, 32768, 0, 0, 7200)], None)


@pytest.mark.parametrize("queue", ["nosuch", "small"])
def test_a_queue_that_takes_no_job_is_answered_with_those_that_do(pbs, queue):
    with pytest.raises(SiteError, match=f'no queue "{queue}".* one of route, staff, closed, long, gpu'):
        discovered(pbs(queue=queue))


def test_torque_is_refused_with_advice(pbs):
    pbs.command("qstat", {"--version": "!echo Version: 6.1.3 >&2"})
    with pytest.raises(SiteError, match='For Torque, set kind = "batch"'):
        discovered(pbs())


@pytest.mark.parametrize(
    ("settings", "asked", "options"),
    [
        ({}, ticket(2, memory=3000, walltime=600), "-m n -l walltime=600 -l select=1:ncpus=2:mem=3000mb"),
        ({}, ticket(1, memory=40000, walltime=600), "-m n -l walltime=7201 -l select=1:ncpus=4:mem=40000mb"),
        (
            {"queue": ["long", "gpu"], "account": "a$b"},
            ticket(24, gpus=1, queue="gpu", exclusive=True),
            "-q gpu -A a$b -m n -l place=exclhost -l select=1:ncpus=24:ngpus=1",
        ),
        (
            {
                "directives": [
                    "#PBS -N mine -m a  # mail",
                    "-lselect=1:model=rome:mpiprocs=2",
                    "-l walltime=10:00,x=a,b",
                ]
            },
            ticket(4, memory=500, walltime=600),
            "-l walltime=10:00 -l select=1:ncpus=4:mem=500mb:model=rome:mpiprocs=2:ompthreads=4 -l x=a,b -m a",
        ),
        ({"directives": ["-l ncpus=2"]}, ticket(2, memory=500), "-m n -l ncpus=2 -l mem=500mb"),
        ({"directives": ["-l nodes=1:ppn=2"]}, ticket(2, memory=500), "-m n -l nodes=1:ppn=2 -l mem=500mb"),
    ],
)
def test_a_pilot_asks_for_one_chunk_of_its_size(pbs, settings, asked, options):
    assert pbs.submitted(pbs(**settings), asked) == ("77.head", f"{OURS} {options}")


@pytest.mark.parametrize(("cpus", "avoid", "end"), [(2, "c1.example", "ncpus=2:host=c2"), (16, "c1", "ncpus=16")])
def test_a_bad_node_is_avoided_by_naming_another_that_has_room(pbs, cpus, avoid, end):
    assert pbs.submitted(pbs(), ticket(cpus), [avoid])[1].endswith(end)


def test_directives_count_as_settings(pbs):
    directives = ["-q long", "-l select=1:ncpus=4:mem=8gb:ngpus=1:model=milan", "-l walltime=3:00:00"]
    facts, settings = discovered(pbs(queue="gpu", cpus=2, directives=directives))
    assert fixed(settings) == (4, 8192, 1, 10800, ("long",))
    assert sizes(facts) == [("long", 32, 127999, 0, 2, 96 * 3600)]


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("-l select=2:ncpus=4", "one chunk"),
        ("-l select=1:ncpus=4+1:ncpus=2", "one chunk"),
        ("-l mem=lots", "cannot read mem=lots"),
        ("-J 1-9", "remove -J 1-9"),
        ("-W block=true", "remove -W block=true"),
        ("walltime=60", '"walltime=60" is no option'),
        ("-A 'open", "No closing quotation"),
    ],
)
def test_directives_that_cannot_work_are_refused(pbs, directive, cause):
    with pytest.raises(ConfigError, match=cause):
        pbs(directives=[directive])


@pytest.mark.parametrize(
    ("state", "more", "presence", "note"),
    [
        ("R", "comment = Job run at Mon", Presence.PRESENT, "running: Job run at Mon"),
        ("Q", "comment = Not Running: Insufficient amount of resource: nc\n\tpus", Presence.PRESENT, "resource: ncpus"),
        ("Q", "comment = Can Never Run: Insufficient amount of resource: mem", Presence.STUCK, "resource: mem"),
        ("Q", "comment = Not Running: busy\n    Resource_List.select = 1:ncpus=2:host=c2", Presence.STUCK, "busy"),
        ("H", "comment = job held, too many failed attempts to run", Presence.STUCK, "held: job held, too many"),
        ("H", "Hold_Types = s\n    depend = afterany:5.head", Presence.PRESENT, "held"),
        ("F", "comment = Job run at Mon and failed\n    Exit_status = -3", Presence.GONE, "failed (exit status -3)"),
    ],
)
def test_states_and_reasons(pbs, state, more, presence, note):
    (pbs.folder / "job").write_text(f"Job Id: 77.head\n    Job_Name = {TAG}\n    job_state = {state}\n    {more}\n")
    sighting = pbs.sighting(pbs())
    assert (sighting.presence, sighting.native_id) == (presence, "77.head") and note in sighting.note


def test_finished_jobs_are_asked_for_only_where_there_is_a_history(pbs):
    pbs.command("qselect", {"*": ""})
    assert pbs.sighting(pbs()).presence is Presence.UNLISTED
    pbs.command("qstat", {"-Bf": f"{SERVER}    job_history_enable = True\n"})
    pbs.sighting(pbs())
    assert ["-x" in call for call in pbs.calls("qselect")] == [False, True]


def test_an_outage_is_no_empty_queue(pbs):
    pbs.command("qselect", {"*": "!echo qselect: cannot connect to server head >&2; exit 1"})
    with pytest.raises(SiteError, match="cannot connect"):
        pbs.sighting(pbs())


def test_only_the_job_with_the_pilots_name_is_deleted(pbs):
    others = [type(PILOT)("mfffffffff", "hpc", PILOT.config, native_id="5.head")]
    asyncio.run(pbs().cancel_proven([PILOT, *others]))
    assert pbs.calls("qdel") == [["77.head"]]


def test_the_script_keeps_the_nodes_variables_and_finds_the_logins_folder(pbs):
    pbs.submitted(pbs(setup='echo "$HOME $PATH $PWD"; false'), ticket())
    folder = pbs.folder / ".muster-site"
    subprocess.run([folder / f"pilot-{TAG}.sh"], env={"HOME": "/sandbox", "PATH": "/node:/usr/bin:/bin"}, check=False)
    home, path, place = (folder / f"pilot-{TAG}.log").read_text().split()[:3]
    assert (home, place) == ("/sandbox", f"{folder}/pilot-{TAG}")
    assert path.startswith("/node:/usr/bin:/bin:") and f"{pbs.folder}/bin" in path.split(":")


def test_an_installed_kind_of_the_same_name_is_used_instead(pbs, monkeypatch):
    (pbs.folder / "centre-1.dist-info").mkdir()
    (pbs.folder / "centre-1.dist-info/entry_points.txt").write_text("[muster.sites]\npbs = jss.sites.lsf:LSFSite")
    assert pbs().program == "qsub"
    monkeypatch.syspath_prepend(pbs.folder)
    assert pbs().program == "bsub"


@pytest.mark.slow
def test_a_job_runs_in_a_pilot_of_its_size(pbs, new_user):
    assert pbs.run_job(new_user(), "PBS_JOBID=77.head NCPUS=2", "77.head") == "hpc 2\n"
    assert "walltime=14400 -l select=1:ncpus=4:mem=3" in " ".join(
        pbs.calls("qsub")[0]
    )  # The long queue takes 4 or more.

"""DAGs on real daemons: scripts, files between sites, and an agent that dies half-way."""

import os

import pytest

from muster_testbed.grid import until
from tests.support.harness import alive, require_mpi

DIAMOND = """
# Filename: diamond.dag
Job A A.condor
Job B B.condor
Job C C.jdl
Job D D.condor
Script PRE A note.sh pre $JOB
Script PRE B note.sh pre $JOB
Script POST B gate.sh post $JOB $RETURN
Script PRE C note.sh pre $JOB
Script POST C note.sh post $JOB $RETURN
Script PRE D note.sh pre $JOB
PARENT A CHILD B C
PARENT B C CHILD D
"""
RANKS = """
import os, sys
from mpi4py import MPI
world = MPI.COMM_WORLD
seen = world.gather(open("a.txt").read().strip() + "+" + os.environ["MUSTER_SITE"])
if world.rank == 0:
    open(sys.argv[1], "a").write("job C\\n")
    open("c.txt", "w").write(" ".join(sorted(seen)) + "\\n")
"""


def program(user, name, text):
    user.write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)


def node(user, name, script, inputs="", site=None, more=""):
    program(user, f"{name}.sh", f"echo job {name} >> {user.folder}/notes\n{script}")
    where = f'requirements = Name == "{site}"' if site else ""
    transfer = f"should_transfer_files = YES\ntransfer_input_files = {inputs}"
    user.write(f"{name}.condor", f"executable = {name}.sh\n{transfer}\n{where}\n{more}\nqueue\n")


def glite(nodes, dependencies):
    described = "".join(
        f'{name} = [ description = [ Executable = "/bin/sh"; {text} ] ];' for name, text in nodes.items()
    )
    return f'[ Type = "dag"; Nodes = [ {described} ]; Dependencies = {dependencies} ]'


def shell(script, more=""):
    return f'Arguments = {{"-c", "{script}"}}; {more}'


def test_the_diamond_survives_its_agent(user):
    require_mpi()
    user.configure({"north": {"cpus": 1}, "south": {"cpus": 1}})
    program(user, "note.sh", 'echo "$@" >> notes')
    program(user, "gate.sh", 'echo "$@" >> notes; until [ -e gate ]; do sleep 0.1; done')
    node(user, "A", "echo A@$MUSTER_SITE > a.txt", site="north")
    node(user, "B", "echo `cat a.txt` B@$MUSTER_SITE > b.txt", "a.txt", "south")
    node(user, "D", "cat b.txt c.txt > d.txt; echo D@$MUSTER_SITE >> d.txt", "b.txt, c.txt", "north")
    user.write("ranks.py", RANKS)
    mpi = f'JobType = "MPI"; CPUNumber = 2; Executable = "python"; Arguments = "ranks.py {user.folder}/notes";'
    user.write("C.jdl", mpi + 'InputSandbox = {"ranks.py", "a.txt"}; OutputSandbox = "c.txt";')
    user.write("diamond.dag", DIAMOND)
    assert user.json("check", "diamond.dag") == {"type": "dag", "jobs": 4, "warnings": []}
    assert user.cli("submit", "diamond.dag").stdout == "1\n"
    user.await_state("1.C", "done")
    until(lambda: "post B 0" in user.lines("notes"))
    assert user.client.status("1.D").reason == "waiting for B"
    user.kill_daemon("agent")
    assert user.client.status("1.B").reason == "its POST script runs"
    user.open_gate()
    assert "└─ 1.D" in user.cli("wait", "1").stdout
    assert user.lines("d.txt") == ["A@north B@south", "A@north+north A@north+south", "D@north"]
    notes = user.lines("notes")
    assert [[note for note in notes if name in note] for name in "ABCD"] == [
        ["pre A", "job A"],
        ["pre B", "job B", "post B 0"],
        ["pre C", "job C", "post C 0"],
        ["pre D", "job D"],
    ]
    assert not os.listdir(user.home.path / "agent" / "scripts")


def test_a_script_that_ends_while_the_agent_is_away_is_not_run_again(user):
    program(user, "s.sh", "echo $$ >> pids; until [ -e gate ]; do sleep 0.1; done; echo sorry; exit 3")
    node(user, "A", "")
    job = user.client.submit(user.write("a.dag", "JOB A A.condor\nSCRIPT PRE A s.sh"))
    [pid] = user.lines("pids", 1)
    user.kill_daemon("agent")
    user.open_gate()
    until(lambda: not alive(int(pid)))
    assert user.finish(f"{job}.A").reason == "its PRE script ended with code 3: sorry"
    assert user.lines("pids") == [pid]


def test_cancelling_ends_a_script_and_what_it_started(user):
    program(user, "s.sh", "sleep 600 & echo $! >> pids; wait")
    node(user, "A", "")
    job = user.client.submit(user.write("a.dag", "JOB A A.condor\nSCRIPT PRE A s.sh"))
    [pid] = user.lines("pids", 1)
    assert user.cli("cancel", job).stdout == "1 cancelled\n"
    until(lambda: not alive(int(pid)))


def test_a_mended_node_file_is_read_again_and_only_what_failed_runs(user):
    node(user, "A", "echo 1 > a.txt")
    node(user, "B", "", "typo.txt")
    user.write("a.dag", "JOB A A.condor\nJOB B B.condor\nPARENT A CHILD B")
    assert "muster resubmit 1" in user.cli("run", "a.dag", code=1).stderr
    assert 'the input file "typo.txt" does not exist' in user.cli("why", "1.B").stdout
    node(user, "B", "cp a.txt b.txt", "a.txt")
    assert user.cli("resubmit", "1").stdout == "1 resubmitted\n"
    assert [job["state"] for job in user.json("wait", "1")] == ["done"]
    assert (user.lines("notes"), user.lines("b.txt")) == (["job A", "job B"], ["1"])


def test_splices_sub_dags_that_a_node_writes_and_nodes_of_many_jobs(user):
    node(user, "A", """{ echo JOB X ../many.sub DIR part; echo 'VARS X word="inner"'; } > late.dag""")
    user.write(
        "many.sub", "executable = /bin/echo\narguments = $(word) $(Process)\noutput = $(word).$(Process)\nqueue 2"
    )
    user.write("part/part.dag", 'JOB Y ../many.sub\nVARS Y word="spliced"')
    lines = ("JOB A A.condor", "SUBDAG EXTERNAL S late.dag", "SPLICE P part.dag DIR part", "PARENT A CHILD S")
    user.write("top.dag", "\n".join((*lines, "PARENT S CHILD P")))
    user.cli("run", "top.dag")
    assert [job["id"] for job in user.json("status", "1")] == [
        *("1", "1.A", "1.S", "1.S.X", "1.S.X.0", "1.S.X.1", "1.P+Y", "1.P+Y.0", "1.P+Y.1")
    ]
    assert (user.lines("part/inner.1"), user.lines("part/spliced.0")) == (["inner 1"], ["spliced 0"])


def test_a_child_takes_a_file_as_a_post_script_left_it(user):
    node(user, "A", "echo raw > a.txt")
    program(user, "s.sh", "echo cooked > a.txt")
    user.write("B.jdl", 'Executable = "/bin/cat"; Arguments = "a.txt"')
    user.write("a.dag", "JOB A A.condor\nJOB B B.jdl\nPARENT A CHILD B\nSCRIPT POST A s.sh")
    assert user.cli("run", "a.dag").stdout == "cooked\n"


@pytest.mark.parametrize(
    ("inputs", "arrived"),
    [
        ("", ["./a/same.txt", "./b/same.txt", "./dir/b.txt", "./log", "./x1.dat", "./x2.dat"]),
        ('InputSandbox = {"x1.dat", "own.txt"}', ["./own.txt", "./x1.dat"]),
        ('InputSandbox = {"x*.dat", "b.txt", "first.txt"}', ["./b.txt", "./first.txt", "./x1.dat", "./x2.dat"]),
        ("InputSandbox = {root.nodes.b.description.OutputSandbox[0]}", ["./b.txt"]),
    ],
)
def test_which_of_its_parents_outputs_a_node_gets(user, inputs, arrived):
    user.write("own.txt", "")
    user.write("x1.dat", "stale")
    nodes = {
        "first": shell("touch first.txt", 'OutputSandbox = "first.txt"'),
        "a": shell(
            "echo a | tee x1.dat x2.dat same.txt", 'StdOutput = "log"; OutputSandbox = {"*.dat", "same.txt", "log"}'
        ),
        "b": shell("mkdir dir; echo b | tee dir/b.txt same.txt", 'OutputSandbox = {"dir/b.txt", "same.txt"}'),
        "c": shell("find . -type f | sort; ! grep -r stale .", inputs),
    }
    job = user.client.submit(user.write("dag.jdl", glite(nodes, "{{first, a}, {{a, b}, c}}")))
    assert user.finish(job).state == "done"
    assert user.client.logs(f"{job}.c").decode().split() == arrived


def test_a_node_does_not_start_without_an_input_that_a_parent_might_have_written(user):
    nodes = {"a": shell("true", 'OutputSandbox = "*.dat"'), "b": shell("true", 'InputSandbox = "x.dat"')}
    job = user.client.submit(glite(nodes, "{{a, b}}"))
    assert user.finish(f"{job}.b").reason == 'it needs the input "x.dat", which no node before it wrote'


def test_nodes_and_scripts_see_the_variables_that_their_dag_took_from_its_submitter(user):
    user.cli("up")
    program(user, "s.sh", "echo $TZ $COLOUR > seen")
    node(user, "A", "echo $TZ $COLOUR $1", more="getenv = true\narguments = $ENV(COLOUR)")
    user.write("a.dag", "ENV GET COLOUR\nJOB A A.condor\nSCRIPT PRE A s.sh")
    user.environment |= {"TZ": "UTC0", "COLOUR": "red"}
    assert (user.cli("run", "a.dag").stdout, user.lines("seen")) == ("UTC0 red red\n", ["UTC0 red"])


def test_node_files_read_the_submitters_variables_and_none_of_the_daemons(user):
    user.environment |= {"COLOUR": "blue", "STRAY": "x"}
    user.cli("up")
    del user.environment["STRAY"]
    user.environment |= {"COLOUR": "red", "SHAPE": "round", "UNREAD": "y"}
    node(user, "A", "echo $COLOUR $1 $STRAY $UNREAD", more="getenv = COLOUR, STRAY\narguments = $ENV(SHAPE)")
    program(user, "s.sh", "echo $STRAY $UNREAD > seen")
    user.write("inner.dag", "JOB A A.condor\nSCRIPT PRE A s.sh")
    user.write("a.dag", "SUBDAG EXTERNAL S inner.dag")
    assert (user.cli("run", "a.dag").stdout, user.lines("seen")) == ("red round\n", [""])


def test_a_node_that_runs_in_its_folder_finds_there_only_what_its_user_left(user):
    node(user, "A", "echo 1 | tee big.dat > other.dat")
    user.write("ls.sub", "executable = /bin/ls\nqueue")
    user.write("c/.keep", "")
    lines = (
        "JOB A A.condor",
        "SCRIPT POST A gzip big.dat",
        "JOB B ls.sub",
        "JOB C ../ls.sub DIR c",
        "PARENT A CHILD B C",
    )
    job = user.client.submit(user.write("a.dag", "\n".join(lines)))
    assert user.finish(job).state == "done"
    assert not (user.folder / "big.dat").exists() and os.listdir(user.folder / "c") == [".keep"]


def test_only_a_fault_of_its_own_keeps_a_node_from_running(user):
    program(user, "break.sh", f"echo nonsense >> {user.home.config_file}")
    node(user, "A", "", "data")
    node(user, "B", "")
    os.mkfifo(user.write("data/file", "").with_name("pipe"))
    settings = user.home.config_file.read_text()
    job = user.client.submit(user.write("a.dag", "JOB A A.condor\nJOB B B.condor\nSCRIPT PRE ALL_NODES break.sh"))
    assert "data/pipe" in user.finish(f"{job}.A").reason
    assert user.finish(f"{job}.B").state == "done"
    user.home.config_file.write_text(settings)

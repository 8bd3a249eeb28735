"""Jobs go to their data, and leave data for others; pilots measure the links between sites."""

import pytest

from muster.messages.jss import FetchSites
from muster_testbed.grid import until
from tests.end_to_end.sharing.test_federation import link, new_broker, new_member
from tests.support.jss_client import JSSClient

READER = 'InputData = "lfn:/vo/genome";'


@pytest.fixture
def user(new_user):
    user = new_user()
    user.configure({name: {"cpus": 1, "storage": [f"{name}-se"]} for name in ("east", "west")})
    return user


def test_moving_only_a_replica_moves_the_job(user):
    def read():
        status = user.finish(user.submit_script('echo $MUSTER_SITE $(cat genome) > "$SHARED/seen"', READER))
        assert status.state == "done", status.reason
        return user.lines("seen")

    user.write("copy", "ACGT")
    for site in "west", "east", "west":
        user.cli("replica", "add", "lfn:/vo/genome", "copy", "--se", f"{site}-se")
        assert read() == [f"{site} ACGT"]

    # The closest replica is lost, and the catalogue outlives its broker.
    user.cli("replica", "add", "/vo/genome", user.write("spare", "TGCA"), "--storage", "elsewhere")
    (user.folder / "copy").unlink()
    user.kill_daemon("broker")
    assert read() == ["west TGCA"]

    assert [(each["storage"], each["size"]) for each in user.json("replica", "list", "/vo/*")] == [
        ("west-se", 4),
        ("elsewhere", 4),
    ]
    assert user.cli("replica", "remove", "/vo/genome").stdout.count("removed") == 2
    assert "has no replica" in user.cli("replica", "remove", "/vo/genome", code=None).stderr


def test_one_jobs_output_data_is_anothers_input_data(user):
    made = 'OutputData = {[OutputFile = "out"; LogicalFileName = "lfn:/vo/genome"]};'
    for site in "west", "east":
        writer = user.submit_script("echo made at $MUSTER_SITE > out", f'{made} Site = "{site}";')
        assert user.finish(writer).state == "done"
        assert (
            user.finish(user.submit_script('echo $MUSTER_SITE $(cat genome) > "$SHARED/seen"', READER)).exit_code == 0
        )
        assert user.lines("seen") == [f"{site} made at {site}"]


def test_a_vos_other_broker_has_the_replicas(new_user):
    one, two = (new_broker(new_user, name, "bio") for name in ("one", "two"))
    link(one, two)
    ann, bob = new_member(new_user, "ann", one, one), new_member(new_user, "bob", two, two)
    ann.cli("replica", "add", "/vo/genome", ann.write("copy", "ACGT"))
    until(lambda: [each.owner for each in bob.client.replicas.list()] == ["ann"])
    assert "entered by ann" in bob.cli("replica", "remove", "/vo/genome", code=1).stderr
    one.kill_daemon("shared-broker")
    assert ann.finish(ann.submit_script("grep ACGT genome", READER)).state == "done"


def test_another_member_cannot_change_what_your_jobs_read(new_user):
    one, two = (new_broker(new_user, name, "bio") for name in ("one", "two"))
    link(one, two)
    ann, bob = new_member(new_user, "ann", one, one), new_member(new_user, "bob", two, two)

    def read(member):
        status = member.finish(member.submit_script('cat genome > "$SHARED/seen"', READER))
        assert status.state == "done", status.reason
        return member.lines("seen")

    ann.cli("replica", "add", "/vo/genome", ann.write("copy", "ACGT"))
    until(bob.client.replicas.list)
    assert read(bob) == ["ACGT"]
    warned = bob.cli("replica", "add", "/vo/genome", bob.write("forged", "TTTT"), "--se", "local").stderr
    assert "the name belongs to ann" in warned
    bob.cli("replica", "add", "/vo/genome", ann.write("private", "hush").as_uri(), "--se", "local")
    bob.cli("replica", "add", "/vo/genome", bob.write("mirror", "ACGT"))
    until(lambda: len(ann.client.replicas.list()) == 4)
    assert read(ann) == ["ACGT"]
    (ann.folder / "copy").unlink()
    assert read(ann) == ["ACGT"]


def test_a_world_measures_its_link_once_and_the_figure_lasts(user):
    def run_world():
        job = user.submit_script("true", 'JobType = "mpi"; SubJobType = "plain"; CPUNumber = 2;')
        assert user.finish(job).state == "done"
        return JSSClient(user).ask(FetchSites()).measured

    (link,) = run_world()
    assert link.between == ("east", "west")
    assert link.bandwidth > 0
    user.kill_daemon("jss")
    assert run_world() == (link,)


def test_another_file_at_the_path_of_a_replica_is_not_taken_for_it(user):
    user.cli("replica", "add", "/genome", user.write("copy", "ACGT"))
    user.write("copy", "TTTT")
    status = user.finish(user.submit_script("cat genome", 'InputData = "lfn:/genome"; RetryCount = 0;'))
    assert status.state != "done" and user.client.logs(status.id) == b""

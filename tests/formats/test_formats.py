"""What an earlier Muster stored, this one reads."""

import asyncio
import re
from contextlib import closing

import pytest

from muster.config.vo import SharedBroker
from muster.security.keys import key_pair
from muster.storage.database import open_database
from muster_broker.direct.store import Store
from muster_portal.access.accounts import Accounts
from muster_portal.access.passwords import Logins
from muster_portal.bes.store import ActivityStore
from tests.formats import homes

every_home = pytest.mark.parametrize("folder", homes.stored(), ids=lambda folder: folder.name)


def shape(path, schema):
    with closing(open_database(path, schema)) as database:
        statements = [sql for (sql,) in database.execute("select sql from sqlite_master where sql > ''")]
    return {re.sub(r'[\s"]', "", sql).lower() for sql in statements}


@every_home
def test_a_migrated_database_has_the_shape_of_a_new_one(tmp_path, folder):
    homes.unpack(folder, tmp_path)
    for name, schema in homes.SCHEMAS.items():
        assert shape(tmp_path / name, schema) == shape(":memory:", schema), f"{name} changed with no new migration"


def test_the_newest_formats_have_a_stored_home():
    for name, schema in homes.SCHEMAS.items():
        text = (homes.stored()[-1] / f"{name}.sql").read_text()
        assert f"user_version = {len(schema.migrations)};" in text, "add one with `python -m tests.formats.make N`"


@every_home
def test_a_stored_home_is_read_whole_and_its_jobs_go_on(new_user, folder):
    user = new_user()
    client, home = user.client, user.home
    homes.unpack(folder, home.path)

    jobs = client.jobs()
    assert [(job.name, job.state, job.exit_code) for job in jobs] == [
        ("done", "done", 0),
        ("failed", "failed", 3),
        ("sweep", "done", 0),
        ("dag", "failed", 1),
        ("waiting", "waiting", None),
        ("held", "held", None),
    ]
    assert [(member.id, member.state) for member in client.members(4)] == [("4.A", "failed"), ("4.B", "aborted")]
    assert [client.logs(1), client.logs(2, stderr=True), client.logs(3)] == [b"hello\n", b"oops\n", b"a\nb\n"]
    client.output(1, user.folder)
    assert user.lines("small") == ["some input"] and user.lines("large") == [str(n) for n in range(1, 1001)]
    assert [user.event_names(job.id)[0] for job in jobs] == ["RegJob"] * 6 and user.event_names(1)[-1] == "Done"
    assert [each.resources for each in client.reservations.list().reservations] == [{"site:/local": 1}]
    assert [each.url for each in client.replicas.list()] == ["https://data.example.org/genome.fa"]

    user.configure({"new": {"cpus": 1}})
    client.release(6)
    assert [job.state for job in client.wait([5, 6], timeout=120)] == ["done", "done"]
    assert [client.logs(5), client.logs(6)] == [b"at last\n", b"some input\n"]
    assert user.submit_script("true", hold=True) == "7"

    broker = SharedBroker(home)
    assert list(broker.member_keys.entries()) == ["alice"] and broker.identity() != key_pair(home.key_file)
    accounts = Accounts(home.path / "portal")
    (alice,) = accounts
    assert asyncio.run(Logins(accounts).check("alice", homes.PASSWORD, "")) and len(accounts.tokens(alice)) == 1
    with closing(ActivityStore(home.path / "portal/bes.db")) as activities:
        assert activities.document("account", "uri") == b"<JobDefinition/>" and activities.states("account", ["uri"])
        assert activities.subscription("subscription", 0).sink == b"<sink/>"
    with closing(Store(home.path / "shared-broker/direct/direct.db")) as store:
        assert [job.state for job in store.latest("ab" * 32, 5)] == ["cancelled", "waiting"]
        assert [event.event for event in store.history(store.load()[0][0].uri)] == ["RegJob"]

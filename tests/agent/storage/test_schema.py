"""Migrating `agent.db` from format 1, whose job records were flat."""

import json
import shutil
from contextlib import closing

import msgspec
import pytest

from muster.messages.broker import ResourceSet
from muster.messages.calendar import HeldLease
from muster.messages.jss import Place, Usage
from muster.storage import database
from muster.storage.retention import StreamsRead
from muster_agent import model as m
from muster_agent.storage.schema import SCHEMA
from muster_agent.storage.store import Store

LEASE = {"key": "k", "needs": {"ce": 2}, "serial": 9, "start_by": 30, "ends_at": 31, "wall_time": 32, "exclusive": True}
OLD_TALLY = json.loads("""{
    "kind": "dag", "size": 5, "round": 4, "fresh": 3, "cursor": 2, "ended": {"done": 1},
    "culprit": "7.A failed", "beside": "7.C: x", "held": true, "fails_fast": true,
    "rest": {"state": "aborted"}, "verdict": {"state": "failed"}
}""")
OLD_JOB = json.loads("""{
    "id": 7, "name": "n", "state": "held", "submitted_at": 1.5, "waiting_since": 2.5,
    "reason": "why", "reason_code": "code", "exit_code": 3, "attempts": 4, "sites": ["a"],
    "retry_at": 5.5, "started_at": 6.5, "ended_at": 7.5,
    "intent": "hold", "paused": true, "settings_due": {"Memory": "1"}, "too_late": true,
    "serial": 9, "ran": 8, "offered": ["b"], "sets": [{"members": [{"resource": "a", "cpus": 2}], "rank": 1.5}],
    "settings": "digest",
    "silent": ["c"], "busy": ["d"], "apart": [["e", "f"]],
    "trials": 10, "retries": 11, "shallow_retries": 12, "failures": 13,
    "leases_had": 14, "doom": {"state": "aborted", "reason": "lease"},
    "places": [{"site": "a", "host": "h", "cpus": 2}], "usage": [{"attempt": 4, "wall_time": 15}],
    "notifies": true, "audience": ["a@x.org"], "not_before": 16.5, "kin": "class", "turn": 1798221903.5533135,
    "folder": "/out", "read": [8, [17, 18]], "waived_end": 19.5,
    "amendments": {"Priority": "2"}, "amended_at": 20.5,
    "parent": 21, "place": 22, "label": "21.B", "tail": "0000000021.22", "round": 23, "boost": 24,
    "gives_up": true, "stage": "post", "step": 25, "tries": 26, "result": {"state": "done"}
}""") | {"leases": {"rb": LEASE}, "tally": OLD_TALLY}
NEW_JOB = m.Job(
    *(7, "n", "held", 1.5, 2.5),
    not_before=16.5,
    queue_position=1798221903.5533135,
    job_class="class",
    status=m.Status("why", "code", 3, 4, ("a",), (Place("a", "h", 2),), (Usage(4, 15),), 5.5, 6.5, 7.5, "/out"),
    dispatch=m.Dispatch(
        *(9, 8, ("b",), (msgspec.convert(OLD_JOB["sets"][0], ResourceSet),), "digest", ("c",), ("d",), (("e", "f"),)),
        leases={"rb": m.StoredLease("k", {"ce": 2}, 9, 30, 31, 32, True)},
        lease_round=14,
    ),
    retries=m.Retries(10, 11, 12, 13),
    control=m.Control("hold", m.Result("aborted", "lease"), True, {"Memory": "1"}, True, {"Priority": "2"}, 20.5),
    membership=m.Membership(21, 22, "21.B", "0000000021.22", 23, 24, True, "post", 25, 26, m.Result("done")),
    tally=m.Tally(
        "dag", 5, 4, 3, 2, {"done": 1}, "7.A failed", "7.C: x", True, True, m.Result("aborted"), m.Result("failed")
    ),
    notifies=True,
    recipients=("a@x.org",),
    read=StreamsRead(8, (17, 18)),
    waived_end=19.5,
)


def plain_job(number):
    return {"id": number, "name": "n", "state": "done", "submitted_at": 1, "waiting_since": 1, "serial": number}


def write_format_1(path, jobs, messages=()):
    """`jobs` are records by id. One that is given as bytes is stored as it is."""
    with closing(database.open_database(path, SCHEMA._replace(migrations=SCHEMA.migrations[:1]))) as sql, sql.atomic():
        for number, job in jobs.items():
            record = job if isinstance(job, bytes) else json.dumps(job).encode()
            sql.execute("insert into jobs values (?, null, 0, 'done', 0, ?)", (number, record))
        for message in messages:
            sql.execute("insert into errands values (?, ?)", (message["type"], json.dumps(message).encode()))


def test_every_field_of_a_job_arrives_in_its_record_and_in_a_pending_notification(tmp_path):
    held = HeldLease("k", {"ce": 2}, 32, True, unheard=True)
    messages = [
        {"type": "Notification", "targets": ["tell"], "job": OLD_JOB, "time": 40},
        {"type": "Unheard", "home": "rb", "held": msgspec.to_builtins(held), "sites": ["a"]},
        {"type": "NewReplicas", "replicas": [], "vo": "atlas"},
    ]
    write_format_1(tmp_path / "agent.db", {7: OLD_JOB}, messages)
    with closing(Store(tmp_path / "agent.db")) as store:
        assert store.job(7) == NEW_JOB
        assert store.messages() == {
            "Notification": m.Notification(("tell",), NEW_JOB, 40),
            "Unheard": m.UnconfirmedLease("rb", held, ("a",)),
            "NewReplicas": m.NewReplicas((), "atlas"),
        }
        # Decoding ignores a key that it does not know, so the record itself is compared too.
        (record,) = store.sql.execute("select record from jobs").fetchone()
    stored, expected = json.loads(record), msgspec.to_builtins(NEW_JOB)
    assert stored.keys() == expected.keys()
    assert all(stored[part].keys() == value.keys() for part, value in expected.items() if isinstance(value, dict))


def test_a_long_history_is_migrated_whole_and_a_damaged_record_costs_only_itself(tmp_path):
    jobs = {number: plain_job(number) for number in (*range(1, 2500), m.FIRST_MEMBER + 1)}
    write_format_1(tmp_path / "agent.db", jobs | {1000: bytes(100), 1001: b"[]"})
    with closing(Store(tmp_path / "agent.db")) as store:
        for number in (1000, 1001):
            with pytest.raises(database.Damaged):
                store.job(number)
        assert all(store.job(number).dispatch.number == number for number in jobs.keys() - {1000, 1001})
        assert store.index.counts()["done"] == len(jobs)


def test_a_restore_reads_a_backup_and_a_replaced_database_of_format_1(tmp_path):
    path, replaced = tmp_path / "agent.db", tmp_path / "replaced.db"
    write_format_1(path, {1: plain_job(1) | {"state": "running", "intent": "hold", "offered": ["a"]}})
    shutil.copy(path, replaced)
    for each, change in ((path, "update jobs set active = 1"), (replaced, "update jobs set id = 50")):
        with closing(database.connect(each, "mode=rw")) as sql:
            sql.execute(change)
    database.restore_marker(path).write_text(str(replaced))
    with closing(Store(path)) as store:
        job = store.job(1)
        assert (job.state, job.status.reason_code, job.control.intent) == ("held", "restored", None)
        assert job.dispatch == m.Dispatch(number=1) and store.last_ids()[0] == 50

"""Databases, outboxes, group commits and fetched files."""

import asyncio
import hashlib
import sqlite3

import msgspec
import pytest

from muster import MusterError
from muster.files.fetch import Fetch
from muster.files.landing import Lander, Replaceable
from muster.messages.jss import Cancel
from muster.messages.work import OutputFile
from muster.runtime.faults import InternalError, Restarting
from muster.runtime.group_commit import Committer
from muster.storage.database import open_database
from muster.storage.outbox import Outbox
from muster_agent.storage.schema import SCHEMA


def test_an_outbox_keeps_what_is_not_acknowledged_and_never_reuses_a_number():
    connection = open_database(":memory:", SCHEMA)
    outbox = Outbox(connection)

    def read(after):
        batches = outbox.read("r", after)
        return [(batch.number, *msgspec.msgpack.decode(batch.items, type=list[Cancel])) for batch in batches]

    outbox.write("r", [Cancel("a")])
    outbox.write("another", [Cancel("b")])
    assert read(0) == read(0) == [(1, Cancel("a"))]
    assert read(1) == []
    outbox.write("r", [Cancel("c")])
    assert read(0) == [(3, Cancel("c"))]


def test_what_a_failed_commit_wrote_to_an_outbox_is_never_read():
    connection = open_database(":memory:", SCHEMA)
    outbox = Outbox(connection)
    assert outbox.read("r", 0) == []
    with pytest.raises(sqlite3.OperationalError), connection.atomic():
        outbox.write("r", [Cancel("a")])
        raise sqlite3.OperationalError("database or disk is full")
    assert outbox.read("r", 0) == []


def test_large_items_are_split_into_batches_that_can_travel():
    outbox = Outbox(open_database(":memory:", SCHEMA))
    outbox.write("r", [Cancel("x" * 600_000)] * 5)
    assert [len(outbox.read("r", after)) for after in (0, 2, 4)] == [2, 2, 1]


def test_a_change_that_failed_half_way_is_never_committed():
    async def main():
        ticks, failure = [], asyncio.get_running_loop().create_future()
        committer = Committer(lambda: ticks.append(1), failure.set_result)
        committer.touch()
        with pytest.raises(MusterError, match="internal error"), committer.changing():
            raise KeyError
        assert isinstance(await failure, KeyError) and ticks == []

    asyncio.run(main())


def test_requests_that_arrive_together_share_a_commit():
    async def main():
        ticks = []
        committer = Committer(lambda: ticks.append(1), pytest.fail)
        await asyncio.gather(*(committer.commit() for _ in range(50)))
        return ticks

    assert asyncio.run(main()) == [1]


def test_a_failed_commit_is_not_acknowledged_and_ends_the_daemon():
    def full():
        raise sqlite3.OperationalError("database or disk is full")

    async def main():
        failure = asyncio.get_running_loop().create_future()
        with pytest.raises(MusterError, match="disk is full"):
            await Committer(full, failure.set_result).commit()
        assert "disk is full" in str(await failure)

    asyncio.run(main())


def test_an_output_is_written_whole_inside_its_folder_or_not_at_all(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path)
    (folder / "f").write_bytes(b"old")

    def save(name, content):
        output = OutputFile(name, hashlib.sha256(b"right").hexdigest(), 5, False, "1/0.2")
        fetch, lander = Fetch("muster output 1"), Lander(folder, "1", Replaceable(everything=True))
        fetch.add([output], folder, lander, lambda key, offset: content[offset : offset + 2])
        return fetch.result()[0]

    for name, content in [
        ("../x", b"right"),
        (f"{tmp_path}/x", b"right"),
        ("link/x", b"right"),
        ("f", b"wrong"),
    ]:
        with pytest.raises(MusterError):
            save(name, content)
    assert sorted(path.name for path in [*tmp_path.iterdir(), *folder.iterdir()]) == ["f", "in", "link"]
    assert (folder / "f").read_bytes() == b"old"
    assert save("f", b"right").read_bytes() == b"right"


def test_a_change_that_comes_after_a_fault_is_not_blamed_for_it():
    async def main():
        committer = Committer(lambda: None, lambda error: None)
        with pytest.raises(InternalError), committer.changing():
            raise KeyError
        with committer.changing():
            pass
        with pytest.raises(Restarting):
            await committer.commit()

    asyncio.run(main())

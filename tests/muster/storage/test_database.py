"""Migrations, damage, locks and copies of a database."""

import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from muster import MusterError
from muster.storage import database, snapshot
from muster.storage.database import Schema, decode, explain, open_database
from tests.support.harness import ROOT

PAGE = 4096


def version_1(db):
    db.execute("create table notes (id integer primary key, text)")


def version_2(db):
    db.table("notes").add_column("length", int)
    db.execute("update notes set length = length(text)")


ONE, TWO = Schema(b"Test", [version_1]), Schema(b"Test", [version_1, version_2])

WRITER = """
import os, sys
from muster.storage.database import Schema, open_database
db = open_database(sys.argv[1], Schema(b"Test", [None]))
print(flush=True)
while os.getppid() == int(sys.argv[2]):
    with db.atomic():
        db.execute("insert into notes (text) values (zeroblob(200000))")
        db.execute("delete from notes where id <= (select max(id) - 20 from notes)")
"""


def write(db, count, text="x" * 500):
    for _ in range(count):
        with db.atomic():
            db.execute("insert into notes (text) values (?)", (text,))


def count(path, schema=ONE):
    with closing(open_database(path, schema)) as db:
        return db.execute("select count(*) from notes").fetchone()[0]


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def refused_untouched(path, message, schema=ONE):
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    with pytest.raises(MusterError, match=message):
        open_database(path, schema)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


@pytest.fixture
def path(tmp_path):
    with closing(open_database(tmp_path / "notes.db", ONE)) as db:
        write(db, 20)
    return tmp_path / "notes.db"


@pytest.fixture
def crashed(tmp_path_factory, path):
    """As a crash leaves it, with ten commits in its log alone."""
    folder = tmp_path_factory.mktemp("crashed")
    with closing(open_database(path, ONE)) as db:
        write(db, 10)
        shutil.copytree(path.parent, folder, dirs_exist_ok=True)
    return folder / path.name, folder / f"{path.name}-wal"


def test_a_migration_is_applied_once_and_wholly_or_not_at_all(path):
    def broken(db):
        db.execute("drop table notes")
        db.execute("select * from nothing_at_all")

    with pytest.raises(MusterError):
        open_database(path, Schema(b"Test", [version_1, version_2, broken]))
    assert count(path, ONE) == 20
    for _ in range(2):
        with closing(open_database(path, TWO)) as db:
            assert db.execute("select sum(length) from notes").fetchone() == (10_000,)
    refused_untouched(path, "newer Muster, in format 2; this one reads up to format 1")


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"rubbish" * 1000),
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 3 * PAGE),
        lambda path: os.truncate(path, path.stat().st_size - 100),
        lambda path: overwrite(path, 0, bytes(PAGE)),
        lambda path: overwrite(path, 2 * PAGE, bytes(PAGE)),
    ],
    ids=["garbage", "empty", "pages cut off", "bytes cut off", "zeroed header", "zeroed table"],
)
def test_a_damaged_database_is_refused_with_advice_and_left_as_it_was(path, damage):
    damage(path)
    refused_untouched(path, "is damaged.*muster restore FOLDER --only user")


def test_a_refused_database_keeps_its_log(crashed):
    path, _ = crashed
    refused_untouched(path, "not the database that Muster keeps there", Schema(b"Else", [version_1]))
    refused_untouched(path, "newer Muster", Schema(b"Test", []))
    os.truncate(path, 0)
    refused_untouched(path, "it is empty")
    path.unlink()
    refused_untouched(path, "it is missing")


@pytest.mark.scenario("zeroed-journal")
@pytest.mark.parametrize(("zeroed", "added", "left"), [(0, 3 * PAGE, 30), (1000, 0, 29), (100 * PAGE, 0, 20)])
def test_a_log_whose_tail_is_zeroed_gives_the_commits_before_it(crashed, zeroed, added, left):
    path, log = crashed
    zeroed = min(zeroed, size := log.stat().st_size)
    overwrite(log, size - zeroed, bytes(zeroed + added))
    assert count(path) == left


@pytest.mark.scenario("zeroed-journal")
@pytest.mark.parametrize(("offset", "size"), [(0, 512), (2 * PAGE, PAGE), (PAGE - 512, 512)])
def test_a_log_with_a_hole_before_acknowledged_commits_is_refused(crashed, offset, size):
    path, log = crashed
    overwrite(log, offset, bytes(size))
    refused_untouched(path, "notes.db-wal cannot be read.*muster restore")


def test_damage_that_opening_does_not_meet_is_found_by_a_copy_and_explained_when_met(path):
    overwrite(path, path.stat().st_size - PAGE, bytes(PAGE))
    with pytest.raises(MusterError, match=f"{path} is damaged"):
        snapshot.take(path, path.with_name("copy"))
    with closing(open_database(path, ONE)) as db:
        for read in (lambda: db.execute("select * from notes").fetchall(), lambda: decode(b"[1\0\0", list[int])):
            with pytest.raises(sqlite3.Error) as met:
                read()
            assert str(path) in str(explain(met.value)) and "muster restore" in str(explain(met.value))


def test_a_full_disk_undoes_the_whole_transaction(path):
    with closing(open_database(path, ONE)) as db:
        db.execute(f"pragma max_page_count = {db.pragma('page_count') + 1}")
        with pytest.raises(sqlite3.Error) as met, db.atomic():
            write(db, 100)
        assert "Is the disk full" in str(explain(met.value))
        write(db, 1, "")
    assert count(path) == 21


@pytest.mark.scenario("sqlite-on-nfs")
def test_a_database_needs_no_shared_memory_and_admits_no_second_process(path):
    """So the mode that is safe on NFS is the only one, and no probe of the file system can be wrong."""
    with closing(open_database(path, ONE)) as db:
        write(db, 1)
        with pytest.raises(MusterError, match="open already"):  # Looking at it would have dropped the lock.
            open_database(path, ONE)
        modes = {each.name: each.stat().st_mode & 0o777 for each in path.parent.iterdir()}
        assert modes == {"notes.db": 0o600, "notes.db-wal": 0o600}
        rival = subprocess.run([sys.executable, "-c", WRITER, path, "0"], cwd=ROOT, capture_output=True, text=True)
        assert "in use by another process, perhaps on another host" in rival.stderr


def test_checkpoints_wait_for_a_copier_and_the_log_is_then_cut_back(path, monkeypatch):
    monkeypatch.setattr(database, "_COPY_CHECK_INTERVAL", 0)
    with closing(open_database(path, ONE)) as db:
        with database.copy_marker(path).open("w+") as marker:
            fcntl.flock(marker, fcntl.LOCK_SH)
            size = path.stat().st_size
            write(db, 6, bytes(1 << 20))
            assert path.stat().st_size == size
        write(db, 2)
        assert path.stat().st_size > 6 << 20 and path.with_name("notes.db-wal").stat().st_size <= 4 << 20


def test_a_copy_taken_under_constant_writing_is_of_one_moment(path):
    command = [sys.executable, "-c", WRITER, path, str(os.getpid())]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            for number in range(10):
                snapshot.take(path, copy := path.with_name(f"copy{number}"))
                assert count(copy) == 20
            assert snapshot.in_use(path)
        finally:
            writer.kill()


def test_sqlite_utils_is_loaded_only_to_migrate_and_never_brings_numpy(tmp_path):
    program = (
        "import sys, jss.store; jss.store.Store(sys.argv[1]); print(*{'numpy', 'sqlite_utils'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, tmp_path / "jss.db"]
    assert [subprocess.check_output(command, text=True).split() for _ in range(2)] == [["sqlite_utils"], []]

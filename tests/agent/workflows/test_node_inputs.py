"""Making a DAG's node ready while the JSS's disk is full."""

import asyncio
import hashlib
import os
import sqlite3
from contextlib import closing

import pytest

from jdl.groups import Deferred, Node
from jss.staging.sandboxes import Sandboxes
from muster.errors import NoRoom
from muster.messages import jss as m
from muster.messages.work import Inheritance, OutputFile, Producer
from muster.storage.database import explain
from muster.submission.submitter import Submitter
from muster_agent.model import Prepare
from muster_agent.workflows.node_inputs import NodeInputs

DIGEST = hashlib.sha256(b"data").hexdigest()


class FullAtFirst:
    """A JSS with real sandboxes, whose disk has no room for the first three writes."""

    def __init__(self, folder, monkeypatch):
        self.sandboxes, self.refusals = Sandboxes(folder), 3
        self.output = OutputFile("result", DIGEST, 4, False, "1/0.2", b"data")
        real = os.statvfs

        def statvfs(path):
            self.refusals -= 1
            return real(path) if self.refusals < 0 else os.statvfs_result((4096, 4096, 1000, *[0] * 7))

        monkeypatch.setattr(os, "statvfs", statvfs)

    async def request(self, request, patience):
        match request:
            case m.ListOutputs():
                return [self.output]
            case m.ShareOutputs():
                return self.sandboxes.share([self.output])
            case m.MissingInputs():
                return self.sandboxes.missing([DIGEST])
            case m.Upload():
                return self.sandboxes.receive_input(request)


@pytest.mark.parametrize("source", ["parent", "folder"])
def test_a_node_waits_for_room_for_its_inputs(tmp_path, monkeypatch, source):
    (tmp_path / "node.jdl").write_text('Executable = "/bin/true"; InputSandbox = "result";')
    if source == "folder":
        (tmp_path / "result").write_text("data")
    parents = (Producer("A", "uri", 1, (), ""),) if source == "parent" else ()
    node = Node("B", deferred=Deferred("node.jdl"), folder=str(tmp_path))
    jss = FullAtFirst(tmp_path, monkeypatch)
    work = asyncio.run(
        NodeInputs(jss, {}).prepare(
            Prepare(1, 1, node, {}, Inheritance(parents, ()), Submitter.current()), lambda: True
        )
    )
    assert [file.name for file in work.inputs] == ["result"] and jss.sandboxes.read_input(DIGEST, 0) == b"data"
    assert jss.refusals < 0


def test_a_jss_whose_commit_found_no_room_says_so_in_the_same_way():
    with closing(sqlite3.connect(":memory:")) as database, pytest.raises(sqlite3.Error) as failure:
        database.executescript("pragma max_page_count = 1; create table jobs (id)")
    assert isinstance(explain(failure.value), NoRoom)

"""What purging leaves of the files that jobs share."""

import time

import jdl
from jss.staging.sandboxes import Sandboxes
from muster.messages.work import InputFile, Work
from tests.support.world import World


def test_an_input_is_let_go_only_when_no_job_needs_it():
    world, (own, shared) = World(a=1), (InputFile(name, name * 64, 1) for name in "ab")
    job = jdl.JobDescription(executable="x")
    first = world.add([Work(job, (own, shared)), Work(job, (shared,))], hold=True)
    world.control("cancel", first)
    world.control("purge", first)
    purge_tables = world.agent_store.purge_tables
    assert purge_tables.erase([first], 100)
    assert purge_tables.unneeded(purge_tables.loose_inputs("", 100)) == [own.sha256]


def test_an_input_that_was_asked_for_lately_is_spared(tmp_path):
    sandboxes = Sandboxes(tmp_path)
    digests = [sandboxes.import_input("a", lambda path: path.write_text("a")).sha256]
    assert sandboxes.missing(digests) == []
    assert sandboxes.remove_inputs(digests, time.time() - 60) == digests
    assert sandboxes.remove_inputs(digests, time.time() + 60) == []
    assert sandboxes.missing(digests) == digests

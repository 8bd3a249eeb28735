"""Only what carries a pilot's tag is ever cancelled, whatever id was recorded for it."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import adaptor_for
from jss.sites.adaptor import Presence, Sighting
from jss.sites.queueing import QueueingSite
from muster.config.settings import SiteConfig
from muster.home import Home
from muster_testbed.grid import until

TAG = "m0123abcde"
THEIRS = "5.head me workq thesis 1 5 R"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    home = Home(tmp_path / "home")
    home.create()
    return home


@pytest.fixture
def batch(home, tmp_path):
    """A batch site whose commands print the files `printed` and `listing`, and note what is cancelled."""
    (tmp_path / "cancelled").touch()
    commands = {"submit": "cat ~/printed; : {script}", "status": "cat ~/listing", "cancel": "echo {id} >> ~/cancelled"}
    return lambda **changes: adaptor_for("hpc", SiteConfig(kind="batch", kind_settings=commands | changes), home)


def pilot(native_id):
    return PilotRecord(TAG, "hpc", SiteConfig(), native_id=native_id)


def cancelled(site, native_id, *listing):
    (Path.home() / "listing").write_text("\n".join(listing))
    asyncio.run(site.cancel_proven([pilot(native_id)]))
    return (Path.home() / "cancelled").read_text().split()


@pytest.mark.parametrize(
    ("printed", "job"),
    [
        ("No memory requested: using 5 GB\n77.head.example", "77.head.example"),
        ("77.head\nYou have 5 hours left", "77.head"),
        ("Using 5 GB\nJob <77> is submitted to queue <8nm>.", "77"),
        (f'Using 5 GB\nYour job 77 ("{TAG}") has been submitted\n5 jobs are ahead', "77"),
        ("Using 5 GB\nSubmitted batch job 77.", "77"),
        ("[ADMISSION RULE] walltime 5\nOAR_JOB_ID=77", "77"),
        ("queued", ""),
    ],
)
def test_the_id_is_found_among_what_submit_prints(batch, tmp_path, printed, job):
    (tmp_path / "printed").write_text(printed)
    assert asyncio.run(batch().submit([Ticket(TAG, "token", [], "", 1, 1)], [])) == job


@pytest.mark.parametrize(
    ("recorded", "listing", "ids"),
    [
        ("5", [THEIRS, f"77.head me workq {TAG} 1 5 Q"], ["77"]),
        ("77.head.example", [THEIRS, f"77.head* me workq {TAG} 1 1 Q"], ["77.head.example"]),
        (None, [THEIRS, f"77|pilot-{TAG}.sh|Q"], ["77"]),
        ("77", ["1000 5 thesis", f"1000 77 {TAG}"], ["77"]),
        (None, ["1000 5 thesis", f"1000 77 {TAG}"], []),
        (None, [f"{TAG} 5 77"], []),
        ("5", [THEIRS], []),
        ("5", [f"5 {TAG}0 R"], []),
        ("5", [], []),
    ],
)
def test_a_batch_site_cancels_the_id_on_the_line_with_the_tag(batch, recorded, listing, ids):
    assert cancelled(batch(), recorded, *listing) == ids


def test_a_batch_site_that_cancels_by_name_needs_no_listing(batch):
    assert cancelled(batch(cancel="echo {name} >> ~/cancelled"), None) == [TAG]


def test_an_id_alone_keeps_a_pilot_alive_only_where_listings_have_no_names(batch):
    site = batch()
    sighting = site.read([THEIRS], pilot("5"))
    assert (sighting.presence, sighting.native_id) == (Presence.PRESENT, None) and "will not cancel" in sighting.note
    site.read([f"5.head me workq {TAG} 1 1 R"], pilot("5"))
    assert site.read([THEIRS], pilot("5")).presence is Presence.UNLISTED


class ById(QueueingSite):
    """A plug-in that finds pilots by their tags, and cancels whatever id it is given."""

    program = "cat"

    async def submit(self, tickets, avoid):
        return "5"

    def query(self, allocations):
        return "cat ~/listing"

    def read(self, listing, pilot):
        ids = [line.split()[0] for line in listing if pilot.allocation in line]
        return Sighting(Presence.PRESENT, "", ids[0]) if ids else Sighting(Presence.UNLISTED)

    async def cancel(self, pilots):
        await self.run(*(f"echo {pilot.native_id} >> ~/cancelled" for pilot in pilots))


@pytest.mark.parametrize(("listing", "ids"), [([THEIRS], []), ([THEIRS, f"77 {TAG}"], ["77"])])
def test_a_plug_in_is_given_only_the_ids_that_it_has_just_found(batch, home, listing, ids):
    assert cancelled(ById("hpc", SiteConfig(), home), "5", *listing) == ids


@pytest.mark.parametrize(
    ("argument", "differs", "killed"),
    [
        (f"pilot-{TAG}.log", "start", False),
        (f"pilot-{TAG}.log", "boot", False),
        ("x", "", False),
        (f"pilot-{TAG}", "", True),
    ],
)
def test_a_process_that_has_taken_a_pilots_id_is_left_alone(home, argument, differs, killed):
    site = adaptor_for("local", SiteConfig(), home)
    waiter = [sys.executable, "-c", "input()", argument]
    with subprocess.Popen(waiter, stdin=subprocess.PIPE, start_new_session=True) as process:
        until(lambda: argument in Path(f"/proc/{process.pid}/cmdline").read_text())
        start = int(Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19]) - (differs == "start")
        boot = "earlier" if differs == "boot" else Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        os.makedirs(home.path / "work", exist_ok=True)
        (home.path / f"work/pilot-{TAG}.pid").write_text(f"{process.pid} {socket.gethostname()} {boot} \n{start}\n")
        (sighting,) = asyncio.run(site.poll([pilot(str(process.pid))]))
        asyncio.run(site.cancel_proven([pilot(str(process.pid))]))
        process.communicate(b"\n")
    assert (sighting.presence, process.returncode) == ((Presence.PRESENT, -9) if killed else (Presence.GONE, 0))

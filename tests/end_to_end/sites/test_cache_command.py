"""`muster site cache`, on this machine and over ssh."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from jss.pilot.cache import holders, location
from jss.pilot.cache.site_cache import SiteCache
from muster_testbed.grid import until
from muster_testbed.wheels import wheel


def put(root, kind, label, size, pilot=""):
    """Make an entry, as a pilot would. The one that is named goes on holding it."""

    async def make(path):
        Path(path, "content").write_bytes(bytes(size))

    async def get():
        cache = SiteCache(root, 1 << 30, pilot)
        entry = await cache.get(kind, os.urandom(16).hex(), make, label)
        if not pilot:
            cache.close()
        return Path(entry.path)

    return asyncio.run(get())


@pytest.mark.parametrize("site", ["here", "far"])
def test_it_is_shown_and_what_is_not_in_use_is_cleared(roamer, site):
    root = roamer.json("site", "cache", site)["folder"]
    assert root.startswith(str(roamer.home.path / "work" if site == "here" else roamer.home.path.parent / "far"))
    assert "is empty" in roamer.cli("site", "cache", site).stderr and not os.path.exists(root)
    idle, held = put(root, "environments", "numpy\x1b[2J", 3 << 20), put(root, "images", "tools.sif", 2048, "m1")

    shown = roamer.cli("site", "cache", site)
    rows = [line.split() for line in shown.stdout.splitlines()[1:]]
    assert [[row[0], *row[-5:-3], row[-1]] for row in rows] == [
        ["images", "2.0", "kB", "yes"],
        ["environments", "3.0", "MB", "no"],
    ]
    assert "\x1b" not in shown.stdout and "2 entries, 3.0 MB in all; its `cache_limit` is 10.0 GB" in shown.stderr

    report = roamer.json("site", "cache", site, "--clear")
    assert [(each["label"], each["size"], each["in_use"]) for each in report["entries"]] == [("tools.sif", 2048, True)]
    assert [each["path"] for each in report["cleared"]] == [str(idle)]
    assert held.exists() and not idle.exists()
    assert not [*Path.home().glob(".muster-site/cache-*"), *roamer.home.path.glob("work/cache-*")]


def test_the_holds_of_a_pilot_on_another_node_lapse_when_it_is_found_gone(user, monkeypatch):
    user.cli("run", "--", "true")
    (pilot,) = user.client.pilots()
    monkeypatch.setattr(holders, "_machine", lambda: "another")
    put(location.root_in(str(user.home.path / "work")), "images", "tools.sif", 1, pilot.id)
    assert not user.client.site_cache("local", clear=True).cleared
    os.kill(pilot.pid, signal.SIGKILL)
    until(lambda: user.client.site_cache("local", clear=True).cleared)


def test_a_cache_that_cannot_be_shown_gets_a_reason(user):
    assert "there is no site other" in user.cli("site", "cache", "other", code=1).stderr
    Path(root := user.json("site", "cache", "local")["folder"]).symlink_to(user.folder)
    assert f"{root} is not a private folder" in user.cli("site", "cache", "local", "--clear", code=1).stderr


def test_a_pool_with_no_shared_disk_keeps_it_on_the_node_for_later_pilots(cluster, user):
    user.configure({"pool": cluster.sites()["htcondor"] | {"idle": 0}})
    user.write("needs.txt", f"--no-index\n{wheel(user.folder, 'tool')}\n")
    places = []
    for _ in range(2):
        places.append(user.cli("run", "--requirements", "needs.txt", "--", "printenv", "VIRTUAL_ENV").stdout)
        until(lambda: not user.client.pilots())
    assert places[0] == places[1] and places[0].startswith(f"/var/tmp/{location.PREFIX}")
    assert "each node keeps its own cache" in user.cli("site", "cache", "pool", code=1).stderr

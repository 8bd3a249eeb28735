"""The `gridengine` kind, against the testbed's real Grid Engine."""

import asyncio
import re
from contextlib import ExitStack

import pytest

from jss.sites.adaptor import Presence, SiteError
from jss.sites.login import close_logins
from muster_testbed.cluster import gridengine
from muster_testbed.cluster.host import Host
from muster_testbed.grid import until
from tests.support.printed_sites import PILOT, TAG, adaptor, discovered, fixed, sizes, ticket

LATER = "-a 203701010000"
"""Keeps a pilot in the queue."""


class GridEngine:
    """Makes adaptors, and changes the site's set-up until the test ends."""

    def __init__(self, cluster, folder, undo):
        self._cluster, self._folder, self._undo = cluster, folder, undo
        self._host = Host(cluster.dir, "gridengine")

    def site(self, **settings):
        usual = {name: self._cluster.sites()["gridengine"][name] for name in ("kind", "login", "ssh_options")}
        return adaptor(self._folder, usual | settings)

    def run(self, script):
        return self._cluster.run("gridengine", script).stdout

    def _load(self, option, text):
        (file := self._host.folder / "gridengine/request").write_text(text)
        gridengine.command(self._host, "qconf", option, file)

    def _show(self, *words):
        return gridengine.command(self._host, "qconf", *words).replace("\\\n", "")

    def change(self, show, load, pattern, replacement):
        before = re.sub(r"(?m)^(load_values|processors) .*\n?", "", self._show(*show.split()))
        self._undo.callback(self._load, load, before)
        self._load(load, re.sub(pattern, replacement, before))

    def add(self, letter, model, name, **changes):
        text = self._show(f"-s{letter}", model)
        for key, value in changes.items():
            text = re.sub(rf"(?m)^{key} .*", f"{key} {value}", text)
        self._load(f"-A{letter}", re.sub(r"(?m)^(qname|pe_name) .*", rf"\1 {name}", text))
        self._undo.callback(self._show, f"-d{letter}", name)

    def request(self, asked, avoid=(), directives=(), **settings):
        """What Grid Engine has understood of a pilot."""
        job = asyncio.run(self.site(directives=[LATER, *directives], **settings).submit([asked], list(avoid)))
        shown = dict(re.findall(r"(?m)^(.+?): +(.*)", self.run(f"qstat -j {job}; qdel {job}")))
        resources = dict(each.split("=") for each in shown.get("hard resource_list", "").split(",") if each)
        return " ".join(shown.get("parallel environment", "").split()[::2]), shown.get("hard_queue_list"), resources


@pytest.fixture
def ge(cluster, tmp_path):
    with ExitStack() as undo:
        yield GridEngine(cluster, tmp_path, undo)
        cluster.run("gridengine", "qdel -u muster; rm -f .sge_request .muster-site/pilot-*", check=False)
        asyncio.run(close_logins())


def test_a_default_site_runs_jobs_of_every_size(cluster, user):
    settings = {name: value for name, value in cluster.sites()["gridengine"].items() if name not in ("cpus", "nodes")}
    user.configure({"ge": settings})
    grows = "import os; len(bytearray(1800 << 20)); print(os.environ['NSLOTS'], os.environ['MUSTER_CPUS'])"
    assert user.cli("run", "--memory", "2G", "-n", "2", "--", "python3", "-c", grows).stdout == "2 2\n"
    asked = user.cli("run", "--gpus", "1", "--", "sh", "-c", "qstat -r -s r").stdout
    assert asked.count("gpu=1") == 1
    assert "can never run" in user.cli("run", "-n", "5", "--", "true", code=125).stderr


def test_pilots_on_one_node_give_their_jobs_different_gpus(cluster, user):
    user.configure({"ge": cluster.sites()["gridengine"] | {"cpus": 1, "nodes": 2}})
    jobs = [user.submit_script("echo $CUDA_VISIBLE_DEVICES; sleep 600", "GPUs = 1;") for _ in range(2)]
    for job in jobs:
        user.await_state(job, "running")
    until(lambda: all(map(user.client.logs, jobs)))
    assert sorted(map(user.client.logs, jobs)) == [b"0\n", b"1\n"]
    user.client.cancel(jobs)


def test_a_pilot_in_error_is_explained_and_removed(cluster, user):
    user.configure({"ge": cluster.sites()["gridengine"] | {"directives": ["-wd /no/such/folder"]}})
    job = user.submit_script("true")
    until(lambda: "Grid Engine says Eqw: error: can't chdir to /no/such/folder" in user.cli("why", job).stdout)
    first = until(user.client.pilots)[0].id
    until(lambda: first not in cluster.run("gridengine", "qstat -r").stdout + str(user.client.pilots()))
    assert user.client.status(job).state == "scheduled"
    user.client.cancel([job])
    until(lambda: not cluster.batch_jobs())


def test_the_site_is_read_from_its_queues_hosts_and_complexes(ge):
    ge.run("qsub -o /dev/null -j y -h -b y true")
    ge.run("qsub -o /dev/null -j y -l h_rt=99999 -b y true")
    facts, settings = discovered(ge.site())
    assert sizes(facts) == [("", 4, 8192, 2, 1, 3600)]
    assert (facts.cpus, facts.free_cpus, facts.waiting_jobs, fixed(settings)) == (4, 4, 1, (None, None, 0, None, ()))
    with pytest.raises(SiteError, match=r'no queue "long.q".* one of all\.q'):
        discovered(ge.site(queue="long.q"))
    with pytest.raises(SiteError, match="no host in any queue is open to you with -l arch=sol-sparc"):
        discovered(ge.site(directives=["-l arch=sol-sparc"]))
    with pytest.raises(SiteError, match='`gpu_resource` is "cards", but `qconf -sc` lists no such'):
        discovered(ge.site(gpu_resource="cards"))


def test_memory_is_asked_for_by_the_slot_and_gpus_by_the_job(ge):
    asked = ge.request(ticket(2, memory=3000, gpus=1, walltime=600, queue="all.q"), avoid=["other.example"])
    resources = {"h_vmem": "1756M", "gpu": "1", "h_rt": "600", "hostname": "(*)&!(other|other.*)"}
    assert asked == ("smp 2", "all.q", resources)
    assert ge.request(ticket(3, memory=8192)) == ("smp 3", None, {"h_vmem": "2730M"})
    assert ge.request(ticket(2, memory=4096))[2] == {"h_vmem": "2048M"}  # So that a second such pilot fits.


def test_a_pilot_that_could_never_start_is_refused_with_the_reason(ge):
    with pytest.raises(SiteError, match=r"(?s)offers only qf:hostname=gridengine.*no suitable queues"):
        ge.request(ticket(), avoid=["gridengine.example"])
    assert "nosuch" in asyncio.run(ge.site(directives=["-P nosuch"]).refusal())
    assert asyncio.run(ge.site(directives=["-l mem_free=1M"]).refusal()) == ""
    assert (asyncio.run(ge.site().refusal()), ge.run("qstat")) == ("", "")


def test_directives_count_as_settings_and_are_not_fought(ge):
    directives = ["#$ -N mine -pe smp 2-4", "-l h_rt=0:20:0,h_vmem=1G -q all.q", "-soft -l h_cpu=5 -q other.q"]
    assert fixed(discovered(ge.site(cpus=1, directives=directives))[1]) == (2, 2048, 0, 1200, ("all.q",))
    asked = ge.request(ticket(2, memory=2048, walltime=1200, queue="all.q"), directives=directives[:2])
    assert asked == ("smp 2-4", "all.q", {"h_rt": "1200", "h_vmem": "1G"})
    facts, settings = discovered(ge.site(directives=["-l h_vmem=1G"]))
    assert (settings.memory, facts.node_types[0].most_memory_per_cpu) == (None, 1024)


def test_each_queue_has_its_own_environment_and_limits(ge):
    ge.add("p", "smp", "spread", allocation_rule="$fill_up")
    ge.add("p", "smp", "cores", slots=3)
    ge.add("q", "all.q", "long.q", pe_list="spread cores", h_rt="48:00:00", s_rt="47:00:00", h_vmem="2G", qtype="NONE")
    ge.add("q", "all.q", "serial.q", pe_list="spread")
    ge.add("q", "all.q", "shell.q", qtype="INTERACTIVE", h_rt="99:00:00")
    facts, _ = discovered(ge.site(queue=["long.q", "serial.q"]))
    assert sizes(facts) == [("long.q", 3, 8192, 2, 1, 47 * 3600), ("serial.q", 1, 8192, 2, 1, 3600)]
    assert (facts.node_types[0].most_memory_per_cpu, facts.cpus) == (2048, 4)
    assert ge.request(ticket(memory=2000, walltime=7200)) == ("cores 1", None, {"h_vmem": "2048M", "h_rt": "7200"})
    facts, _ = discovered(ge.site(queue=["all.q", "serial.q"], parallel_environment="spread"))
    assert [each.cpus for each in facts.node_types] == [1, 4]
    assert discovered(ge.site())[0].longest == 47 * 3600
    ge.run("echo '-q serial.q' > .sge_request")
    assert sizes(discovered(ge.site())[0]) == [("", 1, 8192, 2, 1, 3600)]


def test_where_memory_is_not_booked_and_gpus_count_by_the_slot(ge):
    ge.change("-se gridengine", "-Me", ",h_vmem=8G", "")
    ge.change("-sc", "-Mc", r"(?m)^(h_vmem .*)YES +1G|^(gpu .*)JOB", lambda m: f"{m[1]}NO 0" if m[1] else f"{m[2]}YES")
    assert [(cpus, gpus) for _, cpus, _, gpus, *_ in sizes(discovered(ge.site())[0])] == [(2, 2), (4, 0)]
    assert ge.request(ticket(2, memory=300, gpus=2)) == ("smp 2", None, {"mem_free": "300M", "gpu": "1"})
    ge.run("echo '-l h_vmem=100M' > .sge_request")
    assert ge.request(ticket(2, memory=300))[2] == {"h_vmem": "406M"}


def test_a_pilot_is_found_and_cancelled_by_its_whole_name(ge):
    site = ge.site(directives=[LATER])
    theirs = ge.run(f"qsub -terse -h -N muster-{TAG}-mine -b y true").strip()
    assert asyncio.run(site.poll([PILOT]))[0].presence is Presence.UNLISTED
    job = asyncio.run(site.submit([ticket()], []))
    assert asyncio.run(site.poll([PILOT])) == [(Presence.PRESENT, "Grid Engine says qw", job)]
    ge.run(f"qhold {job}")
    assert asyncio.run(site.poll([PILOT])) == [(Presence.STUCK, "Grid Engine says hqw: it is held", job)]
    for _ in range(2):
        asyncio.run(site.cancel_proven([PILOT]))
    assert [line.split()[0] for line in ge.run("qstat").splitlines()[2:]] == [theirs]

"""Settings that only one kind of site has: how they are checked, and how they are stored with a pilot."""

import hashlib

import pytest

from jss.model import SitePlan
from jss.pilot.messages import REVISION
from jss.scheduling.scheduler import Scheduler
from jss.sites import adaptor_for
from jss.sites.adaptor import Facts
from jss.sites.batch import BatchSettings
from jss.store import Store
from muster import ConfigError
from muster.clock import now
from muster.config.settings import load_config
from muster.home import Home
from muster.messages.delegation import BESSettings
from muster.security.keys import key_pair

PLUGIN = """
from msgspec import Struct

from jss.sites.local import LocalSite
from muster.config.parsing import Seconds, Word


class LabSettings(Struct, frozen=True, omit_defaults=True):
    bench: Word
    warm_up: Seconds = 0
    tools: tuple[Word, ...] = ()


class LabSite(LocalSite):
    kind_settings_type = LabSettings

    def pilot_script(self, tickets):
        own = self.kind_settings
        return f"export BENCH={own.bench}/{own.warm_up:g}\\n{super().pilot_script(tickets)}"
"""


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    (tmp_path / "plugin/muster_lab-1.dist-info").mkdir(parents=True)
    (tmp_path / "plugin/muster_lab.py").write_text(PLUGIN)
    (tmp_path / "plugin/muster_lab-1.dist-info/entry_points.txt").write_text("[muster.sites]\nlab = muster_lab:LabSite")
    monkeypatch.syspath_prepend(tmp_path / "plugin")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "plugin"), prepend=":")


def adaptor(tmp_path, settings):
    home = Home(tmp_path / "home")
    home.create()
    home.config_file.write_text(f"[sites.a]\n{settings}")
    return adaptor_for("a", load_config(home.config_file).sites["a"], home)


def test_a_plugin_has_keys_of_its_own(new_user):
    user = new_user()
    refused = user.cli("site", "add", "a", "--kind", "lab", "--set", "bnech=7", code=1)
    assert '[sites.a]: unknown setting "bnech"; did you mean "bench"?' in refused.stderr
    assert user.home.config_file.read_text() == ""
    user.cli("site", "add", "a", "--kind", "lab", "--set", "bench=north", "--set", "warm_up=2m")
    job = user.submit_script('echo "$BENCH"')
    user.finish(job)
    assert user.client.logs(job) == b"north/120\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('kind = "lab"\ncpu = 2', ': unknown setting "cpu"; did you mean "cpus"?'),
        ("zzz = 2", ': unknown setting "zzz"; the settings are kind, nodes, '),
        ('knid = "slurm"\nqueue = "q"', ': unknown setting "knid"; did you mean "kind"?'),
        *(
            (f'{key} = "x"', f': `{key}` means nothing to a site of kind "local"; remove it, or set `kind`')
            for key in (*BESSettings.__struct_fields__, *BatchSettings.__struct_fields__)
        ),
        ('kind = "bes"\npasword = "secret"', ': unknown setting "pasword"; did you mean "password"?'),
        ('kind = "batch"\nsubmit = 3', " submit: Expected `str`, got `int`"),
        ('kind = "lab"', ": Object missing required field `bench`"),
        ('kind = "lab"\nbench = "b"\nwarm_up = "soon"', " warm_up: write seconds"),
        ('kind = "lab"\nbench = "b"\nsubmit = "qsub"', ': `submit` means nothing to a site of kind "lab"'),
    ],
)
def test_a_wrong_key_is_named_with_its_file_and_table(tmp_path, settings, message):
    with pytest.raises(ConfigError) as raised:
        adaptor(tmp_path, settings)
    assert str(raised.value).startswith(f"{tmp_path}/home/muster.toml: [sites.a]{message}")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        (
            'cancel = "qdel {id}"\nstatus = "qstat"\nsubmit = "qsub {script}"\nkind = "batch"\nurl = ""\nidle = 5',
            '{"kind":"batch","cpus":1,"walltime":14400.0,"submit":"qsub {script}","status":"qstat",'
            '"cancel":"qdel {id}"}',
        ),
        (
            'kind = "bes"\npassword = "p"\nusername = "me"\nca = ""\nurl = "http://127.0.0.1:1/"',
            '{"kind":"bes","cpus":8,"url":"http://127.0.0.1:1/","username":"me","password":"p"}',
        ),
        (
            'kind = "lab"\ntools = ["saw"]\nwarm_up = "1m"\nbench = "b"\ncpus = 2',
            '{"kind":"lab","cpus":2,"bench":"b","warm_up":60.0,"tools":["saw"]}',
        ),
    ],
)
def test_a_stored_pilot_stays_current_and_finds_its_relay(tmp_path, settings, stored):
    """The first two records are as the first release wrote them."""
    site, store = adaptor(tmp_path, settings), Store(":memory:")
    record = f'{{"id":"tag","site":"a","config":{stored},"revision":{REVISION}}}'.encode()
    store.sql.execute("insert into pilots values ('tag', ?)", (record,))
    scheduler = Scheduler(store.load(), str, now())
    scheduler.configure({"a": SitePlan(site.complete(Facts()), site.traits)}, now())
    pilot = scheduler.pool.pilots["tag"]
    assert scheduler.pool.current(pilot)
    assert scheduler.pool.sites["a"].record.settings == hashlib.sha256(stored.encode()).hexdigest()[:16]

    scheduler.pool.mark_sent([pilot], False)
    store.commit(scheduler.plan(now()))
    assert f'"config":{stored},'.encode() in store.sql.execute("select record from pilots").fetchone()[0]
    assert store.load().pilots == [pilot.record]

    if site.config.relay:
        named = f'["{key_pair(site.home.key_file).public}","a",{stored}]'.encode()
        restored = adaptor_for("a", pilot.record.config, site.home)
        assert restored._relay_name == f"relay-{hashlib.sha256(named).hexdigest()[:12]}"

"""Reading `muster.toml`, and its errors."""

import pytest

from muster import ConfigError
from muster.config.broker import BrokerConfig
from muster.config.settings import RetentionConfig, SiteConfig, load_config


def load(tmp_path, content):
    path = tmp_path / "muster.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_as_editors_save_them(tmp_path, encoding):
    text = '[sites.lab]\r\ncpus = 3\r\nidle = "2m"\r\nworkdir = "café"\r\n'
    text += '[broker]\r\naddress = "rb"\r\nkey = "' + "AB" * 32 + '"'
    settings = load(tmp_path, text.encode(encoding))
    assert settings.sites == {"lab": SiteConfig(cpus=3, idle=120, workdir="café")}
    assert settings.broker == BrokerConfig("tcp://rb:7846", "ab" * 32)


def test_every_duration_and_size_may_have_a_unit(tmp_path):
    settings = load(
        tmp_path,
        '[sites.a]\nlease = "10m"\nwalltime = "1h30m"\nmemory = "4G"\n[notify]\ntimeout = "1 min"\n'
        '[retention]\ndays = "2w"\ngrace_days = "36h"\nreservation_days = "3"\n'
        '[[broker.sources]]\nurl = "file:///x"\ninterval = "5m"',
    )
    assert settings.sites["a"] == SiteConfig(lease=600, walltime=5400, memory=4096)
    assert settings.retention == RetentionConfig(14, 1.5, 3)
    assert (settings.notify.timeout, settings.broker.sources[0].interval) == (60, 300)


def test_without_sites_there_is_a_local_one(tmp_path):
    assert load_config(tmp_path / "absent").sites == {"local": SiteConfig(kind="local")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[sites.a", "not valid TOML"),
        ("[site.a]", 'unknown setting "site"; did you mean "sites"?'),
        ("[sites.a]\ncpu = 2", '[sites.a]: unknown setting "cpu"; did you mean "cpus"?'),
        ("sites = 3", "expected a table"),
        ("[sites]\ncpus = 3", "expected a table"),
        ("[sites.a]\ncpus = 0", "[sites.a] cpus: Expected `int` >= 1"),
        ('[sites.a]\nidle = "soon"', "[sites.a] idle: write seconds"),
        ('[sites.a]\nwalltime = "1:30"', "[sites.a] walltime: write seconds"),
        ('[sites.a]\nmemory = "4 lots"', "[sites.a] memory: write a number of MB"),
        ("[sites.a]\nwalltime = 4h", 'needs quotes, as "4h"'),
        ("[sites.a]\ncpus =\u00a02", "no-break space"),
        ('[sites."a b"]', "only letters"),
        ('[broker]\naddress = "tcp://x:1"', "[broker] key: a key is 64"),
        ('[broker]\naddress = "http://x"', "is not an address"),
        ("[sites.a]\nattributes = { Limit = inf }", "Limit must be a finite number"),
        (b"\xff\xfe[", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, content, message):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, content)
    assert str(raised.value).startswith(str(tmp_path)) and message in str(raised.value)

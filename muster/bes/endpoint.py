"""The client and the staging server that a `bes` site's settings describe."""

from pathlib import Path

from muster.bes.activities import FactoryAttributes
from muster.bes.client import BESClient
from muster.bes.staging import StagingServer, require_trust
from muster.config.settings import load_config
from muster.errors import ConfigError, describe
from muster.home import Home
from muster.messages.delegation import BESSettings


def settings_for(url: str, home: Home) -> BESSettings:
    """The settings of the site with this `url`, if any: credentials go only to the URL that they were set for."""
    for name, site in load_config(home.config_file).sites.items():
        if site.kind_settings.get("url") == url:
            return site.read_kind_settings(BESSettings, f"{home.config_file}: [sites.{name}]")
    return BESSettings(url=url)


def client_for(site: BESSettings, home: Home, timeout: float = 60) -> BESClient:
    password = site.password
    if site.password_file:
        try:
            password = Path(_path(site.password_file, home)).read_text(errors="replace").rstrip("\r\n")
        except OSError as error:
            raise ConfigError(f"cannot read the password: {describe(error)}") from None
    certificate, key, ca = (_path(each, home) or None for each in (site.certificate, site.key, site.ca))
    return BESClient(
        site.url, username=site.username, password=password, certificate=certificate, key=key, ca=ca, timeout=timeout
    )


def staging_for(site: BESSettings, home: Home, address: str = "") -> StagingServer:
    """`address` is that of an earlier server, whose URLs an activity still holds."""
    certificate, key = _path(site.staging_certificate, home), _path(site.staging_key, home)
    if address and "://" not in address and not certificate:  # Such a record is of a server that spoke HTTP.
        address = f"http://{address}"
    address = address or site.staging_address
    return StagingServer(site.url, address, folder=home.folder("bes"), certificate=certificate, key=key)


def check_staging(site: BESSettings, factory: FactoryAttributes) -> None:
    require_trust(factory, site.url, site.staging_address, bool(site.staging_certificate))


def _path(setting: str, home: Home) -> str:
    return setting and str(home.path / Path(setting).expanduser())

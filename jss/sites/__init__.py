"""Site adaptors, one module for each kind. Others plug in under the entry point group `muster.sites`."""

from msgspec import json
from msgspec.structs import replace

from jss.sites.adaptor import Adaptor
from jss.sites.batch import BatchSite
from jss.sites.bes import BESSite
from jss.sites.gridengine import GridEngineSite
from jss.sites.htcondor import HTCondorSite
from jss.sites.local import LocalSite
from jss.sites.lsf import LSFSite
from jss.sites.pbs import PBSSite
from jss.sites.slurm import SlurmSite
from jss.sites.ssh import SshSite
from muster.config.settings import SiteConfig
from muster.errors import ConfigError
from muster.home import Home

_BUILT_IN: dict[str, type[Adaptor]] = {
    "local": LocalSite,
    "ssh": SshSite,
    "slurm": SlurmSite,
    "htcondor": HTCondorSite,
    "gridengine": GridEngineSite,
    "pbs": PBSSite,
    "lsf": LSFSite,
    "batch": BatchSite,
    "bes": BESSite,
}
_REPLACEABLE = ("gridengine", "pbs", "lsf")
"""Centres alter these systems, so a plug-in of the same name is used in their place."""
_OF_SOME_KINDS = frozenset().union(*(kind.settings for kind in _BUILT_IN.values()))
_OF_ONE_KIND = frozenset(name for kind in _BUILT_IN.values() for name in kind.kind_settings_type.__struct_fields__)


def adaptor_for(name: str, site: SiteConfig, home: Home) -> Adaptor:
    """Raises `ConfigError` if the settings do not suit the kind."""
    where = f"{home.config_file}: [sites.{name}]"
    kind = _kind(site.kind, where)
    site = _checked(site, kind, where)
    if site.nodes and site.nodes < site.nodes_per_job:
        raise ConfigError(f"{where}: `nodes`, the most pilots at once, must be at least `nodes_per_job`")
    adaptor = kind(name, site, home)
    if objection := adaptor.objection():
        raise ConfigError(f"{where}: {objection}")
    return adaptor


def _checked(site: SiteConfig, kind: type[Adaptor], where: str) -> SiteConfig:
    """The settings, with the kind's own in the form in which they are stored, so that a pilot's record equals them."""
    foreign = (_OF_SOME_KINDS - kind.settings) | _OF_ONE_KIND.difference(kind.kind_settings_type.__struct_fields__)
    given = {name: value for name, value in site.kind_settings.items() if name not in foreign}
    own = replace(site, kind_settings=given).read_kind_settings(kind.kind_settings_type, where)
    if refused := sorted(name for name, value in site.as_table().items() if name in foreign and value != ""):
        raise ConfigError(
            f'{where}: `{refused[0]}` means nothing to a site of kind "{site.kind}"; remove it, or set `kind`'
        )
    return replace(site, kind_settings=json.decode(json.encode(own)))


def _kind(kind: str, where: str) -> type[Adaptor]:
    if kind in _BUILT_IN and kind not in _REPLACEABLE:
        return _BUILT_IN[kind]
    from importlib import metadata

    plugins = metadata.entry_points(group="muster.sites")
    if kind in plugins.names:
        loaded: type[Adaptor] = plugins[kind].load()
        return loaded
    if kind not in _BUILT_IN:
        kinds = ", ".join(dict.fromkeys([*_BUILT_IN, *plugins.names]))
        raise ConfigError(f'{where}: unknown kind "{kind}"; the kinds are {kinds}')
    return _BUILT_IN[kind]

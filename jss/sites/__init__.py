"""Site adaptors, one module for each kind. Others plug in under the entry point group `muster.sites`."""

from jss.sites.adaptor import Adaptor
from jss.sites.batch import BatchSite
from jss.sites.bes import BESSite
from jss.sites.htcondor import HTCondorSite
from jss.sites.local import LocalSite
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
    "batch": BatchSite,
    "bes": BESSite,
}
_OF_SOME_KINDS = frozenset().union(*(kind.settings for kind in _BUILT_IN.values()))


def adaptor_for(name: str, site: SiteConfig, home: Home) -> Adaptor:
    """Raises `ConfigError` if the settings do not suit the kind."""
    where = f"{home.config_file}: [sites.{name}]"
    kind = _BUILT_IN.get(site.kind) or _plugin(site.kind, where)
    for setting in sorted(_OF_SOME_KINDS - kind.settings):
        if getattr(site, setting) != getattr(SiteConfig(), setting):
            raise ConfigError(
                f'{where}: `{setting}` means nothing to a site of kind "{site.kind}"; remove it, or set `kind`'
            )
    if site.nodes and site.nodes < site.nodes_per_job:
        raise ConfigError(f"{where}: `nodes`, the most pilots at once, must be at least `nodes_per_job`")
    adaptor = kind(name, site, home)
    if objection := adaptor.objection():
        raise ConfigError(f"{where}: {objection}")
    return adaptor


def _plugin(kind: str, where: str) -> type[Adaptor]:
    from importlib import metadata

    plugins = metadata.entry_points(group="muster.sites")
    if kind not in plugins.names:
        raise ConfigError(f'{where}: unknown kind "{kind}"; the kinds are {", ".join([*_BUILT_IN, *plugins.names])}')
    loaded: type[Adaptor] = plugins[kind].load()
    return loaded

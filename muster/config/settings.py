"""`muster.toml`: its settings and their defaults."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from muster.config.broker import BrokerConfig, Link, read_broker, read_links
from muster.config.parsing import (
    AGENT_PORT,
    NAME,
    Count,
    Days,
    Line,
    Megabytes,
    Period,
    S,
    Scalar,
    Seconds,
    Text,
    Unit,
    Word,
    check_names,
    closest,
    parse_address,
    parse_key,
    read_toml,
    section,
    table,
)
from muster.errors import ConfigError


class SiteConfig(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: str = "local"
    nodes: Count | None = None
    cpus: Count | None = None
    """`nodes` and `cpus` are filled in by the JSS, unless it sizes each pilot for the work."""
    attributes: dict[str, Scalar | list[Scalar]] = {}
    storage: tuple[str, ...] = ()
    ce: Line = ""
    """The computing element of the VO that this is a login to."""

    # Reaching the site, and the JSS from it.
    login: Word = ""
    ssh_options: tuple[Line, ...] = ()
    addresses: tuple[Word, ...] = ()
    relay: bool = True

    # A pilot.
    setup: Text = ""
    workdir: Line = ""
    cache_limit: Megabytes = 10240
    python: Line = ""
    mpi: Line | tuple[Line, ...] = ()
    interface: Word = ""
    walltime: Period | None = None
    lease: Period | None = None
    """The silence limit: a pilot that is out of touch for this long stops its jobs, and they may run elsewhere."""

    # The batch system.
    queue: Word | tuple[Word, ...] = ""
    account: Word = ""
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    memory: Megabytes | None = None
    nodes_per_job: Count = 1
    directives: tuple[Line, ...] = ()

    # How the JSS treats the site.
    idle: Seconds | None = None
    warm: Annotated[int, Meta(ge=0, le=100_000)] = 0
    """How many pilots are kept, however idle."""
    rate: Count | None = None
    poll_interval: Period | None = None
    coallocation_timeout: Period | None = None
    reservation_lead: Seconds | None = None

    kind_settings: dict[str, Any] = {}
    """The other keys of the site's table. Only its kind's adaptor knows them, so the JSS checks them."""

    @classmethod
    def from_table(cls, settings: dict[str, Any], where: str) -> "SiteConfig":
        others = {name: value for name, value in settings.items() if name not in COMMON_SITE_SETTINGS}
        site = section({name: value for name, value in settings.items() if name not in others}, cls, where)
        return msgspec.structs.replace(site, kind_settings=others)

    def as_table(self) -> dict[str, Any]:
        """The settings that differ from their defaults, in one flat table. This form is stored and hashed."""
        common: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, kind_settings={}))
        return common | self.kind_settings

    def read_kind_settings(self, struct: type[S], where: str) -> S:
        check_names(self.kind_settings, COMMON_SITE_SETTINGS + struct.__struct_fields__, where)
        return section(self.kind_settings, struct, where)

    @property
    def mpi_folders(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.mpi,) if isinstance(self.mpi, str) else self.mpi))

    @property
    def queues(self) -> tuple[str, ...]:
        """The partitions that pilots may go to, the preferred first. Empty for the batch system's default."""
        names = self.queue if isinstance(self.queue, str) else ",".join(self.queue)
        return tuple(dict.fromkeys(filter(None, names.split(","))))

    def for_pilots(self) -> "SiteConfig":
        """Only the settings that a pilot is started with. When these change, the pilot is replaced."""
        return msgspec.structs.replace(self, **_NOT_FOR_PILOTS)


COMMON_SITE_SETTINGS = tuple(name for name in SiteConfig.__struct_fields__ if name != "kind_settings")
_TREATMENT = ("idle", "warm", "rate", "poll_interval", "coallocation_timeout", "reservation_lead")
_NOT_FOR_PILOTS = {name: getattr(SiteConfig(), name) for name in ("nodes", "attributes", "storage", "ce", *_TREATMENT)}


class JSSConfig(Struct, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    addresses: tuple[Word, ...] = ()


class AgentConfig(Struct, frozen=True):
    listen: str = ""
    """On the agent's machine: where it serves the keys that it has authorised."""
    address: str = ""
    key: str = ""
    """With `address`, on another machine: the agent to use, in the place of one's own."""


class CredentialsConfig(Struct, frozen=True):
    renew: Text = ""
    myproxy_user: Word = ""
    margin: Period = 1800


class NotifyConfig(Struct, frozen=True):
    timeout: Annotated[float, Meta(gt=0, le=3600), Unit.SECONDS] = 30
    tries: Annotated[int, Meta(ge=1, le=1000)] = 15
    backlog: Count = 5000
    """The most notifications of one group's members that may wait."""

    # Mail.
    sender: Line = ""
    sendmail: Line = ""
    smtp: Word = ""
    security: Literal["none", "starttls", "tls"] = "none"
    user: Line = ""
    password_file: Line = ""


class RetentionConfig(Struct, frozen=True):
    days: Days = 90
    """How long a job is kept after its end; `inf` is for ever."""
    grace_days: Days = math.inf
    """How long output that was never fetched is kept after its user was warned."""
    reservation_days: Days = 7

    @property
    def removes_unfetched(self) -> bool:
        return self.grace_days < 100 * 365


class Config(Struct, frozen=True):
    sites: dict[str, SiteConfig]
    broker: BrokerConfig
    jss: JSSConfig
    agent: AgentConfig
    credentials: CredentialsConfig
    links: tuple[Link, ...] = ()
    notify: NotifyConfig = NotifyConfig()
    retention: RetentionConfig = RetentionConfig()


def load_config(path: Path) -> Config:
    return parse_config(read_toml(path), path)


def parse_config(document: dict[str, Any], path: Path) -> Config:
    check_names(document, Config.__struct_fields__, str(path))
    sites = table(document.get("sites", {}), f"{path}: sites")
    return Config(
        sites={name: _site(name, each, path) for name, each in sites.items()} or {"local": SiteConfig()},
        broker=read_broker(document.get("broker", {}), path),
        links=read_links(document.get("links", []), path),
        jss=section(document.get("jss", {}), JSSConfig, f"{path}: [jss]"),
        agent=_agent(section(document.get("agent", {}), AgentConfig, f"{path}: [agent]"), f"{path}: [agent]"),
        credentials=section(document.get("credentials", {}), CredentialsConfig, f"{path}: [credentials]"),
        retention=section(document.get("retention", {}), RetentionConfig, f"{path}: [retention]"),
        notify=_notify(section(document.get("notify", {}), NotifyConfig, f"{path}: [notify]"), f"{path}: [notify]"),
    )


def _agent(agent: AgentConfig, where: str) -> AgentConfig:
    listen = agent.listen and parse_address(agent.listen, f"{where} listen", AGENT_PORT)
    if not (agent.address or agent.key):
        return AgentConfig(listen)
    if listen:
        raise ConfigError(f"{where}: give `listen` on the agent's machine, or `address` and `key` on another; not both")
    return AgentConfig(
        "", parse_address(agent.address, f"{where} address", AGENT_PORT), parse_key(agent.key, f"{where} key")
    )


def _notify(notify: NotifyConfig, where: str) -> NotifyConfig:
    found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?", notify.smtp, re.ASCII)
    if notify.smtp and not (found and 0 < int(found[1] or 25) < 65536):
        raise ConfigError(f'{where} smtp: "{notify.smtp}" is not a server; write it as HOST or HOST:PORT')
    if notify.sendmail and notify.smtp:
        raise ConfigError(f"{where}: give `smtp` or `sendmail`; not both")
    if not notify.smtp and (notify.user or notify.security != "none"):
        raise ConfigError(f"{where}: `user` and `security` are for a server; name it with `smtp`")
    if bool(notify.user) != bool(notify.password_file):
        raise ConfigError(f"{where}: give both `user` and `password_file`, or neither")
    if notify.user and notify.security == "none":
        raise ConfigError(f'{where}: the password would travel in the clear; set security = "starttls", or "tls"')
    return notify


def _site(name: str, value: object, path: Path) -> SiteConfig:
    where = f"{path}: [sites.{name}]"
    if not NAME.fullmatch(name):
        raise ConfigError(f"{where}: a site's name has only letters, digits, dots, dashes and underscores")
    site = SiteConfig.from_table(table(value, where), where)
    if site.kind in ("local", "ssh", "slurm", "htcondor"):  # These have no keys of their own: report typos at once.
        misspelt = (key for key in site.kind_settings if closest(key, COMMON_SITE_SETTINGS))
        check_names(misspelt, COMMON_SITE_SETTINGS, where)
    for attribute, value in site.attributes.items():
        values = value if isinstance(value, list) else [value]
        if any(isinstance(each, float) and not math.isfinite(each) for each in values):
            raise ConfigError(f"{where} attributes: {attribute} must be a finite number")
    return site


class ConfigWatch:
    """Tells whether a file has changed since the last call of `changed`. The first answer is yes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: object = self

    def changed(self) -> bool:
        # The content, not the time: two edits can fall within one tick of the filesystem's clock.
        try:
            content = self._path.read_bytes()
        except OSError:
            content = None
        changed, self._seen = content != self._seen, content
        return changed

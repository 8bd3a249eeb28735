"""Members' logins, for direct submission: which may be used, and the sites that they make of a broker's own."""

import getpass
import ipaddress
import os
import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from muster.config.parsing import NAME
from muster.config.settings import Config, SiteConfig
from muster.home import SHARED_BROKER, Home

_LOGIN = re.compile(r"(\w[\w.@-]*)@([\w.:%-]+)", re.ASCII)
_ISOLATION = ("ControlPath=none", "ForwardAgent=no", "GSSAPIDelegateCredentials=no")
"""Whatever the broker's ssh settings say, a member's job gets none of its connections, keys or tickets."""


def direct_folder(home: Home) -> Path:
    return home.path / SHARED_BROKER / "direct"


def paired_home(home: Home) -> Home:
    """The home of the JSS that is paired with this home's shared broker."""
    return Home(direct_folder(home) / "paired")


def paired_name(member: str, site: str) -> str:
    """What the paired JSS calls a member's site. Both names may have dots, so the length keeps pairs apart."""
    return f"{member}.{site}.{len(member)}"


def objection(settings: Config, member: str, name: str, login: str) -> str:
    """Why this member's jobs may not run under this login; empty if they may."""
    if not (site := settings.sites.get(name)):
        return f"the broker has no site {name}; its sites are {', '.join(settings.sites)}"
    if site.kind == "local":
        return f'{name} is of kind "local", where jobs would run under the broker\'s own account'
    if not NAME.fullmatch(paired_name(member, name)):
        return "a member's name has only letters, digits, dots, dashes and underscores, and with the site's 120 at most"
    if not _LOGIN.fullmatch(login):
        return f'"{login}" must name the account, as USER@HOST'
    if _account(login) == _account(site.login) or _account(login) == _account("localhost"):
        return f"{login} is the broker's own account"
    for other, logins in settings.broker.logins.items():
        if other != member and _account(login) in map(_account, logins.values()):
            return f"{login} is also a login of {other}; give each member an account of their own"
    return ""


def sites_of(settings: Config, member: str) -> dict[str, SiteConfig]:
    """The sites at which a member has a good login, as the paired JSS is to have them."""
    return {
        name: _as_member(settings.sites[name], name, member, login)
        for name, login in settings.broker.logins.get(member, {}).items()
        if not objection(settings, member, name, login)
    }


def no_login_message(settings: Config, member: str) -> str:
    """The message for a member who has no site, which says what the administrator must do."""
    logins = settings.broker.logins.get(member, {})
    faults = "".join(f" (at {name}: {objection(settings, member, name, login)})" for name, login in logins.items())
    state = f"you have no usable login{faults}" if any(settings.broker.logins.values()) else "it is off at this broker"
    return (
        f"direct submission runs each job under its member's own login, and {state}; "
        f"ask the administrator to run `muster broker login add {member} SITE USER@HOST`"
    )


def _as_member(site: SiteConfig, name: str, member: str, login: str) -> SiteConfig:
    # ssh takes the first value of an option, and a `-l` among the site's would win over USER@.
    ours = [word for option in (f"User={login.rpartition('@')[0]}", *_ISOLATION) for word in ("-o", option)]
    common = site.workdir.startswith("/")
    return replace(
        site,
        login=login,
        ssh_options=(*ours, *site.ssh_options),
        workdir=f"{site.workdir.rstrip('/')}/{member}" if common else site.workdir,
        attributes={"Name": name, **site.attributes},
    )


def _account(login: str) -> tuple[str, str]:
    """A user and a host, with one spelling for this process's user and one for this host."""
    user, _, host = login.rpartition("@")
    host, here = host.lower().rstrip("."), os.uname().nodename.lower()
    local = host in ("", here, here.partition(".")[0]) or host.partition(".")[0] in ("localhost", "ip6-localhost")
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        local = address.is_loopback or address.is_unspecified
    with suppress(KeyError, OSError):
        user = user or getpass.getuser()
    return user, "" if local else host

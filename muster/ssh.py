"""How Muster calls the user's own OpenSSH, so that their config, keys and jump hosts all apply."""

import hashlib
import os
from pathlib import Path

from muster.config.settings import SiteConfig
from muster.home import Home

_LONG_FORMS = {"-J": "ProxyJump", "-p": "Port", "-l": "User"}
_NO_COMMAND = {"sessiontype": "default", "stdinnull": "no", "forkafterauthentication": "no"}
_DENIED = ("Permission denied", "Host key verification failed", "Too many authentication failures")
KEEP_ALIVE = ["-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=3"]
UNATTENDED = ["-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-o", "ConnectTimeout=15"]
"""At this level ssh gives its reason for a failure, whatever its user prefers, and leaves out the site's banner."""
FAILED = 255


def is_denial(said: str) -> bool:
    """Whether ssh reached the host, and could not log in without its user."""
    return any(sign in said for sign in _DENIED)


def socket_folder(home: Home) -> Path:
    """ssh runs in this folder, and is given sockets' names alone: their paths may have only 107 bytes."""
    return home.folder("ssh")


def socket_name(site: SiteConfig, interactive: bool) -> str:
    """The socket of a shared connection: the one that the user opened by hand, or the one that the JSS opens."""
    name = hashlib.sha256("\0".join([site.login, *site.ssh_options]).encode()).hexdigest()[:16]
    return f"{name}.login" if interactive else name


def control_options(site: SiteConfig, interactive: bool) -> list[str]:
    return ["-o", f"ControlPath={socket_name(site, interactive)}"]


def command(site: SiteConfig, options: list[str], *remote: str) -> list[str]:
    # The first value of an option counts, so ours come before the user's. For flags the last counts.
    quiet = ["-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes", "-o", "PermitLocalCommand=no"]
    return ["ssh", *quiet, *options, *user_options(site), "-T", "-x", "--", site.login, *remote]


def resolved(printed: bytes) -> dict[str, str]:
    """The options in force, from the output of `ssh -G`."""
    return {name: value for name, _, value in (line.partition(" ") for line in os.fsdecode(printed).splitlines())}


def for_commands(options: dict[str, str]) -> list[str]:
    """Overrides for the options of a host that is set up for tunnels. An ssh that does not list one refuses it."""
    return [word for name, value in _NO_COMMAND.items() if name in options for word in ("-o", f"{name}={value}")]


def user_options(site: SiteConfig) -> list[str]:
    """The site's `ssh_options`, with the flags that sftp reads otherwise, or that cannot be overridden, spelt out."""
    spelt, words = [], iter(site.ssh_options)
    for word in words:
        if name := _LONG_FORMS.get(word[:2]):
            spelt += ["-o", f"{name}={word[2:] or next(words, '')}"]
        else:
            spelt.append(word)
    return spelt

"""Where `Notify` reports to: telling webhooks, mail and commands apart, and checking each."""

import enum
import re
import shlex
from typing import Final
from urllib.parse import urlsplit

from jdl import urls
from jdl.classad.values import Value
from jdl.errors import quoted
from jdl.glite.converters import InvalidValue, names

MOST_TARGETS: Final = 10
LONGEST: Final = 4096
ON_FAILURE: Final = "?on=failure"
"""After an address: no mail for a job that succeeds."""

_ADDRESS = re.compile(r"\w[\w.+=%'-]*(?:@[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?)?", re.ASCII)
_LIKE_ADDRESS = re.compile(r"[^\s/]*@[^\s/]*(?:\s*,\s*[^\s/]*@[^\s/]*)*")
_LIKE_URL = re.compile(r"https?:|[a-z][a-z0-9+.-]*://", re.IGNORECASE)


class Channel(enum.StrEnum):
    WEBHOOK = "webhook"
    MAIL = "mail"
    COMMAND = "command"


def channel(target: str) -> Channel:
    if target.lower().startswith("mailto:"):
        return Channel.MAIL
    return Channel.WEBHOOK if _LIKE_URL.match(target) else Channel.COMMAND


def address(target: str) -> str:
    return target[len("mailto:") :].removesuffix(ON_FAILURE)


def shown(target: str) -> str:
    """A target as logs show it, without a webhook's path, which is often its secret."""
    if channel(target) is not Channel.WEBHOOK:
        return quoted(urls.without_paths(target))
    return re.sub(r"(?s)(://)(?:[^/]*@)?([^/?#]*).*", r"\1\2", target, count=1)


def fault(target: str) -> str:
    """Why nothing can be sent to a target; empty if something can."""
    if len(target) > LONGEST:
        return f"a target may have {LONGEST:,} characters"
    match channel(target):
        case Channel.MAIL:
            return "" if _ADDRESS.fullmatch(address(target)) else "that is not one address, such as ada@example.org"
        case Channel.WEBHOOK:
            return _webhook_fault(target)
        case Channel.COMMAND if target.lower() in ("true", "false", "yes", "no"):
            return "it takes where to report: a mail address, a URL or a command"
        case Channel.COMMAND:
            try:
                return "" if shlex.split(target, comments=True) and "\0" not in target else "that is no command"
            except ValueError:
                return "a quote in that command is never closed"


def _webhook_fault(url: str) -> str:
    if urls.scheme(url) not in ("http", "https"):
        return "a webhook is an http or https URL"
    if not url.isascii() or re.search(r"\s", url):
        return "a URL has no spaces and only ASCII; percent-encode it"
    if found := urls.fault(url):
        return found
    try:
        (urlsplit(url).hostname or "").encode("idna")
    except UnicodeError:
        return "it has no valid host"
    return ""


def targets(value: Value) -> tuple[str, ...]:
    """The conversion for `Notify`. A plain address becomes a `mailto:` URL."""
    found: dict[str, None] = {}
    for name in map(str.strip, names(value)):
        plain = len(name) <= LONGEST and channel(name) is Channel.COMMAND and _LIKE_ADDRESS.fullmatch(name)
        for target in [f"mailto:{each.strip()}" for each in name.split(",")] if plain else [name]:
            if why := fault(target):
                raise InvalidValue(f"names {quoted(urls.without_paths(name))}, but {why}")
            found[target] = None
    if len(found) > MOST_TARGETS:
        raise InvalidValue(f"may name {MOST_TARGETS} targets; name a command that tells the rest")
    return tuple(found)

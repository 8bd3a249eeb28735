"""Sandbox entries that are URLs: telling them from paths, checking them, and showing them safely."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Final
from urllib.parse import unquote, urlsplit

from jdl import disk, pelican

SCHEMES: Final = ("file", "http", "https", "ftp", "sftp")
GRID_SCHEMES: Final = ("gsiftp", "gridftp", "srm", "lfn", "guid", "sb", "root", "xroot", "dav", "davs", "rfio", "dcap")
"""The schemes of grid storage. A description may name them, but no file can be moved."""

_START = re.compile(r"[a-z][a-z0-9+.-]*://|(?:lfn|guid|sb):|file:/", re.IGNORECASE)
_ABSOLUTE_FILE = re.compile(r"file:(?://(?:localhost)?)?/(?!/)", re.IGNORECASE)

PIN_FOLDER: Final = "/muster-tls-"
HIDDEN: Final = "***"
"""Stands for a secret."""

# Within double quotes a URL may hold spaces. Elsewhere, the punctuation that follows it is not a part of it.
_QUOTED = re.compile(r'(?<=")[a-zA-Z][a-zA-Z0-9+]{0,11}://(?:[^"\\\n]|\\[^"\n])*')
_WORD = re.compile(r"""[a-zA-Z][a-zA-Z0-9+]{0,11}://(?:(?![,;|][a-zA-Z]{1,8}://)[^\s"<])*(?<![>'.,:;)\\])""")
_HOST = re.compile(r"(?:\[[^]]*\]|[^:]*)(?::[0-9]*)?")
_STAGING_SECRET = re.compile(r"(?<=/)[0-9a-f]{48}(?=/)")
"""The secret in the URLs at which Muster serves a job's files to a BES endpoint."""
_LONGEST_USER = 19
"""A longer user name at a web server is an access key."""


def is_url(entry: str) -> bool:
    return _START.match(entry) is not None


def scheme(url: str) -> str:
    return url.partition(":")[0].lower()


def is_on_grid(entry: str) -> bool:
    return is_url(entry) and scheme(entry) in GRID_SCHEMES


def is_local(entry: str) -> bool:
    """Whether an entry is a `file:` URL of the submitter's. The agent fetches a stranger's absolute one."""
    return scheme(entry) == "file" and not (disk.is_confined() and _ABSOLUTE_FILE.match(entry))


def file_name(entry: str) -> str:
    """The name that an entry of the input sandbox has in the job's folder."""
    if not is_url(entry):
        return PurePosixPath(entry).name
    parts = urlsplit(entry)
    if parts.query and _is_web(entry):  # The query chooses the file, but may be a secret, so it is in no name.
        return unquote(parts.path.rstrip("/").rpartition("/")[2]) or "download"
    return unquote(parts.path.rpartition("/")[2])


def pinned_certificate(url: str) -> str:
    """The SHA-256 of the server's certificate, if the URL's path begins with it. The certificate needs no CA then."""
    found = re.match(rf"{PIN_FOLDER}([0-9a-f]{{64}})/", urlsplit(url).path)
    return found[1] if found else ""


def _is_web(url: str) -> bool:
    return scheme(url).endswith(("http", "https"))


def _split(url: str) -> tuple[str, str, str, str]:
    """A URL's scheme with `://`, its login with `@`, its host, and the rest. The URL need not be well formed."""
    head, slashes, tail = url.partition("://")
    authority = re.split("[/?#]", tail, maxsplit=1)[0]
    end = authority.rfind("@") + 1
    if not _HOST.fullmatch(authority[end:]) or (authority.endswith(":") and "@" in tail):
        end = tail.rfind("@") + 1  # A password with a "/", "?" or "#" that should have been escaped.
    host = re.split("[/?#]", tail[end:], maxsplit=1)[0]
    return head + slashes, tail[:end], host, tail[end + len(host) :]


def has_password(url: str) -> bool:
    """At a web server, a user name with no password is a token."""
    login = _split(url)[1]
    return ":" in login or bool(login and _is_web(url))


def redacted(url: str) -> str:
    """The URL with its password, token and query hidden. Any other text is `scrubbed`."""
    if not is_url(url):
        return scrubbed(url)
    head, login, host, rest = _split(url)
    if has_password(url):
        user, _, password = login[:-1].partition(":")
        is_token = _is_web(url) and (not password or len(user) > _LONGEST_USER)
        login = f"{HIDDEN}@" if is_token else f"{user}:{HIDDEN}@"
    if scheme(url) not in ("file", "muster", "ldap", "ldaps") and not pelican.has_no_secret(url):
        # A number after "#" only tells two uses of one URL apart.
        rest = re.sub(r"(?s)(\?|#(?![0-9]+\Z)).+", rf"\1{HIDDEN}", rest, count=1)
    return head + login + host + (_STAGING_SECRET.sub(HIDDEN, rest) if _is_web(url) else rest)


def scrubbed(text: str) -> str:
    """A text with each URL in it `redacted`."""
    return _each_url(text, redacted)


def without_paths(text: str) -> str:
    """A text with only the host of each URL in it. The path of a webhook is its password."""

    def host_only(url: str) -> str:
        head, _, host, rest = _split(url)
        return head + host + (f"/{HIDDEN}" if rest.strip("/") else rest)

    return host_only(text) if is_url(text) else _each_url(text, host_only)


def _each_url(text: str, change: Callable[[str], str]) -> str:
    if "://" not in text:
        return text
    # A quoted text that begins with a URL may hold others, so words are looked at too.
    for pattern in (_QUOTED, _WORD):
        text = pattern.sub(lambda found: change(found[0]), text)
    return text


def fault(url: str) -> str:
    """Why no file can be moved to and from a URL; empty if one can."""
    if scheme(url) in pelican.SCHEMES:
        return f'"{scheme(url)}" URLs can only be a job\'s inputs; use one of: {", ".join(SCHEMES)}'
    return _fault(url, SCHEMES)


def source_fault(url: str) -> str:
    """Why a job can have no input from a URL; empty if it can."""
    return _fault(url, SCHEMES + pelican.SCHEMES)


def _fault(url: str, schemes: tuple[str, ...]) -> str:
    if scheme(url) not in schemes:
        return f'"{scheme(url)[:20]}" URLs are not supported; use one of: {", ".join(schemes)}'
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        return "its host or port is malformed"
    if re.search(r"[\x00-\x1f\x7f]", url + unquote(url)):
        return "it holds a control character"
    if parts.scheme != "file" and HIDDEN in (parts.password or parts.username, parts.query):
        return f'its password or query was hidden when it was shown; put that back in place of "{HIDDEN}"'
    if parts.scheme in pelican.SCHEMES:
        return pelican.fault(parts)
    if parts.scheme == "file":
        if parts.netloc not in ("", "localhost"):
            return "a file URL has no host; write file:///path"
    elif not host or not re.fullmatch(r"[\w:][\w.:%-]*", host):
        return "it has no valid host"
    if not parts.scheme.startswith("http") and re.search("[?#]", url):
        return 'a "?" in a name must be written %3F, and a "#" %23'
    if parts.scheme == "sftp" and parts.password:
        return "sftp logs in with your SSH keys; remove the password"
    if parts.scheme == "sftp" and not re.fullmatch(r"(\w[\w.@+-]*)?", unquote(parts.username or "")):
        return "its user name is not valid"
    return ""

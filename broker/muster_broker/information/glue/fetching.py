"""Getting a source's answer, within bounds of size and time. All of this blocks, so it is for a thread."""

import hashlib
import os
import re
import ssl
import stat
import time
from pathlib import Path
from typing import Any, Final, NamedTuple
from urllib.parse import unquote, urlsplit

from jdl import JDLError
from muster.proxies import proxy_for
from muster_broker.information.glue.reading import Reading, read

MAX_BYTES: Final = 256 << 20
_MOST_REDIRECTS = 10
_SETTLED = 2.0
"""Two edits can fall within one tick of a filesystem's clock, so the times of a newer file prove nothing."""


class Answer(NamedTuple):
    reading: Reading
    dated: float
    """The time that it describes: a file's last change, or else the time of the answer."""
    digest: bytes = b""
    stamp: tuple[int, ...] = ()


def fetch(url: str, folder: Path, timeout: float, last: Answer | None) -> Answer:
    """A relative path starts at `folder`. An answer like the last has the very same reading. Raises `JDLError`."""
    scheme = url.partition("://")[0].lower() if "://" in url else "file"
    try:
        if scheme == "file":
            return _file(url, folder, last)
        if scheme in ("http", "https"):
            return _answer(_download(url, timeout), url, time.time(), last)
        if scheme in ("ldap", "ldaps"):
            from muster_broker.information.glue import ldap

            return Answer(ldap.read(url, timeout, MAX_BYTES), time.time())
    except (OSError, ValueError) as error:
        raise JDLError(str(getattr(error, "strerror", None) or error), url) from None
    raise JDLError("a source is a path, or a file://, http://, https://, ldap:// or ldaps:// URL", url)


def _answer(data: bytes, url: str, dated: float, last: Answer | None) -> Answer:
    if len(data) > MAX_BYTES:
        raise JDLError(f"it is larger than {MAX_BYTES >> 20} MB; split it", url)
    digest = hashlib.sha256(data).digest()
    return Answer(last.reading if last and last.digest == digest else read(data, url), dated, digest)


def _file(url: str, folder: Path, last: Answer | None) -> Answer:
    name = url
    if url.lower().startswith("file:"):
        if (parts := urlsplit(url)).netloc not in ("", "localhost"):
            raise JDLError("a file URL has three slashes, as in file:///srv/site.ldif", url)
        name = unquote(parts.path)
    path = folder / os.path.expanduser(name)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise JDLError("it is not a regular file", url)
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if last and last.stamp == stamp:
        return last
    settled = abs(time.time() - status.st_ctime) > _SETTLED
    with path.open("rb") as stream:
        data = stream.read(min(status.st_size + (1 << 20), MAX_BYTES + 1))
    return _answer(data, url, status.st_mtime, last)._replace(stamp=stamp if settled else ())


def _download(url: str, timeout: float) -> bytes:
    import httpx

    deadline, data = time.monotonic() + timeout, bytearray()
    trust = ssl.create_default_context()  # The system's authorities, where httpx would use its own list.
    headers = {"Accept-Encoding": "identity"}  # A compressed answer could outgrow MAX_BYTES in one piece.
    options: dict[str, Any] = {"headers": headers, "timeout": timeout, "verify": trust, "trust_env": False}
    target = url
    try:
        for _ in range(_MOST_REDIRECTS):  # httpx would read the body of each redirect, however large or slow.
            with httpx.stream("GET", target, proxy=proxy_for(target), **options) as answer:
                if answer.next_request:
                    target = str(answer.next_request.url)
                    continue
                if not answer.is_success:
                    raise JDLError(f"HTTP Error {answer.status_code}: {answer.reason_phrase}", url)
                for piece in answer.iter_raw():
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"no whole answer within {timeout:g} s")
                    data += piece
                    if len(data) > MAX_BYTES:
                        break
                return bytes(data)
    except httpx.ProtocolError as error:
        cut_short = "complete message body" in str(error)
        why = "the answer was cut short" if cut_short else f"the answer is not proper HTTP ({type(error).__name__})"
        raise JDLError(why, url) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise JDLError(re.sub(r"^\[Errno -?\d+\] ", "", str(error)), url) from None
    raise JDLError("the server redirects too many times", url)

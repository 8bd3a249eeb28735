"""The URLs of Pelican federations, of which the Open Science Data Federation is one."""

import re
from typing import Final
from urllib.parse import SplitResult

SCHEMES: Final = ("osdf", "pelican", "stash")

_HINTS = ("directread", "prefercached", "skipstat")
"""The director acts on these."""
_HARMLESS = re.compile(rf"({'|'.join(_HINTS)}|recursive|pack)(=[a-z.]{{0,6}})?")
_REFUSED = {
    "recursive": "?recursive is not supported; name each file, or an archive that the job unpacks",
    "pack": "?pack is not supported; leave it out, and let the job unpack the archive",
    "authz": "its token would be stored with the job; name the token's file with TokenFile",
}


def object_path(url: SplitResult) -> str:
    """An `osdf` or `stash` URL names no federation, so what looks like its host begins the path."""
    return url.path if url.scheme == "pelican" or not url.netloc else f"/{url.netloc}{url.path}"


def has_no_secret(url: str) -> bool:
    """Whether this is a federation's URL whose query may be shown."""
    words = url.partition("?")[2].split("&")
    return url.partition(":")[0].lower() in SCHEMES and all(map(_HARMLESS.fullmatch, words))


def fault(url: SplitResult) -> str:
    if url.scheme == "pelican" and not url.hostname:
        return "it names no federation; write pelican://HOST/PATH, or osdf:///PATH"
    if "@" in url.netloc:
        return "a federation takes no password; name a token's file with TokenFile"
    for name in (pair.partition("=")[0] for pair in url.query.split("&") if pair):
        if name not in _HINTS:
            return _REFUSED.get(name, f'only {", ".join(_HINTS)} may follow its "?"; in a name write %3F')
    return 'a "#" in a name must be written %23' if url.fragment else ""

"""`osdf`, `stash` and `pelican` URLs. A federation names its director, and that the caches which serve an object."""

import os
import re
import time
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import SplitResult, urljoin, urlsplit

import httpx
import msgspec

from jdl import pelican, text
from jss.credentials.renewal import token_claims
from jss.staging.urls import faults
from jss.staging.urls.faults import PermanentError, TransientError
from jss.staging.urls.remote import PROGRESS
from jss.staging.urls.web import WebFile, refusal, short_body
from muster.errors import describe
from muster.security.public_addresses import NotPublic

_OSDF = "osg-htc.org"
_OTHER_FEDERATION = "PELICAN_FEDERATION_DISCOVERYURL"
_REMEMBERED_FOR = 1800
_MOST_CACHES = 6
_LONGEST_TOKEN = 1 << 16


class _Federation(msgspec.Struct):
    director_endpoint: str


class _Complaint(msgspec.Struct):
    msg: str = ""


class FederationFile:
    def __init__(self, url: SplitResult, public_only: bool, token_file: str) -> None:
        self._url = url
        self._public_only = public_only
        self._token_file = "" if public_only else token_file

    def fetch(self, draft: Path) -> None:
        referral = self._ask_director()
        authorization = self._authorization(referral.headers)
        failures: dict[str, Exception] = {}
        for cache in _caches(referral):
            try:
                return _drain(WebFile(urlsplit(cache), self._public_only, authorization), draft)
            except faults.ALL as error:
                failures[urlsplit(cache).netloc] = error
        if all(isinstance(error, NotPublic) for error in failures.values()):
            raise next(iter(failures.values()))
        kind = TransientError if any(map(faults.is_transient, failures.values())) else PermanentError
        raise kind("; ".join(f"at {host}, {faults.cause(error)}" for host, error in failures.items()))

    def store(self, source: Path) -> None:
        raise PermanentError("a federation's URL can only be an input")

    def _ask_director(self) -> httpx.Response:
        """It is told no token: only the servers of the data need one."""
        host = self._url.netloc if self._url.scheme == "pelican" else _default_federation()
        try:
            director = _director(host, self._public_only, int(time.monotonic() // _REMEMBERED_FOR))
        except NotPublic:
            raise
        except faults.ALL as error:
            kind = TransientError if faults.is_transient(error) else PermanentError
            raise kind(f"cannot learn the director of the federation {host}: {faults.cause(error)}") from None
        address = urlsplit(director + pelican.object_path(self._url))._replace(query=self._url.query)
        with closing(WebFile(address, self._public_only).ask("GET", {}, follow=False)) as response:
            if response.has_redirect_location:
                return response
            refused, said = type(refusal(response)), ""
            with suppress(*faults.ALL, msgspec.DecodeError):
                said = msgspec.json.decode(short_body(response), type=_Complaint).msg
        raise refused(f"its director answers {response.status_code}: {said or response.reason_phrase}")

    def _authorization(self, referral: httpx.Headers) -> str:
        """The job's token goes only to a namespace that needs one, and that trusts the token's issuer."""
        if "true" not in _values(referral, "X-Pelican-Namespace", "require-token"):
            return ""
        if not self._token_file:
            raise PermanentError("it needs a token; name a token's file with TokenFile, or scitokens_file")
        token = _read_token(self._token_file)
        trusted = [each.rstrip("/") for each in _values(referral, "X-Pelican-Authorization", "issuer")]
        issuer = str(token_claims(token.encode()).get("iss", "")).rstrip("/")
        if trusted and issuer and issuer not in trusted:
            raise PermanentError(f"it needs a token from {' or '.join(trusted)}, and the job's is from {issuer}")
        return f"Bearer {token}"


def _default_federation() -> str:
    return (os.environ.get(_OTHER_FEDERATION) or _OSDF).removeprefix("https://").rstrip("/")


@lru_cache(32)
def _director(host: str, public_only: bool, period: int) -> str:
    """The answer is kept for one `period`."""
    address = urlsplit(f"https://{host}/.well-known/pelican-configuration")
    with closing(WebFile(address, public_only).ask("GET", {})) as response:
        if not response.is_success:
            raise refusal(response)
        try:
            director = msgspec.json.decode(short_body(response), type=_Federation).director_endpoint
        except msgspec.DecodeError:
            raise PermanentError("its answer is not that of a Pelican federation") from None
    if not director.startswith("https://"):
        raise PermanentError("it names none that speaks HTTPS")
    return director.rstrip("/")


def _values(headers: httpx.Headers, field: str, name: str) -> list[str]:
    pairs = (each.partition("=") for each in headers.get_list(field, split_commas=True))
    return [value.strip() for key, _, value in pairs if key.strip() == name]


def _caches(referral: httpx.Response) -> list[str]:
    """The director's choice, and then the others by their priority."""
    links = re.findall(r"<([^<>]*)>([^<]*)", referral.headers.get("Link", ""))
    others = sorted(links, key=lambda link: int(found[1]) if (found := re.search(r"pri=(\d{1,9})", link[1])) else 0)
    caches: dict[str, str] = {}
    for url in (urljoin(str(referral.url), each) for each in (referral.headers["Location"], *dict(others))):
        if url.startswith("https://"):
            caches.setdefault(urlsplit(url).netloc, url)
    if not caches:
        raise PermanentError("its director names no cache that speaks HTTPS")
    return list(caches.values())[:_MOST_CACHES]


def _drain(cache: WebFile, draft: Path) -> None:
    """Stay with one cache for as long as each try gets further. Its bytes are never joined to another's."""
    os.truncate(draft, 0)
    goal = 1
    while True:
        try:
            return cache.fetch(draft)
        except faults.ALL as error:
            if not faults.is_transient(error) or (reached := draft.stat().st_size) < goal:
                raise
            goal = reached + PROGRESS


def _read_token(path: str) -> str:
    try:
        with open(path, "rb") as file:
            token = text.decode(file.read(_LONGEST_TOKEN)).strip()
    except OSError as error:
        raise PermanentError(f"cannot read the token {describe(error)}") from None
    if not re.fullmatch(r"[A-Za-z0-9._~+/=-]+", token):
        raise PermanentError(f"{path} must hold a bearer token and nothing else")
    return token

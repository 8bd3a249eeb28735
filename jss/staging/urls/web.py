"""`http` and `https` URLs: GET with ranges, and PUT with WebDAV's folders."""

import base64
import hashlib
import http.client
import os
import re
import socket
import ssl
import string
import urllib.request
from contextlib import suppress
from http.client import HTTPResponse
from http.cookiejar import CookieJar
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import SplitResult, quote, unquote_to_bytes, urljoin, urlsplit

from jdl.urls import file_name, pinned_certificate
from jss.staging.urls import encodings, remote
from jss.staging.urls.faults import Lasting, Passing

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 307, 308)
_BUSY = (408, 425, 429, 500, 502, 503, 504)
_NO_FOLDER = (404, 409)


class WebFile:
    def __init__(self, url: SplitResult, public_only: bool) -> None:
        self._url = _without_login(url)
        self._public_only = public_only
        self._cookies = CookieJar()
        self._login = b":".join(unquote_to_bytes(part or "") for part in (url.username, url.password))
        self._version: str | None = None
        """What the server calls the content of which a part has arrived."""
        self._unframed_size: int | None = None

    def fetch(self, draft: Path) -> None:
        offset = draft.stat().st_size if self._version else 0
        headers = {"Range": f"bytes={offset}-", "If-Range": self._version} if offset and self._version else {}
        with self._request("GET", self._url, headers) as response:
            if offset and response.status in (206, 416):
                size: int | None = self._resumed_size(response, offset)
            elif response.status in (200, 203):
                offset, size, self._version = 0, response.length, _version(response)
            else:
                raise _refusal(response)
            remote.receive(response.read1, draft, offset)
            arrived = draft.stat().st_size
            remote.check_size(arrived, size)
            if size is None and not response.chunked and arrived != self._unframed_size:
                # Such a body ends just as a cut one does, so it is believed only when a second one agrees.
                self._unframed_size, self._version = arrived, None
                raise Passing("the server does not say how long the file is, and no two copies agree")
        encodings.decode(
            draft, ",".join(response.headers.get_all("Content-Encoding", ())), file_name(self._url.geturl())
        )

    def _resumed_size(self, response: HTTPResponse, offset: int) -> int:
        span = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", response.headers.get("Content-Range", ""))
        # Some servers honour Range and overlook If-Range.
        if not span or _version(response) not in (None, self._version):
            self._version = None
            raise Passing("the server did not resume where the transfer was cut")
        return int(span[1])

    def store(self, source: Path) -> None:
        response = self._put(source)
        if response.status in _NO_FOLDER:
            for folder in reversed(PurePosixPath(self._url.path).parents[:-1]):
                self._request("MKCOL", self._url._replace(path=f"{folder}/"), {}).close()
            response = self._put(source)
        if not 200 <= response.status < 300:
            raise _refusal(response)

    def _put(self, source: Path) -> HTTPResponse:
        with self._request("PUT", self._url, {"Content-Type": "application/octet-stream"}, source) as response:
            return response

    def _request(
        self, method: str, url: SplitResult, headers: dict[str, str], body: Path | None = None
    ) -> HTTPResponse:
        """The answer after any redirects. The password goes only to the server that it was written for."""
        for _ in range(_MOST_REDIRECTS):
            request = urllib.request.Request(url.geturl(), headers={"User-Agent": "Muster", **headers}, method=method)
            if self._login != b":" and _same_server(self._url, url):
                request.add_header("Authorization", f"Basic {base64.b64encode(self._login).decode()}")
            response = self._send(request, body) if body else self._open(request)
            location = response.headers.get("Location")
            if not location or not (response.status in _REDIRECTS or (response.status, method) == (303, "GET")):
                return response
            response.close()
            # Headers are decoded as Latin-1, whatever the server meant.
            location = quote(location, safe=string.punctuation, encoding="latin-1")
            following = _without_login(urlsplit(urljoin(url.geturl(), location)))
            if following.scheme not in ("https", url.scheme):
                raise Lasting(f"the server redirects from {url.scheme} to {following.scheme}, which is not safe")
            url = following
        raise Lasting("the server redirects too many times")

    def _send(self, request: urllib.request.Request, body: Path) -> HTTPResponse:
        with body.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            request.data = file
            request.add_header("Content-Length", str(size))
            response = self._open(request)
            if response.status < 300 and file.tell() != size:
                response.close()
                raise Passing("the server did not take the whole file")
            return response

    def _open(self, request: urllib.request.Request) -> HTTPResponse:
        """One exchange. No status is an error here."""
        opener = urllib.request.OpenerDirector()
        if not self._public_only:  # A proxy would choose the address itself, from inside the user's network.
            opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPCookieProcessor(self._cookies))
        opener.add_handler(_Handler(self._public_only))
        response: HTTPResponse = opener.open(request, timeout=remote.PATIENCE)
        return response


def _without_login(url: SplitResult) -> SplitResult:
    path, query = (quote(part, safe=string.punctuation) for part in (url.path, url.query))
    return SplitResult(url.scheme, url.netloc.rpartition("@")[2], path, query, "")


def _same_server(first: SplitResult, second: SplitResult) -> bool:
    return (first.hostname, first.port) == (second.hostname, second.port)


def _version(response: HTTPResponse) -> str | None:
    """What `If-Range` can carry, which a weak tag cannot be."""
    tag = response.headers.get("ETag")
    if tag is None:
        return response.headers.get("Last-Modified")
    return None if tag.startswith("W/") else tag


def _refusal(response: HTTPResponse) -> Exception:
    kind = Passing if response.status in _BUSY else Lasting
    return kind(f"the server answers {response.status} {response.reason}")


class _Connection(http.client.HTTPConnection):
    public_only = False

    def connect(self) -> None:
        if self.public_only:
            self.sock = remote.connect_publicly(
                self.host, lambda address: socket.create_connection((address, self.port), remote.PATIENCE)
            )
        else:
            super().connect()

    def request(self, *arguments: Any, **options: Any) -> None:
        """Hears out a server that refuses or redirects an upload and hangs up before the end of it."""
        self.connect()
        with suppress(ConnectionError, ssl.SSLEOFError):
            super().request(*arguments, **options)


class _SecureConnection(http.client.HTTPSConnection, _Connection):
    pin = ""

    def connect(self) -> None:
        super().connect()
        if self.pin and hashlib.sha256(self.sock.getpeercert(binary_form=True) or b"").hexdigest() != self.pin:
            raise Lasting("the server's certificate is not the one that the URL names")


class _Handler(urllib.request.AbstractHTTPHandler):
    def __init__(self, public_only: bool) -> None:
        super().__init__()
        self._public_only = public_only

    def http_open(self, request: urllib.request.Request) -> HTTPResponse:
        def connection(host: str, **options: Any) -> _Connection:
            made = _Connection(host, **options)
            made.public_only = self._public_only
            return made

        return self.do_open(connection, request, blocksize=1 << 16)

    def https_open(self, request: urllib.request.Request) -> HTTPResponse:
        context = ssl.create_default_context()
        if pin := pinned_certificate(request.full_url):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

        def connection(host: str, **options: Any) -> _Connection:
            made = _SecureConnection(host, context=context, **options)
            made.public_only, made.pin = self._public_only, pin
            return made

        return self.do_open(connection, request, blocksize=1 << 16)

    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

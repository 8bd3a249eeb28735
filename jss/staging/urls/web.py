"""`http` and `https` URLs: GET with ranges, and PUT with WebDAV's folders.

Requests go straight to httpx's transport. Its `Client` would turn a redirected PUT into a GET, and log each URL.
"""

import base64
import hashlib
import re
import ssl
import string
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import SplitResult, quote, unquote_to_bytes

import httpx

from jdl.urls import file_name, pinned_certificate
from jss.staging.urls import encodings, remote
from jss.staging.urls.faults import PermanentError, TransientError
from muster.proxies import proxy_for

_HEADERS = {"User-Agent": "Muster", "Accept-Encoding": "identity", "Connection": "close"}
_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 307, 308)
_BUSY = (408, 425, 429, 500, 502, 503, 504)
_NO_FOLDER = (404, 409)
_LONGEST_ANSWER = 4 << 20


class WebFile:
    def __init__(self, url: SplitResult, public_only: bool, authorization: str = "") -> None:
        """`authorization` is that header's value. A password in the URL takes its place."""
        with standard_errors():
            self._url = httpx.URL(url._replace(netloc=url.netloc.rpartition("@")[2], fragment="").geturl())
        self._public_only = public_only
        self._cookies = httpx.Cookies()
        login = b":".join(unquote_to_bytes(part or "") for part in (url.username, url.password))
        self._authorization = authorization if login == b":" else f"Basic {base64.b64encode(login).decode()}"
        self._version: str | None = None
        """The ETag or date of the content that has partly arrived."""
        self._unframed_size: int | None = None

    def fetch(self, draft: Path) -> None:
        offset = draft.stat().st_size if self._version else 0
        headers = {"Range": f"bytes={offset}-", "If-Range": self._version} if offset and self._version else {}
        with standard_errors(), closing(self._request("GET", self._url, headers)) as response:
            is_chunked, length = "Transfer-Encoding" in response.headers, response.headers.get("Content-Length")
            if offset and response.status_code in (206, 416):
                size: int | None = self._resumed_size(response, offset)
            elif response.status_code in (200, 203):
                offset, size, self._version = 0, int(length) if length and not is_chunked else None, _version(response)
            else:
                raise refusal(response)
            try:
                remote.receive(response.iter_raw(), draft, offset)
            except httpx.RemoteProtocolError:
                remote.check_size(draft.stat().st_size, size)
                raise EOFError from None
        arrived = draft.stat().st_size
        remote.check_size(arrived, size)
        if size is None and not is_chunked and arrived != self._unframed_size:
            # Such a body ends just as a cut one does, so it is believed only when a second one agrees.
            self._unframed_size, self._version = arrived, None
            raise TransientError("the server does not say how long the file is, and no two copies agree")
        encodings.decode(draft, response.headers.get("Content-Encoding", ""), file_name(str(self._url)))

    def _resumed_size(self, response: httpx.Response, offset: int) -> int:
        span = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", response.headers.get("Content-Range", ""))
        # Some servers honour Range and overlook If-Range.
        if not span or _version(response) not in (None, self._version):
            self._version = None
            raise TransientError("the server did not resume where the transfer was cut")
        return int(span[1])

    def store(self, source: Path) -> None:
        with standard_errors():
            response = self._put(source)
            if response.status_code in _NO_FOLDER:
                path, mark, query = self._url.raw_path.decode().partition("?")
                for folder in reversed(PurePosixPath(path).parents[:-1]):
                    self._request("MKCOL", self._url.copy_with(raw_path=f"{folder}/{mark}{query}".encode()), {}).close()
                response = self._put(source)
        if not response.is_success:
            raise refusal(response)

    def _put(self, source: Path) -> httpx.Response:
        body = _Upload(source)
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(body.size)}
        with closing(self._request("PUT", self._url, headers, body)) as response:
            if response.is_success and body.sent != source.stat().st_size:
                raise TransientError("the server did not take the whole file")
            return response

    def ask(self, method: str, headers: dict[str, str], follow: bool = True) -> httpx.Response:
        """The response, unread, whatever its status."""
        with standard_errors():
            return self._request(method, self._url, headers, follow=follow)

    def _request(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: "_Upload | None" = None, follow: bool = True
    ) -> httpx.Response:
        """The response after any redirects, unread. A password or token goes only to the server that it is for."""
        for _ in range(_MOST_REDIRECTS):
            fields = httpx.Headers(_HEADERS | headers, encoding="latin-1")
            if self._authorization and (url.raw_host, url.port) == (self._url.raw_host, self._url.port):
                fields["Authorization"] = self._authorization
            request = httpx.Request(method, url, headers=fields, content=body)
            request.headers.encoding = "latin-1"  # In both directions, so that any bytes go back as they came.
            self._cookies.set_cookie_header(request)
            if self._public_only:  # No proxy: it would choose the address itself, from inside the user's network.
                response = remote.connect_publicly(url.raw_host.decode(), partial(_send, request, None))
            else:
                response = _send(request, _proxy(url))
            response.request, response.headers.encoding = request, "latin-1"
            self._cookies.extract_cookies(response)
            status, location = response.status_code, next(iter(response.headers.get_list("Location")), "")
            if not (follow and location) or not (status in _REDIRECTS or (status, method) == (303, "GET")):
                return response
            response.close()
            following = url.join(quote(location, safe=string.punctuation, encoding="latin-1"))
            if following.scheme not in ("https", url.scheme):
                raise PermanentError(f"the server redirects from {url.scheme} to {following.scheme}, which is not safe")
            url = following
        raise PermanentError("the server redirects too many times")


class _Upload:
    """A file as the body of a request. It is read afresh for each redirect, and never beyond its announced size."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size, self.sent = path.stat().st_size, 0

    def __iter__(self) -> Iterator[bytes]:
        self.sent = 0
        with self._path.open("rb") as file:
            while chunk := file.read(min(self.size - self.sent, 1 << 16)):
                yield chunk
                self.sent += len(chunk)
        remote.check_size(self.sent, self.size)


def _send(request: httpx.Request, proxy: str | None, address: str = "") -> httpx.Response:
    """One exchange, on a connection of its own. With an `address`, the URL's host is not looked up."""
    url = request.url
    extensions: dict[str, Any] = {"timeout": httpx.Timeout(remote.TIMEOUT).as_dict()}
    context = ssl.create_default_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if pin := pinned_certificate(str(url)):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        extensions["trace"] = partial(_check_pin, pin, "proxy" if proxy else "connection")
    if address:
        url, extensions["sni_hostname"] = url.copy_with(host=address), url.raw_host.decode()
    sent = httpx.Request(request.method, url, headers=request.headers, stream=request.stream, extensions=extensions)
    with standard_errors():  # `connect_publicly` tries the next address only after an `OSError`.
        return httpx.HTTPTransport(verify=context, proxy=proxy).handle_request(sent)


def _check_pin(pin: str, layer: str, event: str, details: dict[str, Any]) -> None:
    """httpx's `trace` hook. It checks the server's certificate before any of the request is sent."""
    if event == f"{layer}.start_tls.complete":
        stream = details["return_value"]
        if hashlib.sha256(stream.get_extra_info("ssl_object").getpeercert(True) or b"").hexdigest() != pin:
            stream.close()
            raise PermanentError("the server's certificate is not the one that the URL names")


def _proxy(url: httpx.URL) -> str | None:
    try:
        return proxy_for(str(url))
    except ValueError as error:
        raise PermanentError(error) from None


@contextmanager
def standard_errors() -> Iterator[None]:
    """Turn httpx's errors into those that `faults` knows, if possible the operating system's own."""
    try:
        yield
    except (httpx.TransportError, httpx.InvalidURL) as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, OSError):
            cause = cause.__context__
        kind = TransientError if isinstance(error, httpx.RemoteProtocolError) else PermanentError
        raise cause or kind(f"the proxy answers {error}" if isinstance(error, httpx.ProxyError) else error) from None


def short_body(response: httpx.Response) -> bytes:
    """Read and close an answer that is a message, and no file."""
    content = bytearray()
    with closing(response), standard_errors():
        for chunk in response.iter_raw():
            content += chunk
            if len(content) > _LONGEST_ANSWER:
                raise PermanentError("the server's answer is too long")
    return bytes(content)


def _version(response: httpx.Response) -> str | None:
    """A value for `If-Range`, which cannot carry a weak tag."""
    tag: str | None = response.headers.get("ETag", response.headers.get("Last-Modified"))
    return None if tag and tag.startswith("W/") else tag


def refusal(response: httpx.Response) -> Exception:
    kind = TransientError if response.status_code in _BUSY else PermanentError
    return kind(f"the server answers {response.status_code} {response.reason_phrase}")

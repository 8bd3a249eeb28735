"""Exposes a job's local files to an endpoint: inputs by GET and outputs by PUT, at URLs that cannot be guessed."""

import errno
import os
import re
import secrets
import shutil
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from jdl.urls import PIN_FOLDER
from muster.bes.activities import FactoryAttributes
from muster.bes.client import is_loopback
from muster.errors import ConfigError
from muster.files.atomic import CHUNK, replacing
from muster.security.quotas import PendingConnections
from muster.security.self_signed import SelfSigned

MOST_UNIDENTIFIED = 128
"""The limit on connections that have not yet asked for a job's URL."""
MOST_TRANSFERS = 64
"""The limit on one job's simultaneous transfers."""
_TIMEOUT = 120
_RESERVE = 32 << 20
_ADDRESS = re.compile(
    r"(?:(?P<scheme>https?)://)?(?:(?P<name>[\w.-]+)|\[(?P<ipv6>[0-9a-fA-F:]+)\])"
    r"(?::(?P<first>[0-9]{1,5})(?:-(?P<last>[0-9]{1,5}))?)?/?",
    re.ASCII,
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class StagingAddress(NamedTuple):
    host: str
    """The host name to advertise."""
    ports: range
    """The ports to try; 0 is any."""
    encrypted: bool


def staging_address(endpoint: str, address: str = "", has_certificate: bool = False) -> StagingAddress:
    """`address` is `HOST`, `HOST:PORT` or `HOST:FIRST-LAST`, which `http://` or `https://` may precede.

    Without either, only files that stay on loopback travel in the clear.
    """
    if not address:
        if not is_loopback(urlsplit(endpoint).hostname or ""):
            raise ConfigError(f"{endpoint} must fetch jobs' files from this machine; name it with `staging_address`")
        return StagingAddress("127.0.0.1", range(1), has_certificate)
    found = _ADDRESS.fullmatch(address)
    ports = range(int(found["first"] or 0), int(found["last"] or found["first"] or 0) + 1) if found else range(0)
    if not found or not ports or ports[-1] > 65535:
        raise ConfigError(f'"{address}" is not a staging address; write it as HOST, HOST:PORT or HOST:FIRST-LAST')
    host = found["name"] or found["ipv6"]
    encrypted = found["scheme"] == "https" if found["scheme"] else has_certificate or not is_loopback(host)
    return StagingAddress(host, ports, encrypted)


def require_trust(factory: FactoryAttributes, endpoint: str, address: str, has_certificate: bool) -> None:
    """Only a Muster endpoint takes a certificate by its fingerprint. Any other needs one that an authority signed."""
    if staging_address(endpoint, address, has_certificate).encrypted and not (has_certificate or factory.is_muster):
        plain = address.removeprefix("https://")
        raise ConfigError(
            f"{endpoint} must fetch jobs' files from this machine, and needs a certificate for that; set "
            f"`staging_certificate` to one that it trusts, or let them travel in the clear with the address http://{plain}"
        )


class Share:
    """One job's files. Given the same `secret` and server address again, the same calls give the same URLs."""

    def __init__(self, base: str, secret: str) -> None:
        self.secret = secret
        self.transfers = threading.Semaphore(MOST_TRANSFERS)
        self._base = f"{base}/{secret}"
        self._inputs: dict[str, Path] = {}
        self._outputs: dict[str, Path] = {}

    def offer(self, path: Path) -> str:
        """The URL from which a file can be fetched."""
        return self._enter(self._inputs, "in", path)

    def expect(self, path: Path) -> str:
        """The URL at which what is sent becomes that file. What is sent below it makes a folder of that name.

        An upload replaces what is there, so `path` must not be a user's file.
        """
        return self._enter(self._outputs, "out", path)

    def _enter(self, table: dict[str, Path], kind: str, path: Path) -> str:
        table[key := f"{kind}{len(table)}"] = path
        # Only the key counts. Endpoints refuse a URL with a control character, even one that is escaped.
        return f"{self._base}/{key}/{quote(os.fsencode(_CONTROL.sub('_', path.name)))}"

    def source(self, key: str) -> Path | None:
        return self._inputs.get(key)

    def target(self, key: str, name: str) -> Path | None:
        folder, name = self._outputs.get(key), name.partition("/")[2]
        if not (folder and name):
            return folder
        if "\0" in name or {"", ".", ".."} & set(name.split("/")):
            return None
        path = folder / name
        return path if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)) else None


class StagingServer:
    """Serves in threads of its own until it is closed.

    To speak HTTPS without a `certificate`, it keeps one of its own in `folder`, and its URLs carry the fingerprint.
    A loopback address is listened on alone. Any other may be a name outside a NAT, so all interfaces are.
    """

    def __init__(self, endpoint: str, address: str = "", *, folder: Path, certificate: str = "", key: str = "") -> None:
        host, ports, encrypted = staging_address(endpoint, address, bool(certificate))
        try:
            tls, pin = None, ""
            if encrypted and not certificate:
                own = SelfSigned(folder / "staging.pem", "Muster staging")
                tls, pin = own.tls, PIN_FOLDER + own.fingerprint
            elif encrypted:
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                tls.load_cert_chain(certificate, key or None, password="")
            self._server = _listen(host, ports, tls)
        except OSError as error:
            with_files = f" with {certificate}" if certificate else ""
            raise ConfigError(f"cannot serve files at {address or host}{with_files}: {error.strerror}") from None
        self._server.prefix = pin
        scheme, name = "https" if tls else "http", f"[{host}]" if ":" in host else host
        self.address = f"{scheme}://{name}:{self._server.server_address[1]}"
        """A later server that is given this address has the same URLs."""
        self.url = self.address + pin
        self._listener = threading.Thread(target=self._server.serve_forever, name="staging", daemon=True)
        self._listener.start()

    def share(self, secret: str | None = None) -> Share:
        share = Share(self.url, secret or new_secret())
        self._server.shares[share.secret] = share
        return share

    def withdraw(self, secret: str) -> None:
        self._server.shares.pop(secret, None)

    def close(self) -> None:
        self._server.shares.clear()
        with suppress(OSError):  # Wakes the thread that listens.
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()
        self._listener.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def new_secret() -> str:
    return secrets.token_hex(24)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128
    prefix = ""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.shares: dict[str, Share] = {}
        self._tls = tls
        self._unidentified, self._counting = PendingConnections(MOST_UNIDENTIFIED), threading.Lock()
        super().__init__((host if is_loopback(host) else "", port), _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The handshake is made here, in the connection's own thread, where a silent peer holds up no other."""
        request.settimeout(_TIMEOUT)
        with suppress(OSError), request.dup() as handle:  # TLS takes the socket itself away.
            with self._counting:
                self._unidentified.enter(threading.get_ident(), lambda: _hang_up(handle))
            try:
                with self._tls.wrap_socket(request, server_side=True) if self._tls else request as stream:
                    _Handler(stream, client_address, self)
            finally:
                self.identified()

    def identified(self) -> None:
        """The connection that this thread serves no longer counts as unidentified."""
        with self._counting:
            self._unidentified.leave(threading.get_ident())


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _listen(host: str, ports: range, tls: ssl.SSLContext | None) -> _Server:
    for port in ports[:-1]:
        with suppress(OSError):
            return _Server(host, port, tls)
    return _Server(host, ports[-1], tls)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def do_GET(self) -> None:
        self._limited(self._send)

    def do_PUT(self) -> None:
        self._limited(self._receive)

    def _limited(self, transfer: Callable[[], None]) -> None:
        if not (share := self._route()[0]):
            transfer()
        elif share.transfers.acquire(blocking=False):
            self.server.identified()
            try:
                transfer()
            finally:
                share.transfers.release()
        else:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, f"A job may have {MOST_TRANSFERS} transfers; try again")

    def _send(self) -> None:
        share, key, _ = self._route()
        if not (path := share and share.source(key)) or not path.is_file():
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        with path.open("rb") as file:
            self._answer(HTTPStatus.OK, os.fstat(file.fileno()).st_size)
            if self.command == "GET":
                shutil.copyfileobj(file, self.wfile, CHUNK)

    def _receive(self) -> None:
        share, key, name = self._route()
        if not (path := share and share.target(key, name)):
            with suppress(ValueError):  # To close on a body that is unread would cut off the answer.
                next(self._body(), None)
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                for data in self._body():
                    if shutil.disk_usage(path.parent).free - len(data) < _RESERVE:
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    file.write(data)
        except ValueError:
            self.send_error(HTTPStatus.BAD_REQUEST, "The body is cut short, or its length is not stated")
        except OSError as error:
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, error.strerror)
        else:
            self._answer(HTTPStatus.CREATED, 0)

    do_HEAD = do_GET
    do_POST = do_PUT

    def log_message(self, format: str, *args: object) -> None:
        """Nothing is logged, as a request's line holds the secret."""

    def _route(self) -> tuple[Share | None, str, str]:
        path = self.path.partition("?")[0].removeprefix(self.server.prefix)
        _, secret, key, name, *_ = *path.split("/", 3), "", "", ""
        return self.server.shares.get(secret), key, unquote(name, errors="surrogateescape")

    def _answer(self, status: HTTPStatus, size: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def _body(self) -> Iterator[bytes]:
        if "chunked" not in self.headers.get("Transfer-Encoding", "").lower():
            yield from self._exactly(int(self.headers.get("Content-Length", "")))
            return
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            yield from self._exactly(size)
            self.rfile.readline(2)
        while self.rfile.readline(1024).strip():  # Trailers.
            pass

    def _exactly(self, size: int) -> Iterator[bytes]:
        while size:
            if size < 0 or not (data := self.rfile.read(min(size, CHUNK))):
                raise ValueError(size)
            size -= len(data)
            yield data

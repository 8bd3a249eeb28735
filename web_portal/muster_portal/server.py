"""The portal's socket: uvicorn, with TLS and the client's certificate."""

import asyncio
import ipaddress
import logging
import resource
import signal
import socket
import ssl
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from muster.errors import ConfigError, MusterError, describe
from muster.security.quotas import PendingConnections
from muster_portal.app import create_app
from muster_portal.portal import Portal

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
MOST_IDLE = 1024
"""Connections with no request under way, such as those that have sent half of one."""


class TLS(NamedTuple):
    certificate: Path
    key: Path
    client_ca: Path | None


class _Protocol(H11Protocol):
    """Puts the client's certificate where ASGI's TLS extension has it, which uvicorn does not.

    It also limits the number of idle connections, as uvicorn has no such limit.
    """

    def __init__(self, *arguments: Any, idle: PendingConnections, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._idle = idle

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._note_idleness()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._note_idleness()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.leave(self)
        super().connection_lost(exc)

    def _note_idleness(self) -> None:
        self._idle.leave(self)
        if self in self.connections and (not self.cycle or self.cycle.response_complete):
            self._idle.enter(self, self.transport.abort)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._note_idleness()
        tls, app = transport.get_extra_info("ssl_object"), self.app
        if tls and (certificate := tls.getpeercert(binary_form=True)):
            extension = {"tls": {"client_cert_chain": [ssl.DER_cert_to_PEM_cert(certificate)]}}

            async def certified_app(scope: Any, receive: Any, send: Any) -> None:
                scope["extensions"] = scope.get("extensions", {}) | extension
                await app(scope, receive, send)

            self.app = certified_app


def bind(host: str, port: int, tls: TLS | None) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not tls and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigError(f"plain HTTP is for loopback only; to serve on {host}, give --cert and --key")
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        cause = describe(error) if isinstance(error, OSError) else "that is not a host's name"
        raise MusterError(f"cannot listen on {host}, port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit this.
    return listener


def prepare(portal: Portal, tls: TLS | None = None, behind_proxy: bool = False) -> uvicorn.Server:
    """A server to `run` on a socket from `bind`."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)  # At INFO it logs each URL, which may hold a secret.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    config = uvicorn.Config(
        create_app(portal),
        http=cast(type[asyncio.Protocol], partial(_Protocol, idle=PendingConnections(MOST_IDLE))),
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,  # A URL may hold a secret: the one-time link does.
        server_header=False,
        proxy_headers=behind_proxy,
        timeout_graceful_shutdown=2,
        ssl_certfile=tls and tls.certificate,
        ssl_keyfile=tls and tls.key,
        ssl_ca_certs=str(tls.client_ca) if tls and tls.client_ca else None,
        ssl_cert_reqs=ssl.CERT_OPTIONAL if tls and tls.client_ca else ssl.CERT_NONE,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise ConfigError(
            f"cannot use the certificates ({error.reason or 'not PEM'}); is --key that of --cert?"
        ) from None
    # uvicorn raises the signal again once it has stopped. That must not wait for threads on an agent that hangs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return uvicorn.Server(config)

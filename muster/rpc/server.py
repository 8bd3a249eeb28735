"""Serving typed requests. A bad request, or a handler's fault, harms only its own call."""

import asyncio
import logging
import operator
import sqlite3
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
import zmq

from muster.errors import Busy, MusterError, NotAuthorized, Refused, Unreachable, describe
from muster.rpc.link import local_endpoint
from muster.rpc.listener import Call, Listener
from muster.rpc.reader import SocketReader
from muster.rpc.wire import MAX_MESSAGE, PROTOCOL, Header, Request, encode, version_mismatch
from muster.runtime import faults
from muster.security.keys import KeyPair
from muster.security.quotas import Account, Quota, RateLimitedLog
from muster.storage.database import explain

log = logging.getLogger("rpc")

Handlers = Mapping[type[Request[Any]], Callable[[Any], Awaitable[object]]]

caller: ContextVar[str] = ContextVar("caller", default="")
"""In a handler: the public key that the caller proved it holds; empty on a local socket."""

FOR_EACH_KEY = Quota(calls=2048, size=256 << 20, per_second=2000, burst=10_000)
FOR_THE_OWNER = Quota(calls=10_000, size=1 << 30, per_second=20_000, burst=100_000)
"""Shared by all callers on a local socket."""
_OVERSIZE_FACTOR = 4
"""A request of up to this many times the limit gets an error reply. ZeroMQ disconnects the sender of a larger one."""


class _Tagged(msgspec.Struct):
    type: str


class Server:
    def __init__(self, handlers: Handlers, largest_request: int = MAX_MESSAGE) -> None:
        self._limit = largest_request
        self._handlers = handlers
        self._decode = msgspec.msgpack.Decoder(reduce(operator.or_, handlers)).decode
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._calls: set[asyncio.Task[None]] = set()
        self._admits: Callable[[str], bool] = lambda key: False
        self._advice = ""
        self._log_error = RateLimitedLog(log)
        self._zap_reader: SocketReader | None = None
        self._local: Listener | None = None
        self._remote: Listener | None = None

    def listen_locally(self, path: Path, quota: Quota = FOR_THE_OWNER) -> None:
        """Serve whoever can enter the folder of `path`."""
        self._local = self._open(None, quota)
        self._local.socket.bind(local_endpoint(path)[0])

    def listen(
        self,
        address: str,
        identity: KeyPair,
        admits: Callable[[str], bool],
        advice: str = "ask the administrator",
        quota: Quota = FOR_EACH_KEY,
    ) -> None:
        """Serve, encrypted, the holders of the public keys that `admits` accepts.

        `advice` is for a caller whose key is withdrawn while it is connected.
        """
        self._admits, self._advice = admits, advice
        if self._zap_reader is None:
            zap = self._context.socket(zmq.REP)
            zap.bind("inproc://zeromq.zap.01")
            self._zap_reader = SocketReader(zap, lambda: self._authenticate(zap))
        self._remote = self._open(identity, quota)
        self._remote.socket.ipv6 = "[" in address
        try:
            self._remote.socket.bind(address)
        except zmq.ZMQError as error:
            self.stop_listening()
            raise MusterError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None

    def stop_listening(self) -> None:
        """Close the port and its connections. Their callers repeat what was left unanswered."""
        if self._remote is not None:
            self._remote.close(linger=0)
            self._remote = None

    def close(self) -> None:
        for call in self._calls:
            call.cancel()
        for listener in filter(None, (self._local, self._remote)):
            listener.close(linger=200)
        if self._zap_reader:
            self._zap_reader.stop()
        self._context.destroy(linger=0)

    def _open(self, identity: KeyPair | None, quota: Quota) -> Listener:
        largest = min(_OVERSIZE_FACTOR * self._limit, MAX_MESSAGE)
        return Listener(self._context, identity, largest, quota, self._begin, self._log_error)

    def _authenticate(self, zap: zmq.Socket[bytes]) -> None:
        """Answer one request of ZAP, the ZeroMQ Authentication Protocol."""
        version, number, _, _, _, mechanism, *credentials = zap.recv_multipart()
        key, status = credentials[0].hex() if mechanism == b"CURVE" else "", b"500"
        try:
            status = b"200" if key and self._admits(key) else b"400"
        except (MusterError, OSError) as error:
            self._log_error(f"cannot tell whether a key is admitted: {error}")
        finally:  # An unanswered ZAP request would block all later ones.
            zap.send_multipart([version, number, status, b"", key.encode(), b""])

    def _begin(self, listener: Listener, call: Call) -> None:
        try:
            account = listener.accounts.charge(call.key, len(call.body), time.monotonic())
        except Busy as busy:
            self._log_error(f"turned away {call.key or 'a local caller'}: {busy}")
            listener.send(_refusal(call, busy))
            return
        task = asyncio.create_task(self._answer(listener, call, account))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _answer(self, listener: Listener, call: Call, account: Account) -> None:
        caller.set(call.key)
        size = len(call.body)
        try:
            reply = await self._reply(call)
            if not listener.send(reply):
                size += len(reply[-1])
                account.size += len(reply[-1])
                if account.size > listener.accounts.quota.size or not await listener.send_when_read(reply):
                    self._log_error(f"dropped a reply, as {call.key or 'a local caller'} does not read its replies")
        finally:
            account.release(size)

    async def _reply(self, call: Call) -> list[bytes]:
        try:
            body = encode(await self._handle(call))
            if len(body) > MAX_MESSAGE:  # The caller would hang up, and ask again.
                raise Refused(f"the answer would be over {MAX_MESSAGE >> 20} MB; ask for less at a time")
            return [call.route, encode(Header(PROTOCOL, call.header.number)), body]
        except faults.Restarting as restarting:
            return _refusal(call, Unreachable(str(restarting)))  # So that the caller repeats the request.
        except MusterError as refusal:
            return _refusal(call, refusal)
        except OSError as failure:
            return _refusal(call, MusterError(describe(failure)))
        except OverflowError as error:
            return _refusal(call, Refused(f"a number in the request is too large: {error}"))
        except Exception as fault:
            if isinstance(fault, sqlite3.Error) and faults.is_storage_error(fault):
                return _refusal(call, explain(fault))
            log.exception("a request failed")
            return _refusal(call, MusterError(faults.describe(fault)))

    async def _handle(self, call: Call) -> object:
        if call.key and not self._admits(call.key):
            raise NotAuthorized(f"your key is no longer admitted; {self._advice}")
        if call.header.protocol != PROTOCOL:
            raise Refused(f"the protocols differ{version_mismatch(call.header, 'client')}")
        if len(call.body) > self._limit:
            raise Refused(f"this daemon takes requests of {self._limit:,} bytes at most; send less at a time")
        try:
            request = self._decode(call.body)
        except (ValueError, RecursionError) as error:
            raise Refused(self._decoding_error(call.body, error) + version_mismatch(call.header, "client")) from None
        return await self._handlers[type(request)](request)

    def _decoding_error(self, body: memoryview, error: Exception) -> str:
        with suppress(ValueError, RecursionError):
            name = msgspec.msgpack.decode(body, type=_Tagged).type
            if all(kind.__struct_config__.tag != name for kind in self._handlers):
                return f"this daemon does not know the request {name[:80]!r}"
        return f"malformed request: {str(error)[:500]}"


def _refusal(call: Call, error: MusterError) -> list[bytes]:
    text = str(error).encode(errors="backslashreplace").decode()  # It may name a file that is not named in UTF-8.
    return [call.route, encode(Header(PROTOCOL, call.header.number, type(error).__name__)), encode(text)]

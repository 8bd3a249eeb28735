"""The form of a request and of its reply: two MessagePack frames, a header and a body."""

from functools import cache
from typing import Any, Generic, TypeVar, cast, get_args

import msgspec
from msgspec import Struct

from muster import errors

PROTOCOL = 1
"""Goes up only for a change that an older peer would misread: not for a new request, or a field with a default."""
RELEASE = "0.2.0"
"""Not read from the package's metadata, which after an upgrade no longer describes a daemon that still runs."""
MAX_MESSAGE = 64 << 20
CURVE_OVERHEAD = 64
"""ZeroMQ holds each frame to its size limit as it is on the wire, encrypted."""
UPGRADE = "upgrade the older one, and restart its daemons with `muster down`"

R = TypeVar("R")
encode = msgspec.msgpack.Encoder().encode


class Request(Struct, Generic[R], tag=True):
    """A request that is answered with an `R`. Every request is safe to repeat.

    If an older peer would misread only this one, its tag gets a number. That peer then refuses it, and serves the rest.
    """


class Header(Struct, array_like=True):
    """The same in every protocol, so that any two peers can name their versions. It may gain fields at its end."""

    protocol: int
    number: int
    error: str = ""
    """In a reply: the name of an error class, in which case the body is its message."""
    release: str = RELEASE

    @property
    def version(self) -> str:
        return f"Muster {self.release[:40]} (protocol {self.protocol})"


OWN_VERSION = Header(PROTOCOL, 0).version
decode_header = msgspec.msgpack.Decoder(Header).decode


def request_frames(number: int, request: Request[Any]) -> list[bytes]:
    try:
        body = encode(request)
    except UnicodeEncodeError as error:
        raise errors.Refused(
            f"{error.object!r} is not valid UTF-8; rename the file, or write the text in UTF-8"
        ) from None
    if len(body) > MAX_MESSAGE:
        raise errors.Refused(f"a request may be {MAX_MESSAGE >> 20} MB at most; send fewer jobs at a time")
    return [encode(Header(PROTOCOL, number)), body]


@cache
def _reply_decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(get_args(kind.__orig_bases__[0])[0])


def read_reply(request: Request[R], header: Header, body: bytes) -> R:
    """The answer to `request`, or the error that the server raised."""
    try:
        if header.error:
            raise errors.rebuild(header.error, msgspec.msgpack.decode(body, type=str))
        if header.protocol == PROTOCOL:
            return cast(R, _reply_decoder(cast(Any, type(request))).decode(body))
        fault = "it is in another protocol"
    except (ValueError, RecursionError) as error:
        fault = str(error)
    raise errors.MusterError(
        f"cannot read the reply to {type(request).__name__}: {fault}{version_mismatch(header, 'daemon')}"
    )


def version_mismatch(header: Header, role: str) -> str:
    """The text to add to an error about a message, if its sender's version is not ours."""
    if header.version == OWN_VERSION:
        return ""
    own_role = "client" if role == "daemon" else "daemon"
    return f"; the {role} is {header.version} and the {own_role} {OWN_VERSION}: {UPGRADE}"

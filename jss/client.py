"""The JSS's client API: the specification's blocking calls, and the batch forms that the agent uses."""

import os
import secrets
from enum import IntEnum
from pathlib import Path
from typing import Self

import msgspec

from muster import home as homes
from muster.errors import ConfigError, MusterError, NotAuthorized, Unreachable, describe
from muster.events import Event
from muster.messages import jss as m
from muster.messages.direct import JobSubmitOnce, Turn
from muster.messages.jss import Ended, Granted, Outcome, Resumed, Running, Stalled, Suspended
from muster.rpc.blocking import BlockingChannel
from muster.rpc.channel import Channel
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request
from muster.runtime import lock
from muster.security.keys import key_pair

__all__ = [
    "JSS",
    "JSS_CONNECTION_ERROR",
    "JSS_OK",
    "JSS_REQUEST_REFUSED",
    "Ended",
    "Event",
    "Granted",
    "JSSStatus",
    "Outcome",
    "Resumed",
    "Running",
    "Stalled",
    "Suspended",
    "Turn",
]

_DEFAULT_PORT = 8881
_TIMEOUT = 60.0
_decode_notices = msgspec.msgpack.Decoder(list[m.AnyNotice]).decode


class JSSStatus(IntEnum):
    OK = 0
    CONNECTION_ERROR = 1
    REQUEST_REFUSED = 2


JSS_OK = JSSStatus.OK
JSS_CONNECTION_ERROR = JSSStatus.CONNECTION_ERROR
JSS_REQUEST_REFUSED = JSSStatus.REQUEST_REFUSED


def port_from_environment() -> int | None:
    text = os.environ.get("JSSPort")  # noqa: SIM112 - the specification's spelling
    return _port(text, "$JSSPort") if text else None


def _port(value: int | str, where: str) -> int:
    if not str(value).isdecimal() or not 0 < int(value) < 65536:
        raise ConfigError(f"{where} is {value!r}; a port is a number from 1 to 65535")
    return int(value)


class JSS:
    """A connection to a Job Submission Service.

    With no `port` it is the one at `$JSSPort`, else the home's own, else the one at port 8881.
    Keys come from the home. `name` says whose notices these are: each name has its own stream.

    The blocking calls raise nothing. They set `status`, which `error_message` puts into words.
    """

    def __init__(
        self, port: int | str | None = None, home: str | os.PathLike[str] | None = None, *, name: str = "api"
    ) -> None:
        self.status = JSS_OK
        self._port = port
        self._home = homes.Home(home)
        self._name = name
        self._message = ""
        self._own = False
        self._cursor = m.Cursor()
        self._blocking: BlockingChannel | None = None
        self._channel: Channel | None = None

    @classmethod
    def of(cls, home: homes.Home, name: str) -> Self:
        """The home's own JSS, whatever `$JSSPort` says."""
        service = cls(home=home.path, name=name)
        service._own = True
        return service

    def job_submit(
        self,
        jdl_text: str,
        input_sandbox_dir: str | os.PathLike[str],
        output_sandbox_dir: str | os.PathLike[str],
        turn: Turn | None = None,
    ) -> str:
        """Queue a job, and return its dg-jobId once it is on disk; an empty string if it is not.

        A job with a `dg_jobId` of its own runs again if it is submitted after its end, unless `turn` is the same.
        """
        inputs, outputs = (str(Path(folder).absolute()) for folder in (input_sandbox_dir, output_sandbox_dir))
        fields = self._name, secrets.token_urlsafe(16), jdl_text, inputs, outputs
        return self._call(JobSubmitOnce(*fields, turn) if turn else m.JobSubmit(*fields)) or ""

    def job_cancel(self, dg_job_ids: list[str]) -> None:
        """Have jobs ended. A notice follows for each, once its processes are gone."""
        if unknown := self._call(m.JobCancel([dg_job_ids] if isinstance(dg_job_ids, str) else list(dg_job_ids))):
            self.status, self._message = JSS_REQUEST_REFUSED, f"the JSS has no job {', '.join(unknown)}"

    def error_message(self) -> str:
        """What went wrong in the last call; empty if nothing did."""
        return self._message

    def notices(self, timeout: float = 0) -> list[m.AnyNotice]:
        """What has become of this client's jobs, waiting up to `timeout` seconds for news.

        Each call acknowledges what the one before returned; until then the JSS keeps it.
        """
        reply = self._call(m.FetchNotices(self._name, self._cursor, min(timeout, 3600)), timeout)
        if reply is None:
            return []
        self._cursor, notices = self._unpack(reply, self._cursor)
        return notices

    def events(self, dg_job_id: str) -> list[Event]:
        """A job's Logging and Bookkeeping history."""
        return self._call(m.History(dg_job_id)) or []

    def close(self) -> None:
        if self._blocking:
            self._blocking.close()
        if self._channel:
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The batch forms run on an event loop, and raise `MusterError`.

    async def deliver(self, batches: list[m.Batch]) -> int:
        """`job_submit` and `job_cancel` in bulk: numbered batches of orders, each applied exactly once."""
        return await self.request(m.Deliver(self._name, batches)) or 0

    async def exchange(
        self, batches: list[m.Batch], after: m.Cursor, patience: float
    ) -> tuple[int, m.Cursor, list[m.AnyNotice]]:
        """`deliver`, and `notices` for a client that stores its own place in the stream, in one request."""
        reply = await self.request(m.Exchange(self._name, after, patience, batches), patience)
        return reply.committed, *self._unpack(reply, after)

    async def request(self, request: Request[R], patience: float = 0) -> R:
        self._channel = self._channel or Channel(self._peer())
        return await self._channel.call(request, patience + _TIMEOUT)

    @staticmethod
    def _unpack(reply: m.NoticeBatches, after: m.Cursor) -> tuple[m.Cursor, list[m.AnyNotice]]:
        cursor = m.Cursor(reply.stream, reply.batches[-1].number) if reply.batches else after
        return cursor, [notice for batch in reply.batches for notice in _decode_notices(batch.items)]

    def _call(self, request: Request[R], patience: float = 0) -> R | None:
        self.status, self._message = JSS_OK, ""
        try:
            self._blocking = self._blocking or BlockingChannel(self._peer())
            return self._blocking.call(request, patience + _TIMEOUT)
        except (Unreachable, NotAuthorized, ConfigError) as error:
            self.status, self._message = JSS_CONNECTION_ERROR, f"cannot connect to the JSS: {error}"
        except OSError as error:
            self.status, self._message = JSS_CONNECTION_ERROR, f"cannot connect to the JSS: {describe(error)}"
        except MusterError as error:
            self.status, self._message = JSS_REQUEST_REFUSED, str(error)
        if self._blocking:  # Look for it afresh next time: the home's own may be up by then.
            self._blocking.close()
            self._blocking = None
        return None

    def _peer(self) -> Peer:
        if self._own:
            return Peer("the JSS", self._home.socket(homes.JSS))
        port = _port(self._port, "the port") if self._port else port_from_environment()
        if port is None and lock.holder(self._home.lock(homes.JSS)):
            return Peer("the JSS", self._home.socket(homes.JSS))
        self._home.create()
        identity = key_pair(self._home.key_file)
        address = f"tcp://127.0.0.1:{port or _DEFAULT_PORT}"
        return Peer("the service", address, identity.public, identity, "it serves only its own home")

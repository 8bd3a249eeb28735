"""What members ask about their directly submitted jobs. Nothing is loaded or started until there is a login."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from muster.config import logins
from muster.errors import Refused
from muster.messages import direct as m
from muster.messages import retention
from muster.messages.calendar import LeaseReport, Sync
from muster.messages.federation import Identity
from muster.messages.jss import Notice
from muster.rpc.server import Handlers
from muster.rpc.wire import Request
from muster_broker.context import Office
from muster_broker.matching.handlers import Matching
from muster_broker.membership import Membership

if TYPE_CHECKING:
    from muster_broker.direct.service import DirectService

_METHODS: dict[type[Request[Any]], str] = {
    m.DirectSubmit: "submit",
    m.DirectUpload: "upload",
    m.DirectStatus: "status",
    m.DirectCancel: "cancel",
    m.DirectEvents: "events",
    m.DirectOutputs: "outputs",
    m.DirectRead: "read",
    m.DirectLogs: "logs",
    retention.Fetched: "fetched",
    retention.Expiring: "expiring",
    retention.Warned: "warned",
}


class DirectDesk:
    def __init__(
        self,
        office: Office,
        membership: Membership,
        matching: Matching,
        sync: Callable[[Identity, Sync], Awaitable[LeaseReport]],
    ) -> None:
        self._office = office
        self._membership = membership
        self._matching = matching
        self._sync = sync
        self._service: DirectService | None = None

    def handlers(self) -> Handlers:
        return {kind: partial(self._answer, method) for kind, method in _METHODS.items()}

    async def run(self) -> None:
        while self._office.shared and not self._open():
            await self._office.news.wait(3600)

    def _open(self) -> "DirectService | None":
        """Once it has been on, it stays so: there may be jobs to finish, and outputs to fetch."""
        office, settings = self._office, self._office.settings
        folder = logins.direct_folder(office.lifecycle.home)
        if not self._service and (
            folder.exists() or any(logins.sites_of(settings, name) for name in settings.broker.logins)
        ):
            from muster_broker.direct.service import DirectService

            self._service = DirectService(folder, office, self._membership, self._matching, self._sync)
            office.lifecycle.spawn(self._service.run())
        return self._service

    async def _answer(self, method: str, request: object) -> object:
        if not self._office.shared:
            raise Refused("a private broker takes no jobs; use `muster submit`")
        member = self._membership.current()
        if not (service := self._open()):
            raise Refused(logins.lack(self._office.settings, member.name))
        return await getattr(service, method)(member, request)


def blame(arguments: list[object]) -> str | None:
    """The uri of the job at which the broker met a fault in its own code. One that a request met costs no job."""
    from muster_broker.direct.model import Job

    if any(isinstance(each, Request) for each in arguments):
        return None
    return next((each.uri for each in arguments if isinstance(each, Job | Notice)), None)

"""What members ask about their directly submitted jobs. Nothing is loaded or started until there is a login."""

from functools import partial
from typing import TYPE_CHECKING, Any

from muster.config import logins
from muster.errors import Refused
from muster.messages import direct as m
from muster.messages import retention
from muster.messages.jss import Notice
from muster.rpc.server import Handlers
from muster.rpc.wire import Request
from muster_broker.calendar.handlers import CalendarHandlers
from muster_broker.context import Context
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


class DirectHandlers:
    def __init__(
        self, context: Context, membership: Membership, matching: Matching, calendar: CalendarHandlers
    ) -> None:
        self._context = context
        self._membership = membership
        self._matching = matching
        self._calendar = calendar
        self._service: DirectService | None = None

    def handlers(self) -> Handlers:
        return {kind: partial(self._answer, method) for kind, method in _METHODS.items()}

    async def run(self) -> None:
        while self._context.shared and not self._open():
            await self._context.news.wait(3600)

    def _open(self) -> "DirectService | None":
        """Start the service if it is needed. Once it has run it always is: jobs or outputs may be left."""
        context, settings = self._context, self._context.settings
        folder = logins.direct_folder(context.lifecycle.home)
        members_sites = (logins.sites_of(settings, name) for name in settings.broker.logins)
        if not self._service and (folder.exists() or any(members_sites)):
            from muster_broker.direct.service import DirectService

            self._service = DirectService(folder, context, self._membership, self._matching, self._calendar)
            context.lifecycle.spawn(self._service.run())
        return self._service

    async def _answer(self, method: str, request: object) -> object:
        if not self._context.shared:
            raise Refused("a private broker takes no jobs; use `muster submit`")
        member = self._membership.current()
        if not (service := self._open()):
            raise Refused(logins.no_login_message(self._context.settings, member.name))
        return await getattr(service, method)(member, request)


def blame(arguments: list[object]) -> str | None:
    """The uri of the job at which the broker met a fault in its own code. A fault in a request costs no job."""
    from muster_broker.direct.model import Job

    if any(isinstance(each, Request) for each in arguments):
        return None
    return next((each.uri for each in arguments if isinstance(each, Job | Notice)), None)

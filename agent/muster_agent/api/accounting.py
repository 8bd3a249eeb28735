"""Requests for usage and history, which the JSS keeps."""

from typing import Any

from jss.client import JSS
from muster.messages.accounting import FOR_THE_JSS
from muster.rpc.server import Handlers
from muster.rpc.wire import Request
from muster_agent.links.jss import JSSLink


class Accounting:
    def __init__(self, jss: JSS, orders: JSSLink) -> None:
        self._jss = jss
        self._orders = orders

    def handlers(self) -> Handlers:
        return dict.fromkeys(FOR_THE_JSS, self._forward)

    async def _forward(self, request: Request[Any]) -> object:
        await self._orders.flush()  # The agent's latest events travel among its orders.
        return await self._jss.request(request)

"""`/bes`: SOAP over HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request, Response

from muster.bes.soap import NAMESPACES, add
from muster.errors import MusterError
from muster_portal.bes import messages
from muster_portal.bes.activities import Activities
from muster_portal.bes.calls import Call
from muster_portal.bes.credentials import caller
from muster_portal.bes.messages import Fault, Message
from muster_portal.bes.notifier import Notifier
from muster_portal.bes.operations import EVENTING, PORTS
from muster_portal.bes.wsdl import wsdl

log = logging.getLogger("bes")

_XML = "text/xml; charset=utf-8"


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    activities = app.state.activities = Activities(app.state.portal)
    notifier = app.state.notifier = Notifier(activities)
    try:
        await notifier.start()
        yield
    finally:
        await notifier.stop()
        await activities.close()


router = APIRouter(lifespan=_lifespan, include_in_schema=False)


@router.get("/bes")
async def describe(request: Request) -> Response:
    return Response(wsdl(request.app.state.activities.endpoint), media_type=_XML)


@router.post("/bes")
async def serve(request: Request) -> Response:
    data, message = await request.body(), None
    try:
        message = await asyncio.to_thread(Message.parse, data)
        return Response(await _answer(request, message), media_type=_XML)
    except Fault as refusal:
        fault = refusal
    except MusterError as error:  # Such as an agent that is away: the same request may succeed later.
        fault = Fault(str(error), code="soap:Server")
    except Exception:
        log.exception("cannot answer a request")
        fault = Fault("the portal has failed; its log says how", code="soap:Server")
    root, header, body = messages.envelope()
    if message:
        port = PORTS.get(message.operation, EVENTING)
        message.address_reply(header, f"{NAMESPACES['wsa']}/fault" if port is EVENTING else port.action("Fault"))
    fault.add_to(body, "soap:Fault")
    return Response(messages.serialised(root), 500, media_type=_XML)


async def _answer(request: Request, message: Message) -> bytes:
    account, operation = await caller(request, message), message.operation
    message.check_header()
    if not (port := PORTS.get(operation)):
        raise messages.invalid(f"there is no operation {operation}; there are {', '.join(PORTS)}", operation)
    root, header, body = messages.envelope()
    message.address_reply(header, port.action(f"{operation}Response"))
    response = add(body, f"{port.prefix}:{operation}Response")
    flag = "Cancelled" if request.query_params.get("flag") == "Cancelled" else "Terminated"
    state = request.app.state
    await port.operations[operation](Call(state.activities, state.notifier, account, message, response, flag))
    if operation == "Unsubscribe":  # WS-Eventing gives its reply an empty body.
        body.remove(response)
    return await asyncio.to_thread(messages.serialised, root)

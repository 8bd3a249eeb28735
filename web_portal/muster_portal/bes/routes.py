"""`/bes`: SOAP over HTTP. Each request is authenticated, and passed to the handler of its operation."""

import asyncio
import base64
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request, Response

from muster.bes.soap import NAMESPACES, add, child, descendant, serialised, text_of
from muster.errors import MusterError
from muster_portal.access.accounts import Account
from muster_portal.access.auth import certificate_account, portal_of, token_account
from muster_portal.bes import messages
from muster_portal.bes.activities import Activities
from muster_portal.bes.calls import Call
from muster_portal.bes.messages import Fault, Message, not_authorized
from muster_portal.bes.notifier import Notifier
from muster_portal.bes.operations import EVENTING, PORTS
from muster_portal.bes.wsdl import wsdl
from muster_portal.errors import NotLoggedIn, TooManyLogins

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
    return Response(serialised(root), 500, media_type=_XML)


async def _answer(request: Request, message: Message) -> bytes:
    account, operation = await _authenticate(request, message), message.operation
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
    return await asyncio.to_thread(serialised, root)


async def _authenticate(request: Request, message: Message) -> Account:
    """A session's cookie never counts: SOAP has no place for a CSRF token."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if (token := descendant(child(message.header, "Security"), "UsernameToken")) is not None:
        password = child(token, "Password")
        if password is None or password.get("Type", "").endswith("Digest"):
            raise not_authorized("only a hash of each password is kept, so send the password itself, as PasswordText")
        return await _log_in(request, text_of(child(token, "Username")), password.text or "")
    if scheme.lower() == "basic":
        try:
            name, _, secret = base64.b64decode(value).decode().partition(":")
        except ValueError:
            raise not_authorized("the Authorization header is not UTF-8 in base 64") from None
        return await _log_in(request, name, secret)
    if account := token_account(request) if scheme else certificate_account(request):
        return account
    raise not_authorized("send a UsernameToken, a valid bearer token, or a client certificate that the portal knows")


async def _log_in(request: Request, name: str, secret: str) -> Account:
    """A token will do for a password, so that a client's settings need hold nothing that cannot be revoked."""
    portal = portal_of(request)
    if (account := portal.accounts.of_token(secret)) and account.name == name:
        return account
    try:
        return await portal.log_in(name, secret, request)
    except (NotLoggedIn, TooManyLogins) as error:
        raise not_authorized(str(error)) from None

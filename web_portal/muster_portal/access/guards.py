"""What every request passes before it reaches a route, and the headers that every response gets."""

import time
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.errors import Busy, MusterError
from muster.security.quotas import Accounts, Quota
from muster_portal.access.auth import SAFE_METHODS, portal_of, session_of, token_account
from muster_portal.errors import Forbidden, TooLarge, status_of

BODY_LIMIT = 8 << 20
"""The limit for every body but the uploads of someone who is logged in."""
_LOGIN_LIMIT = 16 << 10
FOR_EACH_ADDRESS = Quota(calls=1024, size=0, per_second=1000, burst=5000)
"""Bodies are not counted here, as each has its own limit."""

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; "
        "img-src 'self' data:; font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def error_response(error: MusterError) -> Response:
    status = status_of(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if isinstance(error, Busy):
        headers["Retry-After"] = "1"
    text = str(error).encode(errors="replace").decode()
    return JSONResponse({"error": text, "kind": type(error).__name__}, status, headers)


class Guards:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._quotas = Accounts(FOR_EACH_ADDRESS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        begun = False

        async def send_with_headers(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        try:
            _check_source(request)
            quota = self._quotas.charge(request.client.host if request.client else "", 0, time.monotonic())
            try:
                await self._serve_capped(request, receive, send_with_headers)
            finally:
                quota.release(0)
        except MusterError as error:
            if begun:
                raise
            await error_response(error)(scope, receive, send_with_headers)

    async def _serve_capped(self, request: Request, receive: Receive, send: Send) -> None:
        limit, received = _limit(request), 0
        excess = TooLarge(f"the request is too large: it may have {limit:,} bytes")
        if int(request.headers.get("content-length", 0)) > limit:
            raise excess

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise excess
            return message

        async def unless_over(message: Message) -> None:
            if received <= limit:  # Otherwise the route has turned our error into one of its own.
                await send(message)

        await self._app(request.scope, counted, unless_over)
        if received > limit:
            raise excess


def _check_source(request: Request) -> None:
    """A page of another site can reach a portal on loopback: under a name of its own, or by posting a form."""
    portal, host = portal_of(request), request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name not in portal.hosts:
        raise Forbidden("the portal does not answer to that host name; its administrator's --public-url names it")
    origin, public = request.headers.get("origin"), urlsplit(portal.public_url)
    own = (None, f"{public.scheme}://{host}", f"{public.scheme}://{public.netloc}")
    if request.method not in SAFE_METHODS and origin not in own:
        raise Forbidden("a page of another site may not act here")


def _limit(request: Request) -> int:
    if request.scope["path"] == "/login":
        return _LOGIN_LIMIT
    has_files = request.headers.get("content-type", "").startswith("multipart/form-data")
    return (
        portal_of(request).upload_limit if has_files and (token_account(request) or session_of(request)) else BODY_LIMIT
    )

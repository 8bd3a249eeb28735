"""Logging in and out, and finding a request's account by its cookie, its token or its client certificate."""

import hmac
import re
import secrets
import time
from typing import Annotated
from urllib.parse import quote, unquote, urlencode, urlsplit

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection

from muster_portal.access import certificates
from muster_portal.access.accounts import Account
from muster_portal.access.sessions import Session
from muster_portal.errors import Forbidden, NotLoggedIn, TooManyLogins
from muster_portal.portal import Portal

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PAGE = re.compile(r"(/[\w+@-][\w.+@-]*)+")
_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")

router = APIRouter(include_in_schema=False)


def portal_of(request: HTTPConnection) -> Portal:
    portal: Portal = request.app.state.portal
    return portal


def session_of(request: HTTPConnection) -> Session | None:
    return portal_of(request).sessions.find(_cookie(request, "session"), time.time())


def token_account(request: HTTPConnection) -> Account | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return portal_of(request).accounts.of_token(secret.strip()) if scheme.lower() == "bearer" else None


def certificate_account(request: HTTPConnection) -> Account | None:
    """The account of the client certificate that TLS has verified."""
    chain = request.scope.get("extensions", {}).get("tls", {}).get("client_cert_chain")
    return certificates.account_of(chain[0], portal_of(request).accounts) if chain else None


async def current_account(request: Request, token: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Account:
    if token:
        if account := token_account(request):
            return account
        raise NotLoggedIn("that token is unknown, or has been revoked")
    if not (session := session_of(request)):
        raise NotLoggedIn("log in, or send a token as `Authorization: Bearer TOKEN`")
    if request.method not in SAFE_METHODS:
        await _check_csrf(request, session.csrf)
    return session.account


CurrentAccount = Annotated[Account, Depends(current_account)]


def login_csrf(request: Request, response: Response) -> str:
    """The value for the login form's `csrf` field, the same throughout a request. `response` gets its cookie."""
    if not hasattr(request.state, "login_csrf"):
        known = _cookie(request, "login")
        request.state.login_csrf = known if known.isascii() and known.isalnum() else secrets.token_hex(32)
    value: str = request.state.login_csrf
    _set_cookie(request, response, "login", value)
    return value


@router.post("/login")
async def log_in(request: Request) -> Response:
    await _check_csrf(request, _cookie(request, "login"))
    form = await request.form()
    name, password = form.get("name") or form.get("username"), form.get("password")
    try:
        account = await portal_of(request).log_in(str(name or ""), str(password or ""), request)
    except (NotLoggedIn, TooManyLogins) as error:
        return _to_login(str(error))
    return _start_session(request, account)


@router.get("/enter")
async def enter(request: Request, code: str = "") -> Response:
    if account := portal_of(request).sessions.redeem(code, time.time()):
        return _start_session(request, account)
    if session_of(request):
        return RedirectResponse("/", 303)
    return _to_login("that link has been used, or is too old; run `muster portal` again")


@router.post("/logout")
async def log_out(request: Request) -> Response:
    response = RedirectResponse("/login", 303)
    if session := session_of(request):
        await _check_csrf(request, session.csrf)
        portal_of(request).sessions.close(_cookie(request, "session"))
        _set_cookie(request, response, "session", "")
    return response


def _start_session(request: Request, account: Account) -> Response:
    wanted = unquote(_cookie(request, "wanted"))
    sessions, response = portal_of(request).sessions, RedirectResponse(wanted if _PAGE.fullmatch(wanted) else "/", 303)
    if wanted:
        _set_cookie(request, response, "wanted", "")
    sessions.close(_cookie(request, "session"))
    _set_cookie(request, response, "session", sessions.open(account, time.time()))
    return response


def to_login_from(request: Request) -> Response:
    """The page that was asked for is shown once its user has logged in."""
    response = RedirectResponse("/login", 303)
    _set_cookie(request, response, "wanted", quote(request.url.path, safe=""))
    return response


def _to_login(error: str) -> Response:
    return RedirectResponse(f"/login?{urlencode({'error': error})}", 303)


async def _check_csrf(request: Request, expected: str) -> None:
    given: object = request.headers.get("x-csrf-token")
    if given is None and request.headers.get("content-type", "").startswith(_FORMS):
        given = (await request.form()).get("csrf")
    if not (expected and isinstance(given, str) and hmac.compare_digest(ascii(given), ascii(expected))):
        raise Forbidden("the request has no valid CSRF token; load the page again, and repeat it")


def _is_secure(request: HTTPConnection) -> bool:
    return portal_of(request).public_url.startswith("https:")


def _cookie_name(request: HTTPConnection, purpose: str) -> str:
    """Browsers share cookies between a host's ports, and the prefix keeps other hosts from planting one."""
    port = urlsplit(portal_of(request).public_url).port or 0
    prefix = "__Host-" if _is_secure(request) else ""
    return f"{prefix}muster-{purpose}-{port}"


def _cookie(request: HTTPConnection, purpose: str) -> str:
    return request.cookies.get(_cookie_name(request, purpose), "")


def _set_cookie(request: Request, response: Response, purpose: str, value: str) -> None:
    name, age = _cookie_name(request, purpose), None if value else 0
    response.set_cookie(name, value, max_age=age, httponly=True, samesite="lax", secure=_is_secure(request))

"""Finds the account of a SOAP request. A session's cookie never counts: SOAP has no place for a CSRF token."""

import base64

from fastapi import Request

from muster.bes.soap import child, descendant, text_of
from muster_portal.access.accounts import Account
from muster_portal.access.auth import certificate_account, portal_of, token_account
from muster_portal.bes.messages import Message, not_authorized
from muster_portal.errors import NotLoggedIn, TooManyLogins


async def caller(request: Request, message: Message) -> Account:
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

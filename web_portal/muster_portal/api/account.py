"""The caller's account, and its tokens."""

import asyncio

from fastapi import Request
from msgspec import Struct
from pydantic import Field

from muster_portal.access.accounts import Token
from muster_portal.access.auth import CurrentAccount, portal_of
from muster_portal.api.routing import Body, RequestId, Router

router = Router("account")


class Me(Struct):
    name: str
    admin: bool


class NewToken(Body):
    name: str = Field(min_length=1, max_length=64)
    """What the token is for."""
    request_id: RequestId = None


class CreatedToken(Token, frozen=True):
    token: str
    """The secret, which is shown only this once."""


@router.get("/me")
async def get_me(account: CurrentAccount) -> Me:
    return Me(account.name, account.admin)


@router.get("/tokens")
async def list_tokens(request: Request, account: CurrentAccount) -> list[Token]:
    return await asyncio.to_thread(portal_of(request).accounts.tokens, account)


@router.post("/tokens", status_code=201)
async def create_token(request: Request, account: CurrentAccount, body: NewToken) -> CreatedToken:
    """No secret is kept, so a repeat gives the same token a new one, and the earlier one is revoked."""
    accounts = portal_of(request).accounts  # Not in a thread, so that two repeats cannot overlap.
    secret = accounts.create_token(account, body.name, body.request_id)
    made = accounts.token(account, secret)
    assert made
    return CreatedToken(made.id, made.name, made.created_at, secret)


@router.delete("/tokens/{id}", status_code=204)
def revoke_token(request: Request, account: CurrentAccount, id: str) -> None:
    portal_of(request).accounts.revoke_token(account, id)

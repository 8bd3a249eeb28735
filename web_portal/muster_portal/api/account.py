"""The caller's account, and its tokens."""

from fastapi import Request
from pydantic import Field

from muster_portal.access.auth import CurrentAccount, portal_of
from muster_portal.api.models import Answer, Body, RequestId
from muster_portal.api.routing import routes

router = routes("account")


class Me(Answer):
    name: str
    admin: bool


class Token(Answer):
    id: str
    name: str
    created_at: str


class NewToken(Body):
    name: str = Field(min_length=1, max_length=64)
    """What it is for."""
    request_id: RequestId = None


class CreatedToken(Token):
    token: str
    """It is shown only this once."""


@router.get("/me")
async def get_me(account: CurrentAccount) -> Me:
    return Me.model_validate(account)


@router.get("/tokens")
def list_tokens(request: Request, account: CurrentAccount) -> list[Token]:
    return list(map(Token.model_validate, portal_of(request).accounts.tokens(account)))


@router.post("/tokens", status_code=201)
async def create_token(request: Request, account: CurrentAccount, body: NewToken) -> CreatedToken:
    """No secret is kept, so a repeat gives the same token a new one, and the earlier one is revoked."""
    accounts = portal_of(request).accounts  # Not in a thread, so that two repeats cannot overlap.
    secret = accounts.create_token(account, body.name, body.request_id)
    made = Token.model_validate(accounts.token(account, secret))
    return CreatedToken(**dict(made), token=secret)


@router.delete("/tokens/{id}", status_code=204)
def revoke_token(request: Request, account: CurrentAccount, id: str) -> None:
    portal_of(request).accounts.revoke_token(account, id)

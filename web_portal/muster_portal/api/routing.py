"""How a route is made: its way to the caller's agent, and the form of its errors."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import Field
from starlette.exceptions import HTTPException

from muster import Client
from muster.rpc import wire
from muster_portal.access.auth import CurrentAccount, portal_of
from muster_portal.api.models import Answer

T = TypeVar("T")

JobId = Annotated[str, Path(description="As `42`, or `42.B` for a member of a group; percent-encoded.")]


class Failure(Answer):
    error: str
    """What went wrong, and what to do."""
    kind: str = Field(examples=["UnknownJob", "InvalidJob", "Refused", "BadRequest"])


FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is wrong, or is refused."},
    503: {"model": Failure, "description": "Your agent does not answer. The request is safe to repeat."},
}


class Agent:
    """The caller's own agent, which is the only one that a route can reach."""

    def __init__(self, request: Request, account: CurrentAccount) -> None:
        self._portal = portal_of(request)
        self._account = account

    async def call(self, function: Callable[[Client], T]) -> T:
        return await self._portal.call(self._account, function)

    async def ask(self, request: wire.Request[T]) -> T:
        return await self.call(lambda client: client.ask(request))


CallersAgent = Annotated[Agent, Depends()]


class Route(APIRoute):
    """Takes a blank parameter for an absent one, and gives the framework's objections the form of a `Failure`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            given = request.scope["query_string"].split(b"&")
            request.scope["query_string"] = b"&".join(each for each in given if each.partition(b"=")[2])
            try:
                return await handle(request)
            except RequestValidationError as error:
                faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
                return _failure(422, f"{'; '.join(faults)}. /openapi.json describes the request")
            except HTTPException as error:
                return _failure(error.status_code, error.detail)

        return handler


def _failure(status: int, text: str) -> Response:
    kind = "NotFound" if status == 404 else "BadRequest"
    return JSONResponse({"error": text.encode(errors="replace").decode(), "kind": kind}, status)


def routes(tag: str) -> APIRouter:
    return APIRouter(
        prefix="/api/v1",
        tags=[tag],
        responses=FAILURES,
        route_class=Route,
        generate_unique_id_function=lambda route: route.name,
    )

"""What the routes share: the way to the caller's agent, and the form of bodies, answers and errors."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from muster import Client
from muster.rpc import wire
from muster_portal.access.auth import CurrentAccount, portal_of
from muster_portal.api.answers import structs_in, to_json

T = TypeVar("T")

JobId = Annotated[str, Path(description="As `42`, or `42.B` for a member of a group; percent-encoded.")]
RequestId = Annotated[
    str | None,
    Field(min_length=1, max_length=200, description="Any text of yours. A repeat with the same one makes nothing new."),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class Failure(Struct):
    error: str
    """What went wrong, and what to do."""
    kind: str
    """Such as `UnknownJob`, `InvalidJob`, `Refused` or `BadRequest`."""


_FAILURE = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _FAILURE, "description": "The request is wrong, or is refused."},
    503: {"content": _FAILURE, "description": "Your agent does not answer. The request is safe to repeat."},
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
    """Takes a blank parameter for an absent one, and gives the framework's errors the form of a `Failure`."""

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


class Router(APIRouter):
    """One section of the API. A route may return structs, which are sent as JSON."""

    def __init__(self, tag: str) -> None:
        super().__init__(prefix="/api/v1", tags=[tag], responses=FAILURES, route_class=Route)
        self.answer_types: dict[str, Any] = {}
        """The type that each route returns, by operation id."""

    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @wraps(endpoint)
        async def encoding(**arguments: Any) -> Response:
            body = to_json(await endpoint(**arguments))
            headers = arguments["response"].headers if "response" in arguments else None
            return Response(body, options["status_code"] or 200, headers, "application/json")

        options |= {"operation_id": endpoint.__name__, "response_model": None}
        if has_structs := any(structs_in(answer_type := endpoint.__annotations__["return"])):
            self.answer_types[endpoint.__name__] = answer_type
        super().add_api_route(path, encoding if has_structs else endpoint, **options)

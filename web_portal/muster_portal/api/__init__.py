"""REST: all that the pages do, under /api/v1. Each route translates for the caller's own agent."""

from typing import Any

from fastapi import APIRouter, HTTPException

from muster_portal.api import account, answers, descriptions, grid, job, jobs, outputs, replicas
from muster_portal.api.routing import Failure, Route

router = APIRouter(route_class=Route)
_answer_types: dict[str, Any] = {"failure": Failure}
for part in (account, descriptions, jobs, job, outputs, grid, replicas):
    router.include_router(part.router)
    _answer_types |= part.router.answer_types


def describe_answers(openapi: dict[str, Any]) -> dict[str, Any]:
    """Add the schemas of the answers to FastAPI's document, as FastAPI knows nothing of structs."""
    schemas, components = answers.schemas(_answer_types)
    openapi["components"]["schemas"] |= components
    for operation in (each for methods in openapi["paths"].values() for each in methods.values()):
        if schema := schemas.get(operation["operationId"]):
            responses = operation["responses"]
            responses[min(responses)]["content"] = {"application/json": {"schema": schema}}
    return openapi


@router.api_route("/api/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
async def unknown() -> None:
    raise HTTPException(404, "there is no such operation; /openapi.json lists them all")

"""REST: all that the pages do, under /api/v1. Each route translates for the caller's own agent."""

from fastapi import APIRouter, HTTPException

from muster_portal.api import account, descriptions, grid, job, jobs, outputs, replicas
from muster_portal.api.routing import Route

router = APIRouter(route_class=Route)
for part in (account, descriptions, jobs, job, outputs, grid, replicas):
    router.include_router(part.router)


@router.api_route("/api/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
async def unknown() -> None:
    raise HTTPException(404, "there is no such operation; /openapi.json lists them all")

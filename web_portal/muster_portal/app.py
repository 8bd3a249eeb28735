"""The web application: its routes, behind its guards."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CollectorRegistry

from muster.errors import MusterError
from muster_portal import api, metrics
from muster_portal.access import auth
from muster_portal.access.guards import Guards, error_response
from muster_portal.bes import routes as bes
from muster_portal.pages import routes as pages
from muster_portal.portal import Portal


def create_app(portal: Portal) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        portal.close()

    # FastAPI's own documentation pages load scripts from another site.
    app = FastAPI(title="Muster", version=version("muster-grid"), docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.portal = portal
    app.add_middleware(Guards)
    app.state.metrics = CollectorRegistry()
    app.add_middleware(metrics.RequestMetrics, registry=app.state.metrics)

    @app.exception_handler(MusterError)
    async def refuse(request: Request, error: MusterError) -> Response:
        return error_response(error)

    for part in (auth, api, metrics, bes, pages):
        app.include_router(part.router)

    def openapi() -> dict[str, Any]:
        return app.openapi_schema or api.describe_answers(FastAPI.openapi(app))

    app.openapi = openapi  # type: ignore[method-assign]
    return app

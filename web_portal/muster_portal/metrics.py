"""`/metrics`, in Prometheus's text format: the portal's own traffic, and what its users' agents are doing."""

import asyncio
import time
from http import HTTPMethod

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.errors import MusterError
from muster.messages.queries import SearchJobs
from muster_portal.access.accounts import Account
from muster_portal.access.auth import CurrentAccount, portal_of
from muster_portal.api.routing import FAILURES
from muster_portal.portal import Portal

router = APIRouter(tags=["metrics"], responses=FAILURES)

_AGENT_TIMEOUT = 5.0
"""Prometheus gives a scrape ten seconds, and one silent agent must not cost it the others' figures."""
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)

disable_created_metrics()  # type: ignore[no-untyped-call]


class RequestMetrics:
    """Middleware that counts and times requests. It labels them by their route's pattern, which names no job."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter(
            "muster_portal_requests_total",
            "Requests that the portal has answered.",
            ["route", "method", "code"],
            registry=registry,
        )
        self._seconds = Histogram(
            "muster_portal_request_seconds",
            "Time until the answer began.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, answered = time.perf_counter(), False

        async def sending(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                self._count(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except Exception:
            if scope["type"] == "http" and not answered:
                self._count(scope, 500, time.perf_counter() - began)
            raise

    def _count(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._requests.labels(route, method, status).inc()
        self._seconds.labels(route).observe(seconds)


class AgentMetrics:
    """The gauges of one scrape. They are made anew each time, so a caller sees only the users that they may."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._up = self._gauge("muster_agent_up", "Whether the user's agent answers.")
        self._jobs = self._gauge("muster_jobs", "Jobs by state. A group counts as one.", "state")
        self._pilots = self._gauge("muster_pilots", "Pilots by site and state.", "site", "state")
        self._cpus = self._gauge("muster_pilot_cpus", "CPUs of running pilots.", "site")
        self._claimed = self._gauge("muster_pilot_cpus_claimed", "CPUs of pilots that jobs have or hold.", "site")

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, ["user", *labels], registry=self.registry)

    async def measure(self, portal: Portal, account: Account) -> None:
        user = account.name
        try:
            async with asyncio.timeout(_AGENT_TIMEOUT):
                jobs, pilots = await portal.call(account, lambda c: (c.ask(SearchJobs(most=0)), c.pilots()))
        except (MusterError, TimeoutError):
            self._up.labels(user).set(0)
            return
        self._up.labels(user).set(1)
        for state, count in jobs.counts.items():
            self._jobs.labels(user, state).set(count)
        for pilot in pilots:
            self._pilots.labels(user, pilot.site, pilot.state).inc()
            self._cpus.labels(user, pilot.site).inc(0 if pilot.state == "queued" else pilot.cpus)
            self._claimed.labels(user, pilot.site).inc(pilot.claimed)


@router.get("/metrics", response_class=PlainTextResponse, operation_id="get_metrics")
async def get_metrics(request: Request, account: CurrentAccount) -> Response:
    """Your own figures; or for an administrator, every user's."""
    portal, agents = portal_of(request), AgentMetrics()
    accounts = await asyncio.to_thread(lambda: list(portal.accounts)) if account.admin else [account]
    await asyncio.gather(*(agents.measure(portal, each) for each in accounts))
    text = generate_latest(request.app.state.metrics) + generate_latest(agents.registry)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

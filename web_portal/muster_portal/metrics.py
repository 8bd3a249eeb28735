"""`/metrics`, in Prometheus's text format: the portal's own traffic, and what its users' agents are doing."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPMethod
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster import Client
from muster.errors import MusterError
from muster.messages.queries import SearchJobs
from muster_portal.access.accounts import Account
from muster_portal.access.auth import CurrentAccount, portal_of
from muster_portal.api.routing import FAILURES

router = APIRouter(tags=["metrics"], responses=FAILURES)

_PATIENCE = 5.0
"""Prometheus gives a scrape ten seconds, and one silent agent must not cost it the others' figures."""
_BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, math.inf)
_FAMILIES = {
    "muster_portal_requests_total": ("counter", "Requests that the portal has answered."),
    "muster_portal_request_seconds": ("histogram", "Time until the answer began."),
    "muster_agent_up": ("gauge", "Whether the user's agent answers."),
    "muster_jobs": ("gauge", "Jobs by state. A group counts as one."),
    "muster_pilots": ("gauge", "Pilots by site and state."),
    "muster_pilot_cpus": ("gauge", "CPUs of running pilots."),
    "muster_pilot_cpus_claimed": ("gauge", "CPUs of pilots that jobs have or hold."),
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Sample(NamedTuple):
    family: str
    labels: dict[str, str]
    value: float
    suffix: str = ""

    def __str__(self) -> str:
        labels = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in self.labels.items())
        return f"{self.family}{self.suffix}{{{labels}}} {self.value}"


class Meter:
    """Middleware that counts and times requests. It labels them by their route's pattern, which names no job."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._answers: Counter[tuple[str, str, int]] = Counter()
        self._buckets: dict[str, Counter[float]] = defaultdict(Counter)
        self._seconds: dict[str, float] = defaultdict(float)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, answered = time.perf_counter(), False
        scope["meter"] = self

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
        self._answers[route, scope["method"] if scope["method"] in HTTPMethod.__members__ else "other", status] += 1
        self._buckets[route].update(bound for bound in _BOUNDS if seconds <= bound)
        self._seconds[route] += seconds

    def samples(self) -> Iterator[Sample]:
        for (route, method, status), count in self._answers.items():
            yield Sample("muster_portal_requests_total", {"route": route, "method": method, "code": str(status)}, count)
        family = "muster_portal_request_seconds"
        for route, buckets in self._buckets.items():
            for bound in _BOUNDS:
                yield Sample(
                    family, {"route": route, "le": str(bound).replace("inf", "+Inf")}, buckets[bound], "_bucket"
                )
            yield Sample(family, {"route": route}, self._seconds[route], "_sum")
            yield Sample(family, {"route": route}, buckets[math.inf], "_count")


@router.get("/metrics", response_class=PlainTextResponse, operation_id="get_metrics")
async def get_metrics(request: Request, account: CurrentAccount) -> Response:
    """Yours; or for an administrator, every user's."""
    portal = portal_of(request)
    accounts = await asyncio.to_thread(lambda: list(portal.accounts)) if account.admin else [account]

    async def figures(user: Account) -> list[Sample]:
        with suppress(MusterError, TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                return await portal.call(user, lambda client: list(_of_agent(client, user.name)))
        return [Sample("muster_agent_up", {"user": user.name}, 0)]

    samples = [sample for each in await asyncio.gather(*map(figures, accounts)) for sample in each]
    text = "".join(f"{line}\n" for line in _lines([*request.scope["meter"].samples(), *samples]))
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


def _of_agent(client: Client, user: str) -> Iterator[Sample]:
    yield Sample("muster_agent_up", {"user": user}, 1)
    for state, count in client.ask(SearchJobs(most=0)).counts.items():
        yield Sample("muster_jobs", {"user": user, "state": state}, count)
    pilots = client.pilots()
    for (site, condition), count in Counter((pilot.site, pilot.state) for pilot in pilots).items():
        yield Sample("muster_pilots", {"user": user, "site": site, "state": condition}, count)
    for site in sorted({pilot.site for pilot in pilots}):
        labels, there = {"user": user, "site": site}, [pilot for pilot in pilots if pilot.site == site]
        yield Sample("muster_pilot_cpus", labels, sum(pilot.cpus for pilot in there if pilot.state != "queued"))
        yield Sample("muster_pilot_cpus_claimed", labels, sum(pilot.claimed for pilot in there))


def _lines(samples: Iterable[Sample]) -> Iterator[str]:
    families = defaultdict(list)
    for sample in samples:
        families[sample.family].append(str(sample))
    for name, (kind, meaning) in _FAMILIES.items():
        yield from (f"# HELP {name} {meaning}", f"# TYPE {name} {kind}", *families[name])

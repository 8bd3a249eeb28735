"""Reading the catalogue of logical files and their copies."""

from typing import Annotated

from fastapi import Query

from muster.messages.data import ListReplicas
from muster_portal.api.models import Answer
from muster_portal.api.routing import CallersAgent, routes

router = routes("data")


class Replica(Answer):
    lfn: str
    url: str
    """With `***` in place of its password and its query."""
    storage: str
    size: int | None
    sha256: str
    owner: str
    note: str
    """Why other members' jobs do not get it, if they do not."""


class Replicas(Answer):
    replicas: list[Replica]
    next: tuple[str, str] | None
    """The `after_lfn` and `after_url` of the following page. A page may be empty although there are more."""


@router.get("/replicas")
async def list_replicas(
    agent: CallersAgent,
    pattern: Annotated[str, Query(max_length=2048, description="A logical name, a folder of them, or a glob.")] = "",
    vo: str = "",
    after_lfn: str = "",
    after_url: str = "",
) -> Replicas:
    return Replicas.model_validate(await agent.ask(ListReplicas(pattern, (after_lfn, after_url), vo)))

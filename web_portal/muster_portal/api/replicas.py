"""Reading the catalogue of logical files and their copies."""

from typing import Annotated

from fastapi import Query

from muster.messages.data import ListReplicas, ReplicaPage
from muster_portal.api.routing import CallersAgent, Router

router = Router("data")


@router.get("/replicas")
async def list_replicas(
    agent: CallersAgent,
    pattern: Annotated[str, Query(max_length=2048, description="A logical name, a folder of them, or a glob.")] = "",
    vo: str = "",
    after_lfn: str = "",
    after_url: str = "",
) -> ReplicaPage:
    """A URL has `***` for its password and its query. `next` is the following page's `after_lfn` and `after_url`."""
    return await agent.ask(ListReplicas(pattern, (after_lfn, after_url), vo))

"""Pages of a group's members, at a cost that does not grow with the group."""

from agent.group import Group
from agent.model import Job
from agent.store import Store
from muster.messages.agent import ListMembers, Which
from muster.states import State

_NOTABLE = (State.HELD, State.RUNNING, State.SUSPENDED)


def list_members(group: Group, store: Store, request: ListMembers) -> tuple[list[Job], int | None]:
    """The members, and where the following page starts. All changes must have been committed."""
    start, most = request.start, request.most
    if request.which is Which.ALL:
        end = min(start + most, group.tally.size)
        return list(map(group.member, range(start, end))), end if end < group.tally.size else None
    records = store.members(group.job.id, start, most, troubled_only=request.which is Which.NOTABLE)
    if request.which is Which.NOTABLE:
        live = (job for job in group.live.values() if job.place >= start and job.state in _NOTABLE)
        records = sorted((*records, *live), key=lambda job: job.place)[:most]
    members = [group.live.get(job.place, job) for job in records if group.tally.counts(job)]
    return members, records[-1].place + 1 if len(records) == most else None

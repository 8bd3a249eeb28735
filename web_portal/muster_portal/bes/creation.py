"""CreateActivity."""

import asyncio
import hashlib
import uuid

from msgspec.structs import replace

from muster import Client
from muster.bes.soap import Element, add, child, local_name, read_via, text_of
from muster.errors import InvalidJob, NotAuthorized, Refused
from muster.messages.work import Work
from muster_portal import submission
from muster_portal.bes import eventing
from muster_portal.bes.calls import Call
from muster_portal.bes.definitions import Definition, prepare
from muster_portal.bes.messages import Fault, add_activity, invalid, printable, unsupported
from muster_portal.bes.states import ReportedState
from muster_portal.bes.store import ActivityStore

_KNOWN = {"ActivityDocument", "JobDefinition", "IdempotentActivityID", "Subscribe", "Via"}
_HARMLESS = {"IdempotentActivityIDLifetime"}  # An id is remembered for as long as its activity.


async def create_activity(call: Call) -> None:
    message, owner = call.message, call.account.id
    document = child(message.request, "ActivityDocument")
    if document is None or (sent := child(document, "JobDefinition")) is None:
        raise invalid("CreateActivity needs an ActivityDocument that holds a JobDefinition", "ActivityDocument")
    parts = {local_name(each): each for each in (*message.request, *document)}
    if unknown := sorted(parts.keys() - _KNOWN - _HARMLESS):
        raise unsupported(f"{', '.join(unknown)} is not supported beside a JobDefinition; leave it out", *unknown)
    async with call.activities.portal.parse_locks[call.account.name]:
        definition = await asyncio.to_thread(prepare, sent, call.account.name)
    subscription = await eventing.read_subscription(call, parts["Subscribe"]) if "Subscribe" in parts else None
    request = _request_id(parts.get("IdempotentActivityID"), call)

    def earlier(store: ActivityStore) -> str | None:
        uri = store.created_by(owner, request)
        if not uri and store.stopped(owner):
            raise Fault("this endpoint has been told to stop accepting activities", "NotAcceptingNewActivitiesFault")
        return uri if uri and store.document(owner, uri) == definition.document else None

    job, warnings = "", list[str]()
    if not (uri := await call.activities.store(earlier)):
        via = tuple(dict.fromkeys(each for at in (message.header, message.request, document) for each in read_via(at)))
        job, uri, warnings = await call.activities.portal.call(
            call.account, lambda client: _submit(client, definition, request, via)
        )
    if subscription:  # Named after its activity, so that a repeated request makes no second one.
        subscription = subscription._replace(id=uuid.uuid5(uuid.NAMESPACE_URL, f"{owner} {uri}").urn, uri=uri)

    def record(store: ActivityStore) -> None:
        if subscription:
            store.subscribe(subscription)
        if job and store.add(owner, uri, job, request, definition.document):
            store.add_notices(owner, uri, ReportedState())

    await call.activities.store(record)
    call.notifier.follow(call.account)
    add_activity(call.response, call.activities.endpoint, uri)
    if subscription:
        eventing.describe(call, subscription, add(call.response, "wse:SubscribeResponse"))
    for warning in warnings:
        add(call.response, "m:Warning", printable(warning))


def _request_id(stated: Element | None, call: Call) -> str | None:
    key = text_of(stated) or text_of(child(call.message.header, "IdempotentActivityID")) or call.message.id
    return f"bes:{hashlib.sha256(key.encode()).hexdigest()}" if key else None


def _submit(
    client: Client, definition: Definition, request: str | None, via: tuple[str, ...]
) -> tuple[str, str, list[str]]:
    def modify(work: Work) -> Work:
        job = replace(work.description, gives_up=True, via=tuple(dict.fromkeys((*work.description.via, *via))))
        return replace(work, description=job, umask=definition.umask)

    try:
        job, warnings = submission.submit(client, definition.text, request_id=request, modify=modify)
        return job, client.status(job).uri, warnings
    except NotAuthorized:
        raise
    except (InvalidJob, Refused) as error:
        raise invalid(str(error), "Via" if via and "cycle" in str(error) else "JobDefinition") from None

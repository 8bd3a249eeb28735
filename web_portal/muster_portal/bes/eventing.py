"""WS-Eventing's operations: Subscribe, Renew, GetStatus and Unsubscribe."""

import math
import re
import time
import uuid
from datetime import UTC, datetime
from typing import Final

from lxml import etree

from muster.bes.soap import NAMESPACES, Element, add, child, descendant, text_of
from muster.clock import iso
from muster.errors import Refused, Unreachable
from muster_portal.bes.calls import Call
from muster_portal.bes.messages import Fault, activity_of, unknown_activity
from muster_portal.bes.notifier import add_manager
from muster_portal.bes.store import ActivityStore, Subscription

LONGEST: Final = 30 * 86400
MOST_SUBSCRIPTIONS: Final = 20
"""The limit on an account's subscriptions to one activity, and on its subscriptions to all."""

_LARGEST_REFERENCE = 16_384
_PUSH = f"{NAMESPACES['wse']}/DeliveryModes/Push"
_DURATION = re.compile(r"P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?", re.ASCII)
_SECONDS = (365 * 86400, 30 * 86400, 86400, 3600, 60, 1)


async def subscribe(call: Call) -> None:
    """Subscribe to the activity that the header or the Filter names, or else to all of the caller's."""
    request, owner = call.message.request, call.account.id
    identifier = descendant(child(request, "Filter"), "ActivityIdentifier")
    uri = text_of(child(call.message.header, "Activity")) if identifier is None else activity_of(identifier) or "?"
    subscription = (await read_subscription(call, request))._replace(uri=uri)
    if call.message.id:
        subscription = subscription._replace(id=uuid.uuid5(uuid.NAMESPACE_URL, f"{owner}\n{call.message.id}").urn)

    def record(store: ActivityStore) -> None:
        store.expire(time.time())
        if uri and not store.states(owner, [uri]):
            raise unknown_activity()
        if store.subscriptions_to(owner, uri) >= MOST_SUBSCRIPTIONS:
            advice = f"you have {MOST_SUBSCRIPTIONS} such subscriptions; end one"
            raise Fault(advice, code="wse:EventSourceUnableToProcess")
        store.subscribe(subscription)

    await call.activities.store(record)
    call.notifier.follow(call.account)
    describe(call, subscription, call.response)


async def renew(call: Call) -> None:
    expires = expiry(text_of(child(call.message.request, "Expires")), time.time())
    await call.activities.store(lambda store: store.subscribe(_own_subscription(call, store)._replace(expires=expires)))
    add(call.response, "wse:Expires", iso(expires))


async def get_status(call: Call) -> None:
    add(
        call.response,
        "wse:Expires",
        iso(await call.activities.store(lambda store: _own_subscription(call, store).expires)),
    )


async def unsubscribe(call: Call) -> None:
    await call.activities.store(lambda store: store.unsubscribe(_own_subscription(call, store).id))


async def read_subscription(call: Call, request: Element) -> Subscription:
    delivery, wanted, end_to = (child(request, name) for name in ("Delivery", "Filter", "EndTo"))
    if delivery is not None and delivery.get("Mode", _PUSH) != _PUSH:
        raise Fault(f"the only delivery mode is {_PUSH}", code="wse:DeliveryModeRequestedUnavailable")
    if wanted is not None and child(wanted, "ActivityIdentifier") is None:
        raise Fault("a Filter can only hold an ActivityIdentifier", code="wse:FilteringRequestedUnavailable")
    if (sink := child(delivery, "NotifyTo")) is None:
        raise Fault("Subscribe needs a Delivery with a NotifyTo", code="wse:InvalidMessage")
    expires = expiry(text_of(child(request, "Expires")), time.time())
    references = await _reference(call, sink), None if end_to is None else await _reference(call, end_to)
    return Subscription(uuid.uuid4().urn, call.account.id, "", *references, expires)


def describe(call: Call, subscription: Subscription, response: Element) -> None:
    add_manager(response, call.activities.endpoint, subscription)
    add(response, "wse:Expires", iso(subscription.expires))


def expiry(asked: str, now: float) -> float:
    """The time granted for a duration, a date and time, or nothing."""
    if duration := _DURATION.fullmatch(asked):
        end = now + sum(float(count or 0) * unit for count, unit in zip(duration.groups(), _SECONDS, strict=True))
    else:
        try:
            moment = datetime.fromisoformat(asked) if asked else None
        except ValueError:
            raise Fault(
                "Expires must be a duration such as PT1H, or a time", code="wse:InvalidExpirationTime"
            ) from None
        end = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else math.inf
    if end <= now:
        raise Fault("Expires must lie in the future", code="wse:InvalidExpirationTime")
    return min(end, now + LONGEST)


async def _reference(call: Call, element: Element) -> bytes:
    reference = etree.tostring(element, with_tail=False)
    if len(reference) > _LARGEST_REFERENCE:
        raise Fault(f"an endpoint reference may have {_LARGEST_REFERENCE:,} bytes", code="wse:InvalidMessage")
    try:
        await call.notifier.sinks.resolve(text_of(child(element, "Address")))
    except (Refused, Unreachable) as error:
        raise Fault(str(error), code="wse:EventSourceUnableToProcess") from None
    return reference


def _own_subscription(call: Call, store: ActivityStore) -> Subscription:
    name = text_of(child(call.message.header, "Identifier")) or text_of(child(call.message.request, "Identifier"))
    subscription = store.subscription(name, time.time())
    if not subscription or subscription.account != call.account.id:
        advice = "you have no such subscription; send its manager's Identifier in the header"
        raise Fault(advice, code="wsa:DestinationUnreachable")
    return subscription

"""The bulk operations, which answer for each activity separately, and the two operations of the Management port."""

import asyncio
from typing import Final

from jdl import urls
from muster.bes import ActivityState
from muster.bes.soap import Element, add, children, local_name, parse, tag
from muster_portal.bes.calls import Call
from muster_portal.bes.messages import (
    Fault,
    activity_of,
    add_copy,
    add_status,
    invalid,
    not_authorized,
    unknown_activity,
)
from muster_portal.bes.states import ReportedState
from muster_portal.bes.store import EVERYONE, ActivityStore

MOST_IN_A_CALL: Final = 1000
_MOST_BYTES = 16 << 20


async def get_activity_statuses(call: Call) -> None:
    answers = _answers(call)
    states = await call.activities.states(call.account, [uri for uri, _ in answers])
    for uri, answer in answers:
        if uri in states:
            add_status(answer, states[uri])
        else:
            unknown_activity().add_to(answer, "bes:Fault")


async def terminate_activities(call: Call) -> None:
    answers = _answers(call)
    states = await call.activities.states(call.account, [uri for uri, _ in answers])
    # The job of an activity that has ended may be running again, and is no longer the activity's to end.
    if underway := [uri for uri, reported in states.items() if not reported.state.ended]:
        await call.activities.portal.call(call.account, lambda client: client.cancel(underway))
        states = await call.activities.states(call.account, list(states))
    for uri, answer in answers:
        fault = _termination_fault(states.get(uri))
        add(answer, f"bes:{call.termination_flag}", "false" if fault else "true")
        if fault:
            fault.add_to(answer, "bes:Fault")


def _termination_fault(reported: ReportedState | None) -> Fault | None:
    if not reported:
        return unknown_activity()
    if reported.state is ActivityState.CANCELLED:
        return None
    if reported.state.ended:
        return Fault(f"it is {reported.state} already", "CantApplyOperationToCurrentStateFault", reported=reported)
    return Fault("it is being cancelled", "OperationWillBeAppliedEventuallyFault", reported=reported)


async def get_activity_documents(call: Call) -> None:
    room = _MOST_BYTES

    def fetch(store: ActivityStore, uri: str) -> bytes | Fault:
        nonlocal room
        if room <= 0:
            return invalid("the reply is full; ask for this document in another call")
        document = store.document(call.account.id, uri)
        room -= len(document or b"")
        return document or unknown_activity()

    def fill() -> None:
        for (_, answer), document in zip(answers, documents, strict=True):
            if isinstance(document, Fault):
                document.add_to(answer, "bes:Fault")
            else:  # JSDL's type, under an element of BES's.
                answer.append(definition := parse(document))
                definition.tag = tag("bes:JobDefinition")
                _hide_secrets(definition)

    answers = _answers(call)
    documents = await call.activities.store(lambda store: [fetch(store, uri) for uri, _ in answers])
    await asyncio.to_thread(fill)


def _hide_secrets(definition: Element) -> None:
    for element in definition.iter():
        if text := element.text:
            if local_name(element) == "URI":
                element.text = text.replace(text.strip(), urls.redacted(text.strip()))
            else:
                element.text = (urls.without_paths if element.get("name") == "notify" else urls.scrubbed)(text)


def _answers(call: Call) -> list[tuple[str, Element]]:
    """For each activity named, its uri and a `Response` that echoes its identifier."""
    identifiers = children(call.message.request, "ActivityIdentifier")
    if len(identifiers) > MOST_IN_A_CALL:
        raise invalid(f"a call may name {MOST_IN_A_CALL:,} activities at most; split it", "ActivityIdentifier")
    answers = []
    for identifier in identifiers:
        answer = add(call.response, "bes:Response")
        echo = add(answer, "bes:ActivityIdentifier")
        for part in identifier:
            add_copy(echo, part)
        if not len(echo):
            add(echo, "wsa:Address", call.activities.endpoint)
        answers.append((activity_of(identifier), answer))
    return answers


async def stop_accepting(call: Call) -> None:
    whose = EVERYONE if call.account.admin else call.account.id
    await call.activities.store(lambda store: store.set_stopped(whose, True))


async def start_accepting(call: Call) -> None:
    def start(store: ActivityStore) -> None:
        if call.account.admin:
            store.set_stopped(EVERYONE, False)
        elif store.stopped(EVERYONE):
            raise not_authorized("an administrator has stopped this endpoint, and only one can start it")
        store.set_stopped(call.account.id, False)

    await call.activities.store(start)

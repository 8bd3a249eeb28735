"""The table of operations, from which requests are dispatched and the WSDL is written."""

from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple

from muster.bes.soap import NAMESPACES
from muster_portal.bes import attributes, creation, eventing, factory, outputs
from muster_portal.bes.calls import Call


class Port(NamedTuple):
    name: str
    prefix: str
    operations: dict[str, Callable[[Call], Awaitable[None]]]

    def action(self, message: str) -> str:
        port = "" if self is EVENTING else f"/{self.name}PortType"
        return f"{NAMESPACES[self.prefix]}{port}/{message}"


FACTORY: Final = Port(
    "BESFactory",
    "bes",
    {
        "CreateActivity": creation.create_activity,
        "GetActivityStatuses": factory.get_activity_statuses,
        "TerminateActivities": factory.terminate_activities,
        "GetActivityDocuments": factory.get_activity_documents,
        "GetFactoryAttributesDocument": attributes.get_factory_attributes,
    },
)
MANAGEMENT: Final = Port(
    "BESManagement",
    "management",
    {"StopAcceptingNewActivities": factory.stop_accepting, "StartAcceptingNewActivities": factory.start_accepting},
)
EVENTING: Final = Port(
    "Eventing",
    "wse",
    {
        "Subscribe": eventing.subscribe,
        "Renew": eventing.renew,
        "GetStatus": eventing.get_status,
        "Unsubscribe": eventing.unsubscribe,
    },
)
OUTPUTS: Final = Port("Outputs", "m", {"ListOutputs": outputs.list_outputs, "ReadOutputs": outputs.read_outputs})
PORTS: Final = {operation: port for port in (FACTORY, MANAGEMENT, EVENTING, OUTPUTS) for operation in port.operations}

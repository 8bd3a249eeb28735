"""What an endpoint says of its activities and of itself, as plain values."""

import copy
import math
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from lxml import etree

from muster.bes.soap import Element, Malformed, add, child, children, descendant, local_name, parse, tag, text_of

KEEPS_OUTPUTS = "urn:muster:bes/Outputs"
"""The extension of an endpoint that has `m:ListOutputs`, `m:ReadOutputs` and `m:Umask`."""


@dataclass(frozen=True)
class Activity:
    """An endpoint reference, which only its endpoint understands. `Activity.parse(str(activity))` gives it back."""

    xml: str

    @classmethod
    def of(cls, reference: Element) -> Self:
        root = etree.Element(tag("wsa:EndpointReference"))
        root.extend(copy.deepcopy(each) for each in reference)
        for each in root:
            each.tail = None
        return cls(etree.tostring(root, encoding="unicode").replace("\n", "&#10;"))

    @classmethod
    def parse(cls, text: str) -> Self:
        root = parse(text.encode(errors="replace"))
        if child(root, "Address") is None:
            raise Malformed("this is not the identifier of an activity: it has no Address")
        return cls.of(root)

    def __str__(self) -> str:
        return self.xml

    @property
    def key(self) -> tuple[str, ...]:
        """What identifies the activity, however an endpoint lays out the reference when it echoes it."""
        root = parse(self.xml.encode())
        return text_of(child(root, "Address")), text_of(child(root, "ReferenceParameters", "ReferenceProperties"))

    def add_to(self, parent: Element) -> None:
        add(parent, "bes:ActivityIdentifier").extend(parse(self.xml.encode()))


class ActivityState(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    CANCELLED = "Cancelled"
    FAILED = "Failed"
    FINISHED = "Finished"

    @property
    def ended(self) -> bool:
        return self not in (ActivityState.PENDING, ActivityState.RUNNING)


_STATES = {state.lower(): state for state in ActivityState} | dict.fromkeys(
    ("terminated", "canceled"), ActivityState.CANCELLED
)


@dataclass(frozen=True)
class ActivityStatus:
    state: ActivityState
    exit_code: int | None = None
    """BES has no place for an exit code or a reason, but some endpoints add them."""
    reason: str = ""

    @classmethod
    def of(cls, response: Element) -> Self:
        status = descendant(response, "ActivityStatus")
        name = "" if status is None else _find_text(status, "state") or text_of(status)
        if status is None or name.lower() not in _STATES:
            raise Malformed(f'"{name[:50]}" is not a state of BES')
        code = _find_text(response, "exitcode")
        exit_code = int(code) if re.fullmatch(r"-?[0-9]{1,10}", code) else None
        return cls(_STATES[name.lower()], exit_code, _find_text(response, "reason", "faultstring")[:2000])


def _find_text(parent: Element, *names: str) -> str:
    """The first attribute or element with such a name, in any namespace and case."""
    for element in parent.iter():
        for name, value in (*element.items(), (element.tag, None)):
            if str(name).rpartition("}")[2].lower() in names:
                return text_of(element) if value is None else str(value).strip()
    return ""


@dataclass(frozen=True)
class Resource:
    """Zero and empty mean not stated."""

    name: str = ""
    system: str = ""
    architecture: str = ""
    cpus: int = 0
    memory: int = 0
    """In bytes."""

    @classmethod
    def of(cls, element: Element | None) -> Self:
        names = ("ResourceName", "OperatingSystemName", "CPUArchitectureName")
        name, system, architecture = (text_of(descendant(element, each)) for each in names)
        cpus, memory = (_amount(descendant(element, each)) for each in ("CPUCount", "PhysicalMemory"))
        return cls(name, system, architecture, cpus, memory)


@dataclass(frozen=True)
class FactoryAttributes:
    accepting: bool
    name: str
    manager: str
    """The URI of the kind of batch system behind it."""
    extensions: tuple[str, ...]
    total_activities: int
    activities: tuple[Activity, ...]
    itself: Resource
    resources: tuple[Resource, ...]

    @classmethod
    def of(cls, response: Element) -> Self:
        found = descendant(response, "IsAcceptingNewActivities")
        if found is None or (document := found.getparent()) is None:
            raise Malformed(f"its {local_name(response)} does not say whether it accepts activities")
        return cls(
            is_true(found),
            text_of(child(document, "CommonName")),
            text_of(child(document, "LocalResourceManagerType")),
            tuple(map(text_of, children(document, "BESExtension"))),
            _amount(child(document, "TotalNumberOfActivities")),
            tuple(map(Activity.of, children(document, "ActivityReference"))),
            Resource.of(child(document, "BasicResourceAttributesDocument")),
            tuple(map(Resource.of, children(document, "ContainedResource"))),
        )

    @property
    def keeps_outputs(self) -> bool:
        return KEEPS_OUTPUTS in self.extensions

    @property
    def is_windows(self) -> bool:
        return any(each.system.lower().startswith("win") for each in (self.itself, *self.resources))

    @property
    def is_muster(self) -> bool:
        return any(each.startswith("urn:muster") for each in (self.manager, *self.extensions))

    @property
    def idempotent(self) -> bool:
        """The endpoint says that a repeated creation gives the first one's activity."""
        return any("idempotent" in each.lower() for each in self.extensions)


def is_true(element: Element | None) -> bool:
    return text_of(element).lower() in ("true", "1")


def _amount(element: Element | None) -> int:
    try:
        number = float(text_of(element))
    except ValueError:
        return 0
    return int(min(max(number, 0), 2**62)) if math.isfinite(number) else 0

"""A request as it was received, and the parts that replies and notices are made of."""

import copy
import re
import uuid
from dataclasses import dataclass
from typing import Final, Self

from lxml import etree

from muster.bes import soap
from muster.bes.soap import Element, add, child, local_name, text_of
from muster_portal.bes.states import ReportedState

NAMESPACES: Final = {
    **{prefix: soap.NAMESPACES[prefix] for prefix in ("soap", "wsa", "bes", "wse", "management", "jsdl", "m")},
    "xsi": "http://www.w3.org/2001/XMLSchema-instance",
}
"""Every message declares them all, since fault codes and `xsi:type` use their prefixes in text."""

_UNDERSTOOD = {
    *("Security", "Via", "Identifier", "Activity", "IdempotentActivityID"),
    *("To", "From", "Action", "MessageID", "RelatesTo", "ReplyTo", "FaultTo"),
}
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Fault(Exception):
    """A refusal. `kind` is one of the faults that BES defines, and `code` is for those that it does not."""

    def __init__(
        self,
        message: str,
        kind: str = "",
        *,
        code: str = "soap:Client",
        naming: tuple[str, ...] = (),
        reported: ReportedState | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.code, self.naming, self.reported = kind, code, naming, reported

    def add_to(self, parent: Element, name: str) -> None:
        fault, message = add(parent, name), printable(str(self))
        add(fault, "faultcode", self.code)
        add(fault, "faultstring", message)
        if not self.kind:
            return
        detail = add(fault, "detail")
        entry = add(detail, f"bes:{self.kind}")
        if self.reported:
            add_status(entry, self.reported)
        for each in self.naming:
            add(entry, "bes:Feature" if self.kind == "UnsupportedFeatureFault" else "bes:InvalidElement", each)
        if not self.kind.startswith(("Not", "Unsupported")):  # The others have no place for it.
            add(entry, "bes:Message", message)
        if self.kind == "InvalidActivityIdentifierFault":  # Half of the clients know it by this name.
            add(add(detail, "bes:UnknownActivityIdentifierFault"), "bes:Message", message)


def invalid(message: str, *elements: str) -> Fault:
    return Fault(message, "InvalidRequestMessageFault", naming=elements)


def unsupported(message: str, *features: str) -> Fault:
    return Fault(message, "UnsupportedFeatureFault", naming=features)


def not_authorized(message: str) -> Fault:
    return Fault(message, "NotAuthorizedFault")


def unknown_activity() -> Fault:
    return Fault("you have no such activity at this endpoint", "InvalidActivityIdentifierFault")


@dataclass(frozen=True)
class Message:
    header: Element | None
    request: Element

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            message = cls(*soap.open_envelope(data))
        except soap.Malformed as error:
            raise invalid(str(error)) from None
        if message.request.getroottree().getroot().tag != soap.tag("soap:Envelope"):
            raise Fault("this endpoint speaks SOAP 1.1 only", code="soap:VersionMismatch")
        return message

    @property
    def operation(self) -> str:
        """Clients' actions cannot be relied on, so only the body counts."""
        return local_name(self.request)

    @property
    def id(self) -> str:
        return text_of(child(self.header, "MessageID"))

    def check_header(self) -> None:
        for entry in () if self.header is None else self.header:
            name = local_name(entry)
            if entry.get(soap.tag("soap:mustUnderstand")) in ("1", "true") and name not in _UNDERSTOOD:
                raise Fault(f"the header {name} is not understood; leave it out", code="soap:MustUnderstand")
            if name in ("ReplyTo", "FaultTo") and not text_of(child(entry, "Address")).endswith("/anonymous"):
                advice = f"replies come on the request's own connection; leave {name} out, or make it anonymous"
                raise Fault(advice, code="wsa:OnlyAnonymousAddressSupported")

    def address_reply(self, header: Element, action: str) -> None:
        """Address the reply in the request's version of WS-Addressing, if it used any."""
        used = child(self.header, "MessageID", "Action")
        if used is not None:
            address(header, action, etree.QName(used).namespace or NAMESPACES["wsa"], self.id)


def envelope() -> tuple[Element, Element, Element]:
    return soap.envelope(NAMESPACES)


def address(header: Element, action: str, namespace: str = NAMESPACES["wsa"], relates_to: str = "") -> None:
    for name, text in (("Action", action), ("MessageID", uuid.uuid4().urn), ("RelatesTo", relates_to)):
        if text:
            etree.SubElement(header, f"{{{namespace}}}{name}").text = text


def add_copy(parent: Element, element: Element) -> Element:
    parent.append(duplicate := copy.deepcopy(element))
    duplicate.tail = None
    return duplicate


def add_reference(parent: Element, name: str, endpoint: str, parameter: str, value: str) -> None:
    reference = add(parent, name)
    add(reference, "wsa:Address", endpoint)
    add(add(reference, "wsa:ReferenceParameters"), parameter, value)


def add_activity(parent: Element, endpoint: str, uri: str, name: str = "bes:ActivityIdentifier") -> None:
    add_reference(parent, name, endpoint, "m:Activity", uri)


def activity_of(identifier: Element) -> str:
    """The job's uri. Some clients rename the parameter that holds it."""
    parameters = child(identifier, "ReferenceParameters", "ReferenceProperties")
    return text_of(child(parameters, "Activity")) or text_of(parameters)


def add_status(parent: Element, reported: ReportedState) -> None:
    status = add(parent, "bes:ActivityStatus", state=reported.state)
    if reported.sub_state:
        add(status, "m:State", reported.sub_state)
    if reported.reason:
        add(status, "m:Reason", printable(reported.reason))
    if reported.exit_code is not None:
        add(status, "m:ExitCode", reported.exit_code)


def printable(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)

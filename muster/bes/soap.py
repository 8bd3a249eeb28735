"""SOAP 1.1 as BES uses it. Elements are written in their namespaces, but found by their local names alone."""

from collections.abc import Iterable, Mapping
from typing import Final

from lxml import etree

from muster.errors import MusterError, NotAuthorized, Refused, UnknownJob

Element = etree._Element

NAMESPACES: Final = {
    "soap": "http://schemas.xmlsoap.org/soap/envelope/",
    "wsa": "http://www.w3.org/2005/08/addressing",
    "wsse": "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd",
    "wse": "http://schemas.xmlsoap.org/ws/2004/08/eventing",
    "bes": "http://schemas.ggf.org/bes/2006/08/bes-factory",
    "management": "http://schemas.ggf.org/bes/2006/08/bes-management",
    "extensions": "http://schemas.ggf.org/bes/2006/08/bes-extensions",
    "hpcp": "http://schemas.ogf.org/hpcp/2007/01/bp",
    "jsdl": "http://schemas.ggf.org/jsdl/2005/11/jsdl",
    "m": "urn:muster:bes",
}
PASSWORD_TEXT: Final = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-username-token-profile-1.0#PasswordText"
LARGEST_MESSAGE: Final = 32 << 20


class Malformed(MusterError):
    """A message is not the XML that it should be."""


class Fault(Refused):
    """An endpoint's refusal. `kind` is the name of the standard fault, or empty."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind

    @property
    def deferred(self) -> bool:
        """The request was accepted, and will take effect later."""
        return self.kind == "OperationWillBeAppliedEventuallyFault"


class UnknownActivity(Fault, UnknownJob):
    """The endpoint does not know the activity, or no longer does."""


class CredentialsRefused(Fault, NotAuthorized):
    """The endpoint does not accept our credentials."""


class TransientFault(Fault):
    """The endpoint's own trouble. The request may have taken effect, and may succeed later."""


_UNKNOWN = {"UnknownActivityIdentifierFault", "InvalidActivityIdentifierFault"}
_CREDENTIALS_REFUSED = {"NotAuthorizedFault", "FailedAuthentication", "InvalidSecurity", "InvalidSecurityToken"}
_FINAL = {
    "NotAcceptingNewActivitiesFault",
    "UnsupportedFeatureFault",
    "InvalidRequestMessageFault",
    "CantApplyOperationToCurrentStateFault",
    "OperationWillBeAppliedEventuallyFault",
}


def tag(name: str) -> str:
    """lxml's form of `prefix:name`. A name with no prefix has no namespace."""
    prefix, _, local = name.rpartition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}" if prefix else local


def add(parent: Element, name: str, text: object = None, **attributes: str) -> Element:
    element = etree.SubElement(parent, tag(name), attributes)
    element.text = None if text is None else str(text)
    return element


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def children(parent: Element | None, *names: str) -> list[Element]:
    return [] if parent is None else [each for each in parent if local_name(each) in names]


def child(parent: Element | None, *names: str) -> Element | None:
    return next(iter(children(parent, *names)), None)


def descendant(parent: Element | None, *names: str) -> Element | None:
    return None if parent is None else next((each for each in parent.iter() if local_name(each) in names), None)


def text_of(element: Element | None) -> str:
    """All the text within it, on one line."""
    return "" if element is None else " ".join(" ".join(map(str, element.itertext())).split())


def parse(data: bytes) -> Element:
    """No entity is expanded and nothing is fetched."""
    if len(data) > LARGEST_MESSAGE:
        raise Malformed(f"a message may have {LARGEST_MESSAGE >> 20} MB at most")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise Malformed(f"this is not well-formed XML: {error.msg}") from None
    if root.getroottree().docinfo.internalDTD is not None:
        raise Malformed("a SOAP message cannot have a DOCTYPE")
    return root


def envelope(namespaces: Mapping[str, str]) -> tuple[Element, Element, Element]:
    """An empty message that declares these prefixes, its header and its body."""
    root = etree.Element(tag("soap:Envelope"), nsmap=namespaces)
    return root, add(root, "soap:Header"), add(root, "soap:Body")


def serialised(root: Element) -> bytes:
    return etree.tostring(root, encoding="utf-8", xml_declaration=True)


def open_envelope(data: bytes) -> tuple[Element | None, Element]:
    """A message's header, and the element in its body."""
    root = parse(data)
    body = child(root, "Body")
    if local_name(root) != "Envelope" or body is None or not len(body):
        raise Malformed("this is not a SOAP envelope with an element in its body")
    return child(root, "Header"), body[0]


def add_via(header: Element, via: Iterable[str]) -> None:
    element = etree.SubElement(header, tag("m:Via"), nsmap={"m": NAMESPACES["m"]})
    for scheduler in via:
        add(element, "m:Scheduler", scheduler)


def read_via(header: Element | None) -> tuple[str, ...]:
    found = () if header is None else header.iterfind("m:Via/m:Scheduler", NAMESPACES)
    return tuple(filter(None, map(text_of, found)))


def read_fault(fault: Element) -> Fault:
    """Some endpoints name the standard fault in the detail, some in the code, and some send it bare."""
    code = text_of(child(fault, "faultcode", "Code")).rpartition(":")[2]
    named = [*map(local_name, fault.iter()), code]
    kind = next((name for name in named if name in _UNKNOWN | _CREDENTIALS_REFUSED | _FINAL), "")
    said = text_of(child(fault, "faultstring", "Reason"))
    detail = text_of(child(fault, "detail", "Detail")) if said else text_of(fault)
    if said and (detail in said or said in detail):
        detail = ""
    message = ": ".join(filter(None, (said, detail)))[:2000] or kind or "an unnamed fault"
    if kind in _UNKNOWN:
        return UnknownActivity(message, kind)
    if kind in _CREDENTIALS_REFUSED:
        return CredentialsRefused(message, kind)
    return TransientFault(message) if not kind and code.startswith(("Server", "Receiver")) else Fault(message, kind)

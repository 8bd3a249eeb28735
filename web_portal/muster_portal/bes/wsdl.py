"""The WSDL, in one piece so that a client needs nothing else. What BES leaves to other schemas is left open."""

from lxml import etree

from muster.bes.soap import Element, serialised
from muster_portal.bes import messages
from muster_portal.bes.operations import FACTORY, MANAGEMENT, Port

_NAMESPACES = {
    **messages.NAMESPACES,
    "wsdl": "http://schemas.xmlsoap.org/wsdl/",
    "binding": "http://schemas.xmlsoap.org/wsdl/soap/",
    "xs": "http://www.w3.org/2001/XMLSchema",
}
_IDENTIFIER = "ActivityIdentifier=wsa:Reference"
_ANSWER = f"{_IDENTIFIER} {{}} Fault=soap:Fault? +"

# For each name, its content in order: `Name=type`, or `prefix:Name` for an element that is declared by itself.
# "?" marks what is optional and "*" what may repeat; "+" is any foreign elements, and "++" any at all.
_TYPES = {
    "wsa:Reference": "Address=xs:anyURI ReferenceParameters=wsa:Open? Metadata=wsa:Open? +",
    "wsa:Open": "++",
    "soap:Fault": "faultcode=xs:QName faultstring=xs:string detail=wsa:Open?",
    "jsdl:Definition": "++ @id=xs:ID?",
    "bes:Status": "+ @state=xs:string",
    "bes:StatusAnswer": _ANSWER.format("ActivityStatus=bes:Status?"),
    "bes:TerminationAnswer": _ANSWER.format("Terminated=xs:boolean"),
    "bes:DocumentAnswer": _ANSWER.format("JobDefinition=jsdl:Definition?"),
    "bes:Document": "jsdl:JobDefinition +",
    "bes:BasicResourceAttributesDocumentType": """ResourceName=xs:string? OperatingSystem=wsa:Open?
        CPUArchitecture=wsa:Open? CPUCount=xs:double? PhysicalMemory=xs:double?""",
    "bes:Attributes": """BasicResourceAttributesDocument=bes:BasicResourceAttributesDocumentType
        IsAcceptingNewActivities=xs:boolean CommonName=xs:string TotalNumberOfActivities=xs:long
        ActivityReference=wsa:Reference* TotalNumberOfContainedResources=xs:long
        ContainedResource=bes:BasicResourceAttributesDocumentType* NamingProfile=xs:anyURI* BESExtension=xs:anyURI*
        LocalResourceManagerType=xs:anyURI""",
}
_FAULTS = {
    "bes:NotAuthorizedFault": "+",
    "bes:InvalidRequestMessageFault": "InvalidElement=xs:string* Message=xs:string",
    "bes:NotAcceptingNewActivitiesFault": "+",
    "bes:UnsupportedFeatureFault": "Feature=xs:string*",
}
_ELEMENTS = {
    **_FAULTS,
    "jsdl:JobDefinition": _TYPES["jsdl:Definition"],
    "bes:CreateActivity": "ActivityDocument=bes:Document +",
    "bes:CreateActivityResponse": f"{_IDENTIFIER} +",
    "bes:GetActivityStatuses": f"{_IDENTIFIER}*",
    "bes:GetActivityStatusesResponse": "Response=bes:StatusAnswer* +",
    "bes:TerminateActivities": f"{_IDENTIFIER}*",
    "bes:TerminateActivitiesResponse": "Response=bes:TerminationAnswer* +",
    "bes:GetActivityDocuments": f"{_IDENTIFIER}*",
    "bes:GetActivityDocumentsResponse": "Response=bes:DocumentAnswer* +",
    "bes:GetFactoryAttributesDocument": "+",
    "bes:GetFactoryAttributesDocumentResponse": "FactoryResourceAttributesDocument=bes:Attributes +",
    **{f"management:{operation}{end}": "+" for operation in MANAGEMENT.operations for end in ("", "Response")},
}


def wsdl(endpoint: str) -> bytes:
    root = etree.Element(_tag("wsdl:definitions"), name="Muster", targetNamespace=_NAMESPACES["bes"], nsmap=_NAMESPACES)
    _add_schemas(_add(root, "wsdl:types"))
    for element in _ELEMENTS:
        if not element.startswith("jsdl:"):
            message = _add(root, "wsdl:message", name=element.partition(":")[2])
            _add(message, "wsdl:part", name="Detail" if element in _FAULTS else "parameters", element=element)
    for describe in (_add_port_type, _add_binding):
        for port in (FACTORY, MANAGEMENT):
            describe(root, port)
    service = _add(root, "wsdl:service", name="Muster")
    for port in (FACTORY, MANAGEMENT):
        entry = _add(service, "wsdl:port", name=f"{port.name}Port", binding=f"bes:{port.name}Binding")
        _add(entry, "binding:address", location=endpoint)
    etree.indent(root)
    return serialised(root)


def _add_schemas(types: Element) -> None:
    prefixes = ("wsa", "soap", "jsdl", "bes", "management")
    schemas = {prefix: _add(types, "xs:schema", targetNamespace=_NAMESPACES[prefix]) for prefix in prefixes}
    for place, (prefix, schema) in enumerate(schemas.items()):
        schema.set("elementFormDefault", "unqualified" if prefix == "soap" else "qualified")
        for earlier in prefixes[:place]:
            _add(schema, "xs:import", namespace=_NAMESPACES[earlier])
    for name, content in _TYPES.items():
        prefix, _, local = name.partition(":")
        _fill(_add(schemas[prefix], "xs:complexType", name=local), content)
    for name, content in _ELEMENTS.items():
        prefix, _, local = name.partition(":")
        _fill(_add(_add(schemas[prefix], "xs:element", name=local), "xs:complexType"), content)


def _fill(kind: Element, content: str) -> None:
    sequence = _add(kind, "xs:sequence")
    counts = {"?": {"minOccurs": "0"}, "*": {"minOccurs": "0", "maxOccurs": "unbounded"}}
    for part in content.split():
        name, _, of_type = part.rstrip("?*").partition("=")
        if name.startswith("+"):
            _add(
                sequence,
                "xs:any",
                namespace="##other" if name == "+" else "##any",
                processContents="lax",
                **counts["*"],
            )
        elif name.startswith("@"):
            _add(kind, "xs:attribute", name=name[1:], type=of_type, use="optional" if "?" in part else "required")
        elif of_type:
            _add(sequence, "xs:element", name=name, type=of_type, **counts.get(part[-1], {}))
        else:
            _add(sequence, "xs:element", ref=name)


def _faults(operation: str) -> list[str]:
    names = [name.partition(":")[2] for name in _FAULTS]
    return names if operation == "CreateActivity" else names[:2]


def _add_port_type(root: Element, port: Port) -> None:
    port_type = _add(root, "wsdl:portType", name=f"{port.name}PortType")
    for name in port.operations:
        operation = _add(port_type, "wsdl:operation", name=name)
        _add(operation, "wsdl:input", message=f"bes:{name}")
        _add(operation, "wsdl:output", message=f"bes:{name}Response")
        for fault in _faults(name):
            _add(operation, "wsdl:fault", name=fault, message=f"bes:{fault}")


def _add_binding(root: Element, port: Port) -> None:
    binding = _add(root, "wsdl:binding", name=f"{port.name}Binding", type=f"bes:{port.name}PortType")
    _add(binding, "binding:binding", style="document", transport="http://schemas.xmlsoap.org/soap/http")
    for name in port.operations:
        operation = _add(binding, "wsdl:operation", name=name)
        _add(operation, "binding:operation", soapAction=port.action(name))
        for direction in ("wsdl:input", "wsdl:output"):
            _add(_add(operation, direction), "binding:body", use="literal")
        for fault in _faults(name):
            _add(_add(operation, "wsdl:fault", name=fault), "binding:fault", name=fault, use="literal")


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{_NAMESPACES[prefix]}}}{local}"


def _add(parent: Element, tag: str, /, **attributes: str) -> Element:
    return etree.SubElement(parent, _tag(tag), attributes)

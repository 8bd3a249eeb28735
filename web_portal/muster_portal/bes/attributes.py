"""GetFactoryAttributesDocument: the caller's sites and activities, as far as a BasicFilter asks for them."""

from typing import Final

from jdl import ClassAd
from jdl.jsdl.names import ARCHITECTURES, MEGABYTE, SYSTEMS
from muster.bes import Resource
from muster.bes.activities import KEEPS_OUTPUTS
from muster.bes.soap import NAMESPACES, Element, add, child, local_name, text_of
from muster_portal.bes import messages
from muster_portal.bes.calls import Call

MOST_LISTED: Final = 10_000

_EXTENSIONS = (
    f"{NAMESPACES['hpcp']}/BasicFilter",
    f"{NAMESPACES['extensions']}/IdempotentActivityID",
    f"{NAMESPACES['extensions']}/SupportsSubscriptions",
    NAMESPACES["wse"],
    KEEPS_OUTPUTS,
)


async def get_factory_attributes(call: Call) -> None:
    owner, wanted = call.account.id, _wanted(call.message.request)
    most = MOST_LISTED if wanted["ActivityReferences"] else 0
    stopped, count, uris = await call.activities.store(
        lambda store: (store.stopped(owner), store.count(owner), store.latest(owner, most))
    )
    sites = await call.activities.portal.call(
        call.account, lambda client: [_resource(site, ad) for site, ad in client.resources().items()]
    )
    document = add(call.response, "bes:FactoryResourceAttributesDocument")
    _describe(add(document, "bes:BasicResourceAttributesDocument"), _together(sites))
    add(document, "bes:IsAcceptingNewActivities", str(not stopped).lower())
    add(document, "bes:CommonName", "Muster")
    add(document, "bes:TotalNumberOfActivities", count)
    for uri in reversed(uris):
        messages.add_activity(document, call.activities.endpoint, uri, "bes:ActivityReference")
    add(document, "bes:TotalNumberOfContainedResources", len(sites))
    for site in sites if wanted["ContainedResources"] else ():
        contained = add(document, "bes:ContainedResource")
        contained.set(f"{{{messages.NAMESPACES['xsi']}}}type", "bes:BasicResourceAttributesDocumentType")
        _describe(contained, site)
    add(document, "bes:NamingProfile", "http://schemas.ggf.org/bes/2006/08/bes/naming/BasicWSAddressing")
    for extension in _EXTENSIONS:
        add(document, "bes:BESExtension", extension)
    add(document, "bes:LocalResourceManagerType", NAMESPACES["m"])


def _wanted(request: Element) -> dict[str, bool]:
    wanted = {"ActivityReferences": True, "ContainedResources": True}
    basic = child(request, "BasicFilter")
    for choice in () if basic is None else basic:
        name, value = local_name(choice), text_of(choice).lower()
        if name not in wanted or value not in ("true", "false", "1", "0"):
            raise messages.invalid(f"a BasicFilter has {' and '.join(wanted)}, each true or false", name)
        wanted[name] = value in ("true", "1")
    return wanted


def _resource(name: str, ad: ClassAd) -> Resource:
    def amount(attribute: str) -> int:
        return int(value) if isinstance(value := ad.evaluate(attribute), int | float) else 0

    def in_jsdl(attribute: str, names: dict[str, tuple[str, ...]]) -> str:
        value = str(ad.evaluate(attribute)).upper()
        return next((name for name, spellings in names.items() if value in spellings), "")

    system, architecture = in_jsdl("OpSys", {**SYSTEMS}), in_jsdl("Arch", {**ARCHITECTURES})
    return Resource(name, system, architecture, amount("TotalCPUs"), amount("Memory") * MEGABYTE)


def _together(sites: list[Resource]) -> Resource:
    def common(values: set[str]) -> str:
        return values.pop() if len(values) == 1 else ""

    system, architecture = common({site.system for site in sites}), common({site.architecture for site in sites})
    return Resource("", system, architecture, sum(site.cpus for site in sites))


def _describe(element: Element, resource: Resource) -> None:
    if resource.name:
        add(element, "bes:ResourceName", messages.printable(resource.name))
    if resource.system:
        kind = add(add(element, "bes:OperatingSystem"), "jsdl:OperatingSystemType")
        add(kind, "jsdl:OperatingSystemName", resource.system)
    if resource.architecture:
        add(add(element, "bes:CPUArchitecture"), "jsdl:CPUArchitectureName", resource.architecture)
    if resource.cpus:
        add(element, "bes:CPUCount", resource.cpus)
    if resource.memory:
        add(element, "bes:PhysicalMemory", resource.memory)

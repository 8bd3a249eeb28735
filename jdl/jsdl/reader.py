"""Reads a JSDL document: finds its job, expands its sweeps, and warns of all that was not read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Final

from lxml import etree

from jdl.document import Document, Setting
from jdl.errors import Source, quoted, suggestion
from jdl.groups import Sweep, stated_jobs
from jdl.jsdl.draft import Note, located
from jdl.jsdl.job import read_description
from jdl.jsdl.names import NAMESPACES
from jdl.jsdl.sweeps import SweepReader
from jdl.jsdl.tree import Node, parse
from jdl.reading import Reading

MAX_WARNINGS: Final = 200

_CRITICAL = ("Argument", "Environment", "Input", "WorkingDirectory", "DataStaging", "Source", "Target", "URI")
"""If one of these is misspelt, the job would give another result, or lose it."""
_ESSENTIAL = {"datastaging", "sweep", "assignment", "argument", "environment", "source", "target", "documentnode"}
_NOT_HONOURED = {
    *("filesizelimit", "coredumplimit", "datasegmentlimit", "lockedmemorylimit", "opendescriptorslimit"),
    *("pipesizelimit", "stacksizelimit", "cputimelimit", "processcountlimit", "virtualmemorylimit"),
    *("threadcountlimit", "username", "groupname", "operatingsystemversion", "diskspace"),
    *("individualcpuspeed", "individualcputime", "individualnetworkbandwidth", "individualvirtualmemory"),
    *("individualdiskspace", "totalcputime", "totalvirtualmemory", "totaldiskspace", "credential"),
    *("wallclocktime", "totalwalltime"),
}
_FOR_VALIDATORS = {"schemalocation", "nonamespaceschemalocation", "nil", "lang"}


def read_jsdl(text: str, file: str = "<string>", setting: Setting | None = None) -> Document:
    """Read a job or a sweep. The files that it names are not looked at."""
    source = Source(text.removeprefix("\ufeff"), file)
    notes: list[Note] = []
    definition = _definition(parse(source), notes)
    if not (description := definition.one("JobDescription")):
        raise definition.error("this JobDefinition has no JobDescription; add one that names a program")
    definition.attribute("id")
    body: Reading | Sweep[Reading]
    if sweeps := description.all("Sweep") + definition.all("Sweep"):
        # Some tools put them within the description, where a Match could find them.
        description.children = [child for child in description.children if child.name.lower() != "sweep"]
        definition.children = list(dict.fromkeys(definition.children + sweeps))
        runs = SweepReader(definition, description, notes).runs(sweeps)
        body = Sweep(tuple(runs), description.part("JobIdentification").part("JobName").text)
    else:
        body = read_description(description)
    own = located(chain(notes, islice(_unread(definition), MAX_WARNINGS + 1)), source)
    warnings = _in_order(chain(own, *(job.warnings for job in stated_jobs(body))), file)
    return Document("jsdl", replace(body, warnings=warnings) if isinstance(body, Reading) else body, warnings)


def read_jsdl_element(element: etree._Element, file: str = "<string>") -> Document:
    """Read a `JobDefinition`, or an element that holds one. Lines and columns count from its start tag."""
    return read_jsdl(etree.tostring(element, encoding="unicode", with_tail=False), file)


def _definition(root: Node, notes: list[Note]) -> Node:
    if root.name.lower() == "jobdescription":
        return Node("JobDefinition", root.namespace, "", root.source, root.offset, children=[root])
    found = [node for node in root.descendants() if node.name.lower() == "jobdefinition"]
    if not found:
        raise root.error(f"this XML is not JSDL: {quoted(root.name)} neither is nor holds a JobDefinition")
    if found[1:]:
        raise found[1].error("this is a second JobDefinition; put each in a file of its own, or use a Sweep")
    if any(len(node.children) > 1 for node in root.descendants() if node.offset < found[0].offset):
        notes.append((root.offset, f"of this {quoted(root.name)} only the JobDefinition is read"))
    if found[0].children and found[0].namespace and "jsdl" not in found[0].namespace.lower():
        notes.append((found[0].offset, f"{quoted(found[0].namespace)} is not JSDL's namespace, but is read as if so"))
    return found[0]


def _unread(parent: Node) -> Iterator[Note]:
    for key, attribute in parent.attributes.items():
        if not attribute.read and key not in _FOR_VALIDATORS:
            advice = suggestion(key, parent.asked)
            yield parent.offset, f"the attribute {quoted(attribute.name)} of {parent.name} has no effect{advice}"
    if parent.children and parent.raw.strip():
        yield parent.offset, f"{parent.name} has text beside its elements: {quoted(parent.raw.strip())}"
    for node in parent.children:
        if node.read:
            yield from _unread(node)
        elif node.name.lower() in _ESSENTIAL and "jsdl" in (node.namespace or parent.namespace):
            raise node.error(f"{node.name} does not belong in {parent.name}; move it")
        elif node.name.lower() in _NOT_HONOURED:
            yield node.offset, f"{node.name} is not honoured by this version of Muster, and has no effect"
        else:
            advice = suggestion(node.name, parent.asked)
            remark = f"unknown element {quoted(node.name)} in {parent.name} has no effect{advice}"
            is_foreign = node.namespace not in ("", parent.namespace, *NAMESPACES.values())
            if not is_foreign and any(quoted(name) in advice for name in _CRITICAL):
                raise node.error(remark)
            yield node.offset, remark


def _in_order(warnings: Iterable[str], file: str) -> tuple[str, ...]:
    def position(warning: str) -> list[int]:
        return [int(number) for number in warning.removeprefix(file).split(":")[1:3]]

    ordered = sorted(dict.fromkeys(warnings), key=position)
    rest = [f"{file}: there are more warnings than these {MAX_WARNINGS}"] if ordered[MAX_WARNINGS:] else []
    return (*ordered[:MAX_WARNINGS], *rest)

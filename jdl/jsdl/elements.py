"""Writes one job as a `JobDefinition`: standard elements for all they can say, and Muster's own for the rest."""

import math
import posixpath
import re
from collections.abc import Collection, Iterable
from urllib.parse import quote

import msgspec
from lxml import etree

from jdl.classad.parser import parse_expression
from jdl.classad.scoping import scoped
from jdl.classad.syntax import IDENTIFIER, Expression, List, Literal, clauses, references, walk
from jdl.description import JobDescription
from jdl.errors import Source
from jdl.glite.attributes import BY_NAME, Support
from jdl.jsdl import names
from jdl.jsdl.draft import IN_THE_AD
from jdl.jsdl.job import read_description
from jdl.jsdl.portable import arrival, is_remote
from jdl.jsdl.tree import parse

Element = etree._Element

_VARIATIONS = {"mpich": "MPICH2", "intelmpi": "IntelMPI", "mvapich": "MVAPICH2", "openmpi": "OpenMPI"}


def add(parent: Element, tag: str, text: object = None, **attributes: str) -> Element:
    """`tag` is `prefix:name`."""
    prefix, name = tag.split(":")
    child = etree.SubElement(parent, f"{{{names.NAMESPACES[prefix]}}}{name}", attributes)
    child.text = None if text is None else str(text)
    return child


class Definition:
    """The standard elements of a portable job, and the fields and attributes that they cannot express."""

    def __init__(self, job: JobDescription, hpc_profile: bool = False) -> None:
        kept = {name: str(scoped(parse_expression(text), job.attributes, IN_THE_AD)) for name, text in _matched(job)}
        self._job = job = msgspec.structs.replace(job, attributes=job.attributes | kept)
        self.root = etree.Element(f"{{{names.NAMESPACES['jsdl']}}}JobDefinition", nsmap=names.NAMESPACES)
        self.description = add(self.root, "jsdl:JobDescription")
        self.identification = add(self.description, "jsdl:JobIdentification")
        if job.name:
            add(self.identification, "jsdl:JobName", job.name)
        for project in self._labels("JobProject"):
            add(self.identification, "jsdl:JobProject", project)
        self._application(hpc_profile)
        conditions = self._resources()
        self._staging()
        if any(each.text and each.text != each.text.strip() for each in self.root.iter()):
            self.root.set(names.XML_SPACE, "preserve")

        # Whatever differs when the elements are read back needs one of Muster's own.
        text = etree.tostring(self.root, encoding="unicode")
        read_back = read_description(parse(Source(text, "the JSDL")).children[0]).description
        fields = (field for field in job.__struct_fields__ if field != "attributes")
        self.unexpressed = [field for field in fields if getattr(read_back, field) != getattr(job, field)]
        self.attributes = {name: text for name, text in kept.items() if read_back.attributes.get(name) != text}
        self.attributes.pop("requirements", None)
        if conditions:
            self.attributes["requirements"] = names.all_of(conditions)

    def extend(self, fields: Collection[str]) -> None:
        for field in fields:
            add(self.description, "muster:Field", msgspec.json.encode(getattr(self._job, field)).decode(), name=field)
        for name, text in self.attributes.items():
            add(self.description, "muster:Attribute", text, name=name)

    def start_in(self, folder: str) -> None:
        add(self.description, "muster:Field", msgspec.json.encode(folder).decode(), name="folder")

    def _labels(self, name: str) -> list[str]:
        stated = parse_expression(self._job.attributes.get(name.lower(), "{}"))
        items = stated.items if isinstance(stated, List) else [stated]
        return [item.value for item in items if isinstance(item, Literal) and isinstance(item.value, str)]

    def _application(self, hpc_profile: bool) -> None:
        job, outer = self._job, add(self.description, "jsdl:Application")
        for name in ("ApplicationName", "ApplicationVersion"):
            for label in self._labels(name)[:1]:
                add(outer, f"jsdl:{name}", label)
        # In a POSIX Argument, XML Schema turns line breaks and tabs into spaces.
        hpc_profile = hpc_profile or any(re.search("[\t\n\r]", word) for word in job.argv)
        spmd = job.mpi and job.flavour != "plain"
        prefix = "hpcpa" if hpc_profile and not spmd else "posix"
        kinds = {"hpcpa": "hpcpa:HPCProfileApplication", "posix": "posix:POSIXApplication"}
        application = add(outer, "spmd:SPMDApplication" if spmd else kinds[prefix])
        add(application, f"{prefix}:Executable", job.executable)
        for word in job.argv:
            add(application, f"{prefix}:Argument", word)
        for name, field in names.STREAMS.items():
            if path := getattr(job, field):
                add(application, f"{prefix}:{name}", path)
        if folder := _constant(job.working_directory or ""):
            add(application, f"{prefix}:WorkingDirectory", folder)
        for name, template in job.environment.items():
            if IDENTIFIER.fullmatch(name) and (value := _constant(template)) is not None:
                add(application, f"{prefix}:Environment", value, name=name)
        if spmd:
            add(application, "spmd:NumberOfProcesses", job.cpu_number)
            add(application, "spmd:ThreadsPerProcess", job.cpus_per_rank)
            add(application, "spmd:SPMDVariation", names.SPMD_VARIATIONS + _VARIATIONS.get(job.flavour, "MPI"))
        if job.wall_time and prefix == "posix":
            add(application, "posix:WallTimeLimit", math.ceil(job.wall_time))

    def _resources(self) -> list[str]:
        """Gives the clauses of `Requirements` that JSDL has no element for."""
        job, resources = self._job, add(self.description, "jsdl:Resources")
        required = job.attributes.get("requirements")
        left = clauses(parse_expression(required)) if required else []
        for clause in left:
            hosts = list(dict.fromkeys(n.value for n in walk(clause) if isinstance(n, Literal)))
            listed = [host for host in hosts if f"other.GlueCEInfoHostName == {Literal(host)}" in str(clause)]
            if listed and names.on_hosts(map(str, listed)) == str(clause):
                candidates = add(resources, "jsdl:CandidateHosts")
                for host in listed:
                    add(candidates, "jsdl:HostName", host)
                left.remove(clause)
                break
        if job.whole_nodes:
            add(resources, "jsdl:ExclusiveExecution", "true")
        if system := _take(left, "OpSys", names.SYSTEMS):
            kind = add(add(resources, "jsdl:OperatingSystem"), "jsdl:OperatingSystemType")
            add(kind, "jsdl:OperatingSystemName", system)
        if architecture := _take(left, "Arch", names.ARCHITECTURES):
            add(add(resources, "jsdl:CPUArchitecture"), "jsdl:CPUArchitectureName", architecture)
        memory, spmd = (job.memory or 0) * names.MEGABYTE, job.mpi and job.flavour != "plain"
        amounts = (
            ("IndividualCPUCount", "LowerBoundedRange", job.cpus_per_host),
            ("IndividualPhysicalMemory", "LowerBoundedRange", 0 if spmd else memory),
            ("TotalCPUCount", "Exact", job.cpus),
            ("TotalPhysicalMemory", "LowerBoundedRange", memory * job.cpu_number if spmd else 0),
            ("TotalResourceCount", "Exact", job.hosts or int(not job.mpi)),
        )
        for name, bound, amount in amounts:
            if amount:
                add(add(resources, f"jsdl:{name}"), f"jsdl:{bound}", amount)
        return [str(clause) for clause in left]

    def _staging(self) -> None:
        job = self._job
        for entry in job.input_sandbox:
            scheme = "file://" if entry.startswith("/") else ""
            uri = _uri(entry) if is_remote(entry) else scheme + quote(entry, safe="/*")
            name = arrival(job, entry)
            add(add(self._file("." if name in ("", "..") else name), "jsdl:Source"), "jsdl:URI", uri)
        for entry in job.output_sandbox:
            target = add(self._file(entry), "jsdl:Target")
            if entry in job.output_destinations:
                add(target, "jsdl:URI", _uri(job.output_destinations[entry]))
            elif (name := job.output_names.get(entry, "/"))[:1] != "/" and ".." not in name.split("/"):
                add(target, "jsdl:URI", quote(name))
        staged = {posixpath.normpath(entry) for entry in job.output_sandbox}
        for stream in dict.fromkeys(filter(None, () if job.working_directory else (job.stdout, job.stderr))):
            if posixpath.normpath(stream) not in staged and stream[0] != "/" and ".." not in stream.split("/"):
                add(self._file(stream), "jsdl:DeleteOnTermination", "true")

    def _file(self, name: str) -> Element:
        staging = add(self.description, "jsdl:DataStaging")
        add(staging, "jsdl:FileName", name)
        add(staging, "jsdl:CreationFlag", "overwrite")
        return staging


def _constant(template: str) -> str | None:
    """The text of a template, unless the site would expand a variable in it."""
    return None if "$" in template.replace("$$", "") else template.replace("$$", "$")


def _uri(url: str) -> str:
    """Escapes what people leave bare and XML Schema refuses. Brackets around a host stay."""
    start = found.end() if (found := re.match(r"[^/]*//[^/]*", url)) else 0
    return url[:start] + re.sub(r"%(?![0-9A-Fa-f]{2})|[][]", lambda bare: quote(bare[0]), url[start:])


def _take(conditions: list[Expression], attribute: str, known: dict[str, tuple[str, ...]]) -> str:
    """Removes a condition that one of JSDL's names stands for, and gives that name."""
    for name, spellings in known.items():
        forms = names.one_of(attribute, spellings).lower(), names.one_of(attribute, [name]).lower()
        for condition in conditions:
            if str(condition).lower() in forms:
                conditions.remove(condition)
                return name
    return ""


def _matched(job: JobDescription) -> Iterable[tuple[str, str]]:
    """The attributes that are there for matchmaking, and do not just restate a field."""
    wanted = ["requirements", "rank", "setrequirements", "setrank", "virtualorganisation"]
    wanted += [name for name in job.attributes if name not in BY_NAME or BY_NAME[name].support is Support.IGNORED]
    kept: dict[str, str] = {}
    for name in wanted:
        if name not in kept and name in job.attributes and IDENTIFIER.fullmatch(name):
            kept[name] = job.attributes[name]
            wanted.extend(sorted(references(parse_expression(kept[name]))))
    return kept.items()

"""Writes a job or a sweep as JSDL."""

import dataclasses
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from lxml import etree
from msgspec.structs import replace

from jdl.description import ATTRS
from jdl.document import Document
from jdl.errors import JDLError
from jdl.groups import Column, Graph, Run
from jdl.jsdl.elements import Definition, Element, add
from jdl.jsdl.loops import MAX_LISTED
from jdl.jsdl.names import NAMESPACES, XML_SPACE
from jdl.jsdl.portable import is_remote, own_folder, portable
from jdl.jsdl.tree import MAX_CHARACTERS
from jdl.reading import Reading
from jdl.slurm.conversion import losses
from jdl.templates import mark, member

MAX_WRITTEN_OUT: Final = 10_000

_PLAIN = re.compile(r"[A-Za-z0-9_.-]+")
_PREFIXES = {namespace: prefix for prefix, namespace in NAMESPACES.items()}


class _Inexpressible(Exception):
    """JSDL has no form for a sweep. The message says why."""


class Slot(NamedTuple):
    """A text that a sweep can change: an element's, or an attribute's."""

    element: Element
    attribute: str
    text: str


def write_jsdl(document: Document) -> tuple[str, list[str]]:
    """The text, and warnings on what other tools will not understand."""
    root, warnings = write_jsdl_element(document)
    etree.indent(root)
    # In ASCII, so that no character depends on how the text is saved or read.
    text = f'<?xml version="1.0" encoding="UTF-8"?>\n{etree.tostring(root, encoding="ascii").decode()}\n'
    if len(text) > MAX_CHARACTERS:
        raise JDLError(f"as JSDL this has over {MAX_CHARACTERS:,} characters; split it", document.file)
    return text, warnings


def write_jsdl_element(document: Document, hpc_profile: bool = False) -> tuple[Element, list[str]]:
    """A `JobDefinition`. With `hpc_profile`, a sequential job is an `HPCProfileApplication`, as BES requires."""
    body, file = document.body, document.file or "the DAG"
    if isinstance(body, Graph):
        kind = "DAG" if body.kind == "dag" else "collection"
        raise JDLError(f"JSDL has no form for a {kind}; convert it to JDL, or convert each of its jobs by itself", file)
    runs = [Run(body)] if isinstance(body, Reading) else list(body.runs)
    try:
        definitions = _definitions(runs, hpc_profile) if isinstance(body, Reading) else _swept(runs, hpc_profile)
    except _Inexpressible as reason:
        raise JDLError(f"this sweep cannot be written as JSDL: {reason}; split it, or keep it as it is", file) from None
    except JDLError as error:
        raise JDLError(f"this job cannot be written as JSDL: {error.message}", file) from None
    except ValueError:
        raise JDLError("this job holds a control character, which XML cannot; remove it", file) from None
    first = definitions[0]
    if not len(first.identification):
        first.description.remove(first.identification)
    etree.cleanup_namespaces(first.root)
    warnings = [f"{file}: {warning}" for warning in _warnings(first, runs[0].template)]
    return first.root, warnings + losses(document, "JSDL")


def _warnings(definition: Definition, reading: Reading) -> Iterator[str]:
    job = portable(reading)
    if own := [str(each.get("name")) for each in definition.description.iterchildren(f"{{{NAMESPACES['muster']}}}*")]:
        names = ((field in ATTRS and ATTRS[field].name) or field for field in own)
        yield f"JSDL cannot say {', '.join(names)}; other tools will ignore the Muster elements that do"
    local = [entry for entry in job.input_sandbox if not is_remote(entry)]
    if local or set(job.output_sandbox) - job.output_destinations.keys():
        yield "some files are staged from or to the submitter's folder; other tools may need a URL for each"
    if any(re.search(r"[*?[]", entry) for entry in (*local, *job.output_sandbox)):
        yield "JSDL has no wildcards in file names; other tools will take them literally"
    if job.mpi and any(re.search("[\t\n\r]", word) for word in job.argv):
        yield "other tools may turn the line breaks and tabs in an argument into spaces"


def _definitions(runs: Sequence[Run[Reading]], hpc_profile: bool, in_shell: bool = False) -> list[Definition]:
    definitions = [Definition(portable(run.template, in_shell), hpc_profile) for run in runs]
    unexpressed = dict.fromkeys(field for definition in definitions for field in definition.unexpressed)
    folders = [own_folder(run.template) for run in runs]
    for definition, folder in zip(definitions, folders, strict=True):
        definition.extend(unexpressed)
        if any(folders):
            definition.start_in(folder)
    return definitions


def _swept(runs: list[Run[Reading]], hpc_profile: bool) -> list[Definition]:
    """One template with a `Sweep` for each run if that is faithful, or else every job's texts as `Values`."""
    if all(run.columns and run.template == runs[0].template for run in runs):
        odd = any(not _PLAIN.fullmatch(value) for run in runs for each in run.columns for value in each.values)
        [template] = _definitions(runs[:1], hpc_profile, in_shell=odd)
        slots = _slots(template)
        if all(_faithful(slots, run, hpc_profile, odd) for run in runs):
            for run in runs:
                _add_sweep(template, slots, run)
            return [template]
    if sum(run.count for run in runs) > MAX_WRITTEN_OUT:
        raise _Inexpressible(f"each job has to be written out, which is done for at most {MAX_WRITTEN_OUT:,}")
    jobs = [Run(member(run, index)) for run in runs for index in range(run.count)]
    for in_shell in (False, True):
        definitions = _definitions([*map(_as_shell_text, jobs)] if in_shell else jobs, hpc_profile, in_shell)
        rows = [_slots(definition) for definition in definitions]
        if all(_shape(row) == _shape(rows[0]) for row in rows):
            sweep = add(definitions[0].root, "sweep:Sweep")
            varying = [each for each in zip(*rows, strict=True) if len({slot.text for slot in each}) > 1]
            for each in varying:
                _assign(sweep, [_path(each[0])], Column(tuple(slot.text for slot in each)), len(jobs))
            if not varying:
                _assign(sweep, [_annotation(definitions[0])], Column(length=len(jobs)), len(jobs))
            return definitions
    raise _Inexpressible("its jobs differ in which elements they have, and a JSDL sweep changes only their text")


def _as_shell_text(run: Run[Reading]) -> Run[Reading]:
    """The job with its arguments as one shell text, so that any number of them take the same elements."""
    job = run.template.description
    job = replace(job, argv=(), arguments=f"{shlex.join(job.argv)} {job.arguments}")
    return Run(dataclasses.replace(run.template, description=job))


def _slots(definition: Definition) -> list[Slot]:
    slots = []
    for element in definition.description.iter():
        slots += [Slot(element, str(name), str(text)) for name, text in element.items()]
        if not len(element):
            slots.append(Slot(element, "", element.text or ""))
    return slots


def _shape(slots: list[Slot]) -> list[tuple[str, str]]:
    return [(slot.element.tag, slot.attribute) for slot in slots]


def _faithful(slots: list[Slot], run: Run[Reading], hpc_profile: bool, in_shell: bool) -> bool:
    """Whether filling in the written template gives what writing the filled-in job does. Escapes may differ."""
    indexes = {0}
    for column in run.columns:
        odd = {value: place for place, value in enumerate(column.values) if not _PLAIN.fullmatch(value)}
        indexes.update(place * column.stride for place in odd.values() if place * column.stride < run.count)
    for index in indexes:
        texts = [slot.text for slot in slots]
        for number, column in enumerate(run.columns):
            texts = [text.replace(mark(number), column.at(index)) for text in texts]
        [job] = _definitions([Run(member(run, index))], hpc_profile, in_shell)
        if texts != [slot.text for slot in _slots(job)]:
            return False
    return True


def _add_sweep(definition: Definition, slots: list[Slot], run: Run[Reading]) -> None:
    parent, count = definition.root, run.count
    for stride, columns in _levels(run):
        parent = add(parent, "sweep:Sweep")
        for number, column in columns.items():
            matches = [
                _path(slot)
                if slot.text == found[0]
                else f"substring({_path(slot)}, {found.start() + 1}, {len(found[0])})"
                for slot in slots
                for found in re.finditer(mark(number), slot.text)
            ]
            _assign(parent, matches or [_annotation(definition)], column, count // stride)
        count = stride


def _levels(run: Run[Reading]) -> list[tuple[int, dict[int, Column]]]:
    """The run's columns by stride, the slowest first. If they do not nest, one level that lists every job."""
    levels: dict[int, dict[int, Column]] = {}
    for number, column in sorted(enumerate(run.columns), key=lambda pair: -pair[1].stride):
        levels.setdefault(column.stride, {})[number] = column
    outer = [run.count, *levels]
    nested = outer[-1] == 1 and all(
        (len(column.values) or column.length) * stride == span
        for span, (stride, columns) in zip(outer, levels.items(), strict=False)
        for column in columns.values()
    )
    if nested:
        return list(levels.items())
    return [(1, {number: Column(_listed(column, run.count, 1)) for number, column in enumerate(run.columns)})]


def _listed(column: Column, count: int, stride: int) -> tuple[str, ...]:
    if count > MAX_LISTED:
        raise _Inexpressible(f"its values are no plain loop, and at most {MAX_LISTED:,} are listed")
    return tuple(column.at(index * stride) for index in range(count))


def _assign(sweep: Element, matches: list[str], column: Column, count: int) -> None:
    assignment = add(sweep, "sweep:Assignment")
    for match in matches:
        node = add(assignment, "sweep:DocumentNode")
        for prefix in dict.fromkeys(re.findall(r"/(\w+):", match)):
            add(node, "sweep:NamespaceBinding", ns=NAMESPACES[prefix], prefix=prefix)
        add(node, "sweep:Match", match)
    if not column.values and column.width <= 1 and column.step:
        end = column.start + (count - 1) * column.step
        add(assignment, "func:LoopInteger", start=str(column.start), end=str(end), step=str(column.step))
        return
    values = add(assignment, "func:Values")
    for value in _listed(column, count, column.stride):
        add(values, "func:Value", value)
        if value != value.strip():
            sweep.getroottree().getroot().set(XML_SPACE, "preserve")


def _annotation(definition: Definition) -> str:
    """Somewhere to put a parameter that the job does not use, since an Assignment must change something."""
    identification = definition.identification
    annotation = add(identification, "jsdl:JobAnnotation", "parameter")
    projects = identification.findall("jsdl:JobProject", NAMESPACES)
    identification.extend(projects)  # The schema has them last.
    return _path(Slot(annotation, "", ""))


def _path(slot: Slot) -> str:
    steps = [f"@{slot.attribute}"] if slot.attribute else []
    for element in (slot.element, *slot.element.iterancestors()):
        name = etree.QName(element)
        place = 1 + sum(1 for _ in element.itersiblings(element.tag, preceding=True))
        repeats = name.localname == "JobAnnotation" or next(element.itersiblings(element.tag), None) is not None
        predicate = f"[{place}]" if repeats or place > 1 else ""
        steps.append(f"{_PREFIXES[str(name.namespace)]}:{name.localname}{predicate}")
    return "/" + "/".join(reversed(steps))

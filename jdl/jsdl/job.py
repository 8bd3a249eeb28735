"""Reads one `JobDescription` element."""

import msgspec

from jdl import disk
from jdl.classad.parser import parse_expression
from jdl.classad.syntax import IDENTIFIER, literal
from jdl.errors import JDLError, quoted, suggestion
from jdl.glite import converters
from jdl.glite.converters import InvalidValue
from jdl.jsdl.draft import FIELD_TYPES, Draft
from jdl.jsdl.names import NAMESPACES, STREAMS
from jdl.jsdl.resources import read_resources
from jdl.jsdl.staging import FileSystems, Staging
from jdl.jsdl.tree import Node
from jdl.notify_targets import targets
from jdl.reading import Reading

_APPLICATIONS = ("POSIXApplication", "HPCProfileApplication", "SPMDApplication", "MPIApplication")


def read_description(description: Node) -> Reading:
    draft = Draft(description.source)
    outer, resources = description.part("Application"), description.part("Resources")
    application = outer.part(*_APPLICATIONS)
    _read_labels(draft, description.part("JobIdentification"), outer)
    file_systems = FileSystems(draft, resources, application)
    stagings = description.all("DataStaging")
    staging = Staging(draft, file_systems, stagings)
    if executable := application.stated("Executable"):
        _read_executable(draft, executable, file_systems, staging)
    elif stagings and not outer.children:
        draft.fill("executable", "true", description)
        draft.warn(description, "the job has no Application, so it only moves its files")
    else:
        raise _no_executable(application, outer)
    _read_invocation(draft, application, file_systems, staging)
    staging.finish()
    read_resources(draft, resources, application)
    _read_extension(draft, description)
    return draft.reading()


def _read_labels(draft: Draft, identification: Node, application: Node) -> None:
    identification.all("Description", "JobAnnotation")
    application.all("Description")
    if name := identification.stated("JobName") or application.stated("ApplicationName"):
        draft.fill("name", name.text, name)
    if projects := [project.text for project in identification.all("JobProject")]:
        draft.attributes["jobproject"] = literal(projects if projects[1:] else projects[0])
    for label in filter(None, map(application.stated, ("ApplicationName", "ApplicationVersion"))):
        draft.attributes[label.name.lower()] = literal(label.text)


def _read_executable(draft: Draft, executable: Node, file_systems: FileSystems, staging: Staging) -> None:
    program = file_systems.path(executable, executable.text)
    draft.fill("executable", program, executable)
    if "/" not in program and not staging.brings(program) and not disk.is_command(program):
        advice = "stage it in, unless the sites have it on their PATH"
        draft.warn(executable, f"{quoted(program)} is neither staged in nor a command of this machine; {advice}")


def _no_executable(application: Node, outer: Node) -> JDLError:
    for parent, wanted in ((application, ["Executable"]), (outer, _APPLICATIONS)):
        for child in parent.children[:100]:
            if not child.read and (advice := suggestion(child.name, wanted)):
                return child.error(f"unknown element {quoted(child.name)}{advice}")
    if name := outer.stated("ApplicationName"):
        return name.refusal("choosing a program by its ApplicationName", "add a POSIXApplication with an Executable")
    return application.error("the job has no Executable; name its program in Application/POSIXApplication/Executable")


def _read_invocation(draft: Draft, application: Node, file_systems: FileSystems, staging: Staging) -> None:
    application.attribute("name")
    if arguments := application.all("Argument"):
        draft.fill("argv", tuple(file_systems.path(argument, argument.word) for argument in arguments), arguments[0])
    for name, field in STREAMS.items():
        if stream := application.stated(name):
            draft.fill(field, file_systems.path(stream, stream.text), stream)
            if field != "stdin":
                staging.keep_stream(draft.fields[field], stream)
    environment: dict[str, str] = {}
    for variable in application.all("Environment"):
        name, value = variable.needed_attribute("name").text, file_systems.template(variable, variable.word)
        if not name or "=" in name:
            raise variable.error(f'{quoted(name)} cannot name a variable; write <Environment name="NAME">value')
        if environment.get(name, value) != value:
            draft.warn(variable, f"{quoted(name)} is set twice, and the last value counts; remove one of the two")
        environment[name] = value
        draft.fill("environment", environment, variable)


def _read_extension(draft: Draft, description: Node) -> None:
    """Read Muster's own elements, which override the standard ones."""
    for node in description.children:
        if node.namespace != NAMESPACES["muster"] or node.name not in ("Field", "Attribute"):
            continue
        node.read = True
        name = node.needed_attribute("name").text.lower()
        if node.name == "Field":
            _read_field(draft, node, name)
            continue
        if not IDENTIFIER.fullmatch(name):
            raise node.error(f"{quoted(name)} cannot name an attribute; use letters, digits and _")
        try:
            expression = str(parse_expression(node.text))
        except JDLError as error:
            raise node.error(f"the attribute {quoted(name)} is not an expression: {error.message}") from None
        if name == "requirements":
            draft.conditions.append(expression)
        else:
            draft.attributes[name] = expression


def _read_field(draft: Draft, node: Node, name: str) -> None:
    if name == "folder":
        try:
            draft.folder = converters.text(msgspec.json.decode(node.text, type=str))
        except (InvalidValue, msgspec.DecodeError):
            raise node.error(f"the field folder cannot be {quoted(node.text)}: give a path in double quotes") from None
        return
    if name not in FIELD_TYPES or name == "attributes":
        raise node.error(f"unknown field {quoted(name)}{suggestion(name, FIELD_TYPES.keys() - {'attributes'})}")
    try:
        value = msgspec.json.decode(node.text, type=FIELD_TYPES[name])
        draft.fill(name, targets(list(value)) if name == "notify" else value, node)
    except InvalidValue as unfit:
        raise node.error(f"the field {name} {unfit}") from None
    except msgspec.DecodeError as error:
        raise node.error(f"the field {name} cannot be {quoted(node.text)}: {error}") from None

"""Structs as the JSON of REST's answers, and their schemas for OpenAPI.

Most answers are the agent's own messages. Every answer is an object with all its public fields, even where the
message leaves out defaults or travels as an array.
"""

import ast
import inspect
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, get_args

import msgspec
from msgspec import Struct

from muster.messages import agent, broker, data, jss

_REFERENCE = "#/components/schemas/{name}"
_PRIVATE_KEYS: dict[type, set[str]] = {
    agent.JobStatus: {"folder"},
    broker.Member: {"hosts"},
    broker.ResourceSet: {"transfer", "bandwidth"},
    data.ListedReplica: {"public_only"},
    data.ReplicaPage: {"shared"},
    jss.PilotStatus: {"pid"},
}
_OTHER_PROPERTIES: dict[type, dict[str, Any]] = {
    agent.JobStatus: {"settled": {"type": "boolean", "description": agent.JobStatus.settled.__doc__}},
    broker.ResourceSet: {"rank": {"type": ["number", "null"], "description": "Null if it is not finite."}},
}
"""Schemas that the fields' types do not give."""


def to_json(answer: object) -> bytes:
    return msgspec.json.encode(_public(answer))


def _public(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_public, value))
    if isinstance(value, dict):
        return {key: _public(each) for key, each in value.items()}
    if not isinstance(value, Struct):
        return value
    private = _PRIVATE_KEYS.get(type(value), ())
    fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    shown = {key: _public(each) for key, each in fields if key not in private}
    if isinstance(value, agent.JobStatus):
        shown["settled"] = value.settled
    return shown


def structs_in(annotation: Any) -> Iterator[type[Struct]]:
    """Every struct that a value of this type can hold."""
    parts = get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        yield annotation
        parts = tuple(field.type for field in msgspec.structs.fields(annotation))
    for part in parts:
        yield from structs_in(part)


def schemas(answers: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The schema of what `to_json` writes for each of these types, and the components that the schemas refer to."""
    structs = list(dict.fromkeys(struct for each in answers.values() for struct in structs_in(each)))
    found, components = msgspec.json.schema_components([*answers.values(), *structs], ref_template=_REFERENCE)
    for struct, reference in zip(structs, found[len(answers) :], strict=True):
        name = reference["$ref"].rpartition("/")[2]
        components[name] = _public_schema(struct, components[name])
    return dict(zip(answers, found, strict=False)), components


def _public_schema(struct: type[Struct], schema: dict[str, Any]) -> dict[str, Any]:
    types = schema.get("properties") or dict(zip(struct.__struct_encode_fields__, schema["prefixItems"], strict=True))
    docstrings = dict(_field_docstrings(struct))
    properties = {
        field.encode_name: types[field.encode_name] | docstrings.get(field.name, {})
        for field in msgspec.structs.fields(struct)
        if field.encode_name not in _PRIVATE_KEYS.get(struct, ())
    }
    properties |= _OTHER_PROPERTIES.get(struct, {})
    heading: dict[str, Any] = {key: schema[key] for key in ("title", "description") if key in schema}
    return {**heading, "type": "object", "properties": properties, "required": list(properties)}


def _field_docstrings(struct: type[Struct]) -> Iterator[tuple[str, dict[str, str]]]:
    """Python does not keep the string below a field, so it is read from the source."""
    for base in struct.__mro__[: struct.__mro__.index(Struct)]:
        (definition,) = ast.parse(inspect.getsource(base)).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, {"description": inspect.cleandoc(text)}

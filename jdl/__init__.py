"""Job languages: ClassAd expressions, and the JDL that describes a job in them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jdl.classad.evaluator import ClassAd, evaluate, parse
    from jdl.classad.parser import parse_expression
    from jdl.classad.syntax import Expression, literal
    from jdl.classad.times import AbsoluteTime, RelativeTime
    from jdl.classad.values import ERROR, UNDEFINED, Value
    from jdl.description import JobDescription
    from jdl.document import Document, Setting
    from jdl.errors import JDLError
    from jdl.glite.reader import read_job
    from jdl.languages import read, read_file
    from jdl.reading import Reading

    # isort: split
    # Shorthands for Muster's own code. They are not public.
    from jdl.classad.syntax import EVERY_ATTRIBUTE as EVERY_ATTRIBUTE
    from jdl.classad.syntax import clauses as clauses
    from jdl.classad.syntax import references as references
    from jdl.urls import file_name as file_name
    from jdl.urls import is_url as is_url

__all__ = [
    "ERROR",
    "UNDEFINED",
    "AbsoluteTime",
    "ClassAd",
    "Document",
    "Expression",
    "JDLError",
    "JobDescription",
    "Reading",
    "RelativeTime",
    "Setting",
    "Value",
    "evaluate",
    "literal",
    "parse",
    "parse_expression",
    "read",
    "read_file",
    "read_job",
]

# Loaded on first use: a command that only names a job needs no parser.
_MODULES = {
    "classad.evaluator": "ClassAd evaluate parse",
    "description": "JobDescription",
    "document": "Document Setting",
    "reading": "Reading",
    "errors": "JDLError",
    "languages": "read read_file",
    "classad.parser": "parse_expression",
    "glite.reader": "read_job",
    "classad.syntax": "EVERY_ATTRIBUTE Expression clauses literal references",
    "classad.times": "AbsoluteTime RelativeTime",
    "urls": "file_name is_url",
    "classad.values": "ERROR UNDEFINED Value",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:  # Or a misspelt name would pass for one.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'jdl' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"jdl.{_HOMES[name]}"), name)
        return value

"""Tells a text's job language from its content, and what a text that is in none of them seems to be."""

import re

from jdl.document import Language
from jdl.errors import JDLError, Source

_XML = re.compile(r"\s*<")
_PLAINLY_JDL = re.compile(r'(?>(?:\s++|(?:#|//).*)*)(?:\[|\w++\s*+=\s*+(?:"[^"\n]*+"|[\w./-]++)\s*+;)')
"""A start that no other language has, which spares most files the import of HTCondor's readers."""

_LANGUAGES = "Muster reads JDL, JSDL, HTCondor submit files and DAGMan files"
_AS_A_COMMAND = "run it with `muster run -- ./SCRIPT`, or name it as the Executable of a job"
_SIGNS = (
    (r"^#(?:SBATCH|PBS|BSUB|\$) +-", f"a script for a batch system; {_AS_A_COMMAND}"),
    (r"\A#!", f"a script; {_AS_A_COMMAND}"),
    (
        r"^[ \t]*(?:(?:entity|enum|relationship)[ \t]+\w+[ \t]*(?:\(\w+\)[ \t]*)?|application[ \t]*)\n?\{",
        f"a JHipster model, which only shares the suffix .jdl; {_LANGUAGES}",
    ),
    (r"^[ \t]*[&+][ \t\n]*+\(", f"RSL, as Globus and ARC take it; {_LANGUAGES}"),
    (r'\A\s*+(?:\[\s*+)?\{\s*+"', f"JSON; {_LANGUAGES}"),
    (r"\A(?:%PDF-|\{\\rtf)", "a formatted document; save the description as plain text"),
    (r"^(?:set -[eux]|export \w+=|module load |echo |cd )", f"a shell script; {_AS_A_COMMAND}"),
)
_START = 8192
_QUEUE = re.compile(r"^[ \t]*+queue\b(?!\s*+=)", re.MULTILINE | re.IGNORECASE)
_LAST_SEMICOLON = re.compile(r";[ \t]*+$", re.MULTILINE)


def language_of(text: str) -> Language:
    if _XML.match(text):
        return "jsdl"
    if _PLAINLY_JDL.match(text):
        return "jdl"
    from jdl.condor import recognise

    return recognise(text) or "jdl"


def mistaken_for_jdl(source: Source) -> JDLError | None:
    """The error for a text that did not parse as JDL, if it seems to be something else."""
    start = source.text[:_START]
    if _QUEUE.search(start) and (semicolon := _LAST_SEMICOLON.search(start)):
        message = 'with its "queue" this seems to be an HTCondor submit file, whose lines end without semicolons'
        return source.error(semicolon.start(), f"{message}; remove them all")
    if re.search(r'^[ \t\[]*executable[ \t]*=[ \t]*"[^"\n]*"[ \t]*;', start, re.MULTILINE | re.IGNORECASE):
        return None
    for sign, what in _SIGNS:
        if found := re.search(sign, start, re.MULTILINE):
            return source.error(found.start(), f"this is not a job description: it seems to be {what}")
    if "=" not in source.text:
        return source.error(0, f"this is not a job description: it sets no attribute; {_LANGUAGES}")
    return None

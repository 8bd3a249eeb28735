"""Reading a job file in whichever language it is written. The content tells which, never the suffix."""

import os
import re
from dataclasses import replace
from pathlib import Path

from jdl import disk
from jdl.document import Document, Language, Setting
from jdl.errors import JDLError
from jdl.files import plain, read_text
from jdl.glite.groups.reader import read_jdl
from jdl.groups import MAX_NESTING

_XML = re.compile(r"\s*<")
_PLAINLY_JDL = re.compile(r'(?:\s|(?:#|//).*)*+(?:\[|\w++\s*+=\s*+(?:"[^"\n]*+"|[\w./-]++)\s*+;)')
"""A start that no other language has, which spares most files the import of HTCondor's readers."""


def read(text: str, file: str = "<string>", setting: Setting | None = None) -> Document:
    """Read a description of one job or many. Its input files are not looked at."""
    text, setting = plain(text, file), setting or Setting()
    match language_of(text):
        case "jsdl":
            from jdl.jsdl import read_jsdl

            return read_jsdl(text, file, setting)
        case "submit":
            from jdl.condor import read_submit

            return read_submit(text, file, setting)
        case "dagman":
            from jdl.condor import read_dagman

            return read_dagman(text, file, setting)
    return read_jdl(text, file, setting)


def read_file(path: str | os.PathLike[str], setting: Setting | None = None) -> Document:
    """Its reader finds the file itself at the end of `Setting.within`."""
    text = read_text(path)
    return read(text, os.fspath(path), entering(path, setting or Setting(Path(path).parent)))


def entering(path: str | os.PathLike[str], setting: Setting) -> Setting:
    """The setting in which to read a file, unless it was reached through itself."""
    real = Path(disk.real(path))
    if real in setting.within:
        loop = " -> ".join(each.name for each in (*setting.within[setting.within.index(real) :], real))
        raise JDLError(f"this file includes itself: {loop}; remove one of these references", os.fspath(path))
    if len(setting.within) > MAX_NESTING:
        raise JDLError(f"files may include one another {MAX_NESTING} deep; list their jobs higher up", os.fspath(path))
    return replace(setting, within=(*setting.within, real))


def language_of(text: str) -> Language:
    if _XML.match(text):
        return "jsdl"
    if _PLAINLY_JDL.match(text):
        return "jdl"
    from jdl.condor import recognise

    return recognise(text) or "jdl"

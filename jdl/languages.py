"""Reading a job file in whichever language it is written. The content tells which, never the suffix."""

import os
from pathlib import Path

from jdl.document import Document, Setting
from jdl.files import as_text, plain, read_bytes
from jdl.glite.groups.reader import read_jdl
from jdl.recognition import language_of


def read(text: str, file: str = "<string>", setting: Setting | None = None) -> Document:
    """Read a description of one job or many. Its input files are not looked at."""
    original, text, setting = text, plain(text, file), setting or Setting()
    match language_of(text):
        case "sbatch":
            from jdl.slurm.reader import read_script

            return read_script(original, file, setting)
        case "jsdl":
            from jdl.jsdl import read_jsdl

            return read_jsdl(text, file, setting)
        case "submit":
            from jdl.condor import read_submit

            return read_submit(text, file, setting)
        case "dagman":
            from jdl.condor import read_dagman

            return read_dagman(text, file, setting, read)
    return read_jdl(text, file, setting, read)


def read_file(path: str | os.PathLike[str], setting: Setting | None = None) -> Document:
    """Read the description in a file. By default, the files that it names are looked for beside it."""
    data, file = read_bytes(path), os.fspath(path)
    if language_of(text := as_text(data, file)) == "sbatch":
        from jdl.slurm.text import decode

        text = decode(data)
    return read(text, file, (setting or Setting(Path(path).parent)).entering(path))

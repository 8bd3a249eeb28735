"""Tells a text's job language from its content, and what a text that is in none of them seems to be."""

import re

from jdl.document import Language
from jdl.errors import JDLError, Source

_XML = re.compile(r"\s*<")
_PLAINLY_JDL = re.compile(r'(?>(?:\s++|(?:#|//).*)*)(?:\[|\w++\s*+=\s*+(?:"[^"\n]*+"|[\w./-]++)\s*+;)')
"""A start that no other language has, which spares most files the import of HTCondor's readers."""

_SBATCH = re.compile(r"^#SBATCH[ \t]*+-", re.MULTILINE)
_OTHER_DIRECTIVE = re.compile(r"^#(PBS|BSUB|\$)[ \t]++-[A-Za-z]", re.MULTILINE)
_SHEBANG = re.compile(r"\s*+#!(?!.*condor_submit)")
_STATEMENT = re.compile(
    r'^[ \t\[]*+(?:executable[ \t]++=|(?:executable|type)[ \t]*+=[ \t]*+"[^"\n]*+"[ \t]*+;'
    r"|queue(?:[ \t]++[\w$].*)?$|(?-i:JOB)[ \t]++[^\s=]++[ \t]++[^\s=])",
    re.MULTILINE | re.IGNORECASE,
)
"""A line that shows a text to be a description, whatever its comments look like."""
_OTHER_SYSTEMS = {
    "PBS": ("PBS", "-l walltime is --time, -l ncpus is --cpus-per-task, -J is --array", "PBS_ARRAY_INDEX"),
    "BSUB": ("LSF", "-W is --time, -n is --ntasks, -J name[1-9] is --array=1-9", "LSB_JOBINDEX"),
    "$": ("Grid Engine", "-l h_rt is --time, -pe is --cpus-per-task, -t is --array", "SGE_TASK_ID"),
}

_LANGUAGES = "Muster reads JDL, JSDL, sbatch scripts, HTCondor submit files and DAGMan files"
_AS_A_COMMAND = "make its first line #!/bin/bash, or run it with `muster run -- ./SCRIPT`"
_SIGNS = (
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
    if _is_script(text):
        return "sbatch"
    if _PLAINLY_JDL.match(text):
        return "jdl"
    from jdl.condor import recognise

    return recognise(text) or "jdl"


def _is_script(text: str) -> bool:
    """Like sbatch, take any script, with directives or none. The reader refuses those of other batch systems."""
    has_directives = "#" in text and bool(_SBATCH.search(text) or _OTHER_DIRECTIVE.search(text))
    if _SHEBANG.match(text):
        return has_directives or not _STATEMENT.search(text)
    return has_directives and not _STATEMENT.search(text)


def other_batch_system(source: Source) -> JDLError | None:
    """The error for a script whose only directives are those of PBS, LSF or Grid Engine."""
    if _SBATCH.search(source.text) or not (found := _OTHER_DIRECTIVE.search(source.text)):
        return None
    system, options, index = _OTHER_SYSTEMS[found[1]]
    return source.error(
        found.start(),
        f"this is a script for {system}, whose #{found[1]} lines Muster does not read; restate them as #SBATCH lines "
        f"({options}) and ${index} as $SLURM_ARRAY_TASK_ID, or give them as options: "
        "muster submit --array 1-9 --walltime 2h -n 4 -- ./SCRIPT {}",
    )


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

"""`$$(name)` and `$$([expression])`, which are filled in from the site at which a job runs."""

import re
from collections.abc import Container, Iterator, Mapping
from typing import Final

from jdl.classad.parser import parse_expression
from jdl.classad.syntax import IDENTIFIER, OTHER_SCOPES, Expression, Literal, Reference, literal, rewrite, walk
from jdl.condor.lines import Line, refusal
from jdl.errors import JDLError, quoted
from jdl.templates import MARK, OWN_ID

PLACEHOLDER: Final = re.compile(r"mstr[0-9]+site")
WHERE: Final = "use it in the executable, the arguments, the environment or transfer_input_files"

_SLOT_VALUES: dict[str, str | int] = {
    **dict.fromkeys(("cpus", "memory", "gpus", "totalcpus", "totalmemory"), 1),
    **dict.fromkeys(("machine", "name"), "host"),
}
"""What every job finds in its machine's ad, with values of the right type."""
_JOB_VALUES: dict[str, str | int] = dict.fromkeys(("clusterid", "procid", "numjobstarts", "jobruncount", "jobprio"), 1)


def placeholder(text: str, values: dict[str, str] | None, line: Line) -> str:
    """The word that stands for `$$(text)`. The word and its expression are added to `values`."""
    written = quoted(f"$$({text})")
    if values is None:
        raise line.error(refusal(f"{written}, which is filled in when a job is matched, in this place", WHERE))
    name, has_default, default = text.partition(":")
    if text.startswith("[") and text.endswith("]"):
        expression = text[1:-1]
    elif IDENTIFIER.fullmatch(name):
        expression = str(Reference(name, "other")) + (f" ?: {literal(default)}" if has_default else "")
    else:
        raise line.error(f"{written} names no attribute; write $$(Name), $$(Name:default) or $$([expression])")
    try:
        parse_expression(expression)
    except JDLError as error:
        raise line.error(f"{written} holds no expression: {error.message}") from None
    word = next((word for word, each in values.items() if each == expression), f"mstr{len(values)}site")
    values[word] = expression
    return word


def conditions(values: Mapping[str, str], attributes: Container[str], job_ad: Mapping[str, str]) -> Iterator[str]:
    """What a site must publish for each value to be defined. HTCondor would hold the job at one that does not."""
    of_the_job = {name.lower(): parse_expression(text) for name, text in job_ad.items()}
    of_the_job |= {name: Literal(value) for name, value in _JOB_VALUES.items()}

    def stand_in(node: Expression) -> Expression | None:
        if not isinstance(node, Reference):
            return None
        key = node.name.lower()
        if node.scope not in OTHER_SCOPES and (key in attributes or key in of_the_job):
            return of_the_job.get(key)
        return Literal(_SLOT_VALUES[key]) if key in _SLOT_VALUES else None

    for text in values.values():
        expression = rewrite(parse_expression(text), stand_in)
        has_default = re.fullmatch(r'other\.\w+ \?: ".*"', text)
        names = (node.name for node in walk(expression) if isinstance(node, Reference))
        if not has_default and not all(MARK.search(name) or OWN_ID in name for name in names):  # Marks are numbers.
            yield f"!isUndefined({expression})"

"""The built-in ClassAd functions. Each module has a table of its own, with one entry for each function."""

from typing import Final

from jdl.classad.functions import (
    clock,
    control,
    conversions,
    glite,
    job_text,
    lists,
    numbers,
    regular_expressions,
    string_lists,
    strings,
)
from jdl.classad.functions.definition import Function

__all__ = ["FUNCTIONS", "Function"]

_SUBJECTS = (clock, control, conversions, glite, job_text, lists, numbers, regular_expressions, string_lists, strings)

FUNCTIONS: Final[dict[str, Function]] = {
    function.name.lower(): function for subject in _SUBJECTS for function in subject.FUNCTIONS
}

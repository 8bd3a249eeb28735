"""Which members of a sweep may travel as a range: those that differ only in words that no daemon has to look at."""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from jdl.templates import MARK, OWN_KEY, OWN_ROW
from muster.messages.work import Work

_PLAIN = re.compile(r"-?[A-Za-z0-9_][A-Za-z0-9_.+-]*")
_ANY_MARK = re.compile(f"{MARK.pattern}|{OWN_KEY}")
_ABSOLUTE = re.compile(r"(-[^=]*=)?/")


def is_plain(row: Sequence[str]) -> bool:
    """Whether a member's key and values mean the same in a path, a variable and a command."""
    return all(map(_PLAIN.fullmatch, row))


def has_marks(value: object) -> bool:
    return bool(_ANY_MARK.search(msgspec.json.encode(value).decode()))


def suits_ranges(work: Work) -> bool:
    """Whether a template's members with plain values are scheduled, checked and wrapped exactly alike.

    A pilot can then be sent the wrapped template, and fill in the values itself.
    """
    job = work.description
    has_own_schedule = job.mpi or job.interactive or job.notify or job.start_time or job.checkpoint_files
    has_own_files = job.proxy or job.token_file or job.input_data or job.output_data or job.output_names
    is_rewritten_at_the_site = job.slurm or job.htcondor_ad or job.site_values
    if has_own_schedule or has_own_files or is_rewritten_at_the_site or (work.origin and (job.stdout or job.stderr)):
        return False
    if any(OWN_ROW in text for text in job.environment.values()) or (work.is_command and _may_be_respelt(work)):
        return False
    rest = replace(job, name="", arguments="", argv=(), stdout=None, stderr=None, output_sandbox=(), attributes={})
    rest = replace(rest, environment=dict.fromkeys(job.environment, ""))
    return not has_marks(replace(work, description=rest, inputs=(), call=None, member_folder="", common_outputs=()))


def _may_be_respelt(work: Work) -> bool:
    """A command's word that is the path of one of its files becomes that file's name in a scratch folder."""
    job = work.description
    paths = [word for word in job.argv if _ABSOLUTE.match(word)]
    if paths and has_marks((paths, job.output_sandbox)):
        return True
    return has_marks(job.argv) and any(file.source for file in work.inputs)

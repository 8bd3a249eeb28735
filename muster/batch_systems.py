"""Finding out which batch system a host submits to, and the module that its commands come from."""

import re
import shlex
from typing import NamedTuple

NAMES = "slurm|(open)?pbs(pro)?|torque|lsf|[su]ge|gridengine|(ht)?condor"
"""What centres call the modules of batch systems, as a regular expression for Python and for `grep -E`."""
LIST_MODULES = f"module -t avail 2>&1 | grep -oiE '^([[:alnum:]_-]+/)?({NAMES})\\b' | sort -u | head"

_SYSTEMS = {
    "slurm": ("sbatch sinfo", "sinfo -h"),
    "pbs": ("qsub pbsnodes", "qstat -B"),
    "lsf": ("bsub bqueues", "bqueues"),
    "gridengine": ("qsub qconf", "qconf -sql"),
    "htcondor": ("condor_submit condor_q", "condor_q -totals"),
}
"""Each kind's programs, and a question for its server. Slurm is first, as it has wrappers with the others' names.

HTCondor is last, as it is often installed beside a cluster's own system, to send jobs elsewhere.
"""
_NOT_SET_UP = re.compile(
    r"configuration source|(slurm|pbs|lsf)\.conf|pbsconf|cell directory|SGE_ROOT|act_qmaster|CONDOR_CONFIG"
)
"""What commands say that are installed, and belong to no cluster."""
_MARK = "MUSTER-FOUND"
_ASK = f"""\
ask() {{
    type -P $2 >/dev/null || return 0
    said=$(timeout 10 $3 2>&1 >/dev/null)
    printf '\\n%s\\n' "{_MARK}|$1|$?|$4|${{said//$'\\n'/ }}"
}}
"""


class Found(NamedTuple):
    kind: str
    answers: bool
    module: str
    """Empty if the commands are there without one."""


def script(setup: str) -> str:
    """Bash that looks in a plain shell, in a login shell, after the `setup`, and then in each likely module."""
    asks = (f'ask {kind} "{programs}" "{question}" "$1" &' for kind, (programs, question) in _SYSTEMS.items())
    look = f"{_ASK}look() ( {' '.join(asks)} wait )"
    in_modules = f'for each in $({LIST_MODULES}); do (module load "$each" >/dev/null && look "$each"); done'
    after_setup = f"(eval {shlex.quote(setup)} >/dev/null; look)" if setup else ""
    logged_in = shlex.quote("\n".join([look, "look", after_setup, in_modules, "kill -KILL 0"]))
    login = """timeout -s KILL 60 bash -lc 'eval "$MUSTER_SCRIPT"'"""
    return (
        f"{{\n{look}\nlook &\nMUSTER_SCRIPT={logged_in} {login}\nwait; echo; echo {_MARK}\n}} </dev/null 2>/dev/null\n"
    )


def read(output: str) -> list[Found] | None:
    """One for each batch system that is set up there, the best choice first. None if the script did not run."""
    if _MARK not in (lines := output.splitlines()):
        return None
    rows = (row for line in lines if len(row := line.split("|", 4)) == 5 and row[0] == _MARK and row[1] in _SYSTEMS)
    found = [
        Found(kind, code == "0", module)
        for _, kind, code, module, said in rows
        if code == "0" or not _NOT_SET_UP.search(said)
    ]
    best: dict[str, Found] = {}
    for each in sorted(found, key=lambda each: (not each.answers, [*_SYSTEMS].index(each.kind), len(each.module))):
        best.setdefault(each.kind, each)
    return list(best.values())

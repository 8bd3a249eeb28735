"""The scripts that a pilot writes once for all its jobs, and the variables by which a job finds them."""

from __future__ import annotations

import os
import re
import shlex
import sys

from jss.pilot.framing import to_json
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Run
from jss.pilot.process.spawning import which
from jss.pilot.spool import Spool
from jss.pilot.steps.job import NESTED, SLURM_FILE, VARIABLE, Allocation, Job, Share

_MAIN = "import sys; sys.path.insert(0, sys.argv.pop(1)); from jss.pilot.steps.commands import main; main()"
_RUN = """\
theirs=${{LD_LIBRARY_PATH+=$LD_LIBRARY_PATH}}
LD_LIBRARY_PATH={libraries} exec {python} -I -S -X utf8 -c {main} {zipapp} "$theirs" {command} "$@"
"""
# Bash finds a function whatever a login file or a `module load` has done to the PATH. After `srun ... &` it runs in a
# subshell, whose id is the one that the script has in `$!`. So that passes on the signals for which it has no trap.
_FUNCTION = '() {{ if [ -x {srun} ]; then . {body}; else command srun "$@"; fi; }}'
_BODY = """\
[ "$BASHPID" != $$ ] || {{ {srun} "$@"; return; }}
trap - URG
local name names= caught= code=0
{run} srun-with-parent "$@" <&0 &
for name in HUP TERM USR1 USR2 ALRM XCPU; do
    [ -n "$(trap -p $name)" ] || {{ trap "caught=1; kill -$name $! 2>/dev/null || :" $name; names+=" $name"; }}
done
until wait $! && code=0 || {{ code=$?; ! kill -0 $! 2>/dev/null; }}; do :; done
[ -z "$caught" ] || exit $code
eval "trap - URG$names"
return $code
"""
_PATHS = {"srun": "bin/srun", "run": "run", "body": "function"}
_DIGITS = re.compile("[0-9]+")
_LMOD = "__LMOD_Priority_PATH"
_FOR_SLURM = ("PATH", "LD_LIBRARY_PATH", "HOME", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_MPI_TYPE")
_NO_ALLOCATION = dict.fromkeys(("SLURM_PARTITION", "SLURM_RESERVATION"), "in-a-Muster-job-use-the-srun-on-its-PATH")
"""Only Slurm's own `srun` reads these, and only to queue an allocation, which they make it fail to do."""


def write_script(path: str, text: str) -> None:
    """With -p, bash reads no file of the user's. Unlike sh, it passes exported functions on."""
    write_private(path, f"#!{which('bash', dict(os.environ)) or '/bin/bash'} -p\n{text}", 0o700)


def write_private(path: str, text: str, mode: int = 0o600) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(os.fsencode(text))


class Tools:
    """`site` has the variables that the pilot was started with."""

    def __init__(self, spool: Spool, site: dict[str, str]) -> None:
        self.folder = spool.path("steps")
        self._bin = os.path.join(self.folder, "bin")
        self._site = site
        self._host = os.uname().nodename
        self._is_under_slurm = spool.ticket.allocated_by == "slurm"
        self._is_written = False
        self._paths = {name: shlex.quote(f"{self.folder}/{path}") for name, path in _PATHS.items()}
        self._variables = {"BASH_FUNC_srun%%": _FUNCTION.format_map(self._paths)}
        self._srun = which("srun", site)
        self._variables |= _NO_ALLOCATION if self._srun or self._is_under_slurm else {}

    def equip(self, order: Run, workspace: Workspace) -> Job:
        """Give a job its `srun`, for the slots of this part."""
        environment = workspace.environment
        if not self._is_written:
            self._write(environment.get("MUSTER_SITE", ""))
        ranks = order.world[order.part] if order.world else 1
        memory = (order.memory or 0) * (ranks if order.flavour not in ("", "plain") else 1)
        share = order.shares[0] if order.shares else Share(self._host, order.cpus, ranks, order.gpus, memory)
        number = environment.get("SLURM_JOB_ID") or _number(environment.get("MUSTER_JOB_ID", ""))
        job = Job(number, workspace.folder, workspace.private("steps"), self.folder, [share], not order.folder)
        environment.update(self._variables)
        environment.pop(NESTED, None)  # It may have been submitted by a task.
        # Lmod keeps a folder with a negative priority ahead of those that it adds.
        environment[_LMOD] = f"{self._bin}:-100;{environment.get(_LMOD, '')}".rstrip(";")
        environment[VARIABLE] = to_json(job)
        environment["PATH"] = f"{self._bin}:{environment.get('PATH', os.defpath)}"
        return job

    def _write(self, site_name: str) -> None:
        site = self._site
        os.makedirs(self._bin, exist_ok=True)
        words = {"libraries": site.get("LD_LIBRARY_PATH", ""), "python": sys.executable, "main": _MAIN}
        words = {name: shlex.quote(word) for name, word in (words | {"zipapp": os.path.abspath(sys.argv[0])}).items()}
        for name, command in (("run", ""), ("bin/srun", "srun"), ("rsh", "rsh")):
            write_script(os.path.join(self.folder, name), _RUN.format(**words, command=command))
        write_private(os.path.join(self.folder, "function"), _BODY.format_map(self._paths))
        if self._is_under_slurm and self._srun and {"SLURM_JOB_ID", "SLURMD_NODENAME"} <= site.keys():
            # The step that spreads pilots over several nodes has no MPI, which says nothing of the site's default.
            environment = {name: site[name] for name in _FOR_SLURM if site.get(name, "none") != "none"}
            allocation = Allocation(site_name, site["SLURM_JOB_ID"], site["SLURMD_NODENAME"], self._srun, environment)
            write_private(os.path.join(self.folder, SLURM_FILE), to_json(allocation))
        self._is_written = True


def _number(job: str) -> str:
    """Programs take `SLURM_JOB_ID` for a number. A member's is made as that of an array's is."""
    number, *rest = _DIGITS.findall(job) or ["0"]
    for each in rest:
        number += each.zfill(5)
    return str(number)

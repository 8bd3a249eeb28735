"""The script that every rank runs, and what the pilot learns from it about the ranks' ends."""

from __future__ import annotations

import asyncio
import os
import shlex
from contextlib import ExitStack

from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Cause, Finished, Run
from jss.pilot.mpi import pipes
from jss.pilot.mpi.choice import Choice
from jss.pilot.mpi.installations import LAUNCHER_NAMES, write_script
from jss.pilot.mpi.launchers import Hydra, Launcher
from jss.pilot.process.keeper_pool import signal_name
from jss.pilot.process.spawning import which
from muster.mpi import TITLES

# The script gives the input file to rank 0 directly, since mpiexec forwards only a trickle. It reports a
# failure, since MPICH waits for ever for a rank that died before MPI_Init. And MPICH can overlook a
# rank that leaves without MPI_Finalize, whose PMI socket is then still open at the far end: so the
# script closes it, and stays long enough for the proxy to notice and to kill it.
#
# A rank other than 0 that starts a world of its own leaves a sign in a file, however it was linked or
# wrapped. The first rank of any Open MPI world writes its settings there. Under Open MPI, an MPICH
# writes its greeting to the launcher there, and fails. Under MPICH, so does our stand-in for mpiexec.
# The sign is no fault if the rank also joins the job's world, as one that farms out tasks does. Where
# that is not expected, the file is the mailbox, and the pilot ends the job at once.
# Where there is doubt that the ranks will join, Open MPI's rank 0 writes the same settings as proof.
_SCRIPT = """\
{exports}
rank=${rank} input=/dev/null socket={socket} proof=
sign={sign}
case $rank in
{own_exports}
esac
unset MUSTER_RANK_SCRIPT MUSTER_RANK_SHELL
if [ "$rank" = 0 ]; then
    input={stdin} proof={proof}
    [ -z "$proof" ] || export OMPI_MCA_mpi_show_mca_params=api OMPI_MCA_mpi_show_mca_params_file="$proof"
else
    export OMPI_MCA_mpi_show_mca_params=api OMPI_MCA_mpi_show_mca_params_file="$sign"
    {watch}
fi
{command} <"$input"
status=$?
if [ $status != 0 ]; then
    echo "$rank $status" >{mailbox}
elif [ -n "$proof" ] && [ ! -s "$proof" ]; then
    echo "$rank alone" >{mailbox}
elif [ -n "$socket" ] && [ -n "$BASH_VERSION" ] && ! read -t 0 -u "$socket"; then
    [ ! -s "$sign" ] || echo "$rank alone" >{mailbox}
    echo "$rank suspect" >{mailbox}
    exec {{socket}}>&-
    sleep 0.2
    echo "$rank cleared" >{mailbox}
fi
exit $status
"""
_FALSE_LAUNCHER = 'exec 9>>"$sign"; export PMI_FD=9 MPIR_CVAR_PMI_VERSION=1'
_NESTED_LAUNCHER = """\
[ -z "$OMPI_MCA_mpi_show_mca_params_file" ] || echo "{sign}" >>"$OMPI_MCA_mpi_show_mca_params_file"
exec {real} "$@"
"""
_NESTED, _OF_OPEN_MPI, _OF_MPICH = "# by mpiexec", "# by MPI_COMM_WORLD", "cmd=init "


def _exports(variables: dict[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


class Ranks:
    def __init__(self, order: Run, workspace: Workspace) -> None:
        self.failure: asyncio.Future[tuple[str, int]] = asyncio.get_running_loop().create_future()
        self.listening = True
        self.script = ""
        self._order = order
        self._workspace = workspace
        self._suspects: set[str] = set()
        self._choice: Choice | None = None
        self._alone = ""
        """The rank that started a world of its own, in words."""

    def prepare(self, launcher: Launcher, choice: Choice, cleanup: ExitStack) -> dict[str, str]:
        """Write the script, and return the variables by which a proxy's ranks find it."""
        workspace, quote = self._workspace, shlex.quote
        script, mailbox = workspace.private("rank"), workspace.private("ranks")
        self.script, self._choice = script, choice
        hydra, doubted = isinstance(launcher, Hydra), choice.doubt and sum(self._order.world) > 1
        folder = self._make_stand_ins() if hydra else ""
        text = _SCRIPT.format(
            # Set again here, as Open MPI puts the first pilot's values in the place of this one's.
            exports=_exports(launcher.variables()),
            own_exports="\n".join(f"{rank}) {_exports(own)};;" for rank, own in workspace.rank_environments.items()),
            rank=launcher.rank_variable,
            socket="$PMI_FD" if hydra else "",
            sign=f"{quote(folder)}/$rank" if hydra and not choice.foreign else quote(mailbox),
            watch=f"PATH={quote(folder)}:$PATH" if hydra else _FALSE_LAUNCHER,
            proof=quote(workspace.private("world")) if doubted and not hydra else "",
            stdin=quote(workspace.rank_input),
            command=shlex.join(launcher.rank_command()),
            mailbox=quote(mailbox),
        )
        with open(script, "w") as file:
            file.write(text)
        pipes.mailbox(mailbox, self._on_message, cleanup)
        return {"MUSTER_RANK_SCRIPT": script, "MUSTER_RANK_SHELL": which("bash", workspace.environment) or "/bin/sh"}

    def _make_stand_ins(self) -> str:
        """A folder with scripts by the names of mpiexec, which also takes the ranks' signs."""
        os.mkdir(folder := self._workspace.private("signs"))
        for name in LAUNCHER_NAMES:
            if real := which(name, self._workspace.environment):
                write_script(os.path.join(folder, name), _NESTED_LAUNCHER.format(sign=_NESTED, real=shlex.quote(real)))
        return folder

    def _on_message(self, words: list[str]) -> None:
        if not self.listening:
            return
        if " ".join(words).startswith((_NESTED, _OF_OPEN_MPI, _OF_MPICH)):
            self._note_alone("a rank")
        elif len(words) == 2 and words[0].isdigit():
            rank, status = words
            if status == "suspect":
                self._suspects.add(rank)
            else:
                self._suspects.discard(rank)
            if status == "alone" or (status == "cleared" and rank != "0" and self._choice and self._choice.doubt):
                self._note_alone(f"rank {rank}")
            elif status.isdigit() and not self.failure.done():
                self.failure.set_result((rank, int(status)))

    def _note_alone(self, who: str) -> None:
        self._alone = self._alone or who
        if not self.failure.done():
            self.failure.set_result(("", 1))

    def failure_report(self) -> Finished | None:
        attempt = self._order.attempt
        if self._alone and self._choice:
            mpicc = f"the mpicc of {TITLES[self._choice.flavour]}"
            advice = f"build its program with {mpicc} or set SubJobType, and start it without mpiexec"
            reason = f"{self._alone} did not join the job's MPI world: {self._choice.doubt or advice}"
            return Finished(attempt, Cause.LAUNCHER, 1, reason)
        if self.failure.done():
            rank, status = self.failure.result()
            if 128 < status <= 192:
                return Finished(attempt, Cause.SIGNAL, status, f"rank {rank} was killed by {signal_name(status - 128)}")
            return Finished(attempt, Cause.RANK, status, f"rank {rank} exited with code {status}")
        if self._suspects:
            return Finished(attempt, Cause.DESERTED, 1, f"rank {min(self._suspects)} exited without MPI_Finalize")
        return None

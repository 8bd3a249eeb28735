"""A step's tasks on one part: starting them, and carrying their streams to and from the step's `srun`."""

from __future__ import annotations

import asyncio
import errno
import os
import re
import resource
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress

from jss.pilot.process.spawning import which
from jss.pilot.steps import environment, files, waiting
from jss.pilot.steps import messages as m
from jss.pilot.steps.job import Job
from jss.pilot.steps.loans import Loans
from jss.pilot.steps.parent import die_with_parent

_FILTER_TIMEOUT = 1.0
"""How long what a task has left behind, such as a `tee`, may keep its streams open."""
_SIGN = "OMPI_MCA_mpi_show_mca_params_file"
_ALONE = (
    "it started an Open MPI world of its own; start the program with mpirun, or add --mpi=pmix at a Slurm site,"
    " or --mpi=none if that is meant"
)


class Input:
    """The step's standard input. It goes through a file, so that a task that does not read holds up no other."""

    def __init__(self, job: Job, channel: m.Channel) -> None:
        self._file = tempfile.TemporaryFile(dir=job.path(""), buffering=0)  # noqa: SIM115
        self._channel = channel
        self._has_ended = False
        self._grown = asyncio.Event()

    def add(self, piece: bytes) -> None:
        self._has_ended = not piece
        self._file.write(piece)
        self._grown.set()

    def close(self) -> None:
        self._file.close()

    async def feed(self, pipe: int) -> None:
        offset = 0
        os.set_blocking(pipe, False)
        with open(pipe, "wb", buffering=0), suppress(BrokenPipeError):
            while (piece := os.pread(self._file.fileno(), waiting.PIECE, offset)) or not self._has_ended:
                if piece:
                    await waiting.ready(pipe, to_write=True)
                    offset += os.write(pipe, piece)
                else:
                    self._channel.send(m.Hungry(offset))
                    self._grown.clear()
                    await self._grown.wait()


class Tasks:
    """`open_files` is the limit that they are to have."""

    def __init__(self, job: Job, channel: m.Channel, copies: files.Copies, open_files: tuple[int, int]) -> None:
        self._job = job
        self._channel = channel
        self._copies = copies
        self._open_files = open_files
        self._loans = Loans()
        self._input = Input(job, channel)
        self._pmi: dict[int, socket.socket] = {}
        self._running: dict[int, bool] = {}
        """By process id, whether a task leads a process group."""

    async def serve(self) -> None:
        """Return when the `srun` has gone, and leave no task."""
        with ExitStack() as cleanup:
            for end in (self._channel.close, self._input.close, self._loans.close):
                cleanup.callback(end)
            cleanup.callback(self._signal, signal.SIGKILL)
            request, _ = await self._channel.receive()
            if request:
                await self._converse(request, cleanup)

    async def _converse(self, request: m.Open, cleanup: ExitStack) -> None:
        job, slurm = self._job, self._job.allocation()
        lender = [os.path.join(job.tools, "run"), "lend", self._loans.address]
        allocation = [slurm.site, slurm.job, slurm.node] if slurm else []
        self._channel.send(m.Opened(lender, self._copies.wanted(request), allocation))
        while True:
            message, payload = await self._channel.receive()
            if isinstance(message, m.File):
                self._copies.add(request, message.name, payload)
            elif isinstance(message, m.Start):
                running = asyncio.ensure_future(self._run_all(request, message))
                running.add_done_callback(self._on_end)
                cleanup.callback(running.cancel)
            elif isinstance(message, m.Signal):
                self._signal(message.number)
            elif isinstance(message, m.Data) and message.stream == m.STDIN:
                self._input.add(payload)
            elif isinstance(message, m.Data):
                with suppress(OSError, KeyError):  # The task may have ended.
                    self._pmi[message.rank].sendall(payload)
            else:
                return

    def _on_end(self, running: asyncio.Future[None]) -> None:
        if not running.cancelled() and running.exception():
            self._channel.close()
            running.result()

    def _signal(self, number: int) -> None:
        for pid, is_leader in self._running.items():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(-pid if is_leader else pid, number)

    async def _run_all(self, request: m.Open, start: m.Start) -> None:
        await self._loans.gather(start.loans * len(start.tasks))
        self._channel.send(m.Started())
        folders = request.folder, files.folder_for(self._job, request)
        variables = environment.applied(self._job, start, *folders)
        start.argv = [environment.moved(word, *folders) for word in start.argv]
        variables["PWD"] = start.folder = environment.moved(start.folder, *folders)
        if start.folder.startswith(f"{folders[1]}/") and folders[0] != folders[1]:
            with suppress(OSError):
                os.makedirs(start.folder, exist_ok=True)
        start.argv = [_with_own_proxy(self._job, word) for word in start.argv]
        await asyncio.gather(*(self._run(start, int(rank), variables | own) for rank, own in start.tasks.items()))

    async def _run(self, start: m.Start, rank: int, variables: dict[str, str]) -> None:
        loans = self._loans.by_rank.get(rank, [])
        for loan in loans:
            variables |= loan.variables
        if str(rank) in start.gpus:
            variables |= environment.showing_gpus(variables, start.gpus[str(rank)])
        sign = ""
        if start.offers_pmi and rank == 1 and "PMIX_RANK" not in variables and _SIGN not in variables:
            # The first rank of any Open MPI world writes its settings there.
            sign = variables[_SIGN] = self._job.path(self._loans.address)
            variables["OMPI_MCA_mpi_show_mca_params"] = "api"
        try:
            code = await self._run_program(start, rank, variables, [each for loan in loans for each in loan.sockets])
            end = m.Exited(rank, code or 1, _ALONE) if os.path.exists(sign) else m.Exited(rank, code)
        except OSError as error:
            what = f"enter {start.folder}" if error.filename == start.folder else f"run {start.argv[0]}"
            end = m.Exited(rank, error.errno or 1, f"cannot {what}: {error.strerror}")
        self._channel.send(end)
        for loan in loans:
            loan.repay(end.code if end.code >= 0 else 128 - end.code)

    async def _run_program(self, start: m.Start, rank: int, variables: dict[str, str], sockets: list[int]) -> int:
        with ExitStack() as afterwards:
            with ExitStack() as theirs:
                for each in sockets:
                    theirs.callback(os.close, each)
                readers: dict[int, int] = {}
                if start.offers_pmi and "PMI_RANK" not in variables:
                    ours, its = map(afterwards.enter_context, socket.socketpair())
                    self._pmi[rank], readers[m.PMI], sockets = ours, ours.fileno(), [its.fileno()]
                    theirs.callback(its.close)
                    variables |= {"PMI_RANK": str(rank), "PMI_SIZE": variables["SLURM_NTASKS"]}
                    for name in ("I_MPI_PMI", "I_MPI_PMI_LIBRARY"):  # With these, Intel MPI would ask for Slurm's.
                        variables.pop(name, None)
                    if "PMIX_RANK" in variables:  # MPICH would not know which of the two to use.
                        variables.setdefault("MPIR_CVAR_PMI_VERSION", "1")
                variables |= {"PMI_FD": str(sockets[0])} if sockets else {}
                streams: list[int | None] = [None] * 3 if start.direct else [subprocess.DEVNULL]
                if rank in start.readers:
                    streams[0], writer = pipe = os.pipe()
                    theirs.callback(os.close, pipe[0])
                    afterwards.callback(asyncio.ensure_future(self._input.feed(writer)).cancel)
                for stream in range(len(streams), 3):
                    readers[stream], writer = os.pipe()
                    afterwards.callback(os.close, readers[stream])
                    theirs.callback(os.close, writer)
                    streams.append(writer)
                process = self._spawn(start, variables, streams, sockets)
            return await self._watch(process, rank, readers)

    def _spawn(
        self, start: m.Start, variables: dict[str, str], streams: list[int | None], sockets: list[int]
    ) -> subprocess.Popen[bytes]:
        def prepare() -> None:
            die_with_parent()
            resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)

        def spawn(*argv: str, path: str) -> subprocess.Popen[bytes]:
            stdin, stdout, stderr = streams
            return subprocess.Popen(
                *(argv, 0, path, stdin, stdout, stderr, prepare),
                cwd=start.folder,
                env=variables,
                pass_fds=sockets,
                start_new_session=leads,
            )

        name, leads = start.argv[0], not (start.direct and os.isatty(0))
        path = which(name, variables) or f"./{name}"  # As under Slurm, the folder is searched last.
        try:
            process = spawn(*start.argv, path=path)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            process = spawn("sh", path, *start.argv[1:], path="/bin/sh")
        self._running[process.pid] = leads
        return process

    async def _watch(self, process: subprocess.Popen[bytes], rank: int, readers: dict[int, int]) -> int:
        """Wait for the task's end, and for the last of its output."""
        sending: set[int] = set()

        async def carry(stream: int, reader: int) -> None:
            while piece := await waiting.read(reader):
                sending.add(stream)
                await self._channel.send_in_turn(m.Data(stream, rank), piece)
                sending.discard(stream)

        carriers = [asyncio.ensure_future(carry(*each)) for each in readers.items()]
        try:
            await waiting.end_of(process.pid)
            if carriers:
                await asyncio.wait(carriers, timeout=_FILTER_TIMEOUT)
            if self._running.pop(process.pid):  # It is a zombie still, so its id is no other's.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            while sending and carriers:
                await asyncio.wait(carriers, timeout=_FILTER_TIMEOUT)
            return process.wait()
        finally:
            for carrier in carriers:
                carrier.cancel()
            await asyncio.gather(*carriers, return_exceptions=True)


def _with_own_proxy(job: Job, command: str) -> str:
    """`mpirun` names its proxy, and Intel's also what that starts, by their paths at the first part."""
    found = re.search(r"""(?<![^\s"';])(/[^\s"';]*/)(hydra_(?:bstrap|pmi)_proxy|orted|prted)\b""", command)
    if not found or os.path.exists(found[0]) or found[2] not in job.proxies:
        return command
    return command.replace(found[1], f"{os.path.dirname(job.proxies[found[2]])}/")

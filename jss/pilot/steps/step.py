"""Running one step, once it has its slots: from starting its tasks to its exit code."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import tempfile
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from typing import Any

from jss.pilot.job.streams import write_all
from jss.pilot.steps import environment, launchers, pmi, waiting, warning
from jss.pilot.steps import messages as m
from jss.pilot.steps.connection import Connection, Connector, lost
from jss.pilot.steps.job import Job, Refusal
from jss.pilot.steps.layout import Request
from jss.pilot.steps.options import Options
from jss.pilot.steps.output import Output, file_name
from jss.pilot.steps.slots import Block

_SETTLE, _GRACE = 1.0, 5.0
"""The tasks of a failed step have the first to end by themselves, and the second between SIGTERM and SIGKILL."""
_FORWARDED = (
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGINT,
    signal.SIGTERM,
)


def complain(text: str) -> None:
    with suppress(OSError):
        write_all(2, os.fsencode(f"srun: error: {text}\n"))


class Step:
    """`given` are the caller's variables."""

    def __init__(
        self, job: Job, options: Options, request: Request, blocks: list[Block], number: int, given: dict[str, str]
    ) -> None:
        self._job, self._options, self._request, self._blocks = job, options, request, blocks
        self._size = request.tasks
        self._node_of = {rank: node for node, block in enumerate(blocks) for rank in block.ranks}
        self._exported = environment.exported(options.get("export", "ALL"), given)
        self._variables = environment.of_step(job, number, blocks)
        if "cpus-per-task" in options:
            self._variables["SLURM_CPUS_PER_TASK"] = str(request.cpus)
        self._name = options.get("job-name") or os.path.basename(options.argv[0])
        if "job-name" in options or "SLURM_JOB_NAME" not in given:
            self._variables["SLURM_JOB_NAME"] = self._name
        self._here = job.spelt(os.getcwd())
        self._folder = os.path.normpath(os.path.join(self._here, options.get("chdir", "")))
        self._mpi = options.get("mpi", "")
        self._kills_on_failure = bool(options.number("kill-on-bad-exit")) or self._mpi.startswith("pmi")
        self._wait, self._time_limit = options.number("wait"), options.time_limit()
        self._source, self._readers = self._open_input()
        self._direct = (
            self._size == 1 and not blocks[0].part and not options.keys() & {"label", "input", "output", "error"}
        )
        if "pty" in options and not self._direct:
            raise Refusal("--pty is only for one task on the job's first node, with no label and no files; add -n1")
        self._output = Output(options, self._size, self._folder, self._variables_of)
        self._pmi = pmi.Server([len(block.ranks) for block in blocks], self._tell_rank, self._abort)
        self._parts: list[Connection] = []
        self._ended: set[int] = set()
        self._failure: int | None = None
        self._starting = len(blocks)
        self._is_ending = self._is_warned = self._offers_pmi = False
        self._sent, self._hungry = 0, asyncio.Event()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._duties: list[asyncio.Future[None]] = []

    def _variables_of(self, rank: int) -> dict[str, str]:
        node = self._node_of[rank]
        return self._exported | self._variables | self._of_node(node) | environment.of_task(self._blocks[node], rank)

    def _of_node(self, node: int) -> dict[str, str]:
        block = self._blocks[node]
        cpus = self._request.takes(len(block.ranks), len(self._blocks)).cpus
        return environment.of_node(
            self._job, node, block, cpus if self._is_exact else self._job.shares[block.part].cpus
        )

    @property
    def _is_exact(self) -> bool:
        return bool(self._options.keys() & {"exact", "exclusive", "cpus-per-task"})

    def _open_input(self) -> tuple[int, range]:
        """Where the standard input comes from, and the ranks that get it."""
        source = self._options.get("input", "all")
        if source == "none":
            return 0, range(0)
        if source.isdecimal() and int(source) < self._size:
            return 0, range(int(source), int(source) + 1)
        if source == "all":
            return 0, range(self._size)
        if len(names := {file_name(source, self._variables_of(rank)) for rank in range(self._size)}) > 1:
            raise Refusal("--input cannot name a file for each task; have the tasks open theirs by $SLURM_PROCID")
        return os.open(os.path.join(self._folder, names.pop()), os.O_RDONLY), range(self._size)

    async def run(self) -> int:
        connector, loop = Connector(self._job), asyncio.get_running_loop()
        others: list[asyncio.Future[None]] = []
        try:
            calls = (connector.open(block.part, self._options.argv, self._folder) for block in self._blocks)
            self._parts = await asyncio.gather(*calls)
            others = [self._take_on(self._run_launcher(each)) for each in self._launchers()]
            for node in range(len(self._blocks)):
                self._parts[node].channel.send(self._start(node, len(others)))
                self._take_on(self._listen(node))
            self._take_on(self._send_input())
            for number in _FORWARDED:
                if signal.getsignal(number) != signal.SIG_IGN:
                    loop.add_signal_handler(number, self._on_signal, number)
            if self._time_limit:
                loop.call_later(self._time_limit, self._abort, 128 + signal.SIGTERM, "the step has reached its --time")
            with ExitStack() as cleanup:
                if warning.FOR_TASKS in self._exported:
                    warning.listen(self._job, self._on_signal, cleanup)
                await self._over
            return self._failure or 0
        finally:
            await connector.close()
            if others:  # They end with their lenders.
                await asyncio.wait(others, timeout=_GRACE if len(self._ended) == self._size else 0)
            for duty in self._duties:
                duty.cancel()
            await asyncio.gather(*self._duties, return_exceptions=True)

    def _take_on(self, work: Coroutine[Any, Any, None]) -> asyncio.Future[None]:
        def on_end(duty: asyncio.Future[None]) -> None:
            if not duty.cancelled() and (error := duty.exception()) and not self._over.done():
                self._over.set_exception(error)

        self._duties.append(asyncio.ensure_future(work))
        self._duties[-1].add_done_callback(on_end)
        return self._duties[-1]

    @property
    def _is_world(self) -> bool:
        return self._size > 1 and self._mpi != "none"

    def _launchers(self) -> list[launchers.Command]:
        job, blocks, opened = self._job, self._blocks, [part.opened for part in self._parts]
        linked = launchers.linked_mpi(self._options.argv, self._folder, self._exported)
        doubt = linked.doubt if linked and self._is_world else ""
        mpi = self._mpi or ("pmix" if "PMIx" in doubt else "")
        slurm, own = launchers.slurm_step(job, blocks, opened, mpi, self._name), None
        has_pmix = bool(slurm) and mpi.startswith("pmix")
        if doubt and not (slurm and "PMIx" in doubt):
            raise Refusal(f"{self._options.argv[0]} would not be one MPI world (add --mpi=none if it is none): {doubt}")
        self._offers_pmi = self._is_world and not doubt
        if linked and linked.flavour == "openmpi" and not has_pmix:
            if self._is_world:
                own = launchers.open_mpi(job, blocks, opened, linked, self._exported)
            else:  # With this, version 4 refuses to be a world of one.
                del self._variables["SLURM_STEP_ID"]
        return [each for each in (slurm, own) if each]

    def _start(self, node: int, loans: int) -> m.Start:
        block, request = self._blocks[node], self._request
        tasks = {str(rank): environment.of_task(block, rank) for rank in block.ranks}
        start = m.Start(
            self._options.argv, self._folder, environment.changes(self._job.environment, self._exported), tasks
        )
        start.variables = self._variables | self._of_node(node)
        start.cpus = request.cpus
        gpus = {str(rank): request.gpus_of(local, block.gpus) for local, rank in enumerate(block.ranks)}
        start.gpus = {rank: places for rank, places in gpus.items() if places is not None}
        start.readers = [rank for rank in block.ranks if rank in self._readers and not self._direct]
        start.direct, start.offers_pmi, start.loans = self._direct, self._offers_pmi, loans
        return start

    async def _run_launcher(self, command: launchers.Command) -> None:
        """What it says of its lenders' ends is no news. It is shown only if the launcher is the first to give up."""
        with tempfile.TemporaryFile(dir=self._job.path("")) as log:
            process = subprocess.Popen(
                command.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=command.environment,
                start_new_session=True,
            )
            try:
                await waiting.end_of(process.pid)
            finally:
                process.terminate()
            if (code := process.wait()) and not self._starting:
                await asyncio.wait([self._over], timeout=_SETTLE)
            if (code or self._starting) and self._failure is None and not self._over.done():
                log.seek(0)
                write_all(2, log.read())
                if self._starting:
                    raise Refusal(f"{command.title} could not start the step")
                self._failure = code if code > 0 else 128 - code
            if code:
                self._end(0)

    async def _listen(self, node: int) -> None:
        while True:
            message, payload = await self._parts[node].channel.receive()
            if isinstance(message, m.Data) and message.stream == m.PMI:
                self._pmi.hear(message.rank, payload)
            elif isinstance(message, m.Data):
                self._output.write(message.rank, message.stream, payload)
            elif isinstance(message, m.Started):
                self._starting -= 1
            elif isinstance(message, m.Hungry):
                if message.offset == self._sent:
                    self._hungry.set()
            elif isinstance(message, m.Exited):
                self._on_exit(message)
            elif self._ended.issuperset(self._blocks[node].ranks):
                return
            else:
                raise lost(self._job, self._blocks[node].part)

    async def _send_input(self) -> None:
        piece = b"first"
        while piece:
            await self._hungry.wait()
            piece = await waiting.read(self._source)
            self._sent += len(piece)
            self._hungry.clear()
            for part, block in zip(self._parts, self._blocks):
                if block.ranks.start < self._readers.stop and self._readers.start < block.ranks.stop:
                    await part.channel.send_in_turn(m.Data(m.STDIN), piece)

    def _tell_rank(self, rank: int, answer: bytes) -> None:
        self._parts[self._node_of[rank]].channel.send(m.Data(m.PMI, rank), answer)

    def _on_exit(self, end: m.Exited) -> None:
        for stream in (m.STDOUT, m.STDERR):
            self._output.write(end.rank, stream, b"")
        self._ended.add(end.rank)
        if end.code and not self._is_warned:
            host = self._job.shares[self._blocks[self._node_of[end.rank]].part].host
            how = f"Exited with exit code {end.code}" if end.code > 0 else signal.strsignal(-end.code)
            complain(f"{host}: task {end.rank}: {end.complaint or how}")
            self._failure = max(self._failure or 0, end.code if end.code > 0 else 128 - end.code)
            if self._kills_on_failure or self._pmi.is_used or end.complaint:
                self._end(_SETTLE)
        if len(self._ended) == self._size:
            self._finish()
            return
        self._pmi.leave(end.rank)
        if self._wait and len(self._ended) == 1:
            reason = f"the first task ended {self._wait} s ago"
            asyncio.get_running_loop().call_later(self._wait, self._abort, 128 + signal.SIGKILL, reason)

    def _abort(self, code: int, reason: str) -> None:
        if not self._is_ending:
            complain(reason)
            self._failure = code if self._failure is None else self._failure
            self._end(0)

    def _end(self, delay: float) -> None:
        """End the tasks that are left. How they then exit is not the step's result."""

        def warn() -> None:
            self._is_warned = True
            self._on_signal(signal.SIGTERM)
            loop.call_later(_GRACE, self._on_signal, signal.SIGKILL)

        if not self._is_ending:
            self._is_ending, loop = True, asyncio.get_running_loop()
            loop.call_later(delay, warn)

    def _on_signal(self, number: int) -> None:
        for part in self._parts:
            part.channel.send(m.Signal(int(number)))
        if self._starting and number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            self._failure = self._failure or 128 + number
            self._finish()

    def _finish(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

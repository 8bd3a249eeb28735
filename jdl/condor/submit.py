"""Reads an HTCondor submit description into one job, or a sweep of them."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from jdl.classad.syntax import literal
from jdl.condor.commands import NAMES, Commands, command_of
from jdl.condor.dagman.gridway import read_template, template_options
from jdl.condor.functions import Scope
from jdl.condor.job import RANK, NoExecutable, read_job
from jdl.condor.lines import Block, Line
from jdl.condor.macros import Definition, Macros
from jdl.condor.queues import Queue
from jdl.condor.statements import Statements
from jdl.document import Document, Setting
from jdl.errors import JDLError, quoted, suggestion
from jdl.groups import MAX_MEMBERS, MAX_SWEEP, Run, Sweep
from jdl.reading import Reading
from jdl.templates import MARK, OWN_ID, mark, read_runs

_MOST_SUGGESTIONS = 50
_LATER_CLUSTERS = 9000
"""Added to the count of a file's later clusters, which then follows the number of its first: 42, 429001, 429002."""
_OVERRIDABLE = ("Step", "ItemIndex")
_DAG_MACROS = {"DAGNodeName": "DAG_NODE_NAME", "DAGParentNodeNames": "DAG_PARENT_NAMES"}


def read_submit(text: str, file: str, setting: Setting) -> Document:
    return read_block(Block.whole(text, file), setting)


def read_block(block: Block, setting: Setting) -> Document:
    """Read a description that may be only a part of its file."""
    if options := template_options(block):
        return read_template(options, setting)
    return _Reader(block, setting).read()


def _predefined(file: str) -> dict[str, str]:
    now, system = time.time(), os.uname()
    year, month, day = time.strftime("%Y %m %d", time.localtime(now)).split()
    return {
        **dict.fromkeys(("Process", "Step", "ItemIndex"), "0"),
        "Cluster": OWN_ID,
        "ClusterId": "$(Cluster)",
        "ProcId": "$(Process)",
        "Row": "$(ItemIndex)",
        "JobId": "$(Cluster).$(Process)",
        "Item": "",
        "Node": RANK,
        "DOLLAR": "$",
        "SUBMIT_FILE": file,
        "SUBMIT_TIME": str(int(now)),
        "YEAR": year,
        "MONTH": month,
        "DAY": day,
        "OPSYS": system.sysname.upper(),
        "ARCH": system.machine.upper(),
        "IsLinux": "true",
        "IsWindows": "false",
        "FULL_HOSTNAME": system.nodename,
        "HOSTNAME": system.nodename.partition(".")[0],
    }


class _Reader:
    def __init__(self, block: Block, setting: Setting) -> None:
        self._block = block
        self._setting = setting
        self._scope = Scope(setting.folder, Line("", block.source, block.start), setting.environment)
        self._cluster = self._first_cluster = setting.defaults.get("Cluster", OWN_ID).replace("$(Cluster)", OWN_ID)
        defaults = _predefined(block.source.file) | dict(setting.defaults) | {"Cluster": self._cluster}
        self._macros = Macros(defaults, setting.macros, self._scope)
        self._runs: list[Run[Reading]] = []
        self._jobs = 0
        self._clusters = 0
        self._cluster_start = 0
        self._executable: list[str] = []

    def read(self) -> Document:
        statements = Statements(self._macros, self._setting.folder)
        last = None
        for queue, last in statements.queues(self._block, self._setting.within):
            self._queue(queue, last)
        if not last:  # As in a description within a DAG.
            self._queue(Queue(1, (), (), range(1)), self._scope.start)
        elif not self._runs:
            raise last.absence("this queues no job: its count is 0, or it finds no items")
        elif statements.unqueued:
            self._warn(statements.unqueued[0], 'what follows the last "queue" has no effect; move it up')
        for number, definition in enumerate(self._unknown()):
            advice = suggestion(definition.name, NAMES) if number < _MOST_SUGGESTIONS else ""
            self._warn(definition.line, f"unknown command {quoted(definition.name)}, which no macro uses{advice}")

        warnings = tuple(self._macros.warnings)
        first = self._runs[0].template
        if self._jobs == 1:
            return Document("submit", replace(first, warnings=warnings), warnings)
        name, *others = {run.template.description.name for run in self._runs}
        is_shared = not (others or MARK.search(name) or OWN_ID in name)
        return Document("submit", Sweep(tuple(self._runs), name if is_shared else ""), warnings)

    def _queue(self, queue: Queue, line: Line) -> None:
        if not queue.jobs:
            self._warn(line, "this queues no job")
            return
        if self._jobs + queue.jobs > MAX_SWEEP or len(self._runs) >= MAX_MEMBERS:
            limits = f"{MAX_SWEEP:,} jobs, of which {MAX_MEMBERS:,} may differ in more than words"
            raise line.error(f"a description may queue {limits}; split it")
        self._choose_cluster()
        named = queue.columns(self._jobs - self._cluster_start)
        # The description's own `step` or `itemindex` wins, but not its `process` or `cluster`.
        named = {name: column for name, column in named.items() if name not in _OVERRIDABLE or not self._sets(name)}
        for name in ("Cluster", "Process"):
            if (definition := self._macros.get(name.lower())) and definition.line:
                self._warn(definition.line, f"{definition.name} is set for each job by queue; choose another name")
        columns = self._scope.columns = [*named.values()]
        self._scope.derived = {}

        def read(values: Sequence[str]) -> Reading:
            self._macros.begin_job({"Cluster": self._cluster} | dict(zip(named, values, strict=False)))
            return self._template(line) if values[0] == mark(0) else self._job(line, values[0])

        if queue.jobs > 1:
            with suppress(JDLError):  # This finds the columns that functions add.
                read([mark(number) for number in range(len(columns))])
        spellings = {name.lower(): name for name in queue.variables or ["Process"]}
        titles = [spellings.get(name.lower(), "") for name in named]
        runs = read_runs(queue.jobs, columns, read, line.source, line.offset, titles)
        if self._runs and runs[0].template.description.mpi:
            raise line.error("a parallel job can have only one kind of process; keep one queue statement")
        self._runs += runs
        self._jobs += queue.jobs
        self._macros.begin_job({})

    def _sets(self, name: str) -> bool:
        """Whether the file or a DAG's variables give this macro a value."""
        definition, given = self._macros.get(name.lower()), (*self._setting.defaults, *self._setting.macros)
        return bool(definition and definition.line) or name.lower() in map(str.lower, given)

    def _choose_cluster(self) -> None:
        """HTCondor begins a new one, with its processes counted from 0, when the text of `executable` changes."""
        executable = [found.value for key in ("executable", "cmd") if (found := self._macros.get(key))][:1]
        if self._runs and executable != self._executable:
            self._clusters += 1
            self._cluster, self._cluster_start = f"{self._first_cluster}{_LATER_CLUSTERS + self._clusters}", self._jobs
        self._executable = executable

    def _job_ad(self, process: str) -> dict[str, str]:
        """What only the queue knows of a job. The number of the submission is in the job's id."""
        given = self._setting.defaults
        ad = {"ProcId": process}
        ad |= {"ClusterId": self._cluster} if self._cluster != OWN_ID else {}
        ad |= {name: literal(given[macro]) for name, macro in _DAG_MACROS.items() if macro in given}
        numbers = {"DAGManJobId": given.get("DAGManJobId", ""), "DAGNodeRetry": given.get("RETRY", "")}
        return ad | {name: text for name, text in numbers.items() if text.isdecimal()}

    def _job(self, queue: Line, process: str) -> Reading:
        try:
            commands = Commands(self._macros, queue)
            return read_job(commands, self._job_ad(process), self._setting.folder, self._block.source)
        except NoExecutable:
            raise self._no_executable(queue) from None

    def _template(self, queue: Line) -> Reading:
        warnings, self._macros.warnings = self._macros.warnings, {}  # A template's warnings would show marks.
        self._scope.is_template = True
        try:
            reading = self._job(queue, mark(0))
        finally:
            self._macros.warnings, self._scope.is_template = warnings, False
        # The form of a path decides where its file goes, which a few samples of a mixed list would not show.
        job = reading.description
        paths = repr((job.executable, job.stdin, job.input_sandbox, job.output_sandbox, job.output_names))
        paths += job.container_image
        for number, column in enumerate(self._scope.columns):
            if mark(number) in paths and len(set(map(_shape, column.values))) > 1:
                raise queue.error("the files of these jobs differ in kind")  # Each job is then read by itself.
        return reading

    def _unknown(self) -> list[Definition]:
        keys = (key for key in self._macros if key not in self._macros.used and not key.startswith("my."))
        return [found for key in keys if not command_of(key) and (found := self._macros.get(key)) and found.line]

    def _no_executable(self, queue: Line) -> JDLError:
        for definition in self._unknown()[:_MOST_SUGGESTIONS]:
            if definition.line and (advice := suggestion(definition.name, ["executable"])):
                return definition.line.error(f"unknown command {quoted(definition.name)}{advice}")
        return queue.error('the job has no executable; name its program before "queue": executable = my-program')

    def _warn(self, line: Line | None, message: str) -> None:
        self._macros.warnings[(line or self._scope.start).warning(message)] = None


def _shape(value: str) -> tuple[bool, ...]:
    return "/" in value, value.endswith("/"), ".." in value, "/./" in value or "//" in value

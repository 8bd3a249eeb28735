"""Preparing a DAG node as it starts: reading its file, and gathering its parents' outputs."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

import jdl
from jdl import templates
from jdl.groups import Deferred, Graph, stated_jobs, with_jobs
from jss.client import JSS
from muster.errors import InvalidJob, NoRoom, Refused, Unreachable
from muster.files import manifest
from muster.files.manifest import MOST_FILES, decode, encode
from muster.messages import jss as m
from muster.messages.agent import GroupSpec
from muster.messages.jss import OutputFile
from muster.rpc.wire import R, Request
from muster.submission import parent_outputs, upload
from muster.submission.inputs import Sandbox
from muster.submission.prepare import Preparation
from muster_agent.links.retry import keep_trying
from muster_agent.model import Prepare, Producer

_AT_ONCE = 4
_REMEMBERED = 20_000
_SLOWEST_DISK = 2e6
"""In bytes a second. The JSS reads a whole file to share it."""


class ParentOutput(NamedTuple):
    producer: Producer
    file: OutputFile
    name: str
    """The name under which the child gets it."""


class OutputIndex:
    """The outputs of some attempts, to be searched by name."""

    def __init__(self, files: Iterable[tuple[Producer, OutputFile]]) -> None:
        self.outputs = [ParentOutput(producer, file, file.name) for producer, file in files]
        self._by_part: dict[str, list[ParentOutput]] = defaultdict(list)
        for output in self.outputs:
            for part in dict.fromkeys(output.name.split("/")):
                self._by_part[part].append(output)

    def near(self, text: str) -> list[ParentOutput]:
        last = text.rstrip("/").rpartition("/")[2]
        alike = [part for part in self._by_part if fnmatchcase(part, last)] if parent_outputs.is_glob(last) else []
        return list(dict.fromkeys(output for part in (last, *alike) for output in self._by_part.get(part, ())))

    def matching(self, pattern: str) -> list[ParentOutput]:
        """By a path in the producer's own folder."""
        return [g._replace(name=name) for g in self.near(pattern) if (name := parent_outputs.arrival(g.name, pattern))]

    def named(self, entry: str) -> list[ParentOutput]:
        """By an entry of an input sandbox."""
        return [g._replace(name=name) for g in self.near(entry) if (name := parent_outputs.arrival_for(g.name, entry))]


class NodeInputs:
    def __init__(self, jss: JSS, environment: dict[str, str]) -> None:
        self._jss = jss
        self._environment = environment
        """What a node's file sees, besides the variables of its DAG."""
        self._concurrency = asyncio.Semaphore(_AT_ONCE)
        self._listings: dict[Producer, list[m.OutputFile]] = {}
        self._last: tuple[tuple[Producer, ...], OutputIndex] = (), OutputIndex(())

    async def prepare(self, task: Prepare, wanted: Callable[[], bool]) -> m.Work | GroupSpec:
        async with self._concurrency:
            if not wanted():
                raise Refused("it ended while it waited to be prepared")
            if task.node.deferred:
                return await self._deferred(task, task.node.deferred)
            body = task.node.job or task.node.group
            assert body
            asked: list[ParentOutput] = []
            for pattern, producers in task.imports:
                asked += (await self.available(producers)).matching(pattern)
            body = _with_inputs(body, await self.share(asked), replacing=True)
            _require_imports(body, (pattern for pattern, _ in task.imports))
            if asked:
                return body
            return _with_inputs(body, await self.share(_by_default(body, await self.available(task.parents))))

    async def _deferred(self, task: Prepare, deferred: Deferred) -> m.Work | GroupSpec:
        loop, folder = asyncio.get_running_loop(), Path(task.node.folder)
        available = await self.available(task.parents)

        def read() -> tuple[m.Work | GroupSpec, list[ParentOutput], bool]:
            environment = {**self._environment, **task.submitter.environment}
            preparation = Preparation(submitter=task.submitter._replace(environment=environment))
            document = _read(deferred, folder, task.macros, environment)
            if document.after:
                raise InvalidJob(f"{deferred.file}: a DAG's node waits for its parents; remove its --dependency")
            body = preparation.body(document, folder, lambda entry: bool(available.named(entry)), deliver=True)
            outputs, asked = _needed(body, document, available)
            # What was delivered to its own folder is taken from there, since a script may have changed it.
            here, kept = encode(str(folder)), Sandbox()
            for output in (each for each in outputs if each.producer.folder == here and not asked):
                if not manifest.is_folder(output.file) and os.path.lexists(path := folder / decode(output.name)):
                    kept.add(decode(output.name), path, lambda: f"node {task.node.key}")
            kept.close()
            body = _with_inputs(body, [replace(file, source="") for file in preparation.describe(kept)])
            outputs = [output for output in outputs if asked or output.producer.folder != here]
            return upload.send_inputs([body], preparation.sources, self.caller(loop))[0], outputs, asked

        body, outputs, asked = await asyncio.to_thread(read)
        if isinstance(body, Graph):
            body = replace(body, environment={**task.submitter.environment, **body.environment})
        shared = await self.share(outputs)
        # If it runs in its user's folder, only what it asked for is put there.
        return _with_inputs(body, [file if asked else replace(file, fetched=False, source="") for file in shared])

    async def available(self, producers: tuple[Producer, ...]) -> OutputIndex:
        """The children of one edge are given the very same tuple, one after the other."""
        if producers is not self._last[0]:
            files = [(producer, file) for producer in producers for file in await self._list(producer)]
            self._last = producers, OutputIndex(files)
        return self._last[1]

    async def _list(self, producer: Producer) -> list[m.OutputFile]:
        if (files := self._listings.get(producer)) is None:
            listed = await self._ask(m.ListOutputs(producer.uri, producer.dispatch_number))
            if len(self._listings) >= _REMEMBERED:
                self._listings.clear()
            files = self._listings[producer] = [replace(file, content=None) for file in listed]
        return files

    async def share(self, outputs: Iterable[ParentOutput]) -> list[m.InputFile]:
        """Different files of one name each go into a folder named after the node that wrote it."""
        by_name: dict[str, list[ParentOutput]] = defaultdict(list)
        for output in await self._with_targets(outputs):
            by_name[output.name].append(output)
        by_producer: dict[Producer, dict[str, m.OutputFile]] = defaultdict(dict)
        for name, namesakes in by_name.items():
            same = len({manifest.identity(output.file) for output in namesakes}) == 1
            for output in namesakes[:1] if same else namesakes:
                by_producer[output.producer][name if same else f"{output.producer.key}/{name}"] = output.file
        if sum(not name.endswith("/") for names in by_producer.values() for name in names) > MOST_FILES:
            raise InvalidJob(f"its parents give it over {MOST_FILES} files; list those that it needs as its inputs")
        files = []
        for producer, names in by_producer.items():
            request = m.ShareOutputs(producer.uri, producer.dispatch_number, [file.name for file in names.values()])
            patience = sum(file.size for file in names.values()) / _SLOWEST_DISK + len(names) / 10
            shared = await self._ask(request, patience)
            files += [replace(file, name=name) for name, file in zip(names, shared, strict=True)]
        return files

    async def _with_targets(self, outputs: Iterable[ParentOutput]) -> list[ParentOutput]:
        """A link whose target does not come along is replaced by a copy of that."""
        by_producer: dict[Producer, list[ParentOutput]] = defaultdict(list)
        for output in dict.fromkeys(outputs):
            by_producer[output.producer].append(output)
        for producer, own in by_producer.items():
            if any(output.file.link for output in own):
                moved = manifest.Tree(await self._list(producer)).moved([(output.name, output.file) for output in own])
                own[:] = [ParentOutput(producer, file, name) for name, file in moved]
        return [output for own in by_producer.values() for output in own]

    def caller(self, loop: asyncio.AbstractEventLoop) -> upload.Call:
        """For a thread to ask the JSS with."""
        return lambda request, continued=False: asyncio.run_coroutine_threadsafe(self._ask(request), loop).result()

    async def _ask(self, request: Request[R], patience: float = 0) -> R:
        # Neither error is the node's fault, and nobody is there to try again.
        return await keep_trying(lambda: self._jss.request(request, patience), (Unreachable, NoRoom))


def _read(deferred: Deferred, folder: Path, macros: dict[str, str], environment: dict[str, str]) -> jdl.Document:
    setting = jdl.Setting(folder, deferred.macros, macros | deferred.defaults, environment=environment)
    try:
        if deferred.text is None:
            return jdl.read_file(folder / deferred.file, setting)
        from jdl.condor import read_submit

        return read_submit("\n" * (deferred.line - 1) + deferred.text, deferred.file, setting)
    except jdl.JDLError as error:
        raise InvalidJob(str(error)) from None


def _needed(body: m.Work | GroupSpec, document: jdl.Document, parents: OutputIndex) -> tuple[list[ParentOutput], bool]:
    """The parents' outputs that a node is to get and has not found by itself, and whether it named them."""
    if not parents.outputs or not (jobs := list(stated_jobs(body))):
        return [], False
    entries = {templates.as_glob(entry) for job in jobs for entry in parent_outputs.entries(job.description)}
    if named := [output for entry in sorted(entries) for output in parents.named(entry)]:
        found = set.intersection(*({file.name for file in job.inputs} for job in jobs))
        return [output for output in named if output.name not in found], True
    if document.language != "submit":
        return _by_default(body, parents), False
    # An HTCondor job lists all its inputs, unless it counts on a shared filesystem.
    if not jobs[0].description.in_place:
        return [], False
    return [output for output in parents.outputs if output.name not in output.producer.streams], False


def _by_default(body: m.Work | GroupSpec, available: OutputIndex) -> list[ParentOutput]:
    """What a node gets if it names none of its parents' outputs: all but those that its own streams would replace."""
    streams = {name for job in stated_jobs(body) for name in (job.description.stdout, job.description.stderr)}
    return [output for output in available.outputs if output.name not in streams]


def _with_inputs(body: m.Work | GroupSpec, files: list[m.InputFile], replacing: bool = False) -> m.Work | GroupSpec:
    def add(work: m.Work) -> m.Work:
        merged = {file.name: file for file in ((*work.inputs, *files) if replacing else (*files, *work.inputs))}
        return replace(work, inputs=tuple(merged.values()))

    if not files:
        return body
    return add(body) if isinstance(body, m.Work) else with_jobs(body, add)


def _require_imports(body: m.Work | GroupSpec, patterns: Iterable[str]) -> None:
    parts = {part for job in stated_jobs(body) for file in job.inputs for part in file.name.split("/")}
    for pattern in patterns:
        if Path(pattern).name not in parts and not parent_outputs.is_glob(pattern):
            raise InvalidJob(f'it needs the input "{pattern}", which no node before it wrote')

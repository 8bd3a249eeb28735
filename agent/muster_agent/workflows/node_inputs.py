"""Preparing a DAG node as it starts: reading its file, and gathering its parents' outputs."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

import jdl
from jdl import templates
from jdl.groups import Deferred, Graph, stated_jobs
from jss.client import JSS
from muster.errors import InvalidJob, NoRoom, Refused, Unreachable
from muster.files import manifest
from muster.files.manifest import CALL_FOLDER, VALUE, decode, encode
from muster.messages import jss as m
from muster.messages.agent import GroupSpec
from muster.messages.work import InputFile, OutputFile, Producer, Work
from muster.rpc.wire import R, Request
from muster.submission import parent_outputs, upload
from muster.submission.inheritance import (
    OutputIndex,
    ParentOutput,
    arranged,
    by_default,
    by_producer,
    inherit,
    with_inputs,
)
from muster.submission.inputs import Sandbox
from muster.submission.prepare import Preparation
from muster_agent.links.retry import keep_trying
from muster_agent.model import Prepare

_AT_ONCE = 4
_REMEMBERED = 20_000
_A_VALUE = 600.0
"""How long the JSS may take to share a value, whose size is not known here."""
_SLOWEST_DISK = 2e6
"""In bytes a second. The JSS reads a whole file to share it."""


class NodeInputs:
    def __init__(self, jss: JSS, environment: dict[str, str]) -> None:
        self._jss = jss
        self._environment = environment
        """What a node's file sees, besides the variables of its DAG."""
        self._concurrency = asyncio.Semaphore(_AT_ONCE)
        self._listings: dict[Producer, list[OutputFile]] = {}
        self._last: tuple[tuple[Producer, ...], OutputIndex] = (), OutputIndex({})

    async def prepare(self, task: Prepare, wanted: Callable[[], bool]) -> Work | GroupSpec:
        async with self._concurrency:
            if not wanted():
                raise Refused("it ended while it waited to be prepared")
            if task.node.deferred:
                return await self._deferred(task, task.node.deferred)
            body = task.node.job or task.node.group
            assert body
            parents = await self.available(task.inheritance.parents)
            imports = [(pattern, await self.available(some)) for pattern, some in task.inheritance.imports]
            body, outputs = inherit(body, parents, imports)
            await self._store_as_inputs(outputs)
            return body

    async def _deferred(self, task: Prepare, deferred: Deferred) -> Work | GroupSpec:
        loop, folder = asyncio.get_running_loop(), Path(task.node.folder)
        available = await self.available(task.inheritance.parents)

        def read() -> tuple[Work | GroupSpec, list[ParentOutput], bool]:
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
            body = with_inputs(body, [replace(file, source="") for file in preparation.describe(kept)])
            outputs = [output for output in outputs if asked or output.producer.folder != here]
            return upload.send_inputs([body], preparation.sources, self.caller(loop))[0], outputs, asked

        body, outputs, asked = await asyncio.to_thread(read)
        if isinstance(body, Graph):
            body = replace(body, environment={**task.submitter.environment, **body.environment})
        shared = await self.share(outputs)
        # If it runs in its user's folder, only what it asked for is put there.
        return with_inputs(body, [file if asked else replace(file, fetched=False, source="") for file in shared])

    async def available(self, producers: tuple[Producer, ...]) -> OutputIndex:
        """The children of one edge are given the very same tuple, one after the other."""
        if producers is self._last[0]:
            return self._last[1]
        index = OutputIndex({producer: await self._list(producer) for producer in producers})
        if len(producers) > 1:
            self._last = producers, index
        return index

    async def _list(self, producer: Producer) -> list[OutputFile]:
        if (files := self._listings.get(producer)) is None:
            listed = await self._ask(m.ListOutputs(producer.uri, producer.dispatch_number))
            if len(self._listings) >= _REMEMBERED:
                self._listings.clear()
            files = self._listings[producer] = [replace(file, content=None) for file in listed]
        return files

    async def share(self, outputs: Sequence[ParentOutput]) -> list[InputFile]:
        linking = {output.producer for output in outputs if output.file.link}
        outputs = arranged(outputs, {producer: await self._list(producer) for producer in linking})
        await self._store_as_inputs(outputs)
        return [output.as_input for output in outputs]

    async def values(self, producers: Sequence[Producer | None]) -> tuple[InputFile, ...]:
        """The values of those calls, as the files of a later one, which knows each by its place."""
        files = []
        for place, producer in enumerate(producers):
            if producer:
                request = m.ShareOutputs(producer.uri, producer.dispatch_number, [CALL_FOLDER + VALUE])
                files += [replace(file, name=f"{CALL_FOLDER}{place}") for file in await self._ask(request, _A_VALUE)]
        return tuple(files)

    async def _store_as_inputs(self, outputs: Sequence[ParentOutput]) -> None:
        for producer, own in by_producer(outputs).items():
            request = m.ShareOutputs(producer.uri, producer.dispatch_number, [output.file.name for output in own])
            await self._ask(request, sum(output.file.size for output in own) / _SLOWEST_DISK + len(own) / 10)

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


def _needed(body: Work | GroupSpec, document: jdl.Document, parents: OutputIndex) -> tuple[list[ParentOutput], bool]:
    """The parents' outputs that a node is to get and has not found by itself, and whether it named them."""
    if not parents.outputs or not (jobs := list(stated_jobs(body))):
        return [], False
    entries = {templates.as_glob(entry) for job in jobs for entry in parent_outputs.entries(job.description)}
    if named := [output for entry in sorted(entries) for output in parents.named(entry)]:
        found = set.intersection(*({file.name for file in job.inputs} for job in jobs))
        return [output for output in named if output.name not in found], True
    if document.language != "submit":
        return by_default(body, parents), False
    # An HTCondor job lists all its inputs, unless it counts on a shared filesystem.
    if not jobs[0].description.in_place:
        return [], False
    return [output for output in parents.outputs if output.name not in output.producer.streams], False

"""Making a DAG node ready when its turn has come: reading its file, and gathering its parents' outputs."""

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
from muster.backoff import Backoff
from muster.errors import InvalidJob, NoRoom, Refused, Unreachable
from muster.files import manifest
from muster.files.manifest import MOST_FILES, decode, encode
from muster.messages import jss as m
from muster.messages.agent import GroupSpec
from muster.messages.jss import OutputFile
from muster.rpc.wire import R, Request
from muster.submission import node_imports, upload
from muster.submission.inputs import Sandbox
from muster.submission.prepare import Preparation
from muster_agent.model import Giver, Prepare

_AT_ONCE = 4
_REMEMBERED = 20_000
_SLOWEST_DISK = 2e6
"""In bytes a second. The JSS reads a whole file to share it."""


class Gift(NamedTuple):
    giver: Giver
    file: OutputFile
    name: str
    """Under which it arrives."""


class Offer:
    def __init__(self, outputs: Iterable[tuple[Giver, OutputFile]]) -> None:
        self.gifts = [Gift(giver, file, file.name) for giver, file in outputs]
        self._by_part: dict[str, list[Gift]] = defaultdict(list)
        for gift in self.gifts:
            for part in dict.fromkeys(gift.name.split("/")):
                self._by_part[part].append(gift)

    def _near(self, text: str) -> list[Gift]:
        last = text.rstrip("/").rpartition("/")[2]
        alike = [part for part in self._by_part if fnmatchcase(part, last)] if node_imports.is_glob(last) else []
        return list(dict.fromkeys(gift for part in (last, *alike) for gift in self._by_part.get(part, ())))

    def matching(self, pattern: str) -> list[Gift]:
        """By a path in the giver's own folder."""
        return [g._replace(name=name) for g in self._near(pattern) if (name := node_imports.arrival(g.name, pattern))]

    def named(self, entry: str) -> list[Gift]:
        """By an entry of an input sandbox."""
        return [g._replace(name=name) for g in self._near(entry) if (name := node_imports.arrival_for(g.name, entry))]


class Preparer:
    def __init__(self, jss: JSS, environment: dict[str, str]) -> None:
        self._jss = jss
        self._environment = environment
        """What a node's file sees, besides the variables of its DAG."""
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._outputs: dict[Giver, list[m.OutputFile]] = {}
        self._last: tuple[tuple[Giver, ...], Offer] = (), Offer(())

    async def prepare(self, chore: Prepare, wanted: Callable[[], bool]) -> m.Work | GroupSpec:
        async with self._room:
            if not wanted():
                raise Refused("it ended while it waited to be prepared")
            if chore.node.deferred:
                return await self._deferred(chore, chore.node.deferred)
            body = chore.node.job or chore.node.group
            assert body
            asked = [
                gift for pattern, givers in chore.imports for gift in (await self._offer(givers)).matching(pattern)
            ]
            body = _with_inputs(body, await self._share(asked), replacing=True)
            _check_promises(body, (pattern for pattern, _ in chore.imports))
            if asked:
                return body
            return _with_inputs(body, await self._share(_unasked(body, await self._offer(chore.parents))))

    async def _deferred(self, chore: Prepare, deferred: Deferred) -> m.Work | GroupSpec:
        loop, folder, offer = asyncio.get_running_loop(), Path(chore.node.folder), await self._offer(chore.parents)

        def call(request: Request[R], continued: bool = False) -> R:
            return asyncio.run_coroutine_threadsafe(self._ask(request), loop).result()

        def read() -> tuple[m.Work | GroupSpec, list[Gift], bool]:
            environment = {**self._environment, **chore.submitter.environment}
            preparation = Preparation(submitter=chore.submitter._replace(environment=environment))
            document = _read(deferred, folder, chore.macros, environment)
            body = preparation.body(document, folder, lambda entry: bool(offer.named(entry)), deliver=True)
            gifts, asked = _due(body, document, offer)
            # What was delivered to its own folder is taken from there, since a script may have changed it.
            here, kept = encode(str(folder)), Sandbox()
            for gift in (each for each in gifts if each.giver.folder == here and not asked):
                if not manifest.is_folder(gift.file) and os.path.lexists(path := folder / decode(gift.name)):
                    kept.add(decode(gift.name), path, lambda: f"node {chore.node.key}")
            kept.close()
            body = _with_inputs(body, [replace(file, source="") for file in preparation.describe(kept)])
            gifts = [gift for gift in gifts if asked or gift.giver.folder != here]
            return upload.ship([body], preparation.sources, call)[0], gifts, asked

        body, gifts, asked = await asyncio.to_thread(read)
        if isinstance(body, Graph):
            body = replace(body, environment={**chore.submitter.environment, **body.environment})
        shared = await self._share(gifts)
        # If it runs in its user's folder, only what it asked for is put there.
        return _with_inputs(body, [file if asked else replace(file, fetched=False, source="") for file in shared])

    async def _offer(self, givers: tuple[Giver, ...]) -> Offer:
        """The children of one edge are given the very same tuple, one after the other."""
        if givers is not self._last[0]:
            self._last = givers, Offer([(giver, file) for giver in givers for file in await self._list(giver)])
        return self._last[1]

    async def _list(self, giver: Giver) -> list[m.OutputFile]:
        if (outputs := self._outputs.get(giver)) is None:
            listed = await self._ask(m.ListOutputs(giver.uri, giver.dispatch_number))
            if len(self._outputs) >= _REMEMBERED:
                self._outputs.clear()
            outputs = self._outputs[giver] = [replace(file, content=None) for file in listed]
        return outputs

    async def _share(self, gifts: Iterable[Gift]) -> list[m.InputFile]:
        """Different files of one name each go into a folder named after the node that gave it."""
        by_name: dict[str, list[Gift]] = defaultdict(list)
        for gift in await self._with_targets(gifts):
            by_name[gift.name].append(gift)
        by_giver: dict[Giver, dict[str, m.OutputFile]] = defaultdict(dict)
        for name, rivals in by_name.items():
            same = len({manifest.identity(gift.file) for gift in rivals}) == 1
            for gift in rivals[:1] if same else rivals:
                by_giver[gift.giver][name if same else f"{gift.giver.key}/{name}"] = gift.file
        if sum(not name.endswith("/") for names in by_giver.values() for name in names) > MOST_FILES:
            raise InvalidJob(f"its parents give it over {MOST_FILES} files; list those that it needs as its inputs")
        files = []
        for giver, names in by_giver.items():
            request = m.ShareOutputs(giver.uri, giver.dispatch_number, [file.name for file in names.values()])
            shared = await self._ask(
                request, sum(file.size for file in names.values()) / _SLOWEST_DISK + len(names) / 10
            )
            files += [replace(file, name=name) for name, file in zip(names, shared, strict=True)]
        return files

    async def _with_targets(self, gifts: Iterable[Gift]) -> list[Gift]:
        """A link whose target does not come along is replaced by a copy of that."""
        by_giver: dict[Giver, list[Gift]] = defaultdict(list)
        for gift in dict.fromkeys(gifts):
            by_giver[gift.giver].append(gift)
        for giver, own in by_giver.items():
            if any(gift.file.link for gift in own):
                moved = manifest.Tree(await self._list(giver)).moved([(gift.name, gift.file) for gift in own])
                own[:] = [Gift(giver, file, name) for name, file in moved]
        return [gift for own in by_giver.values() for gift in own]

    async def _ask(self, request: Request[R], patience: float = 0) -> R:
        backoff = Backoff()
        while True:
            try:
                return await self._jss.request(request, patience)
            except (Unreachable, NoRoom) as error:  # Neither is the node's fault, and nobody is there to try again.
                await backoff.wait(error)


def _read(deferred: Deferred, folder: Path, macros: dict[str, str], environment: dict[str, str]) -> jdl.Document:
    setting = jdl.Setting(folder, deferred.macros, macros | deferred.defaults, environment=environment)
    try:
        if deferred.text is None:
            return jdl.read_file(folder / deferred.file, setting)
        from jdl.condor import read_submit

        return read_submit("\n" * (deferred.line - 1) + deferred.text, deferred.file, setting)
    except jdl.JDLError as error:
        raise InvalidJob(str(error)) from None


def _due(body: m.Work | GroupSpec, document: jdl.Document, offer: Offer) -> tuple[list[Gift], bool]:
    """Those of its parents' outputs that a node is to get and has not found by itself, and whether it named them."""
    if not offer.gifts or not (jobs := _jobs(body)):
        return [], False
    entries = {templates.wild(entry) for job in jobs for entry in node_imports.entries(job.description)}
    if named := [gift for entry in sorted(entries) for gift in offer.named(entry)]:
        found = set.intersection(*({file.name for file in job.inputs} for job in jobs))
        return [gift for gift in named if gift.name not in found], True
    if document.language != "submit":
        return _unasked(body, offer), False
    # An HTCondor job lists all its inputs, unless it counts on a shared filesystem.
    return [gift for gift in offer.gifts if gift.name not in gift.giver.streams] if jobs[
        0
    ].description.in_place else [], False


def _unasked(body: m.Work | GroupSpec, offer: Offer) -> list[Gift]:
    """What a node gets if it names none of its parents' outputs: all but those that its own streams would replace."""
    streams = {name for job in _jobs(body) for name in (job.description.stdout, job.description.stderr)}
    return [gift for gift in offer.gifts if gift.name not in streams]


def _jobs(body: m.Work | GroupSpec) -> list[m.Work]:
    return [body] if isinstance(body, m.Work) else list(stated_jobs(body))


def _changed(body: m.Work | GroupSpec, change: Callable[[m.Work], m.Work]) -> m.Work | GroupSpec:
    return change(body) if isinstance(body, m.Work) else with_jobs(body, change)


def _with_inputs(body: m.Work | GroupSpec, files: list[m.InputFile], replacing: bool = False) -> m.Work | GroupSpec:
    def add(work: m.Work) -> m.Work:
        merged = {file.name: file for file in ((*work.inputs, *files) if replacing else (*files, *work.inputs))}
        return replace(work, inputs=tuple(merged.values()))

    return _changed(body, add) if files else body


def _check_promises(body: m.Work | GroupSpec, patterns: Iterable[str]) -> None:
    parts = {part for job in _jobs(body) for file in job.inputs for part in file.name.split("/")}
    for pattern in patterns:
        if Path(pattern).name not in parts and not node_imports.is_glob(pattern):
            raise InvalidJob(f'it needs the input "{pattern}", which no node before it wrote')

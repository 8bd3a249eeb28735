"""Which of its ancestors' outputs a DAG's node gets, and under which names.

The agent applies these rules to a node that is ready, and the JSS to one that was sent ahead.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar, cast

from msgspec.structs import replace

from jdl.groups import stated_jobs, with_jobs
from muster.errors import InvalidJob
from muster.files import manifest
from muster.files.manifest import MOST_FILES
from muster.messages.agent import GroupSpec
from muster.messages.work import InputFile, OutputFile, Producer, Work
from muster.submission.parent_outputs import arrival, arrival_for, is_glob

Body = TypeVar("Body", bound=Work | GroupSpec)
Listings = Mapping[Producer, Sequence[OutputFile]]


class ParentOutput(NamedTuple):
    producer: Producer
    file: OutputFile
    name: str
    """The name under which the child gets it."""

    @property
    def as_input(self) -> InputFile:
        return InputFile(self.name, self.file.sha256, self.file.size, fetched=True, **manifest.attributes(self.file))


class OutputIndex:
    """The outputs of some attempts, to be searched by name."""

    def __init__(self, listings: Listings) -> None:
        self.listings = dict(listings)
        self.outputs = [ParentOutput(each, file, file.name) for each, files in listings.items() for file in files]
        self._by_part: dict[str, list[ParentOutput]] = defaultdict(list)
        for output in self.outputs:
            for part in dict.fromkeys(output.name.split("/")):
                self._by_part[part].append(output)

    def near(self, text: str) -> list[ParentOutput]:
        last = text.rstrip("/").rpartition("/")[2]
        alike = [part for part in self._by_part if fnmatchcase(part, last)] if is_glob(last) else []
        return list(dict.fromkeys(output for part in (last, *alike) for output in self._by_part.get(part, ())))

    def matching(self, pattern: str) -> list[ParentOutput]:
        """By a path in the producer's own folder."""
        return [each._replace(name=name) for each in self.near(pattern) if (name := arrival(each.name, pattern))]

    def named(self, entry: str) -> list[ParentOutput]:
        """By an entry of an input sandbox."""
        return [each._replace(name=name) for each in self.near(entry) if (name := arrival_for(each.name, entry))]


def inherit(
    body: Body, parents: OutputIndex, imports: Sequence[tuple[str, OutputIndex]]
) -> tuple[Body, list[ParentOutput]]:
    """The node with its inputs, and the outputs that those stand for. Raises `InvalidJob`."""
    asked = [output for pattern, index in imports for output in index.matching(pattern)]
    named = arranged(asked, ChainMap(*(index.listings for _, index in imports)))
    body = with_inputs(body, [each.as_input for each in named], replacing=True)
    _require(body, (pattern for pattern, _ in imports))
    if asked:
        return body, named
    others = arranged(by_default(body, parents), parents.listings)
    return with_inputs(body, [each.as_input for each in others]), others


def by_default(body: Work | GroupSpec, parents: OutputIndex) -> list[ParentOutput]:
    """What a node gets if it names none of its parents' outputs: all but those that its own streams would replace."""
    streams = {name for job in stated_jobs(body) for name in (job.description.stdout, job.description.stderr)}
    return [output for output in parents.outputs if output.name not in streams]


def arranged(outputs: Iterable[ParentOutput], listings: Listings) -> list[ParentOutput]:
    """Different files of one name each go into a folder named after the node that wrote it."""
    by_name: dict[str, list[ParentOutput]] = defaultdict(list)
    for output in _with_targets(outputs, listings):
        by_name[output.name].append(output)
    found = []
    for name, namesakes in by_name.items():
        if len({manifest.identity(output.file) for output in namesakes}) == 1:
            found.append(namesakes[0])
        else:
            paths = {f"{each.producer.key}/{name}": each for each in namesakes}
            found += (each._replace(name=path) for path, each in paths.items())
    if sum(not output.name.endswith("/") for output in found) > MOST_FILES:
        raise InvalidJob(f"its parents give it over {MOST_FILES} files; list those that it needs as its inputs")
    return found


def by_producer(outputs: Iterable[ParentOutput]) -> dict[Producer, list[ParentOutput]]:
    grouped: dict[Producer, list[ParentOutput]] = defaultdict(list)
    for output in dict.fromkeys(outputs):
        grouped[output.producer].append(output)
    return grouped


def _with_targets(outputs: Iterable[ParentOutput], listings: Listings) -> list[ParentOutput]:
    """A link whose target does not come along is replaced by a copy of that."""
    grouped = by_producer(outputs)
    for producer, own in grouped.items():
        if any(output.file.link for output in own):
            moved = manifest.Tree(listings[producer]).moved([(output.name, output.file) for output in own])
            own[:] = [ParentOutput(producer, file, name) for name, file in moved]
    return [output for own in grouped.values() for output in own]


def with_inputs(body: Body, files: list[InputFile], replacing: bool = False) -> Body:
    def add(work: Work) -> Work:
        merged = {file.name: file for file in ((*work.inputs, *files) if replacing else (*files, *work.inputs))}
        return replace(work, inputs=tuple(merged.values()))

    if not files:
        return body
    return cast(Body, add(body) if isinstance(body, Work) else with_jobs(cast(GroupSpec, body), add))


def _require(body: Work | GroupSpec, patterns: Iterable[str]) -> None:
    parts = {part for job in stated_jobs(body) for file in job.inputs for part in file.name.split("/")}
    for pattern in patterns:
        if PurePosixPath(pattern).name not in parts and not is_glob(pattern):
            raise InvalidJob(f'it needs the input "{pattern}", which no node before it wrote')

"""A dispatch's outputs, put together from the reports of its parts. No version of a file is dropped."""

import base64
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from jss.model import Copy, Dispatch, Part
from jss.pilot.files.names import Renaming
from jss.pilot.messages import Output
from muster.files import manifest
from muster.files.landing import beside
from muster.messages.work import OutputFile


def final(dispatch: Dispatch) -> list[OutputFile]:
    """The job's streams, and its files under their final names. A renamed one goes before one that had that name."""
    files, job = versions(dispatch), dispatch.order.work.description
    streams, files = [each for each in files if not each.name], [each for each in files if each.name]
    if not job.output_names:
        return streams + distinct(dispatch, files)
    renaming = Renaming(job.output_names, job.output_sandbox)
    owners: dict[str, str] = {}
    renamed: list[tuple[str, OutputFile]] = []
    others: dict[OutputFile, None] = {}
    for file in files:
        for name in renaming.every(file.name):
            if name == file.name or (owners.setdefault(name, file.name) != file.name and not name.endswith("/")):
                others[file] = None
            elif name != "./":
                renamed.append((name, file))
    return streams + distinct(dispatch, moved(files, [*renamed, *((each.name, each) for each in others)]))


def as_written(dispatch: Dispatch) -> list[OutputFile]:
    """The job's files under the names that it wrote, with a copy of its target in the place of each link."""
    files = distinct(dispatch, (each for each in versions(dispatch) if each.name))
    tree = manifest.Tree(files)
    return [
        replace(copy, name=name)
        for each in files
        for name, copy in tree.contents(each, each.name) or [(each.name, each)]
    ]


def moved(files: Iterable[OutputFile], chosen: list[tuple[str, OutputFile]]) -> list[OutputFile]:
    return [replace(file, name=name) for name, file in manifest.Tree(files).moved(chosen)]


def left_behind(dispatch: Dispatch) -> list[OutputFile]:
    """What a job that did not succeed had in its folder besides its outputs."""
    taken = {each.name for each in dispatch.outputs}
    files = distinct(dispatch, versions(dispatch, (manifest.LEFT_BEHIND, manifest.CHECKPOINT)))
    return [replace(each, role=manifest.LEFT_BEHIND) for each in files if each.name not in taken]


def values(dispatch: Dispatch) -> list[OutputFile]:
    """The value of a call, if it left one."""
    return [replace(each, role=manifest.VALUE) for each in versions(dispatch, (manifest.VALUE,))]


def small_value(files: Iterable[OutputFile]) -> bytes:
    return next((each.content or b"" for each in files if each.role == manifest.VALUE), b"")


def stored(dispatch: int, part: int, output: Output, role: str = "") -> OutputFile:
    content = None if output.content is None else base64.b64decode(output.content)
    key, attributes = f"{dispatch}/{part}.{output.index}", manifest.attributes(output)
    return OutputFile(output.name, output.sha256, output.size, key=key, content=content, role=role, **attributes)


def versions(dispatch: Dispatch, roles: tuple[str, ...] = ("",)) -> list[OutputFile]:
    """The files of all parts. Of those that have one name, the first is to keep it."""
    by_name: dict[str, list[OutputFile]] = defaultdict(list)
    for number, part in enumerate(dispatch.parts):
        for output in (each for each in (part.result.outputs if part.result else ()) if each.role in roles):
            file = stored(dispatch.id, number, output)
            by_name[output.name or file.key].append(file)
    if len(dispatch.parts) > 1:
        inputs = {(each.name, manifest.identity(each)) for each in dispatch.order.work.inputs}
        by_name = {name: _true_versions(dispatch, files, inputs) for name, files in by_name.items()}
    return [file for files in by_name.values() for file in files]


def _true_versions(dispatch: Dispatch, files: list[OutputFile], inputs: set[tuple[str, str]]) -> list[OutputFile]:
    """Leave out inputs that a part did not change, and all but the newest copy of a file in a shared folder."""
    files = [each for each in files if (each.name, manifest.identity(each)) not in inputs] or files[:1]
    newest_first = sorted(files, key=lambda each: (-(each.mtime or 0), -each.size))
    if dispatch.order.work.description.working_directory:  # It may be one folder, or one on each node.
        return newest_first
    in_place = [each for each in newest_first if part_of(dispatch, each).ran_in_place]
    return [*in_place[:1], *(each for each in files if each not in in_place)]


def distinct(dispatch: Dispatch, files: Iterable[OutputFile]) -> list[OutputFile]:
    """Each different version of a name but the first gets a name beside it."""
    named: dict[str, OutputFile] = {}
    for file in files:
        name, numbers = file.name, itertools.count(1)
        while manifest.identity(named.get(name, file)) != manifest.identity(file):
            path = beside(manifest.decode(file.name), dispatch.order.label + _ranks(dispatch, file), next(numbers))
            name = manifest.encode(path)
        named.setdefault(name, file if name == file.name else replace(file, name=name))
    return list(named.values())


def clashes(dispatch: Dispatch) -> list[str]:
    """The names of which the job's parts wrote different versions."""
    seen: dict[str, set[str]] = defaultdict(set)
    for file in versions(dispatch) if len(dispatch.parts) > 1 else ():
        seen[file.name].add(manifest.identity(file))
    return [name for name, identities in seen.items() if name and len(identities) > 1]


def in_place(dispatch: Dispatch) -> list[Copy]:
    """The outputs that the job wrote in its submission folder."""
    if not (origin := dispatch.order.work.origin):
        return []
    files = (each for each in dispatch.outputs if each.name and not manifest.is_folder(each))
    there = (each for each in files if part_of(dispatch, each).ran_in_place)
    return [Copy(posixpath.join(origin.folder, each.name), manifest.identity(each), False) for each in there]


def would_mix(dispatch: Dispatch, other: Dispatch) -> bool:
    """Whether, in place, it would write an output of the other's that is bound for a different folder."""
    ours, theirs = dispatch.order.work, other.order.work
    if ours.deliver_to == theirs.deliver_to or not (ours.origin and theirs.origin and other.parts[0].in_place):
        return False
    names = set(ours.description.output_sandbox)
    return ours.origin.folder == theirs.origin.folder and not names.isdisjoint(theirs.description.output_sandbox)


def part_of(dispatch: Dispatch, file: OutputFile) -> Part:
    return dispatch.parts[_part_number(file)]


def _part_number(file: OutputFile) -> int:
    return int(file.key.partition("/")[2].partition(".")[0])


def _ranks(dispatch: Dispatch, file: OutputFile) -> str:
    """The first rank of the part that wrote the file."""
    return f".rank{sum(dispatch.world[: _part_number(file)])}" if len(dispatch.parts) > 1 else ""

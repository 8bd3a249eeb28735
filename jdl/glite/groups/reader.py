"""Reads any JDL: a job, a sweep, or a collection or DAG of them, with the files that its nodes name."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jdl import disk
from jdl.classad.parser import MAX_CHARACTERS, parse_bindings
from jdl.classad.syntax import Binding
from jdl.classad.values import quote
from jdl.document import Document, Reader, Setting
from jdl.errors import Included, JDLError, Source, quoted
from jdl.files import read_text
from jdl.glite import converters as to
from jdl.glite.attributes import TEXTUAL
from jdl.glite.groups.graphs import Body, Member, Outline
from jdl.glite.groups.inheritance import MOST_CHARACTERS, TOO_MUCH, Root, inherit
from jdl.glite.groups.nodes import Attributes, Entry, named_twice, repeats
from jdl.glite.parametric import read_job_or_sweep
from jdl.groups import MAX_MEMBERS, MAX_NESTING, stated_jobs
from jdl.reading import Reading
from jdl.recognition import language_of, mistaken_for_jdl

_TAKE_WORDS = TEXTUAL | {"file", "pre", "post", "pre_arguments", "post_arguments"}
_MACRO = re.compile(r"\$\(([\w.+]+)\)")
_STRING_OR_MACRO = re.compile(rf'"(?>(?:[^"\\\n]++|\\.)*)"?|{_MACRO.pattern}')


def read_jdl(text: str, file: str, setting: Setting, read_node: Reader) -> Document:
    source = Source(_with_macros(text, file, setting), file)
    reader = _GroupReader(read_node)
    body = reader.read(_parse(source, setting), source, setting, depth=0)
    return Document("jdl", body, tuple(reader.warnings), tuple(reader.previews))


def _with_macros(text: str, file: str, setting: Setting) -> str:
    """The text with `$(name)` replaced, for the names that the setting has. The others are left for a shell."""
    if not (setting.defaults or setting.macros):
        return text
    given: Mapping[str, str] = {
        name.lower(): value for each in (setting.defaults, setting.macros) for name, value in each.items()
    }
    size = len(text)

    def value(macro: re.Match[str], offset: int, in_string: bool) -> str:
        nonlocal size
        if (found := given.get(macro[1].lower())) is None:
            return macro[0]
        size += len(found)
        if size > MAX_CHARACTERS:
            raise Source(text, file).error(
                offset, f"its macros make this text longer than {MAX_CHARACTERS:,} characters"
            )
        return quote(found, '"')[1:-1] if in_string else found

    def expand(found: re.Match[str]) -> str:
        if found[1]:
            return value(found, found.start(), in_string=False)
        return _MACRO.sub(lambda macro: value(macro, found.start(), in_string=True), found[0])

    return _STRING_OR_MACRO.sub(expand, text)


def _parse(source: Source, setting: Setting) -> list[Binding]:
    try:
        return parse_bindings(source, _TAKE_WORDS, setting.statements)
    except JDLError as error:
        raise mistaken_for_jdl(source) or error from None


class _GroupReader:
    """Reads one submission through all its files, and counts its jobs and characters against the limits."""

    def __init__(self, read_node: Reader) -> None:
        self._read_node = read_node
        self.warnings: dict[str, None] = {}
        self.previews: list[Reading] = []
        self._jobs = 0
        self._characters = 0
        self._texts: dict[Path, str] = {}
        self._included: dict[Hashable, tuple[Member, int, int]] = {}
        """What each file gave, and how much it added to the two counts."""
        self._repeats: dict[Source, dict[int, tuple[str, int]]] = {}

    def read(self, bindings: Sequence[Binding], source: Source, setting: Setting, depth: int) -> Body:
        stated = Attributes(bindings, source)
        kind = stated.get("type", to.text, "").strip().lower()
        where = stated.names.get("nodes")
        if not where and kind in ("dag", "collection"):
            message = f'a {kind} needs Nodes; list its jobs: Nodes = {{[file = "a.jdl"], [file = "b.jdl"]}};'
            raise source.error(stated.names["type"].offset, message)
        if not where:
            body = read_job_or_sweep(bindings, source)
            self._take(body, source, bindings[0].offset)
            return body
        if depth >= MAX_NESTING:
            raise source.error(where.offset, f"groups may be nested {MAX_NESTING} deep; list their jobs higher up")
        outline = Outline(bindings, source, setting.folder)
        self._check_repeats(outline.entries, source)
        if sum(outline.root.size_for(entry.job) for entry in outline.entries if not entry.file) > MOST_CHARACTERS:
            raise source.error(where.offset, TOO_MUCH)
        setting = replace(setting, folder=setting.folder / outline.base)
        return outline.graph([self._member(entry, outline.root, setting, depth + 1) for entry in outline.entries])

    def _member(self, entry: Entry, root: Root, setting: Setting, depth: int) -> Member:
        source = root.source
        own, wanted = root.resolve(entry.job, source)
        if entry.file:
            macros = {**setting.macros, **entry.macros("macros")}
            defaults = {**setting.defaults, **entry.macros("defaultmacros")}
            try:
                member = self._include(entry, own, root, replace(setting, macros=macros, defaults=defaults), depth)
            except JDLError as error:
                if error.line:
                    raise
                raise source.error(entry.own.names["file"].offset, f"{error.file}: {error.message}") from None
            return Member(member.body, [*wanted, *member.wanted])
        if not own:
            raise source.error(entry.offset, f"the node {quoted(entry.key)} is empty; give it a file or a description")
        return Member(self.read(inherit(root.inheritance, own), source, setting, depth), wanted)

    def _include(self, entry: Entry, own: Sequence[Binding], root: Root, setting: Setting, depth: int) -> Member:
        """Read a node's file, unless an earlier node has read it in just the same way."""
        path = setting.folder / disk.with_home(entry.file)
        if path not in self._texts:
            self._texts[path] = read_text(path)
        scope = root if "root" in self._texts[path].lower() else root.inherited_text
        key = path, setting.folder, str(setting.macros), str(setting.defaults), scope, *map(str, own)
        if key in self._included:
            self._grow(*self._included[key][1:], root.source, entry.offset)
        else:
            jobs, characters = self._jobs, self._characters
            self._grow(0, len(self._texts[path]), root.source, entry.offset)
            member = self._read_file(path, entry, own, root, setting, depth)
            self._included[key] = member, self._jobs - jobs, self._characters - characters
        return self._included[key][0]

    def _read_file(
        self, path: Path, entry: Entry, own: Sequence[Binding], root: Root, setting: Setting, depth: int
    ) -> Member:
        text, file, setting = self._texts[path], os.path.normpath(path), setting.entering(path)
        if language_of(text) == "jdl":
            source = Included(_with_macros(text, file, setting), file, root.source)
            stated, wanted = root.resolve(_parse(source, setting), source)
            own, inheritance = (
                [b._replace(offset=source.outer_start + b.offset) for b in each] for each in (own, root.inheritance)
            )
            return Member(self.read(inherit(inheritance, inherit(stated, own)), source, setting, depth), wanted)
        if own:
            message = f"{own[0].name} cannot change a node whose file is not JDL; state it there, or pass it in Macros"
            raise root.source.error(own[0].offset, message)
        document = self._read_node(text, file, setting)
        if document.after:
            raise root.source.error(entry.offset, f"{file} has a --dependency, and a node waits only for its parents")
        self.warnings.update(dict.fromkeys(document.warnings))
        self.previews += document.previews
        self._take(document.body, root.source, entry.offset)
        for binding in root.inheritance:
            message = f"{binding.name} does not apply to nodes that are not JDL; state it in their own files"
            self.warnings[f"{root.source.place(binding.offset)}: {message}"] = None
        return Member(document.body, [])

    def _check_repeats(self, entries: Sequence[Entry], source: Source) -> None:
        if source not in self._repeats:
            self._repeats[source] = {later: (name, earlier) for name, earlier, later in repeats(source)}
            for later, (name, earlier) in self._repeats[source].items():
                message = f"{quoted(name)} replaces the value given on line {source.position(earlier)[0]}"
                self.warnings[f"{source.place(later)}: {message}; remove one of the two"] = None
        for entry in entries:
            name, earlier = self._repeats[source].get(entry.offset, ("", 0))
            if name and name == entry.name:
                raise source.error(entry.offset, named_twice(name, earlier, source))

    def _take(self, body: Body, source: Source, offset: int) -> None:
        readings = list(stated_jobs(body))
        self.warnings.update(dict.fromkeys(warning for reading in readings for warning in reading.warnings))
        size = sum(len(text) for reading in readings for text in reading.description.attributes.values())
        self._grow(max(len(readings), 1), size, source, offset)

    def _grow(self, jobs: int, characters: int, source: Source, offset: int) -> None:
        self._jobs += jobs
        self._characters += characters
        if self._jobs > MAX_MEMBERS:
            message = f"a submission may have {MAX_MEMBERS:,} jobs, counting each sweep as one"
            raise source.error(offset, f"{message}; submit them in parts")
        if self._characters > MOST_CHARACTERS:
            raise source.error(offset, TOO_MUCH)

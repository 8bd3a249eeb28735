"""A command over many values: `--array`, `--each`, `--csv` and `--commands`."""

import dataclasses
import glob
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

import jdl
from jdl.arrays import read_array
from jdl.errors import quoted
from jdl.groups import MAX_MEMBERS, Column, Run, Sweep
from jdl.templates import MARK, OWN_KEY, OWN_ROW, mark
from muster.errors import InvalidJob
from muster.files import manifest
from muster.files.manifest import decode, encode
from muster.messages.work import InputFile, Work
from muster.submission import named_paths, placeholders, tables
from muster.submission.command import Command, awaited_by_command, delivers_elsewhere
from muster.submission.members import merged
from muster.submission.options import inside, text, texts, with_settings
from muster.submission.parent_outputs import is_glob

_SOURCES = ("array", "each", "csv", "commands")
_MAY_LEAD_OUTSIDE = re.compile(r"^[/\n]|\.\.", re.MULTILINE)
_PADDED = re.compile("(?<![0-9:%])0[0-9]+")
_MEMBERS_LOOKED_AT = 100


class Builder(Protocol):
    def sites(self) -> Mapping[str, "jdl.ClassAd"]: ...
    def command_work(self, command: Command, base: Path) -> Work: ...
    def command_inputs(
        self, argv: list[str], entries: list[str], base: Path, may_lack: bool
    ) -> tuple[InputFile, ...]: ...


def is_sweep(command: Command) -> bool:
    given = [f"--{name}" for name in _SOURCES if getattr(command, name) is not None]
    if given[1:]:
        raise InvalidJob(f"give either {given[0]} or {given[1]}; for every pair of values, write a table")
    if command.max_running and not given:
        raise InvalidJob("--max-running goes with --array, --each, --csv or --commands")
    return bool(given)


class CommandSweep:
    """The template is an ordinary command whose words hold marks."""

    def __init__(self, command: Command, base: Path, builder: Builder, warn: Callable[[str], object]) -> None:
        if command.interactive or command.terminal:
            raise InvalidJob("a sweep cannot be interactive; try one member as a command of its own")
        if command.commands is not None and command.argv:
            raise InvalidJob("--commands takes each member's command from its file; leave out the one after --")
        self._base, self._builder, self._warn = base, builder, warn
        self._check_habits(command)
        self._file, self._limit = "", 0
        self._table = self._read_values(command)
        for warning in self._table.warnings:
            warn(warning)
        self._columns = [*self._table.columns, Column(length=self._table.size)]
        names = self._table.names if command.csv is not None else ()
        self._command = self._marked(command, placeholders.Placeholders(names, len(self._table.columns), warn))
        self._name = command.name or Path(text(command.commands or "".join(command.argv[:1]))).name

    def build(self) -> Sweep[Work]:
        command, table, is_array = self._command, self._table, self._command.array is not None
        outputs = [self._output(entry) for entry in command.outputs]
        common = [each for each in outputs if not is_glob(each) and not self._differs(each)]
        must_part = bool(common) or not all(map(self._differs, texts(command.checkpoint)))
        if is_array and table.size == 1:  # It may run again what went into its folder as one of many.
            must_part |= any(not (is_glob(each) or MARK.search(each)) for each in outputs)
        inputs, written = list(command.inputs), [*outputs, *texts(command.checkpoint)]
        stays_here = not (command.checkpoint or delivers_elsewhere(command, self._base))
        if (must_part or not stays_here) and command.cwd is None:
            inputs += self._named_files(written)
        own = [each for each in (*inputs, *command.argv[:1]) if MARK.search(each) and not jdl.is_url(each)]
        shared = dataclasses.replace(command, inputs=[each for each in inputs if each not in own], outputs=outputs)
        work = self._builder.command_work(shared, self._base)
        work = self._with_own_inputs(work, own)
        work = replace(work, inputs=merged(self._output_folders(outputs), work.inputs))
        if (unsent := self._first_unsent(work, written)) and not must_part:
            work = self._kept_here(work, unsent)
        work = replace(
            work,
            description=_without_marked_attributes(work.description),
            values_path=encode(os.path.abspath(self._base / self._file)) if self._file not in ("", "-") else "",
            member_folder=OWN_KEY,
            common_outputs=tuple(encode(each) for each in common),
            in_array=is_array,
            in_scratch=must_part or not unsent,
        )
        run = Run(work, table.size, tuple(self._columns), table.names)
        return Sweep((run,), self._name, command.max_running or self._limit, is_array, command.dependencies)

    # Values.

    def _read_values(self, command: Command) -> tables.Table:
        if command.array is not None:
            try:
                numbers, size, self._limit = read_array(text(command.array))
            except ValueError as error:
                raise InvalidJob(f"--array: {error}") from None
            if (padded := _PADDED.search(text(command.array))) and any("{}" in each for each in _words(command)):
                raise InvalidJob(
                    f"--array: {{}} would be {int(padded[0])}, not {padded[0]}; leave out the zeros, "
                    "or keep them with: seq -w FIRST LAST | muster submit --each - ..."
                )
            return tables.Table((tables.ITEM,), (numbers,), size, ())
        if isinstance(command.each, list):
            if not command.each:
                raise InvalidJob("`each` has no values")
            return tables.Table((tables.ITEM,), (Column(tuple(map(encode, command.each))),), len(command.each), ())
        self._file = text(next(each for each in (command.each, command.csv, command.commands) if each is not None))
        path = self._file if self._file == "-" or self._base == Path.cwd() else str(self._base / self._file)
        if command.csv is not None:
            return tables.read_table(path, placeholders.in_braces(_words(command)), command.decimal_comma)
        return tables.read_items(path) if command.each is not None else tables.read_commands(path)

    def _filled(self, word: str, index: int, escape: Callable[[str], str] = str) -> str:
        return MARK.sub(lambda found: escape(decode(self._column_of(found[0]).at(index))), word)

    def _column_of(self, word: str) -> Column:
        return self._columns[int(word.strip("mstrp"))]

    def _place(self, index: int) -> str:
        if self._table.rows:
            return f"{'standard input' if self._file == '-' else self._file}:{self._table.rows[index]}"
        return f"the member for {quoted(self._columns[0].at(index))}"

    # The command's words.

    def _marked(self, command: Command, braces: placeholders.Placeholders) -> Command:
        def names(words: object) -> list[str]:
            return [braces.marked(word, is_a_name=True) for word in texts(words)]

        argv = ["bash", "-c", mark(0)] if command.commands is not None else list(map(braces.marked, command.argv))
        item = OWN_ROW if command.csv is not None else mark(0)
        variables = {"MUSTER_ITEM": item, "MUSTER_INDEX": mark(len(self._table.columns))}
        place = placeholders.script_place(argv)
        if place is not None and not MARK.fullmatch(argv[place]):  # A value that is the whole script is meant as one.
            unsafe = sorted({each for each in MARK.findall(argv[place]) if not self._is_plain(each)})
            holders = {each: f"MUSTER_VALUE_{number}" for number, each in enumerate(unsafe, 1)}
            argv[place] = placeholders.with_variables(argv[:place], argv[place], holders) if holders else argv[place]
            variables |= {name: each for each, name in holders.items()}
        return dataclasses.replace(
            command,
            argv=argv,
            inputs=names(command.inputs),
            outputs=names(command.outputs),
            checkpoint=names(command.checkpoint),
            cwd=command.cwd and names(command.cwd)[0],
            name=names(command.name)[0] or Path(text(command.commands or "")).name,
            environment=variables | {name: braces.marked(value) for name, value in command.environment.items()},
        )

    def _is_plain(self, word: str) -> bool:
        return placeholders.is_plain(self._column_of(word))

    # Outputs.

    def _output(self, entry: str) -> str:
        """Where values such as whole paths could lead out of the folder, each member's name is worked out now."""
        columns = map(self._column_of, MARK.findall(entry))
        if not any(_MAY_LEAD_OUTSIDE.search(each.lines or "".join(f"{v}\n" for v in each.values)) for each in columns):
            return inside(entry, self._base) or entry
        names = []
        for index in range(self._table.size):
            if (name := inside(typed := self._filled(entry, index), self._base)) in ("", "."):
                raise InvalidJob(
                    f"{self._place(index)}: the output {quoted(typed)} is not within this folder; "
                    "submit from a folder above it, or name the output with {#}"
                )
            names.append(encode(name))
        self._columns.append(Column(tuple(names)))
        return mark(len(self._columns) - 1)

    def _differs(self, entry: str) -> bool:
        """Whether the name is another one for each member."""
        size, marks = self._table.size, MARK.findall(entry)
        if size == 1 or mark(len(self._table.columns)) in marks or (marks and self._command.array is not None):
            return True
        return bool(marks) and len({hash(self._filled(entry, index)) for index in range(size)}) == size

    def _output_folders(self, outputs: list[str]) -> tuple[InputFile, ...]:
        """A folder that the user has made for the outputs is there in a scratch folder too."""
        above = {each for entry in outputs if manifest.stays_inside(entry) for each in manifest.parents(entry)}
        made = (name for name in sorted(above) if (self._base / name).is_dir())
        return tuple(InputFile(encode(name), manifest.EMPTY, 0, source="") for name in made)

    # Inputs.

    def _with_own_inputs(self, work: Work, entries: list[str]) -> Work:
        command, size = self._command, self._table.size
        if command.argv[0] in entries and not re.match("[^/].*/", self._filled(command.argv[0], 0)):
            entries = [each for each in entries if each != command.argv[0] or each in command.inputs]
        if size > MAX_MEMBERS and (entries or any(map(MARK.search, command.inputs))):
            raise InvalidJob(
                f"a sweep whose members each have input files of their own may have {MAX_MEMBERS:,} members, "
                f"not {size:,}; split it"
            )
        if not entries:
            return work
        own = []
        for index in range(size):
            argv = [self._filled(word, index) for word in command.argv]
            wanted = [self._filled(entry, index, glob.escape if is_glob(entry) else str) for entry in entries]
            try:
                if "" in wanted:
                    raise InvalidJob("the name of an input is empty")
                own.append(self._builder.command_inputs(argv, wanted, self._base, bool(command.dependencies)))
            except InvalidJob as error:
                raise InvalidJob(f"{self._place(index)}: {str(error).removeprefix('the command: ')}") from None
        awaited = work.awaited | awaited_by_command(entries, self._base) if command.dependencies else {}
        return replace(work, member_inputs=tuple(own), awaited=awaited)

    def _named_files(self, written: list[str]) -> list[str]:
        """The files that the command's words name, for members that cannot run where those lie."""
        paths = named_paths.read_paths(self._command.argv, written)
        return [each for each in paths if os.path.isfile(self._base / self._filled(each, 0))]

    def _first_unsent(self, work: Work, written: list[str]) -> str:
        escape = glob.escape if self._command.commands is None else str  # No shell expands a value.
        for index in range(min(self._table.size, _MEMBERS_LOOKED_AT)):
            inputs = (*work.inputs, *(work.member_inputs[index] if work.member_inputs else ()))
            own = [self._filled(each, index) for each in (*written, *work.awaited)]
            words = [self._filled(word, index, escape) for word in self._command.argv]
            values = [escape(decode(each.at(index))) for each in self._table.columns if self._command.commands is None]
            for argv in (words, ["", *values]):
                if path := named_paths.first_unsent(argv, inputs, own, self._base):
                    return path
        return ""

    def _kept_here(self, work: Work, unsent: str) -> Work:
        """Members that went to another site would fail there, or give other results."""
        lack = f"the command names {quoted(unsent)}, which is not an --input"
        if self._command.cwd is not None:
            return work
        sites = self._builder.sites()
        kinds = {sites[name].evaluate("Kind") for name in self._command.sites or sites if name in sites}
        if kinds == {"local"}:
            if self._table.size > 1 and (self._command.max_running or self._limit) != 1:
                self._warn(
                    f"{lack}, so its members share your folder, and must not write the same file; "
                    "name its files to give each a scratch folder, or say --cwd ."
                )
            return work
        if self._command.sites or not kinds:
            return work
        if "local" not in kinds or "requirements" in work.description.attributes:
            self._warn(f"{lack}, so members do not have it at other machines")
            return work
        self._warn(f"{lack}, so its members run only on this machine; name its files, or choose a --site")
        return replace(work, description=with_settings(work.description, {"Requirements": 'other.Kind == "local"'}))

    def _check_habits(self, command: Command) -> None:
        """Those of GNU parallel's users."""
        words = (*command.argv, *command.inputs, *command.outputs)
        if len(command.argv) == 1 and re.search(r"\s.*\{.*\}", command.argv[0]):
            raise InvalidJob(
                f"no shell reads a command; leave out the quotes, or write: sh -c {quoted(command.argv[0])}"
            )
        if command.each is None:
            return
        if found := re.search(r"(?<!\$)\{(?:\.|/|//|/\.)\}", " ".join(words)):
            self._warn(f"{found[0]} stays as it is; cut a name in a shell, as in: sh -c 'x={{}}; echo \"${{x%.*}}\"'")
        elif not re.search(r"\{#?\}|MUSTER_|[./]", " ".join((*words, *command.environment.values()))):
            self._warn("the command has no {}, so a member finds its line only in $MUSTER_ITEM")


def _words(command: Command) -> tuple[str, ...]:
    return *command.argv, *command.inputs, *command.outputs, command.name, *command.environment.values()


def _without_marked_attributes(job: jdl.JobDescription) -> jdl.JobDescription:
    """Attributes are kept as the text of expressions, where a value with a quote in it would not stay a string."""
    return replace(job, attributes={name: value for name, value in job.attributes.items() if not MARK.search(value)})

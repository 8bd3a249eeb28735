"""Reading again the files that a job was submitted with."""

import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

import jdl
from jdl.description import ATTRS, Modify
from jdl.groups import Sweep
from muster.errors import InvalidJob, describe
from muster.files import manifest
from muster.files.landing import last_change
from muster.files.manifest import decode, shown
from muster.messages.agent import FreshFiles
from muster.messages.work import InputFile, PythonEnvironment, ScriptSource, Work
from muster.submission import inputs
from muster.submission.container_image import LocalImages
from muster.submission.members import merged
from muster.submission.python_environment import PythonEnvironments
from muster.submission.settings import Settings, as_text
from muster.submission.submitter import Submitter

Files = tuple[InputFile, ...]


class Rereading:
    """A file that is gone is kept as it was sent. Downloads and other jobs' outputs are too."""

    def __init__(self, sites: Callable[[], Mapping[str, jdl.ClassAd]]) -> None:
        self.submitter = Submitter.current()
        self.changed: dict[str, None] = {}
        self.gone: dict[str, None] = {}
        """Both hold the names of inputs."""
        self.changed_values = ""
        """The name of a sweep's list or table, if that has changed."""
        self.settings: Settings = {}
        """What a batch script's directives now say otherwise."""
        self._digests = inputs.Digests()
        self.sources = self._digests.sources
        self._pythons = PythonEnvironments(self.sources, self.submitter.environment, lambda warning: None)
        self._images = LocalImages(self.sources)
        self._sites = sites

    def note_changes(self, work: Work) -> None:
        for files in (work.inputs, *work.member_inputs):
            self._files(work, tuple(each for each in files if not _is_awaited(each, work)))
        self._note_values(work)
        with suppress(OSError):
            software = work.image or work.python
            if software and last_change(os.stat(path := decode(software.path))) > work.submitted:
                self.changed[shown(os.path.basename(path))] = None
        if work.script_source and self._script_text(work.script_source) != work.description.script:
            self.changed[work.description.executable] = None

    def fresh(self, work: Work) -> FreshFiles:
        self._note_values(work)
        own = tuple(self._files(work, files) for files in work.member_inputs)
        fresh = FreshFiles(self._files(work, work.inputs), own, self.submitter.time, python=self._python(work))
        fresh = replace(fresh, image=self._image(work.image))
        return self._with_script(work, work.script_source, fresh) if work.script_source else fresh

    def _image(self, old: InputFile | None) -> InputFile | None:
        if not old or not old.path:
            return old
        if not (path := Path(decode(old.path))).exists():
            self.gone[shown(path.name)] = None
            return old
        return self._images.describe(path)

    def _python(self, work: Work) -> PythonEnvironment | None:
        """None leaves it as it is."""
        if not (old := work.python):  # Its script may have been given a block.
            paths = {file.name: Path(decode(file.path)) for file in work.inputs if file.path}
            return self._pythons.for_job(work, paths, _folder(work)).python
        if not old.path:
            return None
        if not (path := Path(decode(old.path))).exists():
            self.gone[shown(path.name)] = None
            return None
        taken = self._pythons.snapshots.take(path, _folder(work, path.parent), old.only_version)
        return replace(taken, runs_program=old.runs_program)

    def _note_values(self, work: Work) -> None:
        with suppress(OSError):
            status = os.stat(decode(work.values_path))
            if stat.S_ISREG(status.st_mode) and status.st_mtime > work.submitted:
                self.changed_values = os.path.basename(shown(decode(work.values_path)))

    def _files(self, work: Work, files: Files) -> Files:
        tops = [each for each in files if each.path]
        self.gone |= {shown(decode(each.name)): None for each in tops if not os.path.lexists(decode(each.path))}
        tops = [each for each in tops if os.path.lexists(decode(each.path))]
        found = inputs.Sandbox(
            base=Path(decode(work.origin.folder)) if work.origin else Path(decode(work.folder or "/"))
        )
        try:
            for top in tops:
                found.add(decode(top.name), Path(decode(top.path)), lambda: "an input", decode(top.source or ""))
            found.close()
            if self._is_untouched(work, files, found):
                return files
            found.sources |= {each.name: "" for each in tops if each.source == ""}
            new = self._digests.describe(found)
        except OSError as error:
            raise InvalidJob(f"cannot read the input {describe(error)}") from None
        roots = {each.name for each in tops}
        kept = tuple(f for f in files if f.fetched or roots.isdisjoint(("./", f.name, *manifest.parents(f.name))))
        differing = {_content(each) for each in files} ^ {_content(each) for each in (*kept, *new)}
        self.changed |= dict.fromkeys(sorted(shown(decode(name)) for name, *_ in differing))
        return merged(kept, new)

    @staticmethod
    def _is_untouched(work: Work, files: Files, found: inputs.Sandbox) -> bool:
        """Large inputs are not read through if their times say enough. Adding or removing a file changes its folder."""
        statuses = (os.stat(path, follow_symlinks=name not in found.links) for name, path in found.paths.items())
        known = {each.name: each for each in files}
        return all(
            name in known and known[name].mtime == status.st_mtime_ns and last_change(status) < work.submitted
            for name, status in zip(found.paths, statuses, strict=True)
        )

    # Batch scripts.

    def _script_text(self, source: ScriptSource) -> str:
        try:
            return next(self._read(source, None).samples()).description.script
        except InvalidJob:
            return ""

    def _read(self, source: ScriptSource, text: str | None) -> jdl.Document:
        setting = jdl.Setting(
            Path(decode(source.folder)), options=source.options, arguments=source.arguments, sites=self._sites
        )
        try:
            path = decode(source.path)
            return jdl.read_file(path, setting) if text is None else jdl.read(text, path, setting)
        except jdl.JDLError as error:
            raise InvalidJob(str(error)) from None

    def _with_script(self, work: Work, source: ScriptSource, fresh: FreshFiles) -> FreshFiles:
        if not os.path.exists(decode(source.path)):
            self.gone[work.description.executable] = None
            return fresh
        documents = self._read(source, work.description.script), self._read(source, None)
        old, new = (next(each.samples()).description for each in documents)
        if new.script == old.script:
            return fresh
        self.changed[work.description.executable] = None
        fields = [field for field in ATTRS if getattr(old, field) != getattr(new, field)]
        needs = [field for field in fields if field not in ("script", "environment", "attributes")]
        if _outline(documents[0]) != _outline(documents[1]) or any(ATTRS[f].modify is Modify.NEVER for f in needs):
            raise InvalidJob(f"{source.path} has changed in more than its commands and its needs; submit it anew")
        self.settings |= {ATTRS[field].name: as_text("", getattr(new, field)) for field in needs}
        if old.attributes.get("requirements") != new.attributes.get("requirements"):
            self.settings["Requirements"] = new.attributes.get("requirements", "NULL")
        variables = dict(new.environment.items() - old.environment.items())
        return replace(fresh, script=new.script, environment=variables)


def _folder(work: Work, otherwise: Path = Path()) -> Path:
    """The one that it was submitted from."""
    folder = work.origin.folder if work.origin else work.folder
    return Path(decode(folder)) if folder else otherwise


def _is_awaited(file: InputFile, work: Work) -> bool:
    """Whether an earlier job wrote it. It is then taken afresh at each start."""
    return (file.mtime or 0) > work.submitted * 1e9 and bool(work.awaited)


def _content(file: InputFile) -> tuple[str, str, bool]:
    return file.name, manifest.identity(file), file.executable


def _outline(document: jdl.Document) -> object:
    body = document.body
    return document.after, (body.runs[0].columns, body.max_running) if isinstance(body, Sweep) else None

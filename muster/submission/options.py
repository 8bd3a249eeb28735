"""The options of `muster submit` that go with a command and with a file alike."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from pathlib import Path

import jdl
from jdl.groups import Dependency
from muster import units
from muster.errors import InvalidJob
from muster.files.manifest import encode

_LISTS = ("sites", "inputs", "outputs", "after", "after_any", "checkpoint")


@dataclass(frozen=True)
class Options:
    """A subclass also has `sites`, `inputs`, `outputs`, `environment`, `memory` and `wall_time`."""

    _: KW_ONLY
    name: str = ""
    array: str | Iterable[int] | None = None
    """Makes a sweep with a member for each of these numbers, as in "1-300" or "0-99:2%10"."""
    max_running: int | None = None
    """The most members that run at once."""
    after: Sequence[str | int] | str | int = ()
    """The job starts when these jobs are done, with their outputs. If one of them is not, it is aborted."""
    after_any: Sequence[str | int] | str | int = ()
    """The job starts when these jobs have ended in any way."""
    cwd: str | os.PathLike[str] | None = None
    """A folder of the site's to run in. One that begins with a dot is taken from the current folder."""
    setup: str = ""
    """Shell text to run first."""
    requirements: str | os.PathLike[str] | None = None
    """A requirements.txt, a pyproject.toml or a uv.lock. The job runs in a Python environment with those packages."""
    set: Mapping[str, object] = field(default_factory=dict)
    """Any attributes of JDL, as `Client.modify` takes them."""
    retry: int | None = None
    """How often a job that fails is run again. One that passed its memory or its time gets twice as much."""
    checkpoint: Sequence[str] | str | os.PathLike[str] = ()
    """Files or folders that are carried from each attempt to the next."""
    image: str | os.PathLike[str] | None = None
    """A container to run in: a `docker://` or `oras://` reference, or the path or URL of a SIF file, or a folder."""

    def __post_init__(self) -> None:
        """Normalise: one name becomes a list of one, a `Path` or a number its text, and "4G" or "2h" its number."""
        given = vars(self)
        given.update({name: texts(given[name]) for name in _LISTS})
        given["environment"] = {name: text(value) for name, value in given["environment"].items()}
        if isinstance(self.array, range):
            if not (numbers := self.array if self.array.step > 0 else self.array[::-1]):
                raise InvalidJob(f"array={self.array!r} has no numbers")
            given["array"] = f"{numbers[0]}-{numbers[-1]}:{numbers.step}"
        elif isinstance(self.array, Iterable) and not isinstance(self.array, str):
            given["array"] = ",".join(texts(self.array))
        if not isinstance(given["requirements"], str | os.PathLike | None):
            raise InvalidJob(f"requirements={self.requirements!r}: give a file that lists them, as a requirements.txt")
        if self.max_running is not None and self.max_running < 1:
            raise InvalidJob(f"max_running={self.max_running}: it must be at least 1")
        if isinstance(given["wall_time"], timedelta):
            given["wall_time"] = given["wall_time"].total_seconds()
        for name, read, forms in (
            ("memory", units.megabytes, units.MEGABYTES_FORMS),
            ("wall_time", units.seconds, units.DURATION_FORMS),
        ):
            if isinstance(written := given[name], str):
                given[name] = read(written)
                if given[name] is None:
                    raise InvalidJob(f"{name}={written!r}: {forms}")

    @property
    def dependencies(self) -> tuple[Dependency, ...]:
        done, ended = texts(self.after), texts(self.after_any)
        if "" in (*done, *ended):  # As from a shell variable that was never set.
            raise InvalidJob("the id of the job to wait for is empty")
        return (*(Dependency(job) for job in done), *(Dependency(job, "ended") for job in ended))

    def settings(self, base: Path) -> dict[str, str]:
        """The attributes that these options stand for."""
        values: dict[str, object] = {}
        if self.cwd is not None:
            folder = text(self.cwd)
            is_from_here = folder.split("/")[0] in (".", "..")
            values["WorkingDirectory"] = encode(os.path.abspath(base / folder) if is_from_here else folder)
        if self.setup:
            values["Setup"] = encode(self.setup)
        if self.requirements is not None:
            values["PythonRequirements"] = encode(os.path.abspath(base / os.path.expanduser(self.requirements)))
        if self.retry is not None:
            values |= {"FailureRetryCount": self.retry, "GrowLimits": True}
        if self.checkpoint:
            values["CheckpointFiles"] = [encode(inside(name, base) or name) for name in texts(self.checkpoint)]
        if self.image is not None:
            values["ContainerImage"] = encode(_image_from(text(self.image), base))
        own = {name: jdl.literal(value) for name, value in values.items()}
        if not self.set:
            return own
        from muster.submission.settings import as_text, read_settings  # It loads the parser.

        return own | read_settings({name: as_text(name, value) for name, value in self.set.items()}, at_submission=True)


def _image_from(image: str, base: Path) -> str:
    """A job file's paths start at its own folder, and an option's at `base`."""
    if not image:  # As from a shell variable that was never set.
        raise InvalidJob("the name of the image is empty")
    return os.path.abspath(base / image) if not jdl.is_url(image) and os.path.lexists(base / image) else image


def with_settings(job: jdl.JobDescription, settings: dict[str, str]) -> jdl.JobDescription:
    if not settings:
        return job
    from muster.submission.settings import amended

    return amended(job, settings)


def inside(path: str | Path, base: Path) -> str:
    """`path` relative to `base`, or "" if it lies outside."""
    relative = os.path.relpath(base / path, base)
    return "" if relative.split("/")[0] == ".." else relative


def texts(given: object) -> list[str]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return list(map(text, given))
    return [text(given)]


def text(given: object) -> str:
    if isinstance(given, str | bytes | os.PathLike):
        return os.fsdecode(given)
    if isinstance(given, int | float):
        return str(given)
    raise InvalidJob(f"a command takes text, paths and numbers, not {given!r:.80}")

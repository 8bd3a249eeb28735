"""What `Type`, `JobType` and `SubJobType` say of a single job."""

from typing import Final

from jdl.classad.values import Value
from jdl.errors import quoted, suggestion
from jdl.glite.converters import UNSTATED, InvalidValue, names, text, unsupported

_SEQUENTIAL_TYPES = ("normal", "sequential")
_ONE_SITE_TYPES = ("mpich", "mpich-p4")
_OPEN_MPI_TYPES = ("openmpi", "open-mpi", "ompi")
_INTEL_MPI_TYPES = ("intelmpi", "intel-mpi", "impi")
_MPI_TYPES = ("mpi", "mpich-g2", "parallel", *_ONE_SITE_TYPES, *_OPEN_MPI_TYPES)
_DIRAC_TYPES = ("user", "test", "production", "processing", "merge", "mcsimulation", "mcreconstruction", "sam")
_IGNORED_TYPES = {"checkpointable": "name its state in CheckpointFiles, or a new attempt starts afresh"}
_REFUSED_TYPES = ("partitionable", "multiple", "pacx-mpi")
_RUN_TYPES = (*_SEQUENTIAL_TYPES, *_MPI_TYPES, *_IGNORED_TYPES, "interactive", "parametric")
SEVERAL_JOBS: Final = "describes several jobs, where only one can be taken"


def single_job(value: Value) -> None:
    kind = text(value).strip().lower()
    if kind in ("dag", "collection"):
        raise InvalidValue(f"{quoted(text(value))} {SEVERAL_JOBS}")
    if kind not in ("job", "normal", ""):
        advice = suggestion(kind, ("job", "dag", "collection")) or "; use one of: job, collection, dag"
        raise InvalidValue(f"cannot be {quoted(text(value))}{advice}")


def is_mpi(value: Value) -> bool:
    for name in names(value):
        if name.lower() in _REFUSED_TYPES:
            raise unsupported(quoted(name))
        if name.lower() == "parametric":
            raise InvalidValue(f"{quoted(name)} {SEVERAL_JOBS}")
        if name.lower() not in _RUN_TYPES + _DIRAC_TYPES and (advice := suggestion(name, _RUN_TYPES)):
            raise InvalidValue(f"cannot be {quoted(name)}{advice}")
    return any(name.lower() in _MPI_TYPES for name in names(value))


def type_warning(value: Value) -> str:
    """Why a `JobType` will not do what it says; empty if it will."""
    for name in names(value):
        if name.lower() in _IGNORED_TYPES:
            return f"{quoted(name)} is not honoured by this version of Muster: {_IGNORED_TYPES[name.lower()]}"
        if name.lower() not in _RUN_TYPES + _DIRAC_TYPES:
            return f'{quoted(name)} is taken as a label, as in DIRAC, and the job is a normal one; for MPI write "mpi"'
    return ""


def is_interactive(value: Value) -> object:
    return any(name.lower() == "interactive" for name in names(value)) or UNSTATED


def is_one_site(value: Value) -> bool:
    return any(name.lower() in _ONE_SITE_TYPES for name in names(value))


def flavour_of_type(value: Value) -> object:
    """gLite's `JobType = "mpich"` means MPI of any make, so only Open MPI is a choice here."""
    return "openmpi" if any(name.lower() in _OPEN_MPI_TYPES for name in names(value)) else UNSTATED


def flavour(value: Value) -> str:
    name = text(value).lower()
    if name.startswith("mpich"):
        return "mpich"
    if name.startswith("mvapich"):
        return "mvapich"
    if name in _INTEL_MPI_TYPES:
        return "intelmpi"
    if name in _OPEN_MPI_TYPES:
        return "openmpi"
    if name != "plain":
        raise InvalidValue(f"{unsupported(quoted(text(value)))}; use one of: mpich, intelmpi, mvapich, openmpi, plain")
    return name

"""A job's logical files, in gLite's words and DIRAC's: those that it reads, and those that it leaves."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from msgspec.structs import replace

from jdl import urls
from jdl.classad.evaluator import ClassAd
from jdl.classad.values import UNDEFINED, Value
from jdl.description import OutputData, arrival
from jdl.errors import quoted
from jdl.glite import converters as to

LONGEST_NAME: Final = 1024

_PREFIX = re.compile(r"(?:lfn|guid):", re.IGNORECASE)
_GLOB = re.compile(r"[*?[]")


def is_logical(entry: str) -> bool:
    return _PREFIX.match(entry) is not None


def bare(name: str) -> str:
    """A logical name as the catalogue has it."""
    name = name.strip()
    return name.partition(":")[2] if is_logical(name) else name


def name_fault(name: str) -> str:
    """Why a bare name cannot be that of a logical file; empty if it can."""
    if len(name) > LONGEST_NAME:
        return f"a logical name may have {LONGEST_NAME:,} characters"
    if re.search(r"[\x00-\x1f\x7f]", name):
        return "it holds a control character"
    if posixpath.basename(name) in ("", ".", ".."):
        return "a logical name must end in a file name"
    return ""


def _logical(written: str, folder_too: bool = False) -> str:
    name = bare(written)
    if urls.redacted(name) != name:  # A broker is told every logical name.
        raise to.unfit_url(written, "that is a URL, not a logical name; put it in InputSandbox")
    if fault := name_fault(name + "file" * (folder_too and name.endswith("/"))):
        raise to.unfit_url(written, fault)
    return name


def logical_files(value: Value) -> tuple[str, ...]:
    """DIRAC also takes one string with semicolons."""
    names = (name for item in to.names(value) for name in item.split(";") if name.strip())
    return tuple(dict.fromkeys(map(_logical, names)))


def required_files(value: Value) -> tuple[str, ...]:
    """The logical files of `DataRequirements`. The broker's catalogue is used, whichever a record names."""
    files: list[Value] = []
    for record in to.items(value):
        if isinstance(record, ClassAd) and "InputData" in record:
            files.append(record.evaluate("InputData"))
        elif record not in to.NOTHING:
            raise to.InvalidValue('must be a list of records that each have InputData: {[InputData = {"lfn:/a"}]}')
    return logical_files(files)


def protocols(value: Value) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip().lower() for name in to.names(value)))


def stored_files(value: Value) -> tuple[OutputData, ...]:
    """gLite's records, or DIRAC's names and LFNs."""
    stored = tuple(dict.fromkeys(each for item in to.items(value) for each in _stored(item)))
    owners: dict[str, str] = {}
    for each in stored:
        to.output_files(each.file)
        if each.lfn and not each.lfn.endswith("/"):
            if _GLOB.search(each.file):
                raise to.unfit_url(each.lfn, f'{quoted(each.file)} may match several files; end the name with "/"')
            if owners.setdefault(each.lfn, each.file) != each.file:
                raise to.unfit_url(each.lfn, f"both {quoted(owners[each.lfn])} and {quoted(each.file)} would have it")
    return stored


def _stored(item: Value) -> Iterator[OutputData]:
    if isinstance(item, ClassAd):
        parts = (item.evaluate(name) for name in ("OutputFile", "LogicalFileName", "StorageElement"))
        file, lfn, storage = ("" if part is UNDEFINED else to.text(part) for part in parts)
        if not file.strip():
            raise to.InvalidValue('has a record with no OutputFile; name the file: [OutputFile = "result.dat"]')
        yield OutputData(file, _logical(lfn, folder_too=True) if lfn.strip() else "", storage.strip())
        return
    for name in to.names(item):
        if is_logical(name):
            folder, file = posixpath.split(lfn := _logical(name))
            yield OutputData(file, posixpath.join(folder, "") if _GLOB.search(file) else lfn)
        else:
            yield OutputData(name)


def output_folder(value: Value) -> str:
    """DIRAC's `OutputPath`, as a logical folder."""
    path = "".join(to.names(value)[:1]).strip()
    return _logical(posixpath.join("/", bare(path), ""), folder_too=True) if path else ""


def combine(fields: dict[str, Any], values: Mapping[str, Value]) -> None:
    """Gather the input data from the three attributes that may name it, and give the outputs DIRAC's defaults."""
    sandbox = fields.get("input_sandbox", ())
    if listed := [entry for entry in sandbox if is_logical(entry)]:
        fields["input_sandbox"] = tuple(entry for entry in sandbox if not is_logical(entry))
    if renames := fields.get("input_names"):
        fields["input_names"] = {f"lfn:{bare(old)}" if is_logical(old) else old: new for old, new in renames.items()}
    required = required_files(values["DataRequirements"]) if "DataRequirements" in values else ()
    inputs = (*fields.get("input_data", ()), *required, *map(bare, listed))
    if inputs:
        fields["input_data"] = tuple(dict.fromkeys(inputs))
    if outputs := fields.get("output_data"):
        folder, storage = output_folder(values.get("OutputPath", "")), "".join(to.names(values.get("OutputSE", ""))[:1])
        fields["output_data"] = tuple(
            replace(each, lfn=each.lfn or folder, storage=each.storage or storage) for each in outputs
        )


def input_fault(fields: Mapping[str, Any]) -> str:
    """Why the input data cannot all be put in one folder: a sentence that lacks only the attribute's name."""
    arrivals: dict[str, str] = {}
    for name in fields.get("input_data", ()):
        if fault := name_fault(name):
            return f"names {quoted(name)}, but {fault}"
        if (other := arrivals.setdefault(arrival(name, fields.get("input_names", {})), name)) != name:
            return f"names {quoted(other)} and {quoted(name)}, which would arrive as one file; use InputRenames"
    return ""

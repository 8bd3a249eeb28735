"""From an attribute's value to a field's. Each function takes one kind of value, or says why it cannot."""

import math
import re
from collections.abc import Callable
from typing import Any, Final, get_args
from urllib.parse import unquote

from jdl import description as types
from jdl import images, urls
from jdl.classad.evaluator import ClassAd
from jdl.classad.syntax import IDENTIFIER, List, Reference, literal
from jdl.classad.times import AbsoluteTime
from jdl.classad.values import Special, Value
from jdl.errors import quoted, suggestion

_LOCAL_URL = re.compile(r"file:(?://(?:localhost(?=/))?)?", re.IGNORECASE)
_SERVER = re.compile(r"(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?")
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*")
_DOLLAR = re.compile(rf"(?<!\\)(\\*+)\$({IDENTIFIER.pattern}|\{{{IDENTIFIER.pattern}\}})?")
_EARLIEST = 100_000_000
"""A moment in 1973. A smaller number is a delay, or a date without its quotes."""

MOST_CPUS: Final[int] = get_args(types.Count)[1].le
MEGABYTE: Final = 1 << 20
NOTHING: Final[tuple[Value, ...]] = ("", [], 0, "0", "false")
"""The values that ask for nothing."""
UNSTATED: Final = object()
"""What a conversion gives when the value says nothing about its field."""


class InvalidValue(Exception):
    """A value does not suit its attribute. The message is a sentence that lacks only the attribute's name."""


def unsupported(what: str = "") -> InvalidValue:
    return InvalidValue(f"{what} is not supported by this version of Muster".lstrip())


def _must_be(wanted: str, value: Value) -> InvalidValue:
    if isinstance(value, Special):
        return InvalidValue(f'must be {wanted}, but evaluates to {value}; check its names, and quote text with "')
    if isinstance(value, list | ClassAd):
        return InvalidValue(f"must be {wanted}, not a {'list' if isinstance(value, list) else 'record'}")
    return InvalidValue(f"must be {wanted}, not {quoted(value) if isinstance(value, str) else literal(value)}")


def items(value: Value) -> list[Value]:
    return value if isinstance(value, list) else [value]


def text(value: Value) -> str:
    if not isinstance(value, str):
        raise _must_be("text", value)
    if "\0" in value:
        raise InvalidValue("holds a NUL character, which no program can be given; remove it")
    return value


def optional_text(value: Value) -> str | None:
    return text(value) or None


def nonempty_text(value: Value) -> str:
    if not text(value).strip():
        raise InvalidValue("has an empty name; fill it in")
    return text(value)


def texts(value: Value) -> tuple[str, ...]:
    """A list within the list stands for its items."""
    return tuple(each for item in value for each in texts(item)) if isinstance(value, list) else (text(value),)


def names(value: Value) -> tuple[str, ...]:
    """A list of names, or one alone. Empty ones are left out: gLite's users write `{""}` for none."""
    return tuple(name for name in texts(value) if name.strip())


def boolean(value: Value) -> bool:
    if isinstance(value, str) and value.strip().lower() in ("true", "false", "yes", "no"):
        return value.strip().lower() in ("true", "yes")
    if not isinstance(value, bool):
        raise _must_be("true or false", value)
    return value


def score(value: Value) -> float:
    if isinstance(value, int | float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return float(value)
    raise _must_be("a number", value)


def number(field_type: Any, unit: str = "seconds") -> Callable[[Value], int | float]:
    """The conversion for a numeric type of `jdl.description`, with the limits that the type carries."""
    base, limits, *_ = get_args(field_type)
    lowest = f"from {limits.ge:,} to" if limits.gt is None else f"above {limits.gt:,}, at most"
    wanted = f"{'a whole number' if base is int else f'a number of {unit}'} {lowest} {limits.le:,}"

    def convert(value: Value) -> int | float:
        amount = float(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value
        if isinstance(amount, int | float) and not isinstance(amount, bool):
            high_enough = amount >= limits.ge if limits.gt is None else amount > limits.gt
            if high_enough and amount <= limits.le and base(amount) == amount:
                return int(amount) if base is int else float(amount)
        raise _must_be(wanted, value)

    return convert


count: Final = number(types.Count)
retries: Final = number(types.Retries)
_moment = number(types.Moment)
_bytes = number(types.Bytes)
_megabits = number(types.Bandwidth, "Mbit/s")


def choice(words: tuple[str, ...]) -> Callable[[Value], str]:
    def convert(value: Value) -> str:
        if (name := text(value).strip().lower()) not in words:
            advice = suggestion(name, words) or f"; use one of: {', '.join(words)}"
            raise InvalidValue(f"cannot be {quoted(text(value))}{advice}")
        return name

    return convert


def signal(value: Value) -> str:
    return choice(get_args(types.WarningSignal))(word(value).strip().lower().removeprefix("sig"))


def word(value: Value) -> str:
    """Text, or a number where text belongs."""
    return literal(value) if type(value) in (int, float) else text(value)


def shell_text(value: Value) -> str:
    return "" if isinstance(value, list) else word(value)


def argument_vector(value: Value) -> tuple[str, ...]:
    return tuple(map(word, value)) if isinstance(value, list) else ()


def shell_lines(value: Value) -> str:
    return "\n".join(texts(value))


def unfit_url(name: str, fault: str) -> InvalidValue:
    return InvalidValue(f"names {quoted(urls.redacted(name))}, but {fault}")


def url(name: str, is_source: bool = False) -> str:
    if fault := (urls.source_fault if is_source else urls.fault)(name):
        raise unfit_url(name, fault)
    return name


def local_path(name: str) -> str:
    if not urls.is_url(name):
        return name
    if urls.scheme(name) != "file":
        raise unfit_url(name, "it must be a file, not a URL")
    return nonempty_text(_LOCAL_URL.sub("", name, count=1))


def local_file(value: Value) -> str | None:
    return local_path(text(value)) or None


def program(value: Value) -> str:
    return local_path(text(value).strip())


def image(value: Value) -> str:
    name = text(value).strip()
    name = local_path(name) if urls.scheme(name) == "file" else name
    if fault := images.fault(name):
        raise unfit_url(name, fault)
    return input_entry(name) if images.is_download(name) else name


def container_folder(value: Value) -> str:
    path = text(value).strip()
    if path and not (path.startswith("/") and path.strip("/.")):
        raise InvalidValue(f"must be the absolute path of a folder, such as /srv, not {quoted(path)}")
    return path


def input_entry(name: str) -> str:
    if urls.is_on_grid(name):
        try:
            urls.file_name(name)
        except ValueError:
            raise unfit_url(name, "its host is malformed") from None
        return name
    if not urls.is_url(name) or urls.is_local(name):
        return local_path(name)
    last = urls.file_name(url(name, is_source=True))
    if last in ("", ".", "..") or "/" in last:
        raise unfit_url(name, "a URL must end in a file name")
    return name


def input_files(value: Value) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(input_entry, names(value))))


def server(value: Value) -> str:
    address = text(value).strip()
    match = _SERVER.fullmatch(address)
    if address and not (match and 0 < int(match[1] or 1) < 65536):
        raise _must_be("host or host:port", value)
    return address


def output_files(value: Value) -> tuple[str, ...]:
    files = tuple(dict.fromkeys(names(value)))
    for name in files:
        if name.startswith("/") or ".." in name.split("/"):
            advice = 'give a relative path without ".."'
            raise InvalidValue(f"names {quoted(name)}, which is outside the job's folder; {advice}")
        if urls.is_url(name):
            raise unfit_url(name, "it takes file names; put the URL in OutputSandboxDestURI")
    return files


def renames(value: Value) -> dict[str, str]:
    """Pairs of a sandbox entry and the relative path that its file is to have."""
    pairs = [texts(pair) for pair in items(value)]
    if any(len(pair) != 2 for pair in pairs):
        raise InvalidValue('must be a list of pairs: {{"entry", "new name"}}')
    output_files([nonempty_text(name) for _, name in pairs])
    return {local_path(old) if urls.is_local(old) else old: new for old, new in pairs}


def expressions(value: Value) -> dict[str, str]:
    """A record whose values are expressions, each written as a string."""
    if not isinstance(value, ClassAd):
        raise _must_be('a record: [name = "expression"]', value)
    return {name: nonempty_text(value.evaluate(name)) for name in value}


def site_names(value: Value) -> tuple[str, ...]:
    """DIRAC also takes one string with commas, and `ANY`."""
    listed = (name.strip() for item in texts(value) for name in item.split(","))
    return tuple(name for name in listed if name and name.lower() != "any")


def encoded_environment(value: Value) -> dict[str, str]:
    """DIRAC's form, whose values are percent-encoded and not expanded."""
    variables = {}
    for entry in (entry for item in names(value) for entry in item.split(";") if entry.strip()):
        (name,) = environment(entry)
        variables[name] = text(unquote(entry.partition("=")[2])).replace("$", "$$")
    return variables


def environment(value: Value) -> dict[str, str]:
    """Variables, with their values as `string.Template` text."""
    if isinstance(value, ClassAd):
        values = items(value.evaluate_expression(List([Reference(name) for name in value])))
        variables = {name: word(item).replace("$", "$$") for name, item in zip(value, values, strict=False)}
    else:
        variables = dict(map(_variable, names(value)))
    for name in variables:
        if not IDENTIFIER.fullmatch(name):
            advice = "use letters, digits and _, and no digit first"
            raise InvalidValue(f"sets {quoted(name)}, which cannot name a variable; {advice}")
    return variables


def _variable(entry: str) -> tuple[str, str]:
    name, equals, value = entry.partition("=")
    if not equals:
        raise InvalidValue(f"has {quoted(entry)} with no value; write NAME=value")
    mark = value[0] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else ""
    if mark:
        value = value[1:-1]
    return name.strip(), value.replace("$", "$$") if mark == "'" else _DOLLAR.sub(_dollar, value)


def _dollar(found: re.Match[str]) -> str:
    """As in a shell, a backslash before a dollar sign makes it plain, as does the lack of a name after it."""
    kept, escaped = divmod(len(found[1]), 2)
    return "\\" * kept + ("$" if found[2] and not escaped else "$$") + (found[2] or "")


def checked_environment(value: Value) -> dict[str, str]:
    """gLite hands each entry to a shell. A job that got the text of a command, for its output, would be wrong."""
    entries = () if isinstance(value, ClassAd) else names(value)
    for name, _, content in (entry.partition("=") for entry in entries):
        if not content.startswith("'") and re.search(r"`[^`]++`|(?<!\\)\$(?:\(|\{(?!\w++\})[^{}]++\})", content):
            advice = "compute it in Setup, or put the value in single quotes to keep it as text"
            raise InvalidValue(f"expands only $NAME and ${{NAME}}, and {quoted(name)} has more; {advice}")
    return environment(value)


def shallow_retries(value: Value) -> object:
    return UNSTATED if value in (-1, "-1") else retries(value)  # The dialects give -1 its meaning.


def start_time(value: Value) -> float | None:
    if value in NOTHING:
        return None
    try:
        if isinstance(value, str) and not (value.strip().isdecimal() and len(value.strip()) in (9, 10, 11)):
            value = AbsoluteTime.parse(value)
        if (seconds := _moment(value.seconds if isinstance(value, AbsoluteTime) else value)) >= _EARLIEST:
            return seconds
    except (ValueError, OverflowError, InvalidValue):
        pass
    raise InvalidValue('must be a time: a date such as "2031-05-17T08:00", seconds since 1970, or time() + 3600')


def exit_codes(value: Value) -> tuple[int, ...]:
    codes = [code for code in items(value) if type(code) is int and 0 < abs(code) < 256]
    if len(codes) < len(items(value)):
        raise InvalidValue("must list exit codes from 1 to 255, or minus the numbers of signals")
    return tuple(sorted(set(codes)))


def output_bytes(value: Value, unit: int = 1) -> object:
    """Neither 0 nor a negative number is a limit: gLite and HTCondor write -1 for none."""
    if (size := score(value) * unit) <= 0:
        return UNSTATED
    try:
        return _bytes(math.ceil(size))
    except (ValueError, OverflowError, InvalidValue):
        raise InvalidValue("is larger than any disk; write -1 for no limit") from None


def output_megabytes(value: Value) -> object:
    return output_bytes(value, MEGABYTE)


def bandwidth(value: Value) -> float | None:
    return None if value in NOTHING else _megabits(value)


def reservation(value: Value) -> str:
    return "" if value in NOTHING else word(value).strip()


def unique_resources(value: Value) -> dict[str, int]:
    """From a name, a `name:count`, a list of those, or a record of counts. A repeated name adds up."""
    wanted: list[tuple[str, Value]] = []
    for item in () if value in NOTHING else items(value):
        if isinstance(item, ClassAd):
            wanted += [(name, item.evaluate(name)) for name in item]
            continue
        for entry in names(item):
            name, colon, after = entry.rpartition(":")
            wanted.append((name.strip(), after) if colon else (entry.strip(), 1))
    counts: dict[str, int] = {}
    for name, amount in wanted:
        if not name:
            raise InvalidValue('has a count with no name; write "name:2"')
        try:
            counts[name] = int(count(counts.get(name, 0) + count(amount)))
        except InvalidValue as unfit:
            raise InvalidValue(f"has a count for {quoted(name)} that {unfit}") from None
    return counts

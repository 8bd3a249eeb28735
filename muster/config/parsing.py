"""Reading the tables of a settings file as typed structs, with errors that point at the wrong setting."""

import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from muster import units
from muster.errors import ConfigError, describe


class Unit(Enum):
    """Marks the type of a number that may also be written as text, such as "4h". Its value says how."""

    SECONDS = units.DURATION_FORMS
    DAYS = "write a number of days, or a duration such as 36h or 2w"
    MEGABYTES = units.MEGABYTES_FORMS


Count = Annotated[int, Meta(ge=1, le=100_000)]
Seconds = Annotated[float, Meta(ge=0, le=1e9), Unit.SECONDS]
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
Period = Annotated[float, Meta(gt=0, le=1e9), Unit.SECONDS]
Days = Annotated[float, Meta(gt=0), Unit.DAYS]
Megabytes = Annotated[int, Meta(ge=1, le=1_000_000_000), Unit.MEGABYTES]
Line = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f]*\Z")]
Word = Annotated[str, Meta(pattern=r"\A(?!-)[^\x00-\x20]*\Z")]
Scalar = bool | int | float | str
S = TypeVar("S", bound=Struct)

BROKER_PORT, AGENT_PORT = 7846, 7847
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


def read_text(path: Path) -> str:
    """A settings file as editors save it; a missing file is an empty one."""
    from jdl.text import decode

    try:
        return decode(path.read_bytes())
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise ConfigError(f"cannot read {describe(error)}") from None


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib  # Messages use this module's types, and most commands read no settings.

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        advice = _advice(text.split("\n")[int(line[1]) - 1]) if line else ""
        raise ConfigError(f"{path}: this is not valid TOML: {error}{advice}") from None


def _advice(line: str) -> str:
    if re.match(r"\s*\w+\s*=\s*[0-9][0-9.]*\s*[a-zA-Z:]", line):
        return '; a value with a unit needs quotes, as "4h" or "8G"'
    if re.search("[\u00a0\u2018\u2019\u201c\u201d]", line):
        return "; that line has a no-break space or a curly quote, as text from a web page may; type it again"
    return ""


def parse_key(text: str, where: str) -> str:
    key = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise ConfigError(f"{where}: a key is 64 hexadecimal digits; copy it again, whole")
    return key


def parse_address(text: str, where: str, default_port: int = BROKER_PORT) -> str:
    """`tcp://HOST:PORT`, from that or from a shorter spelling."""
    found = re.fullmatch(r"(?:tcp://)?([\w.-]+|\*|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?", text, re.ASCII)
    if not found or not 0 < (port := int(found[2] or default_port)) < 65536:
        raise ConfigError(f'{where}: "{text}" is not an address; write it as tcp://HOST:PORT')
    return f"tcp://{found[1]}:{port}"


def section(value: object, kind: type[S], where: str) -> S:
    """One table of a settings file, checked against the struct that describes it."""
    settings = dict(table(value, where))
    check_names(settings, kind.__struct_fields__, where)
    for field in msgspec.structs.fields(kind) if settings else ():
        if isinstance(text := settings.get(field.name), str) and (unit := _unit(field.type)):
            settings[field.name] = _number(text, unit, f"{where} {field.name}")
    try:
        return msgspec.convert(settings, kind)
    except msgspec.ValidationError as error:
        problem, _, setting = str(error).partition(" - at `$.")
        if "regex" in problem:
            problem = "it holds a space, a leading dash or a control character that it cannot have"
        place = f"{where} {setting.rstrip('`')}" if setting else where
        raise ConfigError(f"{place}: {problem.replace(' | null', '')}") from None


def _unit(annotation: object) -> Unit | None:
    if isinstance(annotation, Unit):
        return annotation
    return next(filter(None, map(_unit, get_args(annotation))), None)


def _number(text: str, unit: Unit, where: str) -> float:
    if unit is Unit.MEGABYTES:
        number: float | None = units.megabytes(text)
    elif unit is Unit.DAYS and re.fullmatch(r"[0-9]+(\.[0-9]+)?|inf", text.strip()):
        number = float(text)
    else:
        number = units.seconds(text)
        number = number / 86400 if number and unit is Unit.DAYS else number
    if number is None:
        raise ConfigError(f'{where}: {unit.value}; it is "{text}"')
    return number


def table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{where}: expected a table of settings, such as [sites.NAME]")
    return value


def check_names(names: Iterable[str], known: tuple[str, ...], where: str) -> None:
    for name in names:
        if name not in known:
            close = closest(name, known)
            advice = f'did you mean "{close}"?' if close else f"the settings are {', '.join(known)}"
            raise ConfigError(f'{where}: unknown setting "{name}"; {advice}')


def closest(name: str, known: tuple[str, ...]) -> str:
    import difflib

    return "".join(difflib.get_close_matches(name.lower(), known, n=1))

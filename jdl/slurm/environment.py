"""`--export`: which of the submitter's variables go with a script, to any machine.

sbatch passes them all, but only within one cluster. Elsewhere `PATH` or `HOME` would break the job, and a secret would
be disclosed. So those travel that `--export` names, and those that the script reads and that are neither.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jdl import urls
from jdl.errors import quoted
from jdl.slurm.directives import Directives
from jdl.slurm.text import encode

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_READ = re.compile(
    r"""(?:\$(?:\{[#!]?|ENV\{['"]?)?|\b(?:environ(?:\.get)?|getenv|ENV)[(\[]['"]|\bprintenv +|\[ +-v +)"""
    r"([A-Za-z_]\w*)",
    re.ASCII,
)
_ARITHMETIC = re.compile(r"\({2,}+(.{0,300}?)\)\)")
_ENTRY = re.compile(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""")
_OF_THE_MACHINE = re.compile(
    r"_|HOME|USER|USERNAME|LOGNAME|MAIL|SHELL|SHLVL|PWD|OLDPWD|HOST|HOSTNAME|HOSTTYPE|MACHTYPE|OSTYPE|UID|EUID|IFS|PS1"
    r"|TERM|DISPLAY|TMP|TEMP|TMPDIR|LANG|LANGUAGE|ENV|ENVIRONMENT|VIRTUAL_ENV|LOADEDMODULES|PERL5LIB|PYTHONHOME|R_LIBS\w*"
    r"|(?:C|MAN|INFO|CLASS|PYTHON|MODULE|LIBRARY_|PKG_CONFIG_|CMAKE_PREFIX_|\w+_INCLUDE_)?PATH|\w+_VISIBLE_DEVICES"
    r"|(?:LD|DYLD|LC|XDG|SSH|DBUS|BASH|CONDA|MAMBA|LMOD|MODULES|SLURM|SLURMD|SBATCH|SRUN|PBS|LSB|SGE|PMIX?|MUSTER)_\w*"
    r"|(?i:(?:https?|ftp|all|no)_proxy)"
)
_SECRET = re.compile(
    r"TOKEN(?!S|IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|COOKIE|WEBHOOK"
    r"|(?:\A|_)(?:KEY|PASS|PWD|PW|PAT|AUTH|DSN)(?:_|\Z)",
    re.IGNORECASE,
)


class Exports(NamedTuple):
    """Values are `string.Template` text."""

    variables: dict[str, str]
    defaults: dict[str, str]
    """Paths, such as `SCRATCH`. A site that has a variable of the same name knows better."""
    copied: tuple[str, ...]
    everything: bool


def exports(directives: Directives, code: str, environment: Mapping[str, str]) -> Exports:
    """`code` is the script without its comments."""
    entries = _ENTRY.findall(directives.text("export") or "ALL")
    everything = any(entry.upper() == "ALL" for entry in entries)
    stated, copied = {}, {}
    for name, equals, value in (entry.partition("=") for entry in entries):
        if not _NAME.fullmatch(name):
            raise directives.error("export", f"has {quoted(name)}, which names no variable; write ALL,NAME=VALUE,NAME")
        if equals:
            stated[name] = value
        elif name.upper() not in ("ALL", "NONE", "NIL") and name in environment:
            copied[name] = environment[name]
    read = dict(_harmless(directives, code, environment, {*stated, *copied})) if everything else {}
    paths = {name: value for name, value in read.items() if value.startswith("/")}
    plain = {name: value for name, value in read.items() if name not in paths}
    names = tuple(name for name in (*copied, *read) if name not in stated)
    return Exports(_as_templates(plain | copied | stated), _as_templates(paths), names, everything)


def _harmless(
    directives: Directives, code: str, environment: Mapping[str, str], named: set[str]
) -> Iterator[tuple[str, str]]:
    for name, offset in _read_by(code).items():
        if name in named or _OF_THE_MACHINE.fullmatch(name) or name not in environment:
            continue
        value = environment[name]
        if _SECRET.search(name) or urls.scrubbed(value) != value:
            advice = f"if the job needs it there, submit with --env {name}"
            directives.warn_at(offset, f"your {name} may be a secret, so it is not sent to other machines; {advice}")
        else:
            yield name, value


def _read_by(code: str) -> dict[str, int]:
    """The variables that the text reads, each with a place where it does."""
    found: dict[str, int] = {}
    for each in _READ.finditer(code):
        found.setdefault(each[1], each.start())
    for expression in _ARITHMETIC.finditer(code):
        for each in _NAME.finditer(code, *expression.span(1)):
            found.setdefault(each[0], each.start())
    return found


def _as_templates(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: encode(value).replace("$", "$$") for name, value in variables.items()}
